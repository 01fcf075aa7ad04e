//! The steps of `deploy/package.sh` that follow the build, on the binaries under test.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{FLEET, OTELA, files};
use crate::support::{Process, otela};

#[test]
#[ignore = "needs binutils, and a glibc above 2.28"]
fn the_check_of_a_binary_names_new_symbols_and_other_libraries() {
    let check = |glibc: &str, file: &str| {
        let mut script = Command::new(files::path("packaging/check-binary.sh"));
        let mut script = Process::spawn("check", script.args([glibc, file]));
        (script.wait().success(), script.log())
    };
    assert_eq!(check("2.999", "/bin/true"), (true, String::new()));
    let (passed, complaints) = check("2.28", OTELA);
    assert!(!passed);
    assert!(complaints.contains("needs libgcc_s.so.1"), "{complaints}");
    assert!(complaints.contains("needs glibc 2.34"), "{complaints}");
    assert!(!complaints.contains("needs glibc 2.3,"), "{complaints}");
    assert!(!check("2.999", "/etc/passwd").0);
}

#[test]
#[ignore = "needs cargo's copy of every crate"]
fn every_crate_in_the_notices_has_its_terms() {
    let target = format!("{}-unknown-linux-gnu", std::env::consts::ARCH);
    let notices = Process::run(Command::new(files::path("packaging/notices.sh")).arg(target));
    let crates: Vec<_> = notices.split("\n======== ").skip(1).collect();
    for notice in &crates {
        let (name, terms) = notice.split_once('\n').unwrap();
        assert!(terms.trim().len() > 50, "{name}: {terms}");
    }
    for library in ["preact v", "uplot v"] {
        assert!(crates.iter().any(|it| it.starts_with(library)), "{library}");
    }
    // It is published without a licence file.
    let relay = crates.iter().find(|it| it.starts_with("libp2p-relay "));
    let relay = relay.unwrap();
    assert!(relay.contains("Copyright 2021 Protocol Labs."), "{relay}");
    assert!(relay.contains("Permission is hereby granted"), "{relay}");
}

/// Makes the tarball and the Debian package in `folder`, with a signed `otela`, and gives the key.
fn assemble(folder: &Path, arch: &str) -> String {
    let built = folder.join("built");
    fs::create_dir(&built).unwrap();
    fs::write(built.join("THIRD-PARTY"), "notices").unwrap();
    for (program, name) in [(OTELA, "otela"), (FLEET, "otela-fleet")] {
        let mut strip = Command::new("strip");
        Process::run(strip.arg("-o").arg(built.join(name)).arg(program));
    }
    let attest = |args: &[&str]| {
        let mut command = otela(folder);
        Process::run(command.current_dir(folder).arg("attest").args(args))
    };
    let public_key = attest(&["keygen", "--out", "./key"]);
    attest(&["sign", "--key", "key", "built/otela"]);
    let mut script = Command::new(files::path("packaging/assemble.sh"));
    Process::run(script.args([arch, "2.28"]).arg(built).arg(folder));
    public_key.trim().to_owned()
}

fn expect_a_whole_prefix(prefix: &Path, public_key: &str) {
    let mut verify = Command::new(prefix.join("bin/otela"));
    verify.args(["attest", "verify", "--public-key", public_key]);
    Process::run(verify.arg(prefix.join("bin/otela")));
    Process::run(Command::new(prefix.join("bin/otela-fleet")).arg("--version"));
    let read = |name: &str| fs::read_to_string(prefix.join("share").join(name)).unwrap();
    assert!(read("bash-completion/completions/otela-fleet").contains("--dry-run"));
    assert!(read("fish/vendor_completions.d/otela.fish").contains("service.port"));
    assert!(read("doc/otela/docs/guides/first-model.md").contains("otela start"));
    let licence = fs::read_to_string("/usr/share/common-licenses/Apache-2.0").unwrap();
    assert_eq!(read("doc/otela/LICENSE"), licence);
}

#[test]
#[ignore = "needs root, dpkg, binutils and systemd"]
fn the_packages_install_and_an_upgrade_keeps_edited_settings() {
    let folder = TempDir::new().unwrap();
    let arch = Process::run(Command::new("dpkg").arg("--print-architecture"));
    let (arch, version) = (arch.trim(), env!("CARGO_PKG_VERSION"));
    let public_key = assemble(folder.path(), arch);

    let name = format!("otela-{version}-linux-{arch}");
    let mut tar = Command::new("tar");
    Process::run(
        tar.current_dir(&folder)
            .arg("-xzf")
            .arg(format!("{name}.tar.gz")),
    );
    expect_a_whole_prefix(&folder.path().join(name), &public_key);

    // The package's scripts honour DPKG_ROOT, so nothing outside this folder changes.
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("var/lib/dpkg/updates")).unwrap();
    let dpkg = |action: &str, subject: &str| {
        let mut dpkg = Command::new("dpkg");
        dpkg.current_dir(&folder).arg("--root").arg(&root);
        dpkg.args(["--force-script-chrootless", "--force-depends"]);
        Process::run(dpkg.args(["--force-unsafe-io", "--log=dpkg.log", action, subject]))
    };
    let deb = format!("otela_{}_{arch}.deb", version.replace('-', "~"));
    dpkg("--install", &deb);
    expect_a_whole_prefix(&root.join("usr"), &public_key);
    let users = fs::read_to_string(root.join("etc/passwd")).unwrap();
    for name in ["otela-head", "otela-worker", "otela-fleet"] {
        let unit = fs::read_to_string(root.join(format!("lib/systemd/system/{name}.service")));
        assert!(unit.unwrap().contains(&format!("\nUser={name}\n")));
        assert!(users.contains(&format!(":/var/lib/{name}:")), "{users}");
        assert!(root.join("var/lib").join(name).is_dir());
    }

    let settings = root.join("etc/otela/head.yaml");
    fs::write(&settings, "port: 1").unwrap();
    dpkg("--install", &deb);
    dpkg("--remove", "otela");
    assert!(!root.join("usr/bin/otela").exists());
    assert_eq!(fs::read_to_string(&settings).unwrap(), "port: 1");
    dpkg("--purge", "otela");
    assert!(!settings.exists());
}
