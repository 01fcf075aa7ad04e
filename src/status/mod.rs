//! `otela status`: a node's overview, in a terminal.

mod render;
mod text;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use console::Term;
use otela_common::terminal::harmless;
use otela_controlplane::api::Overview;
use reqwest::Method;
use serde::Deserialize;

use self::render::Screen;
use crate::home::Home;
use crate::runtime;
use crate::signals::StopSignals;
use crate::target::{Api, Target};

const REFRESH: Duration = Duration::from_secs(2);
/// The other screen, with no cursor, and back again.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Refresh every 2 seconds, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print the reply of GET /v1/overview; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// List every model and node in a terminal too, not only those that fit
    #[arg(long, conflicts_with_all = ["watch", "json"])]
    all: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let api = args.target.api(home)?;
    let outcome = runtime::block_on(async {
        if args.watch {
            return watch(&api, &args).await;
        }
        let text = report(&api, &args).await?.join("\n");
        Ok(writeln!(io::stdout(), "{text}")?)
    });
    match outcome {
        // A reader such as `head` has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::BrokenPipe) => {
            Ok(())
        }
        outcome => outcome,
    }
}

async fn report(api: &Api, args: &Args) -> Result<Vec<String>> {
    let overview = api.call(Method::GET, "overview", None).await;
    let overview = overview.map_err(|error| anyhow!(harmless(&format!("{error:#}"))))?;
    ensure!(
        overview["nodes"].is_array(),
        "what answers there is not an otela node"
    );
    Ok(match (args.json, args.watch) {
        (true, true) => vec![text::harmless_json(&overview.to_string())],
        (true, false) => vec![text::harmless_json(&format!("{overview:#}"))],
        (false, _) => {
            let overview = Overview::deserialize(overview).ok();
            let overview = overview.context("cannot read this node's overview; use --json")?;
            render::lines(&overview, &screen(args))
        }
    })
}

fn screen(args: &Args) -> Screen {
    let size = io::stdout().is_terminal().then(|| Term::stdout().size());
    Screen {
        rows: size.filter(|_| !args.all).map(|(rows, _)| rows.into()),
        columns: size.map(|(_, columns)| columns.into()),
        colours: console::colors_enabled(),
    }
}

/// Outlasts a restart of the node. Only a terminal is redrawn; a pipe gets one report after another.
async fn watch(api: &Api, args: &Args) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let redraws = io::stdout().is_terminal() && !args.json && !is_dumb;
    let refreshing = async {
        loop {
            let (lines, mut out) = (report(api, args).await, io::stdout());
            match lines {
                Ok(lines) if redraws => {
                    redraw(&lines[..lines.len().min(screen(args).rows.unwrap_or(usize::MAX))])?
                }
                Ok(lines) if args.json => writeln!(out, "{}", lines.concat())?,
                Ok(lines) => writeln!(out, "{}\n", lines.join("\n"))?,
                Err(error) if redraws => redraw(&[format!("{error}; trying again")])?,
                Err(error) => writeln!(io::stderr(), "{error}; trying again")?,
            }
            tokio::time::sleep(REFRESH).await;
        }
    };
    if redraws {
        write!(io::stdout(), "{ENTER}")?;
    }
    let outcome = tokio::select! {
        outcome = refreshing => outcome,
        _ = signals.next() => Ok(()),
    };
    if redraws {
        write!(io::stdout(), "{LEAVE}")?;
        io::stdout().flush()?;
    }
    outcome
}

/// Writes over the last picture, since clearing it first would flicker.
fn redraw(lines: &[String]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    write!(out, "\x1b[H{}\x1b[J", lines.join("\x1b[K\n"))?;
    out.flush()
}
