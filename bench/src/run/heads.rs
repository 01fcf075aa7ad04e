//! Sets the policy of live heads through their operator's API, and puts back the one that they had.
//! Their table also gives the workers' names.

use std::collections::BTreeMap;
use std::time::Duration;

use otela_common::Accounts;
use otela_controlplane::fetch;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::timeout;

use super::address::http_url;
use super::args::RunArgs;
use super::endpoint::tls_config;
use crate::error::{Context, Error, Result};
use crate::system;
use crate::table::printable;

const ROUTE: &str = "/v1/admin/routing";
const NAME_EACH: &str = "give the own address of each head behind --url as --admin-url";
const PATIENCE: Duration = Duration::from_secs(15);
/// The report can do without names.
const NAMES_PATIENCE: Duration = Duration::from_secs(5);
/// Leaves room for the table of a large mesh.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// How often an address is asked who it is, each time on a new connection, to find a load balancer.
const IDENTITY_CHECKS: u32 = 8;
const RESTORE_ATTEMPTS: u32 = 4;
const RESTORE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Routing {
    #[serde(rename = "lb-policy")]
    policy: String,
    #[serde(default, rename = "scalability.weighted_routing")]
    is_weighted: bool,
}

/// A node's record.
#[derive(Deserialize)]
struct Member {
    id: String,
    role: Vec<String>,
    #[serde(default)]
    status: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

struct Head {
    url: Url,
    tls: Option<rustls::ClientConfig>,
    token: Option<String>,
    /// The policy that it would have without the run.
    own: String,
    /// The policies that it may have from this run. A change that got no answer may still be made.
    given: Vec<String>,
}

/// None unless policies are compared.
#[derive(Default)]
pub(super) struct Heads {
    all: Vec<Head>,
    /// That some requests may not follow the policies.
    pub(super) warning: Option<String>,
}

impl Heads {
    /// Reads each head's policy, and changes nothing.
    pub(super) async fn open(args: &RunArgs) -> Result<Self> {
        let front = http_url("--url", &args.url)?.origin();
        let urls = match (&args.policies[..], &args.admin_urls[..]) {
            ([], _) => return Ok(Self::default()),
            (_, []) => vec![front.ascii_serialization()],
            (_, given) => given.to_vec(),
        };
        if args.admin_tokens.is_empty() {
            return Err(Error::new(
                "--policy needs the heads' admin token, or one for each --admin-url, \
                 in OTELA_BENCH_ADMIN_TOKEN or --admin-token",
            ));
        }
        let tokens = match &args.admin_tokens[..] {
            each if each.len() == urls.len() => each.to_vec(),
            // One token for all may itself hold commas.
            parts => vec![parts.join(","); urls.len()],
        };
        let (mut all, mut ids) = (Vec::new(), Vec::new());
        for (url, token) in urls.iter().zip(tokens) {
            let mut head = Head::at(http_url("--admin-url", url)?, Some(token.trim()), args)?;
            let routing = head.get().await.context("cannot read the policy")?;
            if routing.is_weighted {
                let cause = "scalability.weighted_routing is on, and replaces every policy";
                return Err(cause).context(head.url);
            }
            ids.push(head.only_id().await?);
            head.own = routing.policy;
            all.push(head);
        }
        let table: BTreeMap<String, Member> = all[0].read("dnt/table").await?;
        let is_other =
            |it: &&Member| it.role == ["head"] && it.status != "left" && !ids.contains(&it.id);
        let others = table.values().filter(is_other).count();
        // Some balancers keep a client on one head for a while, so a single ID proves nothing.
        if others > 0 && args.admin_urls.is_empty() {
            return Err(format!("this mesh has several heads; {NAME_EACH}")).context(&urls[0]);
        }
        let is_direct = all.iter().any(|head| head.url.origin() == front);
        let warning = (others > 0 && !is_direct).then(|| {
            format!(
                "--admin-url leaves out {others} of the mesh's heads; \
                 requests that --url leads there do not follow the policies"
            )
        });
        Ok(Self { all, warning })
    }

    /// What a person needs to know if this process is killed.
    pub(super) fn own_policies(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(|head| {
            let (origin, own) = (head.url.origin().ascii_serialization(), head.own.as_bytes());
            format!(
                "{origin} has the policy {}, and gets it back afterwards.",
                printable(own)
            )
        })
    }

    pub(super) async fn set(&mut self, policy: &str) -> Result<()> {
        for head in &mut self.all {
            let mut is_refused = false;
            let set = head.call(Some(Some(policy)), &mut is_refused).await;
            if set.is_ok() {
                head.given.clear();
            }
            head.given.extend((!is_refused).then(|| policy.to_owned()));
            set.context(format_args!("cannot set the policy {policy}"))?;
        }
        Ok(())
    }

    /// A warning for each head that no longer has `policy`, as after a restart. What it has then is its own.
    pub(super) async fn check(&mut self, policy: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for head in &mut self.all {
            warnings.extend(match head.get().await {
                Ok(now) if now.policy == policy && !now.is_weighted => None,
                Ok(now) => {
                    if now.policy != policy {
                        (head.own, head.given) = (now.policy, Vec::new());
                    }
                    Some(format!(
                        "the policy at {} changed during the step",
                        head.url
                    ))
                }
                Err(error) => Some(format!("the policy could not be confirmed: {error}")),
            });
        }
        warnings
    }

