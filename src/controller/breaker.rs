//! Slows down a parent whose own writes, or another controller's undoing of them, keep it syncing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::merge::managers::FIELD_MANAGER;
use crate::merge::{Path, managers};
use crate::object::{Object, fingerprint};
use crate::pace::backoff;
use crate::plan::{Action, Verb, Warning};

const FREE_ROUNDS: u32 = 10;
const MOST_REMEMBERED: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A parent that writes nothing for this long, when it could, has settled.
const CALM: Duration = Duration::from_secs(30);

/// What a sync began with.
pub struct Scene<'a> {
    pub is_timed: bool,
    pub parent: &'a Object,
    pub children: Vec<&'a Object>,
    pub related: Vec<&'a Object>,
}

/// A write that went through.
pub struct Deed {
    pub action: Action,
    /// The fingerprint of what the hook asked for.
    pub value: u64,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

pub struct Breaker {
    /// The value last sent to each object and set of paths.
    sent: HashMap<u64, u64>,
    /// The objects that were written.
    touched: HashSet<u64>,
    /// The children that were deleted for their replacement, which must not wait.
    going: HashSet<u64>,
    /// The parent's edit before and after our last write: to go back to the first is to undo that write.
    edits: [u64; 2],
    /// Sums over the versions of all that we did not write, and of everything, after the last sync.
    untouched: u64,
    everything: u64,
    rounds: u32,
    paused_until: Instant,
    pub warning: Option<Warning>,
}

fn sum<'a>(objects: impl Iterator<Item = &'a Object>) -> u64 {
    objects.map(|object| fingerprint((object.uid(), object.version()))).fold(0, u64::wrapping_add)
}

fn identity(object: &Object) -> u64 {
    fingerprint(object.uid())
}

fn edit(parent: &Object) -> u64 {
    parent.edit_fingerprint().unwrap_or_default()
}

impl Breaker {
    /// Whether the parent was edited or has come to rest, so that all of this is history.
    pub fn is_obsolete(&self, parent: &Object) -> bool {
        self.paused_until.elapsed() > CALM || !self.edits.contains(&edit(parent))
    }

    /// How long a sync that begins with `scene` must wait.
    pub fn pause(&self, scene: &Scene) -> Option<Duration> {
        let rest = self.paused_until - Instant::now();
        (!rest.is_zero() && self.is_own_doing(scene)).then_some(rest)
    }

    fn is_own_doing(&self, scene: &Scene) -> bool {
        !scene.is_timed && self.untouched == self.sum_untouched(scene)
    }

    fn sum_untouched(&self, scene: &Scene) -> u64 {
        let all = scene.children.iter().chain(&scene.related).copied();
        sum(all.filter(|object| !self.touched.contains(&identity(object))))
    }

    /// Takes note of a sync. There is no breaker until one writes.
    pub fn record(breaker: &mut Option<Box<Self>>, scene: &Scene, deeds: &[Deed]) {
        if breaker.is_none() && deeds.is_empty() {
            return;
        }
        let (sent, touched, going, edits, warning) = Default::default();
        let new = Self {
            sent,
            touched,
            going,
            edits,
            untouched: 0,
            everything: 0,
            rounds: 0,
            paused_until: Instant::now(),
            warning,
        };
        let breaker = breaker.get_or_insert_with(|| Box::new(new));
        let everything = sum(scene.children.iter().copied().chain([scene.parent]));
        if !deeds.is_empty() {
            breaker.judge(scene, deeds, everything);
            let amended =
                deeds.iter().filter_map(|deed| deed.after.as_deref()).rfind(|it| it.uid() == scene.parent.uid());
            breaker.edits = [edit(scene.parent), edit(amended.unwrap_or(scene.parent))];
        }
        let before = sum(deeds.iter().filter_map(|deed| deed.before.as_deref()));
        let after = sum(deeds.iter().filter_map(|deed| deed.after.as_deref()));
        breaker.everything = everything.wrapping_sub(before).wrapping_add(after);
        breaker.untouched = breaker.sum_untouched(scene);
    }

    fn judge(&mut self, scene: &Scene, deeds: &[Deed], everything: u64) {
        if self.sent.len() > MOST_REMEMBERED.max(deeds.len() * 2) {
            self.sent.clear();
        }
        let slot = |it: &Action| fingerprint((&it.resource.kind, &it.key, it.verb_name(), it.paths()));
        let earlier: Vec<_> = deeds.iter().map(|deed| self.sent.insert(slot(&deed.action), deed.value)).collect();
        let is_repeat = earlier.iter().all(Option::is_some);
        let is_undone = deeds.iter().zip(&earlier).any(|(deed, value)| *value == Some(deed.value));
        let recreations = || deeds.iter().filter(|deed| matches!(deed.action.verb, Verb::Recreate { .. }));
        let recreates = recreations().next().is_some();
        // New values in answer to someone else's progress, as in a canary, are no loop.
        let is_needless = everything == self.everything || is_undone || recreates;
        let is_loop = is_repeat && is_needless && self.is_own_doing(scene) && (recreates || self.going.is_empty());

        let present: HashSet<_> = scene.children.iter().map(|child| identity(child)).collect();
        self.going.retain(|child| present.contains(child));
        self.going.extend(recreations().filter_map(|deed| deed.before.as_deref()).map(identity));
        self.touched.retain(|child| is_repeat && present.contains(child));
        self.touched.extend(deeds.iter().flat_map(|deed| deed.before.iter().chain(&deed.after)).map(|it| identity(it)));

        self.rounds += u32::from(is_loop);
        self.paused_until = Instant::now();
        if is_repeat && self.rounds > FREE_ROUNDS {
            if is_loop && self.warning.is_none() {
                self.warning = Some(Warning { reason: "NotSettling", message: describe(deeds) });
            }
            if self.going.is_empty() {
                self.paused_until += backoff(FIRST_PAUSE, self.rounds - FREE_ROUNDS - 1, LONGEST_PAUSE);
            }
        }
    }
}

fn describe(deeds: &[Deed]) -> String {
    let line = |Deed { action, before, .. }: &Deed| {
        let live = before.as_ref().and_then(|live| live.tree().ok()).unwrap_or_default();
        let owners = |path: &Path| managers::of(&live, path);
        let owner = action.paths().iter().flat_map(owners).find(|name| *name != FIELD_MANAGER);
        // Whoever removes a field does not own it.
        let is_removed = action.paths().iter().any(|path| path.get(&live).is_none());
        match owner.or_else(|| managers::latest_other(&live, FIELD_MANAGER).filter(|_| is_removed)) {
            Some(other) => format!("{action}, which {other:?} also writes"),
            None => action.to_string(),
        }
    };
    let lines: Vec<_> = deeds.iter().take(3).map(line).collect();
    format!("Syncs are slowed down, since each makes the same writes again: {}", lines.join("; "))
}
