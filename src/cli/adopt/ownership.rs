//! Finds out whether a living parent has an object. Whatever cannot be found out counts against adopting.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::api::ledger::{NAMESPACE, PARENT_LABEL, Place};
use crate::api::revision;
use crate::cluster::{Api, Catalog, Discovery, Scope};
use crate::controller::Declaration;
use crate::object::{Key, Object, Resource};
use crate::plan::body::index_labels;
use crate::plan::ownership::claims::{Claim, claim_child};
use crate::plan::ownership::ledger::Ledger;
use crate::plan::parent::ParentContext;
use crate::plan::spec::ResolvedSpec;

/// A parent, and the controller under which it is to get objects.
pub struct Adopter<'a> {
    pub controller: &'a Declaration,
    pub resource: &'a Resource,
    pub parent: &'a Arc<Object>,
}

pub struct Owners<'a> {
    api: &'a Api,
    pub discovery: Discovery,
    /// An owner may be of any kind, in a version that is no longer served.
    catalog: Catalog,
    controllers: &'a [Declaration],
}

impl<'a> Owners<'a> {
    pub async fn new(api: &'a Arc<Api>, controllers: &'a [Declaration]) -> Result<Self> {
        Ok(Self { api, discovery: Discovery::new(api.clone()), catalog: Catalog::fetch(api).await?, controllers })
    }

    /// Fails if another living parent has `object`, or the adopter has it under another controller. Returns false if
    /// the object may be in a ledger that the caller may not read.
    pub async fn ensure_free(&self, adopter: &Adopter<'_>, resource: &Resource, object: &Object) -> Result<bool> {
        ensure!(object.uid() != adopter.parent.uid(), "that is the parent itself");
        let tied_to = object.controller().map(|owner| owner.uid).or(object.label(PARENT_LABEL));
        if tied_to == Some(adopter.parent.uid()) {
            return self.ensure_no_other_controller_has(adopter, resource, object).await.map(|()| true);
        }
        if let Some(owner) = object.controller() {
            let (group, kind) = owner.group_kind;
            // Boathook gives no remote child an owner, so this is another controller's object.
            ensure!(!resource.is_remote(), "it belongs to {kind} {}", owner.name);
            let place = Place {
                api_group: group.into(),
                kind: kind.into(),
                namespace: object.key().namespace().into(),
                name: owner.name.into(),
                remote: None,
            };
            return self.ensure_gone(&place, owner.uid).await.map(|()| true);
        }
        let Some(parent_uid) = tied_to else { return Ok(true) };
        let scope = Scope { label_selector: format!("{PARENT_LABEL}={parent_uid}"), ..Scope::within(NAMESPACE) };
        let ledgers = match self.api.list_where(&revision::resource(), &scope, |_| true).await {
            Err(error) if error.lacks_permission() => return Ok(false),
            ledgers => ledgers.context("cannot list the ledgers")?,
        };
        for stored in ledgers {
            let ledger = Ledger::read(Arc::new(stored))?;
            if ledger.proves_in_any_cluster(resource, object) {
                self.ensure_gone(ledger.parent(), ledger.parent_uid()).await?;
            }
        }
        Ok(true)
    }

    /// Fails if the object at `place` exists with this UID. A cluster-scoped kind is sought without the namespace.
    async fn ensure_gone(&self, place: &Place, uid: &str) -> Result<()> {
        let Some(resource) = self.catalog.by_group_kind(place.group_kind()) else {
            ensure!(
                self.catalog.gaps.is_empty(),
                "cannot tell whether its {} exists: {}",
                place.kind,
                self.catalog.gaps[0]
            );
            return Ok(());
        };
        let key = Key::new(if resource.namespaced { &place.namespace } else { "" }, &place.name);
        let live = self.api.get(resource, &key).await;
        let live = live.with_context(|| format!("cannot tell whether its owner, {} {key}, exists", place.kind))?;
        ensure!(live.is_none_or(|live| live.uid() != uid), "it belongs to {} {key}", place.kind);
        Ok(())
    }

    async fn ensure_no_other_controller_has(
        &self,
        adopter: &Adopter<'_>,
        resource: &Resource,
        object: &Object,
    ) -> Result<()> {
        let is_another = |other: &&Declaration| other.object.uid() != adopter.controller.object.uid();
        for other in self.controllers.iter().filter(is_another).filter(|other| other.has_parents_of(adopter.resource)) {
            let spec = other.resolve(&self.discovery).await;
            let spec = spec.with_context(|| format!("cannot tell whether {other} has it"))?;
            if spec.settings_of(resource).is_some() && adopter.has(&spec, object) {
                bail!("this parent has it under {other}, which still selects the parent");
            }
        }
        Ok(())
    }
}

impl Adopter<'_> {
    /// Whether the controller with this `spec` syncs the parent, and has `object` as one of its children.
    pub fn has(&self, spec: &ResolvedSpec, object: &Object) -> bool {
        let Some(kind) = spec.parent_kind(self.resource.group_kind()).map(|index| &spec.parents[index]) else {
            return false;
        };
        let parent = ParentContext::new(spec, kind, self.parent.clone());
        let selector = parent.child_selector().unwrap_or_default();
        let is_in_its_ledger = object.controller().is_none()
            && index_labels(&parent).into_iter().all(|(key, value)| object.label(key) == Some(value));
        spec.is_of_interest(kind, self.parent)
            && (is_in_its_ledger || claim_child(&parent, object, selector.as_ref()) == Claim::Observe)
    }
}

impl std::fmt::Display for Adopter<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.resource.kind, self.parent.key())
    }
}
