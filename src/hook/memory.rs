//! Bounds the memory that hooks' replies take, for the whole process.
//!
//! A sync reserves memory before it reads a reply and before it parses one, and keeps it until it ends. What it
//! reserves is an estimate of all that the reply will cost: copies, records, request bodies and trees.
//!
//! A reservation grows while it is held, so syncs could each hold a part and wait for more for ever. So one sync at a
//! time may *overdraw*: it takes what it needs, which the limits on a single reply bound.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::object::Shape;

/// Reservations up to this size have a pool of their own, so that ordinary replies never wait behind huge ones.
const SMALL: usize = 4 << 20;
const SMALL_POOL: usize = 64 << 20;
const LARGE_POOL: usize = 128 << 20;
/// So much of a reply is read before anything is reserved. It is no more than a connection's own buffers take.
const FREE_BYTES: usize = 256 << 10;
/// For the replies that are kept between syncs under an ETag. One up to `FREE_BYTES` is not counted: it is in
/// proportion to the children that it describes.
const CACHED_POOL: usize = 64 << 20;

/// How often a reply's bytes are in memory beside the body: as children, records, requests and the server's replies.
const COPIES: usize = 5;
/// A value may become a label, or an entry of another map.
const BYTES_PER_VALUE: usize = 110;
/// A child's record, its action and the result of that.
const BYTES_PER_ITEM: usize = 2048;
/// A merge has about five trees of a child at once, and a sync merges up to 16 children at once.
const TREES_PER_CHILD: usize = 5;
const CONCURRENT_CHILDREN: usize = 16;
/// The limit on values in one reply. Real objects have one value in about 25 bytes.
const MOST_VALUES: usize = 4 << 20;
const LEAST_BYTES_PER_VALUE: usize = 16;

static POOLS: Pools = Pools::new();

struct Pools {
    small: Semaphore,
    large: Semaphore,
    overdraft: Semaphore,
    cached: Semaphore,
}

impl Pools {
    const fn new() -> Self {
        Self {
            small: Semaphore::const_new(SMALL_POOL),
            large: Semaphore::const_new(LARGE_POOL),
            overdraft: Semaphore::const_new(1),
            cached: Semaphore::const_new(CACHED_POOL),
        }
    }
}

/// The memory that one sync has reserved for its replies.
pub struct Reservation {
    pools: &'static Pools,
    bytes: usize,
    permit: Option<(Source, SemaphorePermit<'static>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Small,
    Large,
    Overdraft,
}

impl Default for Reservation {
    fn default() -> Self {
        Self { pools: &POOLS, bytes: 0, permit: None }
    }
}

impl Reservation {
    /// Waits until there is room for a body to grow from `length` to `new_length`.
    pub async fn grow_for_reading(&mut self, length: usize, new_length: usize) {
        if new_length > length.max(FREE_BYTES) {
            // The body may go on growing, and must not hold the small pool meanwhile.
            self.grow(new_length - length.max(FREE_BYTES), Source::Large).await;
        }
    }

    /// Waits until `bytes` more are reserved, from the pool `smallest` or a larger one.
    async fn grow(&mut self, bytes: usize, smallest: Source) {
        self.bytes += bytes;
        // A small reservation is given back and taken anew, so that a sync that waits holds none of the small pool.
        self.permit.take_if(|(source, _)| *source == Source::Small);
        let missing = match &self.permit {
            Some((Source::Overdraft, _)) => return,
            Some((_, held)) => self.bytes - held.num_permits(),
            None => self.bytes,
        };
        let missing = u32::try_from(missing).unwrap_or(u32::MAX);
        let Pools { small, large, overdraft, .. } = self.pools;
        let is_small = smallest == Source::Small && self.bytes <= SMALL && self.permit.is_none();
        let (source, permit) = tokio::select! {
            biased;
            permit = small.acquire_many(missing), if is_small => (Source::Small, permit),
            permit = large.acquire_many(missing), if self.bytes <= LARGE_POOL => (Source::Large, permit),
            permit = overdraft.acquire() => (Source::Overdraft, permit),
        };
        match (&mut self.permit, permit) {
            (Some((_, held)), Ok(more)) if source == Source::Large => held.merge(more),
            (held, permit) => *held = permit.ok().map(|permit| (source, permit)),
        }
    }

    /// Waits until there is room to parse `body`, and to act on it. Fails if no room would be enough.
    pub async fn grow_for_parsing(&mut self, body: &[u8]) -> Result<()> {
        let shape = Shape::of(body);
        let most_values = MOST_VALUES.max(body.len() / LEAST_BYTES_PER_VALUE);
        ensure!(shape.values <= most_values, "it has over {most_values} JSON values. Send only the fields that matter");
        let trees = shape.tree_bytes().min(shape.largest_item_tree_bytes * CONCURRENT_CHILDREN) * TREES_PER_CHILD;
        let records = shape.values * BYTES_PER_VALUE + shape.items * BYTES_PER_ITEM;
        self.grow(body.len() * COPIES + records + trees, Source::Small).await;
        Ok(())
    }
}

/// The memory of a reply that is kept between syncs. Its clones share it.
#[derive(Clone)]
pub struct CacheReservation {
    _permit: Option<Arc<SemaphorePermit<'static>>>,
}

impl CacheReservation {
    /// `None` if there is no room, in which case the reply is not kept.
    pub fn try_new(bytes: usize) -> Option<Self> {
        if bytes <= FREE_BYTES {
            return Some(Self { _permit: None });
        }
        Some(Self { _permit: Some(POOLS.cached.try_acquire_many(bytes.try_into().ok()?).ok()?.into()) })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn huge_replies_take_turns_and_small_ones_do_not_wait_for_them() {
        static OWN_POOLS: Pools = Pools::new();
        let grows =
            |reservation: &mut Reservation, bytes| reservation.grow(bytes, Source::Small).now_or_never().is_some();
        let [mut first, mut second, mut third, mut small] =
            [(); 4].map(|()| Reservation { pools: &OWN_POOLS, ..Reservation::default() });
        assert!(grows(&mut first, LARGE_POOL / 2) && grows(&mut second, LARGE_POOL / 2));
        // Each holds half of the pool and needs more. One may go on, however much it needs.
        assert!(grows(&mut first, LARGE_POOL) && grows(&mut first, LARGE_POOL * 9));
        assert!(!grows(&mut second, LARGE_POOL) && !grows(&mut third, LARGE_POOL));
        assert!(grows(&mut small, SMALL / 2) && grows(&mut small, SMALL / 2));
        drop(first);
        assert!(grows(&mut second, 0));
        assert!(grows(&mut third, 0));
    }

    #[test]
    fn large_replies_are_kept_only_while_there_is_room() {
        let first = CacheReservation::try_new(CACHED_POOL);
        let has_room = |bytes| CacheReservation::try_new(bytes).is_some();
        assert!(first.is_some() && !has_room(FREE_BYTES + 1) && has_room(FREE_BYTES));
        drop(first);
        assert!(has_room(CACHED_POOL));
    }
}
