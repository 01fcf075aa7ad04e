//! Starts a contender's processes afresh, on the right cores, in front of a backend.

pub(super) mod callgrind;
mod counters;
mod guards;
mod upstream;

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

pub(super) use counters::Counter;
use tempfile::TempDir;
use upstream::Upstream;
pub(crate) use upstream::{BackendArgs, serve_backend};

use super::OverheadArgs;
use super::plan::{Contender, Focus, POLICIES, Scenario};
use super::planes::{READY_LINE, WORKER_LINE};
use crate::error::{Context, Result};
use crate::local::{Cores, FREE_PORTS, Process, head_addrs, node_command, peer_id, retry, serving};
use crate::peers::{Peer, Product};
use crate::system::free_port;
use crate::tls;
use crate::traffic::{Driver, Front, probe};

pub(super) struct Rig<'a> {
    pub(super) args: &'a OverheadArgs,
    pub(super) driver: Driver,
    pub(super) cores: Cores,
    pub(super) otela: PathBuf,
    pub(super) peers: Vec<Peer>,
}

/// A contender that is ready for load. Dropping it ends its processes.
pub(super) struct Deployment {
    pub(super) front: Front,
    /// The process under test, unless the load goes straight to the backend.
    pub(super) proxy: Option<Process>,
    pub(super) workers: Vec<Process>,
    worker_ids: Vec<String>,
    pub(super) upstream: Upstream,
    pub(super) dir: TempDir,
}

