//! A request that has been read whole, and the heads that it is sent on with.

use std::cell::OnceCell;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use otela_common::{LocalService, Origin, client_of};

use super::permit;
use super::table::{LLM, Rest, Route};
use crate::body::Body;
use crate::buf::Buf;
use crate::engine::Outgoing;
use crate::guard::{Key, Pass, Tenant};
use crate::http::{Known, RequestHead, put_field};
use crate::link::Terms;
use crate::queue::Client;
use crate::responses::{IdFinder, ResponseKey};
use crate::scan::{self, Text, Traits, Values};
use crate::shard::Shard;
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
        /// The socket's address, as text.
        hop: Rc<str>,
        /// The same, or the address that a trusted proxy names.
        client: IpAddr,
        pass: Pass,
        /// The only identity group that its key lets it reach.
        confined: OnceCell<Box<str>>,
    },
    /// A dispatcher has named it, and has chosen this node for `group` if that is not empty.
    Dispatched {
        group: Text,
        terms: Terms,
        dispatcher: Rc<Audience>,
    },
}

impl Trace {
    pub(crate) fn entered(hop: &Rc<str>, client: IpAddr, salt: u32) -> Self {
        Self::Entered {
            unix_nanos: unix_nanos(),
            salt,
            hop: Rc::clone(hop),
            client,
            pass: Pass::Anonymous,
            confined: OnceCell::new(),
        }
    }

    /// Returns the pass that it had.
    pub(crate) fn swap_pass(&mut self, other: Pass) -> Pass {
        match self {
            Self::Entered { pass, .. } => std::mem::replace(pass, other),
            Self::Dispatched { .. } => other,
        }
    }
}

fn named_group<'a>(
    head: &'a RequestHead,
    confined_to: Option<&'a [u8]>,
) -> Option<(&'a [u8], &'a [u8])> {
    let group = confined_to.or(head.field(Known::IdentityGroup))?;
    let at = memchr::memchr(b'=', group)?;
    Some((&group[..at], &group[at + 1..]))
}

/// [`Request::scan`], also for a request that is only explained.
pub(super) fn scan_parts<'a>(
    keys: &[String],
    head: &RequestHead,
    confined_to: Option<&[u8]>,
    body: &'a [u8],
    query: &str,
) -> (Values, Traits<'a>) {
    let content_type = head.field(Known::ContentType).unwrap_or_default();
    let (values, traits) = scan::find(keys, content_type, body, query);
    match named_group(head, confined_to) {
        Some((key, value)) => (scan::only(keys, key, value), traits),
        None => (values, traits),
    }
}

fn unix_nanos() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().as_nanos() as u64
}

impl Request {
    pub(super) fn pass(&self) -> &Pass {
        match &self.trace {
            Trace::Entered { pass, .. } => pass,
            Trace::Dispatched { .. } => &Pass::Anonymous,
        }
    }

    pub(super) fn key(&self) -> Option<&Key> {
        self.pass().key()
    }

    pub(super) fn confined_to(&self) -> Option<&[u8]> {
        match &self.trace {
            Trace::Entered { confined, .. } => confined.get().map(|group| group.as_bytes()),
            Trace::Dispatched { .. } => None,
        }
    }

    /// Whose stored responses it may see. Without one, everyone's.
    pub(super) fn tenant(&self) -> Option<Tenant> {
        if let Trace::Entered { .. } = self.trace {
            return self.key().map(|key| key.tenant);
        }
        let hex = str::from_utf8(self.head.field(Known::Tenant)?).ok()?;
        u64::from_str_radix(hex, 16).ok().map(Tenant)
    }

    /// The time since its head was read, if that was here.
    pub(super) fn age(&self) -> Duration {
        match self.trace {
            Trace::Entered {
                unix_nanos: read, ..
            } => Duration::from_nanos(unix_nanos().saturating_sub(read)),
            Trace::Dispatched { .. } => Duration::ZERO,
        }
    }

    pub(super) fn id(&self) -> Option<Text> {
        let Trace::Entered {
            unix_nanos, salt, ..
        } = self.trace
        else {
            return self.head.field(Known::RequestId).map(Text::from_slice);
        };
        let mut id = Text::from_slice(itoa::Buffer::new().format(unix_nanos).as_bytes());
        let digit = |place: u32| b"0123456789abcdef"[(salt >> (4 * place)) as usize & 15];
        id.push(b'-');
        id.extend((0..8).rev().map(digit));
        Some(id)
    }

    pub(super) fn put_id(&self, out: &mut Buf) {
        if let Some(id) = self.id() {
            put_field(out, "X-Otela-Request-Id", &id);
        }
    }

    /// The key and value of `X-Otela-Identity-Group`, which is matched instead of the body.
    pub(super) fn named_group(&self) -> Option<(&[u8], &[u8])> {
        named_group(&self.head, self.confined_to())
    }

    /// What the request has under each of `keys`, and what else its body says.
    pub(super) fn scan(&self, keys: &[String], rest: Rest<'_>) -> (Values, Traits<'_>) {
        scan_parts(
            keys,
            &self.head,
            self.confined_to(),
            &self.body,
            rest.query(),
        )
    }

