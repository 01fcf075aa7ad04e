//! `routing.resume` on real SLURM.

use serde_json::{Value, json};

use super::slurm::{World, sim};
use crate::resume::pool::resuming;
use crate::support::{Process, Request, wait_for, wait_until};

/// The slow jobs would take minutes for it.
const TOKENS: usize = 4000;

fn text_of(stream: &str) -> String {
    let events = stream.lines().filter_map(|it| it.strip_prefix("data: "));
    let events = Vec::from_iter(events.flat_map(serde_json::from_str::<Value>));
    assert!(events.iter().all(|it| it["id"] == events[0]["id"]));
    let texts = events
        .iter()
        .map(|it| &it["choices"][0]["delta"]["content"]);
    texts.filter_map(Value::as_str).collect()
}

#[test]
#[ignore = "needs root and .ci/install/fleet"]
fn an_answer_outlives_one_job_that_is_cancelled_and_one_that_reaches_its_limit() {
    let world = World::with_head(resuming());
    let start = |id: u64, preset: &str, rate: u32| {
        let cmd = format!("{} --decode-rate {rate}", sim("m"));
        Process::run(&mut world.start_job(&cmd, &format!("--preset {preset}")));
        wait_for("the job can continue answers", || {
            let is_ready = |it: &Value| {
                it["labels"]["fleet_job"] == id.to_string().as_str()
                    && it["service"][0]["continues"].is_object()
            };
            let record = world.workers().into_iter().find(is_ready)?;
            Some(record["id"].as_str()?.to_owned())
        })
    };
    let tell = |worker: &str, action: &str| {
        let route = format!("POST /v1/admin/peers/{worker}/{action}");
        world.head.admin(&route, Value::Null);
    };
    let moves = |labels: &[(&str, &str)]| world.head.metric("otela_routing_resumed_total", labels);
    let body = json!({"model": "m", "stream": true, "max_tokens": TOKENS,
        "messages": [{"role": "user", "content": "Hi"}]});
    let request = Request::post("/v1/chat/completions", body.to_string());

    start(1, "small", 20);
    let mut client = world.head.begin(&request);
    client.head().expect(200);
    let reader = std::thread::spawn(move || client.response().text());
    let last = start(2, "small", 0);
    tell(&last, "drain");
    // A minute is the shortest limit that SLURM has, and nothing else must start within it.
    start(3, "brief", 20);
    world.shell("scancel 1");
    wait_until("the answer has moved", || moves(&[]) == 1.0);
    tell(&last, "undrain");
    let resumed = reader.join().unwrap();

    assert_eq!(moves(&[("cause", "handed_back")]), 1.0);
    assert_eq!(moves(&[]), 2.0);
    let uncut = text_of(&world.head.send(&request).text());
    assert!(text_of(&resumed) == uncut && uncut.split(' ').count() == TOKENS);
}
