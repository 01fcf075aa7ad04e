//! Certificates for the tests.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use super::{Home, Setup};

/// An authority, and a folder with its certificate and one pair that it has issued.
pub(crate) struct Authority {
    pub(crate) certificate: rcgen::Certificate,
    key: KeyPair,
    dir: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test");
        let key = KeyPair::generate().unwrap();
        let authority = Self {
            certificate: params.self_signed(&key).unwrap(),
            key,
            dir: TempDir::new().unwrap(),
        };
        authority.write("ca.pem", authority.certificate.pem());
        authority.renew();
        authority
    }

    pub(crate) fn issue(&self, names: &[&str]) -> (rcgen::Certificate, KeyPair) {
        let names = Vec::from_iter(names.iter().map(ToString::to_string));
        let (params, key) = (CertificateParams::new(names), KeyPair::generate().unwrap());
        let signed = params
            .unwrap()
            .signed_by(&key, &self.certificate, &self.key);
        (signed.unwrap(), key)
    }

    /// Writes a new certificate for `names`, and its key, to two files in `folder`.
    pub(crate) fn install(&self, names: &[&str], folder: &Path, files: [&str; 2]) {
        let (certificate, key) = self.issue(names);
        folder.write(files[0], certificate.pem());
        folder.write(files[1], key.serialize_pem());
    }

    /// The file of its own certificate, for `SSL_CERT_FILE`.
    pub(crate) fn root(&self) -> String {
        self.path("ca.pem").display().to_string()
    }

    /// Replaces the pair, and returns its certificate.
    pub(crate) fn renew(&self) -> CertificateDer<'static> {
        let (certificate, key) = self.issue(&["localhost", "127.0.0.1", super::outside::NODE]);
        self.write("cert.pem", certificate.pem());
        self.write("key.pem", key.serialize_pem());
        certificate.der().clone()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path("new"), content).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub(crate) fn securing(&self, setup: Setup) -> Setup {
        setup
            .set("tls.cert", self.path("cert.pem").display())
            .set("tls.key", self.path("key.pem").display())
    }
}
