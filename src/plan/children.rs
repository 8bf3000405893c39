//! Turns desired and observed children into actions.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use super::{Action, Desired, Family, Objects, Verb, Verdict, Warning, Write};
use crate::object::Object;

/// Where a desired child stands.
pub enum Standing {
    /// Nothing has its name, as far as the cache knows.
    Missing,
    Observed(Arc<Object>, Verdict),
    /// An object that is not an observed child has its name.
    Taken(Arc<Object>),
}

#[derive(Default)]
pub struct Plan<'a> {
    /// These go first: a child that is no longer wanted may hold a quota or a port.
    pub deletions: Vec<Action>,
    pub writes: Vec<(&'a Desired, Action)>,
    pub warnings: Vec<Warning>,
    pub errors: Vec<anyhow::Error>,
}

impl Family<'_> {
    /// `observed` goes with `Policy::children`.
    pub fn plan_children<'a>(
        &self,
        observed: &[Objects],
        desired: Vec<(&'a Desired, Standing)>,
        server_side: bool,
    ) -> Result<Plan<'a>> {
        let mut plan = Plan::default();
        let mut handled: HashSet<_> = desired.iter().map(|(child, _)| child.identity()).collect();
        for (kind, objects) in self.policy.children.iter().zip(observed) {
            for live in objects.values().filter(|live| !live.is_terminating() && !self.is_anothers_attachment(live)) {
                if handled.insert((kind.resource.group_kind(), live.key())) {
                    plan.deletions.push(Action::on(&kind.resource, live.key(), Verb::Delete(live.clone())));
                }
            }
        }
        for (child, standing) in desired {
            plan.warnings.extend(self.unmanaged(child));
            let recreates = child.kind.is_some_and(|kind| self.policy.children[kind].method.recreates());
            let verb = match standing {
                Standing::Missing => Verb::Create(self.body(child, server_side)?),
                Standing::Observed(live, _) if live.is_terminating() => continue,
                Standing::Observed(_, Verdict::Settled) => continue,
                Standing::Observed(live, Verdict::Differs(change)) if recreates => {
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
            plan.writes.push((child, Action::on(&child.resource, &child.key, verb)));
        }
        fn type_order(action: &Action) -> (&str, &str, &str) {
            (action.resource.group(), &action.resource.api_version, &action.resource.kind)
        }
        plan.deletions.sort_by(|a, b| type_order(a).cmp(&type_order(b)));
        plan.writes.sort_by(|(_, a), (_, b)| type_order(a).cmp(&type_order(b)));
        Ok(plan)
    }

    fn unmanaged(&self, child: &Desired) -> Option<Warning> {
        let cause = match child.kind {
            None => "the controller does not declare its kind",
            Some(_) if !self.can_own(&child.key) => "it is outside its parent's namespace",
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
            Some(_) if !self.can_own(&child.key) => return None,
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
            let differs = || Verdict::Differs(Change { paths: vec![], write: Write::Exact(json!({})) });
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

            let plan = family.plan_children(&observed, desired.iter().zip(standings).collect(), false).unwrap();

            let actions = plan.deletions.iter().chain(plan.writes.iter().map(|(_, action)| action));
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
