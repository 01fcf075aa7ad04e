//! An HTTP client that sends exactly what it is told and hides nothing that comes back.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;

use super::http2::{Http2, Streams, uses_http2};
use super::wire::{Framing, Message, Wire};
use super::{PATIENCE, wait_until};

#[derive(Clone)]
pub(crate) struct Request {
    head: String,
    body: Option<Vec<u8>>,
}

impl Request {
    pub(crate) fn new(method: &str, target: &str) -> Self {
        Self {
            head: format!("{method} {target} HTTP/1.1\r\nHost: localhost\r\n"),
            body: None,
        }
    }

    pub(crate) fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    /// A POST that calls itself JSON.
    pub(crate) fn post(target: &str, body: impl Into<Vec<u8>>) -> Self {
        Self::new("POST", target)
            .header("Content-Type", "application/json")
            .body(body)
    }

    /// A chat completion for `model`, on the `/v1/service` route.
    pub(crate) fn chat(model: &str) -> Self {
        Self::chat_at("/v1/service/llm/v1/chat/completions", model)
    }

    pub(crate) fn chat_at(target: &str, model: &str) -> Self {
        let body = serde_json::json!({
            "model": model,
            "messages": [{"role": "user", "content": "Hello"}],
        });
        Self::post(target, body.to_string())
    }

    /// A streamed chat completion for `model`, on the root route.
    pub(crate) fn streamed(model: &str) -> Self {
        let body = serde_json::json!({"model": model, "stream": true});
        Self::post("/v1/chat/completions", body.to_string())
    }

    pub(crate) fn websocket(target: &str) -> Self {
        Self::get(target)
            .header("Connection", "Upgrade")
            .header("Upgrade", "websocket")
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    /// Allows only these workers.
    pub(crate) fn only(self, peers: &str) -> Self {
        self.header("X-Otela-Allowed-Peers", peers)
    }

    pub(crate) fn bearer(self, token: &str) -> Self {
        self.header("Authorization", &format!("Bearer {token}"))
    }

    /// Sets the body, and with it `Content-Length`.
    pub(crate) fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = Some(body.into());
        self
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let Some(body) = &self.body else {
            return format!("{}\r\n", self.head).into_bytes();
        };
        let head = format!("{}Content-Length: {}\r\n\r\n", self.head, body.len());
        [head.as_bytes(), body].concat()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Response {
    pub(crate) status: u16,
    message: Message,
}

impl Response {
    /// Checks the status, showing the whole response if it differs.
    #[track_caller]
    pub(crate) fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:?}", self.message);
        self
    }

    /// Checks that this is the node's own refusal, and returns its `error` text.
    #[track_caller]
    pub(crate) fn refusal(self, status: u16) -> String {
        let response = self.expect(status);
        let content_type = response.header("content-type");
        assert_eq!(content_type, Some("application/json; charset=utf-8"));
        match response.json()["error"].as_str() {
            Some(text) => text.to_owned(),
            None => panic!("no error text in {response:?}"),
        }
    }

    /// The same for a test that calls root routes too, where the message ends with the hint.
    #[track_caller]
    pub(crate) fn complaint(self, status: u16) -> String {
        let error = &self.json()["error"];
        match (error["message"].as_str(), error["hint"].as_str()) {
            (Some(message), Some(hint)) if self.status == status => {
                let error = message.strip_suffix(&format!(" ({hint})"));
                error.expect("the message shows the hint").to_owned()
            }
            _ => self.refusal(status),
        }
    }

    /// The hint in the node's own refusal.
    #[track_caller]
    pub(crate) fn hint(&self) -> String {
        self.json()["hint"]
            .as_str()
            .expect("it has a hint")
            .to_owned()
    }

    /// The peer ID of the worker that answered, which it must have done with 200.
    #[track_caller]
    pub(crate) fn worker(&self) -> String {
        assert_eq!(self.status, 200, "{:?}", self.message);
        let id = self.header("x-computing-node");
        id.expect("a routed reply names its worker").to_owned()
    }
}

impl Deref for Response {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

pub(crate) fn connect_from(source: [u8; 4], addr: SocketAddr) -> TcpStream {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
    socket.connect_timeout(&addr.into(), PATIENCE).unwrap();
    socket.into()
}

pub(crate) fn has_input(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let has_input = socket.peek(&mut [0]).is_ok();
    socket.set_nonblocking(false).unwrap();
    has_input
}

enum Transport {
    Http1(Wire),
    Http2(Box<Streams>),
}

impl Transport {
    fn over(socket: TcpStream) -> io::Result<Self> {
        Ok(match uses_http2() {
            true => Self::Http2(Box::new(Streams::new(Http2::over(socket)?))),
            false => Self::Http1(Wire::new(socket)?),
        })
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Http1(wire) => wire.write(bytes),
            Self::Http2(streams) => streams.write(bytes),
        }
    }

    fn read_head(&mut self) -> io::Result<Message> {
        match self {
            Self::Http1(wire) => wire.read_head(),
            Self::Http2(streams) => streams.read_head(),
        }
    }

    fn read_piece(&mut self, body: &mut Vec<u8>) -> io::Result<bool> {
        match self {
            Self::Http1(wire) => wire.read_piece(body),
            Self::Http2(streams) => streams.read_piece(body),
        }
    }
}

