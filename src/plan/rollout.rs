//! One step of a rolling update: which revision each child is at after this sync.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::children::{Roster, Standing};
use super::order::Order;
use super::revision::Revision;
use super::{Action, Change, ChildKind, Desired, Family, Verb, Verdict, Write};
use crate::api::controller::Method;
use crate::api::revision::Claims;
use crate::merge::Path;
use crate::object::{Object, Resource};

const LATEST: usize = 0;

pub struct Step {
    /// For each child that latest desires, the index of the revision whose version it takes.
    pub versions: Vec<usize>,
    /// For each revision, whether it is kept.
    pub survives: Vec<bool>,
    /// To be written in this order, and before any child.
    pub actions: Vec<Action>,
    pub condition: Value,
}

/// Group, kind and name, as a revision lists a child.
type Name<'a> = (&'a str, &'a str, &'a str);

struct Rolling<'a> {
    name: Name<'a>,
    kind: &'a ChildKind,
    standing: &'a Standing,
    /// Its place among all desired children.
    position: usize,
    revision: Option<usize>,
}

impl Family<'_> {
    /// `revisions` has the latest first, and `latest` is what the hook desires for that one.
    pub fn roll(
        &self,
        resource: &Arc<Resource>,
        mut revisions: Vec<Revision>,
        Roster { standings: latest, lacks, .. }: &Roster,
        order: &Order,
    ) -> Result<Step> {
        let mut children = self.rolling_children(latest);
        let index: HashMap<Name, usize> = children.iter().map(|child| child.name).zip(0..).collect();
        let find = |claims: &Claims, name: &str| index.get(&(&*claims.api_group, &*claims.kind, name)).copied();

        // Stale names are left out from here on, but are no reason for a write.
        let mut is_changed = vec![false; revisions.len()];
        let mut updated = Vec::new();
        for (number, revision) in revisions.iter_mut().enumerate() {
            let groups = revision.claims.len();
            revision.claims.retain_mut(|claims| {
                let names = std::mem::take(&mut claims.names);
                for name in names {
                    if let Some(child) = find(claims, &name).filter(|child| children[*child].revision.is_none()) {
                        children[child].revision = Some(number);
                        updated.extend((number == LATEST).then_some(child));
                        claims.names.push(name);
                    }
                }
                !claims.names.is_empty()
            });
            is_changed[number] = revision.claims.len() != groups || revision.stored.is_none();
        }

        let is_free = |child: &Rolling| match child.revision {
            Some(number) => {
                number != LATEST && matches!(child.standing, Standing::Observed(_, it) if it.is_up_to_date())
            }
            None => true,
        };
        let (mut moved, waiting): (Vec<_>, Vec<_>) = (0..children.len())
            .filter(|child| children[*child].revision != Some(LATEST))
            .partition(|child| is_free(&children[*child]));
        // A child that waits for one of these must not hold up that one's turn.
        let mut is_unmoved = vec![false; latest.len()];
        waiting.iter().for_each(|child| is_unmoved[children[*child].position] = true);
        let is_behind = order.waiting_for(lacks, &is_unmoved);
        let holds_up = |child: &Rolling| match child.standing {
            Standing::Missing | Standing::Observed(_, Verdict::Differs(_)) if is_behind[child.position] => None,
            _ => obstacle(child),
        };
        let blocker = |child: usize| order.blocker(children[child].position, lacks);
        let next = waiting.iter().find(|child| blocker(**child).is_none());
        let next = next.or_else(|| waiting.iter().find(|child| !is_behind[children[**child].position]));
        let (status, reason, message) = match next {
            None => {
                ("True", "OnLatestRevision", format!("latest ControllerRevision: {}", revisions[LATEST].key.name()))
            }
            Some(&next) => {
                let (_, kind, name) = children[next].name;
                let obstacle = updated.iter().chain(&moved).find_map(|child| holds_up(&children[*child]));
                let wait = || {
                    blocker(next).map(|(it, cause)| format!("child {kind} {name} waits for {}: {cause}", latest[it].0))
                };
                match obstacle.or_else(wait) {
                    Some(obstacle) => ("False", "RolloutWaiting", obstacle),
                    None => {
                        moved.push(next);
                        ("False", "RolloutProgressing", format!("updating {kind} {name}"))
                    }
                }
            }
        };

        for child in moved {
            is_changed[LATEST] = true;
            if let Some(before) = children[child].revision.replace(LATEST) {
                is_changed[before] = true;
            }
            add_claim(&mut revisions[LATEST].claims, children[child].name);
        }
        for claims in revisions[1..].iter_mut().flat_map(|revision| &mut revision.claims) {
            let mut names = std::mem::take(&mut claims.names);
            names.retain(|name| find(claims, name).is_some_and(|child| children[child].revision != Some(LATEST)));
            claims.names = names;
        }

        let mut versions = vec![LATEST; latest.len()];
        let mut survives = vec![false; revisions.len()];
        survives[LATEST] = true;
        for child in &children {
            versions[child.position] = child.revision.unwrap_or(LATEST);
            survives[versions[child.position]] = true;
        }
        let mut actions = Vec::new();
        // Latest goes first: if the sync ends in between, a child is claimed twice, and latest wins.
        for (number, revision) in revisions.iter().enumerate() {
            let verb = match &revision.stored {
                Some(stored) if !survives[number] => Verb::Delete(stored.clone()),
                _ if !is_changed[number] => continue,
                Some(_) => {
                    let write = Write::Exact(self.revision_body(revision)?);
                    Verb::Update(Change { paths: vec![Path::parse("children")], write, recreates: false })
                }
                None => Verb::Create(self.revision_body(revision)?),
            };
            actions.push(Action::on(resource, &revision.key, verb));
        }
        let condition = json!({"type": "Updated", "status": status, "reason": reason, "message": message});
        Ok(Step { versions, survives, actions, condition })
    }

    fn rolling_children<'a>(&'a self, latest: &'a [(&Desired, Standing)]) -> Vec<Rolling<'a>> {
        let rolling = latest.iter().enumerate().filter_map(|(position, (child, standing))| {
            let kind = &self.policy.children[child.kind?];
            let name = (child.resource.group(), &*child.resource.kind, child.key.relative_to(self.parent.key()));
            let rolls = kind.method.is_rolling() && child.is_managed;
            rolls.then_some(Rolling { name, kind, standing, position, revision: None })
        });
        rolling.collect()
    }
}

