//! One request and its reply on one connection.

use std::future::{Future, poll_fn};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use otela_common::Endpoint;

use super::idle::IdleSockets;
use crate::message::body::{Body, Edits};
use crate::message::http::{BodyDecoder, Framing, HeaderReader, ReplyHeader};
use crate::message::{Fault, Piece, Pipe, Request};
use crate::rt::{self, Buf, Socket};

/// A large body is copied to the socket this much at a time.
const UPLOAD_SLICE_BYTES: usize = 120 << 10;
/// An error's body follows its header at once, if it has one.
const PEEK_PATIENCE: Duration = Duration::from_secs(1);

/// Sees each piece of an engine's reply before it is passed on.
pub(crate) trait ReplySink {
    fn saw(&mut self, piece: &Piece);
}

impl ReplySink for () {
    fn saw(&mut self, _: &Piece) {}
}

/// Dropping it before the reply's end closes the connection, which is how an engine is cancelled.
pub(crate) struct Exchange<S> {
    /// `None` once the reply has ended.
    socket: Option<Socket>,
    upload: Upload,
    decoder: BodyDecoder,
    is_head_method: bool,
    /// Where the connection goes when it can be used again.
    home: Option<(Rc<IdleSockets>, Endpoint)>,
    bytes_heard: u64,
    /// It is dropped when the reply has ended.
    pub(crate) sink: Option<S>,
}

/// An engine may reply, and stop reading, before it has the whole body.
enum Upload {
    Running {
        body: Rc<Body>,
        edits: Edits,
        queued: usize,
    },
    Done,
    Failed,
}

impl<S> Exchange<S> {
    pub(super) fn start(
        mut socket: Socket,
        request: &Outgoing<'_>,
        home: Option<(Rc<IdleSockets>, Endpoint)>,
    ) -> Box<Self> {
        let (body, edits) = (Rc::clone(request.body), request.edits.clone());
        let mut first = Buf::default();
        first.reserve(request.header.len() + edits.length(&body).min(UPLOAD_SLICE_BYTES));
        first.put(request.header);
        let queued = put_slice(&mut first, &body, &edits, 0);
        socket.start_write(first);
        Box::new(Self {
            socket: Some(socket),
            upload: Upload::Running {
                body,
                edits,
                queued,
            },
            decoder: BodyDecoder::new(Framing::UntilClose),
            is_head_method: request.is_head_method,
            home,
            bytes_heard: 0,
            sink: None,
        })
    }

    pub(super) fn has_heard(&self) -> bool {
        self.bytes_heard > 0
    }

    pub(super) fn reply_header(&mut self) -> impl Future<Output = Result<ReplyHeader, Fault>> {
        let mut reader = HeaderReader::default();
        poll_fn(move |cx| {
            loop {
                let socket = self.socket.as_mut().ok_or(Fault::Broken)?;
                let read = reader.read(&socket.input, ReplyHeader::MAX_BYTES, ReplyHeader::parse);
                let Some((header, length)) = read.map_err(|_| Fault::Broken)? else {
                    if ready!(self.poll_fill(cx))? == 0 {
                        return Poll::Ready(Err(Fault::Broken));
                    }
                    continue;
                };
                socket.input.consume(length);
                if header.is_interim() {
                    continue;
                }
                self.decoder = BodyDecoder::new(match header.has_body(self.is_head_method) {
                    true => header.framing,
                    false => Framing::Length(0),
                });
                if !header.keep_alive {
                    self.home = None;
                }
                return Poll::Ready(Ok(header));
            }
        })
    }

