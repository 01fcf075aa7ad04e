//! What one thread needs to take connections.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use otela_common::Networks;

use super::caps::Caps;
use super::connections::Connections;
use super::https::Https;
use crate::auth::Auth;
use crate::message::http::{Framing, ReplyHeader, put_date, put_field};
use crate::rt::Buf;
use crate::serve::Server;
use crate::state::State;
use crate::transport::link::{Dialer, Session};
use crate::worker::Reporter;

/// One thread as the taker of connections, from clients and from dispatchers.
pub(crate) struct Ingress {
    pub(crate) state: Rc<State>,
    pub(crate) auth: Rc<Auth>,
    pub(crate) server: Server,
    pub(crate) dialer: Rc<Dialer>,
    pub(crate) reporter: Rc<Reporter>,
    pub(crate) caps: Arc<Caps>,
    pub(crate) https: Option<Arc<Https>>,
    pub(crate) trusted_proxies: Networks,
    /// The header lines that every reply carries.
    pub(crate) reply_fields: Vec<u8>,
    pub(crate) clients: Connections,
    /// The links that dispatchers have opened.
    pub(crate) links: RefCell<Vec<Weak<Session>>>,
}

impl Ingress {
    /// A reply's header as a client gets it, without its framing and the blank line. `asked` are
    /// the header names that a preflight asks about.
    #[inline]
    pub(super) fn reply_header(
        &self,
        header: &ReplyHeader,
        asked: &[u8],
        served_by: Option<&str>,
    ) -> Buf {
        let mut out = Buf::with_capacity(header.text.len() + 1024);
        out.put_all(&[&header.text, &self.reply_fields]);
        // SDKs in a browser send headers of their own, and a preflight fails unless all are named.
        if !asked.is_empty() {
            out.put_all(&[b", ", asked]);
        }
        out.put(b"\r\n");
        if !header.has_date {
            put_date(&mut out);
        }
        if let Some(peer) = served_by {
            put_field(&mut out, "X-Computing-Node", peer.as_bytes());
        }
        if !matches!(header.framing, Framing::Length(_)) {
            // Otherwise an nginx in front would hold the events back.
            out.put(b"X-Accel-Buffering: no\r\n");
        }
        out
    }

    /// For a drain: tells dispatchers to go away, and has idle clients' connections closed.
    pub(crate) fn send_callers_away(&self) {
        for session in self.links.borrow().iter().filter_map(Weak::upgrade) {
            session.retire();
            if self.state.hands_back() {
                session.hand_back();
            }
        }
        self.clients.wake_all();
    }

    pub(crate) fn forget_closed_links(&self) {
        self.links
            .borrow_mut()
            .retain(|link| link.strong_count() > 0);
    }
}
