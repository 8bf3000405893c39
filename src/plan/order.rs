//! `boathook/depends-on`: which child waits for which, on the way up and on the way down.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::marks::Marks;
use super::{Desired, Family};
use crate::api::annotations::DEPENDS_ON;
use crate::object::{Key, Object, Resource};

/// A write that is put off.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// Both as `Kind namespace/name`.
    pub child: String,
    pub blocker: String,
    pub cause: String,
    pub is_deletion: bool,
}

impl Wait {
    /// Without the cause, which changes often.
    pub fn title(&self) -> String {
        format!("{}{} waits for {}", if self.is_deletion { "the removal of " } else { "" }, self.child, self.blocker)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.title(), self.cause)
    }
}

/// What each desired child depends on, by position. It is empty if none depends on any.
#[derive(Default)]
pub struct Order {
    needs: Vec<Vec<usize>>,
    /// Each child comes after what it depends on.
    sorted: Vec<usize>,
}

/// The groups and positions of the siblings with one kind and key.
struct Siblings<'a>(HashMap<(&'a str, Key), Vec<(&'a str, usize)>>);

impl<'a> Siblings<'a> {
    fn new(all: impl Iterator<Item = (&'a Resource, &'a Key)>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (position, (resource, key)) in all.enumerate() {
            index.entry((&*resource.kind, key.clone())).or_default().push((resource.group(), position));
        }
        Self(index)
    }

    /// A name without a namespace is sought in each of `namespaces`, and then at cluster scope.
    fn find(&self, reference: &str, namespaces: [&str; 2]) -> Result<usize> {
        let (kind, keys) = match reference.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, [namespaces[0], namespaces[1], ""].map(|it| Key::new(it, name)).to_vec()),
            [kind, namespace, name] => (kind, vec![Key::new(namespace, name)]),
            _ => bail!("it is not Kind[.group]/[namespace/]name"),
        };
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        for found in keys.into_iter().filter_map(|key| self.0.get(&(kind, key))) {
            match (found.iter().find(|(other, _)| *other == group.unwrap_or_default()), group, &found[..]) {
                (Some((_, position)), ..) | (None, None, [(_, position)]) => return Ok(*position),
                (None, None, _) => bail!("several groups have such a child, so write {kind}.GROUP"),
                _ => {}
            }
        }
        bail!("the hook's reply has no such child")
    }
}

/// Each node comes after those that it points to. A node in a cycle, or one that leads to a cycle, is left out.
fn sorted(edges: &[Vec<usize>]) -> Vec<usize> {
    let (mut left, mut sources) = (Vec::from_iter(edges.iter().map(Vec::len)), vec![Vec::new(); edges.len()]);
    edges.iter().enumerate().for_each(|(from, targets)| targets.iter().for_each(|to| sources[*to].push(from)));
    let (mut sorted, mut next) = (Vec::from_iter((0..edges.len()).filter(|node| left[*node] == 0)), 0);
    while let Some(&node) = sorted.get(next) {
        for &source in &sources[node] {
            left[source] -= 1;
            sorted.extend((left[source] == 0).then_some(source));
        }
        next += 1;
    }
    sorted
}

fn flags(count: usize, set: &[usize]) -> Vec<bool> {
    let mut flags = vec![false; count];
    set.iter().for_each(|index| flags[*index] = true);
    flags
}

/// A workload that depends on a sibling must stay until its Pods are gone, so that the sibling does too.
pub fn propagation(resource: &Resource, live: &Object) -> &'static str {
    let has_pods = matches!(resource.group_kind(), ("apps" | "batch", _) | ("", "ReplicationController"));
    if has_pods && Marks::of(live).has_dependencies() { "Foreground" } else { "Background" }
}

