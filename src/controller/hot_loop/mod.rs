//! Slows down a parent whose own writes, or another controller's undoing of them, keep it syncing.
//!
//! The detector wraps a sync: it reads what the sync began with and what it wrote, and never changes either. A *round*
//! is a sync that nothing but our earlier writes caused, and that made the same writes again to no effect.

mod warning;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use self::warning::RepeatedWrites;
use crate::object::{Identity, Object, ObjectGroup, fingerprint};
use crate::pace::backoff;
use crate::plan::action::{Operation, Role};
use crate::plan::applied::{AppliedWrite, Effect};
use crate::plan::observed::Observed;
use crate::plan::output::Warning;

/// The rounds before the first pause.
const FREE_ROUNDS: u32 = 10;
/// How many rounds pass before their writes are collected for the warning. Describing a write parses the live object,
/// and a parent that settles after a few rounds should not pay for that.
const ROUNDS_BEFORE_COLLECTING: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A parent that writes nothing for this long, when it could, has settled.
const CALM: Duration = Duration::from_secs(30);
/// Bounds the memory of a parent whose children keep getting new names.
const MOST_REMEMBERED: usize = 1024;

/// What a sync began with.
pub struct SyncInputs<'a> {
    pub is_timed: bool,
    pub parent: &'a Object,
    pub observed: &'a Observed,
}

pub struct HotLoopDetector {
    /// For each object, operation and set of paths, the fingerprint of the value that was last sent.
    sent: HashMap<u64, u64>,
    /// The objects that we wrote, by kind and name. A loop may go through a new UID each time.
    touched: HashMap<u64, Touch>,
    /// The UIDs of children that were deleted to be recreated. Their replacement must not wait.
    recreating: HashSet<u64>,
    /// The parent's edit before and after our last write. To go back to the first is to undo that write.
    parent_edits: [u64; 2],
    /// A sum over the versions of the children and related objects that we did not write, after the last sync.
    untouched_versions: u64,
    /// The same over the parent and all children.
    all_versions: u64,
    rounds: u32,
    paused_until: Instant,
    /// The writes that the warning will name. Empty again once `warning` is set.
    repeated_writes: RepeatedWrites,
    warning: Option<Warning>,
}

/// What we last did to an object.
#[derive(Clone, Copy, PartialEq)]
enum Touch {
    /// Created or adopted it in the last sync or in this one, so the hook sees it for the first time.
    JustAdded,
    /// Created or adopted it earlier, which gave it this resourceVersion.
    Added(u64),
    Changed,
    Deleted,
}

impl HotLoopDetector {
    fn new() -> Self {
        Self {
            sent: HashMap::new(),
            touched: HashMap::new(),
            recreating: HashSet::new(),
            parent_edits: [0; 2],
            untouched_versions: 0,
            all_versions: 0,
            rounds: 0,
            paused_until: Instant::now(),
            repeated_writes: RepeatedWrites::default(),
            warning: None,
        }
    }

    /// Whether the parent was edited or has come to rest, so that all of this is history.
    pub fn is_obsolete(&self, parent: &Object) -> bool {
        self.paused_until.elapsed() > CALM || !self.parent_edits.contains(&edit(parent))
    }

    pub fn is_pausing(&self) -> bool {
        Instant::now() < self.paused_until
    }

    /// How long a sync that begins with `inputs` must wait.
    pub fn pause(&self, inputs: &SyncInputs) -> Option<Duration> {
        let rest = self.paused_until - Instant::now();
        (!rest.is_zero() && self.is_our_own_doing(inputs)).then_some(rest)
    }

    /// The `NotSettling` warning, once the parent has been slowed.
    pub fn warning(&self) -> Option<&Warning> {
        self.warning.as_ref()
    }

    /// The detector after a sync with these inputs and writes. There is none until a sync writes.
    pub fn after_sync(previous: Option<Box<Self>>, inputs: &SyncInputs, writes: &[AppliedWrite]) -> Option<Box<Self>> {
        let mut writes = Vec::from_iter(writes.iter().filter(|write| write.effect == Effect::Written));
        let previous = previous.filter(|detector| !writes.iter().any(|write| detector.is_progress(write)));
        writes.retain(|write| matches!(write.action.role, Role::Parent | Role::Child));
        if previous.is_none() && writes.is_empty() {
            return None;
        }
        let mut detector = previous.unwrap_or_else(|| Box::new(Self::new()));
        detector.record(inputs, &writes);
        Some(detector)
    }

