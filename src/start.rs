//! `otela start`: the life of a node's process.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use otela_common::Keypair;
use otela_controlplane::{Ingest, SAME_KEY};
use otela_dataplane::AuthConfig;
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

use crate::home::Home;
use crate::node::{Node, Secrets};
use crate::runtime::block_on;
use crate::security::admin_token;
use crate::settings::{Component, Flags, Loaded, Settings, Text};
use crate::signals::{self, StopSignals};
use crate::subprocess::Subprocess;
use crate::welcome::Welcome;
use crate::{identity, job_end, logging, security, store};

/// How long the last line of start-up waits for the first dials.
const JOIN_PATIENCE: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Each of these settings is also a key of cfg.yaml and a variable: --service.port is OF_SERVICE_PORT.
`otela init` writes a cfg.yaml that describes every key, also those without a flag.

Examples:
  A whole endpoint for this machine alone, beside an engine on port 8000:
    otela start --service.name llm --service.port 8000
  A head, which prints the SECRET and the ADDRESS that other nodes join with:
    otela start --public-addr 203.0.113.10
  A worker beside an engine on port 8000:
    OF_MESH_SECRET=SECRET otela start --bootstrap.addr ADDRESS --service.name llm --service.port 8000
  A relay on a cluster's login node:
    OF_MESH_SECRET=SECRET otela start --role relay --public-addr 10.0.0.2 --bootstrap.addr ADDRESS";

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
    let refusal = loaded.refusal.take();
    let settings = &loaded.settings;
    let level = match settings.debug {
        true => settings.log_level.max(LevelFilter::DEBUG),
        false => settings.log_level,
    };
    logging::init(level, settings.production_logging);
    log_remarks(&loaded);
    if let Some(refusal) = refusal {
        return Err(refusal.into());
    }
    let is_local = match purpose {
        Purpose::Connect => settings.http_ip().to_canonical().is_loopback(),
        _ => settings.is_alone(),
    };
    let mut security = security::load(&loaded, home)?;
    let store = match purpose == Purpose::Connect || settings.component == Component::Ingress {
        true => None,
        false => store::location_for_node(&loaded, home)?,
    };
    let clients = security::clients::load(&loaded, home, &security, is_local, store)?;
    if purpose == Purpose::Check {
        identity::check(settings, home)?;
        admin_token::find(settings, home)?;
        let mut lines = loaded.shown.iter();
        return Ok(lines.try_for_each(|line| writeln!(io::stdout(), "{line}"))?);
    }
    clients.remark(settings);
    let admin_token = admin_token::load(settings, home)?;
    if purpose == Purpose::Serve && settings.component == Component::Ingress {
        return block_on(async {
            let mut signals = StopSignals::catch()?;
            let _ingest = ingest(settings, &clients.auth, &admin_token).await?;
            info!("{}: stopping", signals.next().await);
            Ok(())
        });
    }

    let keypair = match identity::seeded_key(settings, home)? {
        Some(keypair) => keypair,
        None if purpose == Purpose::Connect => Keypair::generate_ed25519(),
        None => identity::stored_or_new_key(&home.key_file()?)?,
    };
    // Before the ports are bound, which the other node may hold. Heads and relays skip themselves.
    let id = keypair.public().to_peer_id();
    if let Some(source) = settings.bootstraps().find(|it| it.names(id))
        && !loaded.services.is_empty()
    {
        warn!("The bootstrap {source} {SAME_KEY}");
    }
    security::close_mesh(&mut security, settings, home)?;
    let secrets = Secrets {
        keypair,
        admin_token,
        security,
        clients,
    };
    let welcome = Welcome::new(&loaded, home, &secrets);
    block_on(live(purpose, &loaded, secrets, welcome))
}

fn log_remarks(loaded: &Loaded) {
    for warning in &loaded.warnings {
        warn!("{warning}");
    }
    if !loaded.unused.is_empty() {
        let unused = loaded.unused.join(", ");
        info!("These OpenTela settings have no effect here: {unused}");
    }
}

async fn ingest(settings: &Settings, auth: &AuthConfig, admin_token: &str) -> Result<Ingest> {
    let addr = SocketAddr::new(settings.http_ip(), settings.ingest_port);
    let (origins, auth) = (auth.origins.clone(), Arc::new(auth.clone()));
    let is_open = move || auth.serves_anonymous();
    let ingest = Ingest::start(addr, admin_token.to_owned(), is_open, origins)
        .await
        .map_err(|cause| {
            anyhow!("cannot listen on {addr}: {cause}; choose another ingest.port or --bind")
        })?;
    info!("Ingest server listening on {}", ingest.addr());
    Ok(ingest)
}

async fn live(
    purpose: Purpose,
    loaded: &Loaded,
    mut secrets: Secrets,
    welcome: Welcome,
) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let id = secrets.keypair.public().to_peer_id();
    // Another head's migration may take minutes.
    tokio::select! {
        opened = secrets.clients.open_store(id) => opened?,
        signal = signals.next() => {
            info!("Stopped by {signal} while opening the store");
            return Ok(());
        }
    }
    // The ports come first: an engine takes minutes to load, and is not started for nothing.
    let _ingest = match (purpose, loaded.settings.component) {
        (Purpose::Serve, Component::All) => Some(
            ingest(
                &loaded.settings,
                &secrets.clients.auth,
                &secrets.admin_token,
            )
            .await?,
        ),
        _ => None,
    };
    let node = Node::start(loaded, secrets).await?;
    match purpose {
        Purpose::Connect => info!("Point clients at http://{}/v1", node.http_addr()),
        _ => welcome.say(&node),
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
    let mut hangups = signals::hangups()?;
    let reload = async {
        while hangups.recv().await.is_some() {
            info!(
                "SIGHUP: reading the keys and the certificate again, and reopening the access log"
            );
            node.reload();
        }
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
        never = reload => never,
        never = announce => never,
    };
    tracing::error!("Leaving the mesh: {failure}");
    Err(anyhow!(failure))
}
