//! Starts the processes of a run, and strikes them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hyper::body::Bytes;
use nix::sys::signal::Signal;
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

use super::cast::{HEADS, Part, Size, is_limited, is_relayed};
use super::hosts::Hosts;
use super::judge::Offence;
use super::ledger::Ledger;
use super::schedule::{Action, Fault};
use super::{ChaosArgs, Plant};
use crate::error::{Context, Result};
use crate::local::{Client, Process, WITHOUT_KEYS, node_command, peer_id, serving, until};
use crate::net::{LOGIN_NODE, NEAR};

/// On loopback every node publishes this address, where nothing listens, so it reaches only its bootstraps.
const NOWHERE: &str = "127.0.0.2";
/// The mesh listens here. Its connections leave from 127.0.0.1, so a hole punch finds no listener.
const MESH_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);
const POLL: Duration = Duration::from_millis(50);

/// A port that stays ours while its process is down, so that no other program is sent our requests.
struct Port {
    number: u16,
    _bound_but_not_listening: TcpSocket,
}

impl Port {
    fn reserve() -> std::io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        Ok(Self {
            number: socket.local_addr()?.port(),
            _bound_but_not_listening: socket,
        })
    }
}

pub(super) fn access_log(dir: &Path, head: Part) -> PathBuf {
    dir.join(format!("{head}.access.log"))
}

pub(super) struct Stage<'a> {
    args: &'a ChaosArgs,
    /// Without them, everything runs on the machine's loopback.
    hosts: Option<&'a Hosts>,
    dir: &'a Path,
    /// For HTTP and for the mesh.
    ports: BTreeMap<Part, [Port; 2]>,
    ids: BTreeMap<Part, String>,
    /// Those that no fault has in hand. Dropping one kills it, frozen or not.
    running: RefCell<BTreeMap<Part, Process>>,
}

impl<'a> Stage<'a> {
    pub(super) async fn start(
        args: &'a ChaosArgs,
        hosts: Option<&'a Hosts>,
        dir: &'a Path,
    ) -> Result<Self> {
        let mut stage = Self {
            args,
            hosts,
            dir,
            ports: BTreeMap::new(),
            ids: BTreeMap::new(),
            running: RefCell::default(),
        };
        for part in Part::all() {
            let reserve =
                || stage.on_host_of(part, || Port::reserve().context("cannot reserve a port"));
            stage.ports.insert(part, [reserve()?, reserve()?]);
        }
        for part in Part::all() {
            let mut process = stage.spawn(part)?;
            if !matches!(part, Part::Engine(_)) {
                let id = peer_id(&mut process).await.context(part)?;
                stage.ids.insert(part, id);
            }
            stage.running.get_mut().insert(part, process);
        }
        Ok(stage)
    }

    pub(super) fn size(&self) -> Size {
        Size::at(self.args.rate)
    }

    pub(super) fn has_store(&self) -> bool {
        self.args.store.is_some()
    }

