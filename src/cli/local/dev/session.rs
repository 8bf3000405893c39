//! One run of `boathook dev`: its cluster, its hook and its controllers, and what it does when a file is edited.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, ensure};
use tokio::time::{Instant, sleep};

use super::edits::Edits;
use super::lines::{HookOutput, Lines};
use super::options::Options;
use super::site::Site;
use crate::cli::flags::Flags;
use crate::cli::local::flags::HookServer;
use crate::cli::output::{print_error, printable};
use crate::cluster::Cluster;
use crate::controller::Settings;
use crate::files::{self, Folder};
use crate::inspect::{HookState, Inspector};
use crate::manager::Manager;
use crate::plan::output::abridged;
use crate::sandbox::HookProcess;
use crate::web;

/// Long enough for the workload controllers to react to a write.
pub const QUIET: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);

pub struct Session {
    /// As it was last read without an error.
    folder: Folder,
    edits: Edits,
    lines: Lines,
    site: Site,
    hook: Option<HookProcess>,
    inspector: Arc<Inspector>,
    pub cluster: Arc<Cluster>,
    pub manager: Arc<Manager>,
}

impl Session {
    pub async fn start(options: &Options, lines: Lines) -> Result<Self> {
        let source = options.folder.source(options.dir.as_ref())?;
        let edits = Edits::new(&source);
        let folder = options.folder.read(options.dir.as_ref())?;
        let inspector = Arc::new(Inspector::default());
        let address = &options.inspector_address;
        let address = web::serve("the inspector", address, inspector.routes(address)).await?;
        let HookServer { url, process: mut hook } = options.hook.start(&folder).await?;
        let (mut site, api) = Site::open(options, &folder).await?;
        inspector.update_dev_state(|state| state.pods_stay_pending = site.pods_stay_pending());
        let defaults = Flags::defaults();
        let observer = Arc::new(HookOutput { lines: lines.clone(), next: inspector.observer() });
        let settings = Settings { hook_server: url, observer: Some(observer), ..defaults.settings()? };
        let cluster = Cluster::new(api.restricted(defaults.request_limits(None)), defaults.event_limit());
        let manager = site.manager(&cluster, settings);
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
        Ok(Self { folder, edits, lines, site, hook, inspector, cluster, manager })
    }

    pub async fn settle(&mut self, limit: Duration) -> Result<()> {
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
        self.warn_of_what_was_not_tried();
        println!("\nEverything has settled.");
        Ok(())
    }

    /// Warns of controllers that have no parent, children that still wait, and parents that are not ready. All of these
    /// settle without trying the hook in full, so the run would otherwise look like a success.
    fn warn_of_what_was_not_tried(&self) {
        let hint = if self.site.pods_stay_pending() { ". Pods stay Pending without --fake-ready" } else { "" };
        for controller in self.manager.supervisors().iter().filter_map(|supervisor| supervisor.running()) {
            let name = &controller.origin.declaration;
            if controller.parents().next().is_none() {
                eprintln!("warning: {name} has no parent, so its hook was never called");
            }
            for wait in controller.parents().flat_map(|(id, _)| controller.states.waits(&id)) {
                eprintln!("waiting: {}", printable(&wait.to_string()));
            }
            if let count @ 1.. = controller.states.not_ready_count() {
                eprintln!("warning: {count} of the parents of {name} did not become ready{hint}");
            }
        }
    }

    /// Returns only if the cluster cannot be used any more.
    pub async fn follow_edits(&mut self) -> Result<()> {
        loop {
            sleep(TICK).await;
            self.site.check(&self.folder).await?;
            let edited = self.edits.take();
            if !edited.is_empty() {
                self.handle_edits(&edited).await;
            }
            self.check_hook().await;
        }
    }

    /// Applies the files again, and restarts the hook unless only manifests were edited.
    async fn handle_edits(&mut self, edited: &[PathBuf]) {
        self.lines.forget_warnings();
        let names = abridged(edited.iter().map(|file| file.display().to_string()));
        self.inspector.note_edit(names.clone());
        let is_manifest = |folder: &Folder, file: &PathBuf| folder.objects.iter().any(|it| it.file() == file);
        let mut others = Vec::from_iter(edited.iter().filter(|file| !is_manifest(&self.folder, file)));
        let error = self.reapply().await.err();
        if let Some(error) = &error {
            print_error(error);
        }
        let message = error.map(|error| self.inspector.masked(&format!("{error:#}")));
        self.inspector.update_dev_state(|state| state.file_error = message);

        others.retain(|file| !is_manifest(&self.folder, file));
        let Some(first) = others.first() else { return };
        let Some(hook) = &mut self.hook else {
            self.manager.sync_all();
            return;
        };
        println!("{} changed: restarting the hook", first.display());
        if let Err(error) = hook.restart(&self.folder).await {
            self.report_down(error);
            return;
        }
        self.inspector.update_dev_state(|state| state.hook = HookState::Starting);
        // The edit is noted a second time, since a sync by the old hook may have used up the first note.
        self.inspector.note_edit(names);
    }

    async fn reapply(&mut self) -> Result<()> {
        let folder = self.folder.source.read()?;
        // This fails if the edit has removed the controller that `--controller` names.
        files::controllers(&folder.objects, folder.source.controller.as_deref())?;
        let has_a_server = self.manager.settings.hook_server.is_some();
        ensure!(
            has_a_server || !folder.has_web_hooks(),
            "a controller has a web hook now: start `dev` again to run it"
        );
        self.site.admit(&folder).await?;
        self.folder = folder;
        self.site.apply(&self.folder, &self.manager).await
    }

    /// Notices that the hook has ended, or has begun to listen.
    async fn check_hook(&mut self) {
        let Some(hook) = &mut self.hook else { return };
        match self.inspector.dev_state().hook {
            HookState::Down(_) => {}
            _ if let Err(error) = hook.check() => self.report_down(error),
            HookState::Starting if hook.is_listening().await => {
                self.inspector.update_dev_state(|state| state.hook = HookState::Listening);
                self.manager.sync_all();
            }
            HookState::Starting | HookState::Listening => {}
        }
    }

    fn report_down(&self, error: Error) {
        let output = self.hook.as_ref().map(HookProcess::last_output).unwrap_or_default();
        let failure = self.inspector.masked(format!("{error:#}\n{output}").trim_end());
        print_error(&error.context("nothing is synced until the next edit"));
        self.inspector.update_dev_state(|state| state.hook = HookState::Down(failure));
        // Otherwise each parent would go on showing how its last sync went.
        self.manager.sync_all();
    }
}
