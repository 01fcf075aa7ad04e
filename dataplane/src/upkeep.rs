//! A thread's standing tasks: accepting, taking handovers and tidying up.

use std::future::poll_fn;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use otela_common::Inbox;

use crate::client::Bar;
use crate::rt::{self, Listener, Signal, Socket};
use crate::shard::Shard;
use crate::{body, buf, client, link, queue, worker};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// Connections accepted in a row before those that are open get their turn.
const ACCEPT_BURST: u32 = 128;
const REFUSAL_BURST: usize = 256;
/// Out of descriptors, the waiting connections are refused unless one comes free in this time.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Returns when the data plane stops.
pub(crate) async fn run(shard: Rc<Shard>, listener: TcpListener, inbox: Inbox) {
    if let Err(error) = serve(shard, listener, inbox).await {
        tracing::error!("A data-plane thread failed: {error}");
    }
}

async fn serve(shard: Rc<Shard>, listener: TcpListener, inbox: Inbox) -> io::Result<()> {
    let mut bell = Socket::adopt(inbox.bell)?;
    // The runtime does not free waiting tasks when it ends, so the port is closed from here.
    let closer = listener.try_clone()?;
    let closing = Rc::new(Signal::default());
    let listener = Listener::new(listener)?;
    rt::spawn(accept_until(
        Rc::clone(&closing),
        Rc::clone(&shard),
        listener,
    ));
    rt::spawn(tidy(Rc::clone(&shard)));
    while !shard.shared.stopping.load(Ordering::SeqCst) {
        while let Some(handover) = inbox.queue.pop() {
            link::take_handover(&shard, handover);
        }
        queue::wake_own(&shard);
        body::give_way(&shard.shared.budget);
        worker::announce_if_due(&shard);
        if shard.is_draining() {
            shard.links.send_dispatchers_away();
            shard.clients.wake_all();
        }
        if shard.has_closed_port() {
            closing.fire();
        }
        let rings = poll_fn(|cx| bell.poll_fill(cx)).await?;
        bell.input.consume(rings);
    }
    // It fails if the drain has closed the port already.
    let _ = socket2::SockRef::from(&closer).shutdown(std::net::Shutdown::Both);
    Ok(())
}

async fn accept_until(closing: Rc<Signal>, shard: Rc<Shard>, mut listener: Listener) {
    rt::unless(closing.wait(), accept(&shard, &mut listener)).await;
    for (socket, addr) in listener.close() {
        client::take(&shard, socket, addr).await;
    }
}

async fn accept(shard: &Rc<Shard>, listener: &mut Listener) {
    let mut is_failing = false;
    loop {
        for _ in 0..ACCEPT_BURST {
            match listener.accept().await {
                Ok((socket, addr)) => {
                    is_failing = false;
                    client::take(shard, socket, addr).await;
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(_) if shard.shared.stopping.load(Ordering::SeqCst) => return,
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("Cannot accept connections for now: {error}");
                    }
                    rt::sleep(ACCEPT_BACKOFF).await;
                    if rt::is_out_of_files(&error) {
                        let refuse = |socket| Bar::OutOfFiles.turn_away(shard, socket);
                        listener.refuse_waiting(REFUSAL_BURST, refuse);
                    }
                }
            }
        }
        rt::pause().await;
    }
}

async fn tidy(shard: Rc<Shard>) {
    let mut burst = 0;
    loop {
        rt::note_running();
        rt::sleep(TIDY_INTERVAL).await;
        // An idle thread would otherwise keep an old snapshot alive.
        shard.current();
        worker::note_capacity(&shard);
        shard.budgets.count_second();
        shard.said_dispatching.set(false);
        shard.idle_sockets.close_expired(Instant::now());
        shard.links.forget_closed();

        let peak = shard.peak_work.replace(shard.open_work());
        let freed = buf::trim_pool();
        burst = peak.max(burst);
        let is_over = burst > 0 && peak <= burst / 4;
        if is_over || freed >= 1 << 20 {
            rt::release_free_memory();
            burst = peak;
        }
    }
}
