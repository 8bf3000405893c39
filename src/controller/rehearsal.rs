//! A controller that syncs only when asked, and hands over the transcript. It is the real one in all else.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::instance::Controller;
use super::origin::Origin;
use super::queue::{Next, ParentId, Turn};
use super::{Declaration, Settings};
use crate::cluster::{Api, Cluster};
use crate::object::{Key, Object, Resource};
use crate::pace::Bucket;
use crate::plan::ResolvedSpec;
use crate::transcript::Transcript;

const MOST_REPEATS: u32 = 5;

pub struct Rehearsal(Controller);

impl Rehearsal {
    /// A cluster that gets no Events.
    pub fn cluster(api: Api) -> Arc<Cluster> {
        Cluster::new(api, Bucket::new(1.0, 0))
    }

    pub async fn start(cluster: Arc<Cluster>, declaration: Declaration, settings: Settings) -> Result<Self> {
        let origin = Origin { cluster, declaration, is_stored: true };
        let controller = Controller::new(origin, Arc::new(settings), CancellationToken::new()).await?;
        controller.fill().await?;
        Ok(Self(controller))
    }

    pub fn policy(&self) -> &ResolvedSpec {
        self.0.policy()
    }

    pub fn parents(&self) -> Vec<(Arc<Resource>, Arc<Object>)> {
        self.0.all_parents().map(|(kind, parent)| (self.0.parents[kind].resource.clone(), parent)).collect()
    }

    /// `None` if this is no parent, or none any more.
    pub async fn sync(&self, resource: &Resource, key: &Key) -> Result<Option<Transcript>> {
        let is_it = |store: &crate::cluster::Subscription| store.resource.group_kind() == resource.group_kind();
        let Some(kind) = self.0.parents.iter().position(is_it) else { return Ok(None) };
        // The loop breaker never delays a timed turn.
        let turn = Turn { id: ParentId { kind, key: key.clone() }, is_timed: true, failures: 0 };
        let (mut earlier, mut repeats) = (Vec::new(), 0);
        loop {
            let worker = Arc::new(Semaphore::new(1)).acquire_owned().await?;
            let (next, mut transcript) = match self.0.take_turn(&turn, worker, true).await {
                (next, Some(transcript)) => (next, *transcript),
                (Next::Forget, None) => return Ok(None),
                (_, None) => bail!("{}", self.0.problems.lock().get(&turn.id).map_or("", |it| &it.message)),
            };
            earlier.append(&mut transcript.steps);
            repeats += u32::from(next == Next::Repeat);
            if !matches!(next, Next::Stall | Next::Repeat) || repeats > MOST_REPEATS {
                return Ok(Some(Transcript { steps: earlier, ..transcript }));
            }
            earlier.retain(|step| step.error.is_none());
            sleep(Duration::from_millis(10)).await;
        }
    }
}
