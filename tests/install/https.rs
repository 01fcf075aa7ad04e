//! What another machine gets from the examples' ports.

use std::process::Command;

use crate::support::network::{Host, Switch};
use crate::support::sites::{NAME_SERVER, name_server};
use crate::support::{Authority, Process, wait_until};

const CHAT: [&str; 2] = ["--json", r#"{"model":"m","messages":[]}"#];
pub(crate) const STRANGER: &str = "203.0.113.99";

/// Hosts at `addresses`, and their name server, which knows these pairs of name and address.
pub(crate) fn named_hosts<const N: usize>(
    network: &Switch,
    names: &[(&str, &str)],
    addresses: [&str; N],
) -> (Process, [Host; N]) {
    let record = |(name, ip): &(&str, &str)| format!("--host-record={name},{ip}");
    let records = Vec::from_iter(names.iter().map(record));
    let hosts = addresses.map(|ip| network.host(ip));
    hosts.iter().for_each(|it| it.use_name_server(NAME_SERVER));
    (name_server(&network.host(NAME_SERVER), &records), hosts)
}

impl Authority {
    /// A client on `host` that trusts this authority, and calls the server at `base`.
    pub(crate) fn caller<'a>(&'a self, host: &'a Host, base: String) -> Caller<'a> {
        Caller {
            authority: self,
            host,
            base,
        }
    }
}

pub(crate) struct Caller<'a> {
    authority: &'a Authority,
    host: &'a Host,
    base: String,
}

impl Caller<'_> {
    /// The status that curl gets with `flags`, or 0 if there is no reply.
    pub(crate) fn status(&self, path: &str, flags: &[&str]) -> u16 {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--max-time", "30"]);
        curl.args(["--output", "/dev/null", "--write-out", "%{http_code}"]);
        curl.args(["--cacert", &self.authority.root()]).args(flags);
        curl.arg(format!("{}{path}", self.base));
        let mut curl = self.host.run(|| Process::spawn("curl", &mut curl));
        curl.wait();
        curl.log().parse().unwrap()
    }

    pub(crate) fn chat(&self, key: &str) -> u16 {
        let flags = [&CHAT[..], &["--oauth2-bearer", key]].concat();
        self.status("/v1/chat/completions", &flags)
    }

    #[track_caller]
    pub(crate) fn wait_until_served(&self, key: &str) {
        wait_until("a client with a key is served", || self.chat(key) == 200);
    }

    /// Without a key or the admin token, nothing is forwarded, read or written.
    #[track_caller]
    pub(crate) fn expect_closed(&self) {
        assert_eq!(self.status("/v1/health", &[]), 200);
        for (path, flags) in [
            ("/v1/chat/completions", &CHAT[..]),
            ("/v1/service/llm/v1/chat/completions", &CHAT),
            ("/v1/models", &[]),
            ("/v1/dnt/table", &[]),
            ("/metrics", &[]),
            ("/v1/admin/routing", &["--request", "PATCH", "--json", "{}"]),
        ] {
            assert_eq!(self.status(path, flags), 401, "{}{path}", self.base);
        }
    }
}
