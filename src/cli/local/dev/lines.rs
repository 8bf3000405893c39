//! The log as plain lines: actions on stdout, and each warning once on stderr.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::cli::output::{print, printable};
use crate::trace::ACTIONS;

const MOST_REMEMBERED: usize = 1000;

#[derive(Clone)]
pub struct Lines {
    /// The warnings that were printed since the last action or edit. Retries would repeat them.
    warnings: Arc<Mutex<HashSet<String>>>,
    /// Once this is cancelled, warnings are dropped: watches fail then only because the sandbox is stopping.
    stop: CancellationToken,
}

impl Lines {
    pub fn install(stop: CancellationToken) -> Self {
        let shown = Targets::new().with_target("boathook", Level::WARN).with_target(ACTIONS, Level::INFO);
        let lines = Self { warnings: Arc::default(), stop };
        tracing_subscriber::registry().with(shown).with(lines.clone()).init();
        lines
    }

    pub fn forget_warnings(&self) {
        self.warnings.lock().clear();
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => line.insert_str(0, &format!("{value:?}")),
            "parent" => line += &format!("  [{value:?}]"),
            _ => {}
        });
        let line = printable(&line);
        let mut warnings = self.warnings.lock();
        if *event.metadata().level() == Level::INFO {
            warnings.clear();
            _ = print(&(line + "\n"));
        } else if !self.stop.is_cancelled() && warnings.len() < MOST_REMEMBERED {
            let is_new = warnings.insert(line.clone());
            if is_new {
                eprintln!("{line}");
            }
        }
    }
}
