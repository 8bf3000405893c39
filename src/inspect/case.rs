//! A sync as a case for `boathook test`.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::mask::Mask;
use super::outline::outline;
use super::transcript::Transcript;
use crate::api::{case, yaml};
use crate::merge::{KindSchema, Merge, last_applied};
use crate::object::Object;

/// The text of a case file that repeats `sync`, with Secrets masked.
pub fn case(sync: &Transcript) -> Result<String> {
    let written: HashSet<_> = sync.steps.iter().filter_map(|step| Some(step.before.as_ref()?.uid())).collect();
    let child = |child: &Object| {
        let tree = child.tree()?;
        anyhow::Ok(for_a_file(if written.contains(child.uid()) { tree } else { as_replied(tree) }))
    };
    let children = sync.children.iter().map(|it| child(it)).collect::<Result<Vec<_>>>()?;
    // Backwards, since a later copy may have the body that an earlier one lacks.
    let mut seen: HashSet<_> = sync.children.iter().chain([&sync.parent]).map(|it| it.uid()).collect();
    let others = sync.context.iter().rev().filter(|(_, object)| seen.insert(object.uid()));
    let objects = others.map(|(resource, it)| for_a_file(it.tree().unwrap_or_else(|_| it.sketch(resource))));
    let sections = [
        json!({"apiVersion": case::API_VERSION, "kind": case::KIND}),
        json!({"controller": sync.controller_kind.qualified_name(&sync.controller_name)}),
        json!({"parent": for_a_file(sync.parent.tree()?)}),
        json!({"children": children, "objects": Vec::from_iter(objects)}),
        json!({"expect": outline(sync)?}),
    ];
    sections.iter().map(yaml).collect()
}

fn for_a_file(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
        metadata.remove("resourceVersion");
    }
    Mask::Decodable.over(object)
}

/// Undoes the server's respelling, such as `500m` for `0.5`. With no server to ask, that would be a difference.
fn as_replied(child: Value) -> Value {
    let reply = last_applied::text(&child).filter(|text| !last_applied::is_shortened(text));
    let merge = || Merge::new(child.clone(), serde_json::from_str(reply?).ok()?, KindSchema::metadata_only()).ok();
    merge().map(|merge| merge.result()).unwrap_or(child)
}
