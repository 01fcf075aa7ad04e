//! The server's side of TLS on loopback.

use std::sync::Arc;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::error::{Context, Result};

/// An acceptor for `localhost`, and its new certificate in PEM.
/// It speaks TLS 1.3 with AES-128-GCM, the cheapest suite on CPUs with AES instructions.
pub(crate) fn self_signed() -> Result<(TlsAcceptor, String)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])
        .context("cannot make a certificate")?;
    let key = PrivatePkcs8KeyDer::from(identity.key_pair.serialize_der());
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.der().clone()], key.into())
        })
        .context("cannot set up TLS")?;
    Ok((Arc::new(config).into(), identity.cert.pem()))
}
