//! What one end of a link knows: its streams, and the frames that wait to be written.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::task::{Context, Waker};

use foldhash::HashMap;
use otela_common::{RankReport, Report};
use smallvec::SmallVec;

use super::frame::{Frame, SendOptions, Violation, Wish, rank_bytes};
use super::vet;
use crate::message::Fault;
use crate::message::http::{Framing, ReplyHeader, RequestHeader};
use crate::message::marks::SeenPrompt;
use crate::message::scan::Text;
use crate::rt::Buf;

/// The data that either end may send on a new stream before it is given credit.
pub(super) const INITIAL_WINDOW: usize = 128 << 10;
/// Enough for 300 Mbit/s on one stream at a round trip of 100 ms.
pub(super) const MAX_WINDOW: usize = 4 << 20;
/// A bound on memory, far above what a worker's engines can serve.
const MAX_STREAMS: usize = 1 << 16;
/// Large writes wait at this much queued output, so that a token is never far behind an upload.
const BULK_QUEUE_BYTES: usize = 256 << 10;
const SMALL_WRITE_BYTES: usize = 4 << 10;
const SMALL_QUEUE_BYTES: usize = 2 << 20;
/// Room for a header and a short body, which would otherwise move the header to a larger buffer.
const OPENING_BYTES: usize = 1 << 10;
/// Headers and control frames never wait. An end that lets so many pile up is not reading.
const OVERFLOW_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Dispatcher,
    Worker,
}

/// A request that has arrived at a worker.
pub(crate) struct Opened {
    pub(crate) id: u32,
    pub(crate) header: RequestHeader,
    pub(crate) header_bytes: usize,
    pub(crate) group: Text,
    pub(crate) options: SendOptions,
}

/// Why a link's streams may soon be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Omen {
    /// It has been silent for so long that requests have moved away.
    Silent,
    /// Its worker has handed them back.
    Leaving,
}

pub(crate) struct Session {
    pub(super) role: Role,
    /// At a dispatcher: a round trip takes so long that memory is spent to save one.
    pub(super) is_distant: Cell<bool>,
    /// At a dispatcher: it follows the worker's caches over this link.
    pub(super) is_following: Cell<bool>,
    pub(crate) omen: Cell<Option<Omen>>,
    pub(super) state: RefCell<State>,
    /// The memory of the requests that wait for their bodies.
    pub(crate) waiting_bytes: Cell<usize>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) streams: HashMap<u32, Slot>,
    pub(super) outbox: Outbox,
    last_id: u32,
    /// The worker has sent its invitation.
    is_invited: bool,
    /// No stream is opened any more, and the link ends with its last.
    is_retired: bool,
}

/// A stream's state, which lives as long as its `Stream`.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) reply: Option<ReplyHeader>,
    pub(super) inbox: Buf,
    /// The other end has sent all its data.
    pub(super) has_ended: bool,
    /// Reported after whatever data came before it.
    pub(super) fault: Option<Fault>,
    /// What we may still send.
    pub(super) credit: usize,
    /// What the other end may still send.
    pub(super) allowance: usize,
    /// The client has part of the reply, so the request cannot move to another worker.
    pub(super) is_committed: bool,
    pub(super) is_expendable: bool,
    may_upgrade: bool,
    has_reply: bool,
    pub(super) waits_for_room: bool,
    pub(super) waker: Option<Waker>,
    /// At a dispatcher that takes patches: what the last of them stood for.
    patched: Option<Vec<u8>>,
}

impl Slot {
    fn new(may_upgrade: bool) -> Self {
        Self {
            may_upgrade,
            credit: INITIAL_WINDOW,
            allowance: INITIAL_WINDOW,
            ..Self::default()
        }
    }

    fn take_data(&mut self, bytes: &[u8], end: bool) -> Result<(), Violation> {
        let left = self.allowance.checked_sub(bytes.len());
        let left = left.filter(|_| !self.has_ended);
        self.allowance = left.ok_or(Violation("data beyond a stream's credit or end"))?;
        self.inbox.put(bytes);
        self.has_ended = end;
        Ok(())
    }

    pub(super) fn wait(&mut self, cx: &Context<'_>) {
        self.waker.get_or_insert_with(|| cx.waker().clone());
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.wake();
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    frames: Buf,
    /// Streams with data that found no room, first come first served.
    pub(super) waiting: VecDeque<u32>,
    driver: Option<Waker>,
    is_closed: bool,
    has_pong: bool,
}

impl Outbox {
    #[inline]
    pub(super) fn put(&mut self, stream: u32, frame: Frame<'_>) {
        if !self.is_closed {
            frame.put(stream, &mut self.frames);
            self.wake_driver();
        }
    }

    /// How much of `wanted` bytes of data may be queued now.
    pub(super) fn room_for(&self, wanted: usize) -> usize {
        if wanted <= SMALL_WRITE_BYTES && self.frames.len() < SMALL_QUEUE_BYTES {
            return wanted;
        }
        wanted.min(BULK_QUEUE_BYTES.saturating_sub(self.frames.len()))
    }

    fn wake_driver(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.wake();
        }
    }
}

