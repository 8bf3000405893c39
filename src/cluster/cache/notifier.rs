//! A subscriber for those who need to know only that something has changed.

use std::sync::Arc;

use tokio::sync::Notify;

use super::Subscriber;
use crate::object::Object;

pub struct ChangeNotifier {
    wants: Box<dyn Fn(&Object) -> bool + Send + Sync>,
    changed: Notify,
}

impl ChangeNotifier {
    /// The cache keeps the bodies of the objects for which `wants` holds.
    pub fn new(wants: impl Fn(&Object) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { wants: Box::new(wants), changed: Notify::new() })
    }

    pub fn notify(&self) {
        self.changed.notify_one();
    }

    /// Returns once an object has changed, or a list has completed, since the last call returned. Only one task may
    /// wait.
    pub async fn next(&self) {
        self.changed.notified().await;
    }
}

impl Subscriber for ChangeNotifier {
    fn wants(&self, object: &Object) -> bool {
        (self.wants)(object)
    }

    fn changed(&self, _: Option<&Object>, _: Option<&Object>) {
        self.notify();
    }

    fn synced(&self) {
        self.notify();
    }
}
