//! Whether an object is ready: by kstatus's conventions, or by a controller's own filter.
//!
//! Unlike in kstatus, a Job that still runs and a Pod that has failed are not ready: what depends on them must wait.

use serde_json::{Value, json};

use super::ready_when::ReadyWhen;
use super::spec::ChildKind;
use crate::api::controller::CompositeSpec;
use crate::object::selector::Selector;
use crate::object::{Object, Resource, group_of};

/// How much of a condition's message is quoted.
const LONGEST_QUOTE: usize = 200;

/// The parents of all composites that have `readyCondition`. One composite's child may be another's parent, and such
/// a child is not ready until it has that condition.
#[derive(Default)]
pub struct ReadyParents(Vec<ParentRule>);

struct ParentRule {
    group: String,
    plural: String,
    selector: Selector,
}

impl ReadyParents {
    pub fn of<'a>(controllers: impl IntoIterator<Item = &'a Object>) -> Self {
        let read = |controller: &Object| {
            // A quick search spares most controllers from being parsed.
            controller.body().ok().filter(|body| body.get().contains("readyCondition"))?;
            let spec = controller.fields().ok()?.get::<Option<CompositeSpec>>("spec").ok()??;
            if !spec.ready_condition {
                return None;
            }
            let parent = spec.parent_resource;
            let selector = Selector::for_labels(&parent.label_selector.unwrap_or_default()).ok()?;
            Some(ParentRule {
                group: group_of(&parent.rule.api_version).into(),
                plural: parent.rule.resource,
                selector,
            })
        };
        Self(controllers.into_iter().filter_map(read).collect())
    }

    fn include(&self, resource: &Resource, object: &Object) -> bool {
        let is_its_rule = |rule: &&ParentRule| rule.group == resource.group() && rule.plural == resource.plural;
        self.0.iter().filter(is_its_rule).any(|rule| rule.selector.selects(object))
    }

    /// Why a child of this kind is not ready, or `None` if it is ready.
    pub fn child_not_ready_reason(&self, kind: &ChildKind, child: &Object) -> Option<String> {
        self.not_ready_reason(&kind.resource, child, kind.ready_when.as_ref())
    }

    /// Why an object is not ready, or `None` if it is ready. `ready_when` replaces the built-in rules.
    pub fn not_ready_reason(
        &self,
        resource: &Resource,
        object: &Object,
        ready_when: Option<&ReadyWhen>,
    ) -> Option<String> {
        if object.is_terminating() {
            return Some("it is being deleted".into());
        }
        let judge = || {
            if let Some(ready_when) = ready_when {
                return ready_when.not_ready_reason(object.tree()?);
            }
            let fields = object.fields()?;
            let spec = if resource.is_built_in() { fields.get("spec")? } else { Value::Null };
            let state = State { generation: object.generation(), spec, status: fields.get("status")? };
            Ok(state.check(resource.group_kind(), self.include(resource, object)).err())
        };
        judge().unwrap_or_else(|error| Some(format!("{error:#}")))
    }
}

/// Whether a parent of a composite with `readyCondition` is ready: its `Ready` condition is `True` for its present spec.
pub fn reports_ready(parent: &Object) -> bool {
    let state = State { generation: parent.generation(), spec: Value::Null, status: parent.status() };
    // No built-in kind's rule applies, since Boathook writes this status.
    let no_built_in_kind = ("", "");
    !parent.is_terminating() && state.check(no_built_in_kind, true).is_ok()
}

/// The parts of an object that the built-in rules read.
struct State {
    generation: i64,
    spec: Value,
    status: Value,
}

/// The error is the reason why the object is not ready.
type Check = Result<(), String>;

