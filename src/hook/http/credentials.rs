//! Reads a web hook's certificates and passwords from the cluster, and again when they change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use super::transport::{Credentials, Transport};
use crate::api::webhook::{self, CaBundle, Connection, ObjectReference};
use crate::cluster::{ApiError, Cluster, Scope, Subscriber, Subscription};
use crate::net::{Identity, Login, Trust};
use crate::object::{Key, Object, Resource};

/// How often a source that cannot be watched, or could not be read, is read again.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

type Result<T> = std::result::Result<T, CredentialsError>;

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    /// Only an edit of the controller mends this.
    #[error("{0}")]
    InvalidSpec(String),
    /// The controller may not read a Secret or ConfigMap that it names.
    #[error("{0}")]
    Forbidden(String),
    /// A Secret or ConfigMap is missing, or has unusable content.
    #[error("{0}")]
    Unavailable(String),
}

/// Is told what happens to a hook's credentials after the first read.
pub trait CredentialsObserver: Send + Sync {
    /// A source has changed, so calls that failed may succeed now. It is called with a cache's lock held.
    fn source_changed(&self);

    /// The credentials could not be read again. The last good ones stay in use.
    fn refresh_failed(&self, error: &CredentialsError);
}

/// The current credentials of one hook.
pub struct Keyring {
    connection: Connection,
    sources: Sources,
    credentials: Credentials,
    transport: Transport,
    read_at: Instant,
    has_failed: bool,
}

/// The Secrets and ConfigMaps that hold the credentials. Each is watched from its first read on.
struct Sources {
    cluster: Arc<Cluster>,
    notifier: Arc<ChangeNotifier>,
    watches: HashMap<(SourceKind, Key), Subscription>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum SourceKind {
    Secret,
    ConfigMap,
}

struct ChangeNotifier {
    has_changed: AtomicBool,
    observer: Arc<dyn CredentialsObserver>,
}

impl Subscriber for ChangeNotifier {
    fn wants(&self, _: &Object) -> bool {
        false
    }

    fn changed(&self, _: Option<&Object>, _: Option<&Object>) {
        self.synced();
    }

    fn synced(&self) {
        self.has_changed.store(true, Ordering::SeqCst);
        self.observer.source_changed();
    }
}

impl Keyring {
    pub async fn open(
        cluster: &Arc<Cluster>,
        connection: &Connection,
        observer: Arc<dyn CredentialsObserver>,
    ) -> Result<Self> {
        let notifier = Arc::new(ChangeNotifier { has_changed: AtomicBool::new(false), observer });
        let mut sources = Sources { cluster: cluster.clone(), notifier, watches: HashMap::new() };
        let credentials = sources.credentials(connection).await?;
        let is_all_inline = connection.sources().next().is_none();
        let transport = Transport::new(&credentials).map_err(|error| match is_all_inline {
            true => CredentialsError::InvalidSpec(format!("{error:#}")),
            false => unavailable(error),
        })?;
        let connection = connection.clone();
        Ok(Self { connection, sources, credentials, transport, read_at: Instant::now(), has_failed: false })
    }

    /// The transport with the latest credentials that could be read.
    pub(super) async fn transport(&mut self) -> Transport {
        let may_miss_changes = self.has_failed || self.sources.watches.values().any(|watch| watch.check().is_err());
        let is_poll_due = may_miss_changes && self.read_at.elapsed() > POLL_INTERVAL;
        let has_changed = self.sources.notifier.has_changed.swap(false, Ordering::SeqCst);
        if (has_changed || is_poll_due)
            && let Err(error) = Box::pin(self.refresh()).await
        {
            self.sources.notifier.observer.refresh_failed(&error);
        }
        self.transport.clone()
    }

    async fn refresh(&mut self) -> Result<()> {
        self.read_at = Instant::now();
        // Set beforehand, so that a refresh that is cancelled counts as failed.
        self.has_failed = true;
        let credentials = self.sources.credentials(&self.connection).await?;
        if credentials != self.credentials {
            self.transport = Transport::new(&credentials).map_err(unavailable)?;
            self.credentials = credentials;
        }
        self.has_failed = false;
        Ok(())
    }
}

impl Sources {
    async fn credentials(&mut self, connection: &Connection) -> Result<Credentials> {
        let mut credentials = Credentials::default();
        if let Some(bundle) = &connection.ca_bundle {
            let pem = self.ca_bundle(bundle).await.map_err(|error| error.at("caBundle"))?;
            credentials.tls.trust = pem.map_or(Trust::System, Trust::Bundle);
        }
        if let Some(tls) = &connection.client_tls {
            let keys = [or(&tls.cert_key, webhook::CERT_KEY), or(&tls.private_key_key, webhook::PRIVATE_KEY_KEY)];
            let pair = self.read(SourceKind::Secret, &tls.secret_ref, keys).await;
            let [certificate, key] = pair.map_err(|error| error.at("clientTLS"))?;
            credentials.tls.identity = Some(Identity { certificate, key });
        }
        credentials.authorization = self.authorization(connection).await?;
        Ok(credentials)
    }

