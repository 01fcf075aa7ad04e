//! Models under every name that their engines answer to, however many there are.

use serde_json::{Value, json};

use super::detection::play_ollama;
use crate::support::{Engine, Request, Setup, create_key_in, wait_until};

/// Lists `base` and its adapters, as vLLM and SGLang do.
fn list_adapters(engine: &Engine, make: &str, base: &str, adapters: &[String]) {
    let adapter = |name| json!({"id": name, "parent": base, "owned_by": make});
    let base = json!({"id": base, "parent": null, "max_model_len": 4096, "owned_by": make});
    let data = Value::from_iter([base].into_iter().chain(adapters.iter().map(adapter)));
    engine.set_page("/is_sleeping", 404, "");
    engine.set_page("/ready", 200, "");
    engine.set_page("/v1/models", 200, json!({"object": "list", "data": data}));
}

/// Each ends in 128 random bits, so the list does not compress.
fn adapter_names(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let name = |number| {
        let id = random.u128(..);
        format!("ft:llama-3.1-8b-instruct:customer-{number:05}:support-agent:{id:032x}")
    };
    (0..count).map(name).collect()
}

#[test]
fn ollamas_default_tag_may_be_left_out_also_by_a_key_that_is_limited_to_either_name() {
    let head = Setup::head().set("security.allow_anonymous", false).start();
    let [short, full, other] = ["tiny", "tiny:latest", "tiny:q4"].map(|model| {
        let name = model.replace(':', "-");
        create_key_in(head.dir.path(), &format!("{name} --model {model}"))
    });
    let engine = Engine::new("unused");
    play_ollama(&engine);
    let _worker = Setup::worker(engine.port).serve(&head);
    let ask = |model, key: &str| head.send(&Request::chat(model).bearer(key));
    for model in ["tiny", "tiny:latest"] {
        // On another engine the other name could be a model that the key may not use.
        for (key, sent) in [
            (&short, "tiny"),
            (&full, "tiny:latest"),
            (&head.admin_token, model),
        ] {
            ask(model, key).expect(200);
            assert_eq!(engine.last_call().json()["model"], sent);
            head.send(&Request::get(&format!("/v1/models/{model}")).bearer(key))
                .expect(200);
        }
        ask(model, &other).expect(403);
    }

    // Elsewhere the two may be different models, and a key reaches only its own.
    let unrelated = head.add_worker("tiny");
    for _ in 0..20 {
        ask("tiny", &full).expect(200);
    }
    assert_eq!(unrelated.engine.call_count(), 0);
}

#[test]
fn an_sglang_adapters_bare_name_is_answered_by_the_adapter() {
    let (head, engine) = (Setup::head().start(), Engine::new("unused"));
    list_adapters(&engine, "sglang", "org/base", &["sql".to_owned()]);
    let _worker = Setup::worker(engine.port).serve(&head);
    assert_eq!(head.models(), ["org/base", "org/base:sql", "sql"]);

    let long = "word ".repeat(100_000);
    let body = |model: &str, text: &str| {
        format!(
            r#"{{"messages":[{{"model":"sql","content":"{text}"}}], "model" : "{model}" ,"n":1.0}}"#
        )
    };
    for (asked, sent, text) in [
        ("sql", "org/base:sql", "é"),
        (r"s\u0071l", "org/base:sql", &long),
        ("org/base:sql", "org/base:sql", ""),
        ("org/base", "org/base", ""),
    ] {
        let request = Request::post("/v1/chat/completions", body(asked, text));
        head.send(&request).expect(200);
        assert!(engine.last_call().text() == body(sent, text), "{asked}");
    }
    head.send(&Request::chat("sql").header("X-Otela-Identity-Group", "model=org/base"))
        .expect(200);
    assert_eq!(engine.last_call().json()["model"], "org/base:sql");
}

#[test]
fn two_thousand_adapters_are_served_by_every_head() {
    let (first, engine) = (Setup::head().start(), Engine::new("unused"));
    let mut adapters = adapter_names(2000);
    list_adapters(&engine, "vllm", "base", &adapters);
    let setup = Setup::worker(engine.port).flag("service.health_interval", "1s");
    let worker = setup.serve(&first);
    let second = Setup::head().joining(&first).start();
    for head in [&first, &second] {
        wait_until("all are listed", || head.models().len() == 2001);
        for model in adapters.iter().step_by(111).chain([&"base".to_owned()]) {
            head.chat(model).expect(200);
            assert_eq!(engine.last_call().json()["model"], **model);
        }
    }

    let page = first.read("/metrics").text();
    assert_eq!(
        page.matches("\notela_group_workers{").count(),
        20,
        "only those in use"
    );

    adapters[0] = "a-new-one".to_owned();
    list_adapters(&engine, "vllm", "base", &adapters);
    adapters.push("base".to_owned());
    adapters.sort();
    wait_until("a change arrives", || second.models() == adapters);
    assert!(!worker.process.log().contains("not offered"));
}

#[test]
fn of_a_list_that_is_too_long_the_base_model_and_what_fits_are_served_with_a_warning() {
    let (head, engine) = (Setup::head().start(), Engine::new("unused"));
    let padded = |name| format!("{name}-{}", "x".repeat(900));
    // The names are too many to publish, and the last is beyond what is read of a list.
    let mut adapters = Vec::from_iter(adapter_names(1200).into_iter().map(padded));
    adapters.push("x".repeat(7 << 20));
    list_adapters(&engine, "vllm", "base", &adapters);
    let mut worker = Setup::worker(engine.port).serve(&head);
    (worker.process).wait_for_log("lists more models than can be read");
    (worker.process).wait_for_log("models are not offered");
    wait_until("what fits is listed", || head.models().len() > 1000);
    head.chat("base").expect(200);
    head.chat(&head.models()[1]).expect(200);
}
