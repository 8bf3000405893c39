//! Reads `boathook/depends-on` into a graph: which child waits for which, when they are written and when they are
//! removed. Children are named by their position in the list that the graph was built from.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::annotations::LifecycleAnnotations;
use super::desired::Desired;
use super::parent::ParentContext;
use super::siblings::Siblings;
use crate::api::annotations::DEPENDS_ON;
use crate::object::{Object, ObjectRef, Resource};

/// What each desired child depends on. It is empty if no child depends on any.
///
/// Dependencies are not transitive: if A depends on B and B on C, A waits for B alone.
#[derive(Default)]
pub struct Order {
    dependencies: Vec<Vec<usize>>,
    /// Each child comes after those that it depends on.
    sorted: Vec<usize>,
}

/// What to do with an entry that names no child in the reply.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownSibling {
    Refuse,
    Ignore,
}

pub struct LiveChild<'a> {
    pub resource: &'a Arc<Resource>,
    pub object: &'a Arc<Object>,
    /// The plan deletes the child, or lets it go.
    pub is_leaving: bool,
}

/// Removes a `depends-on` that a hook merely copied from the parent, as many hooks copy all annotations. Such a value
/// is about the parent's own siblings: it equals the parent's, and names no other child in the reply.
pub fn drop_inherited(parent: &ParentContext, desired: &mut [Desired]) {
    if !desired.iter().any(|child| child.annotations.has_dependencies()) {
        return;
    }
    let parents_own = LifecycleAnnotations::of(&parent.object);
    if !parents_own.has_dependencies() {
        return;
    }
    let siblings = Siblings::of_desired(parent, desired);
    let is_inherited = |child: &Desired| {
        child.annotations.depends_on() == parents_own.depends_on()
            && child.annotations.dependencies().all(|entry| matches!(siblings.find(entry, &child.object), Ok(None)))
    };
    let inherited = Vec::from_iter((0..desired.len()).filter(|position| is_inherited(&desired[*position])));
    for position in inherited {
        desired[position].annotations.remove_depends_on();
    }
}

impl Order {
    /// Fails on a cycle, and on an entry that could never become ready.
    pub fn new(parent: &ParentContext, desired: &[Desired], unknown: UnknownSibling) -> Result<Self> {
        if !desired.iter().any(|child| child.annotations.has_dependencies()) {
            return Ok(Self::default());
        }
        let siblings = Siblings::of_desired(parent, desired);
        let resolve = |child: &Desired, entry: &str| {
            let found = siblings.find(entry, &child.object)?;
            ensure!(found.is_some() || unknown == UnknownSibling::Ignore, "the hook's reply has no such child");
            let is_observed = found.is_none_or(|position| desired[position].can_become_ready());
            ensure!(is_observed, "that child is not observed, so it never counts as ready");
            Ok(found)
        };
        let mut dependencies = vec![Vec::new(); desired.len()];
        for (child, positions) in desired.iter().zip(&mut dependencies) {
            for entry in child.annotations.dependencies() {
                positions
                    .extend(resolve(child, entry).with_context(|| format!("{DEPENDS_ON} of {child} has {entry:?}"))?);
            }
        }
        let sorted = topological_order(&dependencies);
        if sorted.len() < desired.len() {
            let cycle = find_cycle(&dependencies, &sorted).into_iter().map(|position| desired[position].to_string());
            bail!("{DEPENDS_ON} has a cycle: {}", Vec::from_iter(cycle).join(" -> "));
        }
        Ok(Self { dependencies, sorted })
    }

    pub fn is_empty(&self) -> bool {
        self.dependencies.is_empty()
    }

    /// The children that another child depends on.
    pub fn all_dependencies(&self) -> HashSet<usize> {
        self.dependencies.iter().flatten().copied().collect()
    }

