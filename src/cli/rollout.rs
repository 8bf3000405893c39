//! `boathook rollout`: waits for a rollout of hooks, lets it go on, or aborts it.
//!
//! It reads the controller's status and sets its annotations, so it needs no rights in `kube-system`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgAction, Args, Subcommand};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::output::{print, printable};
use super::status::only_controller;
use crate::api::duration;
use crate::api::hook_rollout::{ABORT_ANNOTATION, PROGRESSING, PROMOTE_ANNOTATION, Phase, RolloutStatus};
use crate::api::status::Readiness;
use crate::cluster::{Api, ApiError, Cluster};
use crate::controller::{Declaration, ScriptSources};
use crate::offline::DryRun;
use crate::plan::hook_rollout::progress;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long `promote` and `abort` wait for Boathook.
const ACTION_TIMEOUT: Duration = Duration::from_secs(30);

const AFTER_HELP: &str = "Examples:
  boathook rollout status web-app --timeout 1h
  boathook rollout promote web-app
  boathook rollout abort web-app";

#[derive(Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Wait until the hooks in the controller's spec serve all parents. Exit 1 if they fail or are reverted
    Status {
        #[command(flatten)]
        target: Target,
        /// With --watch=false, print where the rollout stands and do not wait
        #[arg(long, short, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
        /// Give up after this long, such as 30m, and exit 1. Zero is never
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration::parse)]
        timeout: Duration,
    },
    /// Let a rollout go on from a pause step
    Promote {
        #[command(flatten)]
        target: Target,
        /// Let a failed rollout go on. The parents that have moved so far are no longer judged
        #[arg(long)]
        force: bool,
    },
    /// Return all parents to the last complete version
    Abort {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(Args)]
struct Target {
    /// The controller: NAME, cc/NAME or dec/NAME
    controller: String,
    #[command(flatten)]
    connection: Connection,
}

/// Reads one controller again and again.
struct Watcher {
    api: Arc<Api>,
    cluster: Arc<Cluster>,
    controller: Declaration,
    /// The line that was last printed.
    shown: String,
}

/// What a controller's status says about the hooks that it declares now.
enum Standing {
    /// The status does not speak of these hooks yet, for this reason.
    Unknown(String),
    /// The rollout, and the message of the `Progressing` condition.
    Known(Box<RolloutStatus>, String),
}

pub async fn run(options: Options) -> Result<()> {
    match options.action {
        Action::Status { target, watch, timeout } => status(Watcher::new(target).await?, watch, timeout).await,
        Action::Promote { target, force } => promote(Watcher::new(target).await?, force).await,
        Action::Abort { target } => abort(Watcher::new(target).await?).await,
    }
}

async fn status(mut watcher: Watcher, waits: bool, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        match watcher.standing().await? {
            Standing::Unknown(reason) => watcher.show(&reason)?,
            Standing::Known(rollout, message) if rollout.phase.is_active() => watcher.show(&message)?,
            Standing::Known(rollout, message) => return conclude(&rollout, &message),
        }
        if !waits {
            return Ok(());
        }
        ensure!(
            timeout.is_zero() || started.elapsed() < timeout,
            "the rollout has not ended within {}. It goes on without this command",
            duration::format(timeout)
        );
        watcher.read_again().await?;
    }
}

/// Prints how a rollout has ended, and fails unless it is complete.
fn conclude(rollout: &RolloutStatus, message: &str) -> Result<()> {
    for (title, parents) in
        [("not healthy", &rollout.tally.unhealthy_parents), ("ignored", &rollout.tally.ignored_parents)]
    {
        parents.iter().try_for_each(|parent| print(&format!("{title}: {}\n", printable(parent))))?;
    }
    ensure!(rollout.phase == Phase::Complete, "{message}");
    let counts =
        if rollout.tally.moved > 0 { format!(": {}", progress::counts(&rollout.tally)) } else { String::new() };
    print(&format!("version {} serves all parents{counts}\n", rollout.version))
}

async fn promote(mut watcher: Watcher, force: bool) -> Result<()> {
    let (rollout, message) = match watcher.standing().await? {
        Standing::Unknown(reason) => bail!("nothing can be promoted yet: {reason}"),
        Standing::Known(rollout, message) => (rollout, message),
    };
    match rollout.phase {
        Phase::Paused => {}
        Phase::Failed if force => {}
        Phase::Failed => bail!("{message}\nMend the hooks, or abort the rollout. To go on all the same, give --force"),
        Phase::RollingOut => bail!("the rollout is not at a pause step: {message}"),
        Phase::Reverted => bail!("{message}\nAn edit of the hooks starts a new rollout"),
        Phase::Complete => bail!("there is nothing to promote: version {} serves all parents", rollout.version),
    }
    let value = &rollout.promote_with;
    watcher.request(PROMOTE_ANNOTATION, value, |now| now.promote_with != *value).await?;
    match watcher.controller.status().rollout {
        Some(now)
            if now.id == rollout.id
                && now.step == rollout.step
                && !now.phase.is_active()
                && now.phase != Phase::Complete =>
        {
            bail!("the rollout has not gone on: {}", watcher.message())
        }
        _ => print(&format!("promoted version {}\n", rollout.version)),
    }
}

