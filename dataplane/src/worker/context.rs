//! What one thread needs to reach this node's engines.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use otela_common::Engine;

use super::polls::{ANSWER_TIMEOUT, Progress};
use super::reports::Reporter;
use crate::auth::Auth;
use crate::message::body::Edits;
use crate::message::http::{ReplyHeader, put_field};
use crate::message::{Fault, Pipe, ResponseKey};
use crate::rt::{self, Buf};
use crate::state::{Owner, State};
use crate::transport::engine::{self, Exchange, IdleSockets, Outgoing};

const MAX_PAGE_BYTES: usize = 4 << 20;

/// What one thread needs to pass requests to this node's engines.
pub(crate) struct Worker {
    pub(crate) state: Rc<State>,
    pub(crate) auth: Rc<Auth>,
    pub(crate) reporter: Rc<Reporter>,
    pub(crate) idle_sockets: Rc<IdleSockets>,
    pub(crate) surveys: Surveys,
}

/// One thread's surveys of the engines' load.
#[derive(Default)]
pub(crate) struct Surveys {
    pub(super) is_running: Cell<bool>,
    /// By engine and path, when a page was found to have no figures.
    pub(super) absent: RefCell<HashMap<(u64, &'static str), Instant>>,
}

impl Worker {
    /// Whether one of its engines made this stored response.
    pub(crate) fn has_made(&self, key: ResponseKey) -> bool {
        self.reporter.ledger.responses.get(key).is_some()
    }

    /// The engine that made it, if that is still there.
    pub(crate) fn maker_of(&self, key: ResponseKey) -> Option<Arc<Engine>> {
        let owner = self.reporter.ledger.responses.get(key)?;
        let is_owner = |engine: &&Arc<Engine>| Owner::with_key(engine.key) == owner;
        self.state.snapshot().local.iter().find(is_owner).cloned()
    }

    /// Asks `engine` about its response `id`.
    pub(crate) async fn progress(&self, engine: &Engine, id: &str) -> Result<Progress, Fault> {
        Progress::ask(self.get(engine, &Progress::path(id))).await
    }

    /// The text of one of an engine's pages, if it comes whole and in time, and is no passing
    /// error. llama.cpp's 501 says that it lacks the page.
    pub(super) async fn page(&self, engine: &Engine, path: &str) -> Option<String> {
        let reading = async {
            let (reply, mut source) = self.get(engine, path).await.ok()?;
            if matches!(reply.status, 429 | 500 | 502..) {
                return None;
            }
            Some(String::from_utf8_lossy(&read_whole(&mut source).await?).into_owned())
        };
        rt::unless(rt::sleep(ANSWER_TIMEOUT), reading).await?
    }

    /// A request of this node's own, which takes no slot.
    pub(super) async fn get(
        &self,
        Engine { service, .. }: &Engine,
        path: &str,
    ) -> Result<(ReplyHeader, Exchange<()>), Fault> {
        let mut header = Buf::copy_of(format!("GET {path} HTTP/1.1\r\n").as_bytes());
        put_field(&mut header, "Host", service.authority.as_bytes());
        if let Some(key) = &service.api_key {
            header.put_all(&[b"Authorization: Bearer ", key.as_bytes(), b"\r\n"]);
        }
        header.put(b"\r\n");
        let (control, body) = (&self.state.control, Rc::default());
        let outgoing = Outgoing {
            header: &header,
            body: &body,
            edits: &Edits::default(),
            is_head_method: false,
        };
        let called = engine::call(control, &self.idle_sockets, service, outgoing, false);
        called.await.map(|(header, exchange)| (header, *exchange))
    }
}

/// The body of an engine's reply to the worker's own question, unless it breaks or is too long.
pub(super) async fn read_whole(source: &mut impl Pipe) -> Option<Vec<u8>> {
    let (mut body, mut has_ended) = (Vec::new(), false);
    while !has_ended && body.len() < MAX_PAGE_BYTES {
        let piece = poll_fn(|cx| source.poll_recv(cx)).await.ok()?;
        body.extend_from_slice(&piece.data);
        has_ended = piece.end;
    }
    has_ended.then_some(body)
}
