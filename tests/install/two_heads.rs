//! `deploy/two-heads`, run on hosts that have its names and addresses. Only its paths are changed.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::files::{CONFIG, Checked, PAIR, mesh_secret, prepare_by_manual, read};
use super::https::{STRANGER, named_hosts};
use crate::support::network::Switch;
use crate::support::sites::{WORKER, deployed};
use crate::support::{
    Authority, Connection, DATABASE_PASSWORD, Engine, Home, Load, Node, Postgres, Process, Proxy,
    Request, Setup, Stream, assert_has, haproxy, otela, wait_until,
};

const HEADS: [(&str, &str); 2] = [
    ("head-1.example.org", "203.0.113.10"),
    ("head-2.example.org", "203.0.113.11"),
];
const BALANCER: (&str, &str) = ("llm.example.org", "203.0.113.80");
const DATABASE: (&str, &str) = ("db.example.org", "203.0.113.30");
const NAMES: [(&str, &str); 4] = [HEADS[0], HEADS[1], BALANCER, DATABASE];

/// The secrets and the key that the manual's commands make.
struct Example {
    authority: Authority,
    key: String,
    first_home: TempDir,
}

impl Example {
    fn new() -> Self {
        let first_home = TempDir::new().unwrap();
        Self {
            authority: Authority::new(),
            key: prepare_by_manual("Two heads", first_home.path()),
            first_home,
        }
    }

    /// A folder for a head, which is its home, its config folder and its `/etc/otela`.
    fn folder(&self, certified_name: &str) -> TempDir {
        let (dir, first) = (TempDir::new().unwrap(), self.first_home.path().join(CONFIG));
        let keys = (certified_name == HEADS[0].0).then_some("api-keys.json");
        for name in ["mesh-secret", "admin-token"].into_iter().chain(keys) {
            fs::copy(first.join(name), dir.path().join(name)).unwrap();
        }
        fs::create_dir(dir.path().join(".config")).unwrap();
        symlink(dir.path(), dir.path().join(CONFIG)).unwrap();
        (self.authority).install(&[certified_name], &dir.path().join("tls"), PAIR);
        dir.write("tls/database-ca.pem", self.authority.certificate.pem());
        dir
    }

    fn setup(&self, role: &str, dir: &Path) -> Setup {
        let setup = deployed(Setup::bare(role)).config(&settings(role, dir));
        setup.env("SSL_CERT_FILE", &self.authority.root())
    }

    fn head(&self, name: &str) -> Node {
        let dir = self.folder(name);
        let setup = self.setup("head", dir.path());
        let setup = setup.env("PGPASSWORD", DATABASE_PASSWORD);
        setup.env("OF_PUBLIC_ADDR", name).start_in(dir)
    }

    fn database(&self) -> Postgres {
        let mut data = PathBuf::new();
        let mut server = Postgres::start_with(5432, |folder| {
            self.authority.install(&[DATABASE.0], folder, PAIR);
            folder.clone_into(&mut data);
        });
        server.sql("CREATE DATABASE otela");
        server.stop();
        let settings = read("two-heads/postgresql.conf").replace("/etc/postgresql/tls/", "");
        let usual = fs::read_to_string(data.join("postgresql.conf")).unwrap();
        fs::write(data.join("postgresql.conf"), usual + &settings).unwrap();
        fs::write(data.join("pg_hba.conf"), read("two-heads/pg_hba.conf")).unwrap();
        server.resume();
        server
    }

    fn worker(&self) -> Node {
        let secret = mesh_secret(&self.first_home.path().join(CONFIG));
        let setup = self.setup("worker", self.first_home.path());
        setup.env("OF_MESH_SECRET", &secret).start()
    }

    fn balancer(&self) -> Proxy {
        let etc = self.first_home.path();
        let (certificate, key) = self.authority.issue(&[BALANCER.0]);
        let pair = certificate.pem() + &key.serialize_pem();
        fs::write(etc.join("otela.pem"), pair).unwrap();
        let config = read("two-heads/haproxy.cfg")
            .replace("/etc/haproxy", etc.to_str().unwrap())
            .replace("/etc/ssl/certs/ca-certificates.crt", &self.authority.root());
        haproxy(([127, 0, 0, 1], 443).into(), &config)
    }

    /// Carries the tests' plain client to the load balancer, in TLS, one connection for one.
    fn tunnel(&self, addr: SocketAddr) -> Proxy {
        let ((name, ip), authority) = (BALANCER, self.authority.root());
        let config = format!(
            "listen tunnel
                bind {addr}
                timeout connect 1m
                timeout client 1m
                timeout server 1m
                server balancer {ip}:443 ssl verify required verifyhost {name} ca-file {authority}\n"
        );
        haproxy(addr, &config)
    }
}

