//! The status that a child's own controller would give it once it is ready, for `ready: true` in a case.

use serde_json::{Value, json};

use super::fake_api_server::TIME;
use crate::plan::spec::ChildKind;

/// Makes `child` ready by the built-in rules, and lets it pass its kind's `statusChecks`.
pub fn make_ready(kind: &ChildKind, child: &mut Value) {
    let replicas = child["spec"]["replicas"].as_i64().unwrap_or(1);
    let generation = child["metadata"]["generation"].clone();
    let counts = |count: i64, fields: &[&str]| {
        let mut status = Value::from_iter(fields.iter().map(|field| (*field, count)));
        status["observedGeneration"] = generation.clone();
        status
    };
    let workload =
        |more: &[&str]| counts(replicas, &[&["replicas", "readyReplicas", "availableReplicas"], more].concat());
    let (status, conditions): (_, &[_]) = match kind.resource.group_kind() {
        ("apps", "Deployment") => (workload(&["updatedReplicas"]), &["Available", "Progressing"]),
        ("apps", "StatefulSet") => (workload(&["updatedReplicas", "currentReplicas"]), &[]),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => (workload(&["fullyLabeledReplicas"]), &[]),
        ("apps", "DaemonSet") => {
            let scheduled = ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"];
            (counts(1, &[&scheduled[..], &["numberReady", "numberAvailable"]].concat()), &[])
        }
        ("batch", "Job") => (json!({"succeeded": child["spec"]["completions"].as_i64().unwrap_or(1)}), &["Complete"]),
        ("", "Pod") => (json!({"phase": "Running"}), &["ContainersReady", "Ready"]),
        ("", "PersistentVolumeClaim") => (json!({"phase": "Bound"}), &[]),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => (json!({}), &["NamesAccepted", "Established"]),
        ("", "Service") if child["spec"]["type"] == "LoadBalancer" && child["spec"]["clusterIP"].is_null() => {
            child["spec"]["clusterIP"] = "10.96.0.100".into();
            return;
        }
        _ if kind.resource.is_built_in() && kind.status_checks.is_empty() => return,
        _ => {
            let mut status = Value::Object(child["status"].as_object().cloned().unwrap_or_default());
            status["observedGeneration"] = generation;
            (status, &["Ready"])
        }
    };
    child["status"] = status;
    for name in conditions {
        let reason = (*name == "Progressing").then_some("NewReplicaSetAvailable");
        set_condition(&mut child["status"], name, "True", reason);
    }
    for check in &kind.status_checks {
        let status = check.status.as_deref().unwrap_or("True");
        set_condition(&mut child["status"], &check.condition_type, status, check.reason.as_deref());
    }
}

fn set_condition(status: &mut Value, name: &str, value: &str, reason: Option<&str>) {
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    let earlier = conditions.iter().position(|condition| condition["type"] == name).map(|at| conditions.remove(at));
    let reason = reason.map(Value::from).or_else(|| earlier?.get("reason").cloned()).unwrap_or_else(|| name.into());
    conditions.push(json!({"type": name, "status": value, "reason": reason, "lastTransitionTime": TIME}));
    status["conditions"] = conditions.into();
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::object::built_in;
    use crate::plan::fixtures::*;
    use crate::plan::readiness::ReadyParents;

    #[test]
    fn every_built_in_kind_comes_out_ready_whatever_its_status_was() {
        let pods = composite(json!({})).children[0].clone();
        let mut count = 0;
        for resource in
            ["v1", "apps/v1", "batch/v1", "apiextensions.k8s.io/v1"].into_iter().flat_map(built_in::resources)
        {
            let kind = ChildKind { resource: Arc::new(resource), ..ChildKind::clone(&pods) };
            let spec = json!({"replicas": 3, "type": "LoadBalancer", "progressDeadlineSeconds": 600});
            let status = json!({"conditions": [{"type": "Failed", "status": "True"}]});
            let mut child = json!({"metadata": {"name": "a", "generation": 2}, "spec": spec, "status": status});
            let reason = |child: &Value| ReadyParents::default().child_not_ready_reason(&kind, &object(child.clone()));
            count += usize::from(reason(&child).is_some());
            make_ready(&kind, &mut child);
            assert_eq!(reason(&child), None, "{}", kind.resource.kind);
        }
        assert_eq!(count, 10, "so many kinds have a rule of their own");
    }
}
