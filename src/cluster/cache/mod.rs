//! Caches of the API server's objects, kept current by watches, as client-go's informers are.

mod error;
mod indexer;
mod reflector;
mod store;
mod subscription;

pub use error::CacheError;
pub use reflector::WatchEvent;
pub use store::Subscriber;
pub use subscription::{Subscription, Watches};
