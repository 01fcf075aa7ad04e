//! `bench run` and `bench compare` against the simulated engine.

use serde_json::{Value, json};

use super::{Bench, number};
use crate::support::{ADMIN_TOKEN, Authority, Setup, Sim, assert_has, create_key, in_turn};

#[test]
fn a_closed_loop_reports_what_the_engine_did() {
    let bench = Bench::on_sim("--prefill-rate 1000 --decode-rate 100");
    let load = "--concurrency 2 --requests 6 --prompt-tokens 50 --output-tokens 5";
    let report = bench.load(&format!(
        "{load} --target-total 1m --json run.json --html run.html"
    ));
    report
        .expect(0)
        .says("succeeded 6 failed 0")
        .says("mean p50 p90 p99 p99.9 max");

    let step = &bench.json("run.json")["steps"][0];
    let counts = ["prompt_tokens", "output_tokens", "within_target"].map(|name| &step[name]);
    assert_eq!(counts, [300, 30, 6]);
    // The engine cannot be faster than its rates, although its headers leave at once.
    assert!(number(&step["first_token_ms"]["p50"]) >= 49.0);
    assert!(number(&step["total_ms"]["p50"]) >= 89.0);
    assert!(number(&step["inter_token_ms"]["max"]) >= 0.0);

    let page = bench.read("run.html");
    assert!(page.matches("<svg").count() >= 6);
    for outside in ["<script", "<link", "src=", "href=", "url("] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn an_open_loop_counts_from_the_scheduled_time() {
    let bench = Bench::on_sim("--prefill-rate 0 --decode-rate 20");
    // All ten are due at once, but each takes 50 ms and only one may be open.
    let load = "--rate 1e6 --concurrency 1 --requests 10 --output-tokens 2";
    let step = bench.step(&format!("{load} --target-total 40ms"));
    assert!(number(&step["total_ms"]["max"]) >= 490.0);
    assert_eq!([&step["succeeded"], &step["within_target"]], [10, 0]);
    assert_has(&step["warnings"].to_string(), "the generator was the limit");
}

#[test]
fn a_duration_bounds_every_kind_of_load() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let request = |ms| json!({"timestamp": ms, "input_length": 5, "output_length": 1});
    bench.write("trace", &format!("{}\n{}", request(0), request(86_400_000)));
    for load in [
        "--concurrency 2",
        "--rate 50",
        "--trace trace",
        "--no-stream",
    ] {
        let step = bench.step(&format!("{load} --duration 500ms"));
        assert!(number(&step["succeeded"]) >= 1.0, "{load}");
        assert_eq!(step["failed"], 0, "{load}");
    }
}

#[test]
fn a_sweep_stops_at_a_rate_that_the_engine_cannot_serve() {
    // One slot and 100 ms a request: ten a second at most.
    let bench = Bench::on_sim("--slots 1 --prefill-rate 0 --decode-rate 10");
    let load = "--sweep --rate 4 --requests 8 --output-tokens 2 --seed 1 --html run.html";
    let run = bench.results(load);
    let rates = |well: bool| {
        let steps = run["steps"].as_array().unwrap().iter();
        steps
            .filter(move |step| step["served_well"] == well)
            .map(|step| number(&step["offered_rate"]))
    };
    let lowest_bad = rates(false).reduce(f64::min).unwrap();
    let steps = run["steps"].as_array().unwrap().iter();
    let served = steps
        .filter(|step| step["served_well"] == true)
        .map(|step| number(&step["offered_rate"]).min(number(&step["requests_per_second"])));
    assert_eq!(run["knee"].as_f64(), served.reduce(f64::max));
    assert!(run["knee"].as_f64() <= Some(10.0));
    assert_has(&run["warnings"].to_string(), "rests on only 8 requests");
    assert!(rates(true).all(|rate| rate < lowest_bad));
    assert!(bench.read("run.html").contains("offered requests/s"));
}

#[test]
fn equal_block_ids_hit_the_prefix_cache() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let request =
        |ids| json!({"timestamp": 0, "input_length": 1024, "output_length": 3, "hash_ids": ids});
    let trace = [[0, 1], [0, 2], [3, 1], [4, 5]].map(|ids| request(ids).to_string());
    bench.write("trace.jsonl", &trace.join("\n"));
    let step = bench.step("--trace trace.jsonl --concurrency 1");
    // Only the second request begins as an earlier one did.
    assert_eq!(step["cached_share"], 512.0 / 4096.0);
    assert_eq!(step["output_tokens"], 12);
}

#[test]
fn a_trace_is_replayed_at_its_own_times() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let trace = "\u{FEFF}Timestamp;contexttokens;GeneratedTokens\r\n\r\n\
                 16.11.2023 18:15:46;30;4\r\n16.11.2023 18:15:50;1.200;5\r\n";
    bench.write("trace.csv", trace);
    let flags = "--trace trace.csv --speed 10";
    let step = bench.step(flags);
    assert_eq!([&step["prompt_tokens"], &step["output_tokens"]], [1230, 9]);
    assert!(number(&step["seconds"]) >= 0.4);

    bench.write("trace.csv", &trace.replace("1.200", "many"));
    bench
        .load(flags)
        .expect(1)
        .says("trace.csv: line 4")
        .says("\"many\"");
}

