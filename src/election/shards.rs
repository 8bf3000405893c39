//! Replicas find each other through Leases, and agree on who is there before any of them works.
//!
//! Each publishes the members that it sees, and only while it does no work. It works only once every
//! member has published the same. So no two replicas ever work under different splits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::leader as lease;
use crate::cluster::{Api, Fence, Mode, RENEW_DEADLINE};
use crate::object::{Key, Object, Shard};

const GROUP_LABEL: &str = "boathook/shard-group";
const MEMBERS_ANNOTATION: &str = "boathook/members";
const HEARTBEAT: Duration = Duration::from_secs(1);
const HURRIED_HEARTBEAT: Duration = Duration::from_millis(200);
/// After a member's fence has shut, and early enough for its parents to move within `lease::DURATION`.
const SILENCE_LIMIT: Duration = RENEW_DEADLINE.saturating_add(Duration::from_secs(1));

pub struct Member {
    api: Arc<Api>,
    group: Key,
    name: String,
    /// The members that our Lease lists, joined by commas.
    published: String,
    renewed: Instant,
    members: BTreeMap<String, Peer>,
    fence: Option<Fence>,
    trouble: lease::Trouble,
}

struct Peer {
    lease: Object,
    /// By our own clock, the only one that is trusted.
    since: Instant,
}

impl Member {
    /// `group` is the namespace of the Leases, and the start of their names.
    pub fn new(api: Arc<Api>, group: Key, trouble: lease::Trouble) -> Self {
        let name = format!("{}-{}", group.name(), uuid::Uuid::new_v4());
        let (published, members, fence) = Default::default();
        Self { api, group, name, published, renewed: Instant::now(), members, fence, trouble }
    }

    /// Waits until all members agree. Call it only while no sync runs.
    pub async fn agree(&mut self) -> (Shard, Fence) {
        loop {
            self.published = self.view();
            if !self.beat().await {
                sleep(HEARTBEAT).await;
            } else if self.is_agreed() {
                info!(member = self.name, "Working as one of {} shards", self.members.len());
                let shard = Shard::new(&self.name, self.members.keys().map(String::as_str));
                return (shard, self.fence.insert(Fence::open(self.renewed)).clone());
            } else if self.published == self.view() {
                sleep(HURRIED_HEARTBEAT).await;
            }
        }
    }

    /// Renews the Lease, and returns when the work must stop, for a new split.
    pub async fn hold(&mut self) {
        let mut newcomer_since = None;
        while self.fence.as_ref().is_some_and(|fence| fence.check().is_ok()) {
            sleep(HEARTBEAT).await;
            self.beat().await;
            if self.published.split(',').any(|member| !self.members.contains_key(member)) {
                return;
            }
            // A newcomer is often a member that crashed. To stop for it now would be to wait for its old self.
            let since = (self.view() != self.published).then(|| newcomer_since.unwrap_or_else(Instant::now));
            if since.is_some_and(|since| self.members.values().all(|member| member.since > since)) {
                return;
            }
            newcomer_since = since;
        }
    }

    /// Renews the Lease while the last syncs finish.
    pub async fn linger(&mut self) -> ! {
        loop {
            sleep(HEARTBEAT).await;
            self.beat().await;
        }
    }

    /// Lets the others take over without waiting for the Lease to run out.
    pub async fn leave(self) -> Result<()> {
        if let Some(own) = self.api.get(&lease::resource(), &self.key()).await? {
            self.api.delete(&lease::resource(), &own).await?;
        }
        Ok(())
    }

    fn key(&self) -> Key {
        Key::new(self.group.namespace(), &self.name)
    }

    fn view(&self) -> String {
        Vec::from_iter(self.members.keys().map(String::as_str)).join(",")
    }

    fn is_agreed(&self) -> bool {
        let agrees = |member: &Peer| {
            member.lease.annotations().is_ok_and(|all| all.get(MEMBERS_ANNOTATION) == Some(&self.published))
        };
        self.members.contains_key(&self.name) && self.published == self.view() && self.members.values().all(agrees)
    }

    /// The write comes before the read: of two members that publish at once, one sees the other.
    async fn beat(&mut self) -> bool {
        let beat = async {
            self.renew().await?;
            self.look().await
        };
        let result = timeout(RENEW_DEADLINE / 2, beat).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        *self.trouble.lock() = result.as_ref().err().map(|error| format!("{error:#}"));
        result.inspect_err(|error| warn!(member = self.name, "cannot renew the shard's lease: {error:#}")).is_ok()
    }

    async fn renew(&mut self) -> Result<()> {
        let (resource, started) = (lease::resource(), Instant::now());
        let metadata = json!({
            "name": self.name,
            "labels": {GROUP_LABEL: self.group.name()},
            "annotations": {MEMBERS_ANNOTATION: self.published},
        });
        let spec = json!({
            "holderIdentity": gethostname::gethostname().to_string_lossy(),
            "leaseDurationSeconds": lease::DURATION.as_secs(),
            "renewTime": lease::now(),
        });
        let body = json!({"metadata": metadata, "spec": spec});
        match self.api.merge_patch(&resource, &self.key(), &body).await {
            // We are new, or the others have gone on without us.
            Err(error) if error.is_gone() && self.fence.take().is_some() => return Err(error.into()),
            Err(error) if error.is_gone() => {
                self.api.create(&resource, self.group.namespace(), &body, Mode::Write).await?
            }
            reply => reply?,
        };
        self.renewed = started;
        self.fence.iter().for_each(|fence| fence.extend(started));
        Ok(())
    }

    async fn look(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Box<RawValue>>,
        }
        let resource = lease::resource();
        let selector = format!("{GROUP_LABEL}={}", self.group.name());
        let query =
            url::form_urlencoded::Serializer::new(String::new()).append_pair("labelSelector", &selector).finish();
        let asked = Instant::now();
        let list = self.api.fetch(&format!("{}?{query}", resource.collection_path(self.group.namespace()))).await?;
        let mut members = BTreeMap::new();
        for item in serde_json::from_slice::<List>(&list)?.items {
            let lease = Object::parse(&item)?;
            let unchanged = self.members.get(lease.key().name()).filter(|it| it.lease.version() == lease.version());
            let since = unchanged.map_or_else(Instant::now, |known| known.since);
            // The precondition spares a member that renews just now.
            if asked - since < SILENCE_LIMIT || self.api.delete(&resource, &lease).await.is_err() {
                members.insert(lease.key().name().to_owned(), Peer { lease, since });
            }
        }
        self.members = members;
        Ok(())
    }
}