fn require(holds: bool, otherwise: impl Into<String>) -> Check {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl State {
    fn check(&self, group_kind: (&str, &str), needs_condition: bool) -> Check {
        let seen = self.status["observedGeneration"].as_i64().filter(|_| self.generation > 0);
        if seen.is_some_and(|seen| seen != self.generation) {
            return Err(self.stale_generation_reason());
        }
        self.refuse("Stalled", "True")?;
        self.refuse("Reconciling", "True")?;
        let phase = self.status["phase"].as_str().unwrap_or("unknown");
        let replicas = self.spec["replicas"].as_i64().unwrap_or(1);
        match group_kind {
            _ if needs_condition => self.demand("Ready"),
            ("apps", "Deployment") => self.deployment(replicas),
            ("apps", "StatefulSet") => self.stateful_set(replicas),
            ("apps", "ReplicaSet") | ("", "ReplicationController") => {
                self.refuse("ReplicaFailure", "True")?;
                self.exactly(replicas, &["readyReplicas", "availableReplicas", "fullyLabeledReplicas"])
            }
            ("apps", "DaemonSet") => {
                let wanted =
                    seen.and(self.status["desiredNumberScheduled"].as_i64()).ok_or("its controller has not seen it")?;
                self.at_least(
                    wanted,
                    &["currentNumberScheduled", "updatedNumberScheduled", "numberReady", "numberAvailable"],
                )
            }
            ("batch", "Job") => {
                self.refuse("Failed", "True")?;
                require(self.has("Complete", "True"), "it has not completed")
            }
            ("", "Pod") if phase == "Running" => self.demand("Ready"),
            ("", "Pod") => require(phase == "Succeeded", format!("its phase is {phase}")),
            ("", "PersistentVolumeClaim") => require(phase == "Bound", format!("its phase is {phase}")),
            ("", "Service") => {
                let has_address = self.spec["clusterIP"].as_str().is_some_and(|address| !address.is_empty());
                require(self.spec["type"] != "LoadBalancer" || has_address, "it has no cluster IP")
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                self.refuse("NamesAccepted", "False")?;
                self.demand("Established")
            }
            _ => self.condition("Ready").map_or(Ok(()), |_| self.demand("Ready")),
        }
    }

    /// Why `status.observedGeneration` is not the object's generation. A failed sync leaves that field as it was and
    /// gives its cause in the `Ready` condition, so the condition is quoted if it is about the present generation.
    fn stale_generation_reason(&self) -> String {
        let is_current = self.condition("Ready").is_some_and(|ready| ready["observedGeneration"] == self.generation);
        if is_current && self.has("Ready", "False") {
            self.describe("Ready")
        } else {
            "its controller has not seen its latest spec".into()
        }
    }

    fn deployment(&self, replicas: i64) -> Check {
        let reason = self.condition("Progressing").map(|condition| &condition["reason"]);
        require(reason != Some(&json!("ProgressDeadlineExceeded")), "it has passed its progress deadline")?;
        self.exactly(replicas, &["updatedReplicas", "readyReplicas", "availableReplicas"])?;
        // Without a deadline, its controller sets no such condition.
        let has_deadline = self.spec["progressDeadlineSeconds"].as_i64().is_some_and(|it| it != i64::from(i32::MAX));
        require(!has_deadline || reason == Some(&json!("NewReplicaSetAvailable")), "its rollout has not finished")?;
        self.demand("Available")
    }

    fn stateful_set(&self, replicas: i64) -> Check {
        let strategy = &self.spec["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Ok(());
        }
        self.exactly(replicas, &["readyReplicas"])?;
        if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
            return self.at_least(replicas.saturating_sub(partition), &["updatedReplicas"]);
        }
        require(self.status["currentRevision"] == self.status["updateRevision"], "its rollout has not finished")?;
        self.at_least(replicas, &["currentReplicas"])
    }

    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or_default()
    }

    fn at_least(&self, wanted: i64, fields: &[&str]) -> Check {
        let short = fields.iter().find(|field| self.count(field) < wanted);
        short.map_or(Ok(()), |field| Err(format!("{field} is {} of {wanted}", self.count(field))))
    }

    fn exactly(&self, replicas: i64, fields: &[&str]) -> Check {
        self.at_least(replicas, fields)?;
        self.at_least(replicas, &["replicas"])?;
        require(self.count("replicas") == replicas, "old Pods are still there")
    }

    fn condition(&self, name: &str) -> Option<&Value> {
        self.status["conditions"].as_array()?.iter().find(|condition| condition["type"] == name)
    }

    fn has(&self, name: &str, status: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition["status"] == status)
    }

    /// Passes if the condition is `True` for the object's present spec.
    fn demand(&self, name: &str) -> Check {
        if !self.has(name, "True") {
            return Err(self.describe(name));
        }
        // 0 is what a Go controller writes if it does not fill in the field.
        let seen = self.condition(name).and_then(|condition| condition["observedGeneration"].as_i64());
        let is_outdated = seen.is_some_and(|seen| 0 < seen && seen < self.generation);
        require(!is_outdated, format!("its {name} condition is about an older spec"))
    }

    /// Passes unless the condition has this status.
    fn refuse(&self, name: &str, status: &str) -> Check {
        if self.has(name, status) { Err(self.describe(name)) } else { Ok(()) }
    }

    fn describe(&self, name: &str) -> String {
        let Some(condition) = self.condition(name) else { return format!("it has no {name} condition yet") };
        let [status, reason, message] =
            ["status", "reason", "message"].map(|it| condition[it].as_str().unwrap_or_default());
        match if message.is_empty() { reason } else { message } {
            "" => format!("{name} is {status}"),
            detail => format!("{name} is {status}: {}", &detail[..detail.floor_char_boundary(LONGEST_QUOTE)]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::fixtures::*;

    fn judge(kind: &str, spec: Value, status: Value, parents: &ReadyParents, filter: Option<&str>) -> String {
        let (api_version, kind) = kind.rsplit_once('/').unwrap();
        let resource = Resource::new(api_version, kind, &format!("{}s", kind.to_lowercase()), true);
        let object = object(json!({"metadata": {"generation": 2}, "spec": spec, "status": status}));
        parents
            .not_ready_reason(&resource, &object, filter.map(|it| ReadyWhen::parse(it).unwrap()).as_ref())
            .unwrap_or_default()
    }

    fn with(name: &str, status: &str) -> Value {
        json!({"conditions": [{"type": name, "status": status}]})
    }

    #[test]
    fn each_kind_has_its_rule() {
        let all = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1, "currentReplicas": 1});
        let but = |patch| patched(all.clone(), patch);
        let (none, crd) = (json!({}), "apiextensions.k8s.io/v1/CustomResourceDefinition");
        let stuck = json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
        let ready_at =
            |seen: i64| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": seen}]});
        let failed_at = |seen: i64| {
            let ready = json!({"type": "Ready", "status": "False", "message": "no plan", "observedGeneration": seen});
            json!({"observedGeneration": 1, "conditions": [ready]})
        };
        for (kind, spec, status, expected) in [
            ("apps/v1/Deployment", &none, but(with("Available", "True")), ""),
            ("apps/v1/Deployment", &none, but(json!({"replicas": 2})), "old Pods are still there"),
            ("apps/v1/Deployment", &json!({"replicas": 2}), all.clone(), "updatedReplicas is 1 of 2"),
            ("apps/v1/Deployment", &json!({"progressDeadlineSeconds": 9}), all.clone(), "its rollout has not finished"),
            ("apps/v1/Deployment", &none, but(stuck), "it has passed its progress deadline"),
            ("apps/v1/StatefulSet", &none, all.clone(), ""),
            ("apps/v1/StatefulSet", &none, but(json!({"updateRevision": "b"})), "its rollout has not finished"),
            (
                "apps/v1/StatefulSet",
                &json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}),
                but(json!({"updatedReplicas": 0})),
                "",
            ),
            ("apps/v1/StatefulSet", &json!({"updateStrategy": {"type": "OnDelete"}}), json!({}), ""),
            ("apps/v1/ReplicaSet", &none, all.clone(), "fullyLabeledReplicas is 0 of 1"),
            ("apps/v1/DaemonSet", &none, json!({"desiredNumberScheduled": 0}), "its controller has not seen it"),
            ("apps/v1/DaemonSet", &none, json!({"desiredNumberScheduled": 0, "observedGeneration": 2}), ""),
            ("batch/v1/Job", &none, json!({"startTime": "now"}), "it has not completed"),
            ("batch/v1/Job", &none, with("Failed", "True"), "Failed is True"),
            ("batch/v1/Job", &none, with("Complete", "True"), ""),
            ("v1/Pod", &none, json!({"phase": "Failed"}), "its phase is Failed"),
            ("v1/Pod", &none, json!({"phase": "Running"}), "it has no Ready condition yet"),
            ("v1/Pod", &none, patched(with("Ready", "False"), json!({"phase": "Succeeded"})), ""),
            ("v1/PersistentVolumeClaim", &none, json!({"phase": "Pending"}), "its phase is Pending"),
            ("v1/Service", &json!({"type": "LoadBalancer"}), json!({}), "it has no cluster IP"),
            ("v1/Service", &none, json!({}), ""),
            (crd, &none, with("NamesAccepted", "False"), "NamesAccepted is False"),
            (crd, &none, with("Established", "True"), ""),
            ("a.b/v1/Thing", &none, Value::Null, ""),
            ("a.b/v1/Thing", &none, json!("a string"), ""),
            ("a.b/v1/Thing", &none, json!({"observedGeneration": 1}), "its controller has not seen its latest spec"),
            ("a.b/v1/Thing", &none, failed_at(1), "its controller has not seen its latest spec"),
            ("a.b/v1/Thing", &none, failed_at(2), "Ready is False: no plan"),
            ("a.b/v1/Thing", &none, with("Reconciling", "True"), "Reconciling is True"),
            ("a.b/v1/Thing", &none, with("Stalled", "True"), "Stalled is True"),
            ("a.b/v1/Thing", &none, with("Ready", "Unknown"), "Ready is Unknown"),
            ("a.b/v1/Thing", &none, ready_at(1), "its Ready condition is about an older spec"),
            ("a.b/v1/Thing", &none, ready_at(2), ""),
            ("a.b/v1/Thing", &none, ready_at(0), ""),
            (
                "v1/Pod",
                &none,
                patched(ready_at(1), json!({"phase": "Running"})),
                "its Ready condition is about an older spec",
            ),
        ] {
            assert_eq!(
                judge(kind, spec.clone(), status.clone(), &ReadyParents::default(), None),
                expected,
                "{kind} {status}"
            );
        }
    }

    #[test]
    fn a_parent_that_will_get_a_ready_condition_needs_it() {
        let spec = json!({"readyCondition": true, "parentResource": {"apiVersion": "a.b/v2", "resource": "things"}});
        let parents = ReadyParents::of([&*object(json!({"metadata": {}, "spec": spec}))]);
        assert_eq!(judge("a.b/v1/Thing", json!({}), Value::Null, &parents, None), "it has no Ready condition yet");
        assert_eq!(judge("a.b/v1/Other", json!({}), Value::Null, &parents, None), "");
    }

    #[test]
    fn a_filter_replaces_the_rule() {
        let status = json!({"phase": "Pending", "n": 2, "conditions": [{"type": "Up", "status": "True"}]});
        for (filter, holds) in [
            ("@.status.phase == 'Pending'\n", true),
            ("@.status.missing", false),
            ("@.status.n >= @.metadata.generation && !@.spec.paused", true),
            ("@.status.conditions[?@.type == 'Up' && @.status == 'True']", true),
            ("match(@.status.phase, '(((((((Bound)))))))')", false),
        ] {
            assert_eq!(
                judge("v1/Pod", json!({}), status.clone(), &ReadyParents::default(), Some(filter)).is_empty(),
                holds,
                "{filter}"
            );
        }
        let deep = format!("{}@.a{}", "(".repeat(7), ")".repeat(7));
        for filter in ["", "status.phase == 'A'", "@.a = 1", "@.a, 0", "@.a][?@.b", &deep, &"@.a || ".repeat(200)] {
            assert!(ReadyWhen::parse(filter).is_err(), "{filter}");
        }
    }
}
