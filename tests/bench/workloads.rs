//! `bench run` with prompts from files, conversations, other APIs, records and thresholds.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Bench, number};
use crate::support::{Engine, Message, Setup, Sim, assert_has, create_key, llama_server};

/// An engine that answers `token`.
fn engine() -> Engine {
    let engine = Engine::new("m");
    engine.script(|call| call.stream_one_token());
    engine
}

fn contents(call: &Message) -> Value {
    let messages = call.json()["messages"].take();
    let contents = messages.as_array().unwrap().iter().map(|it| &it["content"]);
    json!(Vec::from_iter(contents))
}

fn records(bench: &Bench) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    bench.read("records").lines().map(parse).collect()
}

#[test]
fn a_conversation_waits_for_each_reply_thinks_and_sends_the_reply_back() {
    let (bench, engine) = Bench::on(Engine::holding("m"));
    bench.write("prompts", r#"{"turns": ["A", "B", "C", "D"]}"#);
    let flags = "--prompts prompts --concurrency 4 --think-time 200ms --session-header X-Chat";
    let mut process = bench.begin_load(&format!("{flags} --records records"));
    let first = engine.next_call();
    let session = first.header("x-chat").unwrap().to_owned();
    first.begin_stream();
    first.say("one");
    first.say(" two");
    let before_the_end = Instant::now();
    first.event("[DONE]");
    first.end_stream();

    let second = engine.next_call();
    assert!(before_the_end.elapsed() >= Duration::from_millis(200));
    assert_eq!(contents(&second), json!(["A", "one two", "B"]));
    assert_eq!(second.header("x-chat"), Some(&*session));
    second.reply(500, "broken");
    assert!(process.wait().success());
    assert!(process.log().contains("2 turns were not sent"));

    let [first, second] = &records(&bench)[..] else {
        panic!("expected two records");
    };
    let facts = ["turn", "session", "status", "error"].map(|name| &second[name]);
    assert_eq!(json!(facts), json!([2, session, 500, "status 500"]));
    // The pause belongs to neither request.
    let ended = number(&first["start_ms"]) + number(&first["total_ms"]);
    assert!(number(&second["start_ms"]) >= ended + 199.9);
}

#[test]
fn later_turns_find_their_cache_and_a_warm_up_neither_counts_nor_warms_it() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let load = "--turns 2 --requests 4 --prompt-tokens 64 --output-tokens 16 --warmup-requests 4";
    let step = bench.step(&format!("{load} --records records"));
    assert_eq!(step["succeeded"], 4);
    let tokens = |it: &Value| json!([it["prompt_tokens"], number(&it["cached_tokens"]) >= 64.0]);
    assert_eq!(
        Value::from_iter(records(&bench).iter().map(tokens)),
        json!([[64, false], [144, true], [64, false], [144, true]])
    );
}

#[test]
fn a_files_text_is_sent_unchanged_after_a_warm_up_and_again_when_it_runs_out() {
    let (bench, engine) = Bench::on(engine());
    bench.write(
        "prompts",
        "{\"prompt\":\"A\",\"topic\":1}\n{\"prompt\":\"B\"}",
    );
    let flags = "--prompts prompts --warmup-requests 1 --requests 3";
    let report = bench.load(flags);
    (report.expect(0).says("succeeded 3"))
        .says("1 prompts were sent again")
        .says("were not sent: topic");
    let sent = Vec::from_iter(engine.calls().iter().map(|it| contents(it)[0].take()));
    assert!(sent[0].as_str().unwrap().ends_with("] A"));
    assert_eq!(sent[1..], ["A", "B", "A"]);
}

#[test]
fn a_bad_record_stops_the_run_before_it_starts_or_in_a_pipe_when_it_is_reached() {
    let (bench, engine) = Bench::on(engine());
    bench.write("prompts", "{\"prompt\":\"A\"}\n\n{\"prompt\":7}\n");
    let flags = format!("run {} --prompts", bench.target);
    let report = bench.run(&format!("{flags} prompts")).expect(1);
    report.says("prompts: line 3: prompt must be a text");
    assert_eq!(engine.call_count(), 0);

    let piped = bench.run_after(
        "mkfifo pipe; (cat prompts >pipe &)",
        &format!("{flags} pipe"),
    );
    piped.expect(1).says("succeeded 1").says("pipe: line 3:");
    let twice = bench.run(&format!("{flags} pipe --sweep"));
    twice.expect(1).says("can be read only once");
    let live = bench.run(&format!("{flags} pipe --policy p2c"));
    live.expect(1).says("keep --policy from being restored");
}