/// This goes by the status alone, so that it also works while the declared hooks cannot be read.
async fn abort(mut watcher: Watcher) -> Result<()> {
    let started = Instant::now();
    // A rollout that an edit has just begun is the one to abort.
    while matches!(watcher.standing().await, Ok(Standing::Unknown(_))) && started.elapsed() < POLL_INTERVAL * 10 {
        watcher.read_again().await?;
    }
    let rollout =
        watcher.controller.status().rollout.context("no Boathook has reported a rollout of this controller")?;
    ensure!(
        rollout.phase != Phase::Complete,
        "there is nothing to abort: version {} serves all parents. To go back, restore the earlier hooks in the spec",
        rollout.version
    );
    watcher.request(ABORT_ANNOTATION, &rollout.id, |now| now.id != rollout.id || !now.phase.has_two_versions()).await?;
    match watcher.controller.status().rollout {
        Some(now) if now.phase == Phase::Reverted => {
            print(&format!("aborted version {}: all parents return to {}\n", now.version, now.stable_version))
        }
        _ => bail!("the rollout was completed or replaced before it could be aborted: see `boathook rollout status`"),
    }
}

impl Watcher {
    async fn new(target: Target) -> Result<Self> {
        let (api, _) = target.connection.open().await?;
        let controller = only_controller(&api, &target.controller).await?;
        Ok(Self { cluster: DryRun::cluster(api.dry()), api, controller, shown: String::new() })
    }

    /// Waits a moment, and reads the controller. A server that fails for a while does not end the command.
    async fn read_again(&mut self) -> Result<()> {
        sleep(POLL_INTERVAL).await;
        match Declaration::get(&self.api, self.controller.kind, self.controller.name()).await {
            Ok(Some(controller)) => self.controller = controller,
            Ok(None) => bail!("{} was deleted", self.controller),
            Err(error) if error.is_inconclusive() || error.code == 429 => self.show(&unreadable(&error))?,
            Err(error) => bail!(unreadable(&error)),
        }
        Ok(())
    }

    async fn standing(&self) -> Result<Standing> {
        let controller = &self.controller;
        let spec = controller.spec()?;
        ensure!(
            spec.common().hook_rollout.is_some(),
            "{controller} has no spec.hookRollout, so its hooks reach all parents at once"
        );
        let status = controller.status();
        let generation = controller.object.generation();
        let ready = status.condition("Ready").filter(|ready| ready.observed_generation >= generation);
        if let Some(ready) = ready.filter(|ready| ready.reason == Readiness::InvalidSpec.reason()) {
            bail!("{controller} is invalid: {}", ready.message);
        }
        // An edit of a ConfigMap leaves the generation as it is, so only the version tells whether Boathook has seen
        // it.
        let sources = ScriptSources::read(controller, &spec, &self.cluster).await;
        let version = match sources.config_maps().and_then(|config_maps| controller.version(config_maps)) {
            Ok(version) => version.id(),
            Err(error) if error.readiness() == Readiness::WaitingForResource => {
                return Ok(Standing::Unknown(format!("waiting for the scripts: {error}")));
            }
            Err(error) => bail!("cannot tell which version the scripts are: {error}"),
        };
        let is_current = status.condition(PROGRESSING).is_some_and(|it| it.observed_generation >= generation);
        let hindrance = ready.filter(|ready| ready.status != "True" && ready.reason != Readiness::HookDown.reason());
        Ok(match (status.rollout.clone().filter(|it| is_current && it.version == version), hindrance) {
            (Some(rollout), _) if !rollout.phase.is_active() => Standing::Known(rollout.into(), self.message()),
            (_, Some(ready)) => {
                Standing::Unknown(format!("waiting for the controller ({}): {}", ready.reason, ready.message))
            }
            (Some(rollout), None) => Standing::Known(rollout.into(), self.message()),
            (None, None) => Standing::Unknown(format!("waiting for Boathook to take up version {version}")),
        })
    }

    fn message(&self) -> String {
        self.controller.status().condition(PROGRESSING).map(|it| it.message.clone()).unwrap_or_default()
    }

    /// Prints a line, unless it is the same as the last.
    fn show(&mut self, line: &str) -> Result<()> {
        if self.shown != line {
            print(&format!("{}\n", printable(line)))?;
            self.shown = line.to_owned();
        }
        Ok(())
    }

    /// Sets an annotation, and waits until `is_settled` holds for the rollout in the status.
    async fn request(
        &mut self,
        annotation: &str,
        value: &str,
        is_settled: impl Fn(&RolloutStatus) -> bool,
    ) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {annotation: value}}});
        let Declaration { kind, object, .. } = &self.controller;
        let patched = self.api.merge_patch(&kind.resource(), object.key(), &patch).await;
        patched.with_context(|| format!("cannot annotate {} with {annotation}={value}", self.controller))?;
        let started = Instant::now();
        while self.controller.status().rollout.is_some_and(|now| !is_settled(&now)) {
            if started.elapsed() >= ACTION_TIMEOUT {
                return Err(anyhow!(
                    "the annotation {annotation}={value} is set, but Boathook has not acted on it yet. It will once it \
                     runs the controller: see `boathook status`"
                ));
            }
            self.read_again().await?;
        }
        Ok(())
    }
}

fn unreadable(error: &ApiError) -> String {
    format!("cannot read the controller: {error}")
}