#[test]
fn the_key_is_sent_and_never_stored() {
    let bench = Bench::on_sim(&format!("{} --api-key sesame", Sim::INSTANT));
    let step = bench.step("--requests 2 --api-key sesame");
    assert_eq!(step["succeeded"], 2);
    assert!(!bench.read("run.json").contains("sesame"));

    let report = bench.load("--requests 1000000");
    report
        .expect(1)
        .says("10 status 401")
        .says("check --url, --api, --model and --api-key");

    // However short the run.
    let report = bench.load("--requests 1");
    report
        .expect(1)
        .says("needs a valid key, in OTELA_BENCH_API_KEY")
        .says("`otela keys create --name bench` makes one");
}

#[test]
fn each_worker_behind_a_head_gets_a_row_with_its_name_if_the_client_may_read_that() {
    let (sim, head) = (Sim::start(Sim::INSTANT), in_turn().start());
    let named = Setup::worker(sim.port)
        .flag("label", "name=gpu-1")
        .serve(&head);
    let unnamed = Setup::worker(sim.port).serve(&head);
    let bench = Bench::at(head.addr.port());
    let rows = |flags: &str, shown: &str| {
        let report = bench.load(&format!("--requests 10 {flags}")).expect(0);
        report
            .says(&format!("{shown} 5 0 320"))
            .says(&format!("{} 5 0 320", unnamed.id));
    };
    let by_name = format!("gpu-1 ({})", &named.id[44..]);
    rows("--json run.json", &by_name);
    let stored = bench.json("run.json")["steps"][0]["workers"].take();
    let is_named = |row: &Value| row["name"] == named.id && row["label"] == "gpu-1";
    assert!(stored.as_array().unwrap().iter().any(is_named), "{stored}");

    let key = create_key(&head, "bench");
    let flags = format!("--api-key {key} --admin-token {ADMIN_TOKEN}");
    rows(&flags, &named.id);
    rows(&format!("{flags} --policy round-robin"), &by_name);
}

#[test]
fn https_works_and_a_wrong_certificate_or_name_stops_the_run() {
    let (bench, sim) = (Bench::new(), Sim::start(Sim::INSTANT));
    let [right, wrong] = [(); 2].map(|()| Authority::new());
    right.install(&["127.0.0.1"], &right.path(""), ["cert.pem", "key.pem"]);
    let head = right.securing(Setup::head()).start();
    let _worker = Setup::worker(sim.port).serve(&head);
    let port = head.addr.port();
    let flags = |host, authority: &Authority| {
        let root = authority.root();
        format!("--url https://{host}:{port} --ca-file {root} --model m --requests 4")
    };
    let with_policy = flags("127.0.0.1", &right) + " --policy p2c --admin-token " + ADMIN_TOKEN;
    assert_eq!(bench.step(&with_policy)["succeeded"], 4);
    for flags in [flags("127.0.0.1", &wrong), flags("localhost", &right)] {
        bench
            .load(&flags)
            .expect(1)
            .says("invalid peer certificate");
    }
}

#[test]
fn with_http2_a_hundred_requests_share_a_connection() {
    let (bench, authority) = (Bench::new(), Authority::new());
    let setup = authority
        .securing(Setup::head())
        .set("dataplane.threads", 1);
    let (head, [worker]) = setup.with_holding_workers();
    for scheme in ["http", "https"] {
        let (addr, root) = (head.addr, authority.root());
        let load = "--model m --http2 --concurrency 250 --requests 250";
        let flags = format!("--url {scheme}://{addr} --ca-file {root} {load}");
        let sockets = head.process.open_files();
        std::thread::scope(|scope| {
            let step = scope.spawn(|| bench.step(&flags));
            let calls = [(); 250].map(|()| worker.engine.next_call());
            assert!(head.process.open_files() < sockets + 10);
            for (index, call) in calls.into_iter().enumerate() {
                assert_eq!(call.header("via"), Some("2 otela"));
                call.begin_stream();
                call.event(r#"{"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}"#);
                if index > 0 {
                    call.event("[DONE]");
                    call.end_stream();
                }
            }
            assert_eq!(step.join().unwrap()["succeeded"], 249);
        });
    }
}

#[test]
fn compare_sets_two_runs_side_by_side() {
    let bench = Bench::on_sim(Sim::INSTANT);
    for flags in [
        "--json a.json --requests 4",
        "--json b.json --requests 6 --concurrency 2",
    ] {
        bench.load(flags).expect(0);
    }
    let report = bench.run("compare a.json b.json").expect(0);
    report
        .says("succeeded 4 6 +50.0%")
        .says("first token p99.9")
        .says("the runs differ in load");

    bench.write("b.json", "{}");
    bench
        .run("compare a.json b.json")
        .expect(1)
        .says("b.json: not a file from");
}
