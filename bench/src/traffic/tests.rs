//! The load against the real backend, and through relays that cheat.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::Work;
use super::client::Client;
use super::payload::{EVENT_BYTES, Event, Order, Request, reply_length, write_reply};
use super::{Backend, Driver, Load};
use crate::error::Result;

const REQUESTS: Work = Work::requests(3, 64);
const STREAMS: Work = Work::streams(3, 500);

type Tamper = fn(&mut Vec<u8>);

/// Passes requests on untouched, and each piece of a reply through `tamper`.
async fn relay(backend: SocketAddr, tamper: Tamper) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_backend, mut to_backend) =
                TcpStream::connect(backend).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_backend).await });
            tokio::spawn(async move {
                let mut piece = Vec::with_capacity(1 << 20);
                while from_backend.read_buf(&mut piece).await? > 0 {
                    tamper(&mut piece);
                    to_client.write_all(&piece).await?;
                    piece.clear();
                }
                std::io::Result::Ok(())
            });
        }
    });
    addr
}

async fn drive(driver: Driver, work: Work, tamper: Tamper) -> Result<()> {
    let backend = Backend::start(Ipv4Addr::LOCALHOST, 0..1, None)?;
    let mut load = Load::start(driver, relay(backend.addrs[0], tamper).await.into(), work).await?;
    while load.completed() < 30 {
        load.run_for(Duration::from_millis(5)).await?;
    }
    backend.end_streams();
    load.finish().await.map(drop)
}

fn overwrite(piece: &mut [u8], old: &str, new: &str) {
    if let Some(at) = memmem::find(piece, old.as_bytes()) {
        piece[at..at + new.len()].copy_from_slice(new.as_bytes());
    }
}

#[test]
fn a_faithful_relay_passes_on_both_drivers() {
    for work in [REQUESTS, STREAMS] {
        Driver::block_on(async |driver| drive(driver, work, |_| {}).await).unwrap();
        crate::system::block_on(drive(Driver::Epoll, work, |_| {})).unwrap();
    }
}

#[test]
fn a_relay_that_fails_or_changes_replies_is_caught() {
    let cheats: [(Work, Tamper, &str); 5] = [
        (
            REQUESTS,
            |piece| overwrite(piece, "200 OK", "503 No"),
            "status 503",
        ),
        (
            REQUESTS,
            |piece| overwrite(piece, "chatcmpl-", "chatcmpl-000000000000000"),
            "not the backend's",
        ),
        (
            STREAMS,
            |piece| overwrite(piece, "delta", "Delta"),
            "an event was changed",
        ),
        (
            STREAMS,
            |piece| {
                overwrite(
                    piece,
                    "000000000000001000000000000002",
                    "000000000000001000000000000003",
                )
            },
            "lost",
        ),
        (
            STREAMS,
            |piece| overwrite(piece, "[DONE]", "[GONE]"),
            "lost its end",
        ),
    ];
    for (work, tamper, complaint) in cheats {
        let error = Driver::block_on(async |driver| drive(driver, work, tamper).await).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn an_engine_steps_its_streams_together_only_when_asked_to() {
    const INTERVAL_MICROS: u64 = 500_000;
    // How far apart in the interval streams 0 and 1 get their second event.
    let distance = async |driver, work: Work| {
        let backend = Backend::start(Ipv4Addr::LOCALHOST, 0..1, None).unwrap();
        let second_event = async |id| {
            let front = backend.addrs[0].into();
            let mut client = Client::connect(driver, &front).await.unwrap();
            let mut request = Request::new(&work, "");
            request.set_id(id);
            client.send(&mut request).await.unwrap();
            while client.body.len() < 2 * EVENT_BYTES {
                client.read_more().await.unwrap();
            }
            Event::decode(&client.body[EVENT_BYTES..])
                .unwrap()
                .sent_micros
        };
        let (one, other) = tokio::join!(second_event(0), second_event(1));
        let apart = one.abs_diff(other) % INTERVAL_MICROS;
        apart.min(INTERVAL_MICROS - apart)
    };
    let work = Work::streams(2, 2);
    let (stepped, spread) = Driver::block_on(async |driver| {
        Ok(tokio::join!(
            distance(driver, work.stepped()),
            distance(driver, work)
        ))
    })
    .unwrap();
    assert!(stepped < 90_000 && spread > 90_000, "{stepped}, {spread}");
}

#[test]
fn payloads_are_json_of_the_stated_size() {
    let mut request = Request::new(&REQUESTS, "");
    request.set_id(42);
    let body = &request.bytes[memmem::find(&request.bytes, b"\r\n\r\n").unwrap() + 4..];
    assert_eq!(body.len(), 64 << 10);
    assert_eq!(Order::find(body).unwrap().id, 42);
    assert!(
        Order::find(&body[1000..]).is_none(),
        "a shortened prompt must be refused"
    );

    let event = Event {
        stream: 1,
        sequence: 2,
        sent_micros: 3,
    }
    .encode();
    let mut reply = Vec::new();
    write_reply(&mut reply, 42, 400 << 10);
    assert_eq!(
        (reply.len(), reply.len() >> 10),
        (reply_length(400 << 10), 400)
    );
    assert_eq!(reply_length(0).div_ceil(100), 5);
    for json in [body, &reply, &event["data:".len()..]] {
        assert!(
            serde_json::from_slice::<serde_json::Value>(json)
                .unwrap()
                .is_object()
        );
    }
}
