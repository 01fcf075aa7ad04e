//! `otela probe`: has the node that runs here measure its connection to a peer.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hyper::Method;
use otela_common::PeerId;
use serde_json::json;

use crate::admin::Api;
use crate::home::Home;
use crate::runtime;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The peer ID of the node to measure
    #[arg(long)]
    target: PeerId,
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
    /// The node's HTTP port [default: the port setting]
    #[arg(long)]
    port: Option<u16>,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(600);
    ensure!(
        allowed.contains(&args.timeout),
        "--timeout is from 1ms to 10m"
    );
    let (target, timeout_ms) = (args.target.to_base58(), args.timeout.as_millis() as u64);
    let mut body = json!({"target": target, "timeout_ms": timeout_ms});
    let path = if args.kind == "holepunch" {
        body["attempts"] = json!(args.count);
        "probe/holepunch"
    } else {
        (body["kind"], body["count"]) = (json!(args.kind), json!(args.count));
        body["bytes"] = json!(args.bytes);
        "probe/run"
    };
    let api = Api::of(home, args.port)?.waiting_longer(args.timeout);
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
