//! A world's share of another cluster: a namespace there, a proxy in front of it, and the Secret that leads to it.

use std::ops::Deref;

use super::client::Client;
use super::proxy::{Proxy, Request};
use super::serve::Authority;
use super::*;

pub const CLUSTER: &str = "boathook/cluster";
pub const ABANDON: &str = "boathook/abandon-clusters";

/// It derefs to an administrator's client, in the namespace that has the world's name.
pub struct Remote {
    pub name: String,
    pub proxy: Proxy,
    pub authority: Authority,
    client: Client,
}

impl Deref for Remote {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// The child, in another cluster.
pub fn at(cluster: &str, child: Value) -> Value {
    annotated(child, json!({CLUSTER: cluster}))
}

/// An `InPlace` rule with `anyCluster`.
pub fn anywhere(resource: &str) -> Value {
    rule_with(resource, "InPlace", json!({"anyCluster": true}))
}

pub fn kubeconfig_secret(cluster: &str, kubeconfig: &Value) -> Value {
    secret(&format!("{cluster}-kubeconfig"), json!({"value": kubeconfig.to_string()}))
}

impl Remote {
    /// Creates the world's namespace on `server`. No Secret leads there yet.
    pub async fn new(world: &World, name: &str, server: &Server) -> Self {
        let client = Client::new(&server.access, &world.name);
        _ = client.try_create(&object("v1", "Namespace", &world.name, json!({}))).await;
        _ = client.try_create(&object("v1", "ServiceAccount", "default", json!({}))).await;
        let authority = Authority::generate();
        // Were a request sent without a token, the proxy would add this one, and the server would refuse it.
        let proxy = Proxy::start_with(client.with_token("none".into()), Some(authority.server(false))).await;
        Self { name: name.into(), proxy, authority, client }
    }

    /// A kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self, token: &str) -> Value {
        kubeconfig::document(kubeconfig::cluster(self.proxy.url(), self.authority.pem()), json!({"token": token}))
    }

    /// The Secret, with the token of an account that may do anything.
    pub fn secret(&self) -> Value {
        kubeconfig_secret(&self.name, &self.kubeconfig(&self.access.account_token))
    }

    /// Makes the cluster answer as a gateway does whose API server is dead, until the proxy is healed.
    pub fn go_down(&self) {
        self.proxy.inject(|_| Fault::Refuse(503));
        self.proxy.cut_watches();
    }

    /// The DELETE requests that have succeeded, such as `DELETE configmaps/a`.
    pub fn deletions(&self) -> Vec<String> {
        let is_deletion = |request: &Request| request.method == "DELETE" && (200..300).contains(&request.code);
        self.proxy.since(0).into_iter().filter(is_deletion).map(|request| request.brief()).collect()
    }
}

impl World {
    /// The cluster `east`, which has an older Kubernetes version, with its Secret.
    pub async fn east(&self) -> Remote {
        self.remote("east", server::remote()).await
    }

    /// The cluster `west`, with its Secret.
    pub async fn west(&self) -> Remote {
        self.remote("west", server::for_faults()).await
    }

    async fn remote(&self, name: &str, server: &Server) -> Remote {
        let remote = Remote::new(self, name, server).await;
        self.create(remote.secret()).await;
        remote
    }

    /// Replaces the kubeconfig in a cluster's Secret.
    pub async fn point(&self, cluster: &str, kubeconfig: &Value) {
        let secret = kubeconfig_secret(cluster, kubeconfig);
        self.patch("Secret", name(&secret), secret.clone()).await;
    }

    /// Waits until the hook's last call has exactly these `unavailableClusters`.
    pub async fn until_unavailable(&self, clusters: &[&str]) {
        eventually(&format!("the unavailable clusters are {clusters:?}"), async || {
            self.revive();
            let last = self.hook.calls().pop().ok_or("the hook has not been called")?;
            let found = &last.body["unavailableClusters"];
            (*found == json!(clusters)).then_some(()).ok_or(found.to_string())
        })
        .await;
    }

    /// `settle`, for a parent with children in `remotes`. It returns the requests to those clusters too.
    pub async fn settle_with(&self, remotes: &[&Remote]) -> Vec<String> {
        self.until_unavailable(&[]).await;
        self.settle().await;
        for remote in remotes {
            eventually("the hook has been sent the remote children as they are", async || {
                let last = self.hook.last();
                for child in last.children().filter(|child| child["metadata"]["annotations"][CLUSTER] == remote.name) {
                    let namespace = remote.within(text(&child["metadata"]["namespace"]));
                    let live = namespace.find(text(&child["kind"]), name(child)).await.unwrap_or_default();
                    if live["metadata"]["resourceVersion"] != child["metadata"]["resourceVersion"] {
                        return Err(format!("{child} is out of date"));
                    }
                }
                Ok(())
            })
            .await;
        }
        let marks = Vec::from_iter(remotes.iter().map(|remote| remote.proxy.mark()));
        let mut requests = self.settle().await;
        for (remote, mark) in remotes.iter().zip(marks) {
            requests.extend(remote.proxy.since(mark).iter().map(|it| format!("{}@{}", it.brief(), remote.name)));
        }
        requests
    }
}
