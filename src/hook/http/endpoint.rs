//! A webhook's settings, checked and with their defaults.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use url::Url;

use crate::api::duration;
use crate::api::webhook::{Connection, Decoding, EndpointConfig, HookVersion, Webhook};
use crate::hook::seam::Dialect;
use crate::net::{self, Login};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    /// Without `user:password@`.
    pub url: Uri,
    /// The `user:password@` that the URL was written with.
    pub login: Option<Login>,
    /// The URL as it was written, but without what may be a credential.
    pub label: String,
    pub dialect: Dialect,
    pub timeout: Duration,
    /// `None` if ETags are off.
    pub etag_lifetime: Option<Duration>,
    pub connection: Connection,
}

impl Endpoint {
    pub fn new(webhook: &Webhook, version: HookVersion, configs: &[EndpointConfig]) -> Result<Self> {
        let text = match (&webhook.url, &webhook.service, &webhook.path) {
            (Some(url), ..) => url.clone(),
            (None, Some(service), Some(path)) => {
                let protocol = service.protocol.as_deref().unwrap_or("http");
                let port = service.port.unwrap_or(80);
                format!("{protocol}://{}.{}:{port}{path}", service.name, service.namespace)
            }
            _ => bail!("give either url, or service and path"),
        };
        ensure!(
            text.trim().split_once("://").is_some_and(|(scheme, _)| is_http(scheme)),
            "the URL must begin with http:// or https://"
        );
        let written = net::parse_url(&text).context("invalid URL")?;
        let url = with_server(&written, written.scheme_str().unwrap_or_default(), net::address(&written))?;
        let timeout = webhook.timeout.as_deref().map(duration::parse).transpose().context("timeout")?;
        let shared = configs.iter().find(|config| serves(&config.host, &url)).map(|config| &config.connection);
        let own = Some(&webhook.connection).filter(|own| **own != Connection::default());
        let decoding = webhook.decoding.unwrap_or(match version {
            HookVersion::V1 => Decoding::Loose,
            HookVersion::V2 => Decoding::Strict,
        });
        Ok(Self {
            label: net::without_credentials(&text),
            login: Login::of(&written),
            dialect: Dialect { version, decoding },
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT),
            etag_lifetime: webhook.etag.as_ref().filter(|etag| etag.enabled).map(|etag| {
                match etag.cache_timeout_seconds {
                    Some(seconds @ 1..) => Duration::from_secs(seconds as u64),
                    _ => Duration::MAX,
                }
            }),
            connection: own.or(shared).cloned().unwrap_or_default(),
            url,
        })
    }

    /// Sends calls to a local server instead, which needs no credentials. The path stays.
    pub fn redirected_to(self, server: &Url) -> Result<Self> {
        let server = net::parse_url(server.as_str())?;
        let url = with_server(&self.url, server.scheme_str().unwrap_or_default(), net::address(&server))?;
        Ok(Self {
            label: net::without_credentials(&url.to_string()),
            url,
            login: Login::of(&server),
            connection: Connection::default(),
            ..self
        })
    }
}

fn is_http(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// The path and query of `url` on another server.
fn with_server(url: &Uri, scheme: &str, address: &str) -> Result<Uri> {
    let path = url.path_and_query().map_or("/", |path| path.as_str());
    Ok(Uri::builder().scheme(scheme).authority(address).path_and_query(path).build()?)
}

/// Whether the `host` of an endpoint config stands for the server of `url`.
fn serves(host: &str, url: &Uri) -> bool {
    let name = url.host().unwrap_or_default();
    let port = net::port(url);
    let is_default_port = port == if net::is_https(url) { 443 } else { 80 };
    host.eq_ignore_ascii_case(&format!("{name}:{port}")) || (is_default_port && host.eq_ignore_ascii_case(name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn endpoint(webhook: Value, configs: Value) -> Result<Endpoint> {
        Endpoint::new(&from_value(webhook)?, HookVersion::V1, &from_value::<Vec<_>>(configs)?)
    }

    #[test]
    fn the_url_comes_from_url_or_from_service_and_path() {
        let service = json!({"name": "s", "namespace": "n"});
        let secure = json!({"name": "s", "namespace": "n", "protocol": "https"});
        for (webhook, label) in [
            (json!({"url": "http://a/x", "service": service, "path": "/y"}), Some("http://a/x")),
            (json!({"service": service, "path": "/y"}), Some("http://s.n:80/y")),
            (json!({"service": secure, "path": "/y"}), Some("https://s.n:80/y")),
            (json!({"url": "http://ann:hunter2@a/x"}), Some("http://ann:xxxxx@a/x")),
            (json!({"service": {"name": "s", "namespace": "1234"}, "path": "/y"}), Some("http://s.1234:80/y")),
            (json!({"url": "http://ann:hunter2@s.0x1f/a"}), Some("http://ann:xxxxx@s.0x1f/a")),
            (json!({"url": "http://hunter2@a/x@y"}), Some("http://xxxxx@a/x@y")),
            (json!({"url": "http://a/x?token=hunter2&hunter2&e="}), Some("http://a/x?token=xxxxx&xxxxx&e=xxxxx")),
            (json!({"service": service, "path": "/y?k=a@hunter2"}), Some("http://s.n:80/y?k=xxxxx")),
            (json!({"url": "http://a/b c"}), Some("http://a/b c")),
            (json!({"service": service}), None),
            (json!({"url": "a.n:80/sync"}), None),
            (json!({"url": "http://a", "timeout": "1d"}), None),
        ] {
            assert_eq!(endpoint(webhook.clone(), json!([])).ok().map(|it| it.label).as_deref(), label, "{webhook}");
        }
    }

    #[test]
    fn the_first_config_for_host_and_port_applies_unless_the_webhook_has_its_own() {
        let ca = |text: &str| json!({"inline": text});
        let configs = json!([
            {"host": "A:8443", "caBundle": ca("port")},
            {"host": "a", "caBundle": ca("default")},
            {"host": "a:443", "caBundle": ca("later")},
        ]);
        for (webhook, expected) in [
            (json!({"url": "https://a:8443"}), Some("port")),
            (json!({"url": "https://a"}), Some("default")),
            (json!({"url": "http://a:80"}), Some("default")),
            (json!({"url": "https://a:80"}), None),
            (json!({"url": "https://b.a"}), None),
            (json!({"url": "https://a", "caBundle": ca("own")}), Some("own")),
        ] {
            let bundle = endpoint(webhook.clone(), configs.clone()).unwrap().connection.ca_bundle;
            assert_eq!(bundle.and_then(|bundle| bundle.inline).as_deref(), expected, "{webhook}");
        }
    }
}
