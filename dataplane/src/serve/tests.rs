use super::table::Route;
use crate::message::{LLM, Refusal, Subpath};

#[test]
fn paths_lead_to_their_routes() {
    let service = |name, rest| Route::Service {
        name,
        rest: Subpath::new(rest),
    };
    for (method, target, route) in [
        (
            "POST",
            "/v1/chat/completions?a=/b",
            service(LLM, "/v1/chat/completions?a=/b"),
        ),
        (
            "POST",
            "/v1/service/llm/v1/models",
            service(LLM, "/v1/models"),
        ),
        (
            "GET",
            "/v1/service/llm/v1/modelsx",
            service(LLM, "/v1/modelsx"),
        ),
        ("GET", "/v1/service/s?x=..", service("s", "?x=..")),
        (
            "GET",
            "/v1/models/a/b?c",
            Route::Models {
                id: Some("a/b"),
                rest: Subpath::new("/v1/models/a/b?c"),
            },
        ),
        (
            "GET",
            "/v1/_service/s/",
            Route::Local {
                name: "s",
                rest: Subpath::new("/"),
            },
        ),
        (
            "GET",
            "/v1/p2p-service/id/s/x",
            Route::Peer {
                id: "id",
                service: Some("s"),
                rest: Subpath::new("/x"),
            },
        ),
        (
            "POST",
            "/v1/load_lora_adapter",
            Route::Api(Subpath::new("/v1/load_lora_adapter")),
        ),
        ("HEAD", "/v1/health?x", Route::Health),
        ("OPTIONS", "*", Route::Preflight),
    ] {
        assert_eq!(Route::of(method.as_bytes(), target), Ok(route));
    }
    for target in [
        "/v1/chat/../x",
        "/v1/audio/%2E%2e%2fx",
        "/v1/audio/..\\x",
        "v1",
    ] {
        assert_eq!(Route::of(b"GET", target), Err(Refusal::invalid_path()));
    }
    assert_eq!(
        Subpath::new("?a").target(Some("s")).concat(),
        "/v1/_service/s/?a"
    );
}
