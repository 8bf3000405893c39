//! `boathook dev DIR`: runs a controller folder, and follows its edits.

mod edits;
mod lines;
mod site;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use edits::Edits;
use lines::Lines;
use site::Site;
use tokio::time::{Instant, sleep, timeout};

use super::HookFlag;
use crate::api::duration;
use crate::cli::connection::Connection;
use crate::cli::flags::Flags;
use crate::cli::{print_error, signals};
use crate::cluster::Cluster;
use crate::controller::Settings;
use crate::files::Folder;
use crate::inspect::Inspector;
use crate::manager::Manager;
use crate::sandbox::HookProcess;
use crate::web;

/// Long enough for the workload controllers to react to a write.
const QUIET: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);

const EXAMPLES: &str = "Examples:
  boathook dev examples/hello --fake-ready
  boathook dev . --hook-url http://localhost:8080
  boathook dev . --context staging -n my-namespace";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("context", |it| it.requires("namespace").help("Use this real cluster instead of a sandbox. Needs -n")))]
#[command(mut_arg("namespace", |it| it.requires("context").help("The one namespace to work in, with --context")))]
#[command(mut_arg("kubeconfig", |it| it.requires("context").help("The kubeconfig file that has --context")))]
pub struct Options {
    /// A folder with YAML files, and a Procfile whose `web:` line starts the hook on $PORT
    dir: PathBuf,
    /// Exit when everything has settled, or with the cause if it does not
    #[arg(long)]
    once: bool,
    /// How long --once waits for that
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse, requires = "once")]
    timeout: Duration,
    #[command(flatten)]
    hook: HookFlag,
    /// Mark Pods as running and ready, complete those of Jobs, and bind volume claims. Only in the sandbox
    #[arg(long, conflicts_with = "context")]
    fake_ready: bool,
    /// Where to serve the inspector. The default is a free port on loopback, and 0 is off
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true)]
    inspector_address: String,
    #[command(flatten)]
    connection: Connection,
}

struct Session {
    /// As it was last read without an error.
    folder: Folder,
    edits: Edits,
    lines: Lines,
    site: Site,
    hook: Option<HookProcess>,
    cluster: Arc<Cluster>,
    manager: Arc<Manager>,
}

#[derive(PartialEq)]
enum HookState {
    Starting,
    Listening,
    Ended,
}

pub async fn run(options: Options) -> Result<()> {
    let stop = signals::stop_token()?;
    let mut outcome = None;
    if let Some(mut session) =
        stop.run_until_cancelled(Session::start(&options, Lines::install(stop.clone()))).await.transpose()?
    {
        let manager = session.manager.clone();
        let supervise = async {
            let _stop_the_manager = stop.drop_guard_ref();
            match options.once {
                true => stop.run_until_cancelled(session.settle(options.timeout)).await,
                false => stop.run_until_cancelled(session.follow_edits()).await,
            }
        };
        // The controllers stop first, or they would complain that the API server is gone.
        (outcome, ()) = tokio::join!(supervise, manager.run(&stop));
        _ = timeout(QUIET, session.cluster.events.flush()).await;
    }
    ensure!(outcome.is_some() || !options.once, "interrupted before everything had settled");
    outcome.unwrap_or(Ok(()))
}

impl Session {
    async fn start(options: &Options, lines: Lines) -> Result<Self> {
        let edits = Edits::new(&options.dir);
        let folder = Folder::read(&options.dir)?;
        let inspector = Arc::new(Inspector::default());
        let address = &options.inspector_address;
        let address = web::serve("the inspector", address, inspector.routes(address)).await?;
        let (url, mut hook) = options.hook.start(&folder).await?;
        let (mut site, api) = Site::open(options, &folder).await?;
        let defaults = Flags::defaults();
        let observer = Some(inspector.observer());
        let cluster = Cluster::new(api.restricted(defaults.request_limits(None)), defaults.event_limit());
        let manager = site.manager(&cluster, Settings { hook_server: Some(url), observer, ..defaults.settings()? });
        inspector.follow(&manager);
        site.apply(&folder, &manager).await?;
        if let Some(hook) = &mut hook {
            // Without --once, a crash is shown and can be mended.
            hook.ready().await.or_else(|error| if options.once { Err(error) } else { Ok(()) })?;
        }
        site.announce();
        if let Some(address) = address {
            println!("The inspector is at http://{address}\n");
        }
        Ok(Self { folder, edits, lines, site, hook, cluster, manager })
    }

    async fn settle(&mut self, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        let mut state = Ok(0);
        let mut since = Instant::now();
        loop {
            sleep(TICK).await;
            self.hook.iter_mut().try_for_each(HookProcess::check)?;
            self.site.check(&self.folder).await?;
            let now = self.manager.settled(self.folder.controllers().count());
            if now != state || self.site.is_busy() {
                state = now;
                since = Instant::now();
            }
            match &state {
                Ok(_) if since.elapsed() > QUIET => break,
                Ok(_) => ensure!(since < deadline, "not settled after {limit:?}: the writes do not end"),
                Err(cause) => ensure!(Instant::now() < deadline, "not settled after {limit:?}: {cause}"),
            }
        }
        println!("\nEverything has settled.");
        Ok(())
    }

    /// Returns only if the cluster cannot be used any more.
    async fn follow_edits(&mut self) -> Result<()> {
        let mut state = HookState::Listening;
        loop {
            sleep(TICK).await;
            self.site.check(&self.folder).await?;
            let edited = self.edits.take();
            if !edited.is_empty() {
                self.lines.forget_warnings();
                let is_manifest = |folder: &Folder, file: &PathBuf| folder.objects.iter().any(|it| it.file() == file);
                let mut others: Vec<_> = edited.iter().filter(|file| !is_manifest(&self.folder, file)).collect();
                self.reapply().await.unwrap_or_else(|error| print_error(&error));
                others.retain(|file| !is_manifest(&self.folder, file));
                if let Some(file) = others.first() {
                    state = self.restart_hook(file).await;
                }
            }
            let Some(hook) = self.hook.as_mut().filter(|_| state != HookState::Ended) else { continue };
            if let Err(error) = hook.check() {
                print_error(&error.context("nothing is synced until the next edit"));
                state = HookState::Ended;
            } else if state == HookState::Starting && hook.is_listening().await {
                self.manager.sync_all();
                state = HookState::Listening;
            }
        }
    }

    async fn reapply(&mut self) -> Result<()> {
        let folder = Folder::read(&self.folder.dir)?;
        self.site.admit(&folder).await?;
        self.folder = folder;
        self.site.apply(&self.folder, &self.manager).await
    }

    async fn restart_hook(&mut self, edited: &std::path::Path) -> HookState {
        let Some(hook) = &mut self.hook else {
            self.manager.sync_all();
            return HookState::Listening;
        };
        println!("{} changed: restarting the hook", edited.display());
        hook.restart(&self.folder).await.unwrap_or_else(|error| print_error(&error));
        HookState::Starting
    }
}
