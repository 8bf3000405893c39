//! Reads the credentials that a kubeconfig names, with client-go's order of precedence.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::exec;
use super::kubeconfig::{ClusterConfig, given};
use crate::net::{Identity, Login, Tls, Trust, secret_header};

/// How often files are read again. The kubelet and cert-manager replace theirs well before they expire.
const FILE_LIFETIME: Duration = Duration::from_secs(10);
/// A plugin's credentials are renewed this long before they expire, so that no request carries expired ones.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

/// What Boathook shows to the API server, and what it expects to be shown.
#[derive(PartialEq)]
pub struct Credentials {
    pub tls: Tls,
    pub authorization: Option<HeaderValue>,
}

impl Credentials {
    /// Returns the credentials, and after how long to read them again even if the server still takes them.
    pub async fn read(config: &ClusterConfig) -> Result<(Self, Option<Duration>)> {
        let ClusterConfig { cluster, user, .. } = config;
        let trust = match data_or_file(
            "certificate-authority",
            given(&cluster.certificate_authority_data),
            &cluster.certificate_authority,
        )? {
            _ if cluster.insecure_skip_tls_verify == Some(true) => Trust::Anyone,
            Some(pem) => Trust::Bundle(pem),
            None => Trust::System,
        };
        let certificate =
            data_or_file("client-certificate", given(&user.client_certificate_data), &user.client_certificate)?;
        let key = data_or_file("client-key", exposed(&user.client_key_data), &user.client_key)?;
        let server_name = given(&cluster.tls_server_name).map(str::to_owned);
        let tls = Tls { trust, identity: identity(certificate, key)?, server_name };
        let mut credentials = Self { tls, authorization: authorization(config)? };

        let has_none = credentials.authorization.is_none() && credentials.tls.identity.is_none();
        let Some(plugin) = user.exec.as_ref().filter(|_| has_none) else {
            return Ok((credentials, Some(FILE_LIFETIME)));
        };
        let issued = exec::run(plugin, cluster).await?;
        let bytes = |text| given(text).map(Vec::from);
        credentials.tls.identity = identity(bytes(&issued.client_certificate_data), bytes(&issued.client_key_data))?;
        credentials.authorization = given(&issued.token).map(bearer).transpose()?;
        let lifetime = issued.expiration_timestamp.map(|expiry| {
            let rest = Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
            rest.saturating_sub(EXPIRY_MARGIN).max(rest / 2)
        });
        Ok((credentials, lifetime))
    }
}

/// A `tokenFile` comes before a `token`, which is used if the file cannot be read.
fn authorization(ClusterConfig { user, .. }: &ClusterConfig) -> Result<Option<HeaderValue>> {
    let from_file = given(&user.token_file).map(|path| {
        let token = std::fs::read_to_string(path).with_context(|| format!("cannot read the tokenFile {path}"))?;
        anyhow::ensure!(!token.trim().is_empty(), "the tokenFile {path} is empty");
        Ok(token)
    });
    match (from_file, exposed(&user.token), given(&user.username)) {
        (Some(Ok(token)), ..) => bearer(&token).map(Some),
        (_, Some(token), _) => bearer(token).map(Some),
        (Some(Err(error)), ..) => Err(error),
        (None, None, Some(name)) => {
            let login = Login { user: name.into(), password: exposed(&user.password).unwrap_or_default().into() };
            secret_header(login.basic()).map(Some)
        }
        (None, None, None) => Ok(None),
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    secret_header(format!("Bearer {}", token.trim()))
}

fn identity(certificate: Option<Vec<u8>>, key: Option<Vec<u8>>) -> Result<Option<Identity>> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (Some(_), None) => bail!("the client certificate has no key"),
        (None, _) => Ok(None),
    }
}

/// The content of the kubeconfig's field `NAME-data`, or else of the file that the field `NAME` names.
fn data_or_file(name: &str, data: Option<&str>, file: &Option<String>) -> Result<Option<Vec<u8>>> {
    match (data, given(file)) {
        (Some(data), _) => {
            // Go's decoder skips line breaks, which `base64` puts in by default.
            let decoded = BASE64_STANDARD.decode(data.replace(['\n', '\r'], "")).ok();
            let problem = || format!("the kubeconfig's {name}-data is not base64: encode it, or give a file as {name}");
            decoded.with_context(problem).map(Some)
        }
        (None, Some(path)) => std::fs::read(path).with_context(|| format!("cannot read the {name} {path}")).map(Some),
        (None, None) => Ok(None),
    }
}

fn exposed(secret: &Option<SecretString>) -> Option<&str> {
    secret.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}
