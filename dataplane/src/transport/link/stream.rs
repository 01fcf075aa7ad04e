//! One request on a link, at either end.

use std::future::{Future, poll_fn};
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::frame::{Frame, SendOptions};
use super::patch::{self, Patch};
use super::session::{INITIAL_WINDOW, MAX_WINDOW, Opened, Outbox, Role, Session, Slot};
use crate::message::body::{Budget, Charge, Edited};
use crate::message::http::{Framing, ReplyHeader, put_length};
use crate::message::{Caller, Fault, Piece, Pipe};
use crate::rt::{Buf, Unread};

/// What a reply that is no stream may send at once over a long way, while memory is plentiful.
const DISTANT_WINDOW: usize = 512 << 10;

/// Dropping a stream that is not finished resets it.
pub(crate) struct Stream {
    session: Rc<Session>,
    id: u32,
    /// At a worker, the size of what the stream was opened with.
    pub(crate) opening_bytes: u32,
    unsent: Unread,
    owes_end: bool,
    /// A worker has sent the end of its reply, or a reset.
    is_finished: bool,
    bytes_moved: u64,
    window: usize,
    /// What pays for a window above the initial one.
    budget: Option<(Arc<Budget>, Charge)>,
    /// At a worker whose dispatcher takes patches: what the last of them stood for.
    patched: Option<Vec<u8>>,
}

impl Stream {
    /// The dispatcher's end of a new stream. It sends `header`, which must be whole and
    /// announce a body of `body_length`.
    pub(super) fn open(
        session: Rc<Session>,
        (header, body_length): (&[u8], usize),
        group: &[u8],
        options: SendOptions,
    ) -> Result<Self, Fault> {
        let id = session.open((header, body_length), group, options)?;
        Ok(Self::new(session, id))
    }

    /// The worker's end of a stream that a dispatcher has opened.
    pub(crate) fn accept(session: Rc<Session>, opened: &Opened) -> Self {
        let mut stream = Self::new(session, opened.id);
        stream.opening_bytes = opened.header_bytes as u32;
        stream.window = with_slot(&stream.session, stream.id, |slot, _| slot.allowance);
        stream.patched = opened.options.takes_patches.then(Vec::new);
        stream
    }

    pub(super) fn new(session: Rc<Session>, id: u32) -> Self {
        Self {
            session,
            id,
            opening_bytes: 0,
            unsent: Unread::default(),
            owes_end: false,
            is_finished: false,
            bytes_moved: 0,
            window: INITIAL_WINDOW,
            budget: None,
            patched: None,
        }
    }

    /// Sends the request's body and waits for the reply's header, which may come before it has
    /// gone.
    pub(crate) fn ask(
        &mut self,
        Edited { bytes, edits }: Edited<'_>,
    ) -> impl Future<Output = Result<ReplyHeader, Fault>> {
        let mut sent = 0;
        poll_fn(move |cx| {
            with_slot(&self.session, self.id, |slot, outbox| {
                if let Some(header) = slot.reply.take() {
                    return Poll::Ready(Ok(header));
                }
                if let Some(fault) = slot.fault.or(slot.has_ended.then_some(Fault::Broken)) {
                    return Poll::Ready(Err(fault));
                }
                while let segment @ [_, ..] = edits.segment(bytes, sent) {
                    let count = put_data(self.id, slot, outbox, segment, false);
                    sent += count;
                    if count < segment.len() {
                        break;
                    }
                }
                slot.wait(cx);
                Poll::Pending
            })
        })
    }

    /// Notes that the client is about to see the reply.
    pub(crate) fn commit(&self) {
        with_slot(&self.session, self.id, |slot, _| slot.is_committed = true);
    }

    /// Lets the window double each time that the reader has taken most of it.
    pub(crate) fn widen_within(&mut self, budget: &Arc<Budget>) {
        (self.budget).get_or_insert_with(|| (Arc::clone(budget), Charge::default()));
    }

    /// Asks for `length` bytes that will be taken as fast as they come.
    pub(crate) fn expect(&mut self, length: usize) {
        if let more @ 1.. = length.min(MAX_WINDOW).saturating_sub(self.window) {
            self.window += more;
            with_slot(&self.session, self.id, |slot, outbox| {
                grant(self.id, slot, outbox, more);
            });
        }
    }

    /// Saves a long reply from a distant worker the round trips in which its window would grow.
    pub(super) fn expect_whole_reply(&mut self, budget: &Arc<Budget>) {
        let mut charge = Charge::default();
        if charge.raise_on_a_guess(DISTANT_WINDOW - INITIAL_WINDOW, budget) {
            self.budget = Some((Arc::clone(budget), charge));
            self.expect(DISTANT_WINDOW);
        }
    }

    /// Makes any more data a breach of the protocol, since nobody would take it.
    pub(crate) fn expect_no_more(&mut self) {
        with_slot(&self.session, self.id, |slot, _| {
            (slot.has_ended, slot.inbox) = (true, Buf::default());
        });
    }

    pub(crate) fn session(&self) -> &Rc<Session> {
        &self.session
    }

