//! Signed executables.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::assert_kept_out;
use crate::support::{Home, Process, Setup};

const UNSIGNED: &str = env!("CARGO_BIN_EXE_otela");

/// A key, and a copy of the executable that it has signed.
struct Release {
    folder: TempDir,
    public_key: String,
    binary: String,
    digest: String,
}

/// Executables are written by another process: one that a parallel test forks from this one could
/// otherwise hold them open, and they would not run.
fn shell(script: &str, arguments: &[&str]) {
    Process::run(Command::new("sh").args(["-ec", script]).args(arguments));
}

impl Release {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let binary = folder.file("otela").display().to_string();
        let public_key = folder.run("attest keygen --out ./key");
        shell(r#"cp "$0" "$1""#, &[UNSIGNED, &binary]);
        let signed = folder.run("attest sign --key key otela");
        Self {
            digest: signed.rsplit(' ').next().unwrap().to_owned(),
            folder,
            public_key,
            binary,
        }
    }

    /// A copy in which one byte is changed that a loader does not read.
    fn altered(&self) -> String {
        let altered = format!("{}-altered", self.binary);
        let last = (fs::metadata(UNSIGNED).unwrap().len() - 1).to_string();
        let script = r#"cp "$0" "$1"; printf X | dd of="$1" bs=1 seek="$2" conv=notrunc"#;
        shell(script, &[&self.binary, &altered, &last]);
        altered
    }

    /// Another executable, followed by this one's signature.
    fn with_copied_signature(&self) -> String {
        let copy = format!("{}-copy", self.binary);
        let start = format!("+{}", fs::metadata(UNSIGNED).unwrap().len() + 1);
        let script = r#"cp "$0" "$1"; { echo more; tail -c "$3" "$2"; } >>"$1""#;
        shell(script, &[UNSIGNED, &copy, &self.binary, &start]);
        copy
    }

    fn required_by(&self, setup: Setup) -> Setup {
        let setup = setup.set("security.require_signed_binary", true);
        setup.set("security.trusted_build_keys", &self.public_key)
    }
}

fn running(binary: &str) -> impl Fn(Setup) -> Setup {
    move |setup| setup.program(Path::new(binary))
}

#[test]
fn a_signature_holds_for_one_file_and_one_key() {
    let release = Release::new();
    let home = &release.folder;
    let verify = |key: &str, file: &str| format!("attest verify --public-key {key} {file}");
    let verified = home.run(&verify(&release.public_key, "otela"));
    let version = format!("version {}, commit ", env!("CARGO_PKG_VERSION"));
    assert!(verified.contains(&version), "{verified}");
    let sum = Process::run(Command::new("sha256sum").arg(UNSIGNED));
    assert!(sum.starts_with(&release.digest), "{sum}");

    let (altered, copy) = (release.altered(), release.with_copied_signature());
    for (file, words) in [
        (UNSIGNED, "it is not signed"),
        (&altered, "changed after signing"),
        (&copy, "another file's"),
    ] {
        home.fails(&verify(&release.public_key, file), words);
    }

    let next = home.run("attest keygen --out ./next");
    home.fails("attest keygen --out ./next", "exists");
    home.fails(&verify(&next, "otela"), "signed by another key");
    let resigned = home.run("attest sign --key next otela");
    assert!(resigned.contains(&next) && resigned.ends_with(&release.digest));
    home.fails("attest sign --key next next", "not an otela");
    home.write("next", &next);
    home.fails("attest sign --key next otela", "not a signing key");
}

#[test]
fn only_an_unchanged_build_by_a_trusted_key_joins() {
    let (release, unofficial) = (Release::new(), Release::new());
    let head = release.required_by(Setup::head()).start();
    let worker = head.add_worker_with("m", running(&release.binary));
    assert_eq!(head.chat("m").worker(), worker.id);
    let published = &head.record(&worker)["build_attestation"];
    assert_eq!(published["sha256"], release.digest);

    for (binary, words) in [
        (UNSIGNED, "unsigned or altered"),
        (&release.altered(), "unsigned or altered"),
        (&release.with_copied_signature(), "unsigned or altered"),
        (&unofficial.binary, "security.trusted_build_keys"),
    ] {
        assert_kept_out(&head, &head.join_addr, running(binary), words);
    }
    let revoking = Setup::head().set("security.revoked_builds", &release.digest);
    let revoking = release.required_by(revoking).start();
    let signed = running(&release.binary);
    assert_kept_out(&revoking, &revoking.join_addr, signed, "revoked_builds");
}

#[test]
fn a_lenient_head_does_not_bring_unsigned_nodes_to_a_strict_one() {
    let release = Release::new();
    let signed = running(&release.binary);
    let lenient = signed(Setup::head()).start();
    let unsigned = lenient.add_worker("unsigned");
    let worker = lenient.add_worker_with("m", |setup| release.required_by(signed(setup)));
    let strict = release.required_by(signed(Setup::new("strict")));
    let strict = strict.joining(&lenient).start();
    strict.wait_until_ready();
    assert_eq!(strict.chat("m").worker(), worker.id);
    for node in [&strict, &worker.node] {
        assert!(node.record(&unsigned).is_null() && !node.record(&lenient).is_null());
        assert_eq!(node.chat("unsigned").status, 503);
    }

    // Nor is an unsigned dispatcher served by the strict worker.
    assert_ne!(unsigned.chat("m").status, 200);
    assert_eq!(worker.engine.call_count(), 1);
}