    pub(super) fn addr(&self, part: Part) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.ports[&part][0].number).into()
    }

    fn on_host_of<T>(&self, part: Part, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.hosts {
            Some(hosts) => hosts.of(part).run(work),
            None => work(),
        }
    }

    /// Asks a process from its own host.
    pub(super) async fn get(&self, part: Part, path: &str) -> Result<Bytes> {
        let client = Client(self.addr(part));
        match self.hosts {
            Some(hosts) => client.get_on(hosts.of(part), path).await,
            None => client.get(path).await,
        }
    }

    pub(super) fn peer_id(&self, node: Part) -> &str {
        &self.ids[&node]
    }

    pub(super) fn inspect<T>(&self, part: Part, read: fn(&Process) -> Result<T>) -> Result<T> {
        let running = self.running.borrow();
        read(running.get(&part).context("it is not running")?)
    }

    fn log(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{part}.log"))
    }

    pub(super) fn logged(&self, part: Part) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log(part)).unwrap_or_default()).into_owned()
    }

    fn spawn(&self, part: Part) -> Result<Process> {
        // The file may be replaced during a long run.
        let otela = Path::new("/proc/self/exe");
        let [http, mesh] = self.ports[&part].each_ref().map(|port| port.number);
        let mut command;
        if let Part::Engine(worker) = part {
            command = Command::new(otela);
            command.args([
                "bench",
                "chaos-engine",
                &format!("--port={http}"),
                &format!("--worker={worker}"),
                &format!("--slots={}", self.size().slots),
            ]);
            command.args(
                self.args
                    .plant
                    .contains(&Plant::Replies)
                    .then_some("--spoil"),
            );
        } else {
            let home = self.dir.join(part.to_string());
            let bind = self.hosts.map_or(MESH_HOST, |_| Ipv4Addr::UNSPECIFIED);
            let settings = [self.settings(part), self.args.set.clone()].concat();
            command = node_command(otela, &home, bind, [http, mesh, 0], &settings);
            if let (Part::Head(_), Some(url)) = (part, &self.args.store) {
                command.env("OF_STORE_URL", url);
            }
        }
        command.arg0("otela");
        self.on_host_of(part, || Process::spawn(command, self.log(part)))
    }

    /// Where others join a head or the relay.
    fn mesh_host(&self, hub: Part) -> Ipv4Addr {
        match (self.hosts, hub) {
            (None, _) => MESH_HOST,
            (Some(_), Part::Relay) => LOGIN_NODE,
            (Some(_), _) => NEAR,
        }
    }

    fn settings(&self, node: Part) -> Vec<String> {
        let mut settings = vec![
            format!("dataplane.driver={}", self.args.driver),
            // So that a node at rest has no link, whatever it had before.
            "link.idle_timeout=5s".to_owned(),
        ];
        if self.hosts.is_none() {
            settings.extend([
                format!("public-addr={NOWHERE}"),
                "http_bind=127.0.0.1".to_owned(),
            ]);
        } else if matches!(node, Part::Head(_) | Part::Relay) {
            settings.push(format!("public-addr={}", self.mesh_host(node)));
        }
        let mut bootstraps: Vec<_> = (0..HEADS).map(Part::Head).collect();
        match node {
            Part::Head(n) => {
                bootstraps.truncate(n);
                let access_log = access_log(self.dir, node);
                settings.extend([
                    "role=head".to_owned(),
                    "dataplane.threads=2".to_owned(),
                    format!("routing.resume={}", self.args.resume),
                    format!("link.transport={}", if n == 0 { "auto" } else { "mesh" }),
                    format!("observability.access_log={}", access_log.display()),
                ]);
                settings.extend((!self.has_store()).then(|| WITHOUT_KEYS.to_owned()));
            }
            Part::Relay => settings.push("role=relay".to_owned()),
            Part::Worker(n) | Part::Engine(n) => {
                let slots = if is_limited(n) { self.size().slots } else { 0 };
                settings.extend(serving(self.addr(Part::Engine(n))));
                settings.push(format!("service.max_concurrency={slots}"));
                if is_relayed(n) {
                    bootstraps = vec![Part::Relay];
                    settings.push("reachability=private".to_owned());
                }
            }
        }
        let join_addr = |hub: &Part| {
            format!(
                "/ip4/{}/tcp/{}/p2p/{}",
                self.mesh_host(*hub),
                self.ports[hub][1].number,
                self.ids[hub]
            )
        };
        let bootstraps: Vec<_> = bootstraps.iter().map(join_addr).collect();
        settings.push(format!("bootstrap.addr={}", bootstraps.join(",")));
        settings
    }

    /// An error if a process has ended that no fault ended.
    pub(super) fn check_alive(&self) -> Result<()> {
        let mut running = self.running.borrow_mut();
        running
            .iter_mut()
            .try_for_each(|(part, process)| process.check_alive().context(part))
    }

    /// Returns when the process, or its successor, answers again.
    pub(super) async fn strike(&self, fault: Fault, ledger: &Ledger) -> Result<()> {
        let Fault {
            part,
            action,
            pause,
            ..
        } = fault;
        let taken = self.running.borrow_mut().remove(&part);
        let mut process = taken.context(format_args!("{part} was struck twice at once"))?;
        process.check_alive().context(part)?;
        let signal = |signal| process.signal(signal).context(part);
        let since = ledger.now();
        ledger.begin_outage(part, action);
        if action == Action::Freeze {
            signal(Signal::SIGSTOP)?;
            sleep(pause).await;
            signal(Signal::SIGCONT)?;
        } else {
            if action == Action::Drain {
                signal(Signal::SIGTERM)?;
                let ended = until("it has drained", POLL, async || process.has_succeeded());
                match timeout(self.args.patience, ended).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => {
                        ledger.accuse(Offence::Crash, since, &format!("{part}: {error}"))
                    }
                    Err(_) => ledger.accuse(
                        Offence::Hang,
                        since,
                        &format!("{part} never finished draining"),
                    ),
                }
            }
            drop(process);
            sleep(pause).await;
            process = self.spawn(part)?;
        }
        self.running.borrow_mut().insert(part, process);
        let path = match part {
            Part::Head(_) => "/v1/ready",
            Part::Engine(_) => "/health",
            // `/v1/health` is answered before the mesh has been started.
            Part::Relay | Part::Worker(_) => "/v1/self",
        };
        let answers = async || Ok(self.get(part, path).await.is_ok());
        until(&format!("{part} answers again"), POLL, answers).await?;
        ledger.end_outage(part);
        Ok(())
    }
}
