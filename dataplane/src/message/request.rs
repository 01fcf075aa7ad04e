//! A request, and the headers that it is sent on with.

use std::io::Write;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use otela_common::{LocalService, Origin};

use super::body::Body;
use super::http::{Known, RequestHeader, after_any_case, put_field, put_lines};
use super::path::Subpath;
use super::scan;
use super::stored::Tenant;
use crate::rt::{self, Buf};

/// A request as a plain message. Who sent it, and where it goes, are for the layers above to say.
pub(crate) struct Request {
    pub(crate) header: RequestHeader,
    pub(crate) body: Rc<Body>,
    pub(crate) origin: Origin,
    /// `None` if it came over a link, from a dispatcher that has named it already.
    pub(crate) entry: Option<Entry>,
}

/// When and from where a request entered the mesh, which it did at this node.
#[derive(Clone)]
pub(crate) struct Entry {
    unix_nanos: u64,
    /// That time in 19 digits, a dash and a salt in hex. It is written four times for each request.
    pub(crate) id: [u8; 28],
    /// The socket's address, as text.
    hop: Rc<str>,
    /// The same, or the address that a trusted proxy names.
    pub(crate) client: IpAddr,
}

impl Entry {
    pub(crate) fn new(hop: &Rc<str>, client: IpAddr, salt: u32) -> Self {
        let (unix_nanos, mut digits) = (unix_nanos(), itoa::Buffer::new());
        let mut id = *b"0000000000000000000-00000000";
        let time = digits
            .format(unix_nanos.min(9_999_999_999_999_999_999))
            .as_bytes();
        id[19 - time.len()..19].copy_from_slice(time);
        for (at, digit) in id[20..].iter_mut().enumerate() {
            *digit = b"0123456789abcdef"[(salt >> (28 - 4 * at)) as usize & 15];
        }
        Self {
            unix_nanos,
            id,
            hop: Rc::clone(hop),
            client,
        }
    }
}

fn unix_nanos() -> u64 {
    rt::unix_time().as_nanos() as u64
}

impl Request {
    /// The same request, under the same ID, with another body.
    pub(crate) fn with_body(&self, body: Rc<Body>) -> Self {
        Self {
            header: self.header.clone(),
            body,
            origin: self.origin,
            entry: self.entry.clone(),
        }
    }

    /// The time since its header was read, if that was here.
    pub(crate) fn age(&self) -> Duration {
        let since = |entry: &Entry| unix_nanos().saturating_sub(entry.unix_nanos);
        Duration::from_nanos(self.entry.as_ref().map_or(0, since))
    }

    pub(crate) fn id(&self) -> Option<&[u8]> {
        match &self.entry {
            Some(entry) => Some(&entry.id),
            None => self.header.field(Known::RequestId),
        }
    }

    pub(crate) fn id_text(&self) -> Option<String> {
        str::from_utf8(self.id()?).ok().map(str::to_owned)
    }

    /// Writes its ID for its client: under our name, OpenAI's and Anthropic's.
    pub(crate) fn put_reply_ids(&self, out: &mut Buf) {
        if let Some(Entry { id, .. }) = &self.entry {
            out.put_all(&[
                b"X-Otela-Request-Id: ",
                id,
                b"\r\nX-Request-Id: ",
                id,
                b"\r\nRequest-Id: ",
                id,
                b"\r\n",
            ]);
        }
    }

    /// Whether it asks for service `llm` without naming it. It must be one that is dispatched.
    pub(crate) fn is_at_root(&self) -> bool {
        !self.header.target().starts_with("/v1/service/")
    }

    /// Whatever the content type claims, since not every engine looks at that.
    pub(crate) fn previous_response(&self) -> Option<&[u8]> {
        scan::find(&[], b"", &self.body, "").1.previous_response
    }

    /// The client's credentials are not among the fields: a worker may be a stranger's.
    pub(crate) fn header_for_peer(
        &self,
        service: Option<&str>,
        rest: Subpath<'_>,
        tenant: Option<Tenant>,
        wallet: Option<&str>,
        add_fields: impl FnOnce(&mut Buf),
    ) -> Buf {
        let length = self.body.edits.borrow().length(&self.body);
        self.header_with(rest.target(service), length, |out| {
            self.copy(out, "X-Otela-Identity-Group", Known::IdentityGroup);
            // Only where it is needed, since it lets a worker tell one client's requests from
            // another's.
            if let Some(Tenant(tenant)) = tenant
                && (service.is_none() || rest.after_responses().or(rest.after_media()).is_some())
            {
                let _ = write!(out, "X-Otela-Tenant: {tenant:x}\r\n");
            }
            add_fields(out);
            self.put_history(wallet, out);
        })
    }

    pub(crate) fn header_for_engine(
        &self,
        engine: &LocalService,
        rest: Subpath<'_>,
        wallet: Option<&str>,
        body_length: usize,
    ) -> Buf {
        let rest = rest.without_version(engine.unversioned);
        let header = self.header_with(rest.target(None), body_length, |out| {
            put_field(out, "Host", engine.authority.as_bytes());
            if let Some(key) = &engine.api_key {
                out.put_all(&[b"Authorization: Bearer ", key.as_bytes(), b"\r\n"]);
            }
            self.put_history(wallet, out);
        });
        if !engine.hides_origin {
            return header;
        }
        let mut out = Buf::default();
        put_lines(&mut out, &header, |line| {
            after_any_case(line, "origin:").is_none()
        });
        out
    }

    /// The API sees the request as its client sent it.
    pub(crate) fn header_for_api(&self, rest: Subpath<'_>) -> Buf {
        self.header_with(rest.target(None), self.body.len(), |out| {
            put_field(
                out,
                "Host",
                self.header.field(Known::Host).unwrap_or(b"localhost"),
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

    fn header_with(
        &self,
        target: [&str; 4],
        body_length: usize,
        add_fields: impl FnOnce(&mut Buf),
    ) -> Buf {
        let mut out = Buf::default();
        self.header.put_for_next_hop(&mut out, &target, body_length);
        add_fields(&mut out);
        out.put(b"\r\n");
        out
    }

    fn copy(&self, out: &mut Buf, name: &str, field: Known) {
        if let Some(value) = self.header.field(field) {
            put_field(out, name, value);
        }
    }

    fn put_history(&self, wallet: Option<&str>, out: &mut Buf) {
        match &self.entry {
            Some(Entry { id, .. }) => out.put_all(&[b"X-Otela-Request-Id: ", id, b"\r\n"]),
            None => self.copy(out, "X-Otela-Request-Id", Known::RequestId),
        }
        if let Some(wallet) = wallet {
            put_field(out, "X-Otela-Client-Wallet", wallet.as_bytes());
        }
        let Some(Entry { hop, .. }) = &self.entry else {
            return self.copy(out, "X-Forwarded-For", Known::ForwardedFor);
        };
        // The mesh counts as one gateway.
        out.put(match self.header.http_11 {
            true => b"Via: 1.1 otela\r\n",
            false if self.header.http_2 => b"Via: 2 otela\r\n",
            false => b"Via: 1.0 otela\r\n",
        });
        out.put(b"X-Forwarded-For: ");
        if let Some(earlier) = self
            .header
            .field(Known::ForwardedFor)
            .filter(|f| !f.is_empty())
        {
            out.put_all(&[earlier, b", "]);
        }
        out.put_all(&[hop.as_bytes(), b"\r\n"]);
    }
}
