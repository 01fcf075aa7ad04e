//! What OpenAI's clients do that a plain HTTP client does not.

use super::keyed::{self, KEY};
use crate::support::{Request, SWITCHING, Setup, Stream, stay_on_http1};

fn realtime(subprotocols: &str) -> Request {
    Request::websocket("/v1/realtime?model=m").header("Sec-WebSocket-Protocol", subprotocols)
}

#[test]
fn a_client_that_hangs_up_at_done_has_had_its_whole_reply() {
    let (head, [worker]) = Setup::head().with_holding_workers();
    for (last, status) in [("[DONE]", 200), (r#""[DONE]""#, 499)] {
        let mut stream = Stream::open(head.connect(), &worker.engine);
        stream.call.event(last);
        stream.client.wait_for_text(last);
        drop(stream.client);
        stream.call.expect_close();
        head.wait_for_counted(status, 1);
    }
    head.wait_for_in_flight(0);
}

#[test]
fn a_browsers_key_is_taken_from_the_subprotocols_and_reaches_no_engine() {
    stay_on_http1();
    let realtime = |key: &str| realtime(&format!("realtime, openai-insecure-api-key.{key}"));
    let ((guarded, _keys), open) = (keyed::start(Setup::head()), Setup::head().start());
    guarded.send(&realtime("wrong")).expect(401);
    for head in [guarded, open] {
        let worker = head.add_worker("m");
        worker.engine.hold_calls();
        let (mut client, call) = (head.begin(&realtime(KEY)), worker.engine.next_call());
        assert_eq!(call.header("sec-websocket-protocol"), Some("realtime"));
        call.write(format!(
            "{SWITCHING}Sec-WebSocket-Protocol: realtime\r\n\r\n"
        ));
        let response = client.response().expect(101);
        assert_eq!(response.header("sec-websocket-protocol"), Some("realtime"));
    }
}

#[test]
fn a_browser_that_sent_a_key_is_told_a_subprotocol_where_the_engine_names_none() {
    stay_on_http1();
    let (head, [worker]) = Setup::head().with_holding_workers();
    let key = "openai-insecure-api-key.k";
    for (offered, chosen, told) in [
        (format!("{key}, realtime, beta"), "", Some("realtime")),
        (format!("{key}, realtime, beta"), "beta", Some("beta")),
        (key.to_owned(), "", Some(key)),
        ("realtime".to_owned(), "", None),
    ] {
        let mut client = head.begin(&realtime(&offered));
        let field = match chosen {
            "" => String::new(),
            name => format!("sec-websocket-protocol: {name}\r\n"),
        };
        let call = worker.engine.next_call();
        call.write(format!("{SWITCHING}{field}\r\n"));
        let response = client.response().expect(101);
        assert_eq!(response.header("sec-websocket-protocol"), told);
    }
}
