//! Reads a request from a client, within the limits of size and time.

use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::task::Poll;

use super::upload::receive;
use crate::message::body::{self, Body, BodyError, Coding};
use crate::message::http::{Framing, HeaderReader, HttpError, Known, RequestHeader};
use crate::message::{Fault, Refusal};
use crate::rt::{self, Buf, Deadline, Socket};
use crate::state::State;

/// `None` if the client leaves, stays idle for too long, or is idle while the node drains. Its next
/// request would then be refused here, where a new connection may reach another node.
pub(super) async fn header(
    socket: &mut Socket,
    state: &State,
    deadline: &mut Deadline,
) -> Result<Option<RequestHeader>, Refusal> {
    let limits = &state.limits;
    let mut reader = HeaderReader::default();
    let mut has_begun = false;
    deadline.set(limits.keep_alive_timeout);
    loop {
        // Some clients end a body with a line break of their own.
        let blank = socket
            .input
            .iter()
            .take_while(|b| matches!(b, b'\r' | b'\n'));
        socket.input.consume(blank.count());
        if !socket.input.is_empty() {
            let read = reader.read(&socket.input, limits.max_header_bytes, RequestHeader::parse)?;
            if let Some((header, length)) = read {
                socket.input.consume(length);
                if !header.has_valid_host {
                    return Err(HttpError::Malformed("there must be one valid Host header").into());
                }
                return Ok(Some(header));
            }
            if !std::mem::replace(&mut has_begun, true) {
                deadline.set(limits.header_timeout);
            }
        }
        let more = poll_fn(|cx| match socket.poll_fill(cx) {
            Poll::Pending if !has_begun && state.is_draining() => Poll::Ready(None),
            poll => deadline.bound(cx, poll),
        });
        match more.await {
            Some(Ok(1..)) => {}
            None if has_begun => {
                return Err(Refusal::too_slow("headers", "routing.header_timeout"));
            }
            _ => return Ok(None),
        }
    }
}

/// The body as its engine is to read it: without framing, and decoded. It counts as `client`'s.
pub(super) async fn body(
    socket: &mut Socket,
    (header, client): (&RequestHeader, impl Hash),
    limit: usize,
    state: &State,
    deadline: &mut Deadline,
) -> Result<Body, Refusal> {
    let budget = &state.budget;
    let (framing, length) = match header.framing {
        None | Some(Framing::Length(0)) => return Ok(Body::default()),
        Some(framing @ Framing::Length(length)) => (framing, Some(length)),
        Some(framing) => (framing, None),
    };
    let coding = header.field(Known::ContentEncoding).map(Coding::parse);
    let coding = coding.transpose()?.flatten();
    let mut body = Body::of(&client, length, budget);
    body.check_announced(limit, budget)?;
    if let Some(length) = length.filter(|length| *length <= socket.input.len() as u64) {
        body.bytes = socket.input.take(length as usize);
        if body.settle(limit, budget).is_err() {
            Box::pin(body.settle_fairly(limit, budget)).await?;
        }
    } else {
        if header.expects_continue && socket.input.is_empty() {
            deadline.set(state.limits.body_timeout);
            let go_on = socket.write_all(Buf::copy_of(b"HTTP/1.1 100 Continue\r\n\r\n"));
            let sent = deadline.within(pin!(go_on)).await;
            sent.and_then(Result::ok).ok_or(Fault::Cancelled)?;
        }
        let evicted = body.evicted();
        let receiving = receive(socket, framing, &mut body, limit, state, deadline);
        let received = Box::pin(rt::unless(evicted, receiving)).await;
        let received = received.unwrap_or_else(|| Err(BodyError::OverBudget.into()));
        received.inspect_err(|_| socket.forget_read())?;
    }
    if let Some(coding) = coding {
        body = Box::pin(body::decode(coding, &body, client, limit, budget)).await?;
    }
    body.trim(budget);
    Ok(body)
}

/// Passes over the body of a refused request, if it is all here. If not, the connection is spent.
pub(super) fn skip_body(socket: &mut Socket, header: &RequestHeader) -> bool {
    match header.framing {
        None => true,
        Some(Framing::Length(length)) if length <= socket.input.len() as u64 => {
            socket.input.consume(length as usize);
            true
        }
        Some(_) => false,
    }
}
