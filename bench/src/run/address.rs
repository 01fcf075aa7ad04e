//! Where requests go, given a server, a base URL or the whole URL of an API.

use reqwest::Url;

use super::api::Api;
use crate::error::{Context, Error, Result};
use crate::table::name;

pub(super) struct Address {
    /// Without an API's route.
    base: Url,
    /// For the requests that name none.
    pub(super) api: Api,
}

impl Address {
    pub(super) fn new(given: &str, wanted: Option<Api>) -> Result<Self> {
        let mut base = http_url("--url", given)?;
        let path = base.path().trim_end_matches('/');
        let named = Api::at(path);
        if let Some((named, _)) = named.zip(wanted).filter(|(named, wanted)| named != wanted) {
            let named = name(named);
            return Err(Error::new(format!(
                "--url ends in the route of {named}, and --api names another; give the base URL"
            )));
        }
        let last = path.rsplit('/').next().unwrap_or_default();
        let path = match (named, last.as_bytes()) {
            (Some(api), _) => path[..path.len() - api.route().len()].to_owned(),
            (_, b"openai" | [b'v', b'0'..=b'9', ..]) => path.to_owned(),
            _ => format!("{path}/v1"),
        };
        base.set_path(&path);
        let api = named.or(wanted).unwrap_or_default();
        Ok(Self { base, api })
    }

    pub(super) fn url(&self, api: Api) -> Url {
        let mut url = self.base.clone();
        url.set_path(&(self.base.path().trim_end_matches('/').to_owned() + api.route()));
        url
    }
}

pub(super) fn http_url(flag: &str, given: &str) -> Result<Url> {
    let url = Url::parse(given).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context(format_args!(
        "{flag} must look like http://HOST:PORT or https://HOST/v1"
    ))?;
    if url.authority().contains('@') {
        return Err(Error::new(format!(
            "{flag} cannot hold a user or password; use --api-key or --header"
        )));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_a_base_url_and_a_whole_url_all_work() {
        for (given, added) in [
            ("http://example.org:8092", "/v1/chat/completions"),
            ("https://example.org/v1/", "chat/completions"),
            ("http://example.org/v1/service/llm", "/v1/chat/completions"),
            ("http://example.org/embeddings", ""),
            ("http://[2001:db8::1]:81/v1/completions?x=1", ""),
        ] {
            let address = Address::new(given, None).unwrap();
            assert_eq!(address.url(address.api).as_str(), given.to_owned() + added);
        }
    }

    #[test]
    fn other_urls_are_refused() {
        for url in [
            "example.org:8092",
            "ftp://example.org",
            "http://example.org:99999",
            "http://a:b@example.org",
            "",
        ] {
            assert!(Address::new(url, None).is_err(), "{url}");
        }
        assert!(Address::new("http://example.org/v1/messages", Some(Api::Chat)).is_err());
    }
}
