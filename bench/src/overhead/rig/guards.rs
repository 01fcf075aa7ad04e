//! What a head asks of its clients: nothing, HTTPS, or an API key and a rate limit.

use std::path::Path;
use std::process::Command;

use crate::error::{Context, Error, Result};
use crate::local::WITHOUT_KEYS;
use crate::overhead::plan::Contender;
use crate::tls::{CERT_FILE, KEY_FILE};
use crate::traffic::{Driver, Front, probe};

/// Every request is counted against it, and no core is fast enough to reach it.
const REQUESTS_A_SECOND: u32 = 1_000_000;

/// Also adds to `front` what clients must then send.
pub(super) fn head_settings(
    otela: &Path,
    contender: Contender,
    dir: &Path,
    front: &mut Front,
) -> Result<Vec<String>> {
    let file = |name| dir.join(name).display().to_string();
    Ok(match contender {
        Contender::OtelaHttps => vec![
            format!("tls.cert={}", file(CERT_FILE)),
            format!("tls.key={}", file(KEY_FILE)),
            WITHOUT_KEYS.to_owned(),
        ],
        Contender::OtelaGuarded | Contender::OtelaMetered => {
            let keys = file("keys.json");
            let key = create_key(otela, dir, &keys)?;
            front.fields = format!("Authorization: Bearer {key}\r\n");
            let is_limited = contender == Contender::OtelaGuarded;
            let limit = [
                "security.rate_limit.enabled=true".to_owned(),
                format!("security.rate_limit.requests_per_second={REQUESTS_A_SECOND}"),
                format!("security.rate_limit.burst={REQUESTS_A_SECOND}"),
            ];
            let limit = limit.into_iter().filter(|_| is_limited);
            Vec::from_iter(limit.chain([format!("security.api_keys_file={keys}")]))
        }
        _ => vec![WITHOUT_KEYS.to_owned()],
    })
}

fn create_key(otela: &Path, dir: &Path, file: &str) -> Result<String> {
    let mut command = Command::new(otela);
    command.arg("--config-dir").arg(dir);
    command.args(["keys", "create", "--name", "bench", "--file", file]);
    crate::system::output(&mut command).context("cannot create an API key")
}

/// A head that checks nothing would meet its target for the wrong reason.
pub(super) async fn check_key_is_needed(driver: Driver, front: &Front) -> Result<()> {
    match probe(driver, &front.addr.into(), None).await {
        Err(refusal) if refusal.to_string().contains("status 401") => Ok(()),
        _ => Err(Error::new(
            "the head did not refuse a request without a key",
        )),
    }
}
