//! The asking end of a query stream. The caller sets the deadlines.

use std::io::{self, Error, ErrorKind};
use std::sync::Arc;

use libp2p::Stream;
use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::{ANSWER, METRICS, MetricsOf, PIECE, PING, ZEROS, read_head, send};
use crate::fetch::MAX_REPLY_BYTES;
use crate::net::Pulse;

const MAX_CAUSE_BYTES: usize = 512;

/// After an error it is of no more use.
#[derive(Debug)]
pub(crate) struct Asker<S = Stream> {
    stream: S,
    /// A heartbeat can queue behind a long answer, so that counts as one.
    pulse: Arc<Pulse>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Asker<S> {
    pub(crate) fn new(stream: S, pulse: Arc<Pulse>) -> Self {
        Self { stream, pulse }
    }

    pub(crate) async fn ping(&mut self) -> io::Result<()> {
        self.ask((PING, 0), b"", 0, |_| ()).await
    }

    pub(crate) async fn zeros(&mut self, count: u32) -> io::Result<()> {
        let (wanted, mut received) = (count as usize, 0);
        (self.ask((ZEROS, count), b"", wanted, |piece| received += piece.len())).await?;
        match received == wanted {
            true => Ok(()),
            false => Err(Error::other("it sent too little")),
        }
    }

    pub(crate) async fn metrics(&mut self, of: &MetricsOf) -> io::Result<Vec<u8>> {
        let (question, mut page) = (serde_json::to_vec(of)?, Vec::new());
        let head = (METRICS, question.len() as u32);
        let keep = |piece: &[u8]| page.extend_from_slice(piece);
        self.ask(head, &question, MAX_REPLY_BYTES, keep).await?;
        Ok(page)
    }

    async fn ask(
        &mut self,
        head: (u8, u32),
        question: &[u8],
        limit: usize,
        take: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let exchange = async {
            send(&mut self.stream, head, question).await?;
            match read_head(&mut self.stream).await? {
                (ANSWER, length) if length as usize <= limit => self.read(length as _, take).await,
                (ANSWER, _) => Err(Error::other(format!("it answers with over {limit} bytes"))),
                (_, length) => {
                    let (length, mut cause) = (MAX_CAUSE_BYTES.min(length as _), Vec::new());
                    self.read(length, |it| cause.extend_from_slice(it)).await?;
                    let cause = String::from_utf8_lossy(&cause).replace(char::is_control, " ");
                    Err(Error::other(cause))
                }
            }
        };
        exchange.await.map_err(|error| match error.kind() {
            ErrorKind::Other => error,
            _ => Error::other("it closed the stream"),
        })
    }

    async fn read(&mut self, mut left: usize, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let mut buffer = vec![0; left.min(PIECE)];
        while left > 0 {
            let length = self.stream.read(&mut buffer[..left.min(PIECE)]).await?;
            if length == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            self.pulse.hear();
            take(&buffer[..length]);
            left -= length;
        }
        Ok(())
    }
}
