//! An OpenAI-compatible engine with no model behind it. It spends time as a real one does: a request waits for a
//! slot, prefills what the prefix cache lacks, then decodes at a steady rate.

mod api;
mod cache;
mod engine;
mod reply;
mod request;
#[cfg(test)]
mod tests;
mod tokens;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use axum::serve::ListenerExt;
use clap::Parser;
use tokio::net::UnixListener;
use tokio::task::JoinHandle;

use crate::error::{Context, Result};
use crate::system::{Interrupt, allow_many_files, block_on_every_core, listen};

/// Serve a simulated OpenAI-compatible engine, for trials and benchmarks without a GPU.
#[derive(Debug, Clone, Parser)]
pub struct SimEngineArgs {
    /// Address to listen on
    #[arg(long, value_name = "ADDR", default_value_t = Ipv4Addr::LOCALHOST.into())]
    bind: IpAddr,
    /// Port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Listen on a new Unix socket at this path, and on no port
    #[arg(long, value_name = "PATH")]
    uds: Option<PathBuf>,
    /// Model name to serve (repeatable)
    #[arg(long = "model", value_name = "NAME", default_value = "sim")]
    models: Vec<String>,
    /// Prompt tokens a second, shared by all requests, which prefill one at a time; 0 for no delay
    #[arg(long, value_name = "RATE", default_value = "7000", value_parser = rate)]
    prefill_rate: f64,
    /// Generated tokens a second for each request; 0 for no delay
    #[arg(long, value_name = "RATE", default_value = "40", value_parser = rate)]
    decode_rate: f64,
    /// Requests served at once; the others wait in order
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    slots: u32,
    /// Size of the LRU prefix cache; 0 turns it off
    #[arg(long, value_name = "TOKENS", default_value_t = 1_024_000)]
    cache_tokens: usize,
    /// Longest prompt plus reply
    #[arg(long, value_name = "TOKENS", default_value_t = 262_144)]
    context_tokens: usize,
    /// When a streamed reply's headers leave
    #[arg(long, value_enum, default_value_t = Headers::Early)]
    headers: Headers,
    /// Require this bearer token on /v1 routes
    #[arg(
        long,
        value_name = "KEY",
        env = "SERVICE_API_KEY",
        hide_env_values = true
    )]
    api_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Headers {
    /// At once, before prefill
    Early,
    /// Together with the first token
    FirstToken,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(rate) if rate == 0.0 || (0.001..=1e12).contains(&rate) => Ok(rate),
        _ => Err("expected tokens a second (at least 0.001), or 0 for no delay"),
    }
}

/// A simulated engine running on the current tokio runtime. It stops accepting connections when dropped.
#[derive(Debug)]
pub struct SimEngine {
    addr: SocketAddr,
    server: JoinHandle<()>,
}

impl SimEngine {
    /// Serves `model` on a free loopback port, with the default rates of `otela sim-engine`.
    pub async fn start(model: &str) -> Result<Self> {
        let args = ["sim-engine", "--port=0", &format!("--model={model}")];
        let args = SimEngineArgs::try_parse_from(args).context("bad model name")?;
        Self::serve(SimEngineArgs {
            api_key: None,
            ..args
        })
    }

    /// Where the engine listens.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    fn serve(args: SimEngineArgs) -> Result<Self> {
        let wanted = SocketAddr::new(args.bind, args.port);
        let listener = listen(wanted).context(format_args!("cannot listen on {wanted}"))?;
        let addr = listener
            .local_addr()
            .context("cannot read the bound port")?;
        // Nagle's algorithm would hold small events back. Failure only means that the client has gone.
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server = tokio::spawn(async move {
            // axum retries accept errors, so this never returns.
            let _ = axum::serve(listener, api::router(args)).await;
        });
        Ok(Self { addr, server })
    }
}

impl Drop for SimEngine {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Runs `otela sim-engine` until SIGINT or SIGTERM. It builds its own runtime, so call it outside any other.
pub fn sim_engine(args: SimEngineArgs) -> Result<()> {
    allow_many_files();
    block_on_every_core(async {
        let mut interrupt = Interrupt::watch()?;
        let models = args.models.join(", ");
        let title = format!("Simulated engine (no real model) serving {models}, listening on");
        let Some(path) = args.uds.clone() else {
            let engine = SimEngine::serve(args)?;
            println!("{title} http://{}", engine.addr);
            interrupt.wait().await;
            return Ok(());
        };
        let name = path.display();
        let listener =
            UnixListener::bind(&path).context(format_args!("cannot listen on {name}"))?;
        tokio::spawn(axum::serve(listener, api::router(args)).into_future());
        println!("{title} unix:{name}");
        interrupt.wait().await;
        std::fs::remove_file(&path).context(format_args!("cannot remove {name}"))
    })
}
