//! Spreads the streams to one API server over as few connections as will do.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;

use super::transport::{Body, Traffic};
use crate::net::Client;

/// The API server allows 100 streams on an HTTP/2 connection, and hyper would queue the rest behind them. This
/// leaves room for streams that the server has not yet seen to end.
const STREAMS_PER_CONNECTION: usize = 80;

#[derive(Default)]
pub struct Pools(Mutex<Option<Forks>>);

/// The connections that were opened with one set of TLS settings.
struct Forks {
    /// The client that the others were forked from.
    origin: Arc<Client>,
    /// Each client has one connection under HTTP/2. Every stream that is open on it holds a reference.
    clients: Vec<(Traffic, Arc<Client>)>,
}

impl Pools {
    /// Sends a request over a connection that has the TLS settings of `origin`.
    pub async fn send(
        &self,
        origin: &Arc<Client>,
        request: Request<Full<Bytes>>,
        traffic: Traffic,
    ) -> Result<Response<Body>> {
        let client = self.client(origin, traffic);
        let reply = client.send(request).await?;
        // The body holds the client, so that the stream counts for as long as it is open.
        let convert = move |error| {
            let _stream = &client;
            anyhow::Error::from(error)
        };
        Ok(reply.map(|body| body.map_err(convert).boxed_unsync()))
    }

    /// Makes later requests open new connections.
    pub fn clear(&self) {
        *self.0.lock() = None;
    }

    /// A client with room for one more stream. After a change of certificate, it is one with new connections.
    fn client(&self, origin: &Arc<Client>, traffic: Traffic) -> Arc<Client> {
        let mut forks = self.0.lock();
        forks.take_if(|forks| !Arc::ptr_eq(&forks.origin, origin));
        let Forks { clients, .. } = forks.get_or_insert_with(|| Forks { origin: origin.clone(), clients: Vec::new() });
        let has_room = |client| Arc::strong_count(client) <= STREAMS_PER_CONNECTION;
        if let Some((_, client)) = clients.iter().find(|(other, client)| *other == traffic && has_room(client)) {
            return client.clone();
        }
        let client = Arc::new(origin.fork());
        clients.push((traffic, client.clone()));
        client
    }
}
