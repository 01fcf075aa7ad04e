//! The ingest server and `/v1/system/stats`. No GPU is needed: a script stands in for `nvidia-smi`.

use std::net::{SocketAddr, TcpListener};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Call, Connection, Engine, Home, Request, Response, Setup, proc_field, wait_until, write_script,
};

/// A folder for `PATH`, whose `nvidia-smi` prints the file `output` beside it and notes each run.
fn scripted_gpus(output: &str) -> TempDir {
    let tools = TempDir::new().unwrap();
    let script = r#"PATH=/usr/bin:/bin; cd "${0%/*}"; echo "$*" >>runs; cat output"#;
    write_script(&tools.path().join("nvidia-smi"), script);
    tools.write("output", output);
    tools
}

fn get(addr: SocketAddr, path: &str) -> Response {
    Connection::open(addr).send(&Request::get(path))
}

fn ingress(component: &str) -> Setup {
    Setup::new(component)
        .flag("component", component)
        .set("ingest.port", 0)
}

#[test]
fn ingress_alone_serves_current_figures_and_opens_no_other_port() {
    let tools = scripted_gpus(
        "0, GPU-a, 30, 0, 1, 81559, Other\n1, GPU-b, 61, 97, 70123, 81559, NVIDIA H100\n",
    );
    let (home, path) = (TempDir::new().unwrap(), tools.path().to_str().unwrap());
    let setup = ingress("ingress")
        .env("PATH", path)
        .env("CUDA_VISIBLE_DEVICES", "1");
    let mut process = setup.spawn(home.path());
    let addr = process.wait_for_addr("Ingest server listening on ");
    assert_eq!(process.listeners().len(), 1);
    let health = get(addr, "/health").expect(200).json();
    assert_eq!(health["status"], "ok");
    humantime::parse_rfc3339(health["timestamp"].as_str().unwrap()).unwrap();
    get(addr, "/v1/dnt/table").expect(404);

    let status = || get(addr, "/status").expect(200).json();
    let gpus = json!([{
        "index": 1, "name": "NVIDIA H100", "temperature": 61, "utilization_percent": 97,
        "memory_usage": 70123, "memory_total": 81559,
    }]);
    wait_until("the GPU is listed", || status()["gpu"] == gpus);
    let warm = "0, GPU-a, 0, 0, 0, 0, A\n1, GPU-b, 80, 1, 2, 3, B\n";
    tools.write("output", warm);
    wait_until("it has warmed up", || {
        status()["gpu"][0]["temperature"] == 80
    });

    let figures = status();
    let kib: u64 = proc_field("meminfo", "MemTotal").unwrap().parse().unwrap();
    let memory = |name: &str| figures["memory"][name].as_u64().unwrap();
    assert_eq!(memory("host_total_bytes"), kib << 10);
    assert!((1..memory("host_total_bytes")).contains(&memory("host_used_bytes")));
    let resident = process.memory("VmRSS") as u64;
    assert!((resident / 2..resident * 2).contains(&memory("alloc_bytes")));
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(figures["cpu"]["num_cpu"], cores);
    // This loop is load enough.
    wait_until("the processors are in use", || {
        status()["cpu"]["usage_percent"].as_f64() > Some(0.0)
    });

    let runs = || tools.read("runs").lines().count();
    let (before, began) = (runs(), std::time::Instant::now());
    (0..50).for_each(|_| drop(status()));
    assert!(runs() - before <= began.elapsed().as_secs() as usize + 1);

    process.stop();
}

#[test]
fn component_all_is_a_node_too_and_a_taken_port_stops_it() {
    let mut node = ingress("all").start();
    let addr = node.process.wait_for_addr("Ingest server listening on ");
    let total = |reply: Response| reply.expect(200).json()["memory"]["host_total_bytes"].take();
    assert_ne!(total(get(addr, "/status")), Value::Null);
    assert_eq!(
        total(node.get("/v1/system/stats")),
        total(get(addr, "/status"))
    );

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = ingress("all").set("ingest.port", taken.local_addr().unwrap().port());
    setup.fails("ingest.port");
}

#[test]
fn with_an_ingest_url_the_figures_and_the_failures_are_that_servers() {
    let mut server = Engine::new("unused");
    let url = format!("http://127.0.0.1:{}/", server.port);
    let node = Setup::head().flag("ingest-url", url).start();
    let stats = || node.get("/v1/system/stats");
    server.script(|call| call.reply(200, r#"{"gpu":[]}"#));
    assert_eq!(stats().expect(200).json(), json!({"gpu": []}));
    assert_eq!(server.last_call().second_word(), "/status");
    server.script(|call| call.reply(200, "<html>"));
    assert_eq!(stats().refusal(500), "failed to decode ingest response");
    server.script(|call| call.reply(404, "{}"));
    assert_eq!(stats().expect(502).json()["status"], 404);
    server.hold_calls();
    assert_eq!(stats().refusal(502), "failed to contact ingest service");
    server.script(Call::ok);
    server.stop();
    assert_eq!(stats().refusal(502), "failed to contact ingest service");
}
