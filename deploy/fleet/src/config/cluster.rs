//! A cluster file.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde::Serialize;

use super::preset::SLURM_NAME;
use super::security::Security;
use super::{Container, Preset, Runtime, local_path};
use crate::error::{Error, Result};
use crate::shell::RemoteText;
use crate::yaml::kinds::{self, DURATION, Kind, PORT, REMOTE_PATH, SEED, SSH_HOST, SWITCH, TEXT};
use crate::yaml::{Document, Field};

pub(super) type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug)]
pub(crate) struct Cluster {
    /// The file's name without its extension, by which commands and jobs refer to the cluster.
    pub(crate) name: String,
    /// The `name` inside the file.
    pub(crate) title: String,
    /// The one login node that runs the relay and holds the lock.
    pub(crate) host: String,
    pub(crate) any_host: String,
    pub(crate) arch: Arch,
    pub(crate) local_binary: PathBuf,
    pub(crate) remote_binary: RemoteText,
    /// Whom the relay dials, or the workers if there is none.
    pub(crate) bootstraps: Vec<String>,
    pub(crate) relay: Option<ManagedRelay>,
    pub(crate) worker: Worker,
    pub(crate) modules: Vec<String>,
    pub(crate) container: Container,
    pub(crate) proxy: Option<Proxy>,
    pub(crate) require_signed_binary: bool,
    pub(crate) presets: Vec<Preset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Arch {
    Amd64,
    Arm64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct ManagedRelay {
    pub(crate) seed: String,
    /// What the operator believes the seed gives.
    #[serde(skip)]
    pub(crate) peer_id: Option<String>,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tcp_port: u16,
    pub(crate) udp_port: u16,
    pub(crate) home: Option<RemoteText>,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Worker {
    pub(crate) port: u16,
    pub(crate) service_port: u16,
    pub(crate) health_path: String,
    pub(crate) startup_timeout: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Proxy {
    pub(crate) ssh_key: RemoteText,
    pub(crate) target: String,
    pub(crate) port: u16,
    #[serde(skip)]
    skip_partitions: Vec<String>,
}

const KEYS: &[&str] = &[
    "name",
    "ssh",
    "arch",
    "binary",
    "relay",
    "worker",
    "modules",
    "container",
    "proxychains",
    "security",
    "solana",
    "presets",
];

const ARCH: Kind<Arch> = Kind {
    expected: "amd64 or arm64",
    parse: Arch::parse,
};

const ADDRESS: Kind<String> = Kind {
    expected: "the login node's IP address or DNS name, as compute nodes reach it",
    parse: |text| kinds::word(text, ".-:"),
};

const BOOTSTRAP: Kind<String> = Kind {
    expected: "a head's multiaddr (/ip4/.../p2p/...), or an http(s):// or dnsaddr:// source",
    parse: |text| {
        let text = kinds::one_line(text)?;
        let starts = ["/", "http://", "https://", "dnsaddr://"];
        (starts.iter().any(|start| text.starts_with(start))).then(|| text.to_owned())
    },
};

const PARTITION: Kind<String> = Kind {
    expected: "a preset's partition, or several as [one, another]",
    parse: SLURM_NAME.parse,
};

const HEALTH_PATH: Kind<String> = Kind {
    expected: "a URL path, such as /health",
    parse: |text| {
        let path = kinds::word(text, "/._-?=&%")?;
        Some(format!("/{}", path.trim_start_matches('/')))
    },
};

/// Judges one setting as a node would: why it would not start, or why it would ignore it.
pub type NodeSettingCheck =
    fn(&str, &serde_json::Value) -> std::result::Result<Option<String>, String>;

/// The node's settings belong to the binary, which lends its reader at start-up.
pub(crate) static NODE_SETTING_CHECK: OnceLock<NodeSettingCheck> = OnceLock::new();

/// Node settings that each job or relay gets from us.
const OUR_SETTINGS: &[&str] = &[
    "seed",
    "port",
    "tcpport",
    "udpport",
    "role",
    "subprocess",
    "bootstrap.sources",
    "security.admin_token",
    "security.allow_anonymous",
];
/// Those that only a job gets.
const JOB_SETTINGS: &[&str] = &[
    "service.name",
    "service.host",
    "service.port",
    "service.health_path",
    "shutdown.drain_timeout",
];

impl Cluster {
    pub(crate) fn read(document: &Document) -> Result<Self> {
        let stem = document.path().file_stem().unwrap_or_default();
        let name = kinds::NAME
            .argument(&stem.to_string_lossy())
            .map_err(|remedy| {
                let path = document.path().display();
                Error::Usage(format!("{path}: rename this file: before .yaml, {remedy}"))
            })?;
        let root = document.root().with_keys(KEYS)?;
        let title = root.get("name").required(&TEXT)?;
        let ssh = root.get("ssh").with_keys(&["host", "host_any"])?;
        let host = ssh.get("host").required(&SSH_HOST)?;
        let binary = root.get("binary");
        let binary = binary.with_keys(&["local_path", "remote_path"])?;
        let local_binary = local_path(&binary.get("local_path").required(&TEXT)?);
        let security = Security::read(root.get("security"), document.path())?;
        let modules = root.get("modules").list(&TEXT)?;
        let container = Container::read(root.get("container"))?;
        Ok(Self {
            name,
            title,
            any_host: (ssh.get("host_any").optional(&SSH_HOST)?).unwrap_or_else(|| host.clone()),
            host,
            arch: root.get("arch").required(&ARCH)?,
            local_binary: beside_if_absent(local_binary, document.path()),
            remote_binary: binary.get("remote_path").required(&REMOTE_PATH)?,
            relay: ManagedRelay::read(root.get("relay"), &security)?,
            bootstraps: bootstraps(&root.get("relay").get("bootstrap"))?,
            worker: Worker::read(root.get("worker"), &security)?,
            modules: (modules.iter().flat_map(|line| line.split_whitespace()))
                .map(|module| module.trim_end_matches(','))
                .map(str::to_owned)
                .collect(),
            proxy: Proxy::read(root.get("proxychains"), &container.runtime)?,
            container,
            require_signed_binary: security.require_signed_binary,
            presets: Preset::read_all(&root.get("presets"))?,
        })
    }

    /// The error lists the presets that there are.
    pub(crate) fn preset(&self, name: &str) -> std::result::Result<&Preset, String> {
        let found = self.presets.iter().find(|preset| preset.name == name);
        found.ok_or_else(|| {
            let (cluster, known) = (&self.name, self.preset_names());
            format!("{cluster} has no preset {name:?}; use one of {known}")
        })
    }

    pub(crate) fn preset_names(&self) -> String {
        let names: Vec<_> = self.presets.iter().map(|p| p.name.as_str()).collect();
        names.join(", ")
    }

    pub(crate) fn proxy_for(&self, preset: &Preset) -> Option<&Proxy> {
        let skips = |proxy: &Proxy| {
            (preset.partition.as_ref()).is_some_and(|name| proxy.skip_partitions.contains(name))
        };
        self.proxy.as_ref().filter(|proxy| !skips(proxy))
    }
}

/// A relative path starts at the working directory or, if nothing is there, beside the file.
pub(super) fn beside_if_absent(path: PathBuf, file: &Path) -> PathBuf {
    let beside = file.with_file_name(&path);
    if !path.exists() && beside.exists() {
        beside
    } else {
        path
    }
}

fn bootstraps(field: &Field) -> Result<Vec<String>> {
    let sources = field.list(&BOOTSTRAP)?;
    if sources.is_empty() {
        field.warn("is empty, so this cluster's workers will find no head; add a head's multiaddr");
    }
    Ok(sources)
}

fn settings(field: &Field, security: &Security, also_ours: &[&str]) -> Result<Settings> {
    let is_ours = |key: &str| {
        OUR_SETTINGS.contains(&key)
            || also_ours.contains(&key)
            || security.settings.contains_key(key)
    };
    let setting = |(key, value): (&str, Field)| {
        refuse_ours(key, &value, &is_ours)?;
        let json = value.to_json()?;
        match NODE_SETTING_CHECK.get().map(|check| check(key, &json)) {
            Some(Err(problem)) => {
                return Err(value.error(format!("would stop the node: {problem}")));
            }
            Some(Ok(Some(remark))) => value.warn(format!("would be ignored by the node: {remark}")),
            _ => {}
        }
        Ok((key.to_owned(), json))
    };
    let shared = security.settings.clone().into_iter().map(Ok);
    let own = field.entries()?.into_iter().map(setting);
    own.chain(shared).collect()
}

fn refuse_ours(key: &str, value: &Field, is_ours: &impl Fn(&str) -> bool) -> Result<()> {
    if is_ours(key) {
        return Err(value.error("is set by otela-fleet; remove it"));
    }
    if value.is_map() {
        for (inner, value) in value.entries()? {
            refuse_ours(&format!("{key}.{inner}"), &value, is_ours)?;
        }
    }
    Ok(())
}

impl Arch {
    /// Also reads what `uname -m` prints.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.trim().to_lowercase().as_str() {
            "amd64" | "x86_64" => Some(Self::Amd64),
            "arm64" | "aarch64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

impl ManagedRelay {
    fn read(relay: Field, security: &Security) -> Result<Option<Self>> {
        let relay = relay.with_keys(&[
            "seed",
            "peer_id",
            "host_ip",
            "port",
            "tcp_port",
            "udp_port",
            "home_override",
            "bootstrap",
            "skip",
            "settings",
        ])?;
        if !relay.is_written() {
            let remedy = "is missing; describe the relay, or give it `skip: true` and `bootstrap`";
            return Err(relay.error(remedy));
        }
        if relay.get("skip").optional(&SWITCH)? == Some(true) {
            return Ok(None);
        }
        let (port, tcp_port) = (relay.get("port").required(&PORT)?, relay.get("tcp_port"));
        if tcp_port.required(&PORT)? == port {
            return Err(tcp_port.error("is the same as `relay.port`; choose another"));
        }
        Ok(Some(Self {
            seed: relay.get("seed").required(&SEED)?,
            peer_id: relay.get("peer_id").optional(&TEXT)?,
            host: relay.get("host_ip").required(&ADDRESS)?,
            port,
            tcp_port: tcp_port.required(&PORT)?,
            udp_port: relay.get("udp_port").required(&PORT)?,
            home: relay.get("home_override").optional(&REMOTE_PATH)?,
            settings: settings(&relay.get("settings"), security, &[])?,
        }))
    }

    /// Where workers dial it.
    pub(crate) fn multiaddr(&self, peer_id: &str) -> String {
        let family = match self.host.parse() {
            Ok(IpAddr::V4(_)) => "ip4",
            Ok(IpAddr::V6(_)) => "ip6",
            Err(_) => "dns",
        };
        let Self { host, tcp_port, .. } = self;
        format!("/{family}/{host}/tcp/{tcp_port}/p2p/{peer_id}")
    }
}

impl Worker {
    fn read(worker: Field, security: &Security) -> Result<Self> {
        // `seed` is accepted and unused: replicas that shared it would share one identity.
        let worker = worker.with_keys(&[
            "seed",
            "port",
            "service_port",
            "health_path",
            "startup_timeout",
            "drain_timeout",
            "settings",
        ])?;
        let duration = |key, minutes| {
            let given = worker.get(key).optional(&DURATION)?;
            Ok::<_, Error>(given.unwrap_or(Duration::from_mins(minutes)))
        };
        let health_path = worker.get("health_path").optional(&HEALTH_PATH)?;
        Ok(Self {
            port: worker.get("port").required(&PORT)?,
            service_port: worker.get("service_port").required(&PORT)?,
            health_path: health_path.unwrap_or_else(|| "/health".into()),
            startup_timeout: duration("startup_timeout", 60)?,
            drain_timeout: duration("drain_timeout", 5)?,
            settings: settings(&worker.get("settings"), security, JOB_SETTINGS)?,
        })
    }
}

impl Proxy {
    fn read(proxy: Field, runtime: &Runtime) -> Result<Option<Self>> {
        let proxy = proxy.with_keys(&[
            "enabled",
            "ssh_key",
            "proxy_target",
            "socks_port",
            "skip_partitions",
        ])?;
        if proxy.get("enabled").optional(&SWITCH)? != Some(true) {
            return Ok(None);
        }
        if matches!(runtime, Runtime::Enroot { .. }) {
            proxy.warn("is ignored with enroot");
            return Ok(None);
        }
        Ok(Some(Self {
            ssh_key: proxy.get("ssh_key").required(&REMOTE_PATH)?,
            target: proxy.get("proxy_target").required(&SSH_HOST)?,
            port: proxy.get("socks_port").optional(&PORT)?.unwrap_or(1080),
            skip_partitions: proxy.get("skip_partitions").list(&PARTITION)?,
        }))
    }
}
