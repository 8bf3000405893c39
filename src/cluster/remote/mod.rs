//! Other clusters, which are reached with kubeconfigs from Secrets. Neither a kubeconfig nor its server is trusted.
//!
//! ```text
//! Secret ─▶ InlineKubeconfig ─▶ Connection ─▶ Session ─▶ Api, discovery, schemas, watches
//!           refuses what        probes while  lasts while the
//!           runs or reads       it is down    same cluster answers
//! ```
//!
//! While a connection is down it has no session, and so no cache that could pass for empty. Only its probe is sent.

mod connection;
mod gate;
mod kubeconfig;
mod probe;
mod session;
mod transport;

pub use connection::{Connection, Connections, Health};
pub use kubeconfig::InlineKubeconfig;
pub use session::Session;
