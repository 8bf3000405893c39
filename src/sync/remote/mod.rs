//! The targets in other clusters.
//!
//! ```text
//! controller: Shared ──┬─ SecretWatch   one for each kubeconfig Secret
//!                      └─ Subscription  one for each session, kind and namespace
//! parent:     Links ─── Link ─── View   the session and caches that the parent uses in one cluster
//! ```
//!
//! A parent's links last from one sync to the next, and hold all that they use. So a watch or a connection ends when the
//! last parent drops it. Every wait for another cluster goes through a `Link`, and `patience` bounds it.

mod credentials;
mod link;
mod links;
mod need;
mod patience;
mod shared;
mod view;

pub use link::{Access, Link};
pub use links::{Links, Remotes, Waker};
pub use need::Need;
pub use shared::{ClustersInMemory, RemoteListeners, Shared};
pub use view::View;
