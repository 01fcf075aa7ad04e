//! Sets the policy of live heads through their operator's API, and puts back the one that they had.

use std::time::Duration;

use otela_common::Accounts;
use otela_controlplane::fetch;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::json;

use super::address::http_url;
use super::args::RunArgs;
use super::endpoint::tls_config;
use crate::error::{Context, Error, Result};
use crate::table::printable;

const ROUTE: &str = "/v1/admin/routing";
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 4 << 20;
const RESTORE_ATTEMPTS: u32 = 4;
const RESTORE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
struct Routing {
    #[serde(rename = "lb-policy")]
    policy: String,
    #[serde(default, rename = "scalability.weighted_routing")]
    is_weighted: bool,
}

struct Head {
    url: Url,
    tls: Option<rustls::ClientConfig>,
    token: String,
    /// The policy that it had before the run.
    own: String,
    /// Set before a change is sent, since one that gets no answer may still be made.
    is_touched: bool,
}

/// None unless policies are compared.
pub(super) struct Heads(Vec<Head>);

impl Heads {
    /// Reads each head's policy, and changes nothing.
    pub(super) async fn open(args: &RunArgs) -> Result<Self> {
        let urls = match (&args.policies[..], &args.admin_urls[..]) {
            ([], _) => return Ok(Self(Vec::new())),
            (_, []) => {
                let url = http_url("--url", &args.url)?;
                vec![url.origin().ascii_serialization()]
            }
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
        let mut heads = Vec::new();
        for (url, token) in urls.iter().zip(tokens) {
            let mut url = http_url("--admin-url", url)?;
            let base = url.path().trim_end_matches('/').trim_end_matches("/v1");
            url.set_path(&format!("{base}{ROUTE}"));
            url.set_query(None);
            let is_https = url.scheme() == "https";
            let mut head = Head {
                url,
                tls: is_https
                    .then(|| tls_config(args.ca_file.as_deref()))
                    .transpose()?,
                token: token.trim().to_owned(),
                own: String::new(),
                is_touched: false,
            };
            let routing = head.get().await.context("cannot read the policy")?;
            if routing.is_weighted {
                let cause = "scalability.weighted_routing is on, and replaces every policy";
                return Err(cause).context(head.url);
            }
            head.own = routing.policy;
            heads.push(head);
        }
        Ok(Self(heads))
    }

    /// What a person needs to know if this process is killed.
    pub(super) fn own_policies(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|head| {
            let (origin, own) = (head.url.origin().ascii_serialization(), head.own.as_bytes());
            format!(
                "{origin} has the policy {}, and gets it back afterwards.",
                printable(own)
            )
        })
    }

    pub(super) async fn set(&mut self, policy: &str) -> Result<()> {
        for head in &mut self.0 {
            let was_touched = std::mem::replace(&mut head.is_touched, true);
            let mut is_refused = false;
            let set = head.call(Some(Some(policy)), &mut is_refused).await;
            head.is_touched = was_touched || !is_refused;
            set.context(format_args!("cannot set the policy {policy}"))?;
        }
        Ok(())
    }

    /// A warning for each head that no longer has `policy`, as after a restart.
    pub(super) async fn check(&self, policy: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        for head in &self.0 {
            warnings.extend(match head.get().await {
                Ok(now) if now.policy == policy && !now.is_weighted => None,
                Ok(_) => Some(format!(
                    "the policy at {} changed during the step",
                    head.url
                )),
                Err(error) => Some(format!("the policy could not be confirmed: {error}")),
            });
        }
        warnings
    }

    /// Tries every head, whatever became of the others.
    pub(super) async fn restore(self) -> Result<()> {
        let mut failures = Vec::new();
        for head in self.0.iter().filter(|head| head.is_touched) {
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

    /// `is_refused` is set if the head says that it changed nothing.
    async fn call(&self, change: Option<Option<&str>>, is_refused: &mut bool) -> Result<Routing> {
        let client = match &self.tls {
            Some(tls) => fetch::plain(Accounts::Any).tls_backend_preconfigured(tls.clone()),
            // Without a certificate, only the port's owner tells who would get the token.
            None => fetch::plain(Accounts::Usual),
        };
        let url = self.url.clone();
        let sent = fetch::send(
            client.timeout(PATIENCE),
            Some(&self.token),
            |it| match change {
                None => it.get(url),
                Some(policy) => it
                    .request(Method::PATCH, url)
                    .json(&json!({"lb-policy": policy})),
            },
        );
        let mut reply = sent.await.context(&self.url)?;
        let body = fetch::read(&mut reply, MAX_REPLY_BYTES).await;
        let (body, status) = (body.context(&self.url)?, reply.status());
        if !status.is_success() {
            *is_refused = status.is_client_error();
            return Err(format!("{status}: {}", printable(&body))).context(&self.url);
        }
        let routing = serde_json::from_slice(&body).ok();
        routing
            .context("that is no otela head's reply")
            .context(&self.url)
    }
}
