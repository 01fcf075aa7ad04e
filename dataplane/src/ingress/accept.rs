//! Accepts connections to the HTTP port, and finds out what each speaks: HTTP, HTTPS or a link.
//! A client speaks HTTP/2 if it has chosen that in its TLS hello, or starts with the preface.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use super::caps::{Cap, Permit};
use super::context::Ingress;
use super::http1::{self, Client};
use super::http2;
use super::https::{self, Greeted};
use super::link::{spawn_accepted, spawn_dialled_back};
use super::rejection::{self, Rejection};
use crate::rt::{self, Buf, Deadline, Listener, Signal, Socket};
use crate::transport::link;

/// Connections accepted in a row before those that are open get their turn.
const ACCEPT_BURST: u32 = 128;

const REFUSAL_BURST: usize = 256;

/// Out of descriptors, the waiting connections are refused unless one comes free in this time.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Accepts until `closing` fires. It also gives up on an error once the node is stopping.
pub(crate) async fn accept_until(
    closing: Rc<Signal>,
    ingress: Rc<Ingress>,
    mut listener: Listener,
) {
    rt::unless(closing.wait(), accept(&ingress, &mut listener)).await;
    for (socket, addr) in listener.close() {
        take(&ingress, socket, addr).await;
    }
}

async fn accept(ingress: &Rc<Ingress>, listener: &mut Listener) {
    let mut is_failing = false;
    loop {
        for _ in 0..ACCEPT_BURST {
            match listener.accept().await {
                Ok((socket, addr)) => {
                    is_failing = false;
                    take(ingress, socket, addr).await;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if ingress.state.is_stopping() => return,
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("Cannot accept connections for now: {error}");
                    }
                    rt::sleep(ACCEPT_BACKOFF).await;
                    if rt::is_out_of_files(&error) {
                        let refuse = |socket| Rejection::OutOfFiles.turn_away(ingress, socket);
                        listener.refuse_waiting(REFUSAL_BURST, refuse);
                    }
                }
            }
        }
        rt::pause().await;
    }
}

/// Serves or refuses a connection that has just been accepted.
async fn take(ingress: &Rc<Ingress>, socket: TcpStream, addr: SocketAddr) {
    let addr = SocketAddr::new(addr.ip().to_canonical(), addr.port());
    let permit = match rejection::take_permit(ingress, addr).await {
        Ok(permit) => permit,
        Err(rejection) => return rejection.turn_away(ingress, socket),
    };
    let client = match Socket::adopt(socket) {
        Ok(socket) => Client::new(Rc::clone(ingress), socket),
        Err(error) => return tracing::debug!("Cannot take a connection: {error}"),
    };
    match permit.beyond {
        None => rt::spawn(attend(Rc::clone(ingress), client, addr, permit)),
        Some(cap) => rt::spawn(attend_briefly(
            Rc::clone(ingress),
            client,
            addr,
            (permit, cap),
        )),
    }
}

/// A connection beyond a cap has one turn: to be told so, to check health, or to prove to be a
/// link.
async fn attend_briefly(
    ingress: Rc<Ingress>,
    mut client: Client,
    addr: SocketAddr,
    (permit, cap): (Permit, Cap),
) {
    let mut is_cut_short = false;
    let mut turn = Box::pin(async { is_cut_short = rejection::turn_ends(&ingress).await });
    if rt::unless(&mut turn, client.socket.fill()).await.is_some() {
        rt::unless(
            turn,
            Box::pin(attend(Rc::clone(&ingress), client, addr, permit)),
        )
        .await;
        return;
    }
    drop(turn);
    if is_cut_short {
        let answer = Rejection::Beyond(cap).answer_unread(&ingress, &[]);
        // A new connection has room for it, so this does not wait.
        let _ = client.socket.write_all(Buf::copy_of(&answer)).await;
    }
}

#[allow(
    clippy::manual_async_fn,
    reason = "an async fn would hold its arguments twice"
)]
fn attend(
    ingress: Rc<Ingress>,
    mut client: Client,
    addr: SocketAddr,
    permit: Permit,
) -> impl Future<Output = ()> {
    async move {
        let mut deadline = Deadline::after(ingress.state.limits.header_timeout);
        if client.socket.input.is_empty()
            && !matches!(
                deadline.within(pin!(client.socket.fill())).await,
                Some(Ok(()))
            )
        {
            return;
        }
        if link::is_dial_back(client.socket.input[0]) {
            return spawn_dialled_back(ingress, client.socket, permit);
        }
        if https::is_hello(client.socket.input[0]) {
            let mut greeting = Box::pin(https::greet(
                ingress.https.as_deref(),
                &ingress.dialer.tls,
                &mut client.socket,
            ));
            let greeted = deadline.within(greeting.as_mut()).await;
            drop(greeting);
            match greeted {
                Some(Ok(Greeted::Client)) => {}
                Some(Ok(Greeted::Link(tls))) => {
                    return spawn_accepted(ingress, client.socket, *tls, permit);
                }
                Some(Err(error)) => {
                    tracing::debug!("No TLS with {addr}: {error}");
                    return http1::linger(&mut client.socket, &mut deadline).await;
                }
                None => return,
            }
        }
        let rejection = Rejection::of(&ingress, &permit, addr, client.socket.is_encrypted());
        client.rejection = rejection;
        if client.socket.alpn_protocol() == Some(https::HTTP2)
            || http1::serve(&ingress, &mut client, addr, &mut deadline).await
        {
            return http2::serve(&ingress, &mut client, addr, &mut deadline).await;
        }
        http1::close(&ingress, &mut client, &mut deadline).await;
    }
}
