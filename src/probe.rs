//! `otela probe`: has a node measure its connection to a peer.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use otela_controlplane::api::{Limit, ProbeRequest, PunchRequest};
use reqwest::Method;
use serde_json::json;

use crate::home::Home;
use crate::runtime;
use crate::target::Target;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node to measure, by its name, its ID, or the beginning or the end of its ID
    #[arg(long)]
    target: String,
    /// What to measure; holepunch instead tries to make a relayed connection direct
    #[arg(long, default_value = "latency", value_parser = ["latency", "throughput", "libp2p_ping", "holepunch"])]
    kind: String,
    /// Samples, or attempts to punch a hole [default: 20, or 5]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// The size of each throughput sample
    #[arg(long, default_value_t = 10 << 20, value_parser = clap::value_parser!(u32).range(1..))]
    bytes: u32,
    /// How long all of it may take
    #[arg(long, default_value = "60s", value_parser = otela_common::scalars::time)]
    timeout: Duration,
    #[command(flatten)]
    node: Target,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(600);
    ensure!(
        allowed.contains(&args.timeout),
        "--timeout is from 1ms to 10m"
    );
    let (target, count) = (args.target, args.count.unwrap_or(0));
    let timeout_ms = args.timeout.as_millis() as u32;
    let (path, body) = if args.kind == "holepunch" {
        let request = PunchRequest {
            target,
            attempts: Limit(count),
            wait_ms: Limit(0),
            timeout_ms: Limit(timeout_ms),
        };
        ("probe/holepunch", json!(request))
    } else {
        let request = ProbeRequest {
            target,
            kind: args.kind,
            count: Limit(count),
            bytes: Limit(args.bytes),
            timeout_ms: Limit(timeout_ms),
        };
        ("probe/run", json!(request))
    };
    let api = args.node.api(home)?.waiting_longer(args.timeout);
    runtime::block_on(async {
        let reply = api.call(Method::POST, path, Some(body)).await?;
        writeln!(io::stdout(), "{reply:#}")?;
        if reply["ok"] != true {
            let cause = reply["error"].as_str().or(reply["last_error"].as_str());
            bail!("the probe failed: {}", cause.unwrap_or_default());
        }
        Ok(())
    })
}
