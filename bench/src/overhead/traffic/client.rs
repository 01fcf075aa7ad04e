//! Just enough of an HTTP/1.1 client to saturate a proxy from one core.

use httparse::Status;

use super::Front;
use super::payload::Request;
use super::socket::{Driver, Socket};
use crate::error::{Context, Error, Result};

const MAX_BUFFERED_BYTES: usize = 1 << 20;

enum Framing {
    Length(usize),
    Chunked,
    Ended,
}

pub(super) struct Client {
    socket: Socket,
    input: Vec<u8>,
    framing: Framing,
    /// The part of the reply's body that has arrived and that the caller has not taken.
    pub(super) body: Vec<u8>,
}

impl Client {
    pub(super) async fn connect(driver: Driver, front: &Front) -> Result<Self> {
        let socket = Socket::connect(driver, front)
            .await
            .context("cannot connect")?;
        Ok(Self {
            socket,
            input: Vec::new(),
            framing: Framing::Ended,
            body: Vec::new(),
        })
    }

    /// Sends the request and reads the reply's head. Any status but 200 is an error.
    pub(super) async fn send(&mut self, request: &mut Request) -> Result<()> {
        self.body.clear();
        self.socket
            .write_all(&mut request.bytes)
            .await
            .context("cannot send")?;
        let status = loop {
            self.fill().await?;
            if let Some(status) = self.take_head()? {
                break status;
            }
        };
        if status == 200 {
            return Ok(());
        }
        self.read_to_end().await?;
        let reason: String = String::from_utf8_lossy(&self.body)
            .chars()
            .take(200)
            .collect();
        Err(Error::new(format!(
            "status {status}: {}",
            reason.escape_debug()
        )))
    }

    pub(super) async fn read_to_end(&mut self) -> Result<()> {
        while self.read_more().await? {}
        Ok(())
    }

    /// Adds to `body`; `false` once the reply has ended as its framing promised.
    pub(super) async fn read_more(&mut self) -> Result<bool> {
        loop {
            match self.framing {
                Framing::Ended => return Ok(false),
                Framing::Length(length) if self.input.len() >= length => {
                    self.body.extend_from_slice(&self.input[..length]);
                    self.input.drain(..length);
                    self.framing = Framing::Ended;
                    return Ok(true);
                }
                Framing::Length(_) => {}
                Framing::Chunked => {
                    if self.take_chunk()? {
                        return Ok(true);
                    }
                }
            }
            self.fill().await?;
        }
    }

    async fn fill(&mut self) -> Result<()> {
        if self.input.len() + self.body.len() > MAX_BUFFERED_BYTES {
            return Err(Error::new("a reply was far longer than the backend's"));
        }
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

    fn take_chunk(&mut self) -> Result<bool> {
        let size = httparse::parse_chunk_size(&self.input).context("malformed reply")?;
        let Status::Complete((start, size)) = size else {
            return Ok(false);
        };
        let size = size.min(2 * MAX_BUFFERED_BYTES as u64) as usize;
        let Some(chunk) = self.input.get(start..start + size + 2) else {
            return Ok(false);
        };
        let data = chunk
            .strip_suffix(b"\r\n")
            .ok_or_else(|| Error::new("malformed reply: a chunk overruns its size"))?;
        self.body.extend_from_slice(data);
        self.input.drain(..start + size + 2);
        if size == 0 {
            self.framing = Framing::Ended;
        }
        Ok(true)
    }
}

pub(super) fn content_length(headers: &[httparse::Header]) -> Option<usize> {
    let header = headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))?;
    str::from_utf8(header.value).ok()?.parse().ok()
}
