//! A sync as a case for `boathook test`.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};

use super::Transcript;
use super::mask::Mask;
use crate::api::{case, yaml};
use crate::merge::{KindSchema, Merge, last_applied};
use crate::object::Object;

impl Transcript {
    pub fn case(&self) -> Result<String> {
        let written: HashSet<_> = self.steps.iter().filter_map(|step| Some(step.before.as_ref()?.uid())).collect();
        let child = |child: &Object| {
            let tree = child.tree()?;
            anyhow::Ok(tidy(if written.contains(child.uid()) { tree } else { as_answered(tree) }))
        };
        let children = self.children.iter().map(|it| child(it)).collect::<Result<Vec<_>>>()?;
        // A later copy may have the body that an earlier one lacks.
        let mut seen: HashSet<_> = self.children.iter().chain([&self.parent]).map(|it| it.uid()).collect();
        let others = self.context.iter().rev().filter(|(_, object)| seen.insert(object.uid()));
        let objects = others.map(|(resource, it)| tidy(it.tree().unwrap_or_else(|_| it.sketch(resource))));
        let sections = [
            json!({"apiVersion": case::API_VERSION, "kind": case::KIND}),
            json!({"controller": format!("{}/{}", self.controller.0.name(), self.controller.1)}),
            json!({"parent": tidy(self.parent.tree()?)}),
            json!({"children": children, "objects": Vec::from_iter(objects)}),
            json!({"expect": self.outline()?}),
        ];
        sections.iter().map(yaml).collect()
    }
}

fn tidy(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
        metadata.remove("resourceVersion");
    }
    Mask::Decodable.over(object)
}

/// Undoes the server's respelling, such as `500m` for `0.5`. With no server to ask, that would be a difference.
fn as_answered(child: Value) -> Value {
    let answer = last_applied::text(&child).filter(|text| !last_applied::is_shortened(text));
    let merge = || Merge::new(child.clone(), serde_json::from_str(answer?).ok()?, KindSchema::metadata_only()).ok();
    merge().map(|merge| merge.result()).unwrap_or(child)
}
