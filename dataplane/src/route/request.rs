//! A request that has been read whole, and the heads that it is sent on with.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use otela_common::{LocalService, Origin};

use super::table::Rest;
use crate::body::Body;
use crate::buf::Buf;
use crate::engine::Outgoing;
use crate::http::{Known, RequestHead, put_field};
use crate::link::Terms;
use crate::responses::ResponseKey;
use crate::scan::{self, Text, Traits, Values};
use crate::worker::Audience;

pub(crate) struct Request {
    pub(crate) head: RequestHead,
    pub(crate) body: Rc<Body>,
    pub(crate) origin: Origin,
    pub(crate) trace: Trace,
}

/// Where the request has been.
pub(crate) enum Trace {
    /// It enters the mesh here, so this node names it and its client.
    Entered {
        unix_nanos: u64,
        salt: u32,
        client: Rc<str>,
    },
    /// A dispatcher has named it, and has chosen this node for `group` if that is not empty.
    Dispatched {
        group: Text,
        terms: Terms,
        dispatcher: Rc<Audience>,
    },
}

impl Trace {
    pub(crate) fn entered(client: &Rc<str>, salt: u32) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self::Entered {
            unix_nanos: now.unwrap_or_default().as_nanos() as u64,
            salt,
            client: Rc::clone(client),
        }
    }
}

impl Request {
    /// The key and value of `X-Otela-Identity-Group`, which is matched instead of the body.
    pub(super) fn named_group(&self) -> Option<(&[u8], &[u8])> {
        let group = self.head.field(Known::IdentityGroup)?;
        let at = memchr::memchr(b'=', group)?;
        Some((&group[..at], &group[at + 1..]))
    }

    /// What the request has under each of `keys`, and what else its body says.
    pub(super) fn scan(&self, keys: &[String], rest: Rest<'_>) -> (Values, Traits<'_>) {
        let content_type = self.head.field(Known::ContentType).unwrap_or_default();
        let (values, traits) = scan::find(keys, content_type, &self.body, rest.query());
        match self.named_group() {
            Some((key, value)) => (scan::only(keys, key, value), traits),
            None => (values, traits),
        }
    }

    pub(super) fn makes_response(&self, rest: Rest<'_>) -> bool {
        rest.after_responses() == Some("") && self.head.method() == b"POST"
    }

    /// The stored response that it reads, cancels or continues.
    pub(super) fn names_response(&self, rest: Rest<'_>) -> Option<ResponseKey> {
        let in_path = ResponseKey::of(rest.after_responses()?.as_bytes());
        in_path.or_else(|| ResponseKey::of(self.scan(&[], rest).1.previous_response?))
    }

    /// Who is treated fairly in the queue. One IPv6 customer has a whole /64.
    pub(super) fn client(&self) -> IpAddr {
        match self.origin {
            Origin::Http(addr) => match addr.ip() {
                IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
                ip => ip,
            },
            Origin::Mesh(_) => Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    /// The client's credentials are not among the fields: a worker may be a stranger's.
    pub(super) fn head_for_peer(&self, service: Option<&str>, rest: Rest<'_>) -> Buf {
        self.head_with(rest.target(service), |out| {
            self.pass(out, "X-Otela-Identity-Group", Known::IdentityGroup);
            self.put_trace(out);
        })
    }

    pub(super) fn head_for_engine(&self, engine: &LocalService, rest: Rest<'_>) -> Buf {
        self.head_with(rest.target(None), |out| {
            put_field(out, "Host", engine.authority.as_bytes());
            if let Some(key) = &engine.api_key {
                out.put_all(&[b"Authorization: Bearer ", key.as_bytes(), b"\r\n"]);
            }
            self.put_trace(out);
        })
    }

    /// The API sees the request as its client sent it.
    pub(super) fn head_for_api(&self, rest: Rest<'_>) -> Buf {
        self.head_with(rest.target(None), |out| {
            put_field(
                out,
                "Host",
                self.head.field(Known::Host).unwrap_or(b"localhost"),
            );
            if matches!(self.origin, Origin::Http(_)) {
                self.pass(out, "Authorization", Known::Authorization);
                self.pass(out, "X-Api-Key", Known::ApiKey);
            }
            self.pass(out, "X-Forwarded-For", Known::ForwardedFor);
            // Otherwise a client could hide the field by which the API knows of a proxy.
            if self.head.hides_fields {
                put_field(out, "Via", b"1.1 otela");
            }
        })
    }

    pub(super) fn outgoing<'a>(&'a self, head: &'a [u8]) -> Outgoing<'a> {
        Outgoing {
            head,
            body: &self.body,
            is_head_method: self.head.method() == b"HEAD",
        }
    }

    fn head_with(&self, target: [&str; 4], add_fields: impl FnOnce(&mut Buf)) -> Buf {
        let mut out = Buf::default();
        self.head
            .put_for_next_hop(&mut out, &target, self.body.len());
        add_fields(&mut out);
        out.put(b"\r\n");
        out
    }

    fn pass(&self, out: &mut Buf, name: &str, field: Known) {
        if let Some(value) = self.head.field(field) {
            put_field(out, name, value);
        }
    }

    fn put_trace(&self, out: &mut Buf) {
        let Trace::Entered {
            unix_nanos,
            salt,
            client,
        } = &self.trace
        else {
            self.pass(out, "X-Otela-Request-Id", Known::RequestId);
            return self.pass(out, "X-Forwarded-For", Known::ForwardedFor);
        };
        let mut digits = itoa::Buffer::new();
        out.put_all(&[
            b"X-Otela-Request-Id: ",
            digits.format(*unix_nanos).as_bytes(),
        ]);
        let _ = write!(out, "-{salt:08x}\r\nX-Forwarded-For: ");
        if let Some(earlier) = self
            .head
            .field(Known::ForwardedFor)
            .filter(|f| !f.is_empty())
        {
            out.put_all(&[earlier, b", "]);
        }
        out.put_all(&[client.as_bytes(), b"\r\n"]);
    }
}
