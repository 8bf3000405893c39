//! The log as plain lines: actions on stdout, and each warning once on stderr.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::cli::output::{print, print_logged, printable, quoted_reply};
use crate::controller::{SYNC_ERROR_REASON, SyncObserver};
use crate::object::fingerprint;
use crate::plan::spec::ResolvedSpec;
use crate::sync::redactor::Redactor;
use crate::sync::report::SyncReport;
use crate::trace::ACTIONS;

const MOST_REMEMBERED: usize = 1000;

#[derive(Clone)]
pub struct Lines {
    /// The fingerprints of the warnings that were printed since the last action or edit. Retries would repeat them.
    warnings: Arc<Mutex<HashSet<u64>>>,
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

    /// Prints `text` on stderr, unless it has been printed since the last action or edit.
    pub fn warn(&self, text: String) {
        let mut warnings = self.warnings.lock();
        if !self.stop.is_cancelled() && warnings.len() < MOST_REMEMBERED && warnings.insert(fingerprint(&text)) {
            eprintln!("{text}");
        }
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = LogFields::default();
        event.record(&mut fields);
        let line = printable(&fields.line());
        if *event.metadata().level() == Level::INFO {
            self.forget_warnings();
            _ = print(&(line + "\n"));
        } else {
            self.warn(line);
        }
    }
}

/// The fields of a log record that `dev` prints.
#[derive(Default)]
struct LogFields {
    message: String,
    parent: Option<String>,
    /// The reason of the Event that the record is about.
    reason: Option<String>,
}

impl LogFields {
    fn line(&self) -> String {
        let label = match self.reason.as_deref() {
            // A failed sync is more than a warning, and its message already starts with "Sync error".
            None | Some(SYNC_ERROR_REASON) => String::new(),
            Some(reason) => format!("warning: {reason}: "),
        };
        let parent = self.parent.as_ref().map(|parent| format!("  [{parent}]")).unwrap_or_default();
        format!("{label}{}{parent}", self.message)
    }
}

impl Visit for LogFields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "reason" => self.reason = Some(value.to_owned()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            "parent" => self.parent = Some(format!("{value:?}")),
            _ => {}
        }
    }
}

/// Prints what no log line has: what scripts log, and the whole of a hook's error reply. It hands each sync on to `next`.
pub struct HookOutput {
    pub lines: Lines,
    pub next: Arc<dyn SyncObserver>,
}

impl SyncObserver for HookOutput {
    fn sync_finished(&self, spec: &ResolvedSpec, trigger: String, report: SyncReport) {
        let redactor = Redactor::new(&report);
        for text in report.calls.iter().flatten().flat_map(|call| &call.console) {
            print_logged(&redactor.redact(text), report.parent.key());
        }
        if let Some((call, error)) = report.calls.iter().flatten().last().zip(report.error.as_ref())
            && let Some(body) = call.error_reply_unless_quoted_in(&error.to_string())
        {
            self.lines.warn(quoted_reply(&body));
        }
        self.next.sync_finished(spec, trigger, report);
    }
}
