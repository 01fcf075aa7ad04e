//! What `bench run` says about a trace before it sends any of it.

use serde_json::json;

use super::Bench;
use crate::support::Engine;

#[test]
fn a_sparse_trace_in_seconds_is_announced_before_its_first_request() {
    let (bench, engine) = Bench::on(Engine::holding("m"));
    let row = |at| json!({"timestamp": at, "input_length": 5, "output_length": 1});
    bench.write("trace", &json!([0, 80_000, 86_400].map(row)).to_string());
    for (flags, is_said) in [
        ("", true),
        ("--time-unit s", false),
        ("--rate 0.001", false),
    ] {
        let process = bench.begin_load(&format!("--trace trace {flags}"));
        let _open = engine.next_call();
        let note = "3 requests in 86.400 s; if they are seconds, give --time-unit s";
        assert_eq!(process.log().contains(note), is_said, "{flags}");
    }
}
