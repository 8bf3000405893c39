//! Which proxy a request goes through, by the rules of Go's `httpproxy` package.
//!
//! hyper's own matcher follows curl, which sends requests for `localhost` to the proxy and knows no `*.` in `NO_PROXY`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use http::Uri;
use ipnet::IpNet;

use super::{host, is_https, parse_url, port};

/// The proxies for each scheme, and the servers that are reached without one. The default is no proxy at all.
#[derive(Clone, Default)]
pub struct Proxies {
    http: Option<Uri>,
    https: Option<Uri>,
    exceptions: Vec<Exception>,
}

/// An entry of `NO_PROXY`. Without a port, it stands for every port.
#[derive(Clone)]
struct Exception {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone)]
enum Hosts {
    All,
    Network(IpNet),
    Name(String),
    /// The names that end in this suffix, which begins with a dot.
    Subdomains(String),
}

impl Proxies {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable =
            |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&lookup).find(|it| !it.is_empty());
        // Go too ignores a variable that is no URL.
        let proxy = |name| {
            let text = variable(name)?;
            parse_url(&if text.contains("://") { text } else { format!("http://{text}") }).ok()
        };
        let no_proxy = variable("NO_PROXY").unwrap_or_default().to_lowercase();
        let entries = no_proxy.split(',').map(str::trim).chain(["127.0.0.0/8", "::1"]);
        let mut exceptions = Vec::from_iter(entries.flat_map(Exception::parse));
        exceptions.push(Exception { hosts: Hosts::Name("localhost".into()), port: None });
        Self { http: proxy("HTTP_PROXY"), https: proxy("HTTPS_PROXY"), exceptions }
    }

    /// One proxy for every request, as with a kubeconfig's `proxy-url`. Neither `NO_PROXY` nor loopback is exempt.
    pub fn always(url: &str) -> Result<Self> {
        let proxy = parse_url(url)?;
        let is_known = matches!(proxy.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
        ensure!(is_known, "it must begin with http://, https:// or socks5://");
        Ok(Self { http: Some(proxy.clone()), https: Some(proxy), exceptions: Vec::new() })
    }

    pub(super) fn for_target(&self, target: &Uri) -> Option<&Uri> {
        let proxy = if is_https(target) { &self.https } else { &self.http }.as_ref()?;
        let name = host(target).to_lowercase();
        let address = name.parse::<IpAddr>().ok().map(|address| address.to_canonical());
        let is_exempt = |exception: &Exception| {
            let has_host = match (&exception.hosts, address) {
                (Hosts::All, _) => true,
                (Hosts::Network(network), Some(address)) => network.contains(&address),
                (Hosts::Name(exempt), None) => name == *exempt,
                (Hosts::Subdomains(suffix), None) => name.ends_with(suffix),
                _ => false,
            };
            has_host && exception.port.is_none_or(|exempt| exempt == port(target))
        };
        (!self.exceptions.iter().any(is_exempt)).then_some(proxy)
    }
}

impl Exception {
    /// What one entry exempts. A plain name stands for itself and its subdomains, and an empty entry for nothing.
    fn parse(entry: &str) -> Vec<Self> {
        let (name, port) = match entry.rsplit_once(':') {
            Some((name, port)) if !name.contains(':') || name.ends_with(']') => match port.parse() {
                Ok(port) => (name.trim_matches(['[', ']']), Some(port)),
                Err(_) => return Vec::new(),
            },
            _ => (entry, None),
        };
        let network = name.parse().ok().or_else(|| name.parse::<IpAddr>().ok().map(IpNet::from));
        let hosts = match (name, network) {
            ("", _) => Vec::new(),
            ("*", _) => vec![Hosts::All],
            (_, Some(network)) => vec![Hosts::Network(network)],
            _ => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                Some(domain) => vec![Hosts::Subdomains(format!(".{domain}"))],
                None => vec![Hosts::Name(name.into()), Hosts::Subdomains(format!(".{name}"))],
            },
        };
        hosts.into_iter().map(|hosts| Self { hosts, port }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(target: &str, variables: &[(&str, &str)]) -> Option<String> {
        let lookup = |name: &str| variables.iter().find(|(other, _)| *other == name).map(|(_, it)| it.to_string());
        Proxies::from_variables(lookup).for_target(&parse_url(target).unwrap()).map(Uri::to_string)
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, target, is_proxied) in [
            ("", "http://hook.ns", true),
            ("", "http://localhost:8080", false),
            ("", "http://127.1.2.3", false),
            ("", "http://[::1]:80", false),
            ("", "http://a.localhost", true),
            ("*", "http://hook.ns", false),
            ("a, *", "http://10.0.0.1", false),
            ("*.cluster.local", "http://hook.ns.svc.cluster.local", false),
            ("*.cluster.local", "http://cluster.local", true),
            (".ns", "http://hook.ns", false),
            ("NS", "http://Hook.ns", false),
            ("ns", "http://ns", false),
            ("ns", "http://hook.dns", true),
            ("a,,hook.ns ,", "http://hook.ns", false),
            ("hook.ns:80", "http://hook.ns", false),
            ("hook.ns:80", "http://hook.ns:81", true),
            ("1234", "http://hook.1234", false),
            ("10.96.0.0/12", "http://10.100.0.1", false),
            ("10.96.0.0/12", "http://10.0.0.1", true),
            ("10.0.0.1:81", "http://10.0.0.1", true),
            (".0.1", "http://10.0.0.1", true),
            ("fd00::/8", "http://[fd00::1]", false),
            ("fd00::1", "http://[fd00::1]", false),
            ("[fd00::1]:81", "http://[fd00::1]:81", false),
            ("http://hook.ns", "http://hook.ns", true),
        ] {
            let proxy = proxy_for(target, &[("HTTP_PROXY", "proxy:3128"), ("no_proxy", no_proxy)]);
            assert_eq!(proxy.as_deref(), is_proxied.then_some("http://proxy:3128/"), "{no_proxy:?} {target}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable_and_upper_case_comes_first() {
        for (variables, target, expected) in [
            (&[("HTTP_PROXY", "a")][..], "https://x", None),
            (&[("HTTPS_PROXY", "a")], "http://x", None),
            (&[("ALL_PROXY", "a")], "http://x", None),
            (&[("https_proxy", "b"), ("HTTPS_PROXY", "a")], "https://x", Some("http://a/")),
            (&[("https_proxy", "socks5://b:1"), ("HTTPS_PROXY", "")], "https://x", Some("socks5://b:1/")),
        ] {
            assert_eq!(proxy_for(target, variables).as_deref(), expected, "{variables:?}");
        }
    }
}
