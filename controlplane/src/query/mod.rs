//! `/otela/query/1`: one control plane asks another, on the connection that they already have.
//!
//! It works wherever the mesh does, needs no HTTP credentials, and changes nothing. The asker opens
//! the stream and sends questions, each after the whole answer to the last.
//!
//! | | Head | Then |
//! |---|---|---|
//! | Ping | 1, 0 | Nothing, and the answer is empty |
//! | Zeros | 2, how many | Nothing, and the answer has so many zero bytes |
//! | Metrics | 3, length | [`MetricsOf`] as JSON, and the answer is that engine's page |
//! | Answer | 0, length | The bytes |
//! | Refusal | 1, length | The cause, as text |
//!
//! A head is a `u8` and a big-endian `u32`.

mod ask;
mod respond;
#[cfg(test)]
mod tests;

use std::io;

use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use serde::{Deserialize, Serialize};

pub(crate) use self::ask::Asker;
pub(crate) use self::respond::{Responder, engine_metrics};

/// The most that one question for zeros may ask for.
pub(crate) const MAX_ZEROS: u32 = 64 << 20;
const MAX_QUESTION_BYTES: u32 = 4096;
const PIECE: usize = 64 << 10;

const PING: u8 = 1;
const ZEROS: u8 = 2;
const METRICS: u8 = 3;
const ANSWER: u8 = 0;
const REFUSAL: u8 = 1;

/// One engine of the answering node, as its record names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MetricsOf {
    pub(crate) service: String,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) path: String,
}

/// `bytes` may be only the beginning of what `length` announces.
async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    (kind, length): (u8, u32),
    bytes: &[u8],
) -> io::Result<()> {
    let message = [&[kind][..], &length.to_be_bytes(), bytes].concat();
    stream.write_all(&message).await?;
    stream.flush().await
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, u32)> {
    let mut head = [0; 5];
    stream.read_exact(&mut head).await?;
    let [kind, length @ ..] = head;
    Ok((kind, u32::from_be_bytes(length)))
}
