//! Splits keys among replicas by rendezvous hashing: when one comes or goes, only its own keys move.

use sha1::{Digest, Sha1};

use super::Key;

/// The default has every key.
#[derive(Clone, Debug, Default)]
pub struct Shard {
    own: u64,
    others: Vec<u64>,
    pub name: String,
    /// The names of all, ours included.
    pub members: Vec<String>,
}

/// Replicas of different releases run side by side, so this and `score` must never change.
fn hash(text: &str) -> u64 {
    Sha1::digest(text)[..8].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The finalizer of SplitMix64, which gives no two members the same score.
fn score(member: u64, key: u64) -> u64 {
    let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)];
    let mixed = mixed.into_iter().fold(member ^ key, |it, (shift, factor)| (it ^ (it >> shift)).wrapping_mul(factor));
    mixed ^ (mixed >> 31)
}

impl Shard {
    pub fn new<'a>(own: &str, members: impl IntoIterator<Item = &'a str>) -> Self {
        let members = Vec::from_iter(members.into_iter().map(String::from));
        let others = members.iter().filter(|member| *member != own).map(|member| hash(member)).collect();
        Self { own: hash(own), others, name: own.to_owned(), members }
    }

    pub fn has(&self, key: &Key) -> bool {
        self.others.is_empty() || {
            let key = hash(key.as_str());
            self.others.iter().all(|other| score(*other, key) < score(self.own, key))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owners<'a>(members: &[&'a str]) -> Vec<&'a str> {
        let shards = Vec::from_iter(members.iter().map(|own| (*own, Shard::new(own, members.iter().copied()))));
        let owner = |key: Key| match Vec::from_iter(shards.iter().filter(|(_, shard)| shard.has(&key)))[..] {
            [(owner, _)] => *owner,
            _ => panic!("{key} does not have exactly one owner"),
        };
        (0..3000).map(|number| owner(Key::new("ns", &format!("p{number}")))).collect()
    }

    #[test]
    fn keys_are_spread_evenly_and_move_only_to_a_newcomer() {
        let (before, after) = (owners(&["a", "b"]), owners(&["a", "b", "c"]));
        assert!(before.iter().zip(&after).all(|(before, after)| before == after || *after == "c"));
        for member in ["a", "b", "c"] {
            assert!((900..1100).contains(&after.iter().filter(|owner| **owner == member).count()));
        }
    }

    #[test]
    fn the_split_is_the_same_in_every_release() {
        assert_eq!(owners(&["a", "b", "c"])[..16].concat(), "bccbbccbcacbbbaa");
    }
}
