use otela_common::{Admission, PeerView, Reach, Routing, Tier};

use super::dispatch::may_retry;
use super::select::{Demands, NoPick, Selector};
use super::*;
use crate::testing::{peer_id, snapshot, worker};
use crate::{policy, scan};

const NOW: u64 = 1000;

#[derive(Clone)]
struct Case {
    body: &'static str,
    fallback: Tier,
    allowed: Option<String>,
    trust: u32,
    tried: Vec<u8>,
    admission: Admission,
}

fn case(body: &'static str, fallback: Tier) -> Case {
    Case {
        body,
        fallback,
        allowed: None,
        trust: 0,
        tried: Vec::new(),
        admission: Admission::default(),
    }
}

impl Case {
    /// Every distinct outcome of 200 selections, with workers by their numbers.
    fn outcomes(&self, snapshot: &Snapshot) -> Vec<Result<u8, NoPick>> {
        let service = &snapshot.services["llm"];
        let tried: Vec<_> = self.tried.iter().copied().map(peer_id).collect();
        let numbers: Vec<_> = (0..5).map(peer_id).collect();
        let mut selector = Selector {
            values: &scan::find(&service.keys, b"", self.body.as_bytes(), ""),
            demands: Demands {
                fallback: self.fallback,
                allowed_peers: self.allowed.as_deref().map(str::as_bytes),
                trust: self.trust,
            },
            tried: &tried,
            admission: &self.admission,
            policy: policy::for_routing(&Routing::default()),
            now: NOW,
            random: &mut fastrand::Rng::with_seed(1),
        };
        let number = |id| numbers.iter().position(|known| *known == id).unwrap() as u8;
        let select = |_| {
            selector
                .select(service)
                .map(|pick| number(pick.candidate.peer.id))
        };
        let mut outcomes: Vec<_> = (0..200).map(select).collect();
        outcomes.sort();
        outcomes.dedup();
        outcomes
    }
}

const M: &str = r#"{"model":"m"}"#;

fn tiers() -> [PeerView; 4] {
    let trusted = PeerView {
        trust: 2,
        ..worker(3, &["model=*"])
    };
    [
        worker(1, &["model=m"]),
        worker(2, &["model=m", "task=t"]),
        trusted,
        worker(4, &["all"]),
    ]
}

#[test]
fn the_best_permitted_tier_is_used() {
    let mesh = snapshot(tiers());
    let outcomes = |body, fallback| case(body, fallback).outcomes(&mesh);
    assert_eq!(outcomes(M, Tier::CatchAll), [Ok(1), Ok(2)]);
    assert_eq!(
        outcomes(r#"{"task":"t","model":"m"}"#, Tier::Exact),
        [Ok(1), Ok(2)]
    );
    assert_eq!(outcomes(r#"{"task":"t"}"#, Tier::Exact), [Ok(2)]);
    assert_eq!(
        outcomes(r#"{"model":"M"}"#, Tier::Exact),
        [Err(NoPick::NoMatch)]
    );
    assert_eq!(outcomes(r#"{"model":null}"#, Tier::Wildcard), [Ok(3)]);
    assert_eq!(outcomes("{}", Tier::Wildcard), [Err(NoPick::NoMatch)]);
    assert_eq!(outcomes("not json", Tier::CatchAll), [Ok(4)]);
}

#[test]
fn filters_and_failures_move_a_request_down_the_tiers_that_it_permits() {
    let mesh = snapshot(tiers());
    let allowed = Some(format!("x, {} ,", peer_id(4)));
    for (narrowed, fallen_back, refused) in [
        (
            Case {
                tried: vec![1, 2],
                ..case(M, Tier::Exact)
            },
            3,
            NoPick::Tried,
        ),
        (
            Case {
                trust: 1,
                ..case(M, Tier::Exact)
            },
            3,
            NoPick::Untrusted,
        ),
        (
            Case {
                allowed,
                ..case(M, Tier::Exact)
            },
            4,
            NoPick::NotAllowed,
        ),
    ] {
        assert_eq!(narrowed.outcomes(&mesh), [Err(refused)]);
        let lenient = Case {
            fallback: Tier::CatchAll,
            ..narrowed
        };
        assert_eq!(lenient.outcomes(&mesh), [Ok(fallen_back)]);
    }
}

#[test]
fn a_worker_that_just_failed_is_the_last_resort() {
    let mesh = snapshot(tiers());
    let avoid = |number, until| {
        mesh.peers[&peer_id(number)]
            .load
            .begin(1)
            .avoid_until(until)
    };
    avoid(1, NOW + 1);
    avoid(2, NOW);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Ok(2)]);
    avoid(2, NOW + 1);
    assert_eq!(case(M, Tier::Exact).outcomes(&mesh), [Ok(1), Ok(2)]);
}

#[test]
fn a_connecting_worker_is_waited_for_only_if_there_is_no_other() {
    let connecting = PeerView {
        reach: Reach::Connecting,
        ..worker(1, &["model=m"])
    };
    let mesh = snapshot([connecting, worker(2, &["all"])]);
    assert_eq!(
        case(M, Tier::Exact).outcomes(&mesh),
        [Err(NoPick::Connecting)]
    );
    assert_eq!(case(M, Tier::CatchAll).outcomes(&mesh), [Ok(2)]);
}

#[test]
fn admission_sheds_first_attempts_only() {
    let mesh = snapshot(tiers());
    let admission = Admission {
        enabled: true,
        expected_workers: 4,
        ..Admission::default()
    };
    let first = Case {
        admission,
        ..case(M, Tier::Exact)
    };
    assert_eq!(first.outcomes(&mesh), [Ok(1), Ok(2), Err(NoPick::Shed)]);
    assert_eq!(
        Case {
            tried: vec![1],
            ..first
        }
        .outcomes(&mesh),
        [Ok(2)]
    );
}

#[test]
fn retries_stop_at_their_limit_and_can_be_kept_to_unsent_requests() {
    let usual = Routing::default();
    assert!(may_retry(&usual, 3, Fault::Broken) && !may_retry(&usual, 4, Fault::Broken));
    let careful = Routing {
        retry_after_send: false,
        ..usual.clone()
    };
    assert!(may_retry(&careful, 1, Fault::EngineDown) && !may_retry(&careful, 1, Fault::Broken));
    assert!(!may_retry(&careful, 1, Fault::from_code(200)));
    let off = Routing {
        retry_enabled: false,
        ..usual
    };
    assert!(!may_retry(&off, 1, Fault::Unreachable));
}

#[test]
fn paths_lead_to_their_routes() {
    let service = |name, rest| Route::Service {
        name,
        rest: Rest(rest),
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
                rest: Rest("/v1/models/a/b?c"),
            },
        ),
        (
            "GET",
            "/v1/_service/s/",
            Route::Local {
                name: "s",
                rest: Rest("/"),
            },
        ),
        (
            "GET",
            "/v1/p2p-service/id/s/x",
            Route::Peer {
                id: "id",
                service: Some("s"),
                rest: Rest("/x"),
            },
        ),
        (
            "POST",
            "/v1/load_lora_adapter",
            Route::Api(Rest("/v1/load_lora_adapter")),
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
    assert_eq!(Rest("?a").target(Some("s")).concat(), "/v1/_service/s/?a");
}
