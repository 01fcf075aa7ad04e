//! A cluster file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use otela_common::expand_tilde;

use super::node_settings::{JOB_SETTINGS, Settings, is_open, lookup, settings};
use super::preset::SLURM_NAME;
use super::relay::ManagedRelay;
use super::security::Security;
use super::{Container, Preset, Runtime};
use crate::error::{Error, Result};
use crate::secrets::{MESH_SECRET, Secrets};
use crate::shell::RemoteText;
use crate::yaml::kinds::{self, DURATION, Kind, PORT, REMOTE_PATH, SSH_HOST, SWITCH, TEXT};
use crate::yaml::{Document, Field};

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
    /// The certificates, as PEM, by which its nodes know a head's HTTPS.
    pub(crate) authority: Option<String>,
    pub(crate) presets: Vec<Preset>,
    no_mesh_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Arch {
    Amd64,
    Arm64,
}

#[derive(Clone, Debug)]
pub(crate) struct Worker {
    pub(crate) port: u16,
    pub(crate) service_port: u16,
    pub(crate) health_path: String,
    pub(crate) startup_timeout: Duration,
    pub(crate) drain_timeout: Duration,
    /// Whether the engine goes without the job's key, and its command runs exactly as written.
    pub(crate) is_unguarded: bool,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug)]
pub(crate) struct Proxy {
    pub(crate) ssh_key: RemoteText,
    pub(crate) target: String,
    pub(crate) port: u16,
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
    "mesh",
    "security",
    "solana",
    "presets",
];

const ARCH: Kind<Arch> = Kind {
    expected: "amd64 or arm64",
    parse: Arch::parse,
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

impl Cluster {
    /// The file, with the operator's own mesh secret for each node to which it gives none.
    pub(crate) fn open(document: &Document) -> Result<Self> {
        let mut cluster = Self::read(document)?;
        if cluster.no_mesh_secret.is_none() {
            cluster.adopt(&Secrets::default());
        }
        Ok(cluster)
    }

    pub(super) fn read(document: &Document) -> Result<Self> {
        let stem = document.path().file_stem().unwrap_or_default();
        let name = kinds::NAME
            .argument(&stem.to_string_lossy())
            .map_err(|remedy| {
                let path = document.path().display();
                Error::Usage(format!("{path}: rename this file: before .yaml, {remedy}"))
            })?;
        document.refuse_empty()?;
        let root = document.root().with_keys(KEYS)?;
        let title = root.get("name").required(&TEXT)?;
        let ssh = root.get("ssh").with_keys(&["host", "host_any"])?;
        let host = ssh.get("host").required(&SSH_HOST)?;
        let binary = root.get("binary");
        let binary = binary.with_keys(&["local_path", "remote_path"])?;
        let local_binary = expand_tilde(&binary.get("local_path").required(&TEXT)?);
        let security = Security::read(&root, document.path())?;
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
            authority: security.authority,
            no_mesh_secret: security.no_mesh_secret,
        })
    }

    fn adopt(&mut self, own: &Secrets) {
        let relay = self.relay.as_mut().map(|relay| &mut relay.settings);
        for settings in relay.into_iter().chain([&mut self.worker.settings]) {
            let has = |key| lookup(settings, key).is_some();
            if has("mesh.secret") || has("mesh.secret_file") {
                continue;
            }
            match own.mesh() {
                Ok(Some(secrets)) => drop(settings.insert("mesh.secret".into(), secrets.into())),
                Ok(None) if is_open(settings) => {}
                Ok(None) => {
                    self.no_mesh_secret = Some(format!(
                        "there is no mesh secret. Copy mesh-secret from a head's config folder to \
                         {}, or set {}. For a mesh that admits anyone, write `mesh: {{open: true}}` \
                         in the cluster file",
                        own.path(MESH_SECRET.file).display(),
                        MESH_SECRET.variable
                    ));
                }
                Err(error) => self.no_mesh_secret = Some(error.to_string()),
            }
        }
    }

    pub(crate) fn second_relay(&self) -> Option<ManagedRelay> {
        self.relay.as_ref()?.second()
    }

    /// Whether its workers admit nodes that lack the mesh secret.
    pub(crate) fn is_open(&self) -> bool {
        is_open(&self.worker.settings)
    }

    /// Whether its nodes can be started. Looking at them and stopping them needs no secret.
    pub(crate) fn check_mesh_secret(&self) -> Result<()> {
        match &self.no_mesh_secret {
            None => Ok(()),
            Some(cause) => Err(Error::Usage(format!("{}: {cause}", self.name))),
        }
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
            "guard_engine",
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
            is_unguarded: worker.get("guard_engine").optional(&SWITCH)? == Some(false),
            settings: settings(&worker.get("settings"), security, JOB_SETTINGS)?,
        })
    }

    /// Whether each job makes a key for its engine. It does not if the operator has chosen one.
    pub(crate) fn makes_key(&self) -> bool {
        !self.is_unguarded && lookup(&self.settings, "service.api_key").is_none()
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
