//! Sends comments into a silent event stream, so that a proxy in front does not hang up.
//!
//! The first comment may be due before any worker has answered. The client then gets a 200 of our
//! own, and whatever reply comes later goes inside it: a stream as it is, and an error as an event.
//! The layers above see none of this, so they move, time and count the request as they always do.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use otela_common::dialect::{Api, error_event};

use super::context::{Incoming, Server};
use super::deliver::{Delivery, reply_or_fault};
use super::table::Route;
use crate::message::http::{EVENT_STREAM, Framing, ReplyHeader, put_field};
use crate::message::{Caller, Fault, LLM, Piece, Pipe, Refusal, Style, scan};
use crate::rt::{Buf, Deadline};
use crate::worker::Reply;

const COMMENT: &[u8] = b": keep-alive\n\n";
/// Of an error's body, this much is kept for its event.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// A caller, with `routing.stream_keep_alive` if that applies to its request.
pub(crate) struct KeptAlive<'c, C> {
    caller: &'c mut C,
    stream: Option<Box<Stream>>,
}

/// What has been sent to a caller that gets comments.
struct Stream {
    api: Api,
    request_id: Option<String>,
    interval: Duration,
    next_comment: Deadline,
    /// Our own header, until the caller has been given one.
    header: Option<ReplyHeader>,
    /// The status and the body so far of a reply that is to become an event.
    error: Option<(u16, Vec<u8>)>,
    /// The last bytes of the reply, which tell whether an event is under way.
    tail: [u8; 3],
    /// The caller has yet to take a comment, and so cannot be given a piece.
    is_flushing: bool,
    /// The piece that waits for that.
    waiting: Option<Piece>,
    /// The caller's progress before the comments that it has had since the last piece.
    progress: Option<u64>,
}

impl<'c, C: Caller> KeptAlive<'c, C> {
    #[inline]
    pub(crate) fn new(
        caller: &'c mut C,
        server: &Server,
        incoming: &Incoming,
        route: Option<&Route<'_>>,
    ) -> Self {
        let interval =
            (!C::IS_DISPATCHER).then(|| server.state.snapshot().routing.stream_keep_alive);
        let stream = (interval.flatten()).and_then(|it| Stream::of(incoming, route?, it));
        Self { caller, stream }
    }

    /// Turns a reply into an error if the caller has had our 200, and the reply cannot follow it.
    #[inline]
    pub(crate) fn check(
        &self,
        server: &Server,
        delivery: &mut Delivery,
        reply: Result<Box<Reply>, Fault>,
    ) -> Result<Box<Reply>, Fault> {
        if self.stream.as_ref().is_some_and(|it| it.header.is_none())
            && let Ok(Reply { header, .. }) = reply.as_deref()
            && header.status < 400
            && !header.is_plain_stream()
        {
            // A client may be able to bring this about, so it does not count against the worker.
            delivery.in_flight = None;
            return reply_or_fault::<C>(server, delivery, Refusal::not_a_stream(), Style::Plain);
        }
        reply
    }
}

impl Stream {
    /// `None` unless the request asks for an answer as a stream.
    #[cold]
    fn of(incoming: &Incoming, route: &Route<'_>, interval: Duration) -> Option<Box<Self>> {
        let request = &incoming.request;
        let (service, rest) = route.for_engine(request.header.method())?;
        let api = Api::of(request.header.method(), rest.path());
        if service != LLM || !api.generates() || !scan::find(&[], b"", &request.body, "").1.streams
        {
            return None;
        }
        // No comment can go into a compressed body.
        request.header.wants_plain_reply.set(true);
        let mut header = ReplyHeader::new(200, Some(EVENT_STREAM), 0);
        header.framing = Framing::Chunked;
        put_field(&mut header.text, "Cache-Control", b"no-cache");
        request.put_reply_ids(&mut header.text);
        Some(Box::new(Self {
            api,
            request_id: request.id_text(),
            interval,
            next_comment: Deadline::after(interval),
            header: Some(header),
            error: None,
            tail: *b"\n\n\n",
            is_flushing: false,
            waiting: None,
            progress: None,
        }))
    }

