//! Reads a kubeconfig from a Secret. Whoever wrote it must not be able to make Boathook run a program, read a file, or
//! send a credential that the Secret does not have.
//!
//! So this shares no code with the reader of Boathook's own kubeconfig. No message here quotes the text.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::net::{self, Identity, Tls, Trust};
use crate::object::Object;

/// The key of the kubeconfig in its Secret, as in Cluster API.
const SECRET_KEY: &str = "value";

const USE_A_TOKEN: &str = "give the token of a ServiceAccount instead";
/// The fields that are refused, each with its remedy. The last ones could be ignored without harm to Boathook, but its
/// requests would then be made as another user than the kubeconfig says.
const REFUSED_IN_USERS: [(&str, &str); 11] = [
    ("exec", USE_A_TOKEN),
    ("auth-provider", USE_A_TOKEN),
    ("tokenFile", "give token instead"),
    ("client-certificate", "give client-certificate-data instead"),
    ("client-key", "give client-key-data instead"),
    ("username", USE_A_TOKEN),
    ("password", USE_A_TOKEN),
    ("as", USE_A_TOKEN),
    ("as-uid", USE_A_TOKEN),
    ("as-groups", USE_A_TOKEN),
    ("as-user-extra", USE_A_TOKEN),
];
const REFUSED_IN_CLUSTERS: [(&str, &str); 3] = [
    ("certificate-authority", "give certificate-authority-data instead"),
    ("insecure-skip-tls-verify", "give certificate-authority-data instead"),
    ("proxy-url", "set HTTPS_PROXY for Boathook instead"),
];

/// All that a client of another cluster is built from.
#[derive(Clone)]
pub struct InlineKubeconfig {
    pub(super) server: Uri,
    pub(super) tls: Tls,
    pub(super) token: Option<String>,
}

impl InlineKubeconfig {
    pub fn from_secret(secret: &Object) -> Result<Self> {
        let name = secret.key();
        let tree = secret.tree()?;
        let encoded = tree["data"][SECRET_KEY].as_str();
        let encoded =
            encoded.with_context(|| format!("the Secret {name} needs the kubeconfig under the key {SECRET_KEY}"))?;
        let config = BASE64_STANDARD.decode(encoded).map_err(Into::into).and_then(|text| Self::parse(&text));
        config.with_context(|| format!("the kubeconfig in the Secret {name} is refused"))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let config: Value = serde_saphyr::from_slice(text).map_err(|error| {
            let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
            anyhow!("it is malformed{place}: check it with `kubectl config view`")
        })?;
        ensure!(!config.is_null(), "it is empty");
        ensure!(config.is_object(), "it is no YAML object. If it was encoded in base64 twice, encode it once");
        refuse_fields(&config, "user", &REFUSED_IN_USERS)?;
        refuse_fields(&config, "cluster", &REFUSED_IN_CLUSTERS)?;

        let context = named(&config, "context", &config["current-context"]);
        let context =
            context.context("its current-context names no context: set one with `kubectl config use-context`")?;
        let cluster = named(&config, "cluster", &context["cluster"]).context("it lacks the cluster of its context")?;
        let user = named(&config, "user", &context["user"]).context("it lacks the user of its context")?;

        let identity = match (decoded(user, "client-certificate-data")?, decoded(user, "client-key-data")?) {
            (Some(certificate), Some(key)) => Some(Identity { certificate, key }),
            (None, None) => None,
            _ => bail!("client-certificate-data and client-key-data must be given together"),
        };
        let token = text_of(user, "token")?.map(str::to_owned);
        ensure!(token.is_some() || identity.is_some(), "its user has neither a token nor client-certificate-data");
        let trust = decoded(cluster, "certificate-authority-data")?.map_or(Trust::System, Trust::Bundle);
        let server_name = text_of(cluster, "tls-server-name")?.map(str::to_owned);
        Ok(Self { server: server_of(cluster)?, tls: Tls { trust, identity, server_name }, token })
    }

