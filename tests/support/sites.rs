//! The places where nodes run: a public network, and clusters behind NAT.

use std::process::Command;

use crate::support::network::{Host, Switch};
use crate::support::{Authority, Engine, Node, Process, Proxy, Setup, Worker, nginx};

pub(crate) const HEAD: &str = "203.0.113.10";
pub(crate) const WORKER: &str = "203.0.113.20";
pub(crate) const NAME_SERVER: &str = "203.0.113.53";
pub(crate) const TCP_PORT: u16 = 43905;
pub(crate) const UDP_PORT: u16 = 59820;
pub(crate) const HTTP_PORT: u16 = 8092;
pub(crate) const LOGIN_NODE: &str = "10.0.0.2";

/// As deployed: every interface and the usual ports.
pub(crate) fn deployed(setup: Setup) -> Setup {
    setup
        .flag("bind", "0.0.0.0")
        .flag("port", HTTP_PORT)
        .flag("tcpport", TCP_PORT)
        .flag("udpport", UDP_PORT)
}

pub(crate) fn head_at(address: &str) -> Setup {
    deployed(Setup::head()).flag("public-addr", address)
}

/// Builds a public network, and runs `test` on its host at [`HEAD`].
pub(crate) fn on_the_head_host(test: impl FnOnce(&Switch, &Host) + Send) {
    let public = Switch::new("public");
    let here = public.host(HEAD);
    here.run(|| test(&public, &here));
}

/// Starts a worker for `model`, with its engine, on `host`.
pub(crate) fn worker_on(
    host: &Host,
    model: &str,
    edit: impl FnOnce(Setup) -> Setup + Send,
) -> Worker {
    host.run(|| {
        let engine = Engine::new(model);
        let node = edit(deployed(Setup::worker(engine.port))).start();
        Worker { node, engine }
    })
}

/// Starts a worker for the model `m` on `host` that joins `head`, and waits until that lists it.
pub(crate) fn serving_on(host: &Host, head: &Node) -> Worker {
    let worker = worker_on(host, "m", |setup| setup.joining(head));
    head.wait_for_worker(&worker);
    worker
}

/// A private network whose gateway translates outbound connections and admits no inbound one.
pub(crate) struct Cluster {
    inside: Switch,
    _gateway: Host,
    login_node: Host,
}

impl Cluster {
    /// Its gateway gives each connection a random port, which rules out hole punching.
    pub(crate) fn new(public: &Switch) -> Self {
        Self::with_gateway(public.host("203.0.113.1"), "fully-random")
    }

    /// Its gateway, at `address`, leaves ports as they are.
    pub(crate) fn with_predictable_ports(public: &Switch, address: &str) -> Self {
        Self::with_gateway(public.host(address), "")
    }

    fn with_gateway(gateway: Host, nat_flags: &str) -> Self {
        let inside = Switch::new("cluster");
        inside.plug(&gateway, "10.0.0.1");
        gateway.run(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
        gateway.firewall("", "");
        gateway.nft(&format!(
            "table ip gateway {{
                chain translate {{
                    type nat hook postrouting priority 100
                    oif public masquerade {nat_flags}
                }}
                chain forward {{
                    type filter hook forward priority 0; policy drop
                    iif cluster accept
                    ct state established accept
                }}
            }}"
        ));
        let login_node = inside.host(LOGIN_NODE);
        login_node.ip("route add default via 10.0.0.1");
        Self {
            inside,
            _gateway: gateway,
            login_node,
        }
    }

    /// A host with a way out.
    pub(crate) fn login_node(&self) -> &Host {
        &self.login_node
    }

    /// A host that reaches only this cluster.
    pub(crate) fn compute_node(&self, number: u8) -> Host {
        self.inside.host(&format!("10.0.0.{}", 100 + number))
    }

    /// Starts a relay on the login node. It has the same peer ID every time.
    pub(crate) fn relay(&self, head: &Node) -> Node {
        let setup = deployed(Setup::new("relay"))
            .flag("role", "relay")
            .flag("public-addr", LOGIN_NODE)
            .flag("seed", "the cluster's relay")
            .joining(head);
        self.login_node.run(|| setup.start())
    }

    /// Starts a worker for the model `m` that knows only `relay`, and waits until `head` lists it.
    pub(crate) fn relayed_worker(&self, relay: &Node, head: &Node) -> Worker {
        let worker = worker_on(&self.compute_node(1), "m", |setup| setup.joining(relay));
        head.wait_for_worker(&worker);
        worker
    }
}

/// Serves `records`, which are dnsmasq options, and knows no other name.
pub(crate) fn name_server(host: &Host, records: &[String]) -> Process {
    let mut dnsmasq = Command::new("dnsmasq");
    dnsmasq.args([
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
    ]);
    dnsmasq.arg("--local=/example.org/").args(records);
    let mut process = host.run(|| Process::spawn("dnsmasq", &mut dnsmasq));
    process.wait_for_log("started");
    process
}

/// nginx, ending TLS in front of one of the head's ports, and a name server that knows its name.
pub(crate) struct TlsProxy {
    _nginx: Proxy,
    _dns: Process,
    authority: Authority,
}

impl TlsProxy {
    pub(crate) const DOMAIN: &str = "mesh.example.org";

    pub(crate) fn start(public: &Switch, head_port: u16) -> Self {
        const ADDRESS: &str = "203.0.113.43";
        let record = format!("--host-record={},{ADDRESS}", Self::DOMAIN);
        let authority = Authority::new();
        let dir = authority.path("proxy");
        authority.install(&[Self::DOMAIN], &dir, ["proxy.pem", "proxy.key"]);
        let dir = dir.display();
        let server = format!(
            "listen 443 ssl; ssl_certificate {dir}/proxy.pem; ssl_certificate_key {dir}/proxy.key;
             location / {{
                 proxy_pass http://{HEAD}:{head_port};
                 proxy_http_version 1.1; proxy_set_header Host $host;
                 proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
             }}"
        );
        let host = public.host(ADDRESS);
        Self {
            _nginx: host.run(|| nginx(([127, 0, 0, 1], 443).into(), &server)),
            _dns: name_server(&public.host(NAME_SERVER), &[record]),
            authority,
        }
    }

    pub(crate) fn trusted_by(&self, setup: Setup) -> Setup {
        setup.env("SSL_CERT_FILE", &self.authority.root())
    }
}
