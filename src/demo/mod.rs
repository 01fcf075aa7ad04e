//! `otela demo`: a whole mesh in one process, on loopback. It reads and writes no file.

mod client;

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use ::http::Uri;
use anyhow::{Context, Result, bail, ensure};
use otela_bench::SimEngine;
use otela_common::Keypair;
use otela_controlplane::Security;
use otela_controlplane::api::Table;
use serde_json::{Value, json};

use crate::node::{Node, Secrets};
use crate::security::clients::{self, Clients};
use crate::security::random_secret;
use crate::settings::{self, Sources, Text};
use crate::signals::StopSignals;
use crate::{http, runtime};

const WORKERS: usize = 2;
const USUAL_PORT: u16 = 8092;
const SIMULATED_MODEL: &str = "sim";
const QUESTION: &str = "Why is the sky blue? Answer in one sentence.";
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Exit after the first answer
    #[arg(long)]
    once: bool,
    /// Use the OpenAI-compatible engine at this URL, such as http://localhost:8000
    #[arg(long, value_name = "URL")]
    backend: Option<String>,
    /// The backend's API key
    #[arg(long, value_name = "KEY", requires = "backend")]
    api_key: Option<String>,
    /// The model to ask [default: the first that the engine lists]
    #[arg(long)]
    model: Option<String>,
    /// The head's HTTP port [default: 8092 if that is free, else any]
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    runtime::block_on(async {
        let mut signals = StopSignals::catch()?;
        let mut parts = Parts::default();
        let outcome = tokio::select! {
            outcome = demo(&args, &mut parts) => outcome,
            _ = signals.next() => Ok(()),
        };
        // Workers leave before their head, and before their engines, so that nobody reports a loss.
        while let Some(node) = parts.nodes.pop() {
            node.stop().await;
        }
        outcome
    })
}

#[derive(Default)]
struct Parts {
    /// The head, and then the workers.
    nodes: Vec<Node>,
    engines: Vec<SimEngine>,
}

async fn demo(args: &Args, parts: &mut Parts) -> Result<()> {
    let mut out = io::stdout();
    let backend = args.backend.as_deref().map(engine_address).transpose()?;
    let model = match &backend {
        Some((host, port)) => backend_model(&format!("http://{host}:{port}"), args).await?,
        None => args.model.clone().unwrap_or(SIMULATED_MODEL.to_owned()),
    };

    let usual_is_free = || TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).is_ok();
    let usual = (!args.once && usual_is_free()).then_some(USUAL_PORT);
    let port = args.port.or(usual).unwrap_or(0).to_string();
    let secret = random_secret()?;
    let head = node(&secret, &[("role", "head"), ("port", &port)]).await?;
    let base = format!("http://{}", head.http_addr());
    writeln!(out, "Head      {}  {base}", head.id())?;
    let join_addr = head.join_addr();
    parts.nodes.push(head);

    for number in 1..=WORKERS {
        let (kind, (host, port)) = match &backend {
            Some(address) => ("engine", address.clone()),
            None => {
                let engine = SimEngine::start(&model).await?;
                let address = (engine.addr().ip().to_string(), engine.addr().port());
                parts.engines.push(engine);
                ("simulated engine", address)
            }
        };
        let worker = node(
            &secret,
            &[
                ("labels.name", &format!("worker-{number}")),
                ("bootstrap.addr", &join_addr),
                ("service.name", "llm"),
                ("service.host", &host),
                ("service.port", &port.to_string()),
                // Every OpenAI-compatible engine has this path; not all have /health.
                ("service.health_path", "/v1/models"),
                ("service.api_key", args.api_key.as_deref().unwrap_or("")),
            ],
        )
        .await?;
        let id = worker.id();
        writeln!(out, "Worker {number}  {id}  {kind} at {host}:{port}")?;
        parts.nodes.push(worker);
    }
    let joined = tokio::time::timeout(JOIN_PATIENCE, workers_joined(&base)).await;
    joined.context("the workers did not join the head")??;

    let url = format!("{base}/v1/chat/completions");
    let messages = json!([{"role": "user", "content": QUESTION}]);
    let body = json!({"model": model, "messages": messages, "max_tokens": 48, "stream": true});
    writeln!(out, "\n> {QUESTION}")?;
    let worker = client::stream_chat(&url, &body).await;
    let worker = worker.context("the request through the head failed")?;
    writeln!(out, "\n\nModel {model}, streamed by worker {worker}.")?;
    if args.once {
        return Ok(());
    }

    writeln!(out, "\nThe console is at {base}/ui/")?;
    let body = shell_words::quote(&body.to_string()).into_owned();
    writeln!(
        out,
        "\nTry it, or point an OpenAI client at {base}/v1 (Ctrl-C stops the demo):"
    )?;
    writeln!(
        out,
        "  curl -N {url} -H 'Content-Type: application/json' -d {body}"
    )?;
    parts.nodes[0].failed().await;
    bail!("a data-plane thread died")
}

/// A node on loopback with a key of its own. The user's file and variables play no part. Only the
/// head serves callers.
async fn node(mesh_secret: &str, own: &[(&str, &str)]) -> Result<Node> {
    let common = [
        ("bind", "127.0.0.1"),
        ("port", "0"),
        ("tcpport", "0"),
        ("udpport", "0"),
        ("dataplane.threads", "1"),
        ("lb-policy", "round-robin"),
    ];
    let texts = common.iter().chain(own);
    let loaded = settings::load(&Sources {
        flags: texts.map(|(k, v)| Text::new(k, v, "demo")).collect(),
        ..Sources::default()
    })?;
    let mut security = Security::default();
    security.mesh_secrets = vec![mesh_secret.to_owned()];
    let auth = clients::auth_config(&loaded, &security, loaded.leads_a_mesh())?;
    let secrets = Secrets {
        keypair: Keypair::generate_ed25519(),
        admin_token: random_secret()?,
        security,
        clients: Clients {
            auth,
            ..Clients::default()
        },
    };
    Node::start(&loaded, secrets).await
}

async fn workers_joined(base: &str) -> Result<()> {
    loop {
        let Table(table) = http::get_json(&format!("{base}/v1/dnt/table"), None).await?;
        if table.values().filter(|it| it.is_serving()).count() == WORKERS {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// The host and port of a URL, with or without `http://` and `/v1`.
fn engine_address(url: &str) -> Result<(String, u16)> {
    let bad = || format!("--backend: {url:?} is not valid; write http://HOST:PORT");
    let scheme = if url.contains("://") { "" } else { "http://" };
    let uri: Uri = format!("{scheme}{url}").parse().ok().with_context(bad)?;
    let at_root = matches!(uri.path().trim_end_matches('/'), "" | "/v1");
    ensure!(uri.scheme_str() == Some("http") && at_root, bad());
    let host = uri.host().with_context(bad)?;
    Ok((host.to_owned(), uri.port_u16().unwrap_or(80)))
}

async fn backend_model(base: &str, args: &Args) -> Result<String> {
    let url = format!("{base}/v1/models");
    let list = http::get_json::<Value>(&url, args.api_key.as_deref()).await;
    let list = list.with_context(|| format!("--backend: cannot list the models at {url}"))?;
    let entries = list["data"].as_array().into_iter().flatten();
    let models: Vec<_> = entries.filter_map(|model| model["id"].as_str()).collect();
    let first = models
        .first()
        .with_context(|| format!("{url} lists no model"))?;
    let model = args.model.as_deref().unwrap_or(first);
    let listed = models.join(", ");
    ensure!(
        models.contains(&model),
        "--model: {url} lists only {listed}"
    );
    Ok(model.to_owned())
}
