//! Just enough of an HTTP client to saturate a proxy from one core.

use httparse::Status;

use super::Front;
use super::http2::Streams;
use super::payload::{MAX_BODY_BYTES, Request};
use super::socket::{Driver, Socket};
use crate::error::{Context, Error, Result};
use crate::table::printable;

enum Framing {
    Length(usize),
    Chunked,
    Ended,
}

enum Carrier {
    Http1(Connection),
    Http2(Streams),
}

pub(super) struct Client {
    carrier: Carrier,
    /// The part of the reply's body that has arrived and that the caller has not taken.
    pub(super) body: Vec<u8>,
}

impl From<Streams> for Client {
    fn from(streams: Streams) -> Self {
        Self {
            carrier: Carrier::Http2(streams),
            body: Vec::new(),
        }
    }
}

impl Client {
    pub(super) async fn connect(driver: Driver, front: &Front) -> Result<Self> {
        if front.is_http2 {
            return Streams::connect(front.addr).await.map(Self::from);
        }
        let socket = Socket::connect(driver, front)
            .await
            .context("cannot connect")?;
        Ok(Self {
            carrier: Carrier::Http1(Connection {
                socket,
                input: Vec::new(),
                framing: Framing::Ended,
            }),
            body: Vec::new(),
        })
    }

    /// Sends the request and reads the reply's head. Any status but 200 is an error.
    pub(super) async fn send(&mut self, request: &mut Request) -> Result<()> {
        self.body.clear();
        let status = match &mut self.carrier {
            Carrier::Http1(connection) => connection.send(&mut request.bytes).await?,
            Carrier::Http2(streams) => streams.send(&request.bytes).await?,
        };
        if status == 200 {
            return Ok(());
        }
        self.read_to_end().await?;
        Err(Error::new(printable(&self.body))).context(format_args!("status {status}"))
    }

    pub(super) async fn read_to_end(&mut self) -> Result<()> {
        while self.read_more().await? {}
        Ok(())
    }

    /// Adds to `body`; `false` once the reply has ended as its framing promised.
    pub(super) async fn read_more(&mut self) -> Result<bool> {
        check_size(&self.body)?;
        match &mut self.carrier {
            Carrier::Http1(connection) => connection.read_more(&mut self.body).await,
            Carrier::Http2(streams) => streams.read_more(&mut self.body).await,
        }
    }
}

/// One that speaks HTTP/1.1.
struct Connection {
    socket: Socket,
    input: Vec<u8>,
    framing: Framing,
}

impl Connection {
    /// Returns the reply's status.
    async fn send(&mut self, request: &mut Vec<u8>) -> Result<u16> {
        self.socket
            .write_all(request)
            .await
            .context("cannot send")?;
        loop {
            self.fill().await?;
            if let Some(status) = self.take_head()? {
                return Ok(status);
            }
        }
    }

    async fn read_more(&mut self, body: &mut Vec<u8>) -> Result<bool> {
        loop {
            match self.framing {
                Framing::Ended => return Ok(false),
                Framing::Length(length) if self.input.len() >= length => {
                    body.extend_from_slice(&self.input[..length]);
                    self.input.drain(..length);
                    self.framing = Framing::Ended;
                    return Ok(true);
                }
                Framing::Length(_) => {}
                Framing::Chunked => {
                    if self.take_chunk(body)? {
                        return Ok(true);
                    }
                }
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        check_size(&self.input)?;
        match self
            .socket
            .read(&mut self.input)
            .await
            .context("cannot read")?
        {
            0 => Err(Error::new(
                "the connection closed before the reply was whole",
            )),
            _ => Ok(()),
        }
    }

    fn take_head(&mut self) -> Result<Option<u16>> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Response::new(&mut headers);
        let Status::Complete(length) = head.parse(&self.input).context("malformed reply")? else {
            return Ok(None);
        };
        let status = head.code;
        self.framing = content_length(head.headers).map_or(Framing::Chunked, Framing::Length);
        self.input.drain(..length);
        Ok(status)
    }

    fn take_chunk(&mut self, body: &mut Vec<u8>) -> Result<bool> {
        let size = httparse::parse_chunk_size(&self.input).context("malformed reply")?;
        let Status::Complete((start, size)) = size else {
            return Ok(false);
        };
        let size = size.min(2 * MAX_BODY_BYTES as u64) as usize;
        let Some(chunk) = self.input.get(start..start + size + 2) else {
            return Ok(false);
        };
        let data = chunk
            .strip_suffix(b"\r\n")
            .context("malformed reply: a chunk overruns its size")?;
        body.extend_from_slice(data);
        self.input.drain(..start + size + 2);
        if size == 0 {
            self.framing = Framing::Ended;
        }
        Ok(true)
    }
}

fn check_size(buffered: &[u8]) -> Result<()> {
    match buffered.len() {
        ..=MAX_BODY_BYTES => Ok(()),
        _ => Err(Error::new("a reply was far longer than the backend's")),
    }
}

pub(super) fn content_length(headers: &[httparse::Header]) -> Option<usize> {
    let header = headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))?;
    str::from_utf8(header.value).ok()?.parse().ok()
}
