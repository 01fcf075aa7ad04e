//! Receives a stream's body, within the limits of size and time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::hash::Hash;
use std::task::{Context, Poll, ready};
use std::{io, mem};

use h2::{FlowControl, RecvStream};

use crate::ingress::patience::Watch;
use crate::message::body::{self, Body, BodyError, Coding};
use crate::message::http::{Framing, Known, RequestHeader};
use crate::message::{Piece, Refusal};
use crate::rt::{self, Buf, Deadline};
use crate::state::State;

/// The bytes that a client sends on a stream. They are taken from `h2` as soon as they come, also
/// when nobody reads them, because there a small frame keeps a whole read buffer alive.
pub(super) struct Inflow {
    /// `None` after the body's end, or a reset.
    stream: Option<RecvStream>,
    /// It outlives `stream`, or the body's last bytes would keep the connection's window for as long
    /// as the reply runs.
    window: Option<FlowControl>,
    /// The client gets no window for these until they are read.
    unread: Buf,
    is_cut: bool,
    is_unwanted: bool,
}

impl Inflow {
    pub(super) fn new(mut stream: RecvStream) -> Self {
        Self {
            window: Some(stream.flow_control().clone()),
            stream: (!stream.is_end_stream()).then_some(stream),
            unread: Buf::default(),
            is_cut: false,
            is_unwanted: false,
        }
    }

    /// Takes what has come. Ready once no more will.
    pub(super) fn poll_gather(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Some(stream) = &mut self.stream {
            match ready!(stream.poll_data(cx)) {
                Some(Ok(data)) if self.is_unwanted => self.release(data.len()),
                Some(Ok(data)) => self.unread.put(&data),
                end => (self.stream, self.is_cut) = (None, end.is_some()),
            }
        }
        Poll::Ready(())
    }

    /// From now on the body is thrown away as it comes.
    pub(super) fn discard(&mut self) {
        self.is_unwanted = true;
        let unread = mem::take(&mut self.unread);
        self.release(unread.len());
    }

    /// Lets go of the stream. If the client is still sending, `h2` then tells it to stop.
    pub(super) fn close(&mut self) {
        (self.stream, self.window) = (None, None);
    }

    /// Whether the client has sent no byte of a body that is still to come.
    fn is_silent(&self) -> bool {
        self.stream.is_some() && self.unread.is_empty()
    }

    fn release(&mut self, bytes: usize) {
        if let Some(window) = &mut self.window {
            // It fails only for more than was received.
            let _ = window.release_capacity(bytes);
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Piece>> {
        let end = self.poll_gather(cx).is_ready();
        if self.is_cut {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        if self.unread.is_empty() && !end {
            return Poll::Pending;
        }
        let data = mem::take(&mut self.unread);
        Poll::Ready(Ok(Piece { data, end }))
    }
}

/// The body as its engine is to read it, which is decoded. It counts as `client`'s. `go_on` is
/// called if the client waits to be told that it may send.
pub(super) async fn body(
    inflow: &RefCell<Inflow>,
    (header, client): (&RequestHeader, impl Hash),
    limit: usize,
    state: &State,
    deadline: &mut Deadline,
    go_on: impl FnOnce(),
) -> Result<Body, Refusal> {
    let budget = &state.budget;
    let length = match header.framing {
        None | Some(Framing::Length(0)) => return Ok(Body::default()),
        Some(Framing::Length(length)) => Some(length),
        Some(_) => None,
    };
    let coding = header.field(Known::ContentEncoding).map(Coding::parse);
    let coding = coding.transpose()?.flatten();
    let mut body = Body::of(&client, length, budget);
    body.check_announced(limit, budget)?;
    if header.expects_continue && inflow.borrow().is_silent() {
        go_on();
    }
    let evicted = body.evicted();
    let receiving = receive(inflow, &mut body, limit, state, deadline);
    let received = Box::pin(rt::unless(evicted, receiving)).await;
    received.unwrap_or_else(|| Err(BodyError::OverBudget.into()))?;
    if let Some(coding) = coding {
        body = Box::pin(body::decode(coding, &body, client, limit, budget)).await?;
    }
    body.trim(budget);
    Ok(body)
}

/// Reads to the end of the stream. `h2` resets one that has more or less than it announced.
async fn receive(
    inflow: &RefCell<Inflow>,
    body: &mut Body,
    limit: usize,
    state: &State,
    deadline: &mut Deadline,
) -> Result<(), Refusal> {
    let mut watch = Watch::new(state, deadline);
    loop {
        let read = poll_fn(|cx| inflow.borrow_mut().poll_read(cx));
        let Piece { data, end } = watch.over(read, body.len()).await?;
        let count = data.len();
        body.append(data, &state.budget);
        body.settle_fairly(limit, &state.budget).await?;
        inflow.borrow_mut().release(count);
        if end {
            return Ok(());
        }
    }
}