fn settings(role: &str, etc: &Path) -> String {
    read(&format!("two-heads/{role}.yaml")).replace("/etc/otela", etc.to_str().unwrap())
}

#[test]
fn the_examples_settings_are_valid_and_need_the_meshs_secret() {
    let example = Example::new();
    for (role, key) in [("head", "role"), ("worker", "service.name")] {
        let home = example.folder(HEADS[0].0);
        fs::write(home.path().join("cfg.yaml"), settings(role, home.path())).unwrap();
        let mut start = otela(home.path());
        assert!(!Checked::run(start.arg("start")).get(key).is_empty());

        fs::remove_file(home.path().join("mesh-secret")).unwrap();
        assert_has(&Process::spawn(role, &mut start).failure(), "mesh-secret");
    }
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq, curl, HAProxy and PostgreSQL"]
fn the_example_is_encrypted_throughout_streams_and_loses_no_request_while_each_head_restarts() {
    let (example, network) = (Example::new(), Switch::new("public"));
    let addresses = [
        HEADS[0].1, HEADS[1].1, WORKER, BALANCER.1, STRANGER, DATABASE.1,
    ];
    let (_dns, hosts) = named_hosts(&network, &NAMES, addresses);
    let [_, _, gpu_host, balancer, clients, database_host] = &hosts;
    let mut database = database_host.run(|| example.database());
    let start = |index: usize| hosts[index].run(|| example.head(HEADS[index].0));
    let mut heads = [start(0), start(1)];
    let (engine, _worker) = gpu_host.run(|| {
        let engine = Engine::at(([127, 0, 0, 1], 8000).into(), "m");
        (engine, example.worker())
    });
    for (host, head) in hosts.iter().zip(&heads) {
        let serves = || head.get("/v1/ready").status == 200 && head.models() == ["m"];
        host.run(|| wait_until("the head is ready, and has the worker", serves));
    }
    let _haproxy = balancer.run(|| example.balancer());

    let (tap, front) = (network.tap(), format!("https://{}", BALANCER.0));
    let client = example.authority.caller(clients, front);
    assert_eq!(client.chat(&example.key), 200);
    assert!(!tap.has_seen(&example.key));
    client.expect_closed();
    let plain = format!("http://{}:8092", HEADS[0].0);
    let careless = example.authority.caller(clients, plain);
    let tap = network.tap();
    assert_eq!(careless.chat(&example.key), 403);
    assert!(tap.has_seen(&example.key));

    let front = SocketAddr::from(([127, 0, 0, 1], 8080));
    let _tunnel = clients.run(|| example.tunnel(front));
    let chat = Request::chat("m").bearer(&example.key);
    let load = clients.run(|| Load::start(front, 4, &chat));
    load.wait_for_answers(100);
    for turn in [0, 1] {
        heads[turn].process.stop();
        // With a new key, which the others learn from its list.
        heads[turn] = start(turn);
        hosts[turn].run(|| {
            wait_until("the new head takes its share", || {
                load.has_failed() || heads[turn].metric("otela_routing_requests_total", &[]) > 50.0
            });
        });
    }
    database.stop();
    load.wait_for_answers(100);
    database_host.run(|| database.resume());
    load.wait_for_answers(100);
    load.expect_no_failure();

    engine.hold_calls();
    let client = clients.run(|| Connection::open(front));
    client.write(chat.bytes());
    let mut stream = Stream::begin(client, engine.next_call());
    stream.pass_event();
    stream.finish();
}

#[test]
#[ignore = "needs root, iproute2, dnsmasq, curl, HAProxy and PostgreSQL"]
fn the_load_balancer_passes_nothing_to_a_head_with_another_names_certificate() {
    let (example, network) = (Example::new(), Switch::new("public"));
    let ((name, address), front) = (HEADS[0], format!("https://{}", BALANCER.0));
    let (_dns, [here, gpu_host, balancer, database_host]) =
        named_hosts(&network, &NAMES, [address, WORKER, BALANCER.1, DATABASE.1]);
    let _database = database_host.run(|| example.database());
    let head = here.run(|| example.head(name));
    let _worker = gpu_host.run(|| example.worker());
    let is_ready = || here.run(|| head.get("/v1/ready").status == 200);
    wait_until("the head is ready", is_ready);
    let status_through_a_new_balancer = || {
        let _haproxy = balancer.run(|| example.balancer());
        let client = example.authority.caller(&gpu_host, front.clone());
        client.status("/v1/health", &[])
    };
    assert_eq!(status_through_a_new_balancer(), 200);

    let tls = head.dir.path().join("tls");
    (example.authority).install(&["other.example.org"], &tls, PAIR);
    wait_until("it refuses the new certificate", || {
        status_through_a_new_balancer() == 503
    });
    assert!(is_ready());
}
