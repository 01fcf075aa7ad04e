//! `otela admin`: calls the API of the node that runs here with the same settings, or of another.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use otela_common::{Accounts, PeerId};
use otela_controlplane::api::{ACTOR_HEADER, Drained};
use otela_controlplane::fetch;
use reqwest::{ClientBuilder, Method, Response, Url};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::home::Home;
use crate::security::admin_token;
use crate::{http, runtime};

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

/// The flags that name the node to call.
#[derive(Default, clap::Args)]
pub(crate) struct Target {
    /// Call the node on this machine that has this HTTP port
    #[arg(long, global = true)]
    port: Option<u16>,
    /// Call the head at this URL, with security.admin_token or the config folder's admin-token
    #[arg(long, global = true, conflicts_with = "port", value_parser = head_url)]
    url: Option<Url>,
}

fn head_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.query().is_none()
            && url.password().is_none()
    };
    let url = text
        .trim_end_matches('/')
        .trim_end_matches("/v1")
        .parse()
        .ok();
    url.filter(is_plain)
        .ok_or("write a URL such as https://head.example.org:8092")
}

impl Target {
    pub(crate) fn is_given(&self) -> bool {
        self.port.is_some() || self.url.is_some()
    }

    pub(crate) fn api(&self, home: &Home) -> Result<Api> {
        Ok(Api {
            remote: self.url.clone(),
            ..Api::of(home, self.port)?
        })
    }
}

/// The person who runs this command, for the audit.
pub(crate) fn actor() -> String {
    let mut names = ["SUDO_USER", "USER"]
        .into_iter()
        .filter_map(|it| std::env::var(it).ok());
    let name = names.find(|name| !name.is_empty() && !name.contains(char::is_control));
    name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

#[derive(clap::Args)]
struct Scope {
    /// Store the change, so that it holds on every head and after a restart
    #[arg(long)]
    all: bool,
}

impl Scope {
    fn query(&self) -> &'static str {
        if self.all { "?scope=all" } else { "" }
    }
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the routing parameters, after changing any that are given
    Routing {
        /// Such as lb-policy=round-robin or weights.PEER_ID=3; an empty value takes a change back
        #[arg(value_name = "KEY=VALUE", value_parser = change)]
        changes: Vec<(String, Value)>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give a worker no new requests; on a worker, its own ID withdraws it from every head
    Drain {
        /// The worker, as `otela status --json` names it
        peer_id: PeerId,
        /// Return only when this node has no request open there
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        scope: Scope,
    },
    /// Give a drained worker requests again
    Undrain {
        /// The worker that was drained
        peer_id: PeerId,
        #[command(flatten)]
        scope: Scope,
    },
    /// Make the node leave the mesh until it is restarted
    Leave,
}

/// The node that runs here, or else `remote`.
pub(crate) struct Api {
    addr: SocketAddr,
    remote: Option<Url>,
    token: Option<String>,
    /// Who may hold the port, and so be sent the token.
    accounts: Accounts,
    patience: Duration,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let api = args.target.api(home)?;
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
            remote: None,
            token: admin_token::find(&settings, home)?,
            accounts: person.map_or(Accounts::Usual, Accounts::Also),
            patience: http::PATIENCE,
        })
    }

    pub(crate) fn waiting_longer(mut self, by: Duration) -> Self {
        self.patience += by;
        self
    }

    /// With a client's key in place of the admin token.
    pub(crate) fn showing(self, key: &str) -> Self {
        Self {
            token: Some(key.to_owned()),
            ..self
        }
    }

    async fn perform(&self, action: Action) -> Result<Value> {
        match action {
            Action::Routing { changes, .. } if changes.is_empty() => {
                self.call(Method::GET, "admin/routing", None).await
            }
            Action::Routing { changes, scope } => {
                let path = format!("admin/routing{}", scope.query());
                self.call(Method::PATCH, &path, Some(patch(changes))).await
            }
            Action::Drain {
                peer_id,
                wait,
                scope,
            } => loop {
                let path = format!("admin/peers/{peer_id}/drain{}", scope.query());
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
            Action::Undrain { peer_id, scope } => {
                let path = format!("admin/peers/{peer_id}/undrain{}", scope.query());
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
        let reply = http::json(self.send(method, path, body).await?).await;
        reply.with_context(|| self.name())
    }

    /// The reply, whatever its status. `path` is below `/v1/`.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response> {
        let (base, client) = match &self.remote {
            Some(url) if url.scheme() == "https" => (url.to_string(), fetch::for_operator()),
            // No proxy sees the token in clear.
            Some(url) => (url.to_string(), fetch::plain(self.accounts)),
            None => (format!("http://{}", self.addr), self.local_client()),
        };
        let url = format!("{}/v1/{path}", base.trim_end_matches('/'));
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let sent = fetch::send(client.timeout(self.patience), self.token.as_deref(), |it| {
            it.request(method, url)
                .header(ACTOR_HEADER, actor())
                .body(body)
        });
        sent.await.with_context(|| self.name())
    }

    /// A node with HTTPS takes plain HTTP only from loopback, whichever of its addresses is called.
    fn local_client(&self) -> ClientBuilder {
        let loopback: IpAddr = match self.addr {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        let from = fetch::is_this_machine(self.addr.ip()).then_some(loopback);
        fetch::plain(self.accounts).local_address(from)
    }

    fn name(&self) -> String {
        match &self.remote {
            Some(url) => format!("the node at {url}"),
            None => format!("the node at {}", self.addr),
        }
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
