//! The log as plain lines: actions on stdout, and each warning once on stderr.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::cli::output::{print, printable};
use crate::controller::ACTIONS;

const MOST_REMEMBERED: usize = 1000;

/// The warnings since the last action or edit. Retries would repeat them.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<HashSet<String>>>);

impl Lines {
    pub fn install() -> Self {
        let shown = Targets::new().with_target("boathook", Level::WARN).with_target(ACTIONS, Level::INFO);
        let lines = Self::default();
        tracing_subscriber::registry().with(shown).with(lines.clone()).init();
        lines
    }

    pub fn forget_warnings(&self) {
        self.0.lock().clear();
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
        let (line, mut warnings) = (printable(&line), self.0.lock());
        if *event.metadata().level() == Level::INFO {
            warnings.clear();
            _ = print(&(line + "\n"));
        } else if warnings.len() < MOST_REMEMBERED && warnings.insert(line.clone()) {
            eprintln!("{line}");
        }
    }
}