impl Rig<'_> {
    pub(super) fn peer(&self, product: Product) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.product == product)
    }

    pub(super) async fn deploy(
        &self,
        scenario: &Scenario,
        contender: Contender,
    ) -> Result<Deployment> {
        let dir = TempDir::with_prefix("otela-bench-").context("cannot make a temporary folder")?;
        let upstream = if POLICIES.contains(&contender) {
            Upstream::shared(1)?
        } else if contender.is_ours() {
            Upstream::shared(scenario.workers)?
        } else {
            let (is_tls, dir) = (contender.has_tls_upstream(), dir.path().join("upstream"));
            Upstream::apart(scenario.workers, is_tls, self.cores.others(), &dir).await?
        };
        let mut deployment = Deployment {
            front: upstream.addrs[0].into(),
            proxy: None,
            workers: Vec::new(),
            worker_ids: Vec::new(),
            upstream,
            dir,
        };
        deployment.front.is_http2 = contender.serves_http2();
        if contender.serves_https() {
            deployment.front.tls = Some(tls::write_pair(deployment.dir.path(), "localhost")?);
        }
        if let Some(product) = contender.product() {
            let peer = self.peer(product).context("not installed")?;
            let dir = deployment.dir.path();
            deployment.front.addr = free_port()?;
            let Upstream {
                addrs, certificate, ..
            } = &deployment.upstream;
            let (front, certificate) = (&deployment.front, certificate.as_deref());
            let command = peer.command(front, addrs, certificate, &scenario.work, dir)?;
            deployment.proxy = Some(Process::spawn_on(
                command,
                self.cores.proxy(1),
                dir.join("proxy.log"),
            )?);
        } else if POLICIES.contains(&contender) {
            self.start_planes(&mut deployment, scenario.workers, contender)
                .await?;
        } else if contender.is_ours() {
            self.start_mesh(&mut deployment, scenario, contender)
                .await?;
        }
        deployment.wait_until_serving(self.driver).await?;
        if matches!(contender, Contender::OtelaGuarded | Contender::OtelaMetered) {
            guards::check_key_is_needed(self.driver, &deployment.front).await?;
        }
        Ok(deployment)
    }

    async fn start_mesh(
        &self,
        deployment: &mut Deployment,
        scenario: &Scenario,
        contender: Contender,
    ) -> Result<()> {
        let dir = deployment.dir.path();
        let threads = if contender == Contender::OtelaTwoThreads {
            2
        } else {
            1
        };
        let mut settings =
            guards::head_settings(&self.otela, contender, dir, &mut deployment.front)?;
        settings.extend([
            "role=head".to_owned(),
            format!("dataplane.threads={threads}"),
        ]);
        let has_policy = |setting: &String| setting.starts_with("lb-policy=");
        if scenario.is_in_turn() && !self.args.settings.iter().any(has_policy) {
            settings.push("lb-policy=round-robin".to_owned());
        }
        let mut command = self.node(&dir.join("head"), contender, &settings);
        if scenario.focus == Focus::Instructions {
            // Valgrind cannot follow what the kernel does for eBPF.
            command = callgrind::wrap(command.arg("--set=telemetry.ebpf=off"), dir);
        }
        let mut head = Process::spawn_on(command, self.cores.proxy(threads), dir.join("head.log"))?;
        let (addr, join_addr) = head_addrs(&mut head).await?;
        (deployment.front.addr, deployment.proxy) = (addr, Some(head));

        for (index, &engine) in deployment.upstream.addrs.iter().enumerate() {
            let (home, mut settings) = (dir.join(format!("worker{index}")), serving(engine));
            settings.push(format!("bootstrap.addr={join_addr}"));
            let command = self.node(&home, contender, &settings);
            let worker =
                Process::spawn_on(command, self.cores.others(), home.with_extension("log"));
            deployment.workers.push(worker?);
        }
        for worker in &mut deployment.workers {
            deployment.worker_ids.push(peer_id(worker).await?);
        }
        Ok(())
    }

    async fn start_planes(
        &self,
        deployment: &mut Deployment,
        count: usize,
        policy: Contender,
    ) -> Result<()> {
        let spawn = |role: &str, args: &[String], cores| {
            let mut command = Command::new(&self.otela);
            command.args(["bench", "planes", role]).args(args);
            Process::spawn_on(command, cores, deployment.dir.path().join(role))
        };
        let args = [count.to_string(), deployment.upstream.addrs[0].to_string()];
        let mut workers = spawn("workers", &args, self.cores.others())?;
        workers.logged::<usize>(READY_LINE).await?;

        let mut args = vec![policy.to_string()];
        for line in workers.log().lines() {
            if let Some(worker) = line.strip_prefix(WORKER_LINE) {
                let id = worker.split('@').next().map(str::to_owned);
                deployment.worker_ids.extend(id);
                args.push(worker.to_owned());
            }
        }
        let mut head = spawn("head", &args, self.cores.proxy(1))?;
        deployment.front.addr = head.logged(READY_LINE).await?;
        deployment.proxy = Some(head);
        deployment.workers.push(workers);
        Ok(())
    }

    fn node(&self, home: &Path, contender: Contender, own: &[String]) -> Command {
        let baseline = self
            .args
            .baseline
            .as_ref()
            .filter(|_| contender.is_baseline());
        let variant = match contender {
            Contender::OtelaEpoll | Contender::OtelaMetered | Contender::BaselineEpoll => {
                Some("dataplane.driver=epoll")
            }
            Contender::OtelaCacheAware => Some("lb-policy=cache-aware"),
            Contender::OtelaMesh => Some("link.transport=mesh"),
            Contender::OtelaEbpf => Some("telemetry.ebpf=on"),
            Contender::OtelaNoEbpf => Some("telemetry.ebpf=off"),
            _ => None,
        };
        let settings = [
            &self.args.settings,
            variant.map(String::from).as_slice(),
            own,
        ]
        .concat();
        let otela = baseline.unwrap_or(&self.otela);
        node_command(otela, home, Ipv4Addr::LOCALHOST, FREE_PORTS, &settings)
    }
}

impl Deployment {
    /// The I/O driver that our head chose.
    pub(super) fn driver(&self) -> Option<String> {
        self.proxy.as_ref()?.word_logged("I/O driver:")
    }

    /// An error that quotes the log of a process that has died, if one has.
    pub(super) fn check_alive(&mut self) -> Result<()> {
        self.proxy
            .iter_mut()
            .chain(&mut self.workers)
            .chain(&mut self.upstream.processes)
            .try_for_each(Process::check_alive)
    }

    /// Gets one right answer from each worker, which also opens every link.
    async fn wait_until_serving(&mut self, driver: Driver) -> Result<()> {
        let front = self.front.clone();
        for worker in self.worker_ids.clone().into_iter().map(Some).chain([None]) {
            let answers = async || probe(driver, &front, worker.as_deref()).await;
            retry("it serves", || self.check_alive(), answers).await?;
        }
        Ok(())
    }
}
