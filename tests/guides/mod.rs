//! The guides in `docs/guides`, followed from their own text, on machines that have only what each
//! guide asks for. With `--nocapture`, a test prints every command and its whole output.

mod output;
mod reader;
mod script;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::TempDir;

use crate::fleet::slurm::start_cluster;
use crate::install::files::PAIR;
use crate::install::https::named_hosts;
use crate::support::network::{Host, Switch};
use crate::support::sites::NAME_SERVER;
use crate::support::{Authority, installed};
use reader::{REPOSITORY, Reader};

/// A reader with a single machine, which has no network.
fn alone() -> (Reader, Host) {
    let (mut reader, host) = (Reader::new(), Host::new());
    host.run(|| reader.log_in(""));
    (reader, host)
}

/// `python3` has OpenAI's SDK.
fn add_python(reader: &Reader) {
    let python = installed("venv/bin/python");
    reader.add_script("python3", &format!("exec {python:?} \"$@\""));
}

#[test]
#[ignore = "needs root, iproute2, curl, jq and .ci/install/engines"]
fn first_model() {
    let (mut reader, network) = (Reader::new(), Switch::new("eth0"));
    let machines = [("gpu-1", "203.0.113.20"), ("head", "203.0.113.10")];
    let _hosts = machines.map(|(name, address)| {
        let host = network.host(address);
        host.run(|| reader.log_in(name));
        host
    });
    add_python(&reader);
    // It shares the cores with other tests.
    reader.prepare("gpu-1", "export LLAMA_ARG_THREADS=1");
    reader.add_program(&installed("llama/bin/llama-server"));
    let model = reader.home("gpu-1").join("smollm2.gguf");
    symlink(installed("smollm2.gguf"), model).unwrap();
    reader.follow("first-model");
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq, curl, jq, HAProxy and PostgreSQL"]
fn public_service() {
    const MACHINES: [(&str, &str); 7] = [
        ("head-1.example.org", "203.0.113.10"),
        ("head-2.example.org", "203.0.113.11"),
        ("gpu-1.example.org", "203.0.113.21"),
        ("gpu-2.example.org", "203.0.113.22"),
        ("db.example.org", "203.0.113.30"),
        ("llm.example.org", "203.0.113.80"),
        ("laptop.example.org", "203.0.113.99"),
    ];
    const DEBIANS_POSTGRES: &str = "
        for folder in /etc/postgresql /var/lib/postgresql /var/log/postgresql /run; do
            mkdir -p $folder && mount -t tmpfs -o mode=755 tmpfs $folder || return
        done
        install -o postgres -m 600 /etc/otela/tls/* /etc/postgresql && cd / &&
        version=$(ls /usr/lib/postgresql | sort -n | tail -n 1) &&
        pg_createcluster $version main --encoding UTF8 --port 5432 --start -o listen_addresses='*' -o ssl=on \
            -o ssl_cert_file=/etc/postgresql/fullchain.pem -o ssl_key_file=/etc/postgresql/privkey.pem \
            -o shared_buffers=16MB -o dynamic_shared_memory_type=mmap -o shared_memory_type=mmap";

    let (mut reader, network, authority) = (Reader::new(), Switch::new("eth0"), Authority::new());
    let (_dns, hosts) = named_hosts(&network, &MACHINES, MACHINES.map(|it| it.1));
    for (host, (name, _)) in hosts.iter().zip(MACHINES) {
        let machine = name.strip_suffix(".example.org").unwrap();
        host.run(|| reader.log_in(machine));
        authority.install(&[name], &reader.home(machine).join("tls"), PAIR);
        reader.keep_changes_private(machine, "/etc");
        let root = authority.root();
        let files = format!(
            "rm -rf /etc/resolv.conf /etc/otela && echo nameserver {NAME_SERVER} >/etc/resolv.conf &&
             cat {root:?} >>/etc/ssl/certs/ca-certificates.crt &&
             mkdir /etc/otela && mv tls /etc/otela && cp {root:?} /etc/otela/tls/database-ca.pem"
        );
        reader.prepare(machine, &files);
    }
    reader.prepare("db", DEBIANS_POSTGRES);
    let example = Path::new(REPOSITORY).join("deploy/two-heads/haproxy.cfg");
    fs::copy(example, reader.home("llm").join("haproxy.cfg")).unwrap();
    reader.follow("public-service");
}

#[test]
#[ignore = "needs root, curl, jq and .ci/install/fleet"]
fn slurm() {
    let (mut reader, dir) = (Reader::new(), TempDir::new().unwrap());
    let (_cluster, ssh_config) = start_cluster(dir.path());
    reader.log_in("");
    // ssh finds its usual config through the password file, not through $HOME.
    fs::write(reader.home("").join("ssh_config"), ssh_config).unwrap();
    reader.add_script("ssh", "exec /usr/bin/ssh -F ~/ssh_config \"$@\"");
    reader.prepare("", "until ssh alpha true; do sleep 0.1; done");
    reader.follow("slurm");
}

#[test]
#[ignore = "needs root, iproute2 and jq"]
fn benchmarking() {
    let (mut reader, _host) = alone();
    reader.follow("benchmarking");
}

#[test]
#[ignore = "needs root, iproute2, curl and jq"]
fn troubleshooting() {
    let (mut reader, _host) = alone();
    reader.follow("troubleshooting");
}

/// It changes and builds this very checkout, under an overlay. Cargo sees the same paths and times
/// there, so it builds only what the guide changes, and nobody else sees the result.
#[test]
#[ignore = "needs root and iproute2, and builds otela again"]
fn changing_the_code() {
    let (mut reader, _host) = alone();
    let binary = Path::new(env!("CARGO_BIN_EXE_otela"));
    let target = binary.ancestors().nth(2).unwrap().canonicalize().unwrap();
    if !target.starts_with(Path::new(REPOSITORY).canonicalize().unwrap()) {
        reader.keep_changes_private("", target.to_str().unwrap());
    }
    reader.keep_changes_private("", REPOSITORY);

    // Cargo gets the environment in which it built the tests, less what it added for them.
    let home = std::env::home_dir().unwrap();
    let mut script = format!(
        "cd {REPOSITORY:?} && export CARGO_HOME={:?} RUSTUP_HOME={:?}",
        home.join(".cargo"),
        home.join(".rustup")
    );
    let added = [
        "CARGO_PKG_",
        "CARGO_MANIFEST_",
        "CARGO_BIN_",
        "OUT_DIR",
        "HOME",
        "PWD",
        "OF_",
    ];
    for (name, value) in std::env::vars() {
        let is_name = name
            .chars()
            .all(|it| it.is_ascii_alphanumeric() || it == '_');
        if is_name && !added.iter().any(|it| name.starts_with(it)) {
            script += &format!(" {name}={}", shell_words::quote(&value));
        }
    }
    // In a file, so that a failure does not print it.
    fs::write(reader.home("").join("environment"), script).unwrap();
    reader.prepare("", "source ~/environment");
    reader.follow("changing-the-code");
}
