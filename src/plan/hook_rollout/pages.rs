//! Spreads the moves of a rollout over pages, since etcd limits the size of an object.

use std::collections::{BTreeMap, HashSet};

use super::survey::Moves;
use crate::api::rollout_records::{FORMAT, Move, MovesPage};

/// With the longest names and causes, a page has about 800 kB.
const MOVES_PER_PAGE: usize = 1000;

/// Pages by their number.
pub type Pages = BTreeMap<usize, MovesPage>;

/// All moves in `pages`. If two replicas have each entered a parent, the later rollout counts.
pub fn index(pages: &Pages) -> Moves {
    let mut moves = Moves::new();
    for (uid, its_move) in pages.values().flat_map(|page| &page.moves) {
        if moves.get(uid).is_none_or(|other| other.rollout < its_move.rollout) {
            moves.insert(uid.clone(), its_move.clone());
        }
    }
    moves
}

/// The pages that change if `added` moves are entered, and those with the `removed` UIDs are taken out. A page that is
/// returned empty is to be deleted.
///
/// A parent that has a move already keeps its place, so that its baseline is never missing between two writes.
pub fn edit(pages: &Pages, added: Vec<(String, Move)>, removed: &HashSet<String>) -> Pages {
    let mut added = BTreeMap::from_iter(added);
    let mut changed = Pages::new();
    for (number, page) in pages {
        if page.moves.keys().any(|uid| added.contains_key(uid) || removed.contains(uid)) {
            let mut page = page.clone();
            page.moves.retain(|uid, its_move| match added.remove(uid) {
                Some(new_move) => {
                    *its_move = new_move;
                    true
                }
                None => !removed.contains(uid),
            });
            changed.insert(*number, page);
        }
    }
    let empty = MovesPage { format: FORMAT, moves: BTreeMap::new() };
    let mut added = added.into_iter();
    let mut number = 0;
    while added.len() > 0 {
        let page = changed.get(&number).or(pages.get(&number)).unwrap_or(&empty);
        let room = MOVES_PER_PAGE.saturating_sub(page.moves.len());
        if room > 0 {
            let mut page = page.clone();
            page.moves.extend(added.by_ref().take(room));
            changed.insert(number, page);
        }
        number += 1;
    }
    changed
}
