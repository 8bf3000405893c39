//! Reads a hook's certificates and passwords from the cluster, and again when they change.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use super::problem::Invalid;
use super::queue::Queue;
use crate::api::webhook::{self, CaBundle, Connection, ObjectReference};
use crate::cluster::{Cluster, Scope, Subscriber, Subscription};
use crate::hook::{Credentials, Transport};
use crate::object::{Key, Object, Resource};

/// How often a source that cannot be watched, or could not be read, is read again.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

pub struct Keyring {
    connection: Connection,
    sources: Sources,
    credentials: Credentials,
    transport: Transport,
    read_at: Instant,
    has_failed: bool,
}

struct Sources {
    cluster: Arc<Cluster>,
    alarm: Arc<Alarm>,
    watches: HashMap<(Holder, Key), Subscription>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Holder {
    Secret,
    ConfigMap,
}

struct Alarm {
    has_rung: AtomicBool,
    queue: Arc<Queue>,
}

impl Subscriber for Alarm {
    fn wants(&self, _: &Object) -> bool {
        false
    }

    fn changed(&self, _: Option<&Object>, _: Option<&Object>) {
        self.synced();
    }

    fn synced(&self) {
        self.has_rung.store(true, Ordering::SeqCst);
        self.queue.wake_stalled();
    }
}

impl Keyring {
    pub async fn open(cluster: &Arc<Cluster>, connection: &Connection, queue: &Arc<Queue>) -> Result<Self> {
        let alarm = Arc::new(Alarm { has_rung: AtomicBool::new(false), queue: queue.clone() });
        let mut sources = Sources { cluster: cluster.clone(), alarm, watches: HashMap::new() };
        let credentials = sources.credentials(connection).await?;
        let is_inline = connection.sources().next().is_none();
        let transport = Transport::new(&credentials).map_err(|it| if is_inline { Invalid(it).into() } else { it })?;
        let connection = connection.clone();
        Ok(Self { connection, sources, credentials, transport, read_at: Instant::now(), has_failed: false })
    }

    pub fn transport(&self) -> Transport {
        self.transport.clone()
    }

    /// After an error the last good credentials stay in use.
    pub async fn refresh(&mut self) -> Result<()> {
        let is_blind = self.has_failed || self.sources.watches.values().any(|watch| watch.check().is_err());
        let is_poll_due = is_blind && self.read_at.elapsed() > POLL_INTERVAL;
        if self.sources.alarm.has_rung.swap(false, Ordering::SeqCst) || is_poll_due {
            (self.read_at, self.has_failed) = (Instant::now(), true);
            let credentials = self.sources.credentials(&self.connection).await?;
            if credentials != self.credentials {
                (self.transport, self.credentials) = (Transport::new(&credentials)?, credentials);
            }
            self.has_failed = false;
        }
        Ok(())
    }
}

impl Sources {
    async fn credentials(&mut self, connection: &Connection) -> Result<Credentials> {
        let mut credentials = Credentials::default();
        if let Some(bundle) = &connection.ca_bundle {
            credentials.ca_bundle = self.ca_bundle(bundle).await.context("caBundle")?;
        }
        if let Some(tls) = &connection.client_tls {
            let keys = [or(&tls.cert_key, webhook::CERT_KEY), or(&tls.private_key_key, webhook::PRIVATE_KEY_KEY)];
            let pair = self.read(Holder::Secret, &tls.secret_ref, keys).await.context("clientTLS")?;
            credentials.identity = Some(pair.join(&b'\n'));
        }
        credentials.authorization = match (&connection.authorization, &connection.basic_auth) {
            (Some(_), Some(_)) => bail!(invalid("authorization and basicAuth exclude each other")),
            (Some(header), None) => {
                let (scheme, source) = (or(&header.scheme, webhook::AUTHORIZATION_TYPE), &header.secret_ref);
                ensure!(
                    !scheme.eq_ignore_ascii_case("basic"),
                    invalid("authorization.type cannot be Basic: use basicAuth")
                );
                let [token] =
                    self.read(Holder::Secret, &source.object, [&source.key]).await.context("authorization")?;
                Some([scheme.as_bytes(), &token].join(&b' '))
            }
            (None, Some(basic)) => {
                let keys =
                    [or(&basic.username_key, webhook::USERNAME_KEY), or(&basic.password_key, webhook::PASSWORD_KEY)];
                let pair = self.read(Holder::Secret, &basic.secret_ref, keys).await.context("basicAuth")?;
                ensure!(!pair[0].contains(&b':'), "basicAuth: the username has a colon");
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair.join(&b':'))).into())
            }
            (None, None) => None,
        };
        Ok(credentials)
    }

    async fn ca_bundle(&mut self, bundle: &CaBundle) -> Result<Option<Vec<u8>>> {
        let (holder, source) = match (&bundle.inline, &bundle.secret_ref, &bundle.config_map_ref) {
            (Some(pem), None, None) => return Ok((!pem.is_empty()).then(|| pem.clone().into())),
            (None, Some(source), None) => (Holder::Secret, source),
            (None, None, Some(source)) => (Holder::ConfigMap, source),
            _ => bail!(invalid("give exactly one of inline, secretRef and configMapRef")),
        };
        let [pem] = self.read(holder, &source.object, [or(&source.key, webhook::CA_KEY)]).await?;
        ensure!(!pem.is_empty(), "the key in {holder:?} {} is empty", source.object.name);
        Ok(Some(pem))
    }

    /// The trimmed values of `keys`.
    async fn read<const N: usize>(
        &mut self,
        holder: Holder,
        source: &ObjectReference,
        keys: [&str; N],
    ) -> Result<[Vec<u8>; N]> {
        let (kind, name) = (format!("{holder:?}"), Key::new(&source.namespace, &source.name));
        let resource = Arc::new(Resource::new("v1", &kind, &format!("{}s", kind.to_lowercase()), true));
        let object = self.cluster.api.get(&resource, &name).await?;
        let object = object.with_context(|| format!("{kind} {name} does not exist"))?;
        let watch = || self.cluster.watches.subscribe(&resource, [Scope::one(&name)], self.alarm.clone());
        self.watches.entry((holder, name.clone())).or_insert_with(watch);
        let data: BTreeMap<String, String> = object.fields()?.get("data")?;
        let mut values = keys.map(|_| Vec::new());
        for (key, value) in keys.into_iter().zip(&mut values) {
            let text = data.get(key).with_context(|| format!("{kind} {name} has no key {key:?}"))?;
            let bytes = match holder {
                Holder::Secret => BASE64_STANDARD.decode(text).map_err(|_| anyhow!("{key:?} is not base64"))?,
                Holder::ConfigMap => text.clone().into(),
            };
            *value = bytes.trim_ascii().to_vec();
        }
        Ok(values)
    }
}

fn invalid(cause: &'static str) -> Invalid {
    Invalid(anyhow!(cause))
}

fn or<'a>(setting: &'a Option<String>, default: &'a str) -> &'a str {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty()).unwrap_or(default)
}
