//! Keeps connections busy and checks every byte that comes back.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::Front;
use super::Work;
use super::client::Client;
use super::http2::Streams;
use super::payload::{DONE, EVENT_BYTES, Event, Request, now_micros, write_reply};
use super::socket::Driver;
use crate::error::{Context, Error, Result};

/// Connections that open at once, which stays inside every contender's listen backlog.
const OPENING: usize = 64;
const STREAMS_PER_CONNECTION: usize = 100;
const PATIENCE: Duration = Duration::from_secs(60);

/// Distributions in nanoseconds.
pub(crate) struct Timings {
    /// From sending a request to its whole reply, or from the backend's write of an event to its arrival.
    pub(crate) delay: Histogram<u64>,
    /// Between the arrivals of a stream's events.
    pub(crate) gap: Histogram<u64>,
}

impl Default for Timings {
    fn default() -> Self {
        let histogram = || Histogram::new_with_max(1 << 40, 3).expect("the bounds are valid");
        Self {
            delay: histogram(),
            gap: histogram(),
        }
    }
}

struct Shared {
    driver: Driver,
    front: Front,
    work: Work,
    /// In HTTP/2, what the work calls connections are streams on these.
    multiplexed: Vec<Streams>,
    opening: Semaphore,
    opened: Cell<usize>,
    stopping: Cell<bool>,
    timings: RefCell<Timings>,
}

/// A running load. Dropping it abandons its connections.
pub(crate) struct Load {
    shared: Rc<Shared>,
    connections: JoinSet<Result<()>>,
}

impl Load {
    /// Returns once every connection has had a reply or an event.
    pub(crate) async fn start(driver: Driver, front: Front, work: Work) -> Result<Self> {
        let mut multiplexed = Vec::new();
        while front.is_http2 && multiplexed.len() * STREAMS_PER_CONNECTION < work.connections {
            multiplexed.push(Streams::connect(front.addr).await?);
        }
        let shared = Rc::new(Shared {
            multiplexed,
            driver,
            front,
            work,
            opening: Semaphore::new(OPENING),
            opened: Cell::new(0),
            stopping: Cell::new(false),
            timings: RefCell::default(),
        });
        let mut load = Self {
            shared,
            connections: JoinSet::new(),
        };
        for index in 0..work.connections {
            load.connections
                .spawn_local(load.shared.clone().connection(index as u64));
        }
        // Thousands of TLS handshakes can take minutes on a busy machine, so only a standstill is a failure.
        let (mut opened, mut last_progress) = (0, Instant::now());
        while opened < work.connections {
            load.run_for(Duration::from_millis(10)).await?;
            if load.shared.opened.get() > opened {
                (opened, last_progress) = (load.shared.opened.get(), Instant::now());
            } else if last_progress.elapsed() > PATIENCE {
                return Err(Error::new(format!(
                    "only {opened} of {} connections got an answer",
                    work.connections
                )));
            }
        }
        Ok(load)
    }

    /// Lets the load go on, unless a connection fails.
    pub(crate) async fn run_for(&mut self, time: Duration) -> Result<()> {
        match tokio::time::timeout(time, self.connections.join_next()).await {
            Ok(Some(ended)) => ended
                .context("the load failed")?
                .and(Err(Error::new("a stream ended early"))),
            _ => Ok(()),
        }
    }

    /// The replies or events since the last call to [`Self::take_timings`].
    pub(crate) fn completed(&self) -> u64 {
        self.shared.timings.borrow().delay.len()
    }

    pub(crate) fn take_timings(&self) -> Timings {
        self.shared.timings.take()
    }

    /// Waits for every reply to end well. Streams end when the backend is told to end them.
    /// Returns the timings that have not been taken.
    pub(crate) async fn finish(mut self) -> Result<Timings> {
        self.shared.stopping.set(true);
        let all_ended = async {
            while let Some(ended) = self.connections.join_next().await {
                ended.context("the load failed")??;
            }
            Ok(self.shared.timings.take())
        };
        tokio::time::timeout(PATIENCE, all_ended)
            .await
            .context("some replies never ended")?
    }
}

