//! Turns desired and observed children into actions.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::marks::letting_go;
use super::order::{Order, Wait};
use super::readiness::ReadyParents;
use super::{Action, Desired, Family, Objects, Verb, Verdict, Warning, Write};
use crate::object::{Object, Resource};

pub const MISSING: &str = "it does not exist yet";

/// Where a desired child stands.
pub enum Standing {
    /// Nothing has its name, as far as the cache knows.
    Missing,
    Observed(Arc<Object>, Verdict),
    /// An object that is not an observed child has its name.
    Taken(Arc<Object>),
}

/// The children that the hook wants, and what decides whether each may be written now.
#[derive(Default)]
pub struct Roster<'a> {
    pub standings: Vec<(&'a Desired, Standing)>,
    /// For each, why it is not up to date with the latest answer and ready. It is empty where nobody asks.
    pub lacks: Vec<Option<String>>,
    /// The positions of those that a rollout keeps at an older revision. Their standings are of that revision.
    pub held_back: HashSet<usize>,
    /// As `lacks`, with each child at its own revision.
    pub lacks_as_held: Vec<Option<String>>,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// These go first: a child that is no longer wanted may hold a quota or a port.
    pub removals: Vec<Action>,
    /// Each with its position in the roster.
    pub writes: Vec<(usize, &'a Desired, Action)>,
    pub waits: Vec<Wait>,
    pub warnings: Vec<Warning>,
    pub errors: Vec<anyhow::Error>,
}

fn type_order(action: &Action) -> (&str, &str, &str) {
    (action.resource.group(), &action.resource.api_version, &action.resource.kind)
}

impl Family<'_> {
    /// Fills `Roster::lacks`, or its twin.
    pub fn lacks(
        &self,
        standings: &[(&Desired, Standing)],
        order: &Order,
        parents: &ReadyParents,
    ) -> Vec<Option<String>> {
        let lack = |((child, standing), is_needed): (&(&Desired, Standing), bool)| {
            let kind = child.kind.filter(|_| child.is_managed && (is_needed || self.policy.reports_readiness))?;
            match standing {
                Standing::Missing => Some(MISSING.into()),
                Standing::Taken(_) => Some("another object has its name".into()),
                Standing::Observed(live, verdict) if verdict.is_up_to_date() || live.is_terminating() => {
                    parents.judge_child(&self.policy.children[kind], live)
                }
                Standing::Observed(..) => Some("it is not up to date yet".into()),
            }
        };
        standings.iter().zip(order.needed(standings.len())).map(lack).collect()
    }

    /// It uses up the standings. `observed` goes with `ResolvedSpec::children`.
    pub fn plan_children<'a>(
        &self,
        observed: &[Objects],
        roster: &mut Roster<'a>,
        order: &Order,
        server_side: bool,
    ) -> Result<Plan<'a>> {
        let desired = Vec::from_iter(roster.standings.iter().map(|(child, _)| *child));
        let mut plan = self.plan_removals(observed, &desired);
        for (position, (child, standing)) in std::mem::take(&mut roster.standings).into_iter().enumerate() {
            plan.warnings.extend(self.unmanaged(child));
            let verb = match standing {
                Standing::Missing => Verb::Create(self.body(child, server_side)?),
                Standing::Observed(live, _) if live.is_terminating() => continue,
                Standing::Observed(_, Verdict::Settled) => continue,
                Standing::Observed(live, Verdict::Differs(change)) if change.recreates => {
                    let is_echo = matches!(&change.write, Write::Merged { merge, .. } if merge.is_echo());
                    let replacement = (!is_echo).then(|| self.body(child, server_side)).transpose()?;
                    Verb::Recreate { live, change, replacement }
                }
                Standing::Observed(_, Verdict::Differs(change)) => Verb::Update(change),
                Standing::Observed(_, Verdict::Unknown(error)) => {
                    plan.errors.push(error.context(format!("cannot compare {child}")));
                    continue;
                }
                Standing::Taken(holder) => {
                    plan.warnings.extend(self.name_conflict(child, &holder));
                    continue;
                }
            };
            // What replaces a lost child at an older revision need not wait for the rollout.
            let lacks = if roster.held_back.contains(&position) { &roster.lacks_as_held } else { &roster.lacks };
            match order.blocker(position, lacks) {
                Some((blocker, cause)) => {
                    let (child, blocker) = (child.to_string(), desired[blocker].to_string());
                    plan.waits.push(Wait { child, blocker, cause: cause.into(), is_deletion: false });
                }
                None => plan.writes.push((position, child, Action::on(&child.resource, &child.key, verb))),
            }
        }
        plan.writes.sort_by(|(.., a), (.., b)| type_order(a).cmp(&type_order(b)));
        Ok(plan)
    }

    /// Deletes or lets go of each observed child that is not desired, once no other depends on it.
    pub fn plan_removals<'a>(&self, observed: &[Objects], desired: &[&Desired]) -> Plan<'a> {
        let (wanted, mut plan) =
            (HashSet::<_>::from_iter(desired.iter().map(|child| child.identity())), Plan::default());
        let kinds = self.policy.children.iter().map(|kind| &kind.resource).zip(observed);
        let all = kinds.flat_map(|(resource, objects)| objects.values().map(move |live| (resource, live)));
        let is_leaving = |resource: &Resource, live: &Object| {
            !wanted.contains(&(resource.group_kind(), live.key()))
                && !live.is_terminating()
                && !self.is_anothers_attachment(live)
        };
        if !all.clone().any(|(resource, live)| is_leaving(resource, live)) {
            return plan;
        }
        // A kind may be observed in several versions.
        let mut seen = HashSet::new();
        let all = Vec::from_iter(all.filter(|(resource, live)| seen.insert((resource.group_kind(), live.key()))));
        let live = Vec::from_iter(all.iter().map(|(resource, it)| (&***resource, &***it, is_leaving(resource, it))));
        let title = |position: usize| format!("{} {}", all[position].0.kind, all[position].1.key());
        for (position, dependent) in self.dependents(&live).into_iter().enumerate().filter(|(it, _)| live[*it].2) {
            let (resource, child) = all[position];
            match dependent {
                Some(dependent) => plan.waits.push(Wait {
                    child: title(position),
                    blocker: title(dependent),
                    cause: "it is still there, and depends on it".into(),
                    is_deletion: true,
                }),
                None if child.is_kept() => plan.removals.push(letting_go(resource, child)),
                None => plan.removals.push(Action::on(resource, child.key(), Verb::Delete(child.clone()))),
            }
        }
        plan.removals.sort_by(|a, b| type_order(a).cmp(&type_order(b)));
        plan
    }

    fn unmanaged(&self, child: &Desired) -> Option<Warning> {
        let cause = match child.kind {
            None => "the controller does not declare its kind",
            Some(_) if !child.is_managed => "it is outside its parent's namespace",
            Some(_) => return None,
        };
        let message = format!("{child} is created, but never observed, updated or deleted: {cause}");
        Some(Warning { reason: "UnmanagedChild", message })
    }

    fn name_conflict(&self, child: &Desired, holder: &Object) -> Option<Warning> {
        let cause = match holder.controller() {
            Some(owner) if owner.uid != self.parent.uid() => {
                format!("is controlled by {} {}", owner.group_kind.1, owner.name)
            }
            Some(_) if !child.is_managed => return None,
            None if !child.is_managed && child.is_kept => return None,
            Some(_) => "belongs to another controller of this parent".to_owned(),
            None => "is not a child of this parent".to_owned(),
        };
        let message = format!("{child} exists and {cause}; the child is created once the name is free");
        Some(Warning { reason: "NameConflict", message })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Change;
    use super::super::fixtures::*;
    use super::*;
    use crate::object::DECORATOR_ANNOTATION;

    #[test]
    fn a_plan_touches_only_what_is_ours_and_wrong() {
        for (method, verb) in [("InPlace", "update"), ("Recreate", "recreate")] {
            let policy = composite_with_method(method, json!({}));
            let family = family(&policy, json!({}));
            let live =
                |name: &str, extra| object(patched(json!({"metadata": {"name": name, "namespace": "ns"}}), extra));
            let plain = |name: &str| live(name, json!({}));
            let terminating = |name: &str| live(name, json!({"metadata": {"deletionTimestamp": "x"}}));
            let attachment = live("attached", json!({"metadata": {"annotations": {DECORATOR_ANNOTATION: "d"}}}));
            let differs = || {
                Verdict::Differs(Change {
                    paths: vec![],
                    write: Write::Exact(json!({})),
                    recreates: verb == "recreate",
                })
            };
            let desired = desire(&family, &["new", "fine", "wrong", "going", "taken", "unclear"].map(pod)).unwrap();
            let standings = [
                Standing::Missing,
                Standing::Observed(plain("fine"), Verdict::Settled),
                Standing::Observed(plain("wrong"), differs()),
                Standing::Observed(terminating("going"), differs()),
                Standing::Taken(plain("taken")),
                Standing::Observed(plain("unclear"), Verdict::Unknown(anyhow::anyhow!("why"))),
            ];
            let observed = [plain("fine"), plain("unclear"), plain("old"), terminating("gone"), attachment];
            let observed = [observed.map(|live| (live.key().clone(), live)).into()];

            let mut roster = Roster { standings: desired.iter().zip(standings).collect(), ..Roster::default() };
            let plan = family.plan_children(&observed, &mut roster, &Order::default(), false).unwrap();

            let actions = plan.removals.iter().chain(plan.writes.iter().map(|(.., action)| action));
            let actions: Vec<_> = actions.map(Action::to_string).collect();
            assert_eq!(actions, ["delete Pod ns/old", "create Pod ns/new", &format!("{verb} Pod ns/wrong")]);
            assert_eq!(plan.warnings.iter().map(|warning| warning.reason).collect::<Vec<_>>(), ["NameConflict"]);
            assert_eq!(
                Vec::from_iter(plan.errors.iter().map(|it| format!("{it:#}"))),
                ["cannot compare Pod ns/unclear: why"]
            );
        }
    }
}
