//! Certificates as `openssl` makes them, and a server that takes them as Go's and OpenSSL's do.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, SigningKey};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use x509_parser::parse_x509_certificate;

/// A self-signed certificate with its key.
pub struct SelfSigned {
    pub der: Vec<u8>,
    pub key: KeyPair,
}

impl SelfSigned {
    /// Marked as a CA, as by `openssl req -x509`.
    pub fn new(name: &str, edit: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut parameters);
        let key = KeyPair::generate().unwrap();
        Self { der: parameters.self_signed(&key).unwrap().der().to_vec(), key }
    }

    /// In X.509 version 1, as by `openssl x509 -req`. rcgen cannot make that, so the version and the extensions are
    /// cut out of one of its certificates, and the rest is signed again.
    pub fn version_1() -> Self {
        const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
        let Self { der, key } = Self::new("client", |_| {});
        let (_, parsed) = parse_x509_certificate(&der).unwrap();
        let end_of = |part: &[u8]| memchr::memmem::find(&der, part).unwrap() + part.len();
        let signed = tagged(0x30, &der[end_of(VERSION_3)..end_of(parsed.public_key().raw)]);
        let signature = tagged(3, &[&[0][..], &key.sign(&signed).unwrap()].concat());
        // The name of the signature's algorithm follows what is signed, and its second byte is its length.
        let rest = &der[end_of(parsed.tbs_certificate.as_ref())..];
        let algorithm = &rest[..2 + usize::from(rest[1])];
        let der = tagged(0x30, &[&signed, algorithm, &signature].concat());
        assert_eq!(parse_x509_certificate(&der).unwrap().1.version().0, 0);
        Self { der, key }
    }

    pub fn pem(&self) -> String {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(&self.der))
    }

    /// A server that shows this certificate, and that demands one of its clients if it is given `clients`.
    pub fn server(&self, clients: Option<Arc<SeenClients>>) -> ServerConfig {
        let builder = ServerConfig::builder_with_provider(provider().into());
        let builder = builder.with_protocol_versions(&[&rustls::version::TLS13]).unwrap();
        let builder = match clients {
            Some(clients) => builder.with_client_cert_verifier(clients),
            None => builder.with_no_client_auth(),
        };
        builder.with_single_cert(vec![self.der.clone().into()], self.key.serialize_der().try_into().unwrap()).unwrap()
    }
}

/// A DER value.
fn tagged(tag: u8, content: &[u8]) -> Vec<u8> {
    let header = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![tag, short],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, content].concat()
}

fn provider() -> CryptoProvider {
    aws_lc_rs::default_provider()
}

/// Accepts any client certificate whose key the client proves to have, and keeps it.
#[derive(Debug, Default)]
pub struct SeenClients(Mutex<Vec<Vec<u8>>>);

impl SeenClients {
    pub fn has(&self, certificate: &SelfSigned) -> bool {
        self.0.lock().contains(&certificate.der)
    }
}

impl ClientCertVerifier for SeenClients {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("the server speaks only TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse_x509_certificate(certificate).unwrap().1.public_key().raw.to_vec().into();
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key, signature, &algorithms)
            .inspect(|_| self.0.lock().push(certificate.to_vec()))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