impl Family<'_> {
    pub fn order(&self, desired: &[Desired]) -> Result<Order> {
        if !desired.iter().any(|child| child.marks.has_dependencies()) {
            return Ok(Order::default());
        }
        let siblings = Siblings::new(desired.iter().map(|child| (&*child.resource, &child.key)));
        let find = |child: &Desired, reference: &str| {
            let position = siblings.find(reference, [child.key.namespace(), self.namespace()])?;
            ensure!(desired[position].is_managed, "that child is not observed, so it never counts as ready");
            Ok(position)
        };
        let needs_of = |child: &Desired| -> Result<Vec<_>> {
            let needs = child.marks.dependencies();
            needs.map(|it| find(child, it).with_context(|| format!("{DEPENDS_ON} of {child} has {it:?}"))).collect()
        };
        let needs = desired.iter().map(needs_of).collect::<Result<Vec<_>>>()?;
        let sorted = sorted(&needs);
        let is_sorted = flags(needs.len(), &sorted);
        let Some(mut node) = is_sorted.iter().position(|it| !it) else { return Ok(Order { needs, sorted }) };
        let (mut path, mut seen) = (Vec::new(), HashMap::new());
        while !seen.contains_key(&node) {
            seen.insert(node, path.len());
            path.push(desired[node].to_string());
            node = needs[node].iter().copied().find(|next| !is_sorted[*next]).unwrap_or(node);
        }
        bail!("{DEPENDS_ON} has a cycle: {} -> {}", path[seen[&node]..].join(" -> "), desired[node])
    }

    /// For each of `live` that is leaving, one that still depends on it. The live marks decide, since the hook
    /// no longer speaks of these children. Where they form a cycle, nothing in it waits.
    pub fn dependents(&self, live: &[(&Resource, &Object, bool)]) -> Vec<Option<usize>> {
        let marks = Vec::from_iter(live.iter().map(|(_, object, _)| Marks::of(object)));
        let mut dependents = vec![Vec::new(); live.len()];
        if marks.iter().any(Marks::has_dependencies) {
            let siblings = Siblings::new(live.iter().map(|(resource, object, _)| (*resource, object.key())));
            for (position, marks) in marks.iter().enumerate() {
                let namespaces = [live[position].1.key().namespace(), self.namespace()];
                let needs = marks.dependencies().filter_map(|it| siblings.find(it, namespaces).ok());
                needs.filter(|it| live[*it].2).for_each(|needed| dependents[needed].push(position));
            }
        }
        let is_sorted = flags(live.len(), &sorted(&dependents));
        dependents.into_iter().map(|all| all.into_iter().find(|dependent| is_sorted[*dependent])).collect()
    }
}

impl Order {
    pub fn is_empty(&self) -> bool {
        self.needs.is_empty()
    }

    /// For each child, whether another depends on it.
    pub fn needed(&self, count: usize) -> Vec<bool> {
        flags(count, &self.needs.concat())
    }

    /// The first dependency of a child that is not up to date and ready, and why. `lacks` has that for each child.
    pub fn blocker<'a>(&self, child: usize, lacks: &'a [Option<String>]) -> Option<(usize, &'a str)> {
        self.needs.get(child)?.iter().find_map(|needed| Some((*needed, lacks[*needed].as_deref()?)))
    }

    /// For each child, whether it waits, directly or not, for one of which `is_target` holds.
    pub fn waiting_for(&self, lacks: &[Option<String>], is_target: &[bool]) -> Vec<bool> {
        let mut waits = vec![false; is_target.len()];
        for &child in &self.sorted {
            waits[child] = self.needs[child].iter().any(|it| lacks[*it].is_some() && (is_target[*it] || waits[*it]));
        }
        waits
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::fixtures::*;
    use super::*;

    fn pods(lists: &[&str]) -> Vec<Value> {
        lists.iter().zip('a'..).map(|(list, name)| depending(&name.to_string(), list)).collect()
    }

    #[test]
    fn a_cycle_or_an_unknown_name_is_spelt_out() {
        let policy = composite(json!({}));
        let family = family(&policy, json!({}));
        for (lists, expected) in [
            (&["", " Pod/a , Pod/ns/a,", "Pod./b"][..], ""),
            (&["Pod/a"], "has a cycle: Pod ns/a -> Pod ns/a"),
            (&["Pod/b", "Pod/d,Pod/c", "Pod/b", ""], "has a cycle: Pod ns/b -> Pod ns/c -> Pod ns/b"),
            (&["Pod/z"], "of Pod ns/a has \"Pod/z\": the hook's reply has no such child"),
            (&["", "Pod.apps/a"], "of Pod ns/b has \"Pod.apps/a\": the hook's reply has no such child"),
            (&["", "a"], "of Pod ns/b has \"a\": it is not Kind[.group]/[namespace/]name"),
        ] {
            let error = family.order(&desire(&family, &pods(lists)).unwrap()).err();
            assert_eq!(
                error.map(|it| format!("{it:#}").replace("boathook/depends-on ", "")).unwrap_or_default(),
                expected
            );
        }
    }

    #[test]
    fn any_set_of_children_comes_down_and_in_order_unless_it_has_a_cycle() {
        let (policy, mut rng) = (composite(json!({})), fastrand::Rng::with_seed(3));
        let family = family(&policy, json!({}));
        for _ in 0..300 {
            let mut list =
                || Vec::from_iter(('a'..='f').filter(|_| rng.u8(..6) == 0).map(|it| format!("Pod/{it}"))).join(",");
            let lists = [(); 6].map(|()| list());
            let pods = pods(&lists.each_ref().map(String::as_str));
            let has_cycle = family.order(&desire(&family, &pods).unwrap()).is_err();
            let mut left = Vec::from_iter(
                pods.into_iter().map(|it| object(patched(it, json!({"metadata": {"namespace": "ns"}})))),
            );
            while !left.is_empty() {
                let live = Vec::from_iter(left.iter().map(|it| (&*policy.children[0].resource, &**it, true)));
                let free = family.dependents(&live).iter().position(Option::is_none).expect("nothing can go");
                let name = format!("Pod/{}", left.remove(free).key().name());
                assert!(
                    has_cycle || left.iter().all(|it| Marks::of(it).dependencies().all(|it| it != name)),
                    "{lists:?}"
                );
            }
        }
    }
}
