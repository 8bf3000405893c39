//! Time as Kubernetes objects hold it.

use k8s_openapi::jiff::Timestamp;

/// The present as a `metav1.Time`: RFC 3339, in whole seconds.
pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
