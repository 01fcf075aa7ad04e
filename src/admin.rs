//! `otela admin`: calls the API of the node that runs here with the same settings.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use otela_common::{Accounts, PeerId};
use otela_controlplane::api::Drained;
use otela_controlplane::fetch;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::home::Home;
use crate::security::admin_token;
use crate::{http, runtime};

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The node's HTTP port [default: the port setting]
    #[arg(long, global = true)]
    port: Option<u16>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the routing parameters, after changing any that are given
    Routing {
        /// Such as lb-policy=round-robin or weights.PEER_ID=3; an empty value takes a change back
        #[arg(value_name = "KEY=VALUE", value_parser = change)]
        changes: Vec<(String, Value)>,
    },
    /// Give a worker no new requests; on a worker, its own ID withdraws it from every head
    Drain {
        /// The worker, as `otela status --json` names it
        peer_id: PeerId,
        /// Return only when this node has no request open there
        #[arg(long)]
        wait: bool,
    },
    /// Give a drained worker requests again
    Undrain {
        /// The worker that was drained
        peer_id: PeerId,
    },
    /// Make the node leave the mesh until it is restarted
    Leave,
}

/// The node that runs here.
pub(crate) struct Api {
    addr: SocketAddr,
    token: Option<String>,
    /// Who may hold the port, and so be sent the token.
    accounts: Accounts,
    patience: Duration,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let api = Api::of(home, args.port)?;
    runtime::block_on(async {
        let reply = api.perform(args.action).await?;
        Ok(writeln!(io::stdout(), "{reply:#}")?)
    })
}

impl Api {
    pub(crate) fn of(home: &Home, port: Option<u16>) -> Result<Self> {
        let settings = home.load(Vec::new())?.settings;
        let ip = match settings.http_ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        // Root may call the node of the person whose files it reads.
        let files = [home.admin_token_file(), home.config_file()];
        let owners = files
            .iter()
            .flatten()
            .filter_map(|path| Some(path.metadata().ok()?.uid()));
        let person = owners.into_iter().find(|uid| !Accounts::Usual.admits(*uid));
        Ok(Self {
            addr: SocketAddr::new(ip, port.unwrap_or(settings.port)),
            token: admin_token::find(&settings, home)?,
            accounts: person.map_or(Accounts::Usual, Accounts::Also),
            patience: http::PATIENCE,
        })
    }

    pub(crate) fn waiting_longer(mut self, by: Duration) -> Self {
        self.patience += by;
        self
    }

    async fn perform(&self, action: Action) -> Result<Value> {
        match action {
            Action::Routing { changes } if changes.is_empty() => {
                self.call(Method::GET, "admin/routing", None).await
            }
            Action::Routing { changes } => {
                let patch = Some(patch(changes));
                self.call(Method::PATCH, "admin/routing", patch).await
            }
            Action::Drain { peer_id, wait } => loop {
                let path = format!("admin/peers/{peer_id}/drain");
                let report = self.call(Method::POST, &path, None).await?;
                let uncounted = "drained, but only the heads count its requests; use --wait there";
                if !wait
                    || Drained::deserialize(&report)?
                        .in_flight
                        .context(uncounted)?
                        == 0
                {
                    return Ok(report);
                }
                tokio::time::sleep(DRAIN_POLL).await;
            },
            Action::Undrain { peer_id } => {
                let path = format!("admin/peers/{peer_id}/undrain");
                self.call(Method::POST, &path, None).await
            }
            Action::Leave => {
                self.call(Method::DELETE, "dnt/_node", None).await?;
                Ok(json!({"status": "left"}))
            }
        }
    }

    /// The whole reply, so that the fields of a later release are printed too.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let url = format!("http://{}/v1/{path}", self.addr);
        // A node with HTTPS takes plain HTTP only from loopback, whichever of its addresses is called.
        let loopback: IpAddr = match self.addr {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let from = fetch::is_this_machine(self.addr.ip()).then_some(loopback);
        let client = fetch::plain(self.accounts)
            .local_address(from)
            .timeout(self.patience);
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let sent = fetch::send(client, self.token.as_deref(), |it| {
            it.request(method, url).body(body)
        });
        let reply = async { http::json(sent.await?).await }.await;
        reply.with_context(|| format!("the node at {}", self.addr))
    }
}

fn change(text: &str) -> Result<(String, Value), &'static str> {
    // An identity group in a key has a `=` of its own.
    let split = match text.split_once('=') {
        Some((key, _)) if map_entry(key).is_some() => text.rsplit_once('='),
        split => split,
    };
    let (key, value) = split.ok_or("write KEY=VALUE")?;
    let value = match value {
        "" => Value::Null,
        value => serde_json::from_str(value).unwrap_or_else(|_| value.into()),
    };
    Ok((key.to_owned(), value))
}

/// The map and the entry that a key such as `weights.PEER_ID` names.
fn map_entry(key: &str) -> Option<(&str, &str)> {
    let maps = ["weights", "expected_workers_by_group"];
    let name = key.trim_start_matches("scalability.");
    name.split_once('.').filter(|(map, _)| maps.contains(map))
}

fn patch(changes: Vec<(String, Value)>) -> Value {
    let mut patch = Map::new();
    for (key, value) in changes {
        let Some((map, entry)) = map_entry(&key) else {
            patch.insert(key, value);
            continue;
        };
        match patch.get_mut(map).and_then(Value::as_object_mut) {
            Some(entries) => entries.insert(entry.to_owned(), value),
            None => patch.insert(map.to_owned(), json!({entry: value})),
        };
    }
    patch.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_become_one_patch() {
        let changes = [
            "lb-policy=random",
            "max_retries=",
            "weights.A=3",
            "weights.B=",
            "scalability.expected_workers_by_group.model=Qwen2.5=4",
        ];
        let expected = json!({
            "lb-policy": "random",
            "max_retries": null,
            "weights": {"A": 3, "B": null},
            "expected_workers_by_group": {"model=Qwen2.5": 4},
        });
        assert_eq!(
            patch(changes.map(|it| change(it).unwrap()).into()),
            expected
        );
    }
}
