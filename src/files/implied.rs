//! Adds the objects that controllers imply, and that the files do not have: the CRD of a `parentResource.schema`, and
//! the ConfigMap of a script whose code is in JavaScript files. Commands then treat these like any other object.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};

use super::disk::folder_of;
use super::document::Document;
use super::{schema, scripts};
use crate::api::controller::ControllerKind;
use crate::api::parent_schema::CREATED_FOR;
use crate::object::group_of;
use crate::schema::simple;

/// Checks `objects` against the CRDs among them and against Boathook's own, and adds what they imply.
pub(super) fn checked_and_completed(mut objects: Vec<Document>) -> Result<Vec<Document>> {
    schema::check_all(&objects, &objects)?;
    let controllers = Vec::from_iter(objects.iter().filter(|object| object.controller_kind().is_some()).cloned());
    for controller in &controllers {
        add_definition(controller, &mut objects)?;
        add_config_maps(controller, &mut objects)?;
    }
    Ok(objects)
}

/// The CRD that a controller's `parentResource.schema` stands for, if it has one.
pub fn definition_of(controller: &Document) -> Result<Option<Value>> {
    let definition = controller.controller_spec().as_ref().and_then(simple::definition).transpose();
    definition.map_err(|error| anyhow!("{}: {error}", controller.at(&format!("spec.{}", error.path))))
}

fn add_definition(controller: &Document, objects: &mut Vec<Document>) -> Result<()> {
    let Some(mut definition) = definition_of(controller)? else { return Ok(()) };
    if objects.iter().any(|object| object.is_definition() && definition["metadata"]["name"] == object.name()) {
        return Ok(());
    }
    let of_its_group = |object: &&Document| definition["spec"]["group"] == group_of(object.api_version());
    schema::check_against(objects.iter().filter(of_its_group), &[&definition])?;
    definition["metadata"]["annotations"][CREATED_FOR] =
        ControllerKind::Composite.qualified_name(controller.name()).into();
    objects.push(controller.implying(definition, "spec.parentResource.schema"));
    Ok(())
}

fn add_config_maps(controller: &Document, objects: &mut Vec<Document>) -> Result<()> {
    // What comes from stdin or from a kustomization has no folder.
    if !controller.file().is_file() {
        return Ok(());
    }
    let Some(spec) = controller.controller_spec() else { return Ok(()) };
    for reference in spec.script_references() {
        let entry = folder_of(controller.file()).join(reference.entry());
        let is_given = objects.iter().any(|object| scripts::is_config_map(object, &reference.config_map()));
        if !is_given && !reference.entry().contains('/') && entry.is_file() {
            let metadata = json!({"name": reference.name, "namespace": reference.namespace});
            let data = scripts::modules_around(&entry)?;
            let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
            objects.push(Document::implied_by_file(&entry, config_map));
        }
    }
    Ok(())
}
