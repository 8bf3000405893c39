//! One parent's use of one other cluster: whether it is available in this sync, and what the parent holds open there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::credentials::Credentials;
use super::need::Need;
use super::patience::{self, GaveUp};
use super::shared::Shared;
use super::view::View;
use crate::cluster::Subscription;
use crate::cluster::remote::{Connection, Health};
use crate::object::ClusterName;
use crate::plan::clusters::Unavailability;
use crate::plan::parent::ParentContext;
use crate::sync::error::{Result, SyncError};
use crate::sync::permits::SyncPermits;

const SLOW: &str = "it is slow to answer";
/// After a sync has given up on a cluster, the syncs for real changes do not wait for it at all for this long.
const SLOW_MARK: Duration = Duration::from_secs(2);
/// A cluster that stays slow for this long earns a warning.
const LASTING_SLOWNESS: Duration = Duration::from_secs(10);
/// The pause before the retry that waits for a slow cluster.
const RETRY_WHEN_SLOW: Duration = Duration::from_millis(250);
/// The pause before a retry after a failure whose end no watch would report, such as a missing permission.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub struct Link {
    pub cluster: ClusterName,
    credentials: Credentials,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the ledger needs, and what the last reply needs.
    listed: HashSet<Need>,
    wanted: HashSet<Need>,
    /// Whether the last reply has a child in the cluster.
    is_wanted: bool,
    /// The connection, with its health as the last sync found it.
    probed: Option<(Arc<Connection>, Health)>,
    view: Option<Arc<View>>,
    /// The view with new credentials, until its caches have filled.
    next_view: Option<Arc<View>>,
    /// When syncs first and last gave up on the cluster, since one last got all that it asked for.
    slow: Option<(Instant, Instant)>,
    this_sync: ThisSync,
}

#[derive(Default)]
struct ThisSync {
    has_connected: bool,
    /// Why the cluster is unavailable.
    cause: Option<String>,
    has_given_up: bool,
    retry_after: Option<Duration>,
}

/// What a link needs from the sync that uses it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub shared: &'a Shared,
    pub permits: Option<&'a SyncPermits>,
    /// The controller's cache of children, if it has Secrets as children.
    pub own_secrets: Option<&'a Subscription>,
}

impl Link {
    pub(super) fn new(cluster: &ClusterName) -> Self {
        Self { cluster: cluster.clone(), credentials: Credentials::default(), state: Mutex::default() }
    }

    /// Forgets how the last observation went. `listed` is what the ledger needs now.
    pub(super) fn begin(&self, listed: HashSet<Need>) {
        let mut state = self.state.lock();
        state.listed = listed;
        state.this_sync = ThisSync::default();
    }

    /// Forgets what the last reply needed.
    pub(super) fn forget_reply(&self) {
        let mut state = self.state.lock();
        state.wanted.clear();
        state.is_wanted = false;
    }

    pub(super) fn is_in_use(&self) -> bool {
        let state = self.state.lock();
        state.is_wanted || !state.listed.is_empty()
    }

    /// The view for this sync, or `None` if the cluster is unavailable.
    pub fn view(&self) -> Option<Arc<View>> {
        let state = self.state.lock();
        state.view.clone().filter(|_| state.this_sync.cause.is_none())
    }

    /// Decides which view this sync uses, unless that has been done, and fills its caches.
    pub async fn connect(&self, access: Access<'_>, parent: &ParentContext<'_>) -> Option<Arc<View>> {
        if std::mem::replace(&mut self.state.lock().this_sync.has_connected, true) {
            return self.view();
        }
        let is_marked_slow = self.state.lock().slow.is_some_and(|(_, last)| last.elapsed() < SLOW_MARK);
        if is_marked_slow && access.permits.is_some_and(SyncPermits::is_awaited) {
            self.state.lock().this_sync.give_up();
            return None;
        }
        let needs = {
            let state = self.state.lock();
            &state.listed | &state.wanted
        };
        match self.wait_patiently(access.permits, self.open(access, parent, &needs)).await {
            Ok(Ok(view)) => {
                let mut state = self.state.lock();
                state.next_view = None;
                if let Some(earlier) = state.view.replace(view.clone()).filter(|earlier| !Arc::ptr_eq(earlier, &view)) {
                    view.catch_up_with(&earlier, parent.uid());
                }
            }
            Ok(Err(error)) => {
                let mut state = self.state.lock();
                state.this_sync.cause = Some(format!("{error:#}"));
                // With a view, the cluster is up and its discovery has failed.
                if state.next_view.is_some() {
                    state.this_sync.retry_in(RETRY_AFTER_FAILURE);
                }
                state.view = None;
            }
            // The earlier credentials serve until the new ones do.
            Err(_) if self.state.lock().view.as_ref().is_some_and(|earlier| earlier.covers(&needs)) => {
                self.state.lock().this_sync.retry_in(RETRY_WHEN_SLOW);
            }
            Err(gave_up) => self.give_up(gave_up),
        }
        self.view()
    }

    async fn open(
        &self,
        access: Access<'_>,
        parent: &ParentContext<'_>,
        needs: &HashSet<Need>,
    ) -> anyhow::Result<Arc<View>> {
        let earlier_view = {
            let mut state = self.state.lock();
            state.probed = None;
            state.next_view.take().or_else(|| state.view.clone())
        };
        let connection = self.credentials.connection(access.shared, parent, &self.cluster, access.own_secrets).await?;
        let health = connection.health().await;
        self.state.lock().probed = Some((connection.clone(), health.clone()));
        let session = match health {
            Health::Up(session) => session,
            Health::Down(cause) => bail!(cause),
        };
        let view = earlier_view.filter(|view| view.session.number == session.number);
        let view = view.unwrap_or_else(|| Arc::new(View::new(&self.cluster, connection, session)));
        // If this sync gives up, the lists go on for the next.
        self.state.lock().next_view = Some(view.clone());
        view.watch(access.shared, needs).await?;
        Ok(view)
    }

