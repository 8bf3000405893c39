//! The call stage: asks the sync or finalize hook what should exist, and checks the whole reply.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::anyhow;
use serde_json::value::RawValue;

use super::caller::{Caller, Request};
use super::error::{Result, SyncError};
use super::observe::reader::Reader;
use super::{generated_names, placement, validate};
use crate::api::controller::FieldValidation;
use crate::api::protocol::{Child, ChildHead};
use crate::cluster::Discovery;
use crate::hook::HookName;
use crate::hook::protocol::{SyncRequest, SyncResponse};
use crate::object::{Key, Resource, built_in, fingerprint, group_of};
use crate::plan::observed::Observed;
use crate::plan::parent::ParentContext;
use crate::plan::response::{Reply, Response};

/// Calls the hook for the parent, and during a rolling update once more for each older revision.
///
/// `name_seed` decides the names of children that have only a `generateName`.
/// `checked` has the fingerprint of the last response that was parsed whole, which need not be parsed again.
pub async fn call(
    caller: &mut Caller<'_>,
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &Observed,
    name_seed: u64,
    checked: &mut Option<u64>,
) -> Result<Response> {
    let revisions = observed.revisions.as_ref();
    if let Some(revisions) = revisions {
        let exists = |key: &Key| revisions.iter().any(|revision| revision.key == *key);
        caller.cached_replies.retain(|(_, revision), _| revision.as_ref().is_none_or(exists));
    }
    let latest_key = revisions.map(|revisions| &revisions.latest.key);
    let latest = call_once(caller, reader, parent, observed, name_seed, parent.object.body()?, latest_key).await?;
    let mut older = BTreeMap::new();
    for revision in revisions.iter().flat_map(|revisions| &revisions.older).filter(|it| !it.is_of_other_hooks(parent)) {
        let body = revision.parent(parent)?;
        let reply =
            Box::pin(call_once(caller, reader, parent, observed, name_seed, &body, Some(&revision.key))).await?;
        older.insert(revision.key.clone(), reply);
    }

    let response = Response::new(parent, observed, latest, older)?;
    response.check_null(parent, observed).map_err(|error| invalid(parent, error))?;
    // The children in an unavailable cluster are checked against its schemas once it is back.
    let contents = || Some(fingerprint((response.contents_fingerprint(parent), reader.unavailable_clusters().names())));
    if *checked != contents() {
        response.check_contents(parent).map_err(|error| invalid(parent, error))?;
        Box::pin(check_fields(reader, parent, &response.latest)).await?;
        // The fingerprint is taken again, since a cluster may have become unavailable during the check.
        *checked = contents();
    }
    Ok(response)
}

/// Enforces `fieldValidation: Strict`. The replies for older revisions are not checked, since a mistake in one of
/// them would block the rollout that mends it.
async fn check_fields(reader: &Reader<'_>, parent: &ParentContext<'_>, reply: &Reply) -> Result<()> {
    if parent.spec.field_validation == FieldValidation::Warn {
        return Ok(());
    }
    let fields = validate::findings_message(reader, parent, reply).await?;
    let message = Vec::from_iter(fields.into_iter().chain(reply.unknown_annotations())).join("; ");
    if message.is_empty() { Ok(()) } else { Err(invalid(parent, anyhow!(message))) }
}

fn hook_name(parent: &ParentContext) -> HookName {
    if parent.lifecycle.is_finalizing() { HookName::Finalize } else { HookName::Sync }
}

/// The error of a reply that cannot be applied.
pub fn invalid(parent: &ParentContext, error: anyhow::Error) -> SyncError {
    error.context(format!("{} hook: invalid reply", hook_name(parent))).into()
}

