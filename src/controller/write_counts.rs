//! Counts a controller's writes by verb and kind, for `boathook_controller_writes_total`.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use crate::metrics::{Labels, METRICS, Series, controller_labels};
use crate::plan::action::{Action, Verb};
use crate::plan::spec::ResolvedSpec;

const VERBS: [&str; 3] = ["create", "update", "delete"];

pub struct WriteCounts {
    labels: Labels,
    /// By kind, with a series for each of `VERBS`.
    series: Mutex<BTreeMap<String, [Series<Counter>; 3]>>,
}

impl WriteCounts {
    /// The series of the declared kinds start at 0. Otherwise `rate` would miss a first burst of deletions.
    pub fn new(spec: &ResolvedSpec) -> Self {
        let labels = controller_labels(&spec.name, spec.kind.name());
        let declared =
            spec.parents.iter().map(|kind| &kind.resource).chain(spec.children.iter().map(|it| &it.resource));
        let series = declared.map(|resource| (resource.kind.clone(), series_of(&labels, &resource.kind))).collect();
        Self { labels, series: Mutex::new(series) }
    }

    pub fn count(&self, action: &Action) {
        let kind = &action.object.resource.kind;
        let mut series = self.series.lock();
        let [create, update, delete] = series.entry(kind.clone()).or_insert_with(|| series_of(&self.labels, kind));
        match action.verb {
            Verb::Create(_) => create.inc(),
            Verb::Update { .. } | Verb::Patch { .. } => update.inc(),
            // The replacement is created by a later sync.
            Verb::Delete { .. } | Verb::Recreate { .. } => delete.inc(),
        };
    }

    pub fn total(&self) -> u64 {
        self.series.lock().values().flatten().map(|series| series.get()).sum()
    }
}

fn series_of(labels: &Labels, kind: &str) -> [Series<Counter>; 3] {
    VERBS.map(|verb| {
        Series::new(&METRICS.writes, &[labels, &[("verb", verb.into()), ("kind", kind.into())][..]].concat())
    })
}
