//! Creates or updates the parents' CRD, or says why it does not.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::{compatibility, server_errors};
use crate::api::parent_schema::CREATED_FOR;
use crate::api::protocol::EventKind;
use crate::cluster::{ApiError, Cluster, Mode, Scope};
use crate::controller::{Origin, StartError};
use crate::files::text;
use crate::merge::normalize_numbers;
use crate::object::{Key, Resource, version_path};
use crate::pace::backoff;
use crate::schema::simple::{self, SchemaError};

/// How long the API server gets to serve a new CRD, or to publish a changed one. It mostly takes under a second.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);
const PUBLISH_POLL: Duration = Duration::from_millis(50);
const FIRST_RECHECK: Duration = Duration::from_secs(1);
const LONGEST_RECHECK: Duration = Duration::from_secs(15);
/// The pause after a check lasts at least this many times as long as the check, which reads every parent.
const PAUSE_FACTOR: u32 = 20;

/// Why the CRD is not as the schema says.
#[derive(Clone, PartialEq)]
pub enum CrdProblem {
    /// The schema is invalid, or would harm a parent. The spec that has it must not run.
    Refused(String),
    /// The CRD is someone else's, and differs. The controller runs on the CRD as it is.
    NotOwned(String),
}

/// The CRD that one version of a controller asks for.
pub struct ParentCrd<'a> {
    origin: &'a Origin,
    /// The cluster with the controller's own rights. With Boathook's, a confined controller could define any kind.
    cluster: Arc<Cluster>,
    desired: Result<Value, SchemaError>,
}

/// What has to be done about the CRD.
enum Assessment {
    UpToDate,
    Create(Value),
    Update { updated: Value, parents: Resource, changes_schema: bool },
    Problem(CrdProblem),
}

impl<'a> ParentCrd<'a> {
    /// `None` if the controller has no schema, or is only in a file.
    pub fn of(origin: &'a Origin) -> Result<Option<Self>, StartError> {
        if !origin.is_stored {
            return Ok(None);
        }
        let Some(mut desired) = simple::definition(&origin.spec()?) else { return Ok(None) };
        // The API server writes 1.0 as 1.
        desired.iter_mut().for_each(normalize_numbers);
        Ok(Some(Self { origin, cluster: origin.confined_cluster()?, desired }))
    }

