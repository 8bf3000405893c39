//! `boathook dev DIR`: a controller folder on a local control plane.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use tokio::time::{Instant, sleep, timeout};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use super::{Cli, signals};
use crate::api::{crds, duration};
use crate::cluster::{Api, Cluster};
use crate::controller::{ACTIONS, Manager, Settings};
use crate::files::Folder;
use crate::sandbox::{HookProcess, Sandbox};

/// Long enough for the workload controllers to react to a write.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// A folder with YAML files, and a Procfile whose `web:` line starts the hook on $PORT
    dir: PathBuf,
    /// Exit when everything has settled, or with the cause if it does not
    #[arg(long)]
    once: bool,
    /// How long --once waits for that
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse, requires = "once")]
    timeout: Duration,
}

pub async fn run(options: Options) -> Result<()> {
    install_logs();
    let (stop, folder) = (signals::stop_token()?, Folder::read(&options.dir)?);
    let outcome = match stop.run_until_cancelled(set_up(&folder)).await.transpose()? {
        Some((mut sandbox, mut hook)) => {
            let defaults = Cli::parse_from(["boathook"]).flags;
            let cluster = Cluster::new(Api::new(sandbox.config().await?)?, defaults.event_limit());
            let settings = Settings { hook_server: Some(hook.url().clone()), ..defaults.settings()? };
            let manager = Manager::new(cluster.clone(), settings);
            let is_alive = || hook.check().and_then(|()| sandbox.check());
            let supervise = async {
                let _stop_the_manager = stop.drop_guard_ref();
                stop.run_until_cancelled(supervise(&options, &manager, folder.controllers().count(), is_alive)).await
            };
            // The controllers stop first, or they would complain that the API server is gone.
            let (outcome, ()) = tokio::join!(supervise, manager.run(&stop));
            _ = timeout(QUIET, cluster.events.flush()).await;
            outcome
        }
        None => None,
    };
    ensure!(outcome.is_some() || !options.once, "interrupted before everything had settled");
    outcome.unwrap_or(Ok(()))
}

async fn set_up(folder: &Folder) -> Result<(Sandbox, HookProcess)> {
    let mut hook = HookProcess::start(folder)?;
    let mut sandbox = Sandbox::start().await?;
    sandbox.apply_all(&crds::all()).await?;
    // The garbage collector learns of later kinds only after half a minute.
    let (definitions, objects) = folder.objects.split_at(folder.objects.partition_point(|it| it.is_definition()));
    sandbox.apply_files(definitions).await?;
    sandbox.start_controller_manager().await?;
    sandbox.apply_files(objects).await?;
    hook.ready().await?;
    println!("The sandbox is ready. It has no nodes, so Pods stay Pending. To use kubectl with it:\n");
    println!("    export KUBECONFIG='{}'\n", sandbox.kubeconfig().to_string_lossy().replace('\'', r"'\''"));
    Ok((sandbox, hook))
}

/// Returns when a process has ended, or under `--once` when the outcome is known.
async fn supervise(
    options: &Options,
    manager: &Manager,
    controllers: usize,
    mut is_alive: impl FnMut() -> Result<()>,
) -> Result<()> {
    let deadline = Instant::now() + options.timeout;
    let (mut state, mut since) = (Ok(0), Instant::now());
    loop {
        sleep(Duration::from_millis(50)).await;
        is_alive()?;
        let now = manager.settled(controllers);
        if now != state {
            (state, since) = (now, Instant::now());
        }
        match &state {
            _ if !options.once => {}
            Ok(_) if since.elapsed() > QUIET => break,
            Ok(_) => ensure!(since < deadline, "not settled after {:?}: the writes do not end", options.timeout),
            Err(cause) => ensure!(Instant::now() < deadline, "not settled after {:?}: {cause}", options.timeout),
        }
    }
    println!("\nEverything has settled.");
    Ok(())
}

/// Actions go to stdout and warnings to stderr, each as one plain line.
fn install_logs() {
    let fields = debug_fn(|line, field, value| match field.name() {
        "message" => write!(line, "{value:?}"),
        "parent" => write!(line, "  [{value:?}]"),
        _ => Ok(()),
    });
    let shown = Targets::new().with_target("boathook", Level::WARN).with_target(ACTIONS, Level::INFO);
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_level(false).fmt_fields(fields);
    let streams = std::io::stderr.with_max_level(Level::WARN).or_else(std::io::stdout);
    tracing_subscriber::registry().with(shown).with(lines.with_ansi(false).with_writer(streams)).init();
}
