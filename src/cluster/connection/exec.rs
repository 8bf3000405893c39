//! Runs a kubeconfig's credential plugin.
//!
//! kube can run one too, but only to build a whole client. It then runs the plugin three times, and never again
//! after a 401.

use std::io::{ErrorKind, IsTerminal, stdin};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::time::timeout;

use super::kubeconfig::given;

/// The limit for a plugin that has no terminal, so that one that hangs is run again. With a terminal, it may be
/// waiting for a login.
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(60);

/// The `status` of an ExecCredential.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issued {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

pub async fn run(plugin: &ExecConfig, cluster: &Cluster) -> Result<Issued> {
    let program = given(&plugin.command).context("the kubeconfig's exec has no command")?;
    let issued = async { parse(&output(program, plugin, cluster).await?) };
    issued.await.with_context(|| format!("the credential plugin {program} failed"))
}

async fn output(program: &str, plugin: &ExecConfig, cluster: &Cluster) -> Result<Vec<u8>> {
    let has_terminal = stdin().is_terminal();
    let is_interactive = has_terminal && plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let mut spec = json!({"interactive": is_interactive});
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(ExecAuthCluster::try_from(cluster)?);
    }
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    let child =
        command.kill_on_drop(true).spawn().map_err(|error| match (error.kind(), given(&plugin.install_hint)) {
            (ErrorKind::NotFound, Some(hint)) => anyhow!("it is not installed. {}", hint.trim()),
            (ErrorKind::NotFound, None) => anyhow!("it is not installed. Install it, or correct exec.command"),
            _ => error.into(),
        })?;
    let limit = if has_terminal { Duration::MAX } else { UNATTENDED_TIMEOUT };
    let output = timeout(limit, child.wait_with_output()).await.ok();
    let output = output.with_context(|| format!("it took over {limit:?}"))??;
    ensure!(output.status.success(), "it ended with {}", output.status);
    Ok(output.stdout)
}

fn parse(stdout: &[u8]) -> Result<Issued> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }
    // The parser's message quotes the output, which holds credentials.
    let reply = serde_saphyr::from_slice(stdout).ok();
    let ExecCredential { status } = reply.context("it did not print an ExecCredential with a status")?;
    let has_credentials = given(&status.token).or(given(&status.client_certificate_data)).is_some();
    ensure!(has_credentials, "it printed neither a token nor a certificate");
    Ok(status)
}
