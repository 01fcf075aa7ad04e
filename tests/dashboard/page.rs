//! The console in Chromium, on one head.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::proxy::manuals_proxy;
use crate::resume::pool::{Pool, chat, resuming};
use crate::support::browser::Browser;
use crate::support::{
    Call, Engine, Node, Process, Request, Setup, assert_has, free_port, otela, wait_until,
};

const ROWS: &str = "#workers tbody tr";

pub(crate) fn open(node: &Node) -> Browser {
    Browser::open(&format!("http://{}/", node.addr))
}

pub(super) fn short(id: &str) -> &str {
    &id[id.len() - 8..]
}

/// Has a shell run the command that the page shows for `engine`, with this home. `more` is added to it.
fn join_as_shown(page: &mut Browser, engine: &Engine, home: &Path, more: &str) -> Process {
    page.fill("port", &engine.port.to_string());
    let line = page.wait_for_text("#join .copyable code", &format!("port {}", engine.port));
    let program = otela(home);
    let mut shell = std::process::Command::new("sh");
    let line = line.replacen("otela", r#"exec "$0""#, 1) + " --bind 127.0.0.1 " + more;
    shell.env_clear().env("HOME", home).args(["-c", &line]);
    Process::spawn("worker", shell.arg(program.get_program()))
}

#[test]
#[ignore = "needs Chromium"]
fn a_first_visit_leads_from_the_token_to_a_worker_on_the_heads_own_machine_and_shows_no_secret() {
    let home = TempDir::new().unwrap();
    std::fs::create_dir(home.path().join(".config")).unwrap();
    let head = Setup::head().by_default().start();
    // So that the head's folder is the usual one of the worker's user, as on one machine.
    std::os::unix::fs::symlink(head.dir.path(), home.path().join(".config/opentela")).unwrap();
    let mut page = open(&head);
    page.wait_for_text("#sign-in", "cat ~/.config/opentela/admin-token");
    assert_eq!(page.texts("[role=alert]"), [""; 0]);
    page.screenshot("first");
    page.sign_in(&format!(" {} ", head.admin_token));
    page.wait_for_text("#empty", "Add a worker");
    assert_eq!(page.texts("#attention, [role=alert]"), [""; 0]);
    page.screenshot("empty");
    let shown = page.evaluate("document.documentElement.outerHTML + location.href");
    let shown = shown.as_str().unwrap().to_owned() + &head.read("/v1/overview").text();
    for name in ["mesh-secret", "admin-token"] {
        assert!(!shown.contains(&head.secret(name)), "{name}");
    }

    let engine = Engine::holding("m");
    page.choose("where", "elsewhere");
    page.wait_for_text("#join", "mesh-secret there, or set OF_MESH_SECRET");
    page.choose("where", "here");
    page.fill("name", "Ana's $HOME box");
    let _worker = join_as_shown(&mut page, &engine, home.path(), "");
    page.wait_for_text("#attention", "Nothing needs attention");
    page.visit("Workers");
    assert_has(&page.wait_for_text(ROWS, "serving"), "Ana's $HOME box");

    page.visit("Try a model");
    page.activate("Send");
    let call = engine.next_call();
    assert_eq!(call.header("authorization"), None);
    call.begin_stream();
    call.say("Blue");
    page.wait_for_text("#answer", "Blue");
    page.activate("Sign out");
    page.wait_for("h1", |title| title == "Sign in");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn an_open_meshs_command_needs_no_secret_and_a_node_that_is_alone_shows_none() {
    let head = Setup::head().set("mesh.open", true).start();
    let (mut page, engine, home) = (open(&head), Engine::new("m"), TempDir::new().unwrap());
    page.choose("where", "elsewhere");
    assert!(
        !page
            .wait_for_text("#join", "--public-addr")
            .contains("secret")
    );
    let free_ports = "--port 0 --tcpport 0 --udpport 0";
    let _worker = join_as_shown(&mut page, &engine, home.path(), free_ports);
    page.wait_for_text("#mesh", "serving");
    // It would answer a client that shows any text at all.
    page.activate("Sign in");
    page.fill("secret", "anything");
    page.press("Enter");
    page.wait_for_text("#sign-in [role=alert]", "did not accept");
    page.finish();

    let alone = Setup::bare("alone").start();
    let mut page = open(&alone);
    page.wait_for_text("#empty", "serves only its own machine");
    assert_eq!(page.texts("#join"), [""; 0]);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_worker_is_found_by_its_id_which_can_be_copied_and_stays_in_view_when_it_is_lost() {
    let head = Setup::head().start();
    let relay = Setup::new("relay")
        .flag("role", "relay")
        .joining(&head)
        .start();
    let _others = [(); 2].map(|()| head.add_worker("other"));
    let mut worker = head.add_worker_with("m", |setup| {
        let job = setup
            .env("SLURM_JOB_ID", "7")
            .env("SLURMD_NODENAME", "nid7");
        job.env("SLURM_CLUSTER_NAME", "alps")
            .set("service.expires_at", "3h")
    });
    let invites = |node: &Node| node.process.log().contains("Workers join with");
    assert_eq!(
        [&head, &relay, &worker.node].map(invites),
        [true, true, false]
    );
    let gpus = json!({"hardware": {"gpus": [{"name": "H100"}, {"name": "H100"}]}});
    (worker.send_as_admin(&Request::post("/v1/dnt/_node", gpus.to_string()))).expect(200);
    let mut page = open(&head);
    let unused = page.wait_for_text("#mesh .relayed", short(&relay.id));
    assert_has(&unused, "No worker uses it");
    page.wait_for_text("#mesh .direct", "alps");

    page.visit("Workers");
    let row = page.wait_for_text(ROWS, "2 × H100");
    for fact in ["serving", "nid7", short(&worker.id), "alps", "TCP", "2 h 5"] {
        assert_has(&row, fact);
    }
    page.press("/");
    page.type_text(&short(&worker.id)[..4]);
    let is_alone = |rows: &str| rows.contains("nid7") && !rows.contains("other");
    page.wait_for(ROWS, is_alone);
    page.reload();
    page.wait_for(ROWS, is_alone);
    let filter = page.evaluate("document.querySelector('[type=search]').value");
    assert_eq!(filter, short(&worker.id)[..4]);

    page.activate("nid7");
    page.wait_for("#peer-id code", |id| id == worker.id);
    page.activate("Copy the peer ID");
    page.wait_for_text("#peer-id button", "Copied");
    assert_eq!(page.evaluate("getSelection().toString()"), worker.id);
    // A guest may look, and is asked for the token when it acts.
    page.activate("Drain nid7");
    page.wait_for_text("#sign-in", "Changes need the admin token");
    page.activate("Go back");

    worker.node.process.kill();
    page.visit("Overview");
    page.wait_for_text("#attention", "Not answering: nid7");
    page.wait_for_text("#attention", "No worker is left for: m");
    page.wait_for_text("#models tbody tr:first-child", "no worker");
    page.activate("See the workers");
    assert_has(&page.wait_for(ROWS, is_alone), "lost");

    // All that a filter finds are drained together, and no other.
    let _third = head.add_worker("third");
    page.sign_in(&head.admin_token);
    page.choose("show", "");
    page.search("other");
    page.wait_for("#workers .pill", |states| states == "serving\nserving");
    page.activate("Drain these 2");
    page.wait_for_text("dialog[role=alertdialog]", "Drain 2 workers?");
    page.confirm("Drain");
    wait_until("they get nothing", || head.models() == ["third"]);
    page.activate("Undrain these 2");
    page.confirm("Undrain");
    page.wait_for("#workers .pill", |states| states == "serving\nserving");
    assert_eq!(head.read("/v1/admin/routing").json()["drained"], json!([]));
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_prompt_streams_and_every_way_of_ending_is_told_apart() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    let mut page = open(&head);
    page.visit("Try a model");
    page.fill("prompt", "Say it");
    let begin = |page: &mut Browser, text: &str| {
        page.activate("Send");
        let call = worker.engine.next_call();
        call.begin_stream();
        call.say(text);
        page.wait_for("#answer", |shown| shown == text);
        call
    };

    let call = begin(&mut page, "One");
    assert_eq!(call.json()["messages"][0]["content"], "Say it");
    let event = "data: {\"choices\":[{\"delta\":{\"content\":\" <i>é\"}}]}\r\n\r\ndata: [DONE]\n\n";
    let (first, second) = event.as_bytes().split_at(event.find('é').unwrap() + 1);
    assert!(call.chunk(first) && call.chunk(second));
    call.end_stream();
    assert_has(&page.wait_for_text("#outcome", "Done"), short(&worker.id));
    assert_eq!(page.texts("#answer"), ["One <i>é"]);

    let mut call = begin(&mut page, "Two");
    page.activate("Stop");
    call.expect_close();
    page.wait_for_text("#outcome", "Stopped");

    begin(&mut page, "Three").reset();
    page.wait_for_text("#outcome .bad", "The stream was cut");
    begin(&mut page, "Four").end_stream();
    page.wait_for_text("#outcome .bad", "The stream was cut");

    let call = begin(&mut page, "Five");
    call.event(r#"{"error":{"message":"out of memory"}}"#);
    page.wait_for_text("#outcome .bad", "The engine failed: out of memory");

    let call = begin(&mut page, "Six");
    call.event(r#"{"choices":[{"delta":{},"finish_reason":"abort"}]}"#);
    call.event("[DONE]");
    call.end_stream();
    page.wait_for_text("#outcome .bad", "abort");

    for (body, shown) in [
        (r#"{"error":{"message":"too long"}}"#, "Too long (400)"),
        (r#"{"detail":"no chat template"}"#, "No chat template (400)"),
    ] {
        page.activate("Send");
        worker.engine.next_call().reply(400, body);
        page.wait_for_text("#outcome .bad", shown);
    }

    page.visit("Overview");
    // These figures are of the last minute, however long the above has taken.
    worker.engine.script(Call::stream_one_token);
    head.send(&Request::streamed("m")).expect(200);
    head.chat("absent").expect(503);
    page.wait_for_text("#tiles .bad", " requests");
    page.wait_for_text("#verdict", "% is");
    // Axes and their labels are grey, so colour is data.
    let is_drawn = "[...document.querySelectorAll('canvas')].filter((plot) =>
        plot.getContext('2d').getImageData(0, 0, plot.width, plot.height / 2).data
            .some((red, at, all) => at % 4 == 0 && all[at + 3] > 99 && Math.abs(red - all[at + 2]) > 80)).length";
    wait_until("all three plots show it", || page.evaluate(is_drawn) == 3);
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_any_name_shows_as_text_and_every_view_is_readable_at_320_pixels() {
    let markup =
        r#"<img src=x onerror="document.title='broken'"></td><script>alert(1)</script>&amp;"#;
    let llamas = [
        "meta-llama/Llama-3.1-8B-Instruct",
        "meta-llama/Llama-3.3-70B-Instruct",
    ];
    let head = Setup::head().start();
    let worker = head.add_worker_with(markup, |setup| {
        let groups = llamas.map(|it| format!("model={it}")).join(",");
        let setup = setup.flag("service.identity_group", groups);
        (setup.set("labels.name", markup)).set("labels.cluster", markup)
    });
    head.chat("<b>unserved</b>");
    head.admin("POST /v1/admin/teams", json!({"name": markup}));
    let key = head.new_key(json!({"name": markup, "team": markup}));
    head.admin(
        "PUT /v1/admin/models/chat",
        json!({"targets": [{"model": markup}]}),
    );
    head.send(&Request::chat(markup).bearer(&key.secret))
        .expect(200);
    head.wait_for_usage(markup, 1);
    head.patch_routing(json!({"weights": {&worker.id: 2}}))
        .expect(200);

    let mut page = open(&head);
    page.resize(320, 640);
    page.sign_in(&head.admin_token);
    // Nothing is an element that should be text, sticks out of the screen, is clipped or lacks a name.
    let faults = "[...document.querySelectorAll('#console *')].filter((it) =>
        it.matches('main img, script, [onerror]') || it.checkVisibility() && !it.closest('.unseen, .skip, .plot, select') && (
            it.getBoundingClientRect().right > innerWidth + 1
            || it.scrollWidth > it.clientWidth + 1 && it.matches('.table, td, dialog')
            || it.matches('input, select, textarea') && !it.labels.length && !it.ariaLabel
        )).map((it) => it.outerHTML.slice(0, 200))";
    let check = |page: &mut Browser, name: &str, text: &str| {
        page.wait_for_text("#console", text);
        assert_eq!(page.evaluate(faults), json!([]), "{name}");
        page.screenshot(&format!("phone-{name}"));
    };
    for title in [
        "Overview",
        "Models",
        "Requests",
        "Routing",
        "Teams",
        "Usage",
        "Audit log",
    ] {
        page.visit(title);
        check(&mut page, title, markup);
    }
    page.visit("This node");
    check(&mut page, "node", "Path and query");
    page.visit("Keys");
    check(&mut page, "keys", markup);
    page.activate(&format!("Edit {markup}"));
    check(&mut page, "dialog", "Token budget");
    page.confirm("Cancel");
    page.visit("Workers");
    check(&mut page, "workers", markup);
    page.activate(markup);
    check(&mut page, "worker", &worker.id);
    for name in llamas {
        page.wait_for_text("#worker", name);
    }

    page.visit("Try a model");
    page.choose("model", markup);
    worker.engine.hold_calls();
    page.activate("Send");
    assert_eq!(worker.engine.next_call().json()["model"], markup);
    check(&mut page, "try", "Waiting");
    page.activate("Sign out");
    page.sign_in(&key.secret);
    check(&mut page, "account", "Completion tokens");
    page.finish();
}

#[test]
#[ignore = "needs Chromium and nginx"]
fn it_works_under_a_proxys_prefix_and_says_when_the_node_is_gone() {
    let (mut head, [worker]) = Setup::head().with_holding_workers();
    let addr = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let proxy = manuals_proxy(addr, &head);
    let mut page = Browser::open(&format!("http://{addr}/otela/"));
    page.visit("Try a model");
    page.activate("Send");
    let call = worker.engine.next_call();
    call.begin_stream();
    call.say("Through");
    page.wait_for_text("#answer", "Through");

    page.visit("Workers");
    drop(proxy);
    page.wait_for_text("#trouble", "The connection to the node failed");
    assert_eq!(page.texts(ROWS).len(), 1);
    page.screenshot("offline");
    let _proxy = manuals_proxy(addr, &head);
    page.wait_for_text("#pulse", "Live");

    head.process.signal(libc::SIGSTOP);
    page.wait_for_text("#trouble", "The node did not answer in time");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_loads_under_any_rate_limit_and_a_node_that_refuses_its_calls_is_not_called_offline() {
    let limited = |rate: f64| {
        let setup = Setup::head().set("security.rate_limit.enabled", true);
        (setup.set("security.rate_limit.burst", 1))
            .set("security.rate_limit.requests_per_second", rate)
    };
    let head = limited(0.001).start();
    let mut page = open(&head);
    page.wait_for("#pulse", |state| state == "Rate limited");
    assert_has(&page.wait_for_text("#trouble", "(429)"), "rate limit");
    page.finish();

    // It takes several calls in a row to find out that a secret is wrong.
    let head = limited(2.0).by_default().start();
    let mut page = open(&head);
    page.fill("secret", "wrong");
    page.press("Enter");
    page.wait_for_text("#sign-in [role=alert]", "did not accept");
    page.sign_in(&head.admin_token);
    page.wait_for_text("#empty", "Add a worker");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn a_token_of_the_operators_own_service_gets_its_models_and_a_prompt_box() {
    let service = Engine::new("unused");
    service.script(|call| match call.json()["token"].as_str() {
        Some("good") => call.reply(200, r#"{"key_id":"k1"}"#),
        Some("unlucky") => call.reply(500, "{}"),
        _ => call.reply(401, "{}"),
    });
    let url = format!("http://127.0.0.1:{}", service.port);
    let (head, [worker]) = Setup::head().set("security.auth_url", url).with_workers();
    worker.engine.script(crate::teams::answer);
    head.admin("POST /v1/admin/teams", json!({"name": "red"}));
    let private = json!({"targets": [{"model": "m"}], "teams": ["red"]});
    head.admin("PUT /v1/admin/models/reds-own", private);

    let mut page = open(&head);
    for (token, cause) in [
        ("bad", "did not accept"),
        ("unlucky", "cannot be checked now"),
    ] {
        page.fill("secret", token);
        page.press("Enter");
        page.wait_for_text("#sign-in [role=alert]", cause);
    }
    page.sign_in("good");
    page.wait_for("#models li", |models| models == "m");
    let notices = head.read("/v1/overview").json()["notices"].to_string();
    assert!(!notices.contains("missing api key"), "{notices}");
    page.activate("Send");
    let outcome = page.wait_for_text("#outcome", "Done");
    assert!(!outcome.contains(short(&worker.id)), "{outcome}");
    assert_eq!(page.texts("#answer"), ["Hi"]);
    assert_eq!(page.texts("nav, [role=alert]"), [""; 0]);
    head.wait_for_usage("/k1", 1);
    page.activate("Sign out");
    page.sign_in(&head.admin_token);
    page.visit("Usage");
    page.choose("by", "key");
    page.activate("/k1");
    page.wait_for_text("#usage tbody", "m\t1\t30\t10\t70");
    page.finish();
}

#[test]
#[ignore = "needs Chromium"]
fn resumed_streams_show_with_their_pause_and_others_with_their_reason() {
    let pool = Pool::of(resuming(), 2);
    let mut page = open(&pool.head);
    let (client, _) = pool.open(&chat(json!({})));
    pool.expect_resumed(client);
    let (mut client, _) = pool.open(&chat(json!({"seed": 1})));
    client.broken_response();
    page.wait_for_text("#tiles", "mean pause");
    page.wait_for_text("#tiles", "seed 1");
    page.screenshot("resumed");
    page.finish();
}
