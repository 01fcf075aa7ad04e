//! The requests that arrive on a link.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Instant;

use otela_common::{Origin, PeerId};

use crate::auth::{ClientId, Principal};
use crate::ingress::admit::{Connection, admit};
use crate::ingress::context::Ingress;
use crate::message::body::{Body, Pace};
use crate::message::http::{Framing, RequestHeader};
use crate::message::{Fault, Piece, Pipe, Refusal, Request};
use crate::rt::{self, Deadline};
use crate::serve::{Assignment, Incoming};
use crate::state::State;
use crate::transport::link::{Opened, Session, Stream};
use crate::worker::{JobSpec, Subscriber};

/// What one link's requests may hold, apart from their bodies, while they wait for those.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// About what a request costs besides its header.
const REQUEST_BYTES: usize = 8 << 10;

pub(super) fn spawn(
    ingress: &Rc<Ingress>,
    session: &Rc<Session>,
    (from, dispatcher): (PeerId, &Rc<Subscriber>),
    opened: Opened,
) {
    let (ingress, mut stream) = (
        Rc::clone(ingress),
        Stream::accept(Rc::clone(session), &opened),
    );
    let work = ingress.state.try_begin_work();
    let incoming = Box::new(Incoming {
        request: Request {
            header: opened.header,
            body: Rc::default(),
            origin: Origin::Mesh(from),
            entry: None,
        },
        principal: Principal::default(),
        assignment: Some(Assignment {
            group: opened.group,
            spec: JobSpec {
                options: opened.options,
                dispatcher: Some(Rc::clone(dispatcher)),
            },
        }),
    });
    rt::spawn(async move {
        let mut deadline = Deadline::after(ingress.state.limits.stream_idle_timeout);
        admit(&ingress, incoming, work, &mut stream, &mut deadline).await;
    });
}

impl Connection for Stream {
    async fn read_body(
        &mut self,
        ingress: &Ingress,
        header: &RequestHeader,
        _client: ClientId,
        limit: usize,
        deadline: &mut Deadline,
    ) -> Result<Body, Refusal> {
        let body = receive(&ingress.state, self, header, limit, deadline).await;
        if !header.is_websocket {
            self.expect_no_more();
        }
        body
    }

    fn skip_body(&mut self, _header: &RequestHeader) {
        self.expect_no_more();
    }
}

async fn receive(
    state: &State,
    stream: &mut Stream,
    header: &RequestHeader,
    limit: usize,
    deadline: &mut Deadline,
) -> Result<Body, Refusal> {
    let length = match header.framing {
        None => 0,
        Some(Framing::Length(length)) => length,
        Some(_) => return Err(Fault::Broken.into()),
    };
    let budget = &state.budget;
    let (mut body, mut waiting) = (Body::expecting(length), None);
    body.check_announced(limit, budget)?;
    let length = length as usize;
    stream.expect(length);
    while body.len() < length {
        let piece = match poll_fn(|cx| Poll::Ready(stream.poll_recv(cx))).await {
            Poll::Ready(piece) => piece?,
            Poll::Pending => {
                let waiting = match &mut waiting {
                    Some(waiting) => waiting,
                    None => waiting.insert(Waiting::begin(
                        stream.session(),
                        stream.opening_bytes as usize,
                    )?),
                };
                waiting.next(state, stream, body.len(), deadline).await?
            }
        };
        body.append(piece.data, budget);
        if body.len() > length || (piece.end && body.len() < length) {
            return Err(Fault::Broken.into());
        }
        body.settle(limit, budget)?;
    }
    body.trim(budget);
    Ok(body)
}

/// A request whose body did not come with its header.
struct Waiting {
    session: Rc<Session>,
    bytes: usize,
    pace: Pace,
}

impl Waiting {
    fn begin(session: &Rc<Session>, header_bytes: usize) -> Result<Self, Fault> {
        let bytes = header_bytes + REQUEST_BYTES;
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
        state: &State,
        stream: &mut Stream,
        held: usize,
        deadline: &mut Deadline,
    ) -> Result<Piece, Fault> {
        let (began, limit) = (Instant::now(), state.limits.stream_idle_timeout);
        let mut now = began;
        while now - began < limit {
            if self.pace.is_hoarding(now, held, &state.budget) {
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