/// `parent_body` is the parent as `revision` remembers it.
async fn call_once(
    caller: &mut Caller<'_>,
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    observed: &Observed,
    name_seed: u64,
    parent_body: &RawValue,
    revision: Option<&Key>,
) -> Result<Reply> {
    let hook = hook_name(parent);
    let request = SyncRequest {
        kind: parent.spec.kind,
        controller: &caller.hooks.controller,
        parent: parent_body,
        parent_key: parent.key(),
        children: &observed.children,
        related: &observed.related,
        finalizing: parent.lifecycle.is_finalizing(),
    };
    let unavailable = parent.spec.reaches_other_clusters().then(|| observed.unavailable_clusters.names());
    let body = request.encode_with_clusters(caller.version(hook)?, unavailable.as_deref())?;
    let involves_secrets = parent.spec.involves_secrets() || observed.related.iter().any(|it| it.resource.is_secret());
    let decode = |body: &[u8], decoding| SyncResponse::decode(parent.spec.kind, body, decoding);
    let mut decoded = caller.call(Request { hook, revision, body, involves_secrets }, decode).await?;
    generated_names::assign(reader, parent, &mut decoded.children, name_seed)?;
    let is_latest = revision == observed.revisions.as_ref().map(|revisions| &revisions.latest.key);
    if let Some(links) = reader.links().filter(|_| is_latest) {
        links.forget_reply();
    }
    let mut reply = identify_children(reader, parent, decoded).await.map_err(|error| invalid(parent, error))?;
    placement::watch_remote_children(reader, &mut reply.children).await;
    Ok(reply)
}

/// Finds the resource of each child, in this or another cluster.
async fn identify_children(
    reader: &Reader<'_>,
    parent: &ParentContext<'_>,
    decoded: SyncResponse,
) -> anyhow::Result<Reply> {
    let remote = placement::remote_resources(reader, parent, &decoded.children).await?;
    let local = decoded.children.iter().enumerate().filter(|(position, _)| !remote.contains_key(position));
    let local = Vec::from_iter(local.map(|(_, child)| &child.head));
    let undeclared = undeclared_kinds(&reader.targets.workload.cluster.discovery, parent, local).await?;
    let resource_of = |position, Child { head, .. }: &Child| {
        let declared = || Some(&parent.spec.declared(&head.api_version, &head.kind)?.resource);
        let looked_up = || undeclared.get(&(head.api_version.clone(), head.kind.clone()))?.as_ref();
        remote.get(&position).or_else(declared).or_else(looked_up).cloned()
    };
    Reply::by_position(parent, decoded, resource_of)
}

/// Looks up the kinds in a reply that the controller does not declare in that version, by `apiVersion` and `kind`.
///
/// For a parent that is being deleted, a kind that is known to be uninstalled is `None`. It can have no objects, so
/// it must not hold up the deletion.
async fn undeclared_kinds(
    discovery: &Discovery,
    parent: &ParentContext<'_>,
    children: Vec<&ChildHead>,
) -> anyhow::Result<HashMap<(String, String), Option<Arc<Resource>>>> {
    let mut kinds = HashMap::new();
    for head in children {
        if parent.spec.declared(&head.api_version, &head.kind).is_some() {
            continue;
        }
        let name = (head.api_version.clone(), head.kind.clone());
        if kinds.contains_key(&name) {
            continue;
        }
        if let Some(stand_in) = stand_in_for_absent_kind(parent, head) {
            let served = Box::pin(discovery.cached_by_kind(&head.api_version, &head.kind)).await;
            kinds.insert(name, served.or(Some(stand_in)));
            continue;
        }
        let is_gone = || Box::pin(discovery.is_uninstalled(group_of(&head.api_version), |it| it.kind == head.kind));
        let resource = match Box::pin(discovery.by_kind(&head.api_version, &head.kind)).await {
            Ok(resource) => Some(resource),
            Err(_) if parent.is_terminating() && is_gone().await => None,
            Err(error) => return Err(error),
        };
        kinds.insert(name, resource);
    }
    Ok(kinds)
}

/// A resource for a child that may be of a kind which is not installed and need not be. A rule has only the plural, so this
/// takes the rule of the child's `apiVersion` whose plural is most like that of its kind.
fn stand_in_for_absent_kind(parent: &ParentContext, head: &ChildHead) -> Option<Arc<Resource>> {
    let conventional = built_in::plural_of(&head.kind);
    let rules = parent.spec.absent.iter().filter(|rule| rule.api_version == head.api_version);
    let rule = rules.min_by_key(|rule| strsim::levenshtein(&rule.resource, &conventional))?;
    let has_namespace = head.metadata.namespace.as_deref().is_some_and(|namespace| !namespace.is_empty());
    let is_namespaced = has_namespace || !parent.namespace().is_empty();
    Some(Arc::new(Resource::new(&head.api_version, &head.kind, &rule.resource, is_namespaced)))
}
