//! Reads the server's refusal of a replacement child. Some refusals are caused by the old child, which still holds
//! a port, a share of a quota or the role of the default, and end when it is deleted. Any other is a reason to keep the old child.

use std::collections::HashMap;

use serde_json::Value;

use crate::merge::Path;

/// Removes from `replacement` an address or port that the server calls allocated, if `old` holds it.
pub fn drop_held_allocation(replacement: &mut Value, old: &Value, field: &str, message: &str) -> bool {
    // The server blames `clusterIPs` for a `clusterIP` too.
    let is_held = |field: &&str| {
        let name = field.rsplit('.').next().unwrap_or_default();
        Path::parse(field).get(replacement).is_some_and(|value| holds(&old["spec"], name, value))
    };
    let held: Vec<_> = [field, field.trim_end_matches('s')].into_iter().filter(is_held).collect();
    let is_clash = message.contains("already allocated") && !held.is_empty();
    if is_clash {
        held.into_iter().for_each(|field| Path::parse(field).remove_from(replacement));
    }
    is_clash
}

/// Removes `globalDefault` from a PriorityClass if the server refuses it because `old` is the default.
pub fn drop_held_default(replacement: &mut Value, old: &Value, message: &str) -> bool {
    let name = old["metadata"]["name"].as_str().unwrap_or_default();
    let is_clash = replacement["kind"] == "PriorityClass"
        && replacement["globalDefault"] == true
        && message.contains(&format!("forbidden: PriorityClass {name} is already marked as default"));
    if is_clash {
        replacement["globalDefault"] = false.into();
    }
    is_clash
}

fn holds(within: &Value, name: &str, wanted: &Value) -> bool {
    match within {
        Value::Object(fields) => fields.get(name) == Some(wanted) || fields.values().any(|it| holds(it, name, wanted)),
        Value::Array(items) => items.iter().any(|item| holds(item, name, wanted)),
        _ => false,
    }
}

/// Whether `message` is about a full quota that has room for the replacement once `old` is gone.
pub fn fits_quota_without(old: &Value, message: &str) -> bool {
    let fits = || {
        let (_, rest) = message.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
        let (requested, rest) = rest.split_once(", used: ")?;
        let (used, limited) = rest.split_once(", limited: ")?;
        let (requested, used, limited) = (amounts(requested)?, amounts(used)?, amounts(limited)?);
        requested.iter().try_fold(true, |fits, (name, amount)| {
            let needed = used.get(name)? - usage(old, name).unwrap_or(*amount) + amount;
            Some(fits && needed <= limited.get(name)? * (1.0 + 1e-12))
        })
    };
    fits() == Some(true)
}

fn amounts(list: &str) -> Option<HashMap<&str, f64>> {
    list.split(',').map(|item| item.split_once('=').and_then(|(name, it)| Some((name, quantity(it)?)))).collect()
}

/// What a Pod or a claim takes of a quota. `None` for a count, where one object is as good as another.
fn usage(old: &Value, quota_name: &str) -> Option<f64> {
    if matches!(old["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) && !quota_name.starts_with("count/") {
        return Some(0.0);
    }
    let name = quota_name.split_once(".storageclass.storage.k8s.io/").map_or(quota_name, |(_, name)| name);
    let (section, resource) = match name.split_once('.') {
        Some((section @ ("requests" | "limits"), resource)) => (section, resource),
        _ if matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-") => {
            ("requests", name)
        }
        _ => return None,
    };
    let of = |holder: &Value| holder["resources"][section][resource].as_str().and_then(quantity).unwrap_or_default();
    let spec = &old["spec"];
    let each = |list: &str| spec[list].as_array().into_iter().flatten();
    let sidecars = each("initContainers").filter(|container| container["restartPolicy"] == "Always");
    let running: f64 = each("containers").chain(sidecars).map(of).sum();
    Some(each("initContainers").map(of).fold(running.max(of(spec)), f64::max))
}

fn quantity(text: &str) -> Option<f64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024f64.powi(n)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000f64.powi(n))));
    units.find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_fits_only_with_what_the_old_child_gives_back() {
        let container = json!({"resources": {"requests": {"cpu": "300m", "memory": "1Gi"}}});
        let old = json!({"spec": {"containers": [container, container]}});
        for (requested, used, limited, expected) in [
            ("pods=1", "pods=2", "pods=2", true),
            ("pods=1", "pods=3", "pods=2", false),
            ("cpu=700m,pods=1", "cpu=900m,pods=2", "cpu=1,pods=2", true),
            ("requests.cpu=701m", "requests.cpu=900m", "requests.cpu=1", false),
            ("requests.memory=2560Mi", "requests.memory=2Gi", "requests.memory=3G", true),
            ("limits.cpu=1", "limits.cpu=1", "limits.cpu=1", false),
        ] {
            let message = format!("exceeded quota: q, requested: {requested}, used: {used}, limited: {limited}");
            assert_eq!(fits_quota_without(&old, &message), expected, "{message}");
        }
        assert!(!fits_quota_without(&old, "failed quota: q: must specify limits.cpu"));
    }

    #[test]
    fn only_an_allocation_of_the_old_child_is_excused() {
        let old = json!({"spec": {"clusterIP": "10.0.0.9", "ports": [{"nodePort": 30001}]}});
        let mut new = json!({"spec": {"clusterIP": "10.0.0.9", "ports": [{"nodePort": 30002}, {"nodePort": 30001}]}});
        let mut drop = |field| drop_held_allocation(&mut new, &old, field, "provided port is already allocated");
        assert_eq!(
            ["spec.ports[0].nodePort", "spec.ports[1].nodePort", "spec.clusterIPs"].map(&mut drop),
            [false, true, true]
        );
        assert_eq!(new, json!({"spec": {"ports": [{"nodePort": 30002}, {}]}}));
    }
}
