//! The mesh under test: two heads and crowds of workers, and the means to start more nodes.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::process::Command;
use std::time::Duration;

use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use otela_controlplane::api::Record;
use tempfile::TempDir;

use super::client::{SHORT_PAUSE, TABLE_PAUSE};
use super::crowd::{CROWD_SIZE, READY_LINE, SECRET_VARIABLE};
use super::engine::Engine;
use super::network::Network;
use crate::error::{Context, Result};
use crate::local::{
    Client, FREE_PORTS, MESH_SECRET, Process, head_addrs, node_command, serving, until,
};
use crate::system::this_program;

/// Served by a standby that never goes, and by every worker of a trial.
pub(super) const SHARED_MODEL: &str = "shared";

pub(super) struct Rig {
    // Before the crowds, so that they do not watch a thousand workers go.
    pub(super) heads: Vec<Head>,
    crowds: Vec<Process>,
    /// Those of the crowds, and the standby.
    pub(super) workers: usize,
    pub(super) network: Network,
    crowds_engine: Engine,
    standby: Option<Worker>,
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
            crowds: Vec::new(),
            workers: 0,
            crowds_engine: network.among_crowds(|host| Engine::start(host, &["crowd"]))?,
            standby: None,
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
        while self.workers < workers {
            let size = CROWD_SIZE.min(workers - self.workers);
            self.add_crowd(size).await?;
        }
        let is_settled = |row: &&Record| row.is_serving() && row.relay_peer.is_some();
        self.on_every_head(async |head| {
            until("all workers have joined", self.table_pause(), async || {
                Ok(head.table().await?.iter().filter(is_settled).count() == workers)
            })
            .await
        })
        .await
    }

    pub(super) async fn add_standby(&mut self) -> Result<()> {
        self.standby = Some(self.worker(self.network.host(), self.engine()?)?);
        self.workers += 1;
        self.until_routable(SHARED_MODEL).await
    }

    async fn add_crowd(&mut self, size: usize) -> Result<()> {
        let engine = self.crowds_engine.addr;
        let mut command = Command::new(this_program()?);
        command.args(["bench", "crowd", &size.to_string(), &engine.to_string()]);
        command.args(self.heads.iter().map(|head| &head.join_addr));
        command.env(SECRET_VARIABLE, &*MESH_SECRET);
        let log = self.dir.path().join(format!("crowd-{}.log", self.workers));
        let spawn = |_| Process::spawn(command, log);
        let mut crowd = self.network.among_crowds(spawn)?;
        crowd.logged::<usize>(READY_LINE).await?;
        self.crowds.push(crowd);
        self.workers += size;
        Ok(())
    }

    /// Serving its table costs a head time in proportion to its size.
    pub(super) fn table_pause(&self) -> Duration {
        TABLE_PAUSE.mul_f64((self.workers as f64 / 1000.0).max(1.0))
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
        let heads = self.heads.iter_mut().map(|head| &mut head.process);
        (heads.chain(&mut self.crowds)).try_for_each(Process::check_alive)
    }

    pub(super) async fn head(&self) -> Result<Head> {
        let settings = ["role=head", "lb-policy=round-robin", "shutdown.grace=0s"];
        let mut process = self.node(self.network.host(), settings.map(String::from).into())?;
        let (addr, join_addr) = head_addrs(&mut process).await?;
        Ok(Head {
            client: Client(addr),
            join_addr,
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
        Ok(Worker {
            process: self.node(bind, serving(engine.addr))?,
            engine,
            model,
        })
    }

    /// It is told of the first head only.
    fn node(&self, bind: Ipv4Addr, mut settings: Vec<String>) -> Result<Process> {
        let number = self.started.replace(self.started.get() + 1);
        let home = self.dir.path().join(number.to_string());
        if let Some(first) = self.heads.first() {
            settings.push(format!("bootstrap.addr={}", first.join_addr));
        }
        let command = node_command(&this_program()?, &home, bind, FREE_PORTS, &settings);
        Process::spawn(command, home.with_extension("log"))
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
    use super::*;

    #[tokio::test]
    async fn a_node_must_end_with_status_0() {
        let dir = TempDir::new().unwrap();
        for (script, is_clean) in [("exit 0", true), ("exit 3", false), ("kill $$", false)] {
            let mut command = Command::new("sh");
            command.args(["-c", script]);
            let mut process = Process::spawn(command, dir.path().join("log")).unwrap();
            assert_eq!(
                until_ended(&mut process).await.is_ok(),
                is_clean,
                "{script}"
            );
        }
    }
}
