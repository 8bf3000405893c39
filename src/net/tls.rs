//! The TLS settings of a client: whom it trusts, and the certificate that it shows.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::ClientConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_parser::parse_x509_certificate;

use super::verifier::{Roots, Verifier};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// Everything that a TLS handshake depends on. Two equal values give interchangeable connections.
#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    pub trust: Trust,
    pub identity: Option<Identity>,
    /// The name to ask for and to check, instead of the URL's host.
    pub server_name: Option<String>,
}

/// The server certificates that a client accepts.
#[derive(Clone, Default, PartialEq)]
pub enum Trust {
    /// Those under the system's roots, or under `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    #[default]
    System,
    /// Those under the certificates in this PEM text.
    Bundle(Vec<u8>),
    /// Any. Only a kubeconfig's `insecure-skip-tls-verify` asks for this.
    Anyone,
}

/// A client certificate with its chain, and its key. Both are PEM text.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Tls {
    pub(super) fn config(&self) -> Result<ClientConfig> {
        let algorithms = PROVIDER.signature_verification_algorithms;
        let verifier = match &self.trust {
            Trust::System => Verifier::System(algorithms),
            Trust::Anyone => Verifier::Skip(algorithms),
            Trust::Bundle(pem) => {
                let roots = Roots::new(certificates(pem));
                ensure!(!roots.is_empty(), "the CA bundle holds no PEM certificate");
                Verifier::Bundle(algorithms, roots)
            }
        };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(match &self.identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?))),
            None => builder.with_no_client_auth(),
        })
    }
}

impl Identity {
    /// rustls' own check that the key fits the certificate refuses X.509 version 1, which `openssl x509 -req` makes
    /// when it is given no extensions. So the keys are compared here.
    fn load(&self) -> Result<CertifiedKey> {
        let chain = certificates(&self.certificate);
        let leaf = chain.first().context("the client certificate is not in PEM")?;
        let (_, leaf) = parse_x509_certificate(leaf).context("the client certificate is malformed")?;
        // The parser's message may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&self.key);
        let key = key.map_err(|_| anyhow!("the client key is not an unencrypted private key in PEM"))?;
        let key = PROVIDER.key_provider.load_private_key(key);
        let key = key.context("the client key must be RSA of 2048 bits or more, ECDSA or Ed25519")?;
        let is_its_key = key.public_key().is_none_or(|public| *public == *leaf.public_key().raw);
        ensure!(is_its_key, "the client key does not belong to the client certificate");
        Ok(CertifiedKey::new(chain, key))
    }
}

/// The certificates in a PEM text. As in Go, whatever else it holds is skipped.
fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).filter_map(Result::ok).collect()
}
