//! Reads and writes the records of one controller's rollouts: the state, the versions, and the pages of moves.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::api::ledger::NAMESPACE;
use crate::api::revision::name_digest;
use crate::api::rollout_records::{self, MovesPage, RECORD_KIND_LABEL, ROLLOUT_LABEL, Rollout, StoredVersion};
use crate::api::{API_VERSION, revision};
use crate::cluster::{Api, ApiError, Mode, Scope};
use crate::controller::Declaration;
use crate::object::{Key, Object, Resource};
use crate::plan::hook_rollout::pages::{self, Pages};
use crate::plan::hook_rollout::survey::{Moves, Placement};

/// The values of `RECORD_KIND_LABEL`.
const STATE: &str = "state";
const VERSION: &str = "version";
const MOVES: &str = "moves";

pub struct Records {
    api: Arc<Api>,
    pub resource: Arc<Resource>,
    controller: Declaration,
    /// Begins the name of each record.
    prefix: String,
}

/// The state and the moves at one moment.
pub struct Snapshot {
    pub rollout: Rollout,
    pub state: Arc<Object>,
    pub pages: Arc<StoredPages>,
}

#[derive(Default)]
pub struct StoredPages {
    pub objects: BTreeMap<usize, Arc<Object>>,
    pub contents: Pages,
    pub moves: Moves,
}

impl Snapshot {
    pub fn placement(&self) -> Placement<'_> {
        Placement { rollout: &self.rollout, moves: &self.pages.moves }
    }
}

impl Records {
    pub fn new(api: Arc<Api>, controller: &Declaration) -> Self {
        let prefix = format!("boathook-rollout-{}", name_digest(&[&controller.kind.qualified_name(controller.name())]));
        Self { api, resource: Arc::new(revision::resource()), controller: controller.clone(), prefix }
    }

    fn key(&self, record_kind: &str, suffix: &str) -> Key {
        Key::new(NAMESPACE, format!("{}-{record_kind}-{suffix}", self.prefix).trim_end_matches('-'))
    }

    pub fn state_key(&self) -> Key {
        self.key(STATE, "")
    }

    pub fn version_key(&self, id: &str) -> Key {
        self.key(VERSION, id)
    }

    /// The controller's records that also meet `requirement`, which is empty or begins with a comma.
    fn scope(&self, requirement: &str) -> Scope {
        let label_selector = format!("{ROLLOUT_LABEL}={}{requirement}", self.label());
        Scope { label_selector, ..Scope::within(NAMESPACE) }
    }

    fn label(&self) -> String {
        self.controller.kind.label(self.controller.name())
    }

    /// The state and the moves. Versions can be large and never change, so they are read by name.
    pub fn snapshot_scope(&self) -> Scope {
        self.scope(&format!(",{RECORD_KIND_LABEL}!={VERSION}"))
    }

    /// Reads the objects of `snapshot_scope`. `None` if there is no state. Pages that `earlier` has are not parsed
    /// again.
    pub fn snapshot(&self, objects: Vec<Arc<Object>>, earlier: Option<&Snapshot>) -> Result<Option<Snapshot>> {
        let state_key = self.state_key();
        let Some(state) = objects.iter().find(|object| *object.key() == state_key).cloned() else { return Ok(None) };
        let number_of = |object: &Object| object.key().name().rsplit_once('-')?.1.parse::<usize>().ok();
        let objects: BTreeMap<_, _> = objects.into_iter().filter_map(|it| Some((number_of(&it)?, it))).collect();
        let versions = |objects: &BTreeMap<usize, Arc<Object>>| Vec::from_iter(objects.values().map(|it| it.version()));
        let pages = match earlier.filter(|earlier| versions(&earlier.pages.objects) == versions(&objects)) {
            Some(earlier) => earlier.pages.clone(),
            None => {
                let contents = objects.iter().map(|(number, object)| Ok((*number, rollout_records::read(object)?)));
                let contents: Pages = contents.collect::<Result<_>>()?;
                Arc::new(StoredPages { moves: pages::index(&contents), contents, objects })
            }
        };
        Ok(Some(Snapshot { rollout: rollout_records::read(&state)?, state, pages }))
    }

    /// A snapshot from the API server, for a command that has no cache.
    pub async fn fetch_snapshot(&self) -> Result<Option<Snapshot>> {
        let objects = self.api.list_where(&self.resource, &self.snapshot_scope(), |_| true).await?;
        self.snapshot(objects.into_iter().map(Arc::new).collect(), None)
    }

    pub async fn get(&self, key: &Key) -> Result<Option<Object>, ApiError> {
        self.api.get(&self.resource, key).await
    }

    /// The metadata of all the controller's records.
    pub async fn list(&self) -> Result<Vec<Object>, ApiError> {
        self.api.list_where(&self.resource, &Scope { metadata_only: true, ..self.scope("") }, |_| true).await
    }

    /// Creates the state, or replaces exactly `stored`.
    pub async fn save_state(&self, stored: Option<&Object>, rollout: &Rollout) -> Result<Object, ApiError> {
        self.save(STATE, &self.state_key(), stored, rollout).await
    }

    /// Creates a page, or replaces exactly `stored`.
    pub async fn save_page(
        &self,
        number: usize,
        stored: Option<&Object>,
        page: &MovesPage,
    ) -> Result<Object, ApiError> {
        self.save(MOVES, &self.key(MOVES, &number.to_string()), stored, page).await
    }

    pub async fn create_version(&self, version: &StoredVersion) -> Result<Object, ApiError> {
        self.save(VERSION, &self.version_key(&version.id()), None, version).await
    }

    /// The controller owns each record, so the garbage collector deletes the records with it.
    async fn save(
        &self,
        record_kind: &str,
        key: &Key,
        stored: Option<&Object>,
        contents: &impl Serialize,
    ) -> Result<Object, ApiError> {
        let Declaration { kind, object, .. } = &self.controller;
        let owner =
            json!({"apiVersion": API_VERSION, "kind": kind.name(), "name": object.key().name(), "uid": object.uid()});
        let metadata = json!({
            "name": key.name(),
            "namespace": NAMESPACE,
            "labels": {ROLLOUT_LABEL: self.label(), RECORD_KIND_LABEL: record_kind},
            "ownerReferences": [owner],
            "resourceVersion": stored.map(|stored| stored.version().to_string()),
        });
        let body =
            json!({"apiVersion": API_VERSION, "kind": revision::KIND, "metadata": metadata, "parentPatch": contents});
        match stored {
            Some(_) => self.api.update(&self.resource, key, &body, Mode::Write).await,
            None => self.api.create(&self.resource, NAMESPACE, &body, Mode::Write).await,
        }
    }

    /// Deletes exactly this version of a record, unless the record is gone already.
    pub async fn delete(&self, record: &Object) -> Result<(), ApiError> {
        match self.api.delete(&self.resource, record).await {
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes those versions among `records` that `rollout` does not name.
    pub async fn delete_unused_versions(&self, records: &[Object], rollout: &Rollout) -> Result<(), ApiError> {
        let used = rollout.versions_in_use().map(|id| self.version_key(id));
        for record in records {
            if record.label(RECORD_KIND_LABEL) == Some(VERSION) && !used.contains(record.key()) {
                self.delete(record).await?;
            }
        }
        Ok(())
    }
}
