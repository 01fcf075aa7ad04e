//! Measures the mesh connection to a peer, and tries to make a relayed one direct.

use std::io;
use std::time::Duration;

use libp2p::PeerId;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::net::Path;
use crate::node::{Command, Node, Status};
use crate::query::Asker;

/// A first dial, also through a relay, has ended by then.
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
/// With so many in a row, the rest would fail too.
const MAX_FAILURES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Opens a stream for each sample, as a new request would.
    Latency,
    /// Round trips on one stream.
    Ping,
    /// Downloads so many bytes for each sample.
    Throughput(u32),
}

#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) path: Option<Path>,
    pub(crate) samples: Vec<Duration>,
    /// The last one.
    pub(crate) failure: Option<String>,
}

pub(crate) async fn run(
    node: &Node,
    peer: PeerId,
    kind: Kind,
    count: u32,
    end: Instant,
) -> Outcome {
    let mut outcome = Outcome::default();
    match connect(node, peer, end).await {
        Ok(path) => outcome.path = Some(path),
        Err(cause) => {
            outcome.failure = Some(cause.to_owned());
            return outcome;
        }
    }
    let (mut asker, mut failures) = (None, 0);
    for _ in 0..count {
        match timeout_at(end, sample(node, peer, kind, &mut asker)).await {
            Ok(Ok(took)) => {
                outcome.samples.push(took);
                failures = 0;
            }
            Ok(Err(cause)) => {
                outcome.failure = Some(cause.to_string());
                failures += 1;
            }
            Err(_) => {
                outcome.failure = Some("the time ran out".to_owned());
                break;
            }
        }
        if failures == MAX_FAILURES {
            break;
        }
    }
    outcome
}

async fn sample(
    node: &Node,
    peer: PeerId,
    kind: Kind,
    kept: &mut Option<Asker>,
) -> io::Result<Duration> {
    let mut start = Instant::now();
    let mut asker = match kept.take() {
        Some(asker) => asker,
        None => node.ask(peer).await?,
    };
    if kind != Kind::Latency {
        start = Instant::now();
    }
    match kind {
        Kind::Latency | Kind::Ping => asker.ping().await?,
        Kind::Throughput(bytes) => asker.zeros(bytes).await?,
    }
    let took = start.elapsed();
    *kept = Some(asker).filter(|_| kind != Kind::Latency);
    Ok(took)
}

/// Only addresses in the peer's own record are dialled, as they would be for a request.
async fn connect(node: &Node, peer: PeerId, end: Instant) -> Result<Path, &'static str> {
    if peer == node.id {
        return Err("that is this node; name another");
    } else if let Some(path) = path_to(&node.status(), peer) {
        return Ok(path);
    } else if node.table().await.row(peer).is_none() {
        return Err("no such peer; see /v1/dnt/table");
    }
    node.command(Command::Dispatching);
    let patience = CONNECT_PATIENCE.min(end - Instant::now());
    let status = node.wait_for(patience, |it| path_to(it, peer).is_some());
    path_to(&*status.await, peer).ok_or("it is listed, but cannot be reached; see this node's log")
}

fn path_to(status: &Status, peer: PeerId) -> Option<Path> {
    status.row(peer)?.path()
}

pub(crate) struct Punched {
    pub(crate) path: Option<Path>,
    pub(crate) attempts: u32,
    /// The last one, unless the path is direct.
    pub(crate) failure: Option<String>,
}

pub(crate) async fn punch(
    node: &Node,
    peer: PeerId,
    most: u32,
    wait: Duration,
    end: Instant,
) -> Punched {
    let is_direct = |status: &Status| path_to(status, peer).is_some_and(Path::is_direct);
    let mut failure = connect(node, peer, end).await.err().map(str::to_owned);
    let is_reached = failure.is_none();
    let ((sender, mut failures), mut attempts) = (mpsc::channel(16), 0);
    while is_reached && attempts < most && Instant::now() < end && !is_direct(&node.status()) {
        attempts += 1;
        node.command(Command::Redial(peer, sender.clone()));
        node.wait_for(wait.min(end - Instant::now()), is_direct)
            .await;
        while let Ok(cause) = failures.try_recv() {
            failure = Some(cause);
        }
    }
    let path = path_to(&node.status(), peer);
    let failure = failure.unwrap_or_else(|| "no direct connection came up in time".to_owned());
    Punched {
        path,
        attempts,
        failure: Some(failure).filter(|_| !path.is_some_and(Path::is_direct)),
    }
}
