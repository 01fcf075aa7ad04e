//! The load's sockets: tokio-uring, or tokio's epoll where the kernel or a container forbids io_uring.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_uring::buf::BoundedBuf;

use super::Front;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Driver {
    Uring,
    Epoll,
}

impl Driver {
    /// Runs `work` on this thread, with the best driver that the system allows.
    pub(crate) fn block_on<T>(work: impl AsyncFnOnce(Self) -> Result<T>) -> Result<T> {
        // The completion queue, twice this size, then has room for a read on every connection.
        match tokio_uring::Runtime::new(tokio_uring::builder().entries(4096)) {
            Ok(runtime) => runtime.block_on(work(Self::Uring)),
            Err(_) => crate::system::block_on(work(Self::Epoll)),
        }
    }
}

pub(super) enum Socket {
    Uring(tokio_uring::net::TcpStream),
    Epoll(tokio::net::TcpStream),
    /// Always on epoll.
    Tls(Box<TlsStream<tokio::net::TcpStream>>),
}

impl Socket {
    pub(super) async fn connect(driver: Driver, front: &Front) -> io::Result<Self> {
        let stream = tokio::net::TcpStream::connect(front.addr).await?;
        stream.set_nodelay(true)?;
        if let Some(config) = front.tls.clone() {
            let name = "localhost".try_into().map_err(io::Error::other)?;
            let stream = TlsConnector::from(config).connect(name, stream).await?;
            return Ok(Self::Tls(Box::new(stream)));
        }
        if driver == Driver::Epoll {
            return Ok(Self::Epoll(stream));
        }
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        Ok(Self::Uring(tokio_uring::net::TcpStream::from_std(stream)))
    }

    /// Appends to `buffer`, which the kernel owns meanwhile, and returns the number of new bytes.
    pub(super) async fn read(&mut self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        buffer.reserve(2048);
        match self {
            Self::Epoll(stream) => stream.read_buf(buffer).await,
            Self::Tls(stream) => stream.read_buf(buffer).await,
            Self::Uring(stream) => {
                let filled = buffer.len();
                let (result, slice) = stream.read(std::mem::take(buffer).slice(filled..)).await;
                *buffer = slice.into_inner();
                result
            }
        }
    }

    pub(super) async fn write_all(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Epoll(stream) => stream.write_all(bytes).await,
            Self::Tls(stream) => {
                stream.write_all(bytes).await?;
                stream.flush().await
            }
            Self::Uring(stream) => {
                let result;
                (result, *bytes) = stream.write_all(std::mem::take(bytes)).await;
                result
            }
        }
    }
}
