//! The node that a command calls: the one that runs here with the same settings, or any at a URL.
//!
//! The token in the config folder or its settings file is the local node's, and goes to no URL.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use otela_common::Accounts;
use otela_controlplane::api::ACTOR_HEADER;
use otela_controlplane::fetch::{self, Authorities};
use reqwest::{ClientBuilder, Method, Response, StatusCode, Url};
use serde_json::Value;

use crate::files::{self, expand_tilde};
use crate::home::Home;
use crate::http;
use crate::security::{admin_token, read_secret};

const TOKEN_VARIABLE: &str = "OF_SECURITY_ADMIN_TOKEN";

/// The flags that name the node to call.
#[derive(Default, clap::Args)]
pub(crate) struct Target {
    /// Call the node on this machine that has this HTTP port
    #[arg(long, global = true, display_order = 800)]
    port: Option<u16>,
    /// Call the head at this URL, with the token in --admin-token-file or OF_SECURITY_ADMIN_TOKEN
    #[arg(long, global = true, display_order = 801, conflicts_with = "port", value_parser = head_url)]
    url: Option<Url>,
    /// A file with the admin token of the node that is called
    #[arg(long, global = true, display_order = 802, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Trust only the authorities in this PEM file for an https:// --url
    #[arg(long, global = true, display_order = 803, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn head_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.query().or(url.fragment()).is_none()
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
        let files = [&self.admin_token_file, &self.ca_file];
        self.port.is_some() || self.url.is_some() || files.iter().any(|it| it.is_some())
    }

    pub(crate) fn api(&self, home: &Home) -> Result<Api> {
        let is_https = self.url.as_ref().is_some_and(|it| it.scheme() == "https");
        ensure!(
            is_https || self.ca_file.is_none(),
            "--ca-file needs a --url that starts with https://"
        );
        let named = self.admin_token_file.as_deref().map(token_in).transpose()?;
        let (place, token) = match &self.url {
            Some(url) => {
                let variable = std::env::var(TOKEN_VARIABLE).ok();
                let variable = variable.map(|it| it.trim().to_owned());
                let token = named.or(variable.filter(|it| !it.is_empty()));
                if token.is_some() && !is_https && !is_loopback(url) {
                    tracing::warn!(
                        "The admin token goes to {url} in clear; use https:// or an ssh tunnel"
                    );
                }
                (Place::Url(url.clone()), token)
            }
            None => {
                let settings = home.load(Vec::new())?.settings;
                let ip = match settings.http_ip() {
                    IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
                    IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
                    ip => ip,
                };
                ensure!(
                    UdpSocket::bind((ip, 0)).is_ok(),
                    "the settings bind the node to {ip}, which is not this machine; call it with --url"
                );
                let addr = SocketAddr::new(ip, self.port.unwrap_or(settings.port));
                let own = || admin_token::find(&settings, home);
                (
                    Place::Here(addr),
                    named.map_or_else(own, |it| Ok(Some(it)))?,
                )
            }
        };
        // Root may call the node of the person whose files it reads.
        let files = [home.admin_token_file(), home.config_file()];
        let owners = files
            .iter()
            .flatten()
            .filter_map(|path| Some(path.metadata().ok()?.uid()));
        let person = owners.into_iter().find(|uid| !Accounts::Usual.admits(*uid));
        Ok(Api {
            place,
            token,
            authorities: self.ca_file.as_deref().map(authorities_in).transpose()?,
            accounts: person.map_or(Accounts::Usual, Accounts::Also),
            patience: http::PATIENCE,
        })
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn token_in(file: &Path) -> Result<String> {
    let missing = || format!("--admin-token-file: {} does not exist", file.display());
    read_secret(&expand_tilde(file))?.with_context(missing)
}

fn authorities_in(file: &Path) -> Result<Authorities> {
    let problem = |what| format!("--ca-file: {} {what}", file.display());
    let text = files::read_text(&expand_tilde(file))?;
    let text = text.with_context(|| problem("does not exist"))?;
    Authorities::from_pem(&text).with_context(|| problem("holds no certificate in PEM form"))
}

/// The person who runs this command, for the audit.
pub(crate) fn actor() -> String {
    let mut names = ["SUDO_USER", "USER"]
        .into_iter()
        .filter_map(|it| std::env::var(it).ok());
    let name = names.find(|name| !name.is_empty() && !name.contains(char::is_control));
    name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}

enum Place {
    Here(SocketAddr),
    Url(Url),
}

/// A node's HTTP API, and what a command shows it.
pub(crate) struct Api {
    place: Place,
    token: Option<String>,
    authorities: Option<Authorities>,
    /// Who may hold a port of this machine, and so be sent the token.
    accounts: Accounts,
    patience: Duration,
}

impl Api {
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

    /// The reply, whatever its status, unless it asks for a token that was not given. `path` is below `/v1/`.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response> {
        let (base, client) = match &self.place {
            Place::Url(url) if url.scheme() == "https" => {
                let given = self.authorities.as_ref().map(Authorities::client);
                (url.to_string(), given.unwrap_or_else(fetch::for_operator))
            }
            // No proxy sees the token in clear.
            Place::Url(url) => (url.to_string(), fetch::plain(self.accounts)),
            Place::Here(addr) => (format!("http://{addr}"), self.local_client(*addr)),
        };
        let url = format!("{}/v1/{path}", base.trim_end_matches('/'));
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let sent = fetch::send(client.timeout(self.patience), self.token.as_deref(), |it| {
            it.request(method, url)
                .header(ACTOR_HEADER, actor())
                .body(body)
        });
        let reply = sent.await.with_context(|| self.name())?;
        let lacks_token = self.token.is_none() && matches!(self.place, Place::Url(_));
        if lacks_token && reply.status() == StatusCode::UNAUTHORIZED {
            bail!(
                "{} needs its admin token, and the one in this machine's config folder is not sent \
                 to a --url; give --admin-token-file, or set {TOKEN_VARIABLE}",
                self.name()
            );
        }
        Ok(reply)
    }

    /// A node with HTTPS takes plain HTTP only from loopback, whichever of its addresses is called.
    /// Nor can a connection from there leave the machine.
    fn local_client(&self, addr: SocketAddr) -> ClientBuilder {
        let loopback: IpAddr = match addr {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        fetch::plain(self.accounts).local_address(loopback)
    }

    fn name(&self) -> String {
        match &self.place {
            Place::Url(url) => format!("the node at {url}"),
            Place::Here(addr) => format!("the node at {addr}"),
        }
    }
}
