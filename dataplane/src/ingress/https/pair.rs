//! Reads a certificate chain and its key from PEM files, as people save them.

use std::io;
use std::path::{Path, PathBuf};

use otela_common::decode_text;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::rt::read_small;

/// Where the certificate for HTTPS is. Both may be the same file.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The certificate and its intermediates, in PEM.
    pub cert: PathBuf,
    /// Its private key, in PEM.
    pub key: PathBuf,
}

/// What the two files held at one time, or why they could not be read.
pub(super) type Texts = [Result<String, String>; 2];

impl TlsFiles {
    /// Says what is wrong with the pair, if it cannot be served.
    pub fn check(&self) -> Result<(), String> {
        self.parse(&self.read()).map(drop)
    }

    pub(super) fn read(&self) -> Texts {
        [&self.cert, &self.key].map(|path| read_text(path).map_err(|error| error.to_string()))
    }

    pub(super) fn parse(&self, [cert, key]: &Texts) -> Result<CertifiedKey, String> {
        let of_cert = |cause| format!("tls.cert: {}: {cause}", self.cert.display());
        let of_key = |cause| format!("tls.key: {}: {cause}", self.key.display());
        let mut chain = (cert.clone().and_then(|text| chain_in(&text))).map_err(of_cert)?;
        let key = (key.clone().and_then(|text| key_in(&text))).map_err(of_key)?;
        let key = aws_lc_rs::sign::any_supported_type(&key).map_err(|_| {
            let kinds = "RSA of 2048 bits or more, ECDSA (P-256, P-384, P-521) or Ed25519";
            of_key(format!("the key is damaged, or is not {kinds}"))
        })?;
        // rustls's own comparison refuses version 1 certificates, which `openssl x509` can make.
        let public = key.public_key();
        let is_own = |der: &CertificateDer<'_>| {
            x509_parser::parse_x509_certificate(der)
                .is_ok_and(|(_, cert)| Some(cert.public_key().raw) == public.as_deref())
        };
        let own = chain.iter().position(is_own).ok_or_else(|| {
            let cert = self.cert.display();
            of_key(format!("it is not the key of a certificate in {cert}"))
        })?;
        // Clients want it first, and bundles are often put together the other way round.
        chain[..=own].rotate_right(1);
        Ok(CertifiedKey::new(chain, key))
    }
}

pub(super) fn log_validity(identity: &CertifiedKey) {
    let parsed = (identity.cert.first()).map(|der| x509_parser::parse_x509_certificate(der));
    let Some(Ok((_, certificate))) = parsed else {
        return;
    };
    let validity = certificate.validity();
    let (from, until) = (validity.not_before, validity.not_after);
    match validity.is_valid() {
        true => tracing::info!("The HTTPS certificate is valid until {until}"),
        false => tracing::warn!("The HTTPS certificate is valid only from {from} to {until}"),
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read_small(path)?;
    let not_pem = |_| io::Error::other("it is not PEM; convert DER or PKCS #12 with openssl");
    decode_text(&bytes).map(|text| tidy(&text)).map_err(not_pem)
}

/// Undoes indentation, and the joining of files that lack a last line break or carry a BOM.
fn tidy(text: &str) -> String {
    let text = text.replace("-----BEGIN", "\n-----BEGIN");
    let lines = text.lines().map(|line| line.trim_matches(is_padding));
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == '\u{FEFF}'
}

fn chain_in(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let chain = chain.map_err(damage)?;
    let is_damaged = |der: &CertificateDer<'_>| x509_parser::parse_x509_certificate(der).is_err();
    match chain.iter().position(is_damaged) {
        Some(index) => Err(format!("certificate {} in it is damaged", index + 1)),
        None if chain.is_empty() => Err("it has no BEGIN CERTIFICATE line".to_owned()),
        None => Ok(chain),
    }
}

fn key_in(text: &str) -> Result<PrivateKeyDer<'static>, String> {
    if text.contains("BEGIN ENCRYPTED") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("the key has a passphrase; remove that with `openssl pkey`".to_owned());
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => "it has no BEGIN PRIVATE KEY line".to_owned(),
        error => damage(error),
    })
}

/// The library's own words could quote a line of a key.
fn damage(error: pem::Error) -> String {
    match error {
        pem::Error::MissingSectionEnd { .. } => "it is cut off before its END line",
        _ => "its PEM is damaged",
    }
    .to_owned()
}