#[test]
fn a_load_that_is_not_the_one_asked_for_gets_a_warning() {
    let (bench, engine) = Bench::on(Engine::new("m"));
    engine.script(|call| {
        let thought =
            r#"{"choices":[{"delta":{"reasoning_content":"Hm"},"finish_reason":"length"}]}"#;
        call.stream(&[thought, "[DONE]"]);
    });
    bench.write(
        "ids",
        r#"{"url": "/v1/completions", "body": {"prompt": [1, 2]}}"#,
    );
    let row = |at| json!({"timestamp": at, "input_length": 5, "output_length": 1});
    bench.write("trace", &json!([0, 12, 25].map(row)).to_string());
    for (flags, warning) in [
        (
            "--turns 3 --requests 3",
            "2 replies had no text to send back",
        ),
        ("--prompts ids --warmup-requests 1", "token IDs get no mark"),
        (
            "--trace trace",
            "3 requests in 0.025 s; if they are seconds, give --time-unit s",
        ),
        (
            "--trace trace --requests 2 --warmup-requests 9",
            "a warm-up had only 2 requests",
        ),
    ] {
        let run = bench.results(flags);
        assert!(run.to_string().contains(warning), "{run}");
    }
}

#[test]
fn of_a_huge_file_only_what_is_sent_is_read_and_described() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let rows = (0..100).map(|it| format!("2024-05-10 00:00:00.{it:03}+00:00,7,2\n"));
    let table = "TIMESTAMP,ContextTokens,GeneratedTokens\n".to_owned() + &String::from_iter(rows);
    for (flag, start, description) in [
        (
            "trace",
            table,
            "trace of 10 requests over 0.009 s: 70 tokens in, 20 out, 0 block ids",
        ),
        (
            "prompts",
            "{\"prompt\":\"A\"}\n".repeat(100),
            "prompts of huge",
        ),
    ] {
        // The rest is a hole, after a line that is no request.
        bench.write("huge", &(start + "1,2,3,4\n"));
        let file = fs::File::options()
            .write(true)
            .open(bench.dir.path().join("huge"));
        file.unwrap().set_len(1200 << 20).unwrap();
        let run = bench.results(&format!("--{flag} huge --requests 10"));
        assert_eq!(run["steps"][0]["succeeded"], 10);
        assert_eq!(run["workload"], description);
        if flag == "trace" {
            let report = bench.run("policies --trace huge --requests 10");
            report.expect(0).says("Replaying 10 requests");
        }
    }
}

#[test]
fn a_traces_text_session_and_model_are_used_and_seconds_must_be_named() {
    let (bench, engine) = Bench::on(engine());
    let trace = json!([
        {"timestamp": 0, "text_input": "A", "output_length": 3, "session_id": "s", "model": "other"},
        {"timestamp": 2, "text_input": "B", "output_length": 4, "session_id": "s"},
    ]);
    bench.write("trace", &trace.to_string());
    let flags = "--trace trace --speed 10";
    let report = bench.load(flags);
    report.expect(1).says("--time-unit s or --time-unit ms");
    assert_eq!(engine.call_count(), 0);

    assert!(number(&bench.step(&format!("{flags} --time-unit s"))["seconds"]) >= 0.2);
    let facts = |it: &Message| {
        json!([
            contents(it),
            it.json()["model"],
            it.json()["max_tokens"],
            it.header("x-session-id")
        ])
    };
    assert_eq!(
        Value::from_iter(engine.calls().iter().map(facts)),
        json!([[["A"], "other", 3, "s"], [["A", "token", "B"], "m", 4, "s"]])
    );
    let run = bench.results(&format!("{flags} --time-unit ms --override-model"));
    assert_eq!(run["model"], "m");

    let modelled = |flags| {
        bench
            .run(&format!("policies --trace trace {flags}"))
            .expect(0)
    };
    modelled("").says("give --time-unit s");
    assert!(!modelled("--time-unit s").text.contains("--time-unit"));
}

#[test]
fn a_mix_of_models_with_drawn_lengths_gets_a_row_for_each() {
    let bench = Bench::on_sim(&format!("{} --model n", Sim::INSTANT));
    let load =
        "--model n=3 --requests 40 --prompt-tokens 10..20 --output-tokens normal:9,3 --seed 1";
    let step = bench.step(&format!("{load} --records records"));
    let [m, n] = [0, 1].map(|index| number(&step["models"][index]["succeeded"]));
    assert!(m + n == 40.0 && 0.0 < m && m < n);
    let lines = records(&bench);
    for line in &lines {
        assert!((10.0..=20.0).contains(&number(&line["prompt_tokens"])));
        assert_eq!(line["output_tokens"], line["max_tokens"]);
    }
    assert!(
        lines
            .iter()
            .any(|it| it["max_tokens"] != lines[0]["max_tokens"])
    );

    let flags = "--api embeddings --embedding-inputs 3 --prompt-tokens 10 --requests 2";
    let step = bench.step(flags);
    assert_eq!([&step["prompt_tokens"], &step["output_tokens"]], [60, 0]);
}

