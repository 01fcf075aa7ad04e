//! The bytes of `/otela/query/1`. Nodes of other releases depend on every one of them.

use std::sync::Arc;

use libp2p::PeerId;
use otela_common::Keypair;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, duplex};
use tokio::sync::watch;
use tokio_util::compat::TokioAsyncReadCompatExt;

use super::{Asker, MetricsOf, Responder};
use crate::Config;
use crate::local::Local;
use crate::net::Pulse;

const PING: &[u8] = b"\x01\0\0\0\0";
const THREE_ZEROS: &[u8] = b"\x02\0\0\0\x03";
const METRICS: &[u8] =
    b"\x03\0\0\0\x3a{\"service\":\"llm\",\"host\":\"h\",\"port\":8000,\"path\":\"/metrics\"}";
const EMPTY_ANSWER: &[u8] = b"\0\0\0\0\0";
const ZEROS_ANSWER: &[u8] = b"\0\0\0\0\x03\0\0\0";
const PAGE_ANSWER: &[u8] = b"\0\0\0\0\x05up 1\n";
const REFUSAL: &[u8] = b"\x01\0\0\0\x14its engine is not up";

#[tokio::test]
async fn questions_keep_their_bytes_and_answers_their_meaning() {
    let (near, mut far) = duplex(4096);
    let answers = [EMPTY_ANSWER, ZEROS_ANSWER, PAGE_ANSWER, REFUSAL].concat();
    far.write_all(&answers).await.unwrap();
    let mut asker = Asker::new(near.compat(), Pulse::new());
    let of = MetricsOf {
        service: "llm".into(),
        host: "h".into(),
        port: 8000,
        path: "/metrics".into(),
    };
    asker.ping().await.unwrap();
    asker.zeros(3).await.unwrap();
    assert_eq!(asker.metrics(&of).await.unwrap(), b"up 1\n");
    let refusal = asker.metrics(&of).await.unwrap_err();
    assert_eq!(refusal.to_string(), "its engine is not up");
    drop(asker);

    let mut asked = Vec::new();
    far.read_to_end(&mut asked).await.unwrap();
    assert_eq!(asked, [PING, THREE_ZEROS, METRICS, METRICS].concat());
}

async fn answers_to(questions: &[u8]) -> Vec<u8> {
    let config = Arc::new(Config::new(Keypair::generate_ed25519()));
    let (_sender, local) = watch::channel(Local::new(&config));
    let (near, mut far) = duplex(4096);
    far.write_all(questions).await.unwrap();
    far.shutdown().await.unwrap();
    let answering = Responder::new(config, local).serve(PeerId::random(), None, near.compat());
    answering.unwrap().await;
    let mut answers = Vec::new();
    far.read_to_end(&mut answers).await.unwrap();
    answers
}

#[tokio::test]
async fn answers_keep_their_bytes_and_a_question_of_a_later_release_is_refused() {
    let answers = answers_to(&[PING, THREE_ZEROS, METRICS].concat()).await;
    assert_eq!(answers, [EMPTY_ANSWER, ZEROS_ANSWER, REFUSAL].concat());
    let refusal = b"\x01\0\0\0\x27its release does not know that question";
    assert_eq!(answers_to(b"\x04\0\0\0\0").await, refusal);
    assert_eq!(answers_to(&PING[..4]).await, b"");
}
