//! A head's HTTP API, as far as the fleet needs it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::{Error, Result};
use crate::parallel;
use crate::scale::{Answers, Demand};
use crate::slurm::{Job, Phase};
use crate::yaml::kinds::{Kind, one_line};
use crate::yaml::read_text;

const TIMEOUT: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_TABLE_BYTES: u64 = 64 << 20;

/// Without a trailing slash or `/v1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadUrl(String);

pub(crate) const HEAD_URL: Kind<HeadUrl> = Kind {
    expected: "a head's URL without a password, such as http://203.0.113.10:8092",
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
    /// Heads with API keys show their table only to the admin.
    token_file: Option<PathBuf>,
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
        (!urls.is_empty()).then_some(Self { urls, token_file })
    }

    /// The command line's heads and token, each in place of the fleet file's. The file's token is
    /// for the file's heads alone.
    pub(crate) fn chosen(
        urls: &[HeadUrl],
        token_file: Option<&Path>,
        filed: Option<Self>,
    ) -> Option<Self> {
        let mut list = Self::new(urls.to_vec(), None).or(filed)?;
        list.token_file = token_file.map(Path::to_owned).or(list.token_file);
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
        let (mut answers, mut causes) = (BTreeMap::new(), Vec::new());
        let token = match self.token_file.as_deref().map(read_token).transpose() {
            Ok(token) => token,
            Err(error) => return (answers, Some(error)),
        };
        let ask = |url| (url, HeadUrl::get_json(url, path, token.as_deref(), TIMEOUT));
        for (url, answer) in parallel::map(&self.urls, ask) {
            match answer {
                Ok(answer) => drop(answers.insert(url.to_string(), answer)),
                Err(error) => causes.push(error.to_string()),
            }
        }
        let error = (!causes.is_empty()).then(|| Error::Failed(causes.join("; ")));
        (answers, error)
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
        let own: Own = self.get_json("/v1/ready", None, CHECK_TIMEOUT)?;
        Ok(own.id)
    }

    /// Has the head leave the mesh.
    pub(crate) fn drain(&self, admin_token: Option<&str>) -> Result<()> {
        let mut request = agent(TIMEOUT).delete(format!("{self}/v1/dnt/_node"));
        if let Some(token) = admin_token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.force_send_body().content_type("application/json");
        request
            .send("{}")
            .map(drop)
            .map_err(|cause| self.failed(cause))
    }

    pub(crate) fn host_and_port(&self) -> Option<(String, u16)> {
        let uri: Uri = self.0.parse().ok()?;
        let usual_port = if self.0.starts_with("https") { 443 } else { 80 };
        let host = uri.host()?.trim_matches(['[', ']']);
        Some((host.to_owned(), uri.port_u16().unwrap_or(usual_port)))
    }

    /// Whether both lead to one socket now, as a DNS name does once it has been repointed.
    pub(crate) fn is_same_server(&self, other: &Self) -> bool {
        let resolve = |url: &Self| -> Vec<SocketAddr> {
            let addresses = url.host_and_port().and_then(|at| at.to_socket_addrs().ok());
            addresses.into_iter().flatten().collect()
        };
        let theirs = resolve(other);
        self == other || resolve(self).iter().any(|address| theirs.contains(address))
    }

    fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        token: Option<&str>,
        timeout: Duration,
    ) -> Result<T> {
        let mut request = agent(timeout).get(format!("{self}{path}"));
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let reply = request.config().http_status_as_error(false).build().call();
        let mut reply = reply.map_err(|cause| self.failed(cause))?;
        let status = reply.status();
        if status == 401 {
            return Err(self.failed(match token {
                Some(_) => {
                    "it refuses the admin token; the file must hold its security.admin_token"
                }
                None => {
                    "it needs its admin token; name the file as admin_token_file in the fleet \
                     file, or as --admin-token-file"
                }
            }));
        }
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

pub(crate) fn read_token(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    let token = one_line(&text).ok_or_else(|| {
        let path = path.display();
        Error::Usage(format!(
            "{path} must hold the admin token on one line, and nothing else"
        ))
    })?;
    Ok(token.to_owned())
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

fn agent(timeout: Duration) -> ureq::Agent {
    let config = ureq::Agent::config_builder().timeout_global(Some(timeout));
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