    /// Whether a write shows that the parent is getting somewhere: a rollout advances, or the hook drops a child
    /// that has finished or that someone else has worked on.
    fn is_progress(&self, write: &AppliedWrite) -> bool {
        match (write.action.role, write.action.operation(), &write.before) {
            (Role::Revision, Operation::Create | Operation::Update | Operation::Delete, _) => true,
            (Role::Child, Operation::Delete, Some(child)) => {
                let was_worked_on =
                    matches!(self.touch(write), Some(Touch::Added(version)) if version != child.version());
                was_worked_on || has_finished(write, child)
            }
            _ => false,
        }
    }

    fn touch(&self, write: &AppliedWrite) -> Option<Touch> {
        self.touched.get(&name_of(write)).copied()
    }

    fn is_our_own_doing(&self, inputs: &SyncInputs) -> bool {
        !inputs.is_timed && self.untouched_versions == self.sum_untouched_versions(inputs)
    }

    fn sum_untouched_versions(&self, SyncInputs { observed, .. }: &SyncInputs) -> u64 {
        let all = observed.all_children().chain(observed.related.iter().flat_map(ObjectGroup::iter));
        let untouched =
            all.filter(|(resource, it)| !self.touched.contains_key(&fingerprint(Identity::new(resource, it.key()))));
        sum_versions(untouched.map(|(_, object)| &**object))
    }

    fn record(&mut self, inputs: &SyncInputs, writes: &[&AppliedWrite]) {
        // What this sync adopted is among its inputs, and is no news from outside.
        for write in writes.iter().filter(|write| write.action.operation() == Operation::Adopt) {
            self.touched.insert(name_of(write), Touch::JustAdded);
        }
        if writes.is_empty() {
            self.age_additions(inputs);
        } else {
            self.judge(inputs, writes);
            self.parent_edits = [edit(inputs.parent), self.edit_after(inputs.parent, writes)];
        }
        self.all_versions = sum_versions_after(inputs, writes);
        self.untouched_versions = self.sum_untouched_versions(inputs);
    }

    /// The parent's edit fingerprint after our own `writes`. A write that landed on top of someone else's edit does
    /// not count: the server's reply includes that edit, which would then pass for ours and not end the pause.
    fn edit_after(&self, parent: &Object, writes: &[&AppliedWrite]) -> u64 {
        let mut latest = edit(parent);
        for write in writes {
            let (Some(before), Some(after)) = (&write.before, &write.after) else { continue };
            if after.uid() != parent.uid() {
                continue;
            }
            // The cached `parent` may lag behind our previous write, whose fingerprints are in `parent_edits`.
            let overwritten = edit(before);
            if overwritten == latest || self.parent_edits.contains(&overwritten) {
                latest = edit(after);
            }
        }
        latest
    }

    /// The hook has now seen each child that was just added, and has kept it.
    fn age_additions(&mut self, inputs: &SyncInputs) {
        if !self.touched.values().any(|touch| *touch == Touch::JustAdded) {
            return;
        }
        for (resource, child) in inputs.observed.all_children() {
            if let Some(touch @ Touch::JustAdded) =
                self.touched.get_mut(&fingerprint(Identity::new(resource, child.key())))
            {
                *touch = Touch::Added(child.version());
            }
        }
    }

