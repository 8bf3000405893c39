//! Where a hook is, and how to connect to it.

use schemars::JsonSchema;
use serde::Deserialize;

use super::script::Script;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Hook {
    #[serde(default)]
    #[schemars(extend("default" = "v1"))]
    pub version: HookVersion,
    pub webhook: Option<Webhook>,
    pub script: Option<Script>,
}

impl Hook {
    /// Whether there is anything to call. A hook with neither `webhook` nor `script` counts as absent.
    pub fn is_given(&self) -> bool {
        self.webhook.is_some() || self.script.is_some()
    }
}

/// The protocol version. In v2, every namespaced object is keyed as `namespace/name`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum HookVersion {
    #[default]
    V1,
    V2,
}

/// An HTTP endpoint: give `url`, or `service` and `path`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// The full URL. It overrides `service` and `path`.
    pub url: Option<String>,
    pub service: Option<ServiceReference>,
    /// The path on `service`, with its leading slash.
    pub path: Option<String>,
    /// The limit on one call, from connecting to the last byte, such as `30s`. The default is 10s.
    #[schemars(extend("format" = "duration"))]
    pub timeout: Option<String>,
    pub etag: Option<EtagConfig>,
    #[serde(rename = "responseUnMarshallMode")]
    pub decoding: Option<Decoding>,
    #[serde(flatten)]
    pub connection: Connection,
}

/// Whether a reply may have unknown or repeated keys. The default is loose in v1 and strict in v2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decoding {
    Loose,
    Strict,
}

/// The Service in front of the hook.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ServiceReference {
    pub name: String,
    pub namespace: String,
    /// The default is 80, for https too.
    pub port: Option<i32>,
    /// `http`, the default, or `https`.
    pub protocol: Option<String>,
}

/// Lets the hook answer 304 instead of repeating its last reply.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtagConfig {
    #[serde(default)]
    pub enabled: bool,
    /// How long a reply is remembered. The default is for as long as its parent exists.
    pub cache_timeout_seconds: Option<i32>,
    /// Accepted for compatibility. An expired reply is dropped at its parent's next sync.
    pub cache_cleanup_seconds: Option<i32>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct EndpointConfig {
    /// `host` or `host:port`, as in the hook's URL. Without a port it matches the scheme's default port only.
    pub host: String,
    #[serde(flatten)]
    pub connection: Connection,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connection {
    pub ca_bundle: Option<CaBundle>,
    #[serde(rename = "clientTLS")]
    pub client_tls: Option<ClientTls>,
    pub authorization: Option<Authorization>,
    pub basic_auth: Option<BasicAuth>,
}

impl Connection {
    /// The Secrets and ConfigMaps that the connection names, each with the plural of its kind.
    pub fn sources(&self) -> impl Iterator<Item = (&'static str, &ObjectReference)> {
        let bundle = self.ca_bundle.as_ref();
        let secrets = [
            bundle.and_then(|bundle| bundle.secret_ref.as_ref()).map(|source| &source.object),
            self.client_tls.as_ref().map(|tls| &tls.secret_ref),
            self.authorization.as_ref().map(|header| &header.secret_ref.object),
            self.basic_auth.as_ref().map(|basic| &basic.secret_ref),
        ];
        let config_map =
            bundle.and_then(|bundle| bundle.config_map_ref.as_ref()).map(|source| ("configmaps", &source.object));
        secrets.into_iter().flatten().map(|secret| ("secrets", secret)).chain(config_map)
    }
}

/// PEM certificates to trust instead of the system's. Give exactly one source.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaBundle {
    pub inline: Option<String>,
    pub secret_ref: Option<CaReference>,
    pub config_map_ref: Option<CaReference>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct CaReference {
    #[serde(flatten)]
    pub object: ObjectReference,
    #[schemars(extend("default" = CA_KEY))]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
pub struct ObjectReference {
    pub name: String,
    pub namespace: String,
}

/// A client certificate and its key, in PEM.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientTls {
    pub secret_ref: ObjectReference,
    #[schemars(extend("default" = CERT_KEY))]
    pub cert_key: Option<String>,
    #[schemars(extend("default" = PRIVATE_KEY_KEY))]
    pub private_key_key: Option<String>,
}

/// An Authorization header of the form `<type> <value>`. Not together with `basicAuth`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Authorization {
    #[serde(rename = "type")]
    #[schemars(extend("default" = AUTHORIZATION_TYPE))]
    pub scheme: Option<String>,
    pub secret_ref: KeyReference,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct KeyReference {
    #[serde(flatten)]
    pub object: ObjectReference,
    pub key: String,
}

/// HTTP Basic authentication. Not together with `authorization`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BasicAuth {
    pub secret_ref: ObjectReference,
    #[schemars(extend("default" = USERNAME_KEY))]
    pub username_key: Option<String>,
    #[schemars(extend("default" = PASSWORD_KEY))]
    pub password_key: Option<String>,
}

pub const CA_KEY: &str = "ca.crt";
pub const CERT_KEY: &str = "tls.crt";
pub const PRIVATE_KEY_KEY: &str = "tls.key";
pub const AUTHORIZATION_TYPE: &str = "Bearer";
pub const USERNAME_KEY: &str = "username";
pub const PASSWORD_KEY: &str = "password";
