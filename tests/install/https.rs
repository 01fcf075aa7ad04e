//! Certificates for the examples' names, and what another machine gets from their ports.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use tempfile::NamedTempFile;

use crate::support::network::Host;
use crate::support::{Process, wait_until};

const CHAT: [&str; 2] = ["--json", r#"{"model":"m","messages":[]}"#];
pub(crate) const STRANGER: &str = "203.0.113.99";

/// Stands for one that the system trusts.
pub(crate) struct Authority {
    certificate: rcgen::Certificate,
    key: KeyPair,
    file: NamedTempFile,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test");
        let (key, file) = (KeyPair::generate().unwrap(), NamedTempFile::new().unwrap());
        let certificate = params.self_signed(&key).unwrap();
        fs::write(&file, certificate.pem()).unwrap();
        Self {
            certificate,
            key,
            file,
        }
    }

    /// For `SSL_CERT_FILE`.
    pub(crate) fn path(&self) -> &str {
        self.file.path().to_str().unwrap()
    }

    /// A certificate for `names`, and its key, in PEM.
    pub(crate) fn issue(&self, names: &[&str]) -> [String; 2] {
        let names = Vec::from_iter(names.iter().map(ToString::to_string));
        let (params, key) = (CertificateParams::new(names), KeyPair::generate().unwrap());
        let signed = (params.unwrap()).signed_by(&key, &self.certificate, &self.key);
        [signed.unwrap().pem(), key.serialize_pem()]
    }

    /// Writes such a pair to two files in `folder`.
    pub(crate) fn install(&self, names: &[&str], folder: &Path, files: [&str; 2]) {
        fs::create_dir_all(folder).unwrap();
        for (name, text) in files.into_iter().zip(self.issue(names)) {
            fs::write(folder.join(name), text).unwrap();
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o600)).unwrap();
        }
    }

    /// A client on `host` that trusts this authority, and calls the server at `base`.
    pub(crate) fn caller<'a>(&'a self, host: &'a Host, base: &'a str) -> Caller<'a> {
        Caller {
            authority: self,
            host,
            base,
        }
    }
}

pub(crate) struct Caller<'a> {
    authority: &'a Authority,
    host: &'a Host,
    base: &'a str,
}

impl Caller<'_> {
    /// The status that curl gets with `flags`, or 0 if there is no reply.
    pub(crate) fn status(&self, path: &str, flags: &[&str]) -> u16 {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--max-time", "30"]);
        curl.args(["--output", "/dev/null", "--write-out", "%{http_code}"]);
        curl.args(["--cacert", self.authority.path()]).args(flags);
        curl.arg(format!("{}{path}", self.base));
        let mut curl = self.host.run(|| Process::spawn("curl", &mut curl));
        curl.wait();
        curl.log().parse().unwrap()
    }

    pub(crate) fn chat(&self, key: &str) -> u16 {
        let flags = [&CHAT[..], &["--oauth2-bearer", key]].concat();
        self.status("/v1/chat/completions", &flags)
    }

    #[track_caller]
    pub(crate) fn wait_until_served(&self, key: &str) {
        wait_until("a client with a key is served", || self.chat(key) == 200);
    }

    /// Without a key or the admin token, nothing is forwarded, read or written.
    #[track_caller]
    pub(crate) fn expect_closed(&self) {
        assert_eq!(self.status("/v1/health", &[]), 200);
        for (path, flags) in [
            ("/v1/chat/completions", &CHAT[..]),
            ("/v1/service/llm/v1/chat/completions", &CHAT),
            ("/v1/models", &[]),
            ("/v1/dnt/table", &[]),
            ("/metrics", &[]),
            ("/v1/admin/routing", &["--request", "PATCH", "--json", "{}"]),
        ] {
            assert_eq!(self.status(path, flags), 401, "{}{path}", self.base);
        }
    }
}