impl Http2 {
    /// One more client on this connection, whose requests are streams beside the others'.
    pub(crate) fn client(&self) -> Connection {
        Connection {
            wire: Transport::Http2(Box::new(Streams::new(self.clone()))),
            open: None,
        }
    }

    /// Opens a stream, and leaves the response unread.
    #[track_caller]
    pub(crate) fn begin(&self, request: &Request) -> Connection {
        let client = self.client();
        client.write(request.bytes());
        client
    }

    #[track_caller]
    pub(crate) fn send(&self, request: &Request) -> Response {
        self.begin(request).response()
    }
}

/// One connection to a server. Dropping it is a client that leaves.
pub(crate) struct Connection {
    wire: Transport,
    /// The response being read, once its head has come.
    open: Option<Response>,
}

impl Connection {
    pub(crate) fn try_open(addr: SocketAddr) -> io::Result<Self> {
        let wire = Transport::over(TcpStream::connect_timeout(&addr, PATIENCE)?)?;
        Ok(Self { wire, open: None })
    }

    /// Connects from `source`, so that the server sees another client.
    pub(crate) fn open_from(source: [u8; 4], addr: SocketAddr) -> Self {
        Self {
            wire: Transport::over(connect_from(source, addr)).unwrap(),
            open: None,
        }
    }

    #[track_caller]
    pub(crate) fn open(addr: SocketAddr) -> Self {
        Self::try_open(addr).expect("the server takes a connection")
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        match &self.wire {
            Transport::Http1(wire) => wire.socket(),
            Transport::Http2(_) => panic!("to use the socket, call stay_on_http1()"),
        }
    }

    /// Whether a response that has not been looked at has begun.
    pub(crate) fn is_answered(&self) -> bool {
        match &self.wire {
            Transport::Http1(wire) => has_input(wire.socket()),
            Transport::Http2(streams) => streams.is_answered(),
        }
    }

    #[track_caller]
    pub(crate) fn write(&self, bytes: impl AsRef<[u8]>) {
        self.wire.write(bytes.as_ref()).unwrap();
    }

    /// Sends a request and reads its whole response.
    #[track_caller]
    pub(crate) fn send(&mut self, request: &Request) -> Response {
        self.write(request.bytes());
        self.response()
    }

    pub(crate) fn try_send(&mut self, request: &Request) -> io::Result<Response> {
        self.wire.write(&request.bytes())?;
        self.try_response()
    }

    /// The head of the response being read, waiting for it if need be.
    pub(crate) fn try_head(&mut self) -> io::Result<Response> {
        if self.open.is_none() {
            let message = self.wire.read_head()?;
            let status = message.second_word().parse().map_err(io::Error::other)?;
            if let Transport::Http1(wire) = &mut self.wire {
                wire.framing = match status {
                    100..=199 | 204 | 304 => Framing::Length(0),
                    _ => message.framing().unwrap_or(Framing::UntilClose),
                };
            }
            self.open = Some(Response { status, message });
        }
        Ok(self.open.clone().unwrap())
    }

    #[track_caller]
    pub(crate) fn head(&mut self) -> Response {
        self.try_head().expect("a response head arrives")
    }

    /// Reads the answer to a HEAD request, which has no body whatever its headers say.
    #[track_caller]
    pub(crate) fn bodiless_response(&mut self) -> Response {
        self.head();
        self.open.take().unwrap()
    }

    /// Reads on until the body holds `text`.
    #[track_caller]
    pub(crate) fn wait_for_text(&mut self, text: &str) {
        self.head();
        let message = &mut self.open.as_mut().unwrap().message;
        while !message.text().contains(text) {
            match self.wire.read_piece(&mut message.body) {
                Ok(true) => {}
                end => panic!("{text:?} never came ({end:?}): {message:?}"),
            }
        }
    }

    /// Reads the response to its clean end.
    pub(crate) fn try_response(&mut self) -> io::Result<Response> {
        self.try_head()?;
        let body = &mut self.open.as_mut().unwrap().message.body;
        while self.wire.read_piece(body)? {}
        Ok(self.open.take().unwrap())
    }

    #[track_caller]
    pub(crate) fn response(&mut self) -> Response {
        self.try_response().expect("a whole response arrives")
    }

    /// Reads a response that must break off, and returns the part that came.
    #[track_caller]
    pub(crate) fn broken_response(&mut self) -> Response {
        self.head();
        match self.try_response() {
            Ok(response) => panic!("the response ended cleanly: {response:?}"),
            Err(error) => assert!(
                [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset].contains(&error.kind()),
                "the response did not break off: {error}"
            ),
        }
        self.open.take().unwrap()
    }

    /// Reads bytes outside HTTP, as after an upgrade.
    #[track_caller]
    pub(crate) fn read_exactly(&mut self, len: usize) -> Vec<u8> {
        match &mut self.wire {
            Transport::Http1(wire) => wire.read_exactly(len).unwrap(),
            Transport::Http2(_) => panic!("to read outside HTTP, call stay_on_http1()"),
        }
    }

    #[track_caller]
    pub(crate) fn expect_close(&mut self) {
        match &mut self.wire {
            Transport::Http1(wire) => {
                let closed = wire.closes_within(PATIENCE);
                assert!(closed, "the server kept the connection open");
            }
            Transport::Http2(streams) => {
                wait_until("the server closes", || streams.connection.is_closed());
            }
        }
    }
}