    /// The label `name` of each node that has one, by peer ID, if a head shows its table.
    /// Only a run that sets policies shows the admin token, since `--url` may be anybody's server.
    pub(super) async fn names(&self, args: &RunArgs) -> Option<BTreeMap<String, String>> {
        let front = http_url("--url", &args.url).ok()?.join("/").ok()?;
        let front = Head::at(front, None, args).ok()?;
        let table = self.all.first().unwrap_or(&front).read("dnt/table");
        let table: BTreeMap<String, Member> = timeout(NAMES_PATIENCE, table).await.ok()?.ok()?;
        let name = |it: Member| Some((it.id, printable(it.labels.get("name")?.as_bytes())));
        Some(table.into_values().filter_map(name).collect())
    }

    /// Tries every head, whatever became of the others.
    pub(super) async fn restore(&self) -> Result<()> {
        let mut failures = Vec::new();
        for head in self.all.iter().filter(|head| !head.given.is_empty()) {
            if let Ok(Routing { policy, .. }) = head.get().await
                && policy != head.own
                && !head.given.contains(&policy)
            {
                let (origin, policy) = (
                    head.url.origin().ascii_serialization(),
                    printable(policy.as_bytes()),
                );
                system::print(&format!(
                    "{origin} got the policy {policy} during the run, and keeps it.\n"
                ));
                continue;
            }
            let mut restored = head.restore().await;
            for _ in 1..RESTORE_ATTEMPTS {
                if restored.is_err() {
                    tokio::time::sleep(RESTORE_PAUSE).await;
                    restored = head.restore().await;
                }
            }
            let own = printable(head.own.as_bytes());
            failures.extend(restored.err().map(|error| {
                format!("cannot restore the policy: {error}; on that head, run: otela admin routing lb-policy={own}")
            }));
        }
        (failures.is_empty().then_some(())).context(failures.join("; "))
    }
}

impl Head {
    fn at(mut url: Url, token: Option<&str>, args: &RunArgs) -> Result<Self> {
        let base = url.path().trim_end_matches('/').trim_end_matches("/v1");
        url.set_path(&format!("{base}{ROUTE}"));
        url.set_query(None);
        let tls = (url.scheme() == "https").then(|| tls_config(args.ca_file.as_deref()));
        Ok(Self {
            url,
            tls: tls.transpose()?,
            token: token.map(str::to_owned),
            own: String::new(),
            given: Vec::new(),
        })
    }

    /// Behind a load balancer, one head would get a policy and another the restore.
    async fn only_id(&self) -> Result<String> {
        let first: Member = self.read("self").await?;
        for _ in 1..IDENTITY_CHECKS {
            if self.read::<Member>("self").await?.id != first.id {
                return Err(format!("several heads answer here; {NAME_EACH}"))
                    .context(self.url.origin().ascii_serialization());
            }
        }
        Ok(first.id)
    }

    /// `route` is what follows `/v1/`.
    async fn read<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        let url = self.url.join(&format!("../{route}")).context(&self.url)?;
        self.send(&url, None, &mut false).await
    }

    /// Takes the change back if that is enough, so that the head follows its own settings again.
    async fn restore(&self) -> Result<()> {
        if self.call(Some(None), &mut false).await?.policy != self.own {
            self.call(Some(Some(&self.own)), &mut false).await?;
        }
        Ok(())
    }

    async fn get(&self) -> Result<Routing> {
        self.call(None, &mut false).await
    }

    async fn call(&self, change: Option<Option<&str>>, is_refused: &mut bool) -> Result<Routing> {
        self.send(&self.url, change, is_refused).await
    }

    /// `is_refused` is set if the head says that it changed nothing.
    async fn send<T: DeserializeOwned>(
        &self,
        url: &Url,
        change: Option<Option<&str>>,
        is_refused: &mut bool,
    ) -> Result<T> {
        let client = match &self.tls {
            Some(tls) => fetch::plain(Accounts::Any).tls_backend_preconfigured(tls.clone()),
            // Without a certificate, only the port's owner tells who would get the token.
            None => fetch::plain(Accounts::Usual),
        };
        let sent = fetch::send(
            client.timeout(PATIENCE),
            self.token.as_deref(),
            |it| match change {
                None => it.get(url.clone()),
                Some(policy) => it
                    .request(Method::PATCH, url.clone())
                    .json(&json!({"lb-policy": policy})),
            },
        );
        let mut reply = sent.await.context(url)?;
        let body = fetch::read(&mut reply, MAX_REPLY_BYTES).await;
        let (body, status) = (body.context(url)?, reply.status());
        if !status.is_success() {
            *is_refused = status.is_client_error();
            return Err(format!("{status}: {}", printable(&body))).context(url);
        }
        let parsed = serde_json::from_slice(&body).ok();
        parsed.context("that is no otela head's reply").context(url)
    }
}
