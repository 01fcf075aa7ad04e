//! The requests that arrive on a link.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use otela_common::{Origin, PeerId};

use super::session::{Opened, Session};
use super::stream::Stream;
use crate::body::{Body, Pace};
use crate::fault::Fault;
use crate::http::Framing;
use crate::relay::{Piece, Pipe};
use crate::route::{self, Refusal, Request, Style, Trace};
use crate::rt::{self, Deadline};
use crate::shard::Shard;
use crate::worker::Audience;

/// What one link's requests may hold, apart from their bodies, while they wait for those.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// About what a request costs besides its head.
const REQUEST_BYTES: usize = 8 << 10;

pub(super) fn spawn(
    shard: &Rc<Shard>,
    session: &Rc<Session>,
    (from, dispatcher): (PeerId, &Rc<Audience>),
    opened: Opened,
) {
    let (shard, mut stream) = (Rc::clone(shard), Stream::new(Rc::clone(session), opened.id));
    let (work, dispatcher) = (shard.admit(), Rc::clone(dispatcher));
    rt::spawn(async move {
        let mut deadline = Deadline::after(shard.limits().stream_idle_timeout);
        let body = read_body(&shard, &mut stream, &opened, &mut deadline).await;
        if !opened.head.is_websocket {
            stream.expect_no_more();
        }
        let body = match body {
            Ok(body) => body,
            Err(refusal) => {
                let reply = (refusal, Style::Plain);
                return route::refuse(&shard, reply, &mut stream, &mut deadline).await;
            }
        };
        let request = Request {
            head: opened.head,
            body: Rc::new(body),
            origin: Origin::Mesh(from),
            trace: Trace::Dispatched {
                group: opened.group,
                terms: opened.terms,
                dispatcher,
            },
        };
        route::serve(
            &shard,
            Box::new(request),
            None,
            work,
            &mut stream,
            &mut deadline,
        )
        .await;
    });
}

async fn read_body(
    shard: &Shard,
    stream: &mut Stream,
    opened: &Opened,
    deadline: &mut Deadline,
) -> Result<Body, Refusal> {
    let length = match opened.head.framing {
        None => 0,
        Some(Framing::Length(length)) => length,
        Some(_) => return Err(Fault::Broken.into()),
    };
    let (limits, budget) = (shard.limits(), &shard.shared.budget);
    let (mut body, mut waiting) = (Body::expecting(length), None);
    body.check_announced(limits.max_request_bytes, budget)?;
    let length = length as usize;
    stream.expect(length);
    while body.len() < length {
        let piece = match poll_fn(|cx| Poll::Ready(stream.poll_recv(cx))).await {
            Poll::Ready(piece) => piece?,
            Poll::Pending => {
                let waiting = match &mut waiting {
                    Some(waiting) => waiting,
                    None => waiting.insert(Waiting::begin(stream.session(), opened.head_bytes)?),
                };
                waiting.next(shard, stream, body.len(), deadline).await?
            }
        };
        if body.is_empty() {
            body.bytes = piece.data;
        } else {
            body.make_room(piece.data.len(), budget);
            body.bytes.put(&piece.data);
        }
        if body.len() > length || (piece.end && body.len() < length) {
            return Err(Fault::Broken.into());
        }
        body.settle(limits.max_request_bytes, budget)?;
    }
    body.trim(budget);
    Ok(body)
}

/// A request whose body did not come with its head.
struct Waiting {
    session: Rc<Session>,
    bytes: usize,
    pace: Pace,
}

impl Waiting {
    fn begin(session: &Rc<Session>, head_bytes: usize) -> Result<Self, Fault> {
        let bytes = head_bytes + REQUEST_BYTES;
        if session.waiting_bytes.get() + bytes > MAX_WAITING_BYTES {
            return Err(Fault::Busy);
        }
        session.waiting_bytes.update(|sum| sum + bytes);
        Ok(Self {
            session: Rc::clone(session),
            bytes,
            pace: Pace::new(Instant::now()),
        })
    }

    async fn next(
        &mut self,
        shard: &Shard,
        stream: &mut Stream,
        held: usize,
        deadline: &mut Deadline,
    ) -> Result<Piece, Fault> {
        let (began, limit) = (Instant::now(), shard.limits().stream_idle_timeout);
        let mut now = began;
        while now - began < limit {
            if self.pace.is_hoarding(now, held, &shard.shared.budget) {
                return Err(Fault::Busy);
            }
            deadline.set_from(now, Pace::next_look(held, limit - (now - began)));
            let piece = poll_fn(|cx| {
                let piece = stream.poll_recv(cx);
                deadline.bound(cx, piece)
            });
            if let Some(piece) = piece.await {
                return piece;
            }
            now = Instant::now();
        }
        Err(Fault::Stalled)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.session.waiting_bytes.update(|sum| sum - self.bytes);
    }
}
