//! HTTPS, on the port that also takes links and plain HTTP.

mod hello;
mod pair;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwap;
pub(crate) use hello::{Greeted, NO_HANDSHAKE, greet, is_hello};
pub use pair::TlsFiles;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::server::{NoServerSessionStorage, ProducesTickets};
use rustls::sign::SingleCertAndKey;

/// HTTP/2's name in ALPN.
pub(super) const HTTP2: &[u8] = b"h2";
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The certificate that new connections are shown. Open ones keep their keys whatever it becomes.
pub(crate) struct Https {
    config: Arc<ArcSwap<ServerConfig>>,
    /// Makes the watching thread look at once. Dropping it ends the thread.
    prompt: mpsc::SyncSender<()>,
}

impl Https {
    pub(crate) fn start(files: &TlsFiles) -> Result<Self, String> {
        // One ticket key for all threads and certificates, so that a session resumes on any.
        let tickets = aws_lc_rs::Ticketer::new().map_err(|e| format!("cannot start HTTPS: {e}"))?;
        let texts = files.read();
        let config = Arc::new(ArcSwap::from_pointee(configure(files, &texts, &tickets)?));
        let (prompt, prompts) = mpsc::sync_channel(1);
        let (files, current) = (files.clone(), Arc::clone(&config));
        // A read can hang on a network file system, so no thread that serves may make it.
        let thread = thread::Builder::new().name("otela-tls".to_owned());
        let watcher = thread.spawn(move || watch(&files, texts, &tickets, &current, &prompts));
        watcher.map_err(|error| format!("cannot start HTTPS: {error}"))?;
        Ok(Self { config, prompt })
    }

    pub(crate) fn reload(&self) {
        let _ = self.prompt.try_send(());
    }
}

/// Contents are compared, because a swapped link or a restored file may keep its times.
fn watch(
    files: &TlsFiles,
    mut seen: pair::Texts,
    tickets: &Arc<dyn ProducesTickets>,
    current: &ArcSwap<ServerConfig>,
    prompts: &mpsc::Receiver<()>,
) {
    let mut failure = None;
    while prompts.recv_timeout(RELOAD_INTERVAL) != Err(RecvTimeoutError::Disconnected) {
        let texts = files.read();
        if texts != seen {
            seen = texts;
            let reloaded = configure(files, &seen, tickets).map(|config| {
                current.store(Arc::new(config));
                tracing::info!("Reloaded the HTTPS certificate");
            });
            failure = reloaded.err();
        } else if let Some(cause) = failure.take() {
            // Only now: the two files are seldom replaced in the same instant.
            tracing::warn!("Keeping the old HTTPS certificate: {cause}");
        }
    }
}

fn configure(
    files: &TlsFiles,
    texts: &pair::Texts,
    tickets: &Arc<dyn ProducesTickets>,
) -> Result<ServerConfig, String> {
    let identity = files.parse(texts)?;
    pair::log_validity(&identity);
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![HTTP2.to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.ticketer = Arc::clone(tickets);
    Ok(config)
}
