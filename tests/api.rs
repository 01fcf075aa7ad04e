//! The operator's API through a real node's HTTP port, and the `otela admin` command.

use std::process::Command;

use crate::support::{
    Engine, Load, Node, Process, Request, Setup, Stream, assert_has, in_turn, wait_until,
    write_script,
};
use serde_json::{Value, json};

const NO_TOKEN: &str = "invalid or missing admin token";

fn admin(node: &Node, arguments: &str) -> Command {
    node.command(&Vec::from_iter(
        ["admin"].into_iter().chain(arguments.split(' ')),
    ))
}

#[track_caller]
fn run_admin(node: &Node, arguments: &str) -> Value {
    serde_json::from_str(&Process::run(&mut admin(node, arguments))).expect("it prints JSON")
}

#[test]
fn the_command_finds_the_token_that_a_node_has_made() {
    let head = Setup::head().by_default().start();
    let change = Request::new("PATCH", "/v1/admin/routing").body(r#"{"max_retries": 1}"#);
    assert_eq!(head.send(&change).refusal(401), NO_TOKEN);
    head.send_as_admin(&change).expect(200);

    let routing = run_admin(&head, "routing lb-policy=least-recent");
    assert_eq!(routing["lb-policy"], "least-recent");
    assert_eq!(routing["routing.max_retries"], 1);

    let mut wrong = admin(&head, "leave");
    let refusal = Process::fail(wrong.env("OF_SECURITY_ADMIN_TOKEN", "wrong"));
    assert_has(&refusal, NO_TOKEN);
    run_admin(&head, "leave");
    assert_eq!(
        head.get("/v1/ready").expect(503).json()["status"],
        "draining"
    );
}

#[test]
fn no_token_goes_to_a_proxy_and_no_password_comes_from_a_url() {
    let (proxy, ingest) = (Engine::new("proxy"), Engine::new("ingest"));
    ingest.script(|call| {
        let is_basic = call
            .header("authorization")
            .is_some_and(|it| it.starts_with("Basic"));
        call.reply(if is_basic { 400 } else { 200 }, "{}");
    });
    let [proxy_url, url] = [&proxy, &ingest].map(|it| format!("http://127.0.0.1:{}", it.port));
    let variables = [
        ("ALL_PROXY", &*proxy_url),
        ("http_proxy", &proxy_url),
        ("NO_PROXY", ""),
        ("no_proxy", ""),
    ];
    let setup = Setup::head().flag("ingest-url", url.replace("//", "//me:word@"));
    let head = variables
        .iter()
        .fold(setup, |it, (name, value)| it.env(name, value))
        .start();
    head.get("/v1/system/stats").expect(200);
    Process::run(admin(&head, "routing").envs(variables));
    assert_eq!((proxy.call_count(), ingest.call_count()), (0, 1));
}

#[test]
fn a_node_that_is_offered_as_an_engine_takes_no_writes_that_way() {
    let (target, front) = (Setup::head().start(), Setup::head().start());
    let service = json!({"name": "x", "port": target.addr.port(), "identity_group": ["all"]});
    front
        .try_admin("POST /v1/dnt/_node", json!({"service": [service]}))
        .expect(200);
    wait_until("it is offered", || front.lists(&front));
    front.get("/v1/_service/x/v1/dnt/peers").expect(200);
    let sign = Request::post("/v1/_service/x/v1/sign", r#"{"data":"00"}"#);
    assert_eq!(front.send_as_admin(&sign).refusal(401), NO_TOKEN);
}

#[test]
fn routing_changes_under_load_fail_no_request_and_take_effect() {
    let (head, workers) = Setup::head().with_workers::<2>();
    let load = Load::start(head.addr, 4, &Request::chat("m"));
    for policy in ["round-robin", "shortest-queue", "least-recent", "random"] {
        head.patch_routing(json!({"lb-policy": policy})).expect(200);
        load.wait_for_answers(20);
    }
    load.expect_no_failure();

    let weights = format!("routing weighted_routing=true weights.{}=0", workers[0].id);
    run_admin(&head, &weights);
    assert!((0..20).all(|_| head.chat("m").worker() == workers[1].id));
}

#[test]
fn a_drained_worker_finishes_its_stream_and_gets_nothing_until_it_is_undrained() {
    let head = in_turn().start();
    let busy = head.add_worker("m");
    busy.engine.hold_calls();
    let stream = Stream::open(head.connect(), &busy.engine);
    let spare = head.add_worker("m");

    let drain = format!("drain {}", busy.id);
    assert_eq!(run_admin(&head, &drain)["in_flight"], 1);
    let mut waiting = Process::spawn("admin", admin(&head, &drain).arg("--wait"));
    assert!((0..10).all(|_| head.chat("m").worker() == spare.id));
    stream.finish();
    assert!(waiting.wait().success());
    assert!(waiting.log().contains(r#""in_flight": 0"#));

    run_admin(&head, &format!("undrain {}", busy.id));
    run_admin(&head, &format!("drain {}", spare.id));
    let mut client = head.begin(&Request::chat("m"));
    busy.engine.next_call().ok();
    assert_eq!(client.response().worker(), busy.id);
}

#[test]
fn a_watcher_hears_of_a_worker_at_once_and_does_not_hold_up_a_shutdown() {
    let mut head = Setup::head().set("shutdown.grace", "0s").start();
    let mut watcher = head.begin(&Request::get("/v1/dnt/watch"));
    watcher.wait_for_text("event: snapshot\n");
    let mut worker = head.add_worker("watched");
    watcher.wait_for_text("model=watched");
    worker.node.process.kill();
    watcher.wait_for_text(&format!(
        "event: remove\ndata: {{\"id\":\"{}\"}}",
        worker.id
    ));
    head.process.stop();
}

#[test]
fn a_record_shows_labels_hardware_and_the_slurm_job() {
    let tools = tempfile::tempdir().unwrap();
    let table = "device,VRAM Total Memory (B),Card Series\ncard0,1073741824,Test GPU";
    for (name, output) in [("nvidia-smi", "No devices were found"), ("rocm-smi", table)] {
        write_script(&tools.path().join(name), &format!("echo '{output}'"));
    }
    let (head, engine) = (Setup::head().start(), Engine::new("m"));
    let worker = Setup::worker(engine.port)
        .flag("labels", "site=north")
        .env("PATH", tools.path().to_str().unwrap())
        .env("SLURM_JOB_ID", "4242")
        .env("SLURM_JOB_END_TIME", "4000000000")
        .env("SLURM_CLUSTER_NAME", "alpha")
        .serve(&head);
    let gpus = json!([{"name": "Test GPU", "total_memory": 1024, "used_memory": 0}]);
    wait_until("the GPU and the job's end are listed", || {
        let record = head.record(&worker);
        record["hardware"]["gpus"] == gpus && record["expires_at"] == 4_000_000_000_u64
    });
    let record = head.record(&worker);
    assert!(record["hardware"]["host_memory"].as_u64() > Some(100));
    assert_eq!(record["labels"], json!({"site": "north"}));
    let job = &record["slurm"];
    assert!(
        job["job_id"] == "4242" && job["cluster"] == "alpha",
        "{job}"
    );
}
