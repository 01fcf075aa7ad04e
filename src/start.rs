//! `otela start`: the life of a node's process.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use otela_common::Keypair;
use otela_controlplane::Ingest;
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use crate::home::Home;
use crate::node::{Node, Secrets};
use crate::runtime::block_on;
use crate::security::admin_token;
use crate::settings::{Component, Flags, Loaded, Settings, Text};
use crate::signals::StopSignals;
use crate::subprocess::Subprocess;
use crate::{identity, job_end, logging, security};

/// How long the last line of start-up waits for the first dials.
const JOIN_PATIENCE: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Each of these settings is also a key of cfg.yaml and a variable: --service.port is OF_SERVICE_PORT.
`otela init` writes a cfg.yaml that describes every key, also those without a flag.

Examples:
  A head, which logs the ADDRESS that workers join at:
    otela start --public-addr 203.0.113.10
  A worker beside an engine on port 8000:
    otela start --bootstrap.addr ADDRESS --service.name llm --service.port 8000
  A relay on a cluster's login node:
    otela start --role relay --public-addr 10.0.0.2 --bootstrap.addr ADDRESS";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    flags: Flags<true>,
    /// Check the settings, print those that were given and where, and exit
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    Check,
    /// A user's own endpoint. Its key lasts for one run, so that several can run at once.
    Connect,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let purpose = if args.check {
        Purpose::Check
    } else {
        Purpose::Serve
    };
    run_for(purpose, home, args.flags.0)
}

pub(crate) fn run_for(purpose: Purpose, home: &Home, flags: Vec<Text>) -> Result<()> {
    let mut loaded = home.load(flags)?;
    let settings = &loaded.settings;
    let level = match settings.debug {
        true => settings.log_level.max(LevelFilter::DEBUG),
        false => settings.log_level,
    };
    logging::init(level, settings.production_logging);
    log_remarks(&loaded);
    if let Some(refusal) = loaded.refusal.take() {
        return Err(refusal.into());
    }
    let security = security::load(settings, home)?;
    let clients = security::clients::load(&loaded, home, &security)?;
    if purpose == Purpose::Check {
        if let (None, Ok(path)) = (identity::seeded_key(settings), home.key_file()) {
            identity::stored_key(&path)?;
        }
        let mut lines = loaded.shown.iter();
        return Ok(lines.try_for_each(|line| writeln!(io::stdout(), "{line}"))?);
    }
    if purpose == Purpose::Serve && settings.component == Component::Ingress {
        return block_on(async {
            let mut signals = StopSignals::catch()?;
            let _ingest = ingest(settings).await?;
            info!("{}: stopping", signals.next().await);
            Ok(())
        });
    }

    let keypair = match identity::seeded_key(settings) {
        Some(keypair) => keypair,
        None if purpose == Purpose::Connect => Keypair::generate_ed25519(),
        None => identity::stored_or_new_key(&home.key_file()?)?,
    };
    let secrets = Secrets {
        keypair,
        admin_token: admin_token::load(settings, home, clients.guarding.needs_credentials())?,
        security,
        clients,
    };
    block_on(live(purpose, &loaded, secrets))
}

fn log_remarks(loaded: &Loaded) {
    for warning in &loaded.warnings {
        warn!("{warning}");
    }
    let settings = &loaded.settings;
    if !loaded.unused.is_empty() {
        let unused = loaded.unused.join(", ");
        info!("These OpenTela settings have no effect here: {unused}");
    }
    if security::is_public(settings) && settings.seed != "0" && settings.identity_secret.is_none() {
        warn!("Whoever guesses the seed has this node's key; set identity.secret as well");
    }
}

async fn ingest(settings: &Settings) -> Result<Ingest> {
    let ip = settings.http_bind.unwrap_or(settings.bind);
    let addr = SocketAddr::new(ip, settings.ingest_port);
    let ingest = Ingest::start(addr).await.map_err(|cause| {
        anyhow!("cannot listen on {addr}: {cause}; choose another ingest.port or --bind")
    })?;
    info!("Ingest server listening on {}", ingest.addr());
    Ok(ingest)
}

async fn live(purpose: Purpose, loaded: &Loaded, secrets: Secrets) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    // The ports come first: an engine takes minutes to load, and is not started for nothing.
    let _ingest = match (purpose, loaded.settings.component) {
        (Purpose::Serve, Component::All) => Some(ingest(&loaded.settings).await?),
        _ => None,
    };
    let node = Node::start(loaded, secrets).await?;
    match purpose {
        Purpose::Connect => info!("Point clients at http://{}/v1", node.http_addr()),
        _ => info!(
            "Workers join with: otela start --bootstrap.addr {} --service.name llm --service.port <PORT>",
            node.join_addr()
        ),
    }
    let command = loaded.settings.subprocess.as_ref();
    let spawned = command.map(|line| Subprocess::spawn(line, node.monitor()));
    let (mut subprocess, mut outcome) = match spawned.transpose() {
        Ok(subprocess) => (subprocess, Ok(())),
        Err(error) => (None, Err(error)),
    };
    if outcome.is_ok() {
        outcome = serve(&node, loaded, subprocess.as_mut(), &mut signals).await;
    }

    tokio::select! {
        () = node.drain() => {}
        () = signals.impatience() => {
            outcome = Err(anyhow!("interrupted again; open requests were cut off"));
        }
    }
    node.stop().await;
    if let Some(subprocess) = subprocess {
        subprocess.stop().await;
    }
    info!("Server stopped");
    outcome
}

/// Returns when the node should leave: with `Ok` if it was asked to.
async fn serve(
    node: &Node,
    loaded: &Loaded,
    subprocess: Option<&mut Subprocess>,
    signals: &mut StopSignals,
) -> Result<()> {
    let subprocess_exit = async {
        match subprocess {
            Some(subprocess) => subprocess.exited().await,
            None => std::future::pending().await,
        }
    };
    let announce = async {
        node.announce(JOIN_PATIENCE).await;
        std::future::pending().await
    };
    // A scheduler signals the whole job, so the request to stop explains a death beside it.
    let failure = tokio::select! {
        biased;
        name = signals.next() => {
            let hint = if name == "SIGINT" { "; Ctrl-C again stops at once" } else { "" };
            info!("{name}: leaving the mesh, and letting open requests finish{hint}");
            return Ok(());
        }
        () = job_end::approach(node, loaded) => {
            info!("The job is about to end: leaving the mesh, and letting open requests finish");
            return Ok(());
        }
        status = subprocess_exit => format!("the subprocess ended ({status})"),
        () = node.failed() => "a data-plane thread died".to_owned(),
        never = announce => never,
    };
    tracing::error!("Leaving the mesh: {failure}");
    Err(anyhow!(failure))
}