    /// A digest of the server's URL and CA. It is stored in ledgers, so it must never change.
    pub(super) fn endpoint_digest(&self) -> String {
        let authority = if let Trust::Bundle(pem) = &self.tls.trust { pem.trim_ascii() } else { &[] };
        digest(&[self.server.to_string().trim_end_matches('/').as_bytes(), authority])
    }

    /// Equal for two kubeconfigs whose users may share a connection.
    pub(super) fn credentials_digest(&self) -> String {
        let identity = self.tls.identity.as_ref();
        digest(&[
            self.endpoint_digest().as_bytes(),
            self.tls.server_name.as_deref().unwrap_or_default().as_bytes(),
            self.token.as_deref().unwrap_or_default().as_bytes(),
            identity.map_or(&[], |identity| &identity.certificate),
            identity.map_or(&[], |identity| &identity.key),
        ])
    }
}

fn digest(parts: &[&[u8]]) -> String {
    hex::encode(parts.iter().fold(Sha256::new(), |all, part| all.chain_update(Sha256::digest(part))).finalize())
}

/// The items of the list `users`, `clusters` or `contexts`, given its singular.
fn items<'a>(config: &'a Value, singular: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    config[format!("{singular}s")].as_array().into_iter().flatten()
}

fn named<'a>(config: &'a Value, singular: &str, name: &Value) -> Option<&'a Value> {
    items(config, singular).find(|item| item["name"] == *name).map(|item| &item[singular])
}

/// Fails on a refused field in any item, also in one that the current context does not use.
fn refuse_fields(config: &Value, singular: &str, refused: &[(&str, &str)]) -> Result<()> {
    for (index, item) in items(config, singular).enumerate() {
        for (field, remedy) in refused {
            // Tools that are written in Go store unset fields as null, false or the empty string.
            let value = &item[singular][field];
            let is_unset = value.is_null() || *value == false || *value == "";
            ensure!(is_unset, "{singular}s[{index}].{singular}.{field} is not allowed: {remedy}");
        }
    }
    Ok(())
}

fn text_of<'a>(section: &'a Value, field: &str) -> Result<Option<&'a str>> {
    match &section[field] {
        Value::Null => Ok(None),
        Value::String(text) if ["DATA+OMITTED", "REDACTED"].contains(&text.as_str()) => {
            bail!("`kubectl config view` has left out its {field}: run that with --minify --flatten")
        }
        Value::String(text) => Ok(Some(text.trim()).filter(|text| !text.is_empty())),
        _ => bail!("{field} is not a string: put it in quotes"),
    }
}

fn decoded(section: &Value, field: &str) -> Result<Option<Vec<u8>>> {
    // Go's decoder skips line breaks, which `base64` puts in by default.
    let decode = |text: &str| BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")).ok();
    text_of(section, field)?.map(|text| decode(text).with_context(|| format!("{field} is not base64"))).transpose()
}

