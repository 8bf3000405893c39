//! Sends requests to the server of an inline kubeconfig, with that kubeconfig's credentials alone, and bounds the
//! replies. It follows no redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use super::kubeconfig::InlineKubeconfig;
use crate::cluster::connection::{Body, Pools, ReplyTooLarge, Traffic, Transport, whole_body};
use crate::net::{Client, ClientOptions, Proxies, secret_header};
use crate::object::secret_values::MASK;

/// The limit on a reply, and on one event of a watch. The largest document of built-in schemas has 2 MiB.
const LARGEST_REPLY: usize = 16 << 20;
/// The limit on an error, whose message is kept and logged.
const LARGEST_ERROR: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than any watch lasts. So requests keep using the connection on which the cluster was identified.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

pub struct RemoteTransport {
    /// The server's URL, without a slash at the end.
    base: String,
    token: Option<String>,
    authorization: Option<HeaderValue>,
    client: Arc<Client>,
    pools: Pools,
}

impl RemoteTransport {
    /// Fails if a certificate, the key or the token is unusable. It opens no connection yet.
    pub fn new(config: &InlineKubeconfig) -> Result<Self> {
        let proxies = Proxies::from_environment();
        let options =
            ClientOptions { proxies, idle_timeout: IDLE_TIMEOUT, connect_timeout: CONNECT_TIMEOUT, on_event: drop };
        Ok(Self {
            base: config.server.to_string().trim_end_matches('/').to_owned(),
            token: config.token.clone(),
            authorization: config.token.as_ref().map(|token| secret_header(format!("Bearer {token}"))).transpose()?,
            client: Client::new(&config.tls, options)?.into(),
            pools: Pools::default(),
        })
    }

    /// A gateway may quote the token that it refuses, and its message would carry that into logs and Events.
    async fn without_token(&self, error: Body) -> Result<Body> {
        let body = bounded(error, LARGEST_ERROR, Traffic::Short).collect().await?.to_bytes();
        Ok(match &self.token {
            Some(token) => whole_body(String::from_utf8_lossy(&body).replace(token, MASK)),
            None => whole_body(body),
        })
    }
}

impl Transport for RemoteTransport {
    fn send(&self, mut request: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, Result<Response<Body>>> {
        Box::pin(async move {
            *request.uri_mut() = format!("{}{}", self.base, request.uri()).parse()?;
            request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
            // Watches share the connection with the other requests, so that a cluster costs one socket.
            let (head, body) =
                self.pools.send(&self.client, request.map(Full::new), Traffic::Short).await?.into_parts();
            let body = match head.status.is_success() {
                true => bounded(body, LARGEST_REPLY, traffic),
                false => self.without_token(body).await?,
            };
            Ok(Response::from_parts(head, body))
        })
    }

    fn reconnect(&self) {
        self.pools.clear();
    }

    fn fork(self: Arc<Self>) -> Arc<dyn Transport> {
        Arc::new(Self {
            base: self.base.clone(),
            token: self.token.clone(),
            authorization: self.authorization.clone(),
            client: self.client.clone(),
            pools: Pools::default(),
        })
    }
}

/// Makes `body` fail once it is over `limit` bytes. For a watch, the limit is on each line.
fn bounded(body: Body, limit: usize, traffic: Traffic) -> Body {
    let mut length = 0;
    let frames = body.into_data_stream().map(move |data| {
        let data = data?;
        length = match memchr::memrchr(b'\n', &data) {
            Some(line_end) if traffic == Traffic::Watch => data.len() - line_end,
            _ => length + data.len(),
        };
        anyhow::ensure!(length <= limit, ReplyTooLarge(limit));
        Ok(data)
    });
    StreamBody::new(frames.map_ok(Frame::data)).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    #[tokio::test]
    async fn a_reply_is_bounded_as_a_whole_and_a_watch_by_line() {
        for (traffic, chunks, fits) in [
            (Traffic::Short, &["12345", "678"][..], true),
            (Traffic::Short, &["1234\n", "678\n"], false),
            (Traffic::Watch, &["1234\n", "678\n1", "23456", "\n"], true),
            (Traffic::Watch, &["1\n234", "56789", "0"], false),
        ] {
            let frames = chunks.iter().map(|chunk| anyhow::Ok(Frame::data(Bytes::from(*chunk))));
            let body = StreamBody::new(stream::iter(Vec::from_iter(frames))).boxed_unsync();
            match bounded(body, 8, traffic).collect().await {
                Ok(read) => assert!(fits && read.to_bytes() == chunks.concat(), "{chunks:?}"),
                Err(error) => assert!(!fits && error.is::<ReplyTooLarge>(), "{chunks:?}"),
            }
        }
    }
}