    /// Set if it makes a stored response, video or image.
    pub(super) fn response_finder(&self, rest: Rest<'_>) -> Option<Box<IdFinder>> {
        let is_media = self.after_media(rest).is_some();
        let makes_one = is_media || rest.after_responses() == Some("");
        (makes_one && self.head.method() == b"POST").then(|| IdFinder::new(self.tenant(), is_media))
    }

    /// Other services than `llm` may mean anything by these paths.
    fn after_media<'a>(&self, rest: Rest<'a>) -> Option<&'a str> {
        let (segment, method) = (rest.after_media()?, self.head.method());
        let (service, _) = Route::of(method, self.head.target())
            .ok()?
            .for_engine(method)?;
        (service == LLM).then_some(segment)
    }

    /// Whatever the content type claims, since not every engine looks at that.
    pub(super) fn previous_response(&self) -> Option<&[u8]> {
        scan::find(&[], b"", &self.body, "").1.previous_response
    }

    /// The stored response, video or image that it reads, cancels, deletes or continues.
    pub(super) fn names_response(&self, rest: Rest<'_>) -> Option<ResponseKey> {
        if let Some(id) = self.after_media(rest) {
            let names_one = !id.is_empty() && self.head.method() != b"POST";
            return names_one.then(|| ResponseKey::of_media(id.as_bytes()).within(self.tenant()));
        }
        let in_path = ResponseKey::of(rest.after_responses()?.as_bytes());
        let key = in_path.or_else(|| ResponseKey::of(self.previous_response()?))?;
        Some(key.within(self.tenant()))
    }

    /// The client's address, if it entered here.
    pub(crate) fn address(&self) -> IpAddr {
        match self.trace {
            Trace::Entered { client, .. } => client,
            Trace::Dispatched { .. } => Ipv4Addr::UNSPECIFIED.into(),
        }
    }

    pub(crate) fn client(&self) -> Client {
        match self.key() {
            Some(key) => Client::Key(key.tenant.0),
            None => Client::Address(client_of(self.address())),
        }
    }

    /// The client's credentials are not among the fields: a worker may be a stranger's.
    pub(super) fn head_for_peer(
        &self,
        shard: &Shard,
        service: Option<&str>,
        rest: Rest<'_>,
    ) -> Buf {
        self.head_with(rest.target(service), |out| {
            self.copy(out, "X-Otela-Identity-Group", Known::IdentityGroup);
            // Only where it is needed, since it lets a worker tell one client's requests from another's.
            if let Some(Tenant(tenant)) = self.tenant()
                && (service.is_none() || rest.after_responses().or(rest.after_media()).is_some())
            {
                let _ = write!(out, "X-Otela-Tenant: {tenant:x}\r\n");
            }
            if shard.shared.config.timing_headers {
                put_field(out, "X-Otela-Timing", b"1");
            }
            self.put_trace(shard, out);
        })
    }

    pub(super) fn head_for_engine(
        &self,
        shard: &Shard,
        engine: &LocalService,
        rest: Rest<'_>,
    ) -> Buf {
        self.head_with(rest.target(None), |out| {
            put_field(out, "Host", engine.authority.as_bytes());
            if let Some(key) = &engine.api_key {
                out.put_all(&[b"Authorization: Bearer ", key.as_bytes(), b"\r\n"]);
            }
            self.put_trace(shard, out);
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
                self.copy(out, "Authorization", Known::Authorization);
                self.copy(out, "X-Api-Key", Known::ApiKey);
            }
            self.copy(out, "X-Forwarded-For", Known::ForwardedFor);
            self.copy(out, "X-Otela-Fallback", Known::Fallback);
            self.copy(out, "X-Otela-Identity-Group", Known::IdentityGroup);
            self.copy(out, "X-Otela-Allowed-Peers", Known::AllowedPeers);
            self.copy(out, "X-Otela-Trust", Known::Trust);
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

    fn copy(&self, out: &mut Buf, name: &str, field: Known) {
        if let Some(value) = self.head.field(field) {
            put_field(out, name, value);
        }
    }

    fn put_trace(&self, shard: &Shard, out: &mut Buf) {
        self.put_id(out);
        if let Some(wallet) = permit::client_wallet(shard, self) {
            put_field(out, "X-Otela-Client-Wallet", wallet.as_bytes());
        }
        let Trace::Entered { hop, .. } = &self.trace else {
            return self.copy(out, "X-Forwarded-For", Known::ForwardedFor);
        };
        // The mesh counts as one gateway.
        out.put(match self.head.http_11 {
            true => b"Via: 1.1 otela\r\n",
            false => b"Via: 1.0 otela\r\n",
        });
        out.put(b"X-Forwarded-For: ");
        if let Some(earlier) = self
            .head
            .field(Known::ForwardedFor)
            .filter(|f| !f.is_empty())
        {
            out.put_all(&[earlier, b", "]);
        }
        out.put_all(&[hop.as_bytes(), b"\r\n"]);
    }
}