    /// The value of the Authorization header.
    async fn authorization(&mut self, connection: &Connection) -> Result<Option<Vec<u8>>> {
        match (&connection.authorization, &connection.basic_auth) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(invalid("authorization and basicAuth exclude each other")),
            (Some(header), None) => {
                let scheme = or(&header.scheme, webhook::AUTHORIZATION_TYPE);
                if scheme.eq_ignore_ascii_case("basic") {
                    return Err(invalid("authorization.type cannot be Basic: use basicAuth"));
                }
                let values = self.read(SourceKind::Secret, &header.secret_ref.object, [&header.secret_ref.key]).await;
                let [token] = values.map_err(|error| error.at("authorization"))?;
                Ok(Some([scheme.as_bytes(), &token].join(&b' ')))
            }
            (None, Some(basic)) => {
                let keys =
                    [or(&basic.username_key, webhook::USERNAME_KEY), or(&basic.password_key, webhook::PASSWORD_KEY)];
                let values = self.read(SourceKind::Secret, &basic.secret_ref, keys).await;
                let [username, password] = values.map_err(|error| error.at("basicAuth"))?;
                if username.contains(&b':') {
                    return Err(unavailable("basicAuth: the username has a colon"));
                }
                Ok(Some(Login { user: username, password }.basic().into()))
            }
        }
    }

    async fn ca_bundle(&mut self, bundle: &CaBundle) -> Result<Option<Vec<u8>>> {
        let (kind, source) = match (&bundle.inline, &bundle.secret_ref, &bundle.config_map_ref) {
            (Some(pem), None, None) => return Ok((!pem.is_empty()).then(|| pem.clone().into())),
            (None, Some(source), None) => (SourceKind::Secret, source),
            (None, None, Some(source)) => (SourceKind::ConfigMap, source),
            _ => return Err(invalid("give exactly one of inline, secretRef and configMapRef")),
        };
        let [pem] = self.read(kind, &source.object, [or(&source.key, webhook::CA_KEY)]).await?;
        if pem.is_empty() {
            return Err(unavailable(format!("the key in {kind:?} {} is empty", source.object.name)));
        }
        Ok(Some(pem))
    }

    /// Reads the values of `keys` from a Secret or ConfigMap, with white space trimmed, and starts to watch it.
    async fn read<const N: usize>(
        &mut self,
        source_kind: SourceKind,
        source: &ObjectReference,
        keys: [&str; N],
    ) -> Result<[Vec<u8>; N]> {
        let kind = format!("{source_kind:?}");
        let name = Key::new(&source.namespace, &source.name);
        let resource = Arc::new(Resource::new("v1", &kind, &format!("{}s", kind.to_lowercase()), true));
        let object = self.cluster.api.get(&resource, &name).await?;
        let object = object.ok_or_else(|| unavailable(format!("{kind} {name} does not exist")))?;
        let watch = || self.cluster.watches.subscribe(&resource, [Scope::one(&name)], self.notifier.clone());
        self.watches.entry((source_kind, name.clone())).or_insert_with(watch);

        let data: BTreeMap<String, String> = object.fields().map_err(unavailable)?.get("data").map_err(unavailable)?;
        let mut values = keys.map(|_| Vec::new());
        for (key, value) in keys.into_iter().zip(&mut values) {
            let text = data.get(key).ok_or_else(|| unavailable(format!("{kind} {name} has no key {key:?}")))?;
            let bytes = match source_kind {
                SourceKind::Secret => {
                    BASE64_STANDARD.decode(text).map_err(|_| unavailable(format!("{key:?} is not base64")))?
                }
                SourceKind::ConfigMap => text.clone().into(),
            };
            *value = bytes.trim_ascii().to_vec();
        }
        Ok(values)
    }
}

impl CredentialsError {
    /// Puts the field of the spec that the error is about before its message.
    pub fn at(mut self, field: &str) -> Self {
        let (Self::InvalidSpec(message) | Self::Forbidden(message) | Self::Unavailable(message)) = &mut self;
        *message = format!("{field}: {message}");
        self
    }
}

impl From<ApiError> for CredentialsError {
    fn from(error: ApiError) -> Self {
        if error.lacks_permission() { Self::Forbidden(error.to_string()) } else { unavailable(error) }
    }
}

fn invalid(cause: &str) -> CredentialsError {
    CredentialsError::InvalidSpec(cause.into())
}

fn unavailable(cause: impl std::fmt::Display) -> CredentialsError {
    CredentialsError::Unavailable(format!("{cause:#}"))
}

/// A setting, or its default if it is absent or blank.
fn or<'a>(setting: &'a Option<String>, default: &'a str) -> &'a str {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty()).unwrap_or(default)
}
