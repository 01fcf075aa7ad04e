//! TLS between a benchmark's own processes.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::error::{Context, Result};

pub(crate) const CERT_FILE: &str = "front.pem";
pub(crate) const KEY_FILE: &str = "front.key";

/// An acceptor with the pair in `dir`.
/// It speaks TLS 1.3 with AES-128-GCM, the cheapest suite on CPUs with AES instructions.
pub(crate) fn acceptor(dir: &Path) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_file(dir.join(CERT_FILE)).context(CERT_FILE)?;
    let key = PrivateKeyDer::from_pem_file(dir.join(KEY_FILE)).context(KEY_FILE)?;
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(vec![certificate], key)
        })
        .context("cannot set up TLS")?;
    Ok(Arc::new(config).into())
}

/// Writes a new pair for `host` into `dir`, and returns a client that trusts it. It offers
/// only the suite above, so that every server does the same work.
pub(crate) fn write_pair(dir: &Path, host: &str) -> Result<Arc<rustls::ClientConfig>> {
    let identity = rcgen::generate_simple_self_signed([host.to_owned()])
        .context("cannot make a certificate")?;
    fs::write(dir.join(CERT_FILE), identity.cert.pem())
        .and_then(|()| fs::write(dir.join(KEY_FILE), identity.key_pair.serialize_pem()))
        .context("cannot write a certificate")?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates([identity.cert.der().clone()]);
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .context("cannot set up TLS")?;
    let config = builder.with_root_certificates(roots).with_no_client_auth();
    Ok(config.into())
}

fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    provider.into()
}
