//! Finds the cluster and the user, as kubectl does.
//!
//! kube parses and merges the files. Its own loader is not used, since it fails on files and proxy variables that
//! kubectl takes.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Uri;
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};

use crate::net::{self, Proxies};

/// One context of a kubeconfig, or a Pod's ServiceAccount.
pub struct ClusterConfig {
    pub server: Uri,
    /// The default namespace.
    pub namespace: String,
    pub(super) cluster: Cluster,
    pub(super) user: AuthInfo,
    pub(super) proxies: Proxies,
}

impl ClusterConfig {
    /// Loads the kubeconfig `file`. Without one, it uses `$KUBECONFIG`, the Pod's ServiceAccount or `~/.kube/config`,
    /// in that order. Without a `context`, it uses the current one.
    pub fn load(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let files: Vec<PathBuf> = match (file, variable("KUBECONFIG")) {
            (Some(file), _) => vec![file.into()],
            (None, Some(list)) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            (None, None) if context.is_none() && variable("KUBERNETES_SERVICE_HOST").is_some() => {
                return Self::in_cluster().context("cannot use the Pod's service account");
            }
            (None, None) => vec![env::home_dir().unwrap_or_default().join(".kube/config")],
        };
        let names = Vec::from_iter(files.iter().map(|file| file.display().to_string())).join(", ");
        let config = merged(&files).and_then(|kubeconfig| Self::of_context(kubeconfig, context));
        config.with_context(|| format!("cannot use the kubeconfig {names}"))
    }

    pub fn in_cluster() -> Result<Self> {
        let config = kube::Config::incluster()?;
        let certificate_authority = config.root_cert_file.map(|path| path.display().to_string());
        Ok(Self {
            server: config.cluster_url,
            namespace: config.default_namespace,
            cluster: Cluster { certificate_authority, ..Cluster::default() },
            user: config.auth_info,
            proxies: Proxies::from_environment(),
        })
    }

    fn of_context(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Self> {
        let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
        let name = context.or(current_context.as_deref());
        let name = name.context("it has no current-context: set one with `kubectl config use-context`")?;
        let context = contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
        let context =
            context.with_context(|| format!("it has no context {name:?}: see `kubectl config get-contexts`"))?;
        let cluster = clusters.into_iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster);
        let cluster = cluster.with_context(|| format!("it has no cluster {:?}", context.cluster))?;
        let user = auth_infos.into_iter().find(|it| Some(&it.name) == context.user.as_ref());
        let mut user = user.and_then(|it| it.auth_info).unwrap_or_default();

        let server =
            given(&cluster.server).with_context(|| format!("the cluster {:?} has no server", context.cluster))?;
        let server = if server.contains("://") {
            net::parse_url(server)
        } else {
            // kubectl takes such a server for plain HTTP, and sends it no credentials.
            let has_ca = given(&cluster.certificate_authority).or(given(&cluster.certificate_authority_data)).is_some();
            ensure!(!has_ca, "the server of the cluster {:?} has no scheme: put https:// before it", context.cluster);
            user = AuthInfo::default();
            net::parse_url(&format!("http://{server}"))
        };
        let server = server.ok().filter(|server| matches!(server.scheme_str(), Some("http" | "https")));
        let server = server.with_context(|| {
            format!("the server of the cluster {:?} is not a URL such as https://host:6443", context.cluster)
        })?;
        let proxies = match given(&cluster.proxy_url) {
            Some(url) => Proxies::always(url).context("invalid proxy-url")?,
            None => Proxies::from_environment(),
        };
        let namespace = given(&context.namespace).unwrap_or("default").to_owned();
        Ok(Self { server, namespace, cluster, user, proxies })
    }

    /// Whether every request is made as another user, through the kubeconfig's `as`.
    pub fn impersonates(&self) -> bool {
        given(&self.user.impersonate).is_some()
    }
}

/// Merges the files that exist. The first to set a value wins.
fn merged(files: &[PathBuf]) -> Result<Kubeconfig> {
    let existing = Vec::from_iter(files.iter().filter(|file| file.try_exists().unwrap_or(true)));
    if existing.is_empty() {
        bail!("there is no such file. Name a kubeconfig with --kubeconfig or $KUBECONFIG");
    }
    existing.into_iter().try_fold(Kubeconfig::default(), |earlier, file| {
        let mut next = Kubeconfig::read_from(file).map_err(|error| match error {
            // The parser's message quotes the file, which holds credentials.
            KubeconfigError::Parse(cause) => {
                let place = cause.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
                anyhow!("{} is malformed{place}: check it with `kubectl config view`", file.display())
            }
            KubeconfigError::ReadConfig(cause, _) => anyhow!("cannot read {}: {cause}", file.display()),
            other => other.into(),
        })?;
        for field in [&mut next.current_context, &mut next.kind, &mut next.api_version] {
            field.take_if(|text| text.is_empty());
        }
        Ok(earlier.merge(next)?)
    })
}

/// A field's value, unless it is absent or empty. Go cannot tell those apart, and tools write both.
pub(super) fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