impl State {
    pub(super) fn remove(&mut self, id: u32) -> Option<Slot> {
        let slot = self.streams.remove(&id);
        if self.is_retired && self.streams.is_empty() {
            self.outbox.wake_driver();
        }
        slot
    }
}

impl Session {
    pub(crate) fn new(role: Role) -> Rc<Self> {
        Rc::new(Self {
            role,
            is_distant: Cell::new(false),
            is_following: Cell::new(false),
            state: RefCell::default(),
            omen: Cell::new(None),
            waiting_bytes: Cell::new(0),
        })
    }

    pub(crate) fn takes_streams(&self) -> bool {
        !self.state.borrow().is_retired
    }

    pub(super) fn has_streams(&self) -> bool {
        !self.state.borrow().streams.is_empty()
    }

    /// Sends a request's header, which must be whole, and returns its stream's number.
    pub(super) fn open(
        &self,
        (header, body_length): (&[u8], usize),
        group: &[u8],
        mut options: SendOptions,
    ) -> Result<u32, Fault> {
        let mut state = self.state.borrow_mut();
        if state.is_retired {
            return Err(Fault::Unreachable);
        }
        if state.streams.len() >= MAX_STREAMS || state.outbox.frames.len() > OVERFLOW_BYTES / 2 {
            return Err(Fault::Busy);
        }
        state.last_id += 1;
        let id = state.last_id;
        state.is_retired = id == u32::MAX;
        options.is_eager = state.is_invited && body_length > INITIAL_WINDOW;
        options.takes_patches = options.streams && self.is_distant.get();
        let slot = Slot {
            credit: first_window(options, body_length as u64),
            patched: options.takes_patches.then(Vec::new),
            ..Slot::new(vet::asks_upgrade(header))
        };
        state.streams.insert(id, slot);
        state.outbox.frames.reserve(OPENING_BYTES);
        state.outbox.put(
            id,
            Frame::Open {
                options,
                group,
                header,
            },
        );
        Ok(id)
    }

    /// Acts on a frame. A worker must make a `Stream` of what this returns.
    pub(super) fn receive(&self, id: u32, frame: Frame<'_>) -> Result<Option<Opened>, Violation> {
        let state = &mut *self.state.borrow_mut();
        if state.outbox.frames.len() > OVERFLOW_BYTES {
            return Err(Violation("the other end does not read"));
        }
        match (frame, self.role) {
            (
                Frame::Open {
                    options,
                    group,
                    header,
                },
                Role::Worker,
            ) => {
                return accept(state, id, options, group, header);
            }
            (Frame::Open { .. }, _) | (Frame::Reply { .. }, Role::Worker) => {
                return Err(Violation("a frame came from the wrong end"));
            }
            // One answers any number, so pings cannot fill the queue.
            (Frame::Ping, _) if !state.outbox.has_pong => {
                state.outbox.has_pong = true;
                state.outbox.put(0, Frame::Pong);
            }
            (Frame::Refusal(_), Role::Dispatcher) if !state.is_retired => {
                state.is_retired = true;
                for slot in state.streams.values_mut() {
                    slot.fail(match slot.has_reply {
                        true => Fault::Broken,
                        false => Fault::LinkRefused,
                    });
                }
            }
            (Frame::Invitation, Role::Dispatcher) => state.is_invited = true,
            (Frame::GoAway, Role::Dispatcher) => state.is_retired = true,
            (Frame::HandBack, Role::Dispatcher) if self.omen.get() != Some(Omen::Leaving) => {
                self.omen.set(Some(Omen::Leaving));
                state.streams.values_mut().for_each(Slot::wake);
            }
            _ => {}
        }
        // Frames may cross the reset that ended their stream.
        let Some(slot) = state.streams.get_mut(&id).filter(|s| s.fault.is_none()) else {
            return Ok(None);
        };
        match frame {
            Frame::Reply { .. } if slot.has_reply => {
                return Err(Violation("a stream was answered twice"));
            }
            Frame::Reply { header } => {
                slot.has_reply = true;
                slot.reply = vet::reply(header, slot.may_upgrade);
                if slot.reply.is_none() {
                    slot.fault = Some(Fault::Broken);
                    state.outbox.put(id, Frame::Reset(Fault::Cancelled));
                }
            }
            Frame::Data { bytes, end } => slot.take_data(bytes, end)?,
            Frame::Patch(patch) => {
                let piece =
                    (slot.patched.take()).and_then(|mut it| patch.apply(&mut it).map(|()| it));
                let piece = piece.ok_or(Violation("a patch does not fit its stream"))?;
                slot.take_data(&piece, false)?;
                slot.patched = Some(piece);
            }
            Frame::Credit(bytes) => slot.credit = slot.credit.saturating_add(bytes as usize),
            Frame::Reset(fault) => slot.fault = Some(fault),
            _ => {}
        }
        slot.wake();
        Ok(None)
    }

    /// Has the driver woken by the next frame that is queued.
    pub(super) fn watch(&self, cx: &Context<'_>) {
        let driver = &mut self.state.borrow_mut().outbox.driver;
        driver.get_or_insert_with(|| cx.waker().clone());
    }

