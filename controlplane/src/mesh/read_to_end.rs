//! A connection that is read to its end, even after its peer has stopped reading.
//!
//! yamux gives up at the first write that fails, and drops what it has not read yet. A node that
//! comes back from a pause writes first, and would lose the replies that wait for it.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll};

use libp2p::futures::{AsyncRead, AsyncWrite};

/// Writes to a closed peer vanish. Reading then finds the close, after what came before it.
pub(super) struct ReadToEnd<S>(pub(super) S);

fn unless_closed<T>(result: io::Result<T>, otherwise: T) -> io::Result<T> {
    // The last is how a relay's circuit says it.
    const CLOSED: [ErrorKind; 3] = [
        ErrorKind::BrokenPipe,
        ErrorKind::ConnectionReset,
        ErrorKind::WriteZero,
    ];
    match result {
        Err(error) if CLOSED.contains(&error.kind()) => Ok(otherwise),
        result => result,
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ReadToEnd<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ReadToEnd<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.0).poll_write(cx, buf);
        written.map(|result| unless_closed(result, buf.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.0).poll_flush(cx);
        flushed.map(|result| unless_closed(result, ()))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(cx)
    }
}
