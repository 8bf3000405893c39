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
mod transport;

pub use http_transport::HttpTransport;
pub use kubeconfig::ClusterConfig;
#[cfg(any(test, feature = "sandbox"))]
pub use transport::whole_body;
pub use transport::{Body, Traffic, Transport};
