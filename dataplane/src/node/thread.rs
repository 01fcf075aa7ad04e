//! A thread's standing tasks: accepting, taking handovers and tidying up.

use std::future::poll_fn;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::time::{Duration, Instant};

use otela_common::Inbox;

use crate::dispatch::{follow, queue};
use crate::ingress::{self, Ingress};
use crate::message::body;
use crate::rt::{self, Listener, Signal, Socket};
use crate::serve::Server;
use crate::worker;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// Returns when the data plane stops.
pub(crate) async fn serve(
    ingress: Rc<Ingress>,
    listener: TcpListener,
    inbox: Inbox,
) -> io::Result<()> {
    let mut bell = Socket::adopt(inbox.bell)?;
    // The runtime does not free waiting tasks when it ends, so the port is closed from here.
    let closer = listener.try_clone()?;
    let closing = Rc::new(Signal::default());
    let listener = Listener::new(listener)?;
    let accepting = ingress::accept_until(Rc::clone(&closing), Rc::clone(&ingress), listener);
    rt::spawn(accepting);
    rt::spawn(tidy(Rc::clone(&ingress)));
    while !ingress.state.is_stopping() {
        while let Some(handover) = inbox.queue.pop() {
            ingress::take_handover(&ingress, handover);
        }
        queue::wake_own(&ingress.server.dispatcher.waiters);
        follow::review_if_awaited(&ingress.server.dispatcher);
        body::give_way(&ingress.state.budget);
        worker::announce_if_due(&ingress.reporter);
        if ingress.state.is_draining() {
            ingress.send_callers_away();
        }
        if ingress.state.has_closed_port() {
            closing.fire();
        }
        let rings = poll_fn(|cx| bell.poll_fill(cx)).await?;
        bell.input.consume(rings);
    }
    // It fails if the drain has closed the port already.
    let _ = socket2::SockRef::from(&closer).shutdown(std::net::Shutdown::Both);
    Ok(())
}

async fn tidy(ingress: Rc<Ingress>) {
    let Server {
        dispatcher, worker, ..
    } = &ingress.server;
    let mut burst = 0;
    loop {
        rt::note_running();
        rt::sleep(TIDY_INTERVAL).await;
        worker::note_capacity(&worker.reporter);
        worker.idle_sockets.close_expired(Instant::now());
        worker::survey_if_followed(worker);
        dispatcher.tidy();
        ingress.auth.keys.wake_after_change();
        follow::review(dispatcher);
        dispatcher.links.forget_closed();
        ingress.forget_closed_links();

        let peak = ingress.state.tidy();
        let freed = rt::trim_pool();
        burst = peak.max(burst);
        let is_over = burst > 0 && peak <= burst / 4;
        if is_over || freed >= 1 << 20 {
            rt::release_free_memory();
            burst = peak;
        }
    }
}
