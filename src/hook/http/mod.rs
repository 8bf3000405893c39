//! Web hooks: hooks that are reached with an HTTP POST.

mod credentials;
mod endpoint;
mod refusal;
mod transport;
mod webhook;

pub use credentials::{CredentialsError, CredentialsObserver, Keyring};
pub use endpoint::Endpoint;
pub use webhook::Webhook;
