//! A connection to the HTTP port: one request after another, each answered before the next is read.

mod read;
mod roster;
mod write;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use otela_common::Origin;
pub(crate) use roster::Roster;
use write::{Client, Ending};

use crate::link;
use crate::route::{self, Request, Style, Trace};
use crate::rt::{self, Deadline, Socket};
use crate::shard::Shard;

/// How long a closing connection reads on. A close with bytes unread would be a reset, which can
/// destroy the reply before the client has read it.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) fn spawn(shard: Rc<Shard>, socket: Socket, addr: SocketAddr) {
    let mut client = Client::new(Rc::clone(&shard), socket);
    rt::spawn(async move {
        let mut deadline = Deadline::after(shard.limits().header_timeout);
        let Some(Ok(())) = deadline.within(pin!(client.socket.fill())).await else {
            return;
        };
        if client
            .socket
            .input
            .first()
            .copied()
            .is_some_and(link::is_link)
        {
            return link::spawn_accepted(shard, client.socket);
        }
        let addr = SocketAddr::new(addr.ip().to_canonical(), addr.port());
        serve(&shard, &mut client, addr, &mut deadline).await;
        match client.ending {
            Ending::Reset => client.socket.reset_on_close(),
            Ending::Close => linger(&mut client.socket, &mut deadline).await,
            Ending::KeepAlive => {}
        }
    });
}

async fn serve(shard: &Rc<Shard>, client: &mut Client, addr: SocketAddr, deadline: &mut Deadline) {
    let ip: Rc<str> = addr.ip().to_string().into();
    let _entry = shard.clients.enter().await;
    let refused = loop {
        let head = match read::head(&mut client.socket, shard, deadline).await {
            Ok(Some(head)) => head,
            Ok(None) => return,
            Err(refusal) => {
                client.expect_reply_to(None);
                break (refusal, Style::Plain);
            }
        };
        client.expect_reply_to(Some(&head));
        let work = shard.admit();
        let body = match read::body(&mut client.socket, &head, shard, deadline).await {
            Ok(body) => Rc::new(body),
            Err(refusal) => break (refusal, Style::of(head.target())),
        };
        client.socket.expect_little();
        let request = Request {
            head,
            body,
            origin: Origin::Http(addr),
            trace: Trace::entered(&ip, shard.random.borrow_mut().u32(..)),
        };
        route::serve(shard, request, work, client, deadline).await;
        if client.ending != Ending::KeepAlive {
            return;
        }
    };
    // Where the next request starts is no longer known.
    client.ending = Ending::Close;
    route::refuse(shard, refused, client, deadline).await;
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
