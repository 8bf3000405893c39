//! A sync as a case for `boathook test`.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::mask::Mask;
use super::outline::outline;
use super::transcript::Transcript;
use crate::api::annotations::CLUSTER;
use crate::api::{case, yaml};
use crate::hook::HookName;
use crate::merge::{Merge, last_applied};
use crate::object::Object;
use crate::plan::parent::Lifecycle;
use crate::schema::KindSchema;

/// How much of an error a case expects. Its end is the most likely to differ from call to call.
const EXPECTED_ERROR_BYTES: usize = 200;

/// Why no case could repeat `sync`, if none could.
pub fn obstacle(sync: &Transcript) -> Option<&'static str> {
    let last_call = sync.calls.last().and_then(|call| Some((call.hook, call.reply.as_ref()?)));
    let has_hook_failed =
        !sync.has_response && last_call.is_some_and(|(hook, reply)| reply.is_error || hook != HookName::Customize);
    match &sync.error {
        _ if sync.lifecycle == Lifecycle::Gone => Some("its parent was gone already"),
        Some(_) if has_hook_failed => None,
        Some(_) if sync.has_response => Some("it failed in a request to the API server, and a case runs without one"),
        Some(_) => Some("it ended before the hook had answered"),
        None if sync.lifecycle.calls_a_hook() && !sync.has_response => {
            Some("its reply was dropped, since the parent had changed meanwhile")
        }
        None => None,
    }
}

/// Why the case of `sync` may fail at first, and what to do then.
pub fn caveat(sync: &Transcript, mask: &Mask) -> Option<String> {
    let lacks_a_record = |child: &Object| child.tree().is_ok_and(|tree| last_applied::text(&tree).is_none());
    let cause = if mask.has_seen_a_secret() {
        "Secret values are masked in this case. If the hook makes or checks any"
    } else if sync.children.iter().any(|child| lacks_a_record(child)) {
        "A case uses dynamic-apply, and a child here has no record of it. If the plan differs for that"
    } else if !sync.unavailable_clusters.is_empty() {
        "A case does not know why a cluster was unavailable. If the parent's status differs for that"
    } else {
        return None;
    };
    Some(format!("{cause}, run `boathook test --update` once."))
}

/// The text of a case file that repeats `sync`, which must have no `obstacle`.
pub fn case(sync: &Transcript, mask: &Mask) -> Result<String> {
    let for_a_file = |mut object: Value| {
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
            metadata.remove("resourceVersion");
        }
        mask.decodable_tree(object)
    };
    let written: HashSet<_> = sync.writes.iter().filter_map(|write| Some(write.before.as_ref()?.uid())).collect();
    let child = |child: &Object| {
        let tree = child.tree()?;
        anyhow::Ok(for_a_file(if written.contains(child.uid()) { tree } else { as_replied(tree) }))
    };
    let children = sync.children.iter().map(|it| child(it)).collect::<Result<Vec<_>>>()?;
    // Backwards, since a later copy may have the body that an earlier one lacks.
    let mut seen: HashSet<_> = sync.children.iter().chain([&sync.parent]).map(|it| it.uid()).collect();
    let others = sync.context.iter().rev().filter(|(_, object)| seen.insert(object.uid()));
    let objects = others.map(|(resource, it)| {
        let mut object = it.tree().unwrap_or_else(|_| it.sketch(resource));
        // In a case, the annotation says which cluster an object is in.
        if let Some(cluster) = &resource.cluster {
            object["metadata"]["annotations"][CLUSTER] = cluster.as_str().into();
        }
        for_a_file(object)
    });
    let mut inputs = json!({"children": children, "objects": Vec::from_iter(objects)});
    if !sync.unavailable_clusters.is_empty() {
        inputs["unavailableClusters"] = json!(sync.unavailable_clusters);
    }
    let sections = [
        json!({"apiVersion": case::API_VERSION, "kind": case::KIND}),
        json!({"controller": sync.controller_kind.qualified_name(&sync.controller_name)}),
        json!({"parent": for_a_file(sync.parent.tree()?)}),
        inputs,
        expectation(sync, mask)?,
    ];
    let comment = caveat(sync, mask).map(|caveat| Ok(format!("# {caveat}\n")));
    comment.into_iter().chain(sections.iter().map(yaml)).collect()
}

fn expectation(sync: &Transcript, mask: &Mask) -> Result<Value> {
    if let Some(error) = sync.error.as_deref().map(|error| mask.text(error)) {
        return Ok(json!({"expectError": error[..error.floor_char_boundary(EXPECTED_ERROR_BYTES)]}));
    }
    let mut plan = outline(std::slice::from_ref(sync))?.into();
    mask.copies(&mut plan);
    Ok(json!({"expect": plan}))
}

/// Undoes the server's respelling, such as `500m` for `0.5`. With no server to ask, that would be a difference.
fn as_replied(child: Value) -> Value {
    let reply = last_applied::text(&child).filter(|text| !last_applied::is_shortened(text));
    let merge = || Merge::new(child.clone(), serde_json::from_str(reply?).ok()?, KindSchema::metadata_only()).ok();
    merge().map(|merge| merge.result()).unwrap_or(child)
}
