//! A connection to the HTTP port: one request after another, each answered before the next is read.

mod door;
mod read;
mod roster;
mod upload;
mod write;

use std::future::poll_fn;
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

pub(crate) use door::Bar;
use otela_common::Origin;
pub(crate) use roster::Roster;
use write::{Client, Ending};

use crate::buf::Buf;
use crate::caps::{Cap, Pass};
use crate::http::{Known, RequestHead};
use crate::https::{self, Greeted};
use crate::route::{self, Refusal, Request, Style, Trace};
use crate::rt::{self, Deadline, Socket};
use crate::shard::Shard;
use crate::{guard, link};

/// How long a closing connection reads on. A close with bytes unread would be a reset, which can
/// destroy the reply before the client has read it.
const LINGER: Duration = Duration::from_secs(5);

/// Serves or refuses a connection that has just been accepted.
pub(crate) async fn take(shard: &Rc<Shard>, socket: TcpStream, addr: SocketAddr) {
    let addr = SocketAddr::new(addr.ip().to_canonical(), addr.port());
    let pass = match door::admit(shard, addr).await {
        Ok(pass) => pass,
        Err(bar) => return bar.turn_away(shard, socket),
    };
    let client = match Socket::adopt(socket) {
        Ok(socket) => Client::new(Rc::clone(shard), socket),
        Err(error) => return tracing::debug!("Cannot take a connection: {error}"),
    };
    match pass.beyond {
        None => rt::spawn(attend(Rc::clone(shard), client, addr, pass)),
        Some(cap) => rt::spawn(attend_briefly(Rc::clone(shard), client, addr, (pass, cap))),
    }
}

/// A connection beyond a cap has one turn: to be told so, to check health, or to prove to be a link.
async fn attend_briefly(
    shard: Rc<Shard>,
    mut client: Client,
    addr: SocketAddr,
    (pass, cap): (Pass, Cap),
) {
    let mut is_cut_short = false;
    let mut turn = Box::pin(async { is_cut_short = door::turn_ends(&shard).await });
    if rt::unless(&mut turn, client.socket.fill()).await.is_some() {
        rt::unless(
            turn,
            Box::pin(attend(Rc::clone(&shard), client, addr, pass)),
        )
        .await;
        return;
    }
    drop(turn);
    if is_cut_short {
        let answer = Bar::Beyond(cap).answer_unread(&shard, None);
        // A new connection has room for it, so this does not wait.
        let _ = client.socket.write_all(Buf::copy_of(&answer)).await;
    }
}

#[allow(
    clippy::manual_async_fn,
    reason = "an async fn would hold its arguments twice"
)]
fn attend(
    shard: Rc<Shard>,
    mut client: Client,
    addr: SocketAddr,
    pass: Pass,
) -> impl Future<Output = ()> {
    async move {
        let mut deadline = Deadline::after(shard.limits().header_timeout);
        if client.socket.input.is_empty()
            && !matches!(
                deadline.within(pin!(client.socket.fill())).await,
                Some(Ok(()))
            )
        {
            return;
        }
        if link::is_dial_back(client.socket.input[0]) {
            return link::spawn_dialled_back(shard, client.socket, pass);
        }
        if https::is_hello(client.socket.input[0]) {
            let mut greeting = Box::pin(https::greet(&shard.shared, &mut client.socket));
            let greeted = deadline.within(greeting.as_mut()).await;
            drop(greeting);
            match greeted {
                Some(Ok(Greeted::Client)) => {}
                Some(Ok(Greeted::Link(tls))) => {
                    return link::spawn_accepted(shard, client.socket, *tls, pass);
                }
                Some(Err(error)) => {
                    tracing::debug!("No TLS with {addr}: {error}");
                    return linger(&mut client.socket, &mut deadline).await;
                }
                None => return,
            }
        }
        let bar = Bar::of(&shard, &pass, addr, client.socket.is_encrypted());
        serve(&shard, &mut client, (addr, bar), &mut deadline).await;
        if matches!(client.ending, Ending::KeepAlive | Ending::Close) {
            deadline.set(shard.limits().body_timeout);
            client.socket.start_clean_end();
            let flushed = poll_fn(|cx| client.socket.poll_flush(cx));
            deadline.within(pin!(flushed)).await;
        }
        match client.ending {
            Ending::Reset => client.socket.reset_on_close(),
            Ending::Close | Ending::Cut => linger(&mut client.socket, &mut deadline).await,
            Ending::KeepAlive => {}
        }
    }
}