    fn judge(&mut self, inputs: &SyncInputs, writes: &[&AppliedWrite]) {
        if self.sent.len() > MOST_REMEMBERED.max(writes.len() * 2) {
            self.sent.clear();
            self.touched.retain(|_, touch| *touch != Touch::Deleted);
        }
        let slot = |write: &AppliedWrite| fingerprint((name_of(write), write.action.operation(), write.action.paths()));
        let earlier =
            Vec::from_iter(writes.iter().map(|write| self.sent.insert(slot(write), write.action.fingerprint)));
        let sends_the_same_value =
            writes.iter().zip(&earlier).any(|(write, value)| *value == Some(write.action.fingerprint));
        let recreates = writes.iter().any(|write| write.action.operation() == Operation::Recreate);
        // Deleting what we have only just added is a repeat, whatever its name.
        let churns = writes.iter().any(|write| {
            write.action.operation() == Operation::Delete
                && matches!(self.touch(write), Some(Touch::JustAdded | Touch::Added(_)))
        });
        let is_repeat = churns || earlier.iter().all(Option::is_some);
        // New values in answer to someone else's progress, as in a canary release, are no loop.
        let is_pointless =
            churns || recreates || sends_the_same_value || sum_versions_after(inputs, &[]) == self.all_versions;
        let is_our_own_doing = self.is_our_own_doing(inputs);
        let is_round = is_repeat && is_pointless && is_our_own_doing && (recreates || self.recreating.is_empty());

        self.note_touches(inputs, writes, is_repeat, is_our_own_doing);
        self.rounds += u32::from(is_round);
        self.paused_until = Instant::now();
        if is_repeat && self.rounds > FREE_ROUNDS && self.recreating.is_empty() {
            self.paused_until += backoff(FIRST_PAUSE, self.rounds - FREE_ROUNDS - 1, LONGEST_PAUSE);
        }
        if is_round && self.rounds > ROUNDS_BEFORE_COLLECTING && self.warning.is_none() {
            self.repeated_writes.add_round(writes);
            if self.rounds > FREE_ROUNDS {
                self.warning = Some(std::mem::take(&mut self.repeated_writes).into_warning());
            }
        }
    }

    fn note_touches(&mut self, inputs: &SyncInputs, writes: &[&AppliedWrite], is_repeat: bool, is_our_own_doing: bool) {
        self.age_additions(inputs);
        let children = || inputs.observed.all_children();
        let present_names: HashSet<_> =
            children().map(|(resource, it)| fingerprint(Identity::new(resource, it.key()))).collect();
        // After a new sort of write, a change in an object that we wrote earlier counts as news again.
        self.touched.retain(|name, touch| match touch {
            Touch::Deleted => is_repeat,
            Touch::Changed => is_repeat && present_names.contains(name),
            Touch::JustAdded | Touch::Added(_) => (is_repeat || is_our_own_doing) && present_names.contains(name),
        });
        if !self.recreating.is_empty() {
            let present_uids: HashSet<_> = children().map(|(_, child)| fingerprint(child.uid())).collect();
            self.recreating.retain(|uid| present_uids.contains(uid));
        }
        for write in writes {
            let touch = match write.action.operation() {
                Operation::Create => Touch::JustAdded,
                Operation::Adopt => Touch::Added(write.after.as_ref().map_or(0, |child| child.version())),
                Operation::Delete | Operation::Recreate => Touch::Deleted,
                _ => Touch::Changed,
            };
            self.touched.insert(name_of(write), touch);
            if write.action.operation() == Operation::Recreate {
                self.recreating.extend(write.before.as_ref().map(|child| fingerprint(child.uid())));
            }
        }
    }
}

fn name_of(write: &AppliedWrite) -> u64 {
    fingerprint(write.action.object.identity())
}

fn edit(parent: &Object) -> u64 {
    parent.edit_fingerprint().unwrap_or_default()
}

fn sum_versions<'a>(objects: impl Iterator<Item = &'a Object>) -> u64 {
    objects.map(|object| fingerprint((object.uid(), object.version()))).fold(0, u64::wrapping_add)
}

/// The sum over the parent and its children, as `writes` have left them.
fn sum_versions_after(inputs: &SyncInputs, writes: &[&AppliedWrite]) -> u64 {
    let mut written = HashMap::new();
    for write in writes {
        written.extend(write.before.as_deref().map(|before| (before.uid(), None)));
        written.extend(write.after.as_deref().map(|after| (after.uid(), Some(after))));
    }
    let all = inputs.observed.all_children().map(|(_, child)| &**child).chain([inputs.parent]);
    sum_versions(all.filter(|object| !written.contains_key(object.uid())).chain(written.values().flatten().copied()))
}

