//! The HTTP ports of nodes on a network, called from their own machines.

use std::fs;

use super::{add_worker, head, member};
use crate::support::{
    Connection, Home, Keys, Load, Request, Setup, assert_has, create_key_in, lose_keys,
};

#[test]
fn a_new_head_serves_nobody_and_its_first_key_works_as_soon_as_it_is_printed() {
    let head = head().start();
    let _worker = add_worker(&head, "m");
    for refused in [Request::chat("m"), Request::chat("m").bearer("unused")] {
        let hint = head.send(&refused).expect(401).hint();
        assert_has(&hint, "otela keys create");
    }
    for name in ["first", "second"] {
        let chat = Request::chat("m").bearer(&create_key_in(head.dir.path(), name));
        head.send(&chat).expect(200);
        head.dir.run(&format!("keys revoke {name}"));
        head.send(&chat).expect(401);
    }
}

#[test]
fn an_open_head_that_is_given_a_file_of_keys_refuses_none_of_them_while_it_closes() {
    let (mut head, keys) = (Setup::head().start(), Keys::new());
    let models = Request::get("/v1/models");
    let load = Load::start(head.addr, 2, &models.clone().bearer(&keys.create("app")));
    load.wait_for_answers(10);
    fs::rename(keys.file(), head.dir.path().join("api-keys.json")).unwrap();
    head.process.wait_for_log("API keys in use: 1, after");
    load.wait_for_answers(10);
    load.expect_no_failure();
    head.send(&models).expect(401);
}

#[test]
fn a_lost_key_file_loses_no_key_and_a_lost_store_opens_nothing() {
    let mut before = head().start();
    let key = create_key_in(before.dir.path(), "app");
    fs::remove_file(before.dir.path().join("api-keys.json")).unwrap();
    before
        .process
        .wait_for_log("Keeping the API keys as they were");
    before.chat("m").expect(401);

    before.process.kill();
    let mut kept = head().start_in(before.dir);
    kept.send(&Request::get("/v1/models").bearer(&key))
        .expect(200);

    kept.process.kill();
    lose_keys(kept.dir.path());
    let after = head().start_in(kept.dir);
    after.chat("m").expect(401);
    after.send(&Request::chat("m").bearer(&key)).expect(401);
    after.get("/v1/dnt/table").expect(401);
}

#[test]
fn members_read_a_workers_api_but_not_a_heads_nor_any_in_an_open_mesh() {
    let head = head().start();
    let worker = add_worker(&head, "m");
    let open = head.add_worker_with("m", |setup| member(setup, &head).set("mesh.open", true));
    let table = |id: &str| Request::get(&format!("/v1/p2p/{id}/v1/dnt/table"));
    let key = create_key_in(head.dir.path(), "app");
    for id in [&worker.id, &head.id] {
        head.send(&table(id)).expect(401);
        head.send(&table(id).bearer(&key)).expect(401);
        head.send_as_admin(&table(id)).expect(200);
    }
    head.send_as_admin(&table(&open.id)).expect(403);
    worker.send_as_admin(&table(&head.id)).expect(403);
}

#[test]
fn the_ingress_port_gives_its_status_to_the_admin_and_to_the_node() {
    let token = |setup: Setup| setup.set("security.admin_token", "the-token-of-both");
    let mut ingress = token(head())
        .flag("component", "all")
        .set("ingest.port", 0)
        .start();
    let addr = ingress.process.wait_for_addr("Ingest server listening on ");
    let status = |request: Request| Connection::open(addr).send(&request).status;
    assert_eq!(status(Request::get("/health")), 200);
    assert_eq!(status(Request::get("/status")), 401);
    assert_eq!(
        status(Request::get("/status").bearer(&ingress.admin_token)),
        200
    );

    let asking = head().flag("ingest.url", format!("http://{addr}"));
    token(asking.clone()).start().read("/v1/system/stats");
    let failed = asking
        .start()
        .send_as_admin(&Request::get("/v1/system/stats"));
    assert_eq!(failed.expect(502).json()["status"], 401);
}