fn server_of(cluster: &Value) -> Result<Uri> {
    let server = text_of(cluster, "server")?.and_then(|text| net::parse_url(text).ok());
    let is_plain = |server: &Uri| net::is_https(server) && server.query().is_none() && net::Login::of(server).is_none();
    server.filter(is_plain).context("its server must be a URL such as https://host:6443, without a password or a query")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kubeconfig(cluster_patch: Value, user_patch: Value) -> Value {
        let mut cluster = json!({"server": "https://east.test:6443", "certificate-authority-data": "Q0E="});
        let mut user = json!({"token": "hunter2"});
        json_patch::merge(&mut cluster, &cluster_patch);
        json_patch::merge(&mut user, &user_patch);
        json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
            "clusters": [{"name": "k", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        })
    }

    fn parse(config: &Value) -> Result<InlineKubeconfig> {
        InlineKubeconfig::parse(config.to_string().as_bytes())
    }

    #[test]
    fn a_refusal_names_the_field_and_quotes_nothing() {
        let in_cluster = |patch| kubeconfig(patch, json!({}));
        let in_user = |patch| kubeconfig(json!({}), patch);
        let mut with_unused_user = in_user(json!({}));
        with_unused_user["users"].as_array_mut().unwrap().push(json!({"name": "x", "user": {"exec": {}}}));
        let mut without_context = in_user(json!({}));
        without_context["current-context"] = "hunter2".into();
        for (config, expected) in [
            (in_user(json!({"exec": {"command": "hunter2"}})), "users[0].user.exec is not allowed"),
            (in_user(json!({"auth-provider": {"name": "hunter2"}})), "user.auth-provider is"),
            (in_user(json!({"tokenFile": "/hunter2"})), "user.tokenFile is"),
            (in_user(json!({"client-certificate": "/hunter2"})), "user.client-certificate is"),
            (in_user(json!({"client-key": "/hunter2"})), "user.client-key is"),
            (in_user(json!({"as": "hunter2"})), "user.as is"),
            (in_user(json!({"password": "hunter2"})), "user.password is"),
            (in_user(json!({"token": null})), "neither a token nor"),
            (in_user(json!({"token": ["hunter2"]})), "token is not a string"),
            (in_user(json!({"client-key-data": "Q0E="})), "must be given together"),
            (in_user(json!({"token": "REDACTED"})), "left out its token: run that with --minify --flatten"),
            (
                in_cluster(json!({"certificate-authority-data": "DATA+OMITTED"})),
                "left out its certificate-authority-data",
            ),
            (with_unused_user, "users[1].user.exec is"),
            (in_cluster(json!({"certificate-authority": "/hunter2"})), "clusters[0].cluster.certificate-authority is"),
            (in_cluster(json!({"proxy-url": "http://hunter2"})), "cluster.proxy-url is"),
            (in_cluster(json!({"insecure-skip-tls-verify": true})), "cluster.insecure-skip-tls-verify is"),
            (in_cluster(json!({"insecure-skip-tls-verify": "true"})), "cluster.insecure-skip-tls-verify is"),
            (
                in_cluster(json!({"certificate-authority-data": "-hunter2-"})),
                "certificate-authority-data is not base64",
            ),
            (in_cluster(json!({"server": "http://hunter2"})), "must be a URL such as https"),
            (in_cluster(json!({"server": "https://admin:hunter2@east.test"})), "without a password"),
            (in_cluster(json!({"server": null})), "must be a URL such as https"),
            (without_context, "current-context names no context"),
            (Value::Null, "it is empty"),
            (json!("hunter2"), "base64 twice"),
        ] {
            let message = format!("{:#}", parse(&config).err().expect(expected));
            assert!(message.contains(expected) && !message.contains("hunter2"), "{expected}: {message}");
        }
        let message = InlineKubeconfig::parse(b"users: [\n  token: 'hunter2").err().unwrap().to_string();
        assert!(message.contains("malformed at line") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn spelling_does_not_matter_but_credentials_do() {
        let clean = parse(&kubeconfig(json!({}), json!({}))).unwrap();
        let yaml = crate::api::yaml(&kubeconfig(
            json!({"server": "https://east.test:6443/", "insecure-skip-tls-verify": false, "proxy-url": ""}),
            json!({"token": "hunter2\n", "tokenFile": ""}),
        ));
        let from_windows = format!("\u{feff}{}", yaml.unwrap().replace('\n', "\r\n"));
        let respelled = InlineKubeconfig::parse(from_windows.as_bytes()).unwrap();
        assert_eq!(respelled.credentials_digest(), clean.credentials_digest());

        let rotated = parse(&kubeconfig(json!({}), json!({"token": "other"}))).unwrap();
        assert_ne!(rotated.credentials_digest(), clean.credentials_digest());
        assert_eq!(rotated.endpoint_digest(), clean.endpoint_digest());
        let other_authority = parse(&kubeconfig(json!({"certificate-authority-data": "Q0I="}), json!({}))).unwrap();
        assert_ne!(other_authority.endpoint_digest(), clean.endpoint_digest());
    }
}
