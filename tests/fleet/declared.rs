//! Models without a replica, which a watcher has declared to the heads.

use serde_json::json;

use super::desk::Desk;
use crate::support::{ADMIN_TOKEN, Request, Setup, assert_has, create_key, wait_until};

#[test]
fn a_model_at_zero_is_listed_by_every_head_and_said_to_be_starting() {
    let (desk, head) = (Desk::with_local_cluster(), Setup::head().start());
    let entry =
        "{cluster: alpha, backend: b, cmd: c, preset: small, model: cold, replicas: {max: 1}}";
    let file = format!(
        "head: http://{}\nadmin_token_file: token\ndeployments: [{entry}]",
        head.addr
    );
    desk.write("fleet.yaml", &file);
    desk.write("token", ADMIN_TOKEN);
    desk.script("bin/sbatch", "echo 1");
    let _watch = desk.spawn("apply fleet.yaml --watch --interval 200ms");
    wait_until("it is listed", || head.models() == ["cold"]);
    let _worker = head.add_worker("warm");
    let fresh = Setup::head().joining(&head).start();
    wait_until("a head that the file does not name lists it", || {
        fresh.models() == ["cold", "warm"]
    });

    let reply = fresh.send(&Request::chat_at("/v1/chat/completions", "cold"));
    assert_eq!(reply.header("retry-after"), Some("15"));
    assert_eq!(reply.json()["error"]["code"], "model_starting");
    assert_has(&reply.complaint(503), "model \"cold\" is starting");
    fresh.get("/v1/models/cold").expect(200);
    for number in (0..70).chain(0..70) {
        let typo = Request::chat_at("/v1/chat/completions", &format!("typo-{number}"));
        fresh.send(&typo).expect(404);
    }
    assert_eq!(
        fresh.read("/v1/demand").json()["unserved"][0]["model"],
        "cold"
    );

    let key = create_key(&fresh, "app --models warm");
    let list = fresh.send(&Request::get("/v1/models").bearer(&key));
    assert!(!list.expect(200).text().contains("cold"));
    for stranger in [Request::chat("cold").bearer(&key), Request::chat("cold")] {
        assert!(!fresh.send(&stranger).text().contains("starting"));
    }

    desk.edit("fleet.yaml", &format!("[{entry}]"), "[]");
    wait_until("it is no longer listed", || head.models() == ["warm"]);
}

#[test]
fn a_declaration_lapses_and_has_its_bounds() {
    let head = Setup::head().start();
    let declare = |models: Vec<String>, seconds: u32| {
        let body = json!({"fleet": "f", "models": models, "seconds": seconds});
        head.send_as_admin(&Request::post("/v1/admin/declare", body.to_string()))
    };
    declare(vec!["m".into()], 600).expect(200);
    declare(vec!["m".repeat(257)], 600).expect(400);
    let too_many = declare((0..9000).map(|n| n.to_string()).collect(), 600);
    assert_has(&too_many.expect(400).text(), "record");
    assert_eq!(head.models(), ["m"]);
    declare(vec!["m".into()], 1).expect(200);
    wait_until("it has lapsed", || head.models().is_empty());
}
