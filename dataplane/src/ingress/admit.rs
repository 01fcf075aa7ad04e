//! The one way in. Every request, on whatever connection, is checked here before its body is read,
//! and is then handed to `serve`.

use std::net::SocketAddr;
use std::rc::Rc;

use otela_common::Origin;

use super::context::Ingress;
use super::rejection::Rejection;
use crate::auth::{self, ClientId, Permission, Principal};
use crate::message::body::Body;
use crate::message::http::{Framing, Known, RequestHeader};
use crate::message::{Caller, Entry, Refusal, Request};
use crate::rt::Deadline;
use crate::serve::{self, Delivery, Incoming, KeptAlive, Route};
use crate::state::Work;

/// A kind of connection, at a request whose header has been read.
pub(super) trait Connection: Caller {
    /// The body as its engine is to read it, if it has at most `limit` bytes. It counts as
    /// `client`'s.
    fn read_body(
        &mut self,
        ingress: &Ingress,
        header: &RequestHeader,
        client: ClientId,
        limit: usize,
        deadline: &mut Deadline,
    ) -> impl Future<Output = Result<Body, Refusal>>;
    /// The request is refused, and its body will not be read.
    fn skip_body(&mut self, header: &RequestHeader);
    /// Set if the connection gets no answer but to health checks.
    fn rejection(&self) -> Option<Rejection> {
        None
    }
    /// The connection is to take no request after this one.
    fn close_after_reply(&mut self) {}
}

/// A request from the client at `addr`, whose IP address as text is `ip`. It is boxed, so that a
/// stream does not hold its room for as long as it runs.
pub(super) fn from_client(
    ingress: &Ingress,
    header: RequestHeader,
    addr: SocketAddr,
    ip: &Rc<str>,
) -> Box<Incoming> {
    let forwarded_for = header.field(Known::ForwardedFor);
    let client = auth::client_ip(addr.ip(), forwarded_for, &ingress.trusted_proxies);
    let salt = ingress.state.random.borrow_mut().u32(..);
    Box::new(Incoming {
        request: Request {
            header,
            body: Rc::default(),
            origin: Origin::Http(addr),
            entry: Some(Entry::new(ip, client, salt)),
        },
        principal: Principal::default(),
        assignment: None,
    })
}

/// Checks a request that has no body yet, reads that, and returns when the reply has been
/// delivered. `work` is `None` if the request came during a drain.
pub(super) async fn admit(
    ingress: &Ingress,
    mut incoming: Box<Incoming>,
    work: Option<Work>,
    connection: &mut impl Connection,
    deadline: &mut Deadline,
) {
    let (mut delivery, mut caller);
    let reply = {
        let screened = screen(ingress, &mut incoming.request, connection);
        let (header, entry) = (&incoming.request.header, incoming.request.entry.as_ref());
        let mut route = Route::of(header.method(), header.target());
        let permission = serve::permission_for(
            &ingress.auth.config,
            route.as_ref().ok().copied(),
            header.method(),
        );
        let authenticated = match (screened, entry) {
            (Err(refusal), _) => Err(refusal),
            (Ok(()), None) => Ok(Principal::dispatched(header)),
            (Ok(()), Some(entry)) => {
                auth::authenticate(&ingress.auth, header, permission, entry.client)
                    .await
                    .map(|credential| ingress.auth.principal(credential))
            }
        };
        match authenticated {
            Ok(principal) => {
                let limit = match entry {
                    Some(_) => auth::body_limit(&ingress.auth, &principal.credential),
                    None => ingress.state.limits.max_request_bytes,
                };
                let client = principal.id(entry);
                incoming.principal = principal;
                match connection
                    .read_body(ingress, header, client, limit, deadline)
                    .await
                {
                    Ok(body) => {
                        let place = Rc::get_mut(&mut incoming.request.body);
                        *place.expect("it has not been sent yet") = body;
                    }
                    Err(refusal) => route = Err(refusal),
                }
            }
            Err(refusal) => {
                connection.skip_body(header);
                route = Err(refusal);
            }
        }
        let server = &ingress.server;
        delivery = Delivery::new(server, Some(&incoming), work);
        // By reference, or each future below would keep two copies of it.
        let route = match route {
            Ok(ref route) => Ok(route),
            Err(refusal) => Err(refusal),
        };
        caller = KeptAlive::new(connection, server, &incoming, route.as_ref().ok().copied());
        serve::respond(
            server,
            &incoming,
            route,
            permission,
            &mut delivery,
            &mut caller,
            deadline,
        )
        .await
    };
    let reply = caller.check(&ingress.server, &mut delivery, reply);
    delivery.release_request(incoming);
    let idle_limit = ingress.state.limits.stream_idle_timeout;
    serve::deliver(
        &ingress.server,
        reply,
        &mut delivery,
        &mut caller,
        deadline,
        idle_limit,
    )
    .await;
}

/// The checks that need no credential. A dispatcher has made them for the requests on its links.
fn screen(
    ingress: &Ingress,
    request: &mut Request,
    connection: &mut impl Connection,
) -> Result<(), Refusal> {
    if let Some(rejection) = connection.rejection() {
        let is_refused = !is_health_check(ingress, &request.header);
        if is_refused || matches!(rejection, Rejection::Beyond(_)) {
            connection.close_after_reply();
        }
        if is_refused {
            return Err(rejection.refusal());
        }
    }
    match request.entry {
        Some(_) => auth::screen(&ingress.auth, &mut request.header, |it| {
            permission_of(ingress, it)
        }),
        None => Ok(()),
    }
}

/// A node must not look dead to its load balancer because it is full, or speaks HTTPS.
fn is_health_check(ingress: &Ingress, header: &RequestHeader) -> bool {
    let reads = matches!(header.method(), b"GET" | b"HEAD");
    let is_empty = matches!(header.framing, None | Some(Framing::Length(0)));
    reads && is_empty && permission_of(ingress, header) == Permission::Health
}

fn permission_of(ingress: &Ingress, header: &RequestHeader) -> Permission {
    let route = Route::of(header.method(), header.target());
    serve::permission_for(&ingress.auth.config, route.ok(), header.method())
}