async fn serve(
    shard: &Rc<Shard>,
    client: &mut Client,
    (addr, bar): (SocketAddr, Option<Bar>),
    deadline: &mut Deadline,
) {
    let ip: Rc<str> = addr.ip().to_string().into();
    let _entry = shard.clients.enter().await;
    let mut is_first = true;
    while client.ending == Ending::KeepAlive {
        let mut request = match read::head(&mut client.socket, shard, deadline).await {
            Ok(Some(head)) => enter(shard, head, addr, &ip),
            Ok(None) => return,
            Err(refusal) => {
                client.expect_reply_to(None);
                // Where the next request starts is no longer known.
                client.ending = Ending::Close;
                return Box::pin(route::refuse(
                    shard,
                    (refusal, Style::Plain),
                    client,
                    deadline,
                ))
                .await;
            }
        };
        client.expect_reply_to(Some(&request.head));
        // A proxy that connected just before the port was closed could not know of the drain.
        let work = match std::mem::take(&mut is_first) && shard.has_closed_port() {
            true => Some(shard.begin_work()),
            false => shard.admit(),
        };
        let barred = bar.filter(|_| Bar::stops(&request.head));
        if barred.is_some() || matches!(bar, Some(Bar::Beyond(_))) {
            client.ending = Ending::Close;
        }
        let refusal = complete(shard, client, &mut request, barred, deadline)
            .await
            .err();
        client.socket.expect_little();
        route::serve(shard, request, refusal, work, client, deadline).await;
    }
}

/// Boxed, so that a stream does not hold its room for as long as it runs.
fn enter(shard: &Shard, head: RequestHead, addr: SocketAddr, ip: &Rc<str>) -> Box<Request> {
    let trusted = &shard.shared.config.trusted_proxies;
    let client = guard::client_ip(addr.ip(), head.field(Known::ForwardedFor), trusted);
    Box::new(Request {
        head,
        body: Rc::default(),
        origin: Origin::Http(addr),
        trace: Trace::entered(ip, client, shard.random.borrow_mut().u32(..)),
    })
}

/// Checks the client, and only then reads the body.
async fn complete(
    shard: &Shard,
    client: &mut Client,
    request: &mut Request,
    barred: Option<Bar>,
    deadline: &mut Deadline,
) -> Result<(), Refusal> {
    let address = request.address();
    let checked = match barred {
        Some(bar) => Err(bar.refusal()),
        None => guard::admit(shard, &mut request.head, address).await,
    };
    let pass = checked.inspect_err(|_| {
        if !read::skip_body(&mut client.socket, &request.head) {
            client.ending = Ending::Close;
        }
    })?;
    let limit = guard::body_limit(shard, &pass);
    request.trace.swap_pass(pass);
    let body = read::body(
        &mut client.socket,
        (&request.head, request.client()),
        limit,
        shard,
        deadline,
    )
    .await;
    let body = body.inspect_err(|_| client.ending = Ending::Close)?;
    *Rc::get_mut(&mut request.body).expect("it has not been sent yet") = body;
    Ok(())
}

async fn linger(socket: &mut Socket, deadline: &mut Deadline) {
    socket.shut_down_writing();
    deadline.set(LINGER);
    poll_fn(|cx| {
        while let Poll::Ready(read) = socket.poll_fill(cx) {
            socket.input.consume(socket.input.len());
            if !matches!(read, Ok(1..)) {
                return Poll::Ready(());
            }
        }
        deadline.poll(cx)
    })
    .await;
}
