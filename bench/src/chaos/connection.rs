//! A client's connection to a head.

use std::cell::RefCell;
use std::error::Error;
use std::net::SocketAddr;

use fastrand::Rng;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;

/// So that a client which stops reading soon holds the head back.
const RECEIVE_BUFFER: u32 = 32 << 10;
/// So that such a client does not hold back those with which it shares a connection.
const CONNECTION_WINDOW: u32 = 16 << 20;

type Sent = Result<Response<Incoming>, Box<dyn Error>>;

/// An HTTP/2 connection of several clients. It closes when it is replaced and its streams have ended.
pub(super) type Shared = RefCell<Option<http2::SendRequest<String>>>;

pub(super) enum Connection<'a> {
    /// Dropping the task closes the socket.
    Http1(Option<(http1::SendRequest<String>, JoinSet<hyper::Result<()>>)>),
    Http2(&'a Shared),
}

impl Connection<'_> {
    /// Opens it first, if need be.
    pub(super) async fn send(&mut self, head: SocketAddr, mut request: Request<String>) -> Sent {
        match self {
            Self::Http1(kept) => {
                if let Some((sender, _)) = kept
                    && sender.ready().await.is_ok()
                {
                    return Ok(sender.send_request(request).await?);
                }
                let (sender, driver) = http1::handshake(connect(head).await?).await?;
                let (sender, _) = kept.insert((sender, JoinSet::from_iter([driver])));
                Ok(sender.send_request(request).await?)
            }
            Self::Http2(shared) => {
                *request.uri_mut() = format!("http://{head}{}", request.uri()).parse()?;
                let kept = shared.borrow().clone();
                if let Some(mut sender) = kept {
                    // After `GOAWAY`, the request comes back unsent.
                    request = match sender.try_send_request(request).await {
                        Ok(reply) => return Ok(reply),
                        Err(mut error) => error.take_message().ok_or(error.into_error())?,
                    };
                }
                let (mut sender, driver) = http2::Builder::new(TokioExecutor::new())
                    .initial_stream_window_size(2 * RECEIVE_BUFFER)
                    .initial_connection_window_size(CONNECTION_WINDOW)
                    .handshake(connect(head).await?)
                    .await?;
                tokio::spawn(driver);
                shared.replace(Some(sender.clone()));
                Ok(sender.send_request(request).await?)
            }
        }
    }

    /// Gives it up if it cannot carry another request, and now and then although it can.
    pub(super) fn end_request(&mut self, was_read_whole: bool, random: &mut Rng) {
        let chance = random.u8(..64);
        match self {
            Self::Http1(kept) if !was_read_whole || chance < 8 => *kept = None,
            Self::Http2(shared) if chance == 0 => drop(shared.take()),
            _ => {}
        }
    }
}

async fn connect(head: SocketAddr) -> std::io::Result<TokioIo<TcpStream>> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(socket.connect(head).await?))
}
