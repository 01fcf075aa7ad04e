//! The mesh under test: two heads and a crowd of workers, and the means to start more nodes.

use std::cell::Cell;
use std::net::Ipv4Addr;

use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::client::{Row, SHORT_PAUSE, TABLE_PAUSE};
use super::crowd::Member;
use super::engine::Engine;
use super::network::Network;
use crate::error::{Context, Result};
use crate::local::{Client, Cores, Process, node_command, until};

/// Served by a standby that never goes, and by every worker of a trial.
pub(super) const SHARED_MODEL: &str = "shared";

pub(super) struct Rig {
    // Before the crowd, so that they do not watch a thousand workers go.
    pub(super) heads: Vec<Head>,
    pub(super) crowd: Vec<Member>,
    pub(super) network: Network,
    crowds_engine: Engine,
    standbys_engine: Engine,
    dir: TempDir,
    started: Cell<usize>,
}

pub(super) struct Head {
    pub(super) process: Process,
    pub(super) client: Client,
    join_addr: String,
}

/// A worker process with an engine of its own.
pub(super) struct Worker {
    pub(super) process: Process,
    pub(super) engine: Engine,
    /// No other worker serves it.
    pub(super) model: String,
}

impl Rig {
    pub(super) async fn start(network: Network) -> Result<Self> {
        let mut rig = Self {
            heads: Vec::new(),
            crowd: Vec::new(),
            crowds_engine: Engine::start(network.host(), &["crowd"])?,
            standbys_engine: Engine::start(network.host(), &[SHARED_MODEL])?,
            network,
            dir: TempDir::with_prefix("otela-bench-").context("cannot make a temporary folder")?,
            started: Cell::new(0),
        };
        for _ in 0..2 {
            rig.heads.push(rig.head().await?);
        }
        Ok(rig)
    }

    /// Returns once the mesh is at rest: each worker has a relay, and every head knows it.
    pub(super) async fn grow_to(&mut self, workers: usize) -> Result<()> {
        while self.crowd.len() < workers {
            let bootstrap = &self.heads[self.crowd.len() % self.heads.len()].join_addr;
            self.crowd
                .push(Member::start(self.crowds_engine.addr, bootstrap).await?);
        }
        let is_settled = |row: &&Row| row.is_serving() && row.relay_peer.is_some();
        self.on_every_head(async |head| {
            until("all workers have joined", TABLE_PAUSE, async || {
                Ok(head.table().await?.iter().filter(is_settled).count() == workers)
            })
            .await
        })
        .await
    }

    pub(super) async fn add_standby(&mut self) -> Result<()> {
        let standby = Member::start(self.standbys_engine.addr, &self.heads[0].join_addr);
        self.crowd.push(standby.await?);
        self.until_routable(SHARED_MODEL).await
    }

    pub(super) async fn until_routable(&self, model: &str) -> Result<()> {
        self.on_every_head(async |head| {
            until("a worker is routable", SHORT_PAUSE, async || {
                Ok(head.complete(model).await)
            })
            .await
        })
        .await
    }

    pub(super) async fn until_unroutable(&self, model: &str) -> Result<()> {
        self.on_every_head(async |head| {
            until("a worker is out of routing", SHORT_PAUSE, async || {
                Ok(!head.routes(model).await?)
            })
            .await
        })
        .await
    }

    pub(super) async fn on_every_head(
        &self,
        wait: impl AsyncFn(Client) -> Result<()>,
    ) -> Result<()> {
        let waits = self.heads.iter().map(|head| wait(head.client));
        try_join_all(waits).await.map(drop)
    }

    pub(super) fn check_alive(&mut self) -> Result<()> {
        self.heads
            .iter_mut()
            .try_for_each(|head| head.process.check_alive())
    }

    pub(super) async fn head(&self) -> Result<Head> {
        let args = [
            "--role=head",
            "--lb-policy=round-robin",
            "--set=shutdown.grace=0s",
        ];
        let mut process = self.node(self.network.host(), &args)?;
        let addr = process.logged("HTTP listening on").await?;
        Ok(Head {
            client: Client(addr.parse().context("cannot read a head's address")?),
            join_addr: process.logged("otela start --bootstrap.addr").await?,
            process,
        })
    }

    /// An engine for the shared model and for a new one, which is returned with it.
    pub(super) fn engine(&self) -> Result<(Engine, String)> {
        let model = format!("only-{}", self.started.get());
        Ok((
            Engine::start(self.network.host(), &[SHARED_MODEL, &model])?,
            model,
        ))
    }

    pub(super) fn worker(
        &self,
        bind: Ipv4Addr,
        (engine, model): (Engine, String),
    ) -> Result<Worker> {
        let host = format!("--service.host={}", engine.addr.ip());
        let port = format!("--service.port={}", engine.addr.port());
        Ok(Worker {
            process: self.node(bind, &["--service.name=llm", &host, &port])?,
            engine,
            model,
        })
    }

    /// It is told of the first head only.
    fn node(&self, bind: Ipv4Addr, args: &[&str]) -> Result<Process> {
        let number = self.started.replace(self.started.get() + 1);
        let home = self.dir.path().join(number.to_string());
        let otela = std::env::current_exe().context("cannot find this program")?;
        let mut command = node_command(&otela, &home, bind);
        command.args(args);
        if let Some(first) = self.heads.first() {
            command.args(["--bootstrap.addr", &first.join_addr]);
        }
        Process::spawn(command, Cores::allowed()?.all(), home.with_extension("log"))
    }
}

/// A node that was only killed would be dialled in vain during the next trial.
pub(super) async fn stop(process: &mut Process) -> Result<()> {
    process.signal(Signal::SIGTERM)?;
    until_ended(process).await
}

/// Any exit status but 0 is an error.
pub(super) async fn until_ended(process: &mut Process) -> Result<()> {
    until("a node has stopped", SHORT_PAUSE, async || {
        process.has_succeeded()
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_node_must_end_with_status_0() {
        let dir = TempDir::new().unwrap();
        for (script, is_clean) in [("exit 0", true), ("exit 3", false), ("kill $$", false)] {
            let mut command = Command::new("sh");
            command.args(["-c", script]);
            let (cores, log) = (Cores::allowed().unwrap(), dir.path().join("log"));
            let mut process = Process::spawn(command, cores.all(), log).unwrap();
            assert_eq!(
                until_ended(&mut process).await.is_ok(),
                is_clean,
                "{script}"
            );
        }
    }
}
