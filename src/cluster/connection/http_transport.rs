//! Sends requests to a real API server, with the present credentials.

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt, service_fn};

use super::authenticator::{Authenticator, Session};
use super::kubeconfig::ClusterConfig;
use super::pools::Pools;
use super::transport::{Body, Traffic, Transport};
use crate::net;

/// Completes a request with the server's URL, and with the headers for `as` and `auth-provider`. The body of its
/// response is the completed request.
type Preparer = BoxCloneSyncService<Request<Full<Bytes>>, Response<Request<Full<Bytes>>>, BoxError>;

pub struct HttpTransport {
    authenticator: Arc<Authenticator>,
    preparer: Preparer,
    pools: Pools,
}

impl HttpTransport {
    pub async fn new(config: ClusterConfig) -> Result<Self> {
        let preparer = preparer(&config)?;
        Ok(Self { authenticator: Authenticator::new(config).await?, preparer, pools: Pools::default() })
    }

    async fn send_as(&self, session: &Session, request: Request<Bytes>, traffic: Traffic) -> Result<Response<Body>> {
        let prepared = self.preparer.clone().oneshot(request.map(Full::new)).await;
        let mut request = prepared.map_err(anyhow::Error::from_boxed)?.into_body();
        if let Some(value) = &session.credentials.authorization {
            request.headers_mut().entry(AUTHORIZATION).or_insert_with(|| value.clone());
        }
        self.pools.send(&session.client, request, traffic).await
    }
}

impl Transport for HttpTransport {
    fn send(&self, request: Request<Bytes>, traffic: Traffic) -> BoxFuture<'_, Result<Response<Body>>> {
        Box::pin(async move {
            let session = self.authenticator.session();
            let reply = self.send_as(&session, request.clone(), traffic).await?;
            // The server has done nothing for a request that it could not authenticate, so even a write is repeated.
            if reply.status() == StatusCode::UNAUTHORIZED
                && let Some(renewed) = self.authenticator.replace(&session).await
            {
                return Box::pin(self.send_as(&renewed, request, traffic)).await;
            }
            Ok(reply)
        })
    }

    fn reconnect(&self) {
        self.pools.clear();
    }

    fn fork(self: Arc<Self>) -> Arc<dyn Transport> {
        let Self { authenticator, preparer, .. } = &*self;
        Arc::new(Self { authenticator: authenticator.clone(), preparer: preparer.clone(), pools: Pools::default() })
    }
}

/// kube's layers, around a service that hands the request back. Of the credentials, kube is given only an
/// `auth-provider`, whose OIDC tokens it renews by itself.
fn preparer(config: &ClusterConfig) -> Result<Preparer> {
    let ClusterConfig { server, user, .. } = config;
    let scheme = server.scheme_str().unwrap_or_default();
    let mut settings = kube::Config::new(format!("{scheme}://{}{}", net::address(server), server.path()).parse()?);
    settings.auth_info = AuthInfo { auth_provider: user.auth_provider.clone(), ..AuthInfo::default() };
    let provider = settings.auth_layer()?;
    if config.impersonates() {
        settings.auth_info = user.clone();
    }
    let layers = ServiceBuilder::new().layer(settings.base_uri_layer()).option_layer(provider);
    let hand_back = service_fn(|request| ready(Ok::<_, BoxError>(Response::new(request))));
    let service = layers.layer(settings.extra_headers_layer()?).service(hand_back);
    Ok(BoxCloneSyncService::new(service))
}
