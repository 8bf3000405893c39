//! Series that go when their controller does, so that `/metrics` does not grow with every controller there ever was.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::family::{Family, MetricConstructor};

use super::Labels;

/// The address of a family, and the labels of a series in it.
type SeriesId = (usize, Labels);

/// How many `Series` there are of each. Two versions of a controller have the same labels, and may overlap.
static OWNERS: LazyLock<Mutex<HashMap<SeriesId, usize>>> = LazyLock::new(Mutex::default);

/// One series of a family. It is removed from the family when its last owner is dropped.
pub struct Series<M> {
    metric: M,
    id: SeriesId,
    remove: Box<dyn Fn(&Labels) + Send + Sync>,
}

impl<M: Clone + Send + Sync> Series<M> {
    pub fn new<C: MetricConstructor<M> + Sync>(family: &'static Family<Labels, M, C>, labels: &Labels) -> Self {
        let id = (std::ptr::from_ref(family).addr(), labels.clone());
        let mut owners = OWNERS.lock();
        *owners.entry(id.clone()).or_default() += 1;
        Self { metric: family.get_or_create_owned(labels), id, remove: Box::new(|labels| _ = family.remove(labels)) }
    }
}

impl<M> Deref for Series<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.metric
    }
}

impl<M> Drop for Series<M> {
    fn drop(&mut self) {
        let mut owners = OWNERS.lock();
        match owners.get_mut(&self.id) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                owners.remove(&self.id);
                (self.remove)(&self.id.1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::METRICS;

    #[test]
    fn a_series_stays_until_its_last_owner_is_gone() {
        let labels = vec![("name", "two-owners".to_owned())];
        let [old, new] = [(); 2].map(|()| Series::new(&METRICS.queue_adds, &labels));
        drop(old);
        new.inc();
        assert!(METRICS.render().unwrap().contains("{name=\"two-owners\"} 1"));
        drop(new);
        assert!(!METRICS.render().unwrap().contains("two-owners"));
    }
}