    /// Takes note that the reply has a child in the cluster, so that the link lasts until the next reply.
    pub fn note_use_in_reply(&self) {
        self.state.lock().is_wanted = true;
    }

    /// Adds caches for the reply's children, and keeps them until the next reply.
    pub async fn watch_for_reply(&self, access: Access<'_>, needs: HashSet<Need>) {
        self.state.lock().wanted.extend(needs.iter().cloned());
        if let Some(view) = self.view() {
            self.read(access.permits, async { Ok(view.watch(access.shared, &needs).await?) }).await;
        }
    }

    /// Waits for a read without which the cluster is unavailable in this sync. `None` if it is then.
    pub async fn read<T>(&self, permits: Option<&SyncPermits>, read: impl Future<Output = Result<T>>) -> Option<T> {
        let result = self.wait(permits, read).await;
        if let Err(error) = &result {
            let this_sync = &mut self.state.lock().this_sync;
            this_sync.cause.get_or_insert_with(|| error.to_string());
            this_sync.retry_in(RETRY_AFTER_FAILURE);
        }
        result.ok()
    }

    /// Makes the cluster unavailable in this sync, for a cause whose end a watch will report.
    pub fn refuse(&self, cause: String) {
        self.state.lock().this_sync.cause = Some(cause);
    }

    /// Waits for requests to the cluster, but not for so long that it holds up anything else. If it gives up, the
    /// cluster is unavailable for the rest of this sync.
    pub async fn wait<T>(&self, permits: Option<&SyncPermits>, requests: impl Future<Output = Result<T>>) -> Result<T> {
        if self.view().is_none() {
            return Err(self.postponed());
        }
        match self.wait_patiently(permits, requests).await {
            // The controller's own status must not say `Forbidden` for the rights of one parent's remote account.
            Ok(Err(SyncError::Failed(failure))) if failure.is_forbidden => {
                self.state.lock().this_sync.retry_in(RETRY_AFTER_FAILURE);
                Err(SyncError::failed(failure.message))
            }
            Ok(result) => result,
            Err(gave_up) => {
                self.give_up(gave_up);
                Err(self.postponed())
            }
        }
    }

    async fn wait_patiently<T>(
        &self,
        permits: Option<&SyncPermits>,
        work: impl Future<Output = T>,
    ) -> Result<T, GaveUp> {
        let (connection, was_slow) = {
            let state = self.state.lock();
            (state.view.as_ref().map(|view| view.connection.clone()), state.slow.is_some())
        };
        patience::wait(Box::pin(work), permits, connection.as_ref().map(|it| &it.waiters), was_slow).await
    }

    fn give_up(&self, gave_up: GaveUp) {
        let mut state = self.state.lock();
        state.this_sync.give_up();
        // `SLOW_MARK` must run out however often changes come, or a cluster that has recovered would never be tried.
        if gave_up == GaveUp::Interrupted {
            return;
        }
        let now = Instant::now();
        let waited_since = if gave_up == GaveUp::Hung { now - LASTING_SLOWNESS } else { now };
        state.slow = Some((state.slow.map_or(waited_since, |(first, _)| first), now));
        if let Some(view) = state.next_view.as_ref().or(state.view.as_ref()).filter(|_| gave_up == GaveUp::Hung) {
            view.session.doubt();
        }
    }

    pub fn postponed(&self) -> SyncError {
        SyncError::Postponed(format!("cluster {} is unavailable", self.cluster))
    }

    pub(super) fn unavailability(&self) -> Option<Unavailability> {
        let state = self.state.lock();
        let is_newly_slow = state.slow.is_some_and(|(first, _)| first.elapsed() < LASTING_SLOWNESS);
        Some(Unavailability {
            cause: state.this_sync.cause.clone()?,
            has_children: !state.listed.is_empty(),
            is_passing: state.this_sync.has_given_up && is_newly_slow,
        })
    }

    /// Ends the watches that are no longer needed. Returns when to retry, if no watch would say so, and the changes
    /// that call for the next sync.
    pub(super) fn end_sync(&self) -> (Option<Duration>, Vec<BoxFuture<'static, ()>>) {
        let mut state = self.state.lock();
        // The rest of the state is then from an earlier sync, and would seem to have changed at once.
        if !std::mem::take(&mut state.this_sync.has_connected) || state.this_sync.has_given_up {
            return (state.this_sync.retry_after, Vec::new());
        }
        state.slow = None;
        let mut changes = Vec::from_iter(self.credentials.next_change().map(FutureExt::boxed));
        if let Some((connection, health)) = state.probed.clone() {
            changes.push(async move { _ = connection.wait_for_change(Some(&health)).await }.boxed());
        }
        if let Some(view) = &state.view {
            view.retain(|need| state.listed.contains(need) || state.wanted.contains(need));
            changes.extend(view.next_changes(&state.wanted));
        }
        (state.this_sync.retry_after, changes)
    }
}

impl ThisSync {
    fn give_up(&mut self) {
        self.has_given_up = true;
        self.cause = Some(SLOW.into());
        self.retry_in(RETRY_WHEN_SLOW);
    }

    fn retry_in(&mut self, pause: Duration) {
        self.retry_after = Some(self.retry_after.map_or(pause, |earlier| earlier.min(pause)));
    }
}
