//! Reading HTTP/1.1 from a socket, strictly, for both the client and the mock engine.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

/// A request or a response as it was read.
#[derive(Clone, Default)]
pub(crate) struct Message {
    /// The request line or the status line.
    pub(crate) line: String,
    pub(crate) headers: Vec<(String, String)>,
    /// Without chunk framing.
    pub(crate) body: Vec<u8>,
}

impl Message {
    pub(crate) fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
            .collect()
    }

    /// The value of a header, which must not be repeated.
    #[track_caller]
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let values = self.header_values(name);
        assert!(values.len() < 2, "{name} is repeated in {self:?}");
        values.first().copied()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("{error} in {self:?}"),
        }
    }

    /// A request's path and query, or a response's status code.
    pub(crate) fn second_word(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }

    /// How the body is delimited, if the headers say.
    pub(super) fn framing(&self) -> Option<Framing> {
        match (
            self.header("transfer-encoding"),
            self.header("content-length"),
        ) {
            (None, None) => None,
            (None, Some(length)) => Some(Framing::Length(length.parse().unwrap())),
            (Some(coding), None) if coding.eq_ignore_ascii_case("chunked") => {
                Some(Framing::Chunked)
            }
            _ => panic!("ambiguous framing in {self:?}"),
        }
    }
}

impl std::fmt::Debug for Message {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(600)]);
        write!(f, "{} {:?} {start}", self.line, self.headers)
    }
}

/// What is left of the body being read.
#[derive(Clone, Copy)]
pub(super) enum Framing {
    Length(usize),
    Chunked,
    UntilClose,
}

/// Makes a socket send at once, and wait no longer than any test does.
pub(crate) fn patient(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(super::PATIENCE))?;
    socket.set_write_timeout(Some(super::PATIENCE))?;
    Ok(socket)
}

pub(super) struct Wire {
    reader: BufReader<TcpStream>,
    pub(super) framing: Framing,
}

impl Wire {
    pub(super) fn new(socket: TcpStream) -> io::Result<Self> {
        Ok(Self {
            reader: BufReader::new(patient(socket)?),
            framing: Framing::Length(0),
        })
    }

    pub(super) fn socket(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    pub(super) fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.socket().write_all(bytes)
    }

    pub(super) fn read_head(&mut self) -> io::Result<Message> {
        let mut message = Message {
            line: self.read_line()?,
            ..Message::default()
        };
        loop {
            let line = self.read_line()?;
            if line.is_empty() {
                return Ok(message);
            }
            let (name, value) = line.split_once(':').ok_or_else(|| malformed(&line))?;
            message
                .headers
                .push((name.to_owned(), value.trim().to_owned()));
        }
    }

    /// Appends the next piece of the body. False at its clean end.
    pub(super) fn read_piece(&mut self, body: &mut Vec<u8>) -> io::Result<bool> {
        match self.framing {
            Framing::Length(0) => Ok(false),
            Framing::Length(left) => match self.read_up_to(left, body)? {
                0 => Err(io::ErrorKind::UnexpectedEof.into()),
                read => {
                    self.framing = Framing::Length(left - read);
                    Ok(true)
                }
            },
            Framing::UntilClose => Ok(self.read_up_to(usize::MAX, body)? > 0),
            Framing::Chunked => {
                let line = self.read_line()?;
                let size = usize::from_str_radix(&line, 16).map_err(|_| malformed(&line))?;
                body.extend(self.read_exactly(size)?);
                let end = self.read_line()?;
                if !end.is_empty() {
                    return Err(malformed(&end));
                }
                if size == 0 {
                    self.framing = Framing::Length(0);
                }
                Ok(size > 0)
            }
        }
    }

    pub(super) fn read_body(&mut self, body: &mut Vec<u8>) -> io::Result<()> {
        while self.read_piece(body)? {}
        Ok(())
    }

    pub(super) fn read_exactly(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.reader.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether the other end closes or resets the connection in time, having sent nothing more.
    pub(super) fn closes_within(&mut self, time: Duration) -> bool {
        self.socket().set_read_timeout(Some(time)).unwrap();
        let closed = match self.reader.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        };
        let _ = self.socket().set_read_timeout(Some(super::PATIENCE));
        closed
    }

    /// Closes with a TCP reset.
    pub(super) fn reset(self) {
        let _ = socket2::SockRef::from(self.socket()).set_linger(Some(Duration::ZERO));
    }

    fn read_up_to(&mut self, limit: usize, body: &mut Vec<u8>) -> io::Result<usize> {
        let ready = self.reader.fill_buf()?;
        let len = ready.len().min(limit);
        body.extend_from_slice(&ready[..len]);
        self.reader.consume(len);
        Ok(len)
    }

    fn read_line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        match line.strip_suffix("\r\n") {
            Some(line) => Ok(line.to_owned()),
            None if line.ends_with('\n') => Err(malformed(&line)),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

fn malformed(line: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("malformed: {line:?}"))
}
