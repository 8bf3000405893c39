//! How the API server is reached: the kubeconfig, the credentials that it leads to, and the open connections.
//!
//! ```text
//! kubeconfig ─▶ ClusterConfig ─▶ Authenticator ─▶ Session ─▶ HttpTransport ─▶ Api
//! ```

mod authenticator;
mod credentials;
mod exec;
mod http_transport;
mod kubeconfig;
mod pools;
mod transport;

pub use http_transport::HttpTransport;
pub use kubeconfig::ClusterConfig;
pub use pools::Pools;
pub use transport::{Body, ReplyTooLarge, Traffic, Transport, whole_body};
