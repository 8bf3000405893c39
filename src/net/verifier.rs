//! Checks a server's certificate.
//!
//! webpki does this, and refuses two set-ups that Go accepts:
//!
//! - The server shows a certificate that is itself in the bundle, such as a self-signed one from `openssl req -x509`.
//! - The server's certificate is marked as a CA, which `openssl req -x509 -CA` does by default.
//!
//! Those are checked here instead. The name, the dates, the purpose and the signature still have to be right.

use std::sync::LazyLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

/// Loaded at the first handshake that needs them, since that takes time and memory.
static SYSTEM_ROOTS: LazyLock<Roots> = LazyLock::new(|| Roots::new(rustls_native_certs::load_native_certs().certs));

#[derive(Debug)]
pub enum Verifier {
    System(WebPkiSupportedAlgorithms),
    Bundle(WebPkiSupportedAlgorithms, Roots),
    Skip(WebPkiSupportedAlgorithms),
}

/// The certificates that a client trusts.
#[derive(Debug)]
pub struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { store, certificates }
    }

    pub fn is_empty(&self) -> bool {
        self.store.is_empty()
    }

    /// Whether `leaf` is one of the roots, or is marked as a CA and was issued by one of them directly.
    fn vouch_for(
        &self,
        der: &[u8],
        leaf: &X509Certificate,
        algorithms: WebPkiSupportedAlgorithms,
        now: UnixTime,
    ) -> bool {
        let has_issued_it = |root: &X509Certificate| {
            let may_sign =
                root.is_ca() && root.key_usage().is_ok_and(|it| it.is_none_or(|it| it.value.key_cert_sign()));
            // Only webpki checks name constraints, so a root that has any is left to it.
            let is_unconstrained = matches!(root.name_constraints(), Ok(None));
            let key = &root.public_key().subject_public_key.data;
            root.subject() == leaf.issuer()
                && may_sign
                && is_unconstrained
                && check_dates_and_purpose(root, now).is_ok()
                && algorithms.all.iter().any(|algorithm| {
                    algorithm.verify_signature(key, leaf.tbs_certificate.as_ref(), &leaf.signature_value.data).is_ok()
                })
        };
        self.certificates.iter().any(|root| {
            **root == *der || (leaf.is_ca() && parse_x509_certificate(root).is_ok_and(|(_, root)| has_issued_it(&root)))
        })
    }
}

fn check_dates_and_purpose(certificate: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let now = now.as_secs().cast_signed();
    let validity = certificate.validity();
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if purposes.is_some_and(|purposes| !purposes.value.server_auth && !purposes.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

impl Verifier {
    fn algorithms(&self) -> &WebPkiSupportedAlgorithms {
        let (Self::System(algorithms) | Self::Bundle(algorithms, _) | Self::Skip(algorithms)) = self;
        algorithms
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (algorithms, roots) = match self {
            Self::System(algorithms) => (algorithms, &*SYSTEM_ROOTS),
            Self::Bundle(algorithms, roots) => (algorithms, roots),
            Self::Skip(_) => return Ok(ServerCertVerified::assertion()),
        };
        let parsed = ParsedCertificate::try_from(der)?;
        let chain =
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms.all);
        if let Err(refusal) = chain {
            match parse_x509_certificate(der) {
                Ok((_, leaf)) if roots.vouch_for(der, &leaf, *algorithms, now) => check_dates_and_purpose(&leaf, now)?,
                // webpki would blame the CA mark, which is not what keeps the certificate from being trusted.
                Ok((_, leaf)) if leaf.is_ca() => return Err(CertificateError::UnknownIssuer.into()),
                _ => return Err(refusal),
            }
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Skip(_) => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, certificate, signature, self.algorithms()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Skip(_) => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, certificate, signature, self.algorithms()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms().supported_schemes()
    }
}

#[cfg(all(test, feature = "sandbox"))]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair,
        KeyUsagePurpose, NameConstraints, date_time_ymd,
    };

    use super::*;

    type Edit = fn(&mut CertificateParams);

    fn marked_as_ca(name: &str, edit: Edit) -> CertificateParams {
        let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        edit(&mut parameters);
        parameters
    }

    fn verify(leaf: &rcgen::Certificate, root: &rcgen::Certificate) -> String {
        let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        let verifier = Verifier::Bundle(algorithms, Roots::new(vec![root.der().clone()]));
        let result = verifier.verify_server_cert(leaf.der(), &[], &"hook.ns".try_into().unwrap(), &[], UnixTime::now());
        result.map_or_else(|error| format!("{error:?}"), |_| "accepted".into())
    }

    const FAULTS: [(Edit, &str); 6] = [
        (|_| {}, "accepted"),
        (|it| it.is_ca = IsCa::NoCa, "accepted"),
        (|it| it.not_after = date_time_ymd(2001, 1, 1), "Expired"),
        (|it| it.not_before = date_time_ymd(3001, 1, 1), "NotValidYet"),
        (|it| it.subject_alt_names = marked_as_ca("other.ns", |_| {}).subject_alt_names, "NotValidForName"),
        (|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth], "InvalidPurpose"),
    ];

    #[test]
    fn name_dates_and_purpose_count_however_a_certificate_comes_to_be_trusted() {
        let [key, root_key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let root = marked_as_ca("root", |_| {});
        let issuer = Issuer::from_params(&root, &root_key);
        for (edit, expected) in FAULTS {
            let self_signed = marked_as_ca("hook.ns", edit).self_signed(&key).unwrap();
            let issued = marked_as_ca("hook.ns", edit).signed_by(&key, &issuer).unwrap();
            let root = root.self_signed(&root_key).unwrap();
            for found in [verify(&self_signed, &self_signed), verify(&issued, &issued), verify(&issued, &root)] {
                assert!(found.contains(expected), "expected {expected}, found {found}");
            }
        }
    }

    #[test]
    fn a_certificate_that_is_marked_as_a_ca_needs_a_root_that_could_and_did_sign_it() {
        let [key, root_key, other_key] = [(); 3].map(|()| KeyPair::generate().unwrap());
        let constrain: Edit = |it| {
            let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
            it.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
        };
        let cases: [(Edit, &KeyPair); 5] = [
            (|_| {}, &other_key),
            (|it| it.is_ca = IsCa::ExplicitNoCa, &root_key),
            (|it| it.key_usages = vec![KeyUsagePurpose::DigitalSignature], &root_key),
            (|it| it.not_after = date_time_ymd(2001, 1, 1), &root_key),
            (constrain, &root_key),
        ];
        let leaf = marked_as_ca("hook.ns", |_| {});
        for (index, (edit, signing_key)) in cases.into_iter().enumerate() {
            let root = marked_as_ca("root", edit);
            let issued = leaf.signed_by(&key, &Issuer::from_params(&root, signing_key)).unwrap();
            assert!(verify(&issued, &root.self_signed(&root_key).unwrap()).contains("UnknownIssuer"), "case {index}");
        }
        let look_alike = leaf.self_signed(&other_key).unwrap();
        assert!(verify(&look_alike, &leaf.self_signed(&key).unwrap()).contains("UnknownIssuer"));
    }
}
