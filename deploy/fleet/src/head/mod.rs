//! A head's HTTP API, as far as the fleet needs it.

mod token;

pub(crate) use token::Token;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use http::Uri;
use otela_common::api::Problem;
use otela_controlplane::api::{self, Declaration, Readiness, Record};
use otela_controlplane::fetch;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::parallel;
use crate::scale::Answers;
use crate::secrets::Secrets;
use crate::slurm::{Job, Phase};
use crate::yaml::kinds::Kind;

const READY: &str = "/v1/ready";
const DECLARE: &str = "/v1/admin/declare";
const TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TABLE_BYTES: usize = 64 << 20;

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

/// Without a trailing slash or `/v1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadUrl(String);

pub(crate) const HEAD_URL: Kind<HeadUrl> = Kind {
    expected: "a head's URL without a password, such as https://head.example.org:8092",
    parse: |text| {
        let text = text.trim().trim_end_matches('/').trim_end_matches("/v1");
        let uri: Uri = text.parse().ok()?;
        let is_plain = !uri.host()?.is_empty() && !text.contains(['@', '?', '#']);
        (is_plain && matches!(uri.scheme_str()?, "http" | "https")).then(|| HeadUrl(text.into()))
    },
};

/// One or more heads of one mesh.
#[derive(Clone, Debug)]
pub(crate) struct HeadList {
    urls: Vec<HeadUrl>,
    token: Token,
}

/// The records in the heads' node tables.
#[derive(Default)]
pub(crate) struct Table(Vec<Record>);

impl HeadList {
    pub(crate) fn new(urls: Vec<HeadUrl>, token_file: Option<PathBuf>) -> Option<Self> {
        let token = Token {
            file: token_file,
            own: Secrets::default(),
        };
        (!urls.is_empty()).then_some(Self { urls, token })
    }

    /// The command line's heads and token, each in place of the fleet file's. The file's token is
    /// for the file's heads alone.
    pub(crate) fn chosen(
        urls: &[HeadUrl],
        token_file: Option<&Path>,
        filed: Option<Self>,
    ) -> Option<Self> {
        let mut list = Self::new(urls.to_vec(), None).or(filed)?;
        list.token.file = token_file.map(Path::to_owned).or(list.token.file);
        Some(list)
    }

    /// Fails only if no head answers.
    pub(crate) fn table(&self) -> Result<Table> {
        match self.ask::<api::Table>("/v1/dnt/table") {
            (tables, Some(error)) if tables.is_empty() => Err(error),
            (tables, _) => Ok(Table(
                tables
                    .into_values()
                    .flat_map(|table| table.0.into_values())
                    .collect(),
            )),
        }
    }

    /// The error names the heads that gave no answer.
    pub(crate) fn demand(&self) -> (Answers, Option<Error>) {
        self.ask("/v1/demand")
    }

    /// Has the heads list these models. One that answers is enough, since it tells the others.
    pub(crate) fn declare(&self, declaration: &Declaration) -> Result<()> {
        let body = serde_json::json!(declaration).to_string();
        let declare = |url: &HeadUrl| {
            let reply = url.call_as_admin(Method::POST, DECLARE, Some(&body), &self.token)?;
            match serde_json::from_slice(&reply.body) {
                Ok(Problem { error, .. }) => Err(url.failed(error)),
                Err(_) => url.expect_success(&reply),
            }
        };
        let outcomes = parallel::map(&self.urls, declare).into_iter();
        outcomes
            .reduce(|first, next| next.or(first))
            .unwrap_or(Ok(()))
    }

    fn ask<T: DeserializeOwned + Send>(&self, path: &str) -> (BTreeMap<String, T>, Option<Error>) {
        let (mut answers, mut errors) = (BTreeMap::new(), Vec::new());
        let ask = |url: &HeadUrl| {
            let reply = url.call_as_admin(Method::GET, path, None, &self.token);
            (
                url.to_string(),
                reply.and_then(|it| url.read_json(path, it)),
            )
        };
        for (url, answer) in parallel::map(&self.urls, ask) {
            match answer {
                Ok(answer) => drop(answers.insert(url, answer)),
                Err(error) => errors.push(error),
            }
        }
        let mut causes: Vec<_> = errors.iter().map(Error::to_string).collect();
        causes.dedup();
        // Asking again does not help when it is the token that is wrong for each.
        let kind = match errors.iter().any(|it| matches!(it, Error::Failed(_))) {
            true => Error::Failed,
            false => Error::Usage,
        };
        (
            answers,
            (!causes.is_empty()).then(|| kind(causes.join("; "))),
        )
    }
}

impl HeadUrl {
    pub(crate) fn check_ready(&self) -> Result<()> {
        self.expect_success(&self.readiness()?)
    }

    /// A node tells it whether or not it is ready.
    pub(crate) fn peer_id(&self) -> Result<String> {
        let readiness: Readiness = self.read_json(READY, self.readiness()?)?;
        Ok(readiness.id)
    }

