//! Enters new children in the ledger before they are created, so that a crash in between loses none.

use std::collections::HashSet;

use crate::api::ledger::CLAIM_LABEL;
use crate::plan::action::{Action, Phase, Precondition, Verb};
use crate::plan::child::Child;
use crate::plan::desired::Ownership;
use crate::plan::environment::Environment;
use crate::plan::observed::Observed;
use crate::plan::output::Plan;

/// Gives each planned creation of a child without an owner reference a claim label, and adds the write that puts
/// those claims into the ledger. If there can be no such write, those creations are dropped.
pub fn with_ledger_entries(mut plan: Plan, observed: &Observed, children: &[Child], environment: &Environment) -> Plan {
    let desired = children.iter().map(|child| child.latest.desired);
    let listed: HashSet<_> = desired.filter(|it| it.ownership() == Ownership::Ledger).map(|it| it.identity()).collect();
    let is_announced =
        |action: &Action| matches!(action.verb, Verb::Create(_)) && listed.contains(&action.object.identity());
    if listed.is_empty() || !plan.actions.iter().any(is_announced) {
        return plan;
    }
    // The observation has already reported why the ledger cannot be read.
    let Some(mut ledger) = observed.ledger.clone() else {
        plan.actions.retain(|action| !is_announced(action));
        return plan;
    };
    for action in plan.actions.iter_mut().filter(|action| is_announced(action)) {
        if let Verb::Create(write) = &mut action.verb {
            let claim = ledger.announce(&action.object, environment.nonce);
            *write.body_mut() = write.body().edited(|body| body["metadata"]["labels"][CLAIM_LABEL] = claim.into());
            action.precondition = Some(Precondition::LedgerIsSaved);
        }
    }
    let save = ledger.save(Phase::Announce);
    if save.is_err() {
        plan.actions.retain(|action| !is_announced(action));
    }
    plan.add(save);
    plan
}
