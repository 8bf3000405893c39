//! Kubeconfigs and credential plugins that tests write for themselves.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::World;

/// A kubeconfig whose only context is `test`.
pub fn document(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    })
}

pub fn cluster(server: &str, ca: impl AsRef<[u8]>) -> Value {
    json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca)})
}

/// Replaces a file in one step, so that no reader sees half of it.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::write(path.with_extension("new"), content).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

/// Sets the `status` that `plugin` prints from now on.
pub fn issue(dir: &Path, status: Value) {
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    replace_file(&dir.join("issued"), credential.to_string());
}

/// A kubeconfig's `user` with a credential plugin. It prints what `issue` has set, and adds a line to `runs`.
pub fn plugin(dir: &Path) -> Value {
    let arguments = json!(["-c", r#"echo >> "$0/runs"; exec /bin/cat "$0/issued""#, dir]);
    let version = "client.authentication.k8s.io/v1";
    json!({"exec": {"apiVersion": version, "command": "/bin/sh", "args": arguments, "interactiveMode": "Never"}})
}

impl World {
    /// Starts the program with a kubeconfig of its own in `dir`, instead of one for the world's proxy.
    pub fn start_with_kubeconfig(&self, dir: &Path, cluster: Value, user: Value, flags: &[&str]) {
        let file = dir.join("kubeconfig");
        fs::write(&file, document(cluster, user).to_string()).unwrap();
        self.start(&[&[&*format!("--kubeconfig={}", file.display())], flags].concat());
    }

    /// Starts the program as the tests' ServiceAccount, against the API server itself or a relay to it at `url`.
    pub fn start_without_proxy(&self, dir: &Path, url: &str, flags: &[&str]) {
        let user = json!({"token": self.access.account_token});
        self.start_with_kubeconfig(dir, cluster(url, &self.access.ca), user, flags);
    }

    /// Edits `p` so that it wants a ConfigMap of this name, and waits for that.
    pub async fn assert_syncs(&self, child: &str) {
        self.edit(json!({"children": [super::config_map(child, json!({}))]})).await;
        self.until_exists("ConfigMap", child).await;
    }
}
