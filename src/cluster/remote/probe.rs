//! The one request that finds out whether a cluster answers, whether it takes the credentials, and which cluster it is.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{Request, StatusCode};
use tokio::time::timeout;

use crate::api::ledger::ClusterIdentity;
use crate::cluster::connection::{Traffic, Transport};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server names the priority level of a request in this header. For `/livez` that is `exempt`, whoever asks.
/// The usual mark of a cluster is the UID of kube-system, which an account with rights in one namespace may not read.
const PRIORITY_LEVEL_HEADER: &str = "x-kubernetes-pf-prioritylevel-uid";

/// `endpoint` is the digest of the server's URL and CA.
pub async fn identify(transport: &dyn Transport, endpoint: &str) -> Result<ClusterIdentity> {
    let request = Request::get("/livez").body(Bytes::new())?;
    let reply = timeout(PROBE_TIMEOUT, transport.send(request, Traffic::Short)).await.ok();
    let reply = match reply.with_context(|| format!("its API server has not answered within {PROBE_TIMEOUT:?}"))? {
        Ok(reply) => reply,
        Err(error) => bail!("its API server cannot be reached: {}", error.root_cause()),
    };
    let status = reply.status();
    ensure!(status != StatusCode::UNAUTHORIZED, "its API server refuses the credentials in the Secret");
    // A gateway may not pass this path on. Its 403 or 404 shows that it is there, and the lists will show the rest.
    ensure!(status.is_success() || status.is_client_error(), "its API server answers {status}");
    let uid =
        reply.headers().get(PRIORITY_LEVEL_HEADER).and_then(|value| uuid::Uuid::try_parse_ascii(value.as_bytes()).ok());
    Ok(ClusterIdentity { uid: uid.map(|uid| uid.to_string()), endpoint: endpoint.to_owned() })
}