#[test]
fn every_random_image_is_a_png_of_its_own() {
    let (bench, engine) = Bench::on(engine());
    bench.step("--images 2 --image-size 3x2 --requests 1");
    let parts = contents(&engine.last_call())[0].take();
    assert_ne!(parts[0], parts[1]);
    // The signature, and a header for 3 by 2 grey pixels with its checksum.
    let start = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAMAAAACCAAAAAC4HznG";
    assert_has(parts[0]["image_url"]["url"].as_str().unwrap(), start);
    assert_eq!(parts[2]["type"], "text");
}

#[test]
fn a_mistyped_model_stops_after_ten_on_every_route_of_a_head() {
    let (bench, sim) = (Bench::new(), Sim::start(Sim::INSTANT));
    let head = Setup::head().start();
    let _worker = Setup::worker(sim.port).serve(&head);
    let key = create_key(&head, "bench");
    for (path, models) in [
        ("", "typo"),
        ("/v1/service/llm", "typo"),
        ("/v1/service/typo", "typo"),
        ("", "m --model typo"),
    ] {
        let flags = format!(
            "--url http://{}{path} --api-key {key} --model {models}",
            head.addr
        );
        let report = bench.run(&format!("run {flags} --output-tokens 1 --requests 200"));
        (report.expect(1).says("failed 10")).says("every request for typo was refused");
    }
}

#[test]
fn users_text_stays_text_in_a_spreadsheet() {
    let (bench, engine) = Bench::on(Engine::new("m"));
    engine.script(|call| call.reply(400, "@SUM(1)"));
    let record = json!({"id": "=1+1,\"é\";=2", "session_id": "007", "model": "+m", "prompt": "A"});
    bench.write("prompts", &record.to_string());
    let flags = format!("run {} --prompts prompts --records", bench.target);
    bench.run(&format!("{flags} out.CSV")).expect(1);
    let table = bench.read("out.CSV");
    assert!(table.starts_with("\u{FEFF}step,load,policy,conversation,turn,session,line,id,"));
    assert_has(&table, r#""'007",1,"'=1+1,""é"";'=2","chat","'+m","#);
    assert_has(&table, r#",400,"status 400","'@SUM(1)","#);

    bench.run(&format!("{flags} records")).expect(1);
    assert_eq!(records(&bench)[0]["id"], record["id"]);
    let report = bench.run(&format!("{flags} prompts"));
    report.expect(1).says("which this run reads");
}

#[test]
fn thresholds_set_the_exit_status_and_times_need_their_unit() {
    let bench = Bench::on_sim(Sim::INSTANT);
    let run = |flags| bench.load(&format!("--requests 2 --json out {flags}"));
    let report = run(
        "--require failed<=0 --require total.max<1h --target-first-token 500ms --target-total 1m",
    );
    (report.expect(0).says("failed<=0 0 held")).says("Target: first token 500 ms, total 60000 ms");
    let report = run("--require succeeded>=3 --require knee>1").expect(3);
    report.says("succeeded>=3 2 MISSED knee>1 not measured MISSED");
    assert_eq!(bench.json("out")["thresholds"][0]["held"], false);
    for flags in [
        "--target-first-token 500",
        "--timeout 500",
        "--require total.p50<500",
    ] {
        run(flags).expect(1).says("with its unit, such as 500ms");
    }
}

#[test]
#[ignore = "needs .ci/install/engines"]
fn llama_cpp_holds_a_conversation_in_every_api() {
    let (_server, port) = llama_server("m", 256, &[]);
    let head = Setup::head().start();
    let _worker = Setup::worker(port).serve(&head);
    let bench = Bench::at(head.addr.port());
    let load =
        "--turns 2 --requests 2 --prompt-tokens 8 --output-tokens 3 --ignore-eos --records records";
    for api in ["chat", "completions", "messages", "responses"] {
        for streaming in ["", "--no-stream"] {
            let step = bench.step(&format!("--api {api} {load} {streaming}"));
            assert_eq!(
                [&step["succeeded"], &step["output_tokens"]],
                [2, 6],
                "{api}: {step}"
            );
            let [first, second] = [0, 1].map(|it| number(&records(&bench)[it]["prompt_tokens"]));
            assert!(first >= 8.0 && second > first + 8.0, "{api}");
        }
    }
}