fn add_claim(claims: &mut Vec<Claims>, (group, kind, name): Name) {
    match claims.iter_mut().find(|claims| claims.api_group == group && claims.kind == kind) {
        Some(claims) => claims.names.push(name.to_owned()),
        None => claims.push(Claims { api_group: group.into(), kind: kind.into(), names: vec![name.to_owned()] }),
    }
}

/// Why an updated child keeps the next one waiting.
fn obstacle(child: &Rolling) -> Option<String> {
    let (_, kind, name) = child.name;
    let unchecked = |error: &str| Some(format!("can't check if child {kind} {name} is updated: {error}"));
    match child.standing {
        Standing::Missing | Standing::Taken(_) => Some(format!("missing child {kind} {name}")),
        Standing::Observed(_, Verdict::Unknown(error)) => unchecked(&format!("{error:#}")),
        Standing::Observed(_, Verdict::Differs(_)) => Some(format!("child {kind} {name} is not updated yet")),
        Standing::Observed(live, Verdict::Settled) => match unhealthy(live, child.kind) {
            Ok(cause) => cause.map(|cause| format!("child {kind} {name} {cause}")),
            Err(error) => unchecked(&error.to_string()),
        },
    }
}

fn unhealthy(live: &Object, kind: &ChildKind) -> Result<Option<String>> {
    let status: Value = live.fields()?.get("status")?;
    let observed = status["observedGeneration"].as_i64().unwrap_or_default();
    if kind.method == Method::RollingInPlace && observed > 0 && observed < live.generation() {
        return Ok(Some("with RollingInPlace update strategy hasn't observed latest spec".to_owned()));
    }
    let failure = kind.checks.iter().find_map(|check| {
        let wanted = &check.condition_type;
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let Some(condition) = conditions.find(|condition| condition["type"] == *wanted) else {
            return Some(format!("required condition type missing: {wanted:?}"));
        };
        [("status", &check.status), ("reason", &check.reason)].into_iter().find_map(|(field, expected)| {
            let found = condition[field].as_str().unwrap_or_default();
            let expected = expected.as_ref().filter(|expected| *expected != found)?;
            Some(format!("{wanted:?} condition {field} is {found:?} (want {expected:?})"))
        })
    });
    Ok(failure.map(|failure| format!("failed status check: {failure}")))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::object::Key;

    /// Pods are named by one letter each. `states` has, for a, b and so on: `+` updated and ready,
    /// `~` updated and not ready, `-` outdated, `?` missing. Pod a depends on `needs`. Gives the writes and the message.
    fn step(latest: Option<&str>, old: &str, states: &str, needs: &str) -> (Vec<String>, String) {
        let checks = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let policy = composite_with_method("RollingRecreate", checks);
        let family = family(&policy, json!({}));
        let revision = |name: &str, names: Option<&str>| {
            let mut claims = Vec::new();
            names.iter().flat_map(|it| it.chars()).for_each(|c| add_claim(&mut claims, ("", "Pod", &c.to_string())));
            let stored = names.map(|_| object(json!({"metadata": {"name": name}})));
            Revision { key: Key::new("", name), stored, patch: json!({}), claims }
        };
        let pods: Vec<_> = ('a'..)
            .take(states.len())
            .map(|name| depending(&name.to_string(), if name == 'a' { needs } else { "" }))
            .collect();
        let desired = desire(&family, &pods).unwrap();
        let standings = states.chars().map(|state| {
            let ready = json!({"type": "Ready", "status": if state == '+' { "True" } else { "False" }});
            let live = object(json!({"metadata": {}, "status": {"phase": "Running", "conditions": [ready]}}));
            match state {
                '?' => Standing::Missing,
                '-' => Standing::Observed(
                    live,
                    Verdict::Differs(Change { paths: vec![], write: Write::Exact(json!({})), recreates: true }),
                ),
                _ => Standing::Observed(live, Verdict::Settled),
            }
        });
        let revisions = vec![revision("new", latest), revision("old", Some(old))];
        let standings: Vec<_> = desired.iter().zip(standings).collect();
        let order = family.order(&desired).unwrap();
        let roster =
            Roster { lacks: family.lacks(&standings, &order, &Default::default()), standings, ..Roster::default() };
        let step = family.roll(&policy.children[0].resource, revisions, &roster, &order).unwrap();
        let writes = step.actions.iter().map(|action| {
            let names = match &action.verb {
                Verb::Create(body) | Verb::Update(Change { write: Write::Exact(body), .. }) => {
                    &body["children"][0]["names"]
                }
                _ => &Value::Null,
            };
            let names: String = names.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            format!("{} {}:{names}", action.verb_name(), action.key)
        });
        (writes.collect(), step.condition["message"].as_str().unwrap().to_owned())
    }

    #[test]
    fn a_rollout_moves_one_child_when_the_gate_is_open() {
        let not_ready = r#"child Pod a failed status check: "Ready" condition status is "False" (want "True")"#;
        for (latest, old, states, writes, message) in [
            (None, "abc", "---", &["create new:a", "update old:bc"][..], "updating Pod a"),
            (Some("a"), "bc", "---", &[], "child Pod a is not updated yet"),
            (Some("a"), "bc", "?--", &[], "missing child Pod a"),
            (Some("a"), "bc", "~--", &[], not_ready),
            (Some("a"), "bc", "+--", &["update new:ab", "update old:c"], "updating Pod b"),
            (Some("ab"), "c", "++-", &["update new:abc", "delete old:"], "updating Pod c"),
            // An unchanged or new child moves for free, and then counts for the gate.
            (None, "ab", "-+?", &["create new:bc", "update old:a"], "missing child Pod c"),
            // A claim on a child that is gone, or a second claim, is ignored and is no reason to write.
            (Some("az"), "ab", "~-", &[], not_ready),
            (Some("az"), "ab", "+-", &["update new:ab", "delete old:"], "updating Pod b"),
            (Some("a"), "z", "~", &["delete old:"], "latest ControllerRevision: new"),
        ] {
            let (actual_writes, actual_message) = step(latest, old, states, "");
            assert_eq!(actual_writes, writes, "{latest:?} {old} {states}");
            assert_eq!(actual_message, message, "{latest:?} {old} {states}");
        }
    }

    #[test]
    fn a_rollout_takes_dependencies_first_and_does_not_wait_for_itself() {
        for (old, states, message) in [
            ("abc", "---", "updating Pod b"),
            ("a", "-+", "updating Pod a"),
            // New, and so at the latest revision, but it cannot be created before b has moved.
            ("b", "?-", "updating Pod b"),
            ("ac", "-?-", "missing child Pod b"),
        ] {
            assert_eq!(step(None, old, states, "Pod/b").1, message, "{old} {states}");
        }
    }
}
