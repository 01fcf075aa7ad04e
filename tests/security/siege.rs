//! A head under a memory cap, beset by slow connections and compressed bodies.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{Connection, MIB, Node, Request, Setup, checks, wait_until};

const DRIBBLERS: usize = 5000;
/// Beyond what the idle head has mapped. The dribblers announce twenty times as much.
const MEMORY_CAP: usize = 384 * MIB;

fn announcing(length: usize) -> Vec<u8> {
    let request = Request::new("POST", "/v1/completions");
    request
        .header("Content-Length", &length.to_string())
        .bytes()
}

fn prompt(bytes: usize) -> Request {
    let body = format!(r#"{{"model":"m","prompt":"{}"}}"#, "a".repeat(bytes));
    Request::post("/v1/completions", body)
}

fn bomb() -> Request {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(&vec![0; 2 * MIB]).unwrap();
    let member = gzip.finish().unwrap();
    assert!(member.len() * 1000 < 2 * MIB);
    Request::post("/v1/completions", member.repeat(256)).header("Content-Encoding", "gzip")
}

#[test]
fn ordinary_requests_are_served_beside_5000_dribblers_and_compression_bombs() {
    checks::raise_open_file_limit(8000);
    let (mut head, [_worker]) = Setup::head()
        .set("dataplane.threads", 2)
        .set("routing.max_request_bytes", "3MiB")
        .set("routing.max_buffered_bytes", "64MiB")
        .set("routing.header_timeout", "10m")
        .set("routing.body_timeout", "10m")
        .with_workers();
    let serves = |head: &Node| {
        for bytes in [10, 20_000, 500_000] {
            head.send(&prompt(bytes)).expect(200);
        }
    };
    serves(&head);
    head.process.limit_growth(MEMORY_CAP);

    let chunked = Request::new("POST", "/v1/completions").header("Transfer-Encoding", "chunked");
    let starts = [
        b"POST /v1/completions HTTP/1.1\r\nX-Slow: ".to_vec(),
        announcing(3 * MIB),
        announcing(3 * MIB),
        [&chunked.bytes()[..], b"ffffff\r\n"].concat(),
    ];
    let dribble = |start: &Vec<u8>| {
        let mut socket = TcpStream::connect(head.addr).unwrap();
        socket.write_all(start).unwrap();
        socket
    };
    let dribblers = Vec::from_iter(starts.iter().cycle().take(DRIBBLERS).map(dribble));
    let drip = || {
        for mut socket in &dribblers {
            socket.write_all(b"a").unwrap();
        }
    };
    wait_until("all are accepted", || head.process.open_files() > DRIBBLERS);
    for _ in 0..3 {
        drip();
        serves(&head);
    }

    let bomb = bomb();
    let bombers = [(); 4].map(|()| head.begin(&bomb));
    serves(&head);
    for mut bomber in bombers {
        assert!([413, 503].contains(&bomber.response().status));
    }
    head.send(&bomb).expect(413);

    // These send most of their bodies and then stall, which fills the budget until they are cut.
    let hoard = [announcing(MIB), vec![b' '; MIB - 1]].concat();
    let hoarders = [(); 64].map(|()| head.connect());
    hoarders.iter().for_each(|hoarder| hoarder.write(&hoard));
    let is_refused = |hoarder: &&Connection| hoarder.is_answered();
    wait_until("hoarders make room", || {
        hoarders.iter().filter(is_refused).count() >= 31
    });
    serves(&head);
    head.send(&prompt(2 * MIB)).expect(200);

    drip();
    assert!(head.process.is_running() && head.process.open_files() > DRIBBLERS);
}
