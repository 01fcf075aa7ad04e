//! Hosts and switches made of network namespaces.

use std::io::Read;
use std::process::Command;
use std::thread;

use otela_bench::Namespace;
use socket2::{Domain, Protocol, Socket, Type};
use tempfile::NamedTempFile;

use crate::support::Process;

pub(crate) struct Host {
    namespace: Namespace,
    resolv_conf: NamedTempFile,
}

impl Host {
    /// A host with only its loopback interface.
    pub(crate) fn new() -> Self {
        let host = Self {
            namespace: Namespace::new().unwrap(),
            resolv_conf: NamedTempFile::new().unwrap(),
        };
        host.use_name_server("127.0.0.1");
        host
    }

    /// Runs `work` on this host. The sockets, threads and processes that it makes stay there.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let visit = || {
            self.namespace.enter_with_own_mounts().unwrap();
            Process::run(Command::new("mount").args(["--make-rprivate", "/"]));
            let resolv_conf = self.resolv_conf.path();
            let mut mount = Command::new("mount");
            Process::run(mount.arg("--bind").arg(resolv_conf).arg("/etc/resolv.conf"));
            work()
        };
        // The thread keeps its mounts for good, so it has to be a new one.
        thread::scope(|scope| scope.spawn(visit).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    pub(crate) fn use_name_server(&self, address: &str) {
        std::fs::write(self.resolv_conf.path(), format!("nameserver {address}\n")).unwrap();
    }

    pub(crate) fn ip(&self, args: &str) {
        self.namespace.ip(args).unwrap();
    }

    pub(crate) fn nft(&self, script: &str) -> String {
        self.command("nft", &[script])
    }

    /// Lets through only loopback traffic and what the rules accept. The rest is silently dropped.
    pub(crate) fn firewall(&self, inbound: &str, outbound: &str) {
        self.nft(&format!(
            "table inet firewall {{
                chain inbound {{
                    type filter hook input priority 0; policy drop
                    iif lo accept
                    ct state established accept
                    {inbound}
                }}
                chain outbound {{
                    type filter hook output priority 0; policy drop
                    oif lo accept
                    ct state established accept
                    {outbound}
                }}
            }}"
        ));
    }

    /// Applies `rule` to arriving packets, until [`Host::heal`].
    pub(crate) fn disturb(&self, rule: &str) {
        self.nft(&format!(
            "table inet fault {{
                chain inbound {{ type filter hook input priority -1; iif lo accept; {rule}; }}
                chain outbound {{ type filter hook output priority -1; }}
            }}"
        ));
    }

    /// Drops every packet to and from other hosts, until [`Host::heal`].
    pub(crate) fn partition(&self) {
        self.disturb("drop");
        self.nft("add rule inet fault outbound oif != lo drop");
    }

    pub(crate) fn heal(&self) {
        self.nft("delete table inet fault");
    }

    /// Whether a TCP socket in `state`, as `ss` names it, has `port` at either end.
    pub(crate) fn has_tcp_socket(&self, state: &str, port: u16) -> bool {
        let filter = format!("( sport = {port} or dport = {port} ) and not dst 127.0.0.1");
        !self
            .command("ss", &["-Htn", "state", state, &filter])
            .is_empty()
    }

    fn command(&self, program: &str, args: &[&str]) -> String {
        let run = || Ok(Process::run(Command::new(program).args(args)));
        self.namespace.run(run).unwrap()
    }
}

/// An Ethernet switch.
pub(crate) struct Switch {
    name: &'static str,
    inside: Host,
}

impl Switch {
    /// Hosts that are plugged in get an interface called `name`.
    pub(crate) fn new(name: &'static str) -> Self {
        let inside = Host::new();
        inside.ip("link add name bridge0 up type bridge");
        Self { name, inside }
    }

    /// Connects `host`, and gives it `address` in a /24 or a /64.
    pub(crate) fn plug(&self, host: &Host, address: &str) {
        let (name, namespace) = (self.name, host.namespace.name());
        self.inside.ip(&format!(
            "link add up master bridge0 type veth peer name {name} netns {namespace}"
        ));
        let prefix = if address.contains(':') {
            "64 nodad"
        } else {
            "24"
        };
        host.ip(&format!("address add {address}/{prefix} dev {name}"));
        host.ip(&format!("link set {name} up"));
    }

    pub(crate) fn host(&self, address: &str) -> Host {
        let host = Host::new();
        self.plug(&host, address);
        host
    }

    pub(crate) fn tap(&self) -> Tap {
        let every_frame = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let open = || Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(every_frame));
        Tap(self.inside.run(open).unwrap())
    }
}

/// A copy of the frames that cross a switch.
pub(crate) struct Tap(Socket);

impl Tap {
    /// Whether a frame since the last call held `text`.
    pub(crate) fn has_seen(&self, text: &str) -> bool {
        let (mut frame, mut seen) = (vec![0; 1 << 17], false);
        while let Ok(len) = (&self.0).read(&mut frame) {
            seen |= String::from_utf8_lossy(&frame[..len]).contains(text);
        }
        seen
    }
}
