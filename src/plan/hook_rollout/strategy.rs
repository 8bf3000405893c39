//! A checked `spec.hookRollout`, and which parents its steps reach.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::api::duration;
use crate::api::hook_rollout::{self, HookRollout, OnFailure};
use crate::api::revision::name_digest;
use crate::api::rollout_records::{Cutoff, Rollout};
use crate::object::Object;
use crate::object::selector::Selector;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Debug)]
pub struct Strategy {
    /// The declared steps, and then `Step::Rest`.
    steps: Vec<Step>,
    pub steps_digest: String,
    pub soak: Duration,
    pub timeout: Duration,
    pub max_failed: u64,
    pub on_failure: OnFailure,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Selector(Selector),
    Percent(u32),
    Pause,
    /// Moves all remaining parents.
    Rest,
}

impl Strategy {
    pub fn new(declared: &HookRollout) -> Result<Self> {
        let mut steps = Vec::new();
        for (index, step) in declared.steps.iter().enumerate() {
            steps.push(Step::new(step).with_context(|| format!("hookRollout.steps[{index}]"))?);
        }
        steps.push(Step::Rest);
        let soak = declared.soak.as_deref().map_or(Ok(Duration::ZERO), duration::parse).context("hookRollout.soak")?;
        let timeout = declared.timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), duration::parse);
        let timeout = timeout.context("hookRollout.timeout")?;
        ensure!(!timeout.is_zero(), "hookRollout.timeout must be more than zero");
        let max_failed = u64::try_from(declared.max_failed.unwrap_or_default()).ok();
        Ok(Self {
            steps,
            steps_digest: name_digest(&[&serde_json::to_string(&declared.steps)?]),
            soak,
            timeout,
            max_failed: max_failed.context("hookRollout.maxFailed must not be negative")?,
            on_failure: declared.on_failure.unwrap_or_default(),
        })
    }

    pub fn step_count(&self) -> usize {
        self.steps.len()
    }

    /// The steps up to and including the present one. There are none if the rollout counts other steps than these,
    /// as it does for a replica that has not seen the latest spec yet.
    fn steps_so_far(&self, rollout: &Rollout) -> &[Step] {
        if rollout.steps_digest != self.steps_digest {
            return &[];
        }
        self.steps.get(..rollout.step).unwrap_or_default()
    }

    pub fn present_step(&self, rollout: &Rollout) -> Option<&Step> {
        self.steps_so_far(rollout).last()
    }

    /// Whether the steps so far reach a parent of this kind.
    pub fn reaches(&self, rollout: &Rollout, kind: &str, parent: &Object) -> bool {
        let is_named = self.steps_so_far(rollout).iter().any(|step| match step {
            Step::Selector(selector) => selector.selects(parent),
            Step::Rest | Step::Percent(100) => true,
            Step::Percent(_) | Step::Pause => false,
        });
        is_named || (!rollout.cutoff.rank.is_empty() && rank(kind, parent) <= rollout.cutoff.rank)
    }

    /// The percentage that the steps so far ask for, if the rollout's cutoff is not worked out for it yet.
    pub fn percent_due(&self, rollout: &Rollout) -> Option<u32> {
        let percent_of = |step: &Step| if let Step::Percent(percent) = step { Some(*percent) } else { None };
        self.steps_so_far(rollout).iter().filter_map(percent_of).max().filter(|it| *it > rollout.cutoff.percent)
    }

    /// Warnings about steps that are accepted, but move nobody.
    pub fn caveats(&self) -> Vec<String> {
        let mut highest = 0;
        let mut caveats = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            let Step::Percent(percent) = *step else { continue };
            if percent <= highest {
                caveats.push(format!(
                    "hookRollout.steps[{index}] moves no parent: steps are cumulative, and an earlier one has \
                     {highest} percent"
                ));
            }
            highest = highest.max(percent);
        }
        caveats
    }
}

impl Step {
    fn new(declared: &hook_rollout::Step) -> Result<Self> {
        match (&declared.selector, declared.percent, declared.pause.unwrap_or_default()) {
            (Some(selector), None, false) => {
                let selector = Selector::for_labels(selector).context("selector")?;
                ensure!(!selector.is_empty(), "an empty selector would move every parent: give labels in matchLabels");
                Ok(Self::Selector(selector))
            }
            (None, Some(percent @ 1..=100), false) => Ok(Self::Percent(percent.unsigned_abs())),
            (None, Some(percent), false) => bail!("percent is {percent}, and must be from 1 to 100"),
            (None, None, true) => Ok(Self::Pause),
            _ => bail!("give exactly one of selector, percent and pause: true"),
        }
    }
}

/// The order in which percentages pick parents. It depends on the parent's name alone, so a mended version goes first
/// to the parents that its predecessor broke. Ranks are stored, so this must be the same in every release.
pub fn rank(kind: &str, parent: &Object) -> String {
    name_digest(&[kind, parent.key().as_str()])
}

/// The cutoff at which `percent` of all parents have moved. `taken` parents are moved or reached already, and `others`
/// has the ranks of the rest.
pub fn cutoff(earlier: &Cutoff, percent: u32, taken: usize, mut others: Vec<String>) -> Cutoff {
    let wanted = ((taken + others.len()) * percent as usize).div_ceil(100);
    let rank = match wanted.checked_sub(taken + 1) {
        Some(position) => others.select_nth_unstable(position).1.clone(),
        None => earlier.rank.clone(),
    };
    Cutoff { percent, rank }
}
