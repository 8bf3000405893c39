//! A small HTTP server on loopback, with or without TLS.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

pub type Response = http::Response<UnsyncBoxBody<Bytes, anyhow::Error>>;

pub struct Listener {
    pub url: String,
    _task: AbortOnDropHandle<()>,
}

/// An error from `handle` closes the connection without a reply.
pub async fn serve<F>(
    tls: Option<ServerConfig>,
    handle: impl Fn(http::Request<Bytes>) -> F + Send + Sync + 'static,
) -> Listener
where
    F: Future<Output = anyhow::Result<Response>> + Send,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
    let (tls, handle) = (tls.map(|config| TlsAcceptor::from(Arc::new(config))), Arc::new(handle));
    let task = tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, handle) = (tls.clone(), handle.clone());
            while connections.try_join_next().is_some() {}
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(stream).await?),
                    None => Either::Right(stream),
                };
                let service = hyper::service::service_fn(|request: http::Request<hyper::body::Incoming>| async {
                    let (head, body) = request.into_parts();
                    handle(http::Request::from_parts(head, body.collect().await?.to_bytes())).await
                });
                anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?)
            });
        }
    });
    Listener { url, _task: AbortOnDropHandle::new(task) }
}

pub fn respond(code: u16, headers: &[(&str, String)], body: impl Into<Bytes>) -> Response {
    let head =
        headers.iter().fold(http::Response::builder().status(code), |head, (name, value)| head.header(*name, value));
    head.body(Full::new(body.into()).map_err(|never: Infallible| match never {}).boxed_unsync()).unwrap()
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    pub fn server(&self, demands_a_certificate: bool) -> ServerConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
        let clients = match demands_a_certificate {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let builder = builder.with_client_cert_verifier(clients);
        let (certificate, key) = self.issue();
        builder.with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap()).unwrap()
    }
}