    /// The first dependency of `child` that is not ready, and why.
    pub fn blocker<'a>(
        &self,
        child: usize,
        not_ready_reason: impl Fn(usize) -> Option<&'a str>,
    ) -> Option<(usize, &'a str)> {
        self.dependencies.get(child)?.iter().find_map(|&dependency| Some((dependency, not_ready_reason(dependency)?)))
    }

    /// All that `child` depends on.
    pub(crate) fn dependencies_of(&self, child: usize) -> &[usize] {
        self.dependencies.get(child).map_or(&[], Vec::as_slice)
    }

    /// The children that wait for one of `targets`, directly or through other children that are not ready.
    pub fn waiting_for(&self, targets: &HashSet<usize>, is_ready: impl Fn(usize) -> bool) -> HashSet<usize> {
        let mut waiting = HashSet::new();
        for &child in &self.sorted {
            let mut not_ready = self.dependencies[child].iter().filter(|dependency| !is_ready(**dependency));
            if not_ready.any(|dependency| targets.contains(dependency) || waiting.contains(dependency)) {
                waiting.insert(child);
            }
        }
        waiting
    }
}

/// For each child that is leaving, the live children that still depend on it. The other children have empty lists.
///
/// The live annotations decide, since the hook no longer returns these children. Where they form a cycle, nothing
/// in the cycle waits.
pub fn dependents_of_leaving(parent: &ParentContext, live: &[LiveChild]) -> Vec<Vec<usize>> {
    let annotations = Vec::from_iter(live.iter().map(|child| LifecycleAnnotations::of(child.object)));
    let mut dependents = vec![Vec::new(); live.len()];
    if !annotations.iter().any(LifecycleAnnotations::has_dependencies) {
        return dependents;
    }
    let siblings = Siblings::new(parent, live.iter().map(|child| (&**child.resource, child.object.key())));
    for (position, annotations) in annotations.iter().enumerate() {
        let child = ObjectRef::new(live[position].resource, live[position].object.key());
        let found = annotations.dependencies().filter_map(|entry| siblings.find(entry, &child).ok()?);
        for dependency in found.filter(|dependency| live[*dependency].is_leaving) {
            dependents[dependency].push(position);
        }
    }
    let acyclic: HashSet<_> = topological_order(&dependents).into_iter().collect();
    for all in &mut dependents {
        all.retain(|dependent| acyclic.contains(dependent));
    }
    dependents
}

/// The wave in which each child can be written or removed, if that is at most `last_wave`. A child without `blockers` is
/// in wave 0. Any other needs `can_run_ahead` to hold for itself and its blockers, and comes after those.
pub fn waves(blockers: &[Vec<usize>], can_run_ahead: impl Fn(usize) -> bool, last_wave: usize) -> Vec<Option<usize>> {
    let mut waves = Vec::from_iter(blockers.iter().map(|blockers| blockers.is_empty().then_some(0)));
    if last_wave == 0 {
        return waves;
    }
    for child in topological_order(blockers).into_iter().filter(|child| can_run_ahead(*child)) {
        let after = |wave: usize, &blocker: &usize| {
            let next = waves[blocker].filter(|_| can_run_ahead(blocker))? + 1;
            Some(wave.max(next))
        };
        waves[child] = blockers[child].iter().try_fold(0, after).filter(|wave| *wave <= last_wave);
    }
    waves
}

/// Each node after those that it points to. A node in a cycle, or one that leads to a cycle, is left out.
fn topological_order(edges: &[Vec<usize>]) -> Vec<usize> {
    let mut sources = vec![Vec::new(); edges.len()];
    for (source, targets) in edges.iter().enumerate() {
        for target in targets {
            sources[*target].push(source);
        }
    }
    let mut unsorted_targets = Vec::from_iter(edges.iter().map(Vec::len));
    let mut sorted = Vec::from_iter((0..edges.len()).filter(|node| unsorted_targets[*node] == 0));
    let mut next = 0;
    while let Some(&node) = sorted.get(next) {
        for &source in &sources[node] {
            unsorted_targets[source] -= 1;
            if unsorted_targets[source] == 0 {
                sorted.push(source);
            }
        }
        next += 1;
    }
    sorted
}

