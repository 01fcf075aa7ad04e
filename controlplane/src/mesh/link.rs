//! Carries a link between a libp2p stream and the data plane's socket, as bytes.

use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use libp2p::Stream;
use libp2p::futures::future::{Either, select};
use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::net::Pulse;

const SMALLEST_BUFFER: usize = 4 * 1024;
const LARGEST_BUFFER: usize = 64 * 1024;
/// After one direction ends, the other may still hold the link's last frames.
const LINGER: Duration = Duration::from_secs(10);

/// Both ends are non-blocking.
pub(super) fn socket_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    theirs.set_nonblocking(true)?;
    Ok((ours, theirs))
}

pub(super) async fn carry(stream: Stream, socket: UnixStream, pulse: Arc<Pulse>) {
    let Ok(socket) = tokio::net::UnixStream::from_std(socket) else {
        return;
    };
    let (from_peer, to_peer) = stream.split();
    let (from_plane, to_plane) = socket.compat().split();
    let inward = pin!(pump(from_peer, to_plane, || pulse.hear()));
    let outward = pin!(pump(from_plane, to_peer, || ()));
    let _ = match select(inward, outward).await {
        // The peer may not have confirmed the protocol, and libp2p panics if such a stream is used again.
        Either::Left((false, _)) => return,
        Either::Left((true, rest)) => tokio::time::timeout(LINGER, rest).await,
        Either::Right((_, rest)) => tokio::time::timeout(LINGER, rest).await,
    };
}

/// Returns whether anything came. The link inside has its own framing, so its ends tell a clean
/// close from a broken one.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    on_read: impl Fn(),
) -> bool {
    let (mut buffer, mut has_read) = (vec![0; SMALLEST_BUFFER], false);
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        has_read = true;
        on_read();
        if to.write_all(&buffer[..length]).await.is_err() || to.flush().await.is_err() {
            break;
        }
        if length == buffer.len() {
            buffer.resize(LARGEST_BUFFER, 0);
        }
    }
    let _ = to.close().await;
    has_read
}
