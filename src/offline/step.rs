//! Makes the changes of one step of a case, as users and other controllers would.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::fake_api_server::{FakeApiServer, TIME};
use super::fixture::Fixture;
use super::ready_status::make_ready;
use crate::api::ledger::PARENT_LABEL;
use crate::cluster::{OpenApi, Scope};
use crate::files::{CaseStep, Document, schema, text};
use crate::merge::Path;
use crate::object::{Key, Object, ObjectRef};
use crate::plan::output::abridged;
use crate::plan::spec::ChildKind;

pub async fn apply(fixture: &Fixture, parent: &ObjectRef, step: &CaseStep) -> Result<()> {
    let editor = Editor { fixture, openapi: OpenApi::new(fixture.clusters.local.api().into()) };
    if let Some(clusters) = &step.unavailable_clusters {
        fixture.set_unavailable(clusters);
    }
    let stored_parent = editor.get(parent).with_context(|| format!("{}: the parent is gone", step.document.at("")))?;
    let children = editor.children_of(&Object::from_tree(&stored_parent)?).await?;
    let mut patches = Vec::new();
    for patch in &step.children {
        let child = editor.locate(patch, parent.key.namespace())?;
        if children.iter().all(|(_, other)| other.identity() != child.identity()) {
            let names = abridged(children.iter().map(|(_, child)| child.to_string()));
            bail!("{}: {child} is no child at this step. The children are: [{names}]", patch.at("metadata"));
        }
        patches.push((child, patch));
    }
    if step.makes_children_ready {
        for (kind, child) in &children {
            let has_own_patch = patches.iter().any(|(other, _)| other.identity() == child.identity());
            if !has_own_patch {
                editor.make_ready(kind, child).with_context(|| step.document.at("ready"))?;
            }
        }
    }
    for (object, patch) in patches.into_iter().chain(step.parent.iter().map(|patch| (parent.clone(), patch))) {
        editor.patch(&object, patch).await?;
    }
    for document in &step.objects {
        editor.patch(&editor.locate(document, "default")?, document).await?;
    }
    step.deleted.iter().try_for_each(|document| editor.delete(document, parent))
}

struct Editor<'a> {
    fixture: &'a Fixture,
    openapi: OpenApi,
}

impl Editor<'_> {
    fn get(&self, object: &ObjectRef) -> Option<Value> {
        self.server(object).get(&object.resource, &object.key)
    }

    fn server(&self, object: &ObjectRef) -> Arc<FakeApiServer> {
        self.fixture.clusters.server(object.resource.cluster.as_ref())
    }

    /// The object that `document` names. It is in `default_namespace`, unless it names another or its kind has none.
    fn locate(&self, document: &Document, default_namespace: &str) -> Result<ObjectRef> {
        let server = self.fixture.server_of(&document.value).with_context(|| document.at("metadata"))?;
        let resource = server.resource_of(&document.value).with_context(|| document.at("kind"))?;
        let namespace = document.value["metadata"]["namespace"].as_str().unwrap_or(default_namespace);
        let key = Key::new(if resource.namespaced { namespace } else { "" }, document.name());
        Ok(ObjectRef { resource: Arc::new(resource), key })
    }

    async fn children_of(&self, parent: &Object) -> Result<Vec<(Arc<ChildKind>, ObjectRef)>> {
        let is_child = |it: &Object| it.is_controlled_by(parent) || it.label(PARENT_LABEL) == Some(parent.uid());
        let Fixture { spec, clusters, .. } = self.fixture;
        let mut kinds = spec.children.clone();
        for cluster in clusters.names() {
            kinds.extend(
                spec.children.iter().filter_map(|kind| spec.remote_kind(&kind.resource.in_cluster(&cluster).into())),
            );
        }
        let mut children = Vec::new();
        for kind in &kinds {
            let api = clusters.server(kind.resource.cluster.as_ref()).api();
            let of_kind = api.list_where(&kind.resource, &Scope::default(), is_child).await?;
            children.extend(of_kind.iter().map(|child| (kind.clone(), ObjectRef::new(&kind.resource, child.key()))));
        }
        Ok(children)
    }

    fn make_ready(&self, kind: &ChildKind, child: &ObjectRef) -> Result<()> {
        let Some(live) = self.get(child).filter(|live| live["metadata"]["deletionTimestamp"].is_null()) else {
            return Ok(());
        };
        let mut ready = live.clone();
        make_ready(kind, &mut ready);
        self.server(child).edit(&child.resource, &child.key, &live, ready);
        let stored = Object::from_tree(&self.get(child).unwrap_or_default())?;
        match self.fixture.ready_parents().child_not_ready_reason(kind, &stored) {
            Some(reason) => bail!("cannot make {child} ready, since {reason}. Give its status under `children`"),
            None => Ok(()),
        }
    }

    /// Lays `patch` over an object as a JSON merge patch, or creates the object from it.
    async fn patch(&self, object: &ObjectRef, patch: &Document) -> Result<()> {
        let schema = self.openapi.schema(&object.resource).await?;
        let Some(live) = self.get(object) else {
            schema::check(patch, &schema)?;
            return self.fixture.put(patch).map(drop);
        };
        schema::check_patch(patch, &schema)?;
        let mut edited = live.clone();
        json_patch::merge(&mut edited, &patch.value);
        for field in ["apiVersion", "kind", "metadata.namespace", "metadata.name", "metadata.uid"] {
            let path = Path::parse(field);
            let stored = text(path.get(&live).unwrap_or_default());
            ensure!(path.get(&edited) == path.get(&live), "{}: {field} must stay {stored:?}", patch.at(field));
        }
        self.server(object).edit(&object.resource, &object.key, &live, edited);
        Ok(())
    }

    fn delete(&self, document: &Document, parent: &ObjectRef) -> Result<()> {
        for default_namespace in [parent.key.namespace(), "default"] {
            let object = self.locate(document, default_namespace)?;
            if let Some(live) = self.get(&object) {
                let mut deleted = live.clone();
                json_patch::merge(&mut deleted, &json!({"metadata": {"deletionTimestamp": TIME}}));
                self.server(&object).edit(&object.resource, &object.key, &live, deleted);
                return Ok(());
            }
        }
        bail!("{}: {} {} does not exist at this step", document.at("metadata"), document.kind(), document.name())
    }
}
