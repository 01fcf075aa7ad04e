//! How commands find their node, and which token they show it.

use tempfile::TempDir;

use crate::support::outside::in_own_network;
use crate::support::{ADMIN_TOKEN, Authority, Engine, Home, Process, Setup, assert_has};

const LINES: [&str; 7] = [
    "status",
    "admin routing",
    "keys list",
    "teams list",
    "models list",
    "usage",
    "audit",
];

#[test]
fn every_command_reaches_a_head_with_a_private_authority_by_its_url() {
    let (authority, desk) = (Authority::new(), TempDir::new().unwrap());
    let head = Setup::head().without_env("OF_SECURITY_ALLOW_ANONYMOUS");
    let (head, [worker]) = authority.securing(head).with_workers();
    let as_saved = |text: &str| format!("\u{FEFF}{}\r\n", text.replace('\n', "\r\n"));
    let root = std::fs::read_to_string(authority.root()).unwrap();
    desk.write("ca.pem", as_saved(&root));
    desk.write("token", as_saved(ADMIN_TOKEN));
    let command = |line: &str| {
        let mut command = desk.otela(&format!("{line} --url https://{}", head.addr));
        command.env("NO_PROXY", "*").env("no_proxy", "*");
        command
    };
    let probe = format!("probe --count 1 --target {}", &worker.id[44..]);
    for line in LINES.into_iter().chain([&*probe]) {
        let flags = "--ca-file ca.pem --admin-token-file token";
        let output = Process::run(&mut command(&format!("{line} {flags}")));
        assert!(line != "status" || output.contains("1 serving"), "{output}");
    }
    for (line, cause) in [
        (
            "status --admin-token-file token",
            "invalid peer certificate",
        ),
        ("status --ca-file token", "token holds no certificate"),
        ("status --ca-file absent", "absent does not exist"),
        ("status --admin-token-file absent", "absent does not exist"),
        ("status --ca-file ca.pem", "give --admin-token-file"),
    ] {
        assert_has(&Process::fail(&mut command(line)), cause);
    }
}

#[test]
fn the_local_nodes_token_goes_to_no_url() {
    let (other, desk) = (Engine::new("m"), TempDir::new().unwrap());
    other.script(|call| call.reply(401, "{}"));
    desk.write("admin-token", "from-the-folder");
    for settings in ["", "security.admin_token: from-the-settings"] {
        desk.write("cfg.yaml", settings);
        for line in LINES {
            let line = format!("{line} --url http://127.0.0.1:{}", other.port);
            let before = other.call_count();
            desk.fails(&line, "is not sent to a --url");
            assert!(other.call_count() > before);
            assert_eq!(other.last_call().header("authorization"), None);
        }
    }
}

#[test]
#[ignore = "needs root for a network namespace"]
fn they_work_unaided_on_a_head_with_a_certificate_and_one_outward_address() {
    in_own_network(|| {
        let authority = Authority::new();
        let [cert, key] = ["cert.pem", "key.pem"].map(|name| authority.path(name));
        let (cert, key) = (cert.display(), key.display());
        // It is not the first address of its interface, as one that moves between machines is not.
        let settings =
            format!("{{role: head, bind: 198.51.100.7, tls: {{cert: {cert}, key: {key}}}}}");
        let setup = Setup::bare("head")
            .without_flag("bind")
            .without_flag("port");
        let head = setup.config(&settings).start();
        head.get("/v1/overview").expect(403);
        let run = |line| head.dir.run(line);
        assert_has(&run("status"), "No worker has joined yet");
        LINES.into_iter().for_each(|line| drop(run(line)));
        run("keys list --port 8092");

        let said = Process::fail(head.dir.otela("status").env("OF_BIND", "192.0.2.1"));
        assert_has(&said, "which is not this machine");
    });
}
