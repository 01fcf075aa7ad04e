//! Admission: the last step of every connection's handshake, on every transport.
//!
//! The swarm hears of a connection only after it, so a refused peer reaches no protocol at all.
//! On the first stream:
//!
//! 1. The dialler shows its credentials.
//! 2. The listener refuses, or shows its own. So a stranger is never given a proof to study.
//! 3. The dialler refuses or accepts.
//!
//! A message is [`LABEL`], a big-endian `u16` length, and that much JSON.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use libp2p::PeerId;
use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt};
use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::Config;
use crate::security::{Credentials, Denial, Security};
use crate::sync::lock;

const LABEL: &[u8; 13] = b"otela-gate/1\n";
const MAX_MESSAGE_BYTES: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a refused peer has to read why.
const LAST_WORD: Duration = Duration::from_secs(2);
/// Strangers must not be able to fill the log.
const LOG_GAP: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Show(Credentials),
    Accept,
    Refuse(Denial),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it {0}")]
    Refusing(Denial),
    #[error("it refuses this node, which {0}")]
    Refused(Denial),
    #[error("it is not an otela node, or of a release that this one cannot talk to")]
    Foreign,
    #[error("the connection broke before it was admitted ({0})")]
    Broken(String),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Broken(cause.to_string())
    }
}

pub(super) struct Gate {
    own: PeerId,
    security: Security,
    next_log: Mutex<Instant>,
}

impl Gate {
    pub(super) fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            own: config.keypair.public().to_peer_id(),
            security: config.security.clone(),
            next_log: Mutex::new(Instant::now()),
        })
    }

    pub(super) async fn pass(
        self: Arc<Self>,
        (peer, mut muxer): (PeerId, StreamMuxerBox),
        endpoint: ConnectedPoint,
    ) -> Result<(PeerId, StreamMuxerBox), Failure> {
        // In hole punching both ends dial, and one of them plays the listener.
        let dials = matches!(&endpoint, ConnectedPoint::Dialer { role_override, .. } if role_override.is_dialer());
        let outcome = timeout(PATIENCE, self.run(&mut muxer, peer, dials)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::Broken("no answer".into())));
        // A dial's failure is reported with the dial.
        if let Err(failure @ (Failure::Refusing(_) | Failure::Refused(_))) = &outcome
            && endpoint.is_listener()
            && self.may_log(Instant::now())
        {
            let addr = endpoint.get_remote_address();
            tracing::warn!("No connection with {peer} at {addr}: {failure}");
        }
        outcome.map(|()| (peer, muxer))
    }

    async fn run(
        &self,
        muxer: &mut StreamMuxerBox,
        peer: PeerId,
        dials: bool,
    ) -> Result<(), Failure> {
        let mut stream = match dials {
            true => poll_fn(|cx| muxer.poll_outbound_unpin(cx)).await?,
            false => poll_fn(|cx| muxer.poll_inbound_unpin(cx)).await?,
        };
        let exchange = async {
            match dials {
                true => self.ask(&mut stream, peer).await,
                false => self.answer(&mut stream, peer).await,
            }
        };
        // What came before a close is still there to be read, and the exchange then ends by itself.
        tokio::select! {
            outcome = exchange => outcome,
            never = drive(muxer) => match never {},
        }
    }

    async fn ask(&self, stream: &mut impl Stream, peer: PeerId) -> Result<(), Failure> {
        self.show(stream, peer).await?;
        self.judge(stream, peer).await?;
        write(stream, &Message::Accept).await?;
        Ok(stream.close().await?)
    }

    async fn answer(&self, stream: &mut impl Stream, peer: PeerId) -> Result<(), Failure> {
        self.judge(stream, peer).await?;
        self.show(stream, peer).await?;
        match read(stream).await? {
            Message::Accept => Ok(()),
            _ => Err(Failure::Foreign),
        }
    }

    async fn show(&self, stream: &mut impl Stream, peer: PeerId) -> io::Result<()> {
        let credentials = self.security.credentials(self.own, peer);
        write(stream, &Message::Show(credentials)).await
    }

    async fn judge(&self, stream: &mut impl Stream, peer: PeerId) -> Result<(), Failure> {
        let Message::Show(shown) = read(stream).await? else {
            return Err(Failure::Foreign);
        };
        let Err(denial) = self.security.admit(self.own, peer, &shown) else {
            return Ok(());
        };
        // Dropping the connection would discard the refusal, so the peer hangs up first.
        let tell = async {
            write(stream, &Message::Refuse(denial)).await?;
            stream.read(&mut [0]).await
        };
        let _ = timeout(LAST_WORD, tell).await;
        Err(Failure::Refusing(denial))
    }

    fn may_log(&self, now: Instant) -> bool {
        let mut next = lock(&self.next_log);
        let is_due = now >= *next;
        if is_due {
            *next = now + LOG_GAP;
        }
        is_due
    }
}

/// A muxer moves bytes only while it is polled.
async fn drive(muxer: &mut StreamMuxerBox) -> Infallible {
    while poll_fn(|cx| muxer.poll_unpin(cx)).await.is_ok() {}
    std::future::pending().await
}

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

async fn write(stream: &mut impl Stream, message: &Message) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let length = u16::try_from(json.len()).map_err(io::Error::other)?;
    let frame = [&LABEL[..], &length.to_be_bytes(), &json].concat();
    stream.write_all(&frame).await?;
    stream.flush().await
}

/// A refusal is an error.
async fn read(stream: &mut impl Stream) -> Result<Message, Failure> {
    let mut head = [0; LABEL.len() + 2];
    stream.read_exact(&mut head).await?;
    let [label @ .., high, low] = head;
    let length = usize::from(u16::from_be_bytes([high, low]));
    if label != *LABEL || length > MAX_MESSAGE_BYTES {
        return Err(Failure::Foreign);
    }
    let mut json = vec![0; length];
    stream.read_exact(&mut json).await?;
    match serde_json::from_slice(&json).map_err(|_| Failure::Foreign)? {
        Message::Refuse(denial) => Err(Failure::Refused(denial)),
        message => Ok(message),
    }
}

#[cfg(test)]
mod tests;
