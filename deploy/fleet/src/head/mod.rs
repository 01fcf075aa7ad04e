//! A head's HTTP API, as far as the fleet needs it.

mod local;
mod token;

pub(crate) use token::Token;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::Agent;
use ureq::http::{Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::{Error, Result};
use crate::parallel;
use crate::scale::{Answers, Demand};
use crate::secrets::Secrets;
use crate::slurm::{Job, Phase};
use crate::yaml::kinds::Kind;

const TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TABLE_BYTES: u64 = 64 << 20;

type Reply = ureq::http::Response<ureq::Body>;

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

#[derive(Deserialize)]
struct Record {
    connected: bool,
    service: Option<Vec<serde::de::IgnoredAny>>,
    labels: Option<BTreeMap<String, String>>,
}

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
        match self.ask::<BTreeMap<String, Record>>("/v1/dnt/table") {
            (tables, Some(error)) if tables.is_empty() => Err(error),
            (tables, _) => Ok(Table(
                tables
                    .into_values()
                    .flat_map(BTreeMap::into_values)
                    .collect(),
            )),
        }
    }

    /// The error names the heads that gave no answer.
    pub(crate) fn demand(&self) -> (Answers, Option<Error>) {
        self.ask::<Demand>("/v1/demand")
    }

    fn ask<T: DeserializeOwned + Send>(&self, path: &str) -> (BTreeMap<String, T>, Option<Error>) {
        let (mut answers, mut errors) = (BTreeMap::new(), Vec::new());
        let ask = |url: &HeadUrl| {
            let reply = url.call_as_admin(Method::GET, path, &self.token);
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
        let reply = agent(CHECK_TIMEOUT).get(format!("{self}/v1/ready")).call();
        reply.map(drop).map_err(|cause| self.failed(cause))
    }

    /// A node tells it whether or not it is ready.
    pub(crate) fn peer_id(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Own {
            id: String,
        }
        let reply = self.call(&agent(CHECK_TIMEOUT), Method::GET, "/v1/ready", None)?;
        let own: Own = self.read_json("/v1/ready", reply)?;
        Ok(own.id)
    }

    /// Has the head leave the mesh.
    pub(crate) fn drain(&self, token: &Token) -> Result<()> {
        match self
            .call_as_admin(Method::DELETE, "/v1/dnt/_node", token)?
            .status()
        {
            status if status.is_success() => Ok(()),
            status => Err(self.failed(status)),
        }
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

    fn addresses(&self) -> Vec<SocketAddr> {
        let addresses = self
            .host_and_port()
            .and_then(|at| at.to_socket_addrs().ok());
        addresses.into_iter().flatten().collect()
    }

    fn call(
        &self,
        agent: &Agent,
        method: Method,
        path: &str,
        token: Option<&str>,
    ) -> Result<Reply> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{self}{path}"));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.body(()).map_err(|cause| self.failed(cause))?;
        let request = agent.configure_request(request).http_status_as_error(false);
        agent
            .run(request.build())
            .map_err(|cause| self.failed(cause))
    }

    fn read_json<T: DeserializeOwned>(&self, path: &str, mut reply: Reply) -> Result<T> {
        let status = reply.status();
        if status == 403 && self.0.starts_with("http:") {
            let cause = format!("{path} gave {status}; a head that has tls.cert needs https://");
            return Err(self.failed(cause));
        }
        let body = reply.body_mut().with_config().limit(MAX_TABLE_BYTES);
        let body = body.read_to_vec().map_err(|cause| self.failed(cause))?;
        let unreadable = |_| self.failed(format!("{path} gave {status}, and not a head's answer"));
        serde_json::from_slice(&body).map_err(unreadable)
    }

    fn failed(&self, cause: impl fmt::Display) -> Error {
        Error::Failed(format!("{self}: {cause}"))
    }
}

/// The system's authorities, which include a site's own, or the usual ones where it has none.
static TLS: LazyLock<TlsConfig> = LazyLock::new(|| {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = match system.is_empty() {
        true => RootCerts::WebPki,
        false => (system
            .iter()
            .map(|der| Certificate::from_der(der).to_owned()))
        .into(),
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    config.root_certs(roots).build()
});

fn agent(timeout: Duration) -> Agent {
    let config = Agent::config_builder().timeout_global(Some(timeout));
    config.tls_config(TLS.clone()).build().into()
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
            if self.0.iter().any(|record| record.serves_as(job)) {
                job.reported = Some(Phase::Serving);
            } else if job.reported == Some(Phase::Serving) {
                job.reported = Some(Phase::Loading);
            }
        }
    }
}

impl Record {
    fn serves_as(&self, job: &Job) -> bool {
        let (Some(labels), Some(tag)) = (&self.labels, job.tag()) else {
            return false;
        };
        self.connected
            && self.service.as_ref().is_some_and(|list| !list.is_empty())
            && labels.get("fleet_cluster") == Some(&tag.cluster)
            && labels.get("fleet_job").and_then(|id| id.parse().ok()) == Some(job.id)
    }
}