    #[inline(never)]
    fn send(&mut self, caller: &mut impl Caller, mut piece: Piece) {
        if let Some((status, body)) = &mut self.error {
            body.extend(piece.data.iter().take(MAX_ERROR_BYTES - body.len()));
            if !piece.end {
                return;
            }
            let event = error_event(self.api, *status, body, self.request_id.as_deref());
            piece.data = Buf::copy_of(event.as_bytes());
        }
        for byte in &piece.data[piece.data.len().saturating_sub(self.tail.len())..] {
            self.tail = [self.tail[1], self.tail[2], *byte];
        }
        if piece.end {
            self.tail = [0; 3];
        }
        self.next_comment.set(self.interval);
        self.progress = None;
        match self.is_flushing {
            true => self.waiting = Some(piece),
            false => caller.send(piece),
        }
    }

    #[inline(never)]
    fn poll_flush(
        &mut self,
        caller: &mut impl Caller,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Fault>> {
        loop {
            ready!(caller.poll_flush(cx))?;
            self.is_flushing = false;
            match self.waiting.take() {
                Some(piece) => caller.send(piece),
                None => return Poll::Ready(Ok(())),
            }
        }
    }

    /// Sends a comment if one is due, and never waits for the caller to take it.
    #[inline(never)]
    fn comment(&mut self, caller: &mut impl Caller, cx: &mut Context<'_>) -> Result<(), Fault> {
        while self.next_comment.poll(cx).is_ready() {
            self.next_comment.set(self.interval);
            let is_between_events = matches!(
                &self.tail,
                [_, b'\n', b'\n'] | [_, b'\r', b'\r'] | b"\n\r\n"
            );
            if let Some(header) = self.header.take() {
                caller.begin(&header, None);
            } else if !is_between_events || self.poll_flush(caller, cx)?.is_pending() {
                continue;
            }
            self.progress.get_or_insert(caller.progress());
            let data = Buf::copy_of(COMMENT);
            caller.send(Piece { data, end: false });
            self.is_flushing = true;
        }
        if self.is_flushing {
            _ = self.poll_flush(caller, cx)?;
        }
        Ok(())
    }
}

impl<C: Caller> Caller for KeptAlive<'_, C> {
    const IS_DISPATCHER: bool = C::IS_DISPATCHER;

    #[inline]
    fn begin(&mut self, header: &ReplyHeader, served_by: Option<&str>) {
        if let Some(stream) = &mut self.stream {
            if stream.header.take().is_none() {
                stream.error = (header.status >= 400).then(|| (header.status, Vec::new()));
                return;
            }
            if !header.is_plain_stream() || matches!(header.framing, Framing::Length(_)) {
                self.stream = None;
            }
        }
        self.caller.begin(header, served_by);
    }

    fn make_expendable(&mut self) {
        self.caller.make_expendable();
    }

    fn expect_stream(&mut self) {
        self.caller.expect_stream();
    }

    /// This is polled whenever the request waits for its reply or for more of it.
    #[inline]
    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(stream) = &mut self.stream
            && stream.comment(self.caller, cx).is_err()
        {
            return Poll::Ready(());
        }
        self.caller.poll_gone(cx)
    }

    fn abort(&mut self, fault: Fault) {
        self.caller.abort(fault);
    }
}

impl<C: Caller> Pipe for KeptAlive<'_, C> {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        self.caller.poll_recv(cx)
    }

    #[inline]
    fn send(&mut self, piece: Piece) {
        match &mut self.stream {
            Some(stream) => stream.send(self.caller, piece),
            None => self.caller.send(piece),
        }
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        match &mut self.stream {
            Some(stream) => stream.poll_flush(self.caller, cx),
            None => self.caller.poll_flush(cx),
        }
    }

    /// Comments are no progress, or a reply that hangs would never reach its idle limit.
    #[inline]
    fn progress(&self) -> u64 {
        let before_comments = self.stream.as_ref().and_then(|stream| stream.progress);
        before_comments.unwrap_or_else(|| self.caller.progress())
    }
}
