//! One step of a rolling update: which children move to the latest revision in this sync.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde_json::{Value, json};

use super::gate;
use super::revision::{ClaimedName, Revisions, claimed_name};
use crate::plan::child::{Child, ChildState, Diff};
use crate::plan::dependencies::Order;
use crate::plan::parent::ParentContext;

/// A child whose kind has a rolling update method.
#[derive(Clone, Copy)]
pub struct Rolling<'a> {
    pub name: ClaimedName<'a>,
    /// The child's position in the latest reply.
    pub position: usize,
    pub child: &'a Child<'a>,
}

pub struct Step<'a> {
    pub by_name: HashMap<ClaimedName<'a>, Rolling<'a>>,
    /// The children that the latest revision claims from now on, and did not claim before.
    pub moved: Vec<Rolling<'a>>,
    /// The children that stay at an older revision.
    pub staying: Vec<Rolling<'a>>,
    /// The parent's `Updated` condition.
    pub condition: Value,
}

impl Step<'_> {
    /// The positions in the reply of the children that keep their older form.
    pub fn held_back(&self) -> HashSet<usize> {
        self.staying.iter().filter(|it| it.child.older.is_some()).map(|it| it.position).collect()
    }
}

impl<'a> Rolling<'a> {
    fn group_kind(&self) -> (&'a str, &'a str) {
        (self.name.0, self.name.1)
    }
}

impl fmt::Display for Rolling<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, kind, name) = self.name;
        write!(f, "{kind} {name}")
    }
}

/// How many more children of each kind may become unavailable.
struct Budget<'a>(HashMap<(&'a str, &'a str), usize>);

impl<'a> Budget<'a> {
    fn new(rolling: &[Rolling<'a>]) -> Self {
        let mut kinds = HashMap::new();
        for child in rolling {
            let limit = child.child.latest.desired.kind.as_ref().map(|kind| kind.max_unavailable).unwrap_or_default();
            kinds.entry(child.group_kind()).or_insert((limit, 0)).1 += 1;
        }
        Self(kinds.into_iter().map(|(kind, (limit, children))| (kind, limit.of(children))).collect())
    }

    /// Counts `child` as unavailable, and returns how many more of its kind may be.
    fn spend_on(&mut self, child: &Rolling<'a>) -> usize {
        let left = self.0.entry(child.group_kind()).or_default();
        *left = left.saturating_sub(1);
        *left
    }
}

/// A child that is new, or that is the same at the latest revision, moves for free. The others move in turn, until
/// some kind has `maxUnavailable` children at the latest revision that do not pass the gate. Dependencies go first.
pub fn step<'a>(parent: &ParentContext, revisions: &Revisions, order: &Order, children: &'a [Child<'a>]) -> Step<'a> {
    let rolling = Vec::from_iter(children.iter().enumerate().filter_map(|(position, child)| {
        Some(Rolling { name: claimed_name(parent, child.latest.desired)?, position, child })
    }));
    let by_name: HashMap<_, _> = rolling.iter().map(|child| (child.name, *child)).collect();
    let mut budget = Budget::new(&rolling);
    let (mut moved, mut staying): (Vec<_>, Vec<_>) = (rolling.into_iter())
        .filter(|rolling| rolling.child.revision != Some(&revisions.latest.key))
        .partition(|rolling| rolling.child.revision.is_none() || rolling.child.latest.state.is_up_to_date());

    let not_ready_reason = |position: usize| children[position].latest.blocks_dependents();
    let blocker = |child: &Rolling| order.blocker(child.position, not_ready_reason);
    let unmoved: HashSet<_> = staying.iter().map(|child| child.position).collect();
    let waits_for_unmoved = order.waiting_for(&unmoved, |position| not_ready_reason(position).is_none());
    let unblocked = staying.iter().position(|child| blocker(child).is_none());
    let Some(next) = unblocked.or_else(|| staying.iter().position(|it| !waits_for_unmoved.contains(&it.position)))
    else {
        let message = format!("latest ControllerRevision: {}", revisions.latest.key.name());
        return Step { by_name, moved, staying, condition: condition("True", "OnLatestRevision", message) };
    };

    let obstacle = |rolling: &Rolling| match &rolling.child.latest.state {
        // Its own write waits for an unmoved child, so it must not hold up that child's turn.
        ChildState::Missing | ChildState::Observed(_, Diff::Differs(_) | Diff::Outdated)
            if waits_for_unmoved.contains(&rolling.position) =>
        {
            None
        }
        state => gate::obstacle(rolling, rolling.child.latest.desired.kind.as_ref()?, state),
    };
    let updated = revisions.latest.claimed_names().filter_map(|name| by_name.get(&name).copied());
    let mut at_latest = updated.chain(moved.iter().copied());
    let gate = at_latest.find_map(|child| obstacle(&child).filter(|_| budget.spend_on(&child) == 0));
    let dependency = || {
        let (position, cause) = blocker(&staying[next])?;
        Some(format!("child {} waits for {}: {cause}", staying[next], children[position].latest.desired))
    };
    let condition = match gate.or_else(dependency) {
        Some(cause) => condition("False", "RolloutWaiting", cause),
        None => {
            let mut message = format!("updating {}", staying[next]);
            let moved_for_free = moved.len();
            let mut has_room = true;
            moved.extend(staying.extract_if(.., |child| {
                let moves = has_room && blocker(child).is_none();
                if moves {
                    has_room = budget.spend_on(child) > 0;
                }
                moves
            }));
            if moved.len() > moved_for_free + 1 {
                message += &format!(" and {} more", moved.len() - moved_for_free - 1);
            }
            condition("False", "RolloutProgressing", message)
        }
    };
    Step { by_name, moved, staying, condition }
}

fn condition(status: &str, reason: &str, message: String) -> Value {
    json!({"type": "Updated", "status": status, "reason": reason, "message": message})
}
