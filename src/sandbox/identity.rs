//! Fresh keys, a token and a kubeconfig for one sandbox.

use std::fs;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

/// Writes the certificates, keys, token file and kubeconfig of the API server at the URL `server` into `dir`.
pub fn write(dir: &Path, server: &str) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "boathook-sandbox");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&key, &authority)?;
    let token = uuid::Uuid::new_v4().to_string();
    let cluster = json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority.pem())});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sandbox",
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
    });
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("server.crt", certificate.pem()),
        ("server.key", key.serialize_pem()),
        ("accounts.key", accounts_key()?),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ("kubeconfig", kubeconfig.to_string()),
    ] {
        fs::write(dir.join(name), content)?;
    }
    Ok(())
}

/// A private key followed by its public key. The API server reads the same file to sign ServiceAccount tokens and to
/// verify them.
fn accounts_key() -> Result<String> {
    let key = KeyPair::generate()?;
    Ok(key.serialize_pem() + &key.public_key_pem())
}