    fn readiness(&self) -> Result<Reply> {
        let client = self.route(fetch::for_operator(), &self.local_addresses());
        self.call(
            client.timeout(CHECK_TIMEOUT),
            Method::GET,
            READY,
            None,
            None,
        )
    }

    /// Has the head leave the mesh.
    pub(crate) fn drain(&self, token: &Token) -> Result<()> {
        self.expect_success(&self.call_as_admin(Method::DELETE, "/v1/dnt/_node", None, token)?)
    }

    pub(crate) fn host_and_port(&self) -> Option<(String, u16)> {
        let uri: Uri = self.0.parse().ok()?;
        let usual_port = if self.0.starts_with("https") { 443 } else { 80 };
        let host = uri.host()?.trim_matches(['[', ']']);
        Some((host.to_owned(), uri.port_u16().unwrap_or(usual_port)))
    }

    /// Whether both lead to one socket now, as a DNS name does once it has been repointed.
    pub(crate) fn is_same_server(&self, other: &Self) -> bool {
        let theirs = other.addresses();
        self == other || self.addresses().iter().any(|it| theirs.contains(it))
    }

    /// None if the lookup hangs, as it may where only a proxy knows the name.
    fn addresses(&self) -> Vec<SocketAddr> {
        let ((sender, found), at) = (mpsc::channel(), self.host_and_port());
        std::thread::spawn(move || sender.send(at.and_then(|at| at.to_socket_addrs().ok())));
        let addresses = found.recv_timeout(CHECK_TIMEOUT).ok().flatten();
        addresses.into_iter().flatten().collect()
    }

    /// Those that are this machine's. A head is local if it has any.
    fn local_addresses(&self) -> Vec<SocketAddr> {
        let mut addresses = self.addresses();
        addresses.retain(|it| fetch::is_this_machine(it.ip()));
        addresses
    }

    /// A local head is called at those addresses, since a proxy would carry the call off the machine.
    fn route(&self, client: ClientBuilder, local: &[SocketAddr]) -> ClientBuilder {
        match self.host_and_port().filter(|_| !local.is_empty()) {
            Some((host, _)) => client.no_proxy().resolve_to_addrs(&host, local),
            None => client,
        }
    }

    /// Only a request that reads, and has no token, follows a redirect.
    fn call(
        &self,
        mut client: ClientBuilder,
        method: Method,
        path: &str,
        body: Option<&str>,
        token: Option<&str>,
    ) -> Result<Reply> {
        if token.is_none() && method == Method::GET {
            client = client.redirect(Policy::default());
        }
        let exchange = async {
            let url = format!("{self}{path}");
            let request = |client: &Client| match body {
                Some(body) => client.request(method, url).body(body.to_owned()),
                None => client.request(method, url),
            };
            let mut reply = fetch::send(client, token, request).await?;
            let body = fetch::read(&mut reply, MAX_TABLE_BYTES).await?.into();
            let status = reply.status();
            Ok(Reply { status, body })
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let reply = runtime.and_then(|runtime| {
            let reply = runtime.block_on(exchange);
            // A lookup of the name that hangs must not outlast the deadline.
            runtime.shutdown_background();
            reply
        });
        reply.map_err(|cause| self.failed(cause))
    }

    fn expect_success(&self, reply: &Reply) -> Result<()> {
        match reply.status {
            status if status.is_success() => Ok(()),
            status => Err(self.failed(status)),
        }
    }

    fn read_json<T: DeserializeOwned>(
        &self,
        path: &str,
        Reply { status, body }: Reply,
    ) -> Result<T> {
        if status == 403 && self.0.starts_with("http:") {
            let cause = format!("{path} gave {status}; a head that has tls.cert needs https://");
            return Err(self.failed(cause));
        }
        let answer = serde_json::from_slice(&body).ok();
        let answer = answer.filter(|_| status.is_success() || path == READY);
        answer.ok_or_else(|| self.failed(format!("{path} gave {status}, and not a head's answer")))
    }

    fn failed(&self, cause: impl fmt::Display) -> Error {
        Error::Failed(format!("{self}: {cause}"))
    }
}

impl fmt::Display for HeadUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Table {
    /// A job serves when a head can send it a request, whatever the job itself believes.
    pub(crate) fn correct(&self, jobs: &mut [Job]) {
        for job in jobs.iter_mut().filter(|job| job.is_live()) {
            if self.0.iter().any(|record| serves_as(record, job)) {
                job.reported = Some(Phase::Serving);
            } else if job.reported == Some(Phase::Serving) {
                (job.reported, job.is_unconfirmed) = (Some(Phase::Loading), true);
            }
        }
    }
}

fn serves_as(record: &Record, job: &Job) -> bool {
    let label = |name| record.labels.get(name);
    record.is_serving()
        && job
            .tag()
            .is_some_and(|tag| label("fleet_cluster") == Some(&tag.cluster))
        && label("fleet_job").and_then(|id| id.parse().ok()) == Some(job.id)
}
