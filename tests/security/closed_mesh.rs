//! `mesh.secret`.

use tempfile::TempDir;

use super::assert_kept_out;
use crate::support::{Engine, Home, Request, Setup, free_port};

const OLD: &str = "the-old-secret-of-this-mesh";
const NEW: &str = "the-new-secret-of-this-mesh";

fn holding(secret: &str) -> impl Fn(Setup) -> Setup {
    move |setup| setup.set("mesh.secret", secret)
}

fn without_a_secret(setup: Setup) -> Setup {
    setup.without_env("OF_MESH_SECRET").set("mesh.open", true)
}

#[test]
fn only_holders_of_the_secret_join_on_any_transport_and_the_others_are_told_why() {
    let (udp, ws) = (free_port(), free_port());
    let setup = Setup::head().flag("udpport", udp).flag("wsport", ws);
    let mut head = holding(NEW)(setup).start();
    for address in [
        head.join_addr.clone(),
        format!("/ip4/127.0.0.1/udp/{udp}/quic-v1/p2p/{}", head.id),
        format!("/ip4/127.0.0.1/tcp/{ws}/ws/p2p/{}", head.id),
    ] {
        let lacking = "it refuses this node, which has no mesh secret";
        assert_kept_out(&head, &address, without_a_secret, lacking);
        assert_kept_out(&head, &address, holding(OLD), "has another mesh secret");

        let engine = Engine::new("m");
        let member = holding(NEW)(Setup::worker(engine.port));
        let member = member.flag("bootstrap.addr", &address).start();
        head.wait_for_worker(&member);
        let only_it = Request::chat("m").only(&member.id);
        assert_eq!(head.send(&only_it).worker(), member.id);
    }
    let logged = head.process.wait_for_log("No connection with");
    assert!(logged.contains("it has no mesh secret"), "{logged}");
    assert!(!head.process.log().contains(NEW));
}

#[test]
fn a_member_does_not_join_an_open_node() {
    let mut open = without_a_secret(Setup::head()).start();
    assert_kept_out(
        &open,
        &open.join_addr,
        holding(NEW),
        "it has no mesh secret",
    );
    open.process.wait_for_log("it refuses this node");
}

#[test]
fn an_open_node_with_a_secret_admits_anyone_and_is_admitted_by_closed_nodes() {
    let head = holding(NEW)(Setup::head()).set("mesh.open", true).start();
    let open = head.add_worker_with("open", without_a_secret);
    let closed = head.add_worker_with("closed", holding(NEW));
    assert_eq!(head.chat("open").worker(), open.id);
    assert_eq!(head.chat("closed").worker(), closed.id);
}

#[test]
fn during_a_rotation_either_secret_will_do() {
    let head = holding(&format!("[{NEW}, {OLD}]"))(Setup::head()).start();
    for (model, secret) in [("old", OLD), ("new", NEW)] {
        let worker = head.add_worker_with(model, holding(secret));
        assert_eq!(head.chat(model).worker(), worker.id);
    }
    let one_word = format!("{NEW},{OLD}");
    assert_kept_out(&head, &head.join_addr, holding(&one_word), "another mesh");
}

#[test]
fn init_makes_a_secret_that_its_node_uses_and_that_others_can_be_given_as_a_file() {
    let (home, check) = (TempDir::new().unwrap(), "start --check --role=relay");
    home.fails(check, "needs the mesh's secret");
    home.run("init --mesh-secret");
    let secret = home.read("mesh-secret").trim().to_owned();
    assert_eq!(home.mode("mesh-secret"), 0o600);
    let output = home.run("init --mesh-secret") + &home.run(check);
    assert!(!output.contains(&secret));

    let head = holding(&secret)(Setup::head()).start();
    let from_file = |setup: Setup| {
        setup
            .without_env("OF_MESH_SECRET")
            .set("mesh.secret_file", home.file("mesh-secret").display())
    };
    head.add_worker_with("a", from_file);
    let edited = format!("\u{FEFF}# rotated in May\r\n\r\n {NEW}\r\n{secret} \r\n");
    home.write("mesh-secret", edited);
    head.add_worker_with("b", from_file);

    for (text, words) in [
        ("# none\n", "holds 0 secrets"),
        ("My secret:\nx", "no spaces"),
    ] {
        home.write("mesh-secret", text);
        home.fails(check, words);
    }
    let absent = "start --check --set mesh.secret_file=absent";
    home.fails(absent, "absent does not exist");
}