    /// The start of the reply's body, which is still passed on whole afterwards. It waits for the
    /// body's end, `enough` bytes or [`PEEK_PATIENCE`].
    pub(crate) async fn peek(&mut self, enough: usize) -> Result<Buf, Fault> {
        let (mut decoder, mut seen, mut body) = (self.decoder.clone(), 0, Buf::default());
        let reading = poll_fn(|cx| {
            loop {
                let input = &self.socket.as_ref().ok_or(Fault::Broken)?.input[seen..];
                body.reserve(input.len());
                seen += (decoder.decode(input, &mut body)).map_err(|_| Fault::Broken)?;
                if decoder.is_done() || seen >= enough || ready!(self.poll_fill(cx))? == 0 {
                    return Poll::Ready(Ok(()));
                }
            }
        });
        let read = rt::unless(rt::sleep(PEEK_PATIENCE), reading).await;
        read.unwrap_or(Ok(())).map(|()| body)
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, Fault>> {
        self.drive_upload(cx);
        let socket = self.socket.as_mut().ok_or(Fault::Broken)?;
        let count = ready!(socket.poll_fill(cx)).map_err(|_| Fault::Broken)?;
        self.bytes_heard += count as u64;
        Poll::Ready(Ok(count))
    }

    fn drive_upload(&mut self, cx: &mut Context<'_>) {
        while let (
            Upload::Running {
                body,
                edits,
                queued,
            },
            Some(socket),
        ) = (&mut self.upload, &mut self.socket)
        {
            match socket.poll_flush(cx) {
                Poll::Pending => return,
                Poll::Ready(Err(_)) => self.upload = Upload::Failed,
                Poll::Ready(Ok(())) if *queued == edits.length(body) => self.upload = Upload::Done,
                Poll::Ready(Ok(())) => {
                    let mut slice = Buf::default();
                    *queued = put_slice(&mut slice, body, edits, *queued);
                    socket.start_write(slice);
                }
            }
        }
    }

    fn finish(&mut self, data: Buf) -> Piece {
        if let (Some(socket), Some((idle, addr)), Upload::Done) =
            (self.socket.take(), self.home.take(), &self.upload)
        {
            idle.put(addr, socket);
        }
        Piece { data, end: true }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        loop {
            let input = &mut self.socket.as_mut().ok_or(Fault::Broken)?.input;
            let mut data = Buf::default();
            if self.decoder.ends_at_close() {
                data = input.take(usize::MAX);
            } else if !input.is_empty() {
                data.reserve(input.len());
                let used = self.decoder.decode(input, &mut data);
                input.consume(used.map_err(|_| Fault::Broken)?);
            }
            if self.decoder.is_done() {
                return Poll::Ready(Ok(self.finish(data)));
            }
            if !data.is_empty() {
                return Poll::Ready(Ok(Piece { data, end: false }));
            }
            if ready!(self.poll_fill(cx))? == 0 {
                // A write that fails takes the reset for itself, and leaves the read a plain close.
                if !self.decoder.ends_at_close() || matches!(self.upload, Upload::Failed) {
                    return Poll::Ready(Err(Fault::Broken));
                }
                self.home = None;
                return Poll::Ready(Ok(self.finish(data)));
            }
        }
    }
}

/// Copies the slice that follows `sent` bytes of the edited body, and returns where it ends.
fn put_slice(out: &mut Buf, body: &[u8], edits: &Edits, mut sent: usize) -> usize {
    let end = edits.length(body).min(sent + UPLOAD_SLICE_BYTES);
    out.reserve(end - sent);
    while sent < end {
        let segment = edits.segment(body, sent);
        let count = segment.len().min(end - sent);
        out.put(&segment[..count]);
        sent += count;
    }
    sent
}

impl<S: ReplySink> Pipe for Exchange<S> {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        let piece = ready!(self.poll_piece(cx))?;
        if let Some(sink) = &mut self.sink {
            sink.saw(&piece);
        }
        self.sink.take_if(|_| piece.end);
        Poll::Ready(Ok(piece))
    }

    fn send(&mut self, piece: Piece) {
        if let Some(socket) = &mut self.socket {
            if piece.end && piece.data.is_empty() {
                socket.shut_down_writing();
            }
            socket.start_write(piece.data);
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.drive_upload(cx);
        match (&self.upload, &mut self.socket) {
            (Upload::Running { .. }, Some(_)) => Poll::Pending,
            (Upload::Done, Some(socket)) => socket.poll_flush(cx).map_err(|_| Fault::Broken),
            _ => Poll::Ready(Err(Fault::Broken)),
        }
    }

    fn progress(&self) -> u64 {
        self.bytes_heard + self.socket.as_ref().map_or(0, Socket::bytes_written)
    }
}

/// A request, ready to be written.
pub(crate) struct Outgoing<'a> {
    pub(crate) header: &'a [u8],
    pub(crate) body: &'a Rc<Body>,
    pub(crate) edits: &'a Edits,
    pub(crate) is_head_method: bool,
}

impl<'a> Outgoing<'a> {
    /// `header` is the one that `request` is sent on with.
    pub(crate) fn new(request: &'a Request, header: &'a [u8], edits: &'a Edits) -> Self {
        Self {
            header,
            edits,
            body: &request.body,
            is_head_method: request.header.method() == b"HEAD",
        }
    }
}
