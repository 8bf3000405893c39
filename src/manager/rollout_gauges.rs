//! The metrics of one controller's rollout of hooks. Like its status, they count the parents of all replicas.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::api::hook_rollout::{Phase, RolloutStatus, Tally};
use crate::metrics::{Labels, METRICS, Series, controller_labels};

const PARENT_STATES: [&str; 5] = ["total", "moved", "healthy", "failed", "ignored"];

/// Dropping this removes the series.
pub struct RolloutGauges {
    /// In the order of `Phase::ALL`.
    phases: [Series<Gauge>; 5],
    /// In the order of `PARENT_STATES`.
    parents: [Series<Gauge>; 5],
    step: Series<Gauge>,
}

impl RolloutGauges {
    pub fn new(name: &str, kind: &str) -> Self {
        let labels = controller_labels(name, kind);
        let series = |family: &'static Family<Labels, Gauge>, label, value: &str| {
            Series::new(family, &[labels.clone(), vec![(label, value.to_owned())]].concat())
        };
        Self {
            phases: Phase::ALL.map(|phase| series(&METRICS.rollout_phase, "phase", phase.reason())),
            parents: PARENT_STATES.map(|state| series(&METRICS.rollout_parents, "state", state)),
            step: Series::new(&METRICS.rollout_step, &labels),
        }
    }

    pub fn set(&self, status: &RolloutStatus) {
        for (gauge, phase) in self.phases.iter().zip(Phase::ALL) {
            gauge.set((phase == status.phase).into());
        }
        let Tally { parents, moved, healthy, failed, ignored, .. } = status.tally;
        for (gauge, count) in self.parents.iter().zip([parents, moved, healthy, failed, ignored]) {
            gauge.set(count as i64);
        }
        self.step.set(status.step as i64);
    }
}