impl Shared {
    async fn connection(self: Rc<Self>, mut id: u64) -> Result<()> {
        let turn = self.opening.acquire().await;
        let mut client = match self.multiplexed.get(id as usize / STREAMS_PER_CONNECTION) {
            Some(streams) => streams.sibling().into(),
            None => Client::connect(self.driver, &self.front).await?,
        };
        let mut request = Request::new(&self.work, &self.front.fields);
        let mut expected = Vec::new();
        if self.work.event_interval.is_some() {
            request.set_id(id);
            client.send(&mut request).await?;
        } else {
            exchange(&mut client, &mut request, id, &mut expected).await?;
        }
        drop(turn);
        self.opened.set(self.opened.get() + 1);

        if self.work.event_interval.is_some() {
            return self.follow_stream(client, id).await;
        }
        while !self.stopping.get() {
            id += self.work.connections as u64;
            let start = Instant::now();
            exchange(&mut client, &mut request, id, &mut expected).await?;
            self.timings
                .borrow_mut()
                .delay
                .saturating_record(start.elapsed().as_nanos() as u64);
        }
        Ok(())
    }

    async fn follow_stream(&self, mut client: Client, stream: u64) -> Result<()> {
        let (mut sequence, mut previous, mut saw_last) = (0, None, false);
        while client.read_more().await? {
            let now = now_micros();
            let timings = &mut *self.timings.borrow_mut();
            for bytes in client.body.chunks_exact(EVENT_BYTES) {
                let event = Event::decode(bytes)
                    .filter(|event| (event.stream, event.sequence) == (stream, sequence));
                let event = event.context("an event was changed, lost or out of order")?;
                sequence += 1;
                saw_last = event.sent_micros == 0;
                if !saw_last {
                    timings
                        .delay
                        .saturating_record(now.saturating_sub(event.sent_micros) * 1000);
                    if let Some(previous) = previous.replace(now) {
                        timings.gap.saturating_record((now - previous) * 1000);
                    }
                }
            }
            client
                .body
                .drain(..client.body.len() / EVENT_BYTES * EVENT_BYTES);
        }
        if saw_last && client.body == DONE {
            Ok(())
        } else {
            Err(Error::new("a stream lost its end"))
        }
    }
}

async fn exchange(
    client: &mut Client,
    request: &mut Request,
    id: u64,
    expected: &mut Vec<u8>,
) -> Result<()> {
    request.set_id(id);
    client.send(request).await?;
    client.read_to_end().await?;
    expected.clear();
    write_reply(expected, id, request.reply_bytes);
    if client.body == *expected {
        Ok(())
    } else {
        Err(Error::new("a reply was not the backend's to that request"))
    }
}

/// Exactly `count` checked requests, one after another on one connection.
pub(crate) async fn repeat(driver: Driver, front: &Front, work: &Work, count: u64) -> Result<()> {
    let mut client = Client::connect(driver, front).await?;
    let (mut request, mut expected) = (Request::new(work, &front.fields), Vec::new());
    for id in 0..count {
        let exchanged = exchange(&mut client, &mut request, id, &mut expected);
        tokio::time::timeout(PATIENCE, exchanged)
            .await
            .context("no reply")??;
    }
    Ok(())
}

/// One checked request on a connection of its own, to one worker if `worker` names it.
pub(crate) async fn probe(driver: Driver, front: &Front, worker: Option<&str>) -> Result<()> {
    let mut front = front.clone();
    front
        .fields
        .extend(worker.map(|id| format!("X-Otela-Allowed-Peers: {id}\r\n")));
    let work = Work::requests(1, 1);
    tokio::time::timeout(Duration::from_secs(10), repeat(driver, &front, &work, 1))
        .await
        .context("no reply")?
}
