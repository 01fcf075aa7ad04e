//! Behaviour that must hold on every path from a head to a worker for the model `m`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Resource, getrlimit, setrlimit};

use super::{Call, Connection, Engine, Node, Request, Stream, noise, wait_until};

/// A client that leaves, at any stage, closes the engine's connection and releases its load.
pub(crate) fn leaving_cancels_the_call(head: &Node, engine: &Engine) {
    let stages: [fn(&Call); 3] = [
        |_| {},
        Call::begin_stream,
        |call| assert!(call.write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")),
    ];
    engine.hold_calls();
    for stage in stages {
        let client = head.begin(&Request::chat("m"));
        let mut call = engine.next_call();
        stage(&call);
        drop(client);
        call.expect_close();
    }
    let mut silent = Stream::open(head.connect(), engine);
    drop(silent.client);
    silent.call.expect_close();
    head.wait_for_in_flight(0);
}

/// Two thousand streams are open at the same moment, and all finish.
pub(crate) fn thousands_of_streams_run_at_once(head: &Node, engine: &Engine) {
    const STREAMS: usize = 2000;
    raise_open_file_limit(2 * STREAMS as u64 + 500);
    engine.hold_calls();
    let streams: Vec<_> = (0..STREAMS)
        .map(|_| Stream::open(head.connect(), engine))
        .collect();
    head.wait_for_in_flight(STREAMS);
    for stream in streams {
        stream.finish();
    }
    head.wait_for_in_flight(0);
}

/// `mebibytes` is far more than the sockets and windows on the way can hold.
pub(crate) fn a_slow_stream_holds_back_no_other(
    client: impl Fn() -> Connection,
    engine: &Engine,
    mebibytes: usize,
) {
    let mut slow = client();
    slow.write(Request::chat("m").bytes());
    let (call, block, written) = (engine.next_call(), noise(1 << 20), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            call.begin_stream();
            while written.load(Relaxed) < mebibytes && call.chunk(&block) {
                written.fetch_add(1, Relaxed);
            }
            call.end_stream();
        });
        wait_until("the engine is held back", || {
            let before = written.load(Relaxed);
            std::thread::sleep(Duration::from_millis(500));
            before > 0 && before == written.load(Relaxed)
        });
        Stream::open(client(), engine).finish();
        assert!(written.load(Relaxed) < mebibytes, "the reply was buffered");
        assert!(
            slow.response().body == block.repeat(mebibytes),
            "it changed"
        );
    });
}

/// A body of `len` bytes reaches the engine unchanged.
pub(crate) fn an_upload_arrives_intact(head: &Node, engine: &Engine, len: usize) {
    let body = noise(len);
    let request = Request::new("POST", "/v1/service/llm/upload")
        .header("X-Otela-Identity-Group", "model=m")
        .body(body.clone());
    engine.script(Call::ok);
    head.send(&request).expect(200);
    assert!(engine.last_call().body == body, "the upload was changed");
}

pub(crate) fn raise_open_file_limit(needed: u64) {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    assert!(
        limit.maximum.is_none_or(|most| most >= needed),
        "this test needs {needed} open files; raise `ulimit -Hn`"
    );
    setrlimit(Resource::Nofile, limit).unwrap();
}
