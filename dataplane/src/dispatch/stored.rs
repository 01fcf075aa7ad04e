//! A head's part in making a stored response, video or image: it notes which worker has the result,
//! and asks that worker for the end of one that runs in the background.

use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use otela_common::{Peer, Usage};

use super::context::Dispatcher;
use super::locate;
use super::target::Target;
use crate::auth;
use crate::message::body::Edited;
use crate::message::{Fault, IdFinder, LLM, Made};
use crate::rt::{self, Buf};
use crate::state::Owner;
use crate::transport::link::SendOptions;
use crate::worker::{Polls, Progress};

/// Nothing waits for the count, and each question crosses the mesh.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// How often a response's follower looks whether this node shuts down.
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a node that shuts down waits for its last answer.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_secs(2);

/// Follows the reply to a request that stores something.
pub(super) struct Making {
    finder: Box<IdFinder>,
    made: Option<Made>,
    /// Set for a background response: the header fields that a question about it must have.
    fields: Option<String>,
    runs_on: Option<Host>,
}

/// The worker of a background response. Whoever drains it waits until this is dropped.
struct Host(Arc<Peer>);

impl Drop for Host {
    fn drop(&mut self) {
        self.0.load.count_background(-1);
    }
}

impl Making {
    pub(super) fn of(target: &Target<'_>) -> Option<Box<Self>> {
        Some(Box::new(Self {
            finder: target.call.response_finder()?,
            made: None,
            runs_on: None,
            fields: target.is_background().then(|| fields_of(target)),
        }))
    }

    /// Takes a piece of a successful reply from `peer`, whose key is `worker`.
    pub(super) fn saw(
        &mut self,
        dispatcher: &Rc<Dispatcher>,
        (peer, worker): (&Arc<Peer>, u64),
        piece: &[u8],
    ) {
        if self.made.is_some() {
            return;
        }
        self.made = self.finder.feed(piece);
        let Some(made) = &self.made else {
            return;
        };
        if self.fields.is_some() {
            peer.load.count_background(1);
            self.runs_on = Some(Host(Arc::clone(peer)));
        }
        let (key, owner) = (made.key.within(made.tenant), Owner::with_key(worker));
        if !made.is_named || made.tenant.is_none() {
            return dispatcher.owners.set(key, owner);
        }
        // A worker of an older release does not keep keys' names apart, and denies having any.
        let (dispatcher, peer) = (Rc::clone(dispatcher), Arc::clone(peer));
        rt::spawn(async move {
            if locate::has_made(&dispatcher, &peer, key).await == Some(true) {
                dispatcher.owners.set(key, owner);
            }
        });
    }

    /// Whether the engine has taken on a response that does not end with this reply.
    pub(super) fn is_in_background(&self) -> bool {
        self.runs_on.is_some()
    }

    /// `reported` is what its reply has said that it used.
    pub(super) fn into_background(
        self,
        dispatcher: &Rc<Dispatcher>,
        reported: Option<Usage>,
    ) -> Option<Background> {
        Some(Background {
            made: self.made?,
            fields: self.fields?,
            dispatcher: Rc::clone(dispatcher),
            host: self.runs_on?,
            reported,
        })
    }
}

/// The worker's checks of a question are those of the client's own `GET`.
fn fields_of(target: &Target<'_>) -> String {
    let (request, principal) = (target.call.request, target.call.principal);
    let id = request.id().unwrap_or_default();
    let mut fields = format!("X-Otela-Request-Id: {}\r\n", String::from_utf8_lossy(id));
    if let Some(tenant) = principal.tenant {
        let _ = write!(fields, "X-Otela-Tenant: {:x}\r\n", tenant.0);
    }
    if let Some(wallet) = auth::client_wallet(&target.dispatcher.auth, request, principal) {
        let _ = write!(fields, "X-Otela-Client-Wallet: {wallet}\r\n");
    }
    fields
}

/// A background response whose reply is over.
pub(crate) struct Background {
    dispatcher: Rc<Dispatcher>,
    host: Host,
    made: Made,
    fields: String,
    reported: Option<Usage>,
}

impl Background {
    /// Waits for its end, or looks once more when this node shuts down. Returns its last status if
    /// the engine told it, and the tokens that it used.
    pub(crate) async fn end(self) -> (Option<&'static str>, Option<Usage>) {
        let drain = async {
            while !self.dispatcher.state.is_draining() {
                rt::sleep(DRAIN_CHECK_INTERVAL).await;
            }
        };
        let last = match rt::unless(drain, self.follow()).await {
            Some(last) => last,
            None => (rt::unless(rt::sleep(LAST_LOOK_TIMEOUT), self.progress()).await)
                .and_then(Result::ok),
        };
        match last {
            Some(Progress::Ended(status, usage)) => (status, usage),
            Some(Progress::Queued) => (Some("queued"), self.reported),
            Some(Progress::Running) => (Some("in_progress"), self.reported),
            // An engine that stores nothing has answered in its reply.
            Some(Progress::Absent) | None => (None, self.reported),
        }
    }

    /// `None` if this node or the worker has given up on it.
    async fn follow(&self) -> Option<Progress> {
        let mut polls = Polls::begin(&self.dispatcher.state, LONGEST_PAUSE);
        loop {
            polls.pause().await;
            let answer = self.progress().await;
            if let Ok(last @ (Progress::Ended(..) | Progress::Absent)) = answer {
                return Some(last);
            }
            let given_up = locate::has_made(&self.dispatcher, &self.host.0, self.made.given_up());
            if !polls.goes_on(answer) || given_up.await == Some(true) {
                return None;
            }
        }
    }

    async fn progress(&self) -> Result<Progress, Fault> {
        let (dispatcher, made) = (&self.dispatcher, &self.made);
        if self.host.0.is_self {
            let worker = &dispatcher.worker;
            let engine = worker.maker_of(made.key.within(made.tenant));
            return worker
                .progress(&*engine.ok_or(Fault::EngineDown)?, &made.id)
                .await;
        }
        let (path, fields) = (Progress::path(&made.id), &self.fields);
        let header = format!("GET /v1/_service/{LLM}{path} HTTP/1.1\r\n{fields}\r\n");
        let (header, options) = (Buf::copy_of(header.as_bytes()), SendOptions::default());
        Progress::ask(
            dispatcher
                .links
                .ask(&self.host.0, header, Edited::default(), b"", options),
        )
        .await
    }
}