    /// Brings the CRD up to date, unless there is a problem.
    pub async fn provide(&self) -> Result<Option<CrdProblem>, StartError> {
        loop {
            let written = match self.assess().await? {
                Assessment::UpToDate => return Ok(None),
                Assessment::Problem(problem) => return Ok(Some(problem)),
                Assessment::Create(definition) => self.create(&definition).await,
                Assessment::Update { updated, parents, changes_schema } => {
                    self.update(&updated, &parents, changes_schema).await
                }
            };
            match written {
                Ok(()) => return Ok(None),
                // Another replica was quicker.
                Err(error) if error.is_conflict() => sleep(PUBLISH_POLL).await,
                Err(error) if error.code == 422 => {
                    return Ok(Some(CrdProblem::Refused(server_errors::explain(&error))));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Returns once the parents or the CRD have changed so that there is no problem. Until then, `report` is told what
    /// the problem is now.
    pub async fn until_mended(&self, report: impl Fn(CrdProblem)) {
        let mut shortest_pause = Duration::ZERO;
        for attempt in 0.. {
            sleep(backoff(FIRST_RECHECK, attempt, LONGEST_RECHECK).max(shortest_pause)).await;
            let started = Instant::now();
            match self.assess().await {
                Ok(Assessment::Problem(problem)) => report(problem),
                Ok(_) => return,
                Err(_) => {}
            }
            shortest_pause = started.elapsed() * PAUSE_FACTOR;
        }
    }

    /// Compares the live CRD with the desired one. It makes only reads and dry runs.
    async fn assess(&self) -> Result<Assessment, StartError> {
        let desired = match &self.desired {
            Ok(desired) => desired,
            Err(error) => return Ok(refused(error.to_string())),
        };
        let owner = self.origin.kind.qualified_name(self.origin.name());
        let Some(live) = self.cluster.api.get(&Resource::definitions(), &key_of(desired)).await? else {
            let mut definition = desired.clone();
            definition["metadata"]["annotations"][CREATED_FOR] = owner.into();
            let trial = self.cluster.api.create(&Resource::definitions(), "", &definition, Mode::DryRun).await;
            return Ok(refusal_in(trial.map(drop))?.unwrap_or(Assessment::Create(definition)));
        };
        self.cluster.watches.note_definition(&resource_of(desired), live.generation());
        // The controller has to run, so that parents with its finalizers can go.
        if live.is_terminating() {
            return Ok(Assessment::UpToDate);
        }
        let mut live = live.tree().map_err(StartError::unavailable)?;
        normalize_numbers(&mut live);
        let version = find_version(&live, desired);
        if live["metadata"]["annotations"][CREATED_FOR] == owner {
            return match version {
                Ok(version) => self.assess_update(live, version, desired).await,
                Err(cause) => Ok(refused(cause)),
            };
        }
        let wanted_schema = &desired["spec"]["versions"][0]["schema"];
        if version.is_ok_and(|version| live["spec"]["versions"][version]["schema"] == *wanted_schema) {
            return Ok(Assessment::UpToDate);
        }
        Ok(Assessment::Problem(CrdProblem::NotOwned(format!(
            "the CRD {} differs from parentResource.schema, and is left as it is, since Boathook did not create it for \
             this controller. Apply what `boathook crds -f` prints, or annotate it with {CREATED_FOR}={owner}",
            key_of(desired)
        ))))
    }

    /// Only the schema and the columns are replaced, so what others have added to the CRD stays.
    async fn assess_update(&self, live: Value, version: usize, desired: &Value) -> Result<Assessment, StartError> {
        let wanted = &desired["spec"]["versions"][0];
        let differs = |field: &str| live["spec"]["versions"][version][field] != wanted[field];
        let changes_schema = differs("schema");
        if !changes_schema && !differs("additionalPrinterColumns") {
            return Ok(Assessment::UpToDate);
        }
        let mut updated = live;
        for field in ["schema", "additionalPrinterColumns"] {
            updated["spec"]["versions"][version][field] = wanted[field].clone();
        }
        let api = &self.cluster.api;
        let trial = api.update(&Resource::definitions(), &key_of(desired), &updated, Mode::DryRun).await;
        if let Some(refusal) = refusal_in(trial.map(drop))? {
            return Ok(refusal);
        }
        if changes_schema {
            // All of them, also those that a selector, a shard or --namespace leaves to others.
            let parents = api.list_where(&resource_of(desired), &Scope::default(), |_| true).await?;
            if let Some(harm) = compatibility::check(api, &updated, version, &parents).await?.message() {
                return Ok(refused(format!(
                    "parentResource.schema: {harm}. Change those parents first, or undo the edit"
                )));
            }
        }
        Ok(Assessment::Update { updated, parents: resource_of(desired), changes_schema })
    }

    async fn create(&self, definition: &Value) -> Result<(), ApiError> {
        self.cluster.api.create(&Resource::definitions(), "", definition, Mode::Write).await?;
        self.origin.record(EventKind::Normal, "CRDCreated", &format!("Created the CRD {}", key_of(definition)));
        let Resource { api_version, plural, .. } = resource_of(definition);
        let discovery = &self.cluster.discovery;
        let served = async {
            while discovery.by_plural(&api_version, &plural).await.is_err() {
                sleep(PUBLISH_POLL).await;
                discovery.refresh_one(&api_version).await;
            }
        };
        // If it is not served by then, the start fails, says so and is tried again.
        _ = timeout(PUBLISH_TIMEOUT, served).await;
        Ok(())
    }

    /// The API server goes on with the old schema for a moment. A sync in that moment would miss a new default, and a
    /// new field of its status would be pruned. So this waits until the server's OpenAPI document has changed.
    async fn update(&self, updated: &Value, parents: &Resource, changes_schema: bool) -> Result<(), ApiError> {
        let api = &self.cluster.api;
        let path = format!("/openapi/v3{}", version_path(&parents.api_version));
        let before = api.fetch(&path).await.ok();
        let stored = api.update(&Resource::definitions(), &key_of(updated), updated, Mode::Write).await?;
        self.origin.record(EventKind::Normal, "CRDUpdated", &format!("Updated the CRD {}", key_of(updated)));
        let published = async {
            while changes_schema && api.fetch(&path).await.ok() == before {
                sleep(PUBLISH_POLL).await;
            }
        };
        _ = timeout(PUBLISH_TIMEOUT, published).await;
        self.cluster.openapi.expire_one(parents);
        self.cluster.watches.note_definition(parents, stored.generation());
        Ok(())
    }
}

fn refused(cause: String) -> Assessment {
    Assessment::Problem(CrdProblem::Refused(cause))
}

/// The refusal, if the API server found the CRD of a dry run invalid. A lost race shows again in the real write.
fn refusal_in(trial: Result<(), ApiError>) -> Result<Option<Assessment>, StartError> {
    match trial {
        Err(error) if error.code == 422 => Ok(Some(refused(server_errors::explain(&error)))),
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(None),
    }
}

/// The index of the desired version in the live CRD. The error names what no update of a CRD can change.
fn find_version(live: &Value, desired: &Value) -> Result<usize, String> {
    let name = key_of(desired);
    for (field, pointer) in [("kind", "/spec/names/kind"), ("scope", "/spec/scope")] {
        if let Some(fixed) = live.pointer(pointer).filter(|fixed| Some(*fixed) != desired.pointer(pointer)) {
            return Err(
                SchemaError::new(field, format!("it is {fixed} in the CRD {name}, and cannot change")).to_string()
            );
        }
    }
    let wanted = &desired["spec"]["versions"][0]["name"];
    let mut versions = live["spec"]["versions"].as_array().into_iter().flatten();
    versions.position(|version| version["name"] == *wanted).ok_or_else(|| {
        format!("parentResource.apiVersion: the CRD {name} has no version {wanted}. Add it yourself, or undo the edit")
    })
}

fn key_of(definition: &Value) -> Key {
    Key::new("", text(&definition["metadata"]["name"]))
}

/// The resource that a CRD of one version defines.
fn resource_of(definition: &Value) -> Resource {
    let spec = &definition["spec"];
    let api_version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
    Resource::new(
        &api_version,
        text(&spec["names"]["kind"]),
        text(&spec["names"]["plural"]),
        spec["scope"] != "Cluster",
    )
}