    /// Everything that is ready to be written.
    pub(super) fn take_output(&self) -> Buf {
        let state = &mut *self.state.borrow_mut();
        // Those that find no room again queue up behind the ones that were served.
        while let Some(id) = state.outbox.waiting.pop_front() {
            if let Some(slot) = state.streams.get_mut(&id) {
                slot.waits_for_room = false;
                slot.wake();
            }
        }
        state.outbox.has_pong = false;
        mem::take(&mut state.outbox.frames)
    }

    pub(super) fn ping(&self) {
        self.state.borrow_mut().outbox.put(0, Frame::Ping);
    }

    /// Tells the dispatcher that it need not wait for credit to send a long body.
    pub(crate) fn invite(&self) {
        self.state.borrow_mut().outbox.put(0, Frame::Invitation);
    }

    pub(crate) fn report(&self, report: Report) {
        self.state.borrow_mut().outbox.put(0, Frame::Load(report));
    }

    pub(crate) fn report_ranks(&self, reports: &[RankReport]) {
        let ranks = SmallVec::<[_; 8]>::from_iter(reports.iter().map(rank_bytes));
        self.state.borrow_mut().outbox.put(0, Frame::Ranks(&ranks));
    }

    pub(crate) fn report_prompt(&self, prompt: SeenPrompt<'_>) {
        self.state.borrow_mut().outbox.put(0, Frame::Prompt(prompt));
    }

    /// Whether news that can wait should, because so much is queued.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.state.borrow().outbox.frames.len() >= SMALL_QUEUE_BYTES / 2
    }

    pub(super) fn follow(&self, wish: Option<Wish>) {
        self.is_following.set(wish.is_some());
        self.state.borrow_mut().outbox.put(0, Frame::Follow(wish));
    }

    pub(crate) fn retire(&self) {
        let state = &mut *self.state.borrow_mut();
        if !mem::replace(&mut state.is_retired, true) && self.role == Role::Worker {
            state.outbox.put(0, Frame::GoAway);
            for (id, slot) in state
                .streams
                .iter_mut()
                .filter(|(_, slot)| slot.is_expendable)
            {
                slot.fail(Fault::Cancelled);
                state.outbox.put(*id, Frame::Reset(Fault::Draining));
            }
        }
        state.outbox.wake_driver();
    }

    /// Asks the dispatcher to move the streams that it can. The others go on.
    pub(crate) fn hand_back(&self) {
        if self.omen.replace(Some(Omen::Leaving)).is_none() {
            self.state.borrow_mut().outbox.put(0, Frame::HandBack);
        }
    }

    /// Fails the requests that can still be sent elsewhere. Replies under way may yet go on.
    pub(super) fn abandon_uncommitted(&self) {
        self.omen.update(|omen| omen.or(Some(Omen::Silent)));
        let state = &mut *self.state.borrow_mut();
        state.is_retired = true;
        for (id, slot) in &mut state.streams {
            if !slot.is_committed && slot.fault.is_none() {
                slot.fail(Fault::LinkLost);
                state.outbox.put(*id, Frame::Reset(Fault::Cancelled));
            }
        }
    }

    pub(super) fn release_spare_memory(&self) {
        let streams = &mut self.state.borrow_mut().streams;
        if streams.capacity() > 256.max(streams.len() * 8) {
            streams.shrink_to(streams.len() * 2);
        }
    }

    pub(super) fn close(&self, fault: Fault) {
        let mut state = self.state.borrow_mut();
        state.is_retired = true;
        state.outbox = Outbox {
            is_closed: true,
            ..Outbox::default()
        };
        for slot in state.streams.values_mut() {
            slot.fail(fault);
        }
    }
}

/// What a dispatcher may send on a new stream. A worker takes a body as fast as it comes, and
/// counts it against its own budget, so a wider window holds no more memory.
fn first_window(options: SendOptions, body_length: u64) -> usize {
    match options.is_eager {
        true => body_length.clamp(INITIAL_WINDOW as u64, MAX_WINDOW as u64) as usize,
        false => INITIAL_WINDOW,
    }
}

fn accept(
    state: &mut State,
    id: u32,
    options: SendOptions,
    group: &[u8],
    header: &[u8],
) -> Result<Option<Opened>, Violation> {
    if id <= state.last_id {
        return Err(Violation("a stream's number was used before"));
    }
    state.last_id = id;
    let fault = match RequestHeader::parse_dispatched(header) {
        Ok(Some((header, header_bytes))) if state.streams.len() < MAX_STREAMS => {
            let length = match header.framing {
                Some(Framing::Length(length)) => length,
                _ => 0,
            };
            let slot = Slot {
                allowance: first_window(options, length),
                ..Slot::new(header.is_websocket)
            };
            state.streams.insert(id, slot);
            return Ok(Some(Opened {
                id,
                header,
                header_bytes: header_bytes + group.len(),
                group: Text::from_slice(group),
                options,
            }));
        }
        Ok(Some(_)) => Fault::Busy,
        _ => Fault::Broken,
    };
    state.outbox.put(id, Frame::Reset(fault));
    Ok(None)
}
