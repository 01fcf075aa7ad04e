//! `otela connect`: an endpoint of the user's own, which talks to the workers itself.

use anyhow::Result;

use crate::home::Home;
use crate::settings::{Flags, Text};
use crate::start::{self, Purpose};

/// Whatever `cfg.yaml` says about another node on this machine, this one only dispatches.
const OVERRIDES: [(&str, &str); 16] = [
    ("http_bind", "127.0.0.1"),
    ("tcpport", "0"),
    ("udpport", "0"),
    ("wsport", ""),
    ("ws_domain", ""),
    ("role", "worker"),
    ("mode", "node"),
    ("public-addr", ""),
    ("seed", "0"),
    ("service.name", ""),
    ("service.port", ""),
    ("service.socket", ""),
    ("services", ""),
    ("component", "server"),
    ("subprocess", ""),
    ("dataplane.threads", "1"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A node of the mesh: a multiaddr, the URL of a list, or dnsaddr://HOST
    #[arg(required = true)]
    bootstrap: Vec<String>,
    /// The port on 127.0.0.1 to serve on; 0 picks a free one [default: 8092]
    #[arg(long)]
    port: Option<String>,
    /// How a worker is picked, as for `otela start`
    #[arg(long)]
    lb_policy: Option<String>,
    #[command(flatten)]
    flags: Flags<false>,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let overrides = OVERRIDES
        .iter()
        .map(|(key, text)| Text::new(key, text, "otela connect"));
    let bootstraps = args
        .bootstrap
        .iter()
        .map(|text| Text::new("bootstrap.addr", text, "BOOTSTRAP"));
    let named = [("port", args.port), ("lb-policy", args.lb_policy)];
    let named = named
        .iter()
        .filter_map(|(key, text)| Some(Text::new(key, text.as_ref()?, &format!("--{key}"))));
    let flags = overrides.chain(bootstraps).chain(named).chain(args.flags.0);
    start::run_for(Purpose::Connect, home, flags.collect())
}
