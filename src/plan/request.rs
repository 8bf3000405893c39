//! Splices hook requests from the cached bytes.

use anyhow::Result;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::{Family, Objects};
use crate::api::controller::ControllerKind;
use crate::api::duration;
use crate::api::protocol::{CompositeRequest, DecoratorRequest, ObjectMaps};
use crate::api::webhook::HookVersion;
use crate::object::{Key, Resource};

pub struct Request<'a> {
    pub controller: &'a RawValue,
    /// Goes with `ResolvedSpec::children`.
    pub children: &'a [Objects],
    pub related: &'a [(std::sync::Arc<Resource>, Objects)],
    pub finalizing: bool,
    pub version: HookVersion,
}

impl Family<'_> {
    /// `parent` is the family's, or its state at an older revision.
    pub fn request(&self, request: &Request, parent: &RawValue) -> Result<Vec<u8>> {
        let Request { controller, finalizing, version, .. } = *request;
        let kinds = self.policy.children.iter().map(|kind| &*kind.resource);
        let children = self.object_maps(kinds.zip(request.children), version, |_| true)?;
        let related = request.related.iter().map(|(kind, objects)| (&**kind, objects));
        let related = self.object_maps(related, version, |key| version == HookVersion::V2 || self.can_own(key))?;
        let objects = children.values().chain(related.values()).flatten();
        let size: usize = objects.map(|(key, object)| key.len() + object.get().len() + 4).sum();
        let mut body = Vec::with_capacity(size + controller.get().len() + parent.get().len() + 512);
        if self.policy.is_composite() {
            serde_json::to_writer(&mut body, &CompositeRequest { controller, parent, children, related, finalizing })?;
        } else {
            let request = DecoratorRequest { controller, object: parent, attachments: children, related, finalizing };
            serde_json::to_writer(&mut body, &request)?;
        }
        Ok(body)
    }

    fn object_maps<'a>(
        &self,
        groups: impl Iterator<Item = (&'a Resource, &'a Objects)>,
        version: HookVersion,
        is_shown: impl Fn(&Key) -> bool,
    ) -> Result<ObjectMaps<'a>> {
        let mut maps = ObjectMaps::new();
        for (resource, objects) in groups {
            let map = maps.entry(&resource.hook_key).or_default();
            for (key, object) in objects.iter().filter(|(key, _)| is_shown(key)) {
                let name = match version {
                    HookVersion::V1 => key.relative_to(self.parent.key()),
                    HookVersion::V2 => key.as_str(),
                };
                map.insert(name, object.body()?);
            }
        }
        Ok(maps)
    }
}

/// The controller as hooks have always seen it: Metacontroller passes it through its Go types.
pub fn controller_for_hooks(kind: ControllerKind, mut controller: Value) -> Result<Box<RawValue>> {
    controller["status"] = Value::Object(Default::default());
    // A strict hook would refuse the fields that only Boathook has.
    for (name, field) in controller["spec"].as_object_mut().into_iter().flatten() {
        let rules = field.as_array_mut().filter(|_| matches!(&**name, "childResources" | "attachments"));
        for rule in rules.into_iter().flatten().filter_map(Value::as_object_mut) {
            rule.retain(|name, _| !matches!(&**name, "readyWhen" | "anyNamespace" | "adoptExisting"));
        }
    }
    controller["spec"].as_object_mut().map(|spec| spec.remove("readyCondition"));
    let hooks = controller.pointer_mut("/spec/hooks").and_then(Value::as_object_mut);
    for timeout in hooks.into_iter().flatten().filter_map(|(_, hook)| hook.pointer_mut("/webhook/timeout")) {
        if let Some(Ok(parsed)) = timeout.as_str().map(duration::parse) {
            *timeout = duration::format(parsed).into();
        }
    }
    if kind == ControllerKind::Composite {
        let children = controller.pointer_mut("/spec/childResources").and_then(Value::as_array_mut);
        for strategy in
            children.into_iter().flatten().filter_map(|child| child.get_mut("updateStrategy")?.as_object_mut())
        {
            strategy.entry("statusChecks").or_insert_with(|| Value::Object(Default::default()));
        }
    }
    Ok(to_raw_value(&controller)?)
}