/// One cycle among the nodes that `sorted` lacks, with its first node repeated at the end.
fn find_cycle(edges: &[Vec<usize>], sorted: &[usize]) -> Vec<usize> {
    let sorted: HashSet<_> = sorted.iter().collect();
    let mut path = Vec::new();
    let mut place_in_path = HashMap::new();
    let mut next = (0..edges.len()).find(|node| !sorted.contains(node));
    while let Some(node) = next {
        path.push(node);
        if let Some(start) = place_in_path.insert(node, path.len() - 1) {
            return path.split_off(start);
        }
        next = edges[node].iter().copied().find(|target| !sorted.contains(target));
    }
    path
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::plan::fixtures::*;

    /// Pods named a, b and so on, each with one of these `depends-on` values.
    fn pods(lists: &[&str]) -> Vec<Value> {
        lists.iter().zip('a'..).map(|(list, name)| depending(&name.to_string(), list)).collect()
    }

    fn order(parent: &ParentContext, pods: &[Value]) -> Result<Order> {
        Order::new(parent, &desire(parent, pods).unwrap(), UnknownSibling::Refuse)
    }

    #[test]
    fn a_cycle_or_an_unknown_name_is_spelt_out() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        for (lists, expected) in [
            (&["", " Pod/a , Pod/ns/a,", "Pod./b"][..], ""),
            (&["Pod/a"], "has a cycle: Pod ns/a -> Pod ns/a"),
            (&["Pod/b", "Pod/d,Pod/c", "Pod/b", ""], "has a cycle: Pod ns/b -> Pod ns/c -> Pod ns/b"),
            (&["Pod/z"], "of Pod ns/a has \"Pod/z\": the hook's reply has no such child"),
            (&["", "Pod.apps/a"], "of Pod ns/b has \"Pod.apps/a\": the hook's reply has no such child"),
            (&["", "a"], "of Pod ns/b has \"a\": it is not Kind[.group]/[namespace/]name"),
        ] {
            let error = order(&parent, &pods(lists)).err();
            assert_eq!(
                error.map(|it| format!("{it:#}").replace("boathook/depends-on ", "")).unwrap_or_default(),
                expected
            );
        }
    }

    #[test]
    fn only_the_parents_own_value_that_names_no_sibling_is_dropped() {
        let spec = composite(json!({}));
        for (parents_value, childs_value, is_dropped) in [
            ("Pod/z", "Pod/z", true),
            ("Pod/y, Job/z", "Pod/y, Job/z", true),
            ("Pod/a", "Pod/a", false),
            ("Pod/a, Pod/z", "Pod/a, Pod/z", false),
            ("Pod/y", "Pod/z", false),
        ] {
            let parent = parent(&spec, json!({"metadata": {"annotations": {DEPENDS_ON: parents_value}}}));
            let desired = desire(&parent, &pods(&["", childs_value])).unwrap();
            assert_eq!(desired[1].annotations.depends_on().is_none(), is_dropped, "{parents_value} {childs_value}");
        }
    }

    #[test]
    fn a_wave_follows_all_blockers_and_ends_at_a_child_that_cannot_run_ahead() {
        let blockers = [vec![], vec![0], vec![0, 1], vec![2], vec![]];
        for (stop, last_wave, expected) in [
            (9, 9, [Some(0), Some(1), Some(2), Some(3), Some(0)]),
            (9, 2, [Some(0), Some(1), Some(2), None, Some(0)]),
            (9, 0, [Some(0), None, None, None, Some(0)]),
            (2, 9, [Some(0), Some(1), None, None, Some(0)]),
            (0, 9, [Some(0), None, None, None, Some(0)]),
        ] {
            assert_eq!(waves(&blockers, |child| child != stop, last_wave), expected, "{stop} {last_wave}");
        }
    }

    #[test]
    fn any_set_of_children_comes_down_and_in_order_unless_it_has_a_cycle() {
        let spec = composite(json!({}));
        let parent = parent(&spec, json!({}));
        let resource = &spec.children[0].resource;
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut list =
                || Vec::from_iter(('a'..='f').filter(|_| rng.u8(..6) == 0).map(|it| format!("Pod/{it}"))).join(",");
            let lists = [(); 6].map(|()| list());
            let pods = pods(&lists.each_ref().map(String::as_str));
            let has_cycle = order(&parent, &pods).is_err();
            let mut left = Vec::from_iter(pods.into_iter().map(live));
            while !left.is_empty() {
                let leaving =
                    Vec::from_iter(left.iter().map(|object| LiveChild { resource, object, is_leaving: true }));
                let free = dependents_of_leaving(&parent, &leaving).iter().position(Vec::is_empty);
                let name = format!("Pod/{}", left.remove(free.expect("nothing can go")).key().name());
                let is_needed = |pod: &Arc<Object>| LifecycleAnnotations::of(pod).dependencies().any(|it| it == name);
                assert!(has_cycle || !left.iter().any(is_needed), "{lists:?}");
            }
        }
    }
}