    fn push(&mut self, cx: Option<&Context<'_>>) -> Poll<Result<(), Fault>> {
        if self.unsent.is_empty() && !self.owes_end {
            return Poll::Ready(Ok(()));
        }
        with_slot(&self.session, self.id, |slot, outbox| {
            if let Some(fault) = slot.fault {
                return Poll::Ready(Err(fault));
            }
            let last = self.patched.as_mut().filter(|_| !self.owes_end);
            let count = last.and_then(|last| put_patch(self.id, slot, outbox, &self.unsent, last));
            let count = count
                .unwrap_or_else(|| put_data(self.id, slot, outbox, &self.unsent, self.owes_end));
            self.unsent.consume(count);
            self.bytes_moved += count as u64;
            if self.unsent.is_empty() {
                self.is_finished |= mem::take(&mut self.owes_end);
                return Poll::Ready(Ok(()));
            }
            if let Some(cx) = cx {
                slot.wait(cx);
            }
            Poll::Pending
        })
    }
}

fn with_slot<T>(session: &Session, id: u32, act: impl FnOnce(&mut Slot, &mut Outbox) -> T) -> T {
    let state = &mut *session.state.borrow_mut();
    let slot = state.streams.get_mut(&id);
    let slot = slot.expect("only a stream's own drop removes its slot");
    act(slot, &mut state.outbox)
}

/// Queues as much of `bytes` as credit and room allow, and returns how much.
fn put_data(id: u32, slot: &mut Slot, outbox: &mut Outbox, bytes: &[u8], end: bool) -> usize {
    let allowed = bytes.len().min(slot.credit);
    let count = outbox.room_for(allowed);
    if count < allowed && !mem::replace(&mut slot.waits_for_room, true) {
        outbox.waiting.push_back(id);
    }
    let end = end && count == bytes.len();
    if count > 0 || end {
        slot.credit -= count;
        let bytes = &bytes[..count];
        outbox.put(id, Frame::Data { bytes, end });
    }
    count
}

/// Queues `bytes` as a patch of `last` if they are few and can all go now, and returns how many.
fn put_patch(
    id: u32,
    slot: &mut Slot,
    outbox: &mut Outbox,
    bytes: &[u8],
    last: &mut Vec<u8>,
) -> Option<usize> {
    let count = bytes.len();
    if count > patch::MAX_BYTES.min(slot.credit) || outbox.room_for(count) < count {
        return None;
    }
    let patch = Patch::between(last, bytes);
    patch.apply(last)?;
    slot.credit -= count;
    outbox.put(id, Frame::Patch(patch));
    Some(count)
}

fn grant(id: u32, slot: &mut Slot, outbox: &mut Outbox, bytes: usize) {
    slot.allowance += bytes;
    outbox.put(id, Frame::Credit(bytes as u32));
}

impl Pipe for Stream {
    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece, Fault>> {
        with_slot(&self.session, self.id, |slot, outbox| {
            if slot.inbox.is_empty() && !slot.has_ended {
                slot.wait(cx);
                return slot.fault.map_or(Poll::Pending, |f| Poll::Ready(Err(f)));
            }
            let data = mem::take(&mut slot.inbox);
            self.bytes_moved += data.len() as u64;
            if slot.allowance < self.window / 4 && !slot.has_ended {
                let wider = (self.window * 2).min(MAX_WINDOW);
                // A trickle of tokens gains nothing from a wider window.
                if data.len() >= INITIAL_WINDOW / 16
                    && let Some((budget, charge)) = &mut self.budget
                    && charge.raise_if_spare(wider - INITIAL_WINDOW, budget)
                {
                    self.window = wider;
                }
                grant(self.id, slot, outbox, self.window - slot.allowance);
            }
            let end = slot.has_ended;
            Poll::Ready(Ok(Piece { data, end }))
        })
    }

    fn send(&mut self, piece: Piece) {
        self.unsent.push(piece.data);
        self.owes_end = piece.end;
        let _ = self.push(None);
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        self.push(Some(cx))
    }

    fn progress(&self) -> u64 {
        self.bytes_moved
    }
}

impl Caller for Stream {
    const IS_DISPATCHER: bool = true;

    fn begin(&mut self, header: &ReplyHeader, _served_by: Option<&str>) {
        let mut text = Buf::copy_of(&header.text);
        if let Framing::Length(length) = header.framing {
            put_length(&mut text, length);
        }
        text.put(b"\r\n");
        let outbox = &mut self.session.state.borrow_mut().outbox;
        outbox.put(self.id, Frame::Reply { header: &text });
    }

    fn make_expendable(&mut self) {
        with_slot(&self.session, self.id, |slot, _| slot.is_expendable = true);
    }

    fn poll_gone(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        with_slot(&self.session, self.id, |slot, _| {
            slot.wait(cx);
            slot.fault.map_or(Poll::Pending, |_| Poll::Ready(()))
        })
    }

    fn abort(&mut self, fault: Fault) {
        self.is_finished = true;
        with_slot(&self.session, self.id, |slot, outbox| {
            if slot.fault.is_none() {
                outbox.put(self.id, Frame::Reset(fault));
            }
        });
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut state = self.session.state.borrow_mut();
        let Some(slot) = state.remove(self.id) else {
            return;
        };
        let (is_over, reason) = match self.session.role {
            Role::Dispatcher => (slot.has_ended, Fault::Cancelled),
            Role::Worker => (self.is_finished, Fault::Broken),
        };
        if !is_over && slot.fault.is_none() {
            state.outbox.put(self.id, Frame::Reset(reason));
        }
    }
}