/// Whether the deleted child was a Pod or a Job that had run to its end. Hooks replace those as a matter of routine.
fn has_finished(write: &AppliedWrite, child: &Object) -> bool {
    let status = || child.fields().ok().and_then(|fields| fields.get::<Value>("status").ok()).unwrap_or_default();
    match write.action.object.resource.group_kind() {
        ("", "Pod") => matches!(status()["phase"].as_str(), Some("Succeeded" | "Failed")),
        ("batch", "Job") => status()["conditions"].as_array().into_iter().flatten().any(|condition| {
            matches!(condition["type"].as_str(), Some("Complete" | "Failed")) && condition["status"] == "True"
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::merge::Packed;
    use crate::object::{Key, ObjectRef, Resource};
    use crate::plan::action::{Action, Phase, Verb};
    use crate::plan::change::{Change, Write};
    use crate::plan::fixtures::{object, patched};
    use crate::plan::patch::Patch;

    /// A parent's Pods, and the detector that watches its syncs.
    struct World {
        resource: Arc<Resource>,
        parent: Arc<Object>,
        pods: BTreeMap<String, Arc<Object>>,
        version: u64,
        is_timed: bool,
        detector: Option<Box<HotLoopDetector>>,
    }

    #[derive(Clone, Copy)]
    enum Op<'a> {
        Create(&'a str),
        /// With the value that the hook asked for.
        Update(&'a str, u64),
        Adopt(&'a str),
        Delete(&'a str),
    }

    impl World {
        fn new() -> Self {
            Self {
                resource: Arc::new(Resource::new("v1", "Pod", "pods", true)),
                parent: object(json!({"metadata": {"name": "p", "uid": "p"}})),
                pods: BTreeMap::new(),
                version: 0,
                is_timed: false,
                detector: None,
            }
        }

        /// Creates or changes a Pod, with this `status.phase`.
        fn put(&mut self, name: &str, phase: &str) -> Arc<Object> {
            self.version += 1;
            let new = || json!({"metadata": {"name": name, "uid": self.version.to_string()}});
            let tree = self.pods.get(name).map_or_else(new, |pod| pod.tree().unwrap());
            let patch = json!({"metadata": {"resourceVersion": self.version.to_string()}, "status": {"phase": phase}});
            self.pods.insert(name.into(), object(patched(tree, patch)));
            self.pods[name].clone()
        }

        fn sync(&mut self, ops: &[Op]) {
            let children = vec![ObjectGroup::new(&self.resource, self.pods.values().cloned())];
            let observed = Observed { children, ..Observed::default() };
            let writes = Vec::from_iter(ops.iter().map(|op| self.write(*op)));
            let inputs = SyncInputs { is_timed: self.is_timed, parent: &self.parent, observed: &observed };
            self.detector = HotLoopDetector::after_sync(self.detector.take(), &inputs, &writes);
        }

        fn write(&mut self, op: Op) -> AppliedWrite {
            let (Op::Create(name) | Op::Update(name, _) | Op::Adopt(name) | Op::Delete(name)) = op;
            let before = self.pods.get(name).cloned();
            let live = || before.clone().unwrap();
            let write = Write::Exact(Packed::new(&Value::Null));
            let (verb, fingerprint, after) = match op {
                Op::Create(_) => (Verb::Create(write), 0, Some(self.put(name, "Pending"))),
                Op::Update(_, value) => {
                    let change = Arc::new(Change { paths: Vec::new(), write, recreates: false });
                    (Verb::Update { live: live(), change }, value, Some(self.put(name, "Pending")))
                }
                // A sync adopts before it observes, so the Pod is among its inputs already.
                Op::Adopt(_) => {
                    let patch = Patch::Adopt { owner: Value::Null, selector: Default::default() };
                    (Verb::Patch { live: live(), patch }, 0, before.clone())
                }
                Op::Delete(_) => {
                    self.pods.remove(name);
                    (Verb::Delete { live: live(), propagation: "Background" }, 0, None)
                }
            };
            let action =
                Action::new(Phase::Write, Role::Child, ObjectRef::new(&self.resource, &Key::new("", name)), verb);
            AppliedWrite { action: Action { fingerprint, ..action }, before, after, effect: Effect::Written }
        }
    }

    /// What happens in one round, given its number.
    type Round = fn(&mut World, u64);

    const LOOPS: [(&str, Round); 7] = [
        ("the hook returns the time", |world, round| world.sync(&[Op::Update("a", round)])),
        ("another controller undoes our field", |world, _| {
            world.put("a", "Running");
            world.sync(&[Op::Update("a", 1)]);
        }),
        ("another controller deletes our child", |world, _| {
            world.pods.remove("a");
            world.sync(&[Op::Create("a")]);
        }),
        ("we adopt and delete what another controller creates", |world, round| {
            let name = &format!("endpoints-{round}");
            world.put(name, "Running");
            world.sync(&[Op::Adopt(name), Op::Delete(name)]);
        }),
        ("another controller creates a child with our owner reference", |world, _| {
            world.put("copy", "Running");
            world.sync(&[Op::Delete("copy")]);
        }),
        ("the child has a new name in each reply, and gets a status", |world, round| {
            let old = world.pods.keys().next().unwrap().clone();
            world.put(&old, "Running");
            world.sync(&[Op::Delete(&old), Op::Create(&format!("pod-{round}"))]);
        }),
        ("the hook drops a child when it sees it", |world, round| {
            let name = &format!("pod-{round}");
            world.sync(&[Op::Create(name)]);
            world.sync(&[Op::Delete(name)]);
        }),
    ];

    const PROGRESS: [(&str, Round); 5] = [
        ("a timer causes each sync", |world, round| {
            world.is_timed = true;
            world.sync(&[Op::Update("a", round)]);
        }),
        ("new values answer another controller's progress", |world, round| {
            world.put("a", "Running");
            world.sync(&[Op::Update("a", round)]);
        }),
        ("children are added one at a time", |world, round| world.sync(&[Op::Create(&format!("pod-{round}"))])),
        ("a Pod that fails at once is replaced", |world, _| {
            world.put("a", "Failed");
            world.sync(&[Op::Delete("a")]);
            world.sync(&[Op::Create("a")]);
        }),
        ("a child is replaced once its controller has worked on it", |world, _| {
            world.sync(&[]);
            world.put("a", "Running");
            world.sync(&[Op::Delete("a")]);
            world.sync(&[Op::Create("a")]);
        }),
    ];

    #[tokio::test(start_paused = true)]
    async fn loops_are_slowed_and_progress_is_not() {
        let cases = LOOPS.map(|case| (case, true)).into_iter().chain(PROGRESS.map(|case| (case, false)));
        for ((name, round), is_loop) in cases {
            let mut world = World::new();
            world.put("a", "Pending");
            for number in 0..u64::from(FREE_ROUNDS) * 3 {
                round(&mut world, number);
            }
            let detector = world.detector.unwrap();
            assert_eq!((detector.is_pausing(), detector.warning().is_some()), (is_loop, is_loop), "{name}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_warning_names_each_write_of_a_loop_that_takes_several_syncs() {
        let ops = [Op::Create("a"), Op::Update("b", 1), Op::Delete("a")];
        // Any of the three syncs may be the one that reaches the limit.
        for first in 0..ops.len() {
            let mut world = World::new();
            world.put("a", "Pending");
            world.put("b", "Pending");
            for op in ops.iter().cycle().skip(first).take(FREE_ROUNDS as usize * 3) {
                world.sync(&[*op]);
            }
            let message = world.detector.unwrap().warning.unwrap().message;
            for line in ["create Pod a", "update Pod b", "delete Pod a"] {
                assert_eq!(message.matches(line).count(), 1, "{line}: {message}");
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_and_only_our_own_doing_waits() {
        let mut world = World::new();
        world.put("a", "Pending");
        world.put("bystander", "Pending");
        let pause = |world: &World, is_timed| {
            let children = vec![ObjectGroup::new(&world.resource, world.pods.values().cloned())];
            let inputs =
                SyncInputs { is_timed, parent: &world.parent, observed: &Observed { children, ..Observed::default() } };
            world.detector.as_ref().unwrap().pause(&inputs).map(|pause| pause.as_secs())
        };
        let mut pauses = Vec::new();
        for round in 0..u64::from(FREE_ROUNDS) + 4 {
            world.sync(&[Op::Update("a", round)]);
            pauses.extend(pause(&world, false));
        }
        assert_eq!(pauses, [1, 2, 4]);
        assert_eq!(pause(&world, true), None);
        world.put("bystander", "Running");
        assert_eq!(pause(&world, false), None);

        let detector = world.detector.unwrap();
        assert!(!detector.is_obsolete(&world.parent));
        assert!(detector.is_obsolete(&object(json!({"metadata": {"name": "p", "uid": "p", "generation": 2}}))));
        tokio::time::advance(CALM + Duration::from_secs(5)).await;
        assert!(detector.is_obsolete(&world.parent));
    }
}
