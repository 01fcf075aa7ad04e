//! The answering end of a query stream. Any member of the mesh can open one, so all is rationed.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use libp2p::PeerId;
use libp2p::futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::{
    ANSWER, MAX_QUESTION_BYTES, MAX_ZEROS, METRICS, MetricsOf, PIECE, PING, REFUSAL, ZEROS,
    read_head, send,
};
use crate::engine::{self, connect};
use crate::fetch::MAX_REPLY_BYTES;
use crate::local::Local;
use crate::sync::lock;
use crate::{Config, MetricsConfig};

const MAX_STREAMS: usize = 64;
const MAX_STREAMS_OF_A_PEER: usize = 8;
const IDLE: Duration = Duration::from_secs(10);
const LIFETIME: Duration = Duration::from_secs(600);
const ENGINE_PATIENCE: Duration = Duration::from_secs(30);
/// For all askers together.
const ZEROS_A_MINUTE: u64 = 2 << 30;
const MINUTE: Duration = Duration::from_secs(60);

static NOTHING: [u8; PIECE] = [0; PIECE];

#[derive(Clone)]
pub(crate) struct Responder {
    config: Arc<Config>,
    local: watch::Receiver<Local>,
    rations: Arc<Mutex<Rations>>,
}

#[derive(Default)]
struct Rations {
    streams: HashMap<PeerId, usize>,
    /// The end of this minute, and the zeros sent in it.
    zeros: Option<(Instant, u64)>,
}

impl Rations {
    fn admit(&mut self, peer: PeerId) -> bool {
        let has_room = self.streams.values().sum::<usize>() < MAX_STREAMS
            && self.streams.get(&peer) < Some(&MAX_STREAMS_OF_A_PEER);
        if has_room {
            *self.streams.entry(peer).or_default() += 1;
        }
        has_room
    }

    fn release(&mut self, peer: PeerId) {
        self.streams.entry(peer).and_modify(|count| *count -= 1);
        self.streams.retain(|_, count| *count > 0);
    }

    fn spend_zeros(&mut self, count: u32, now: Instant) -> Result<(), String> {
        self.zeros.take_if(|(end, _)| now >= *end);
        let (_, spent) = self.zeros.get_or_insert((now + MINUTE, 0));
        if count > MAX_ZEROS {
            return Err(format!("it sends at most {MAX_ZEROS} bytes at once"));
        } else if *spent + u64::from(count) > ZEROS_A_MINUTE {
            return Err("it has sent all the probe bytes that it allows in a minute".to_owned());
        }
        *spent += u64::from(count);
        Ok(())
    }
}

/// One admitted stream.
struct Seat {
    responder: Responder,
    peer: PeerId,
    refusal: Option<&'static str>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.responder.rations).release(self.peer);
    }
}

impl Responder {
    pub(crate) fn new(config: Arc<Config>, local: watch::Receiver<Local>) -> Self {
        let rations = Arc::default();
        Self {
            config,
            local,
            rations,
        }
    }

    /// With a `refusal`, only pings are answered. `None` if too many streams are open.
    pub(crate) fn serve<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        peer: PeerId,
        refusal: Option<&'static str>,
        mut stream: S,
    ) -> Option<impl Future<Output = ()> + use<S>> {
        let is_admitted = lock(&self.rations).admit(peer);
        let seat = is_admitted.then(|| Seat {
            responder: self.clone(),
            peer,
            refusal,
        })?;
        Some(async move {
            let answers = async { while seat.answer(&mut stream).await.is_ok() {} };
            let _ = timeout(LIFETIME, answers).await;
            // A stream that is only dropped is reset, and a refusal on its way may be lost.
            let _ = timeout(IDLE, stream.close()).await;
        })
    }
}

impl Seat {
    async fn answer(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        let (kind, number) = timeout(IDLE, read_head(stream)).await??;
        let Responder { config, local, .. } = &self.responder;
        let cause = match (kind, self.refusal) {
            (PING, _) => return send(stream, (ANSWER, 0), b"").await,
            (_, Some(refusal)) => refusal.to_owned(),
            (ZEROS, None) => {
                let spent = lock(&self.responder.rations).spend_zeros(number, Instant::now());
                match spent {
                    Ok(()) => return send_zeros(stream, number).await,
                    Err(cause) => cause,
                }
            }
            (METRICS, None) if number <= MAX_QUESTION_BYTES => {
                let mut question = vec![0; number as usize];
                timeout(IDLE, stream.read_exact(&mut question)).await??;
                let of = serde_json::from_slice(&question)?;
                match engine_metrics(config, local, &of).await {
                    Ok(page) => {
                        let sent = send(stream, (ANSWER, page.len() as u32), &page);
                        return timeout(ENGINE_PATIENCE, sent).await?;
                    }
                    Err(cause) => cause.to_string(),
                }
            }
            _ => "its release does not know that question".to_owned(),
        };
        let sent = send(stream, (REFUSAL, cause.len() as u32), cause.as_bytes());
        timeout(IDLE, sent).await??;
        Err(io::Error::other(cause))
    }
}

async fn send_zeros(stream: &mut (impl AsyncWrite + Unpin), count: u32) -> io::Result<()> {
    send(stream, (ANSWER, count), b"").await?;
    for start in (0..count as usize).step_by(PIECE) {
        let piece = &NOTHING[..PIECE.min(count as usize - start)];
        timeout(IDLE, stream.write_all(piece)).await??;
    }
    stream.flush().await
}

/// The page of one of this node's engines, as the engine wrote it.
pub(crate) async fn engine_metrics(
    config: &Config,
    local: &watch::Receiver<Local>,
    of: &MetricsOf,
) -> io::Result<Bytes> {
    let path = choose_path(&config.metrics.path, &of.path).map_err(io::Error::other)?;
    let engine = (local.borrow().engines.iter()).find_map(|engine| {
        let it = &engine.config;
        let is_meant = (&it.name, &it.host, it.port) == (&of.service, &of.host, of.port);
        is_meant.then(|| engine.serving())?
    });
    let mut engine = engine.ok_or_else(|| io::Error::other("its engine is not up"))?;
    let exchange = async {
        let socket = connect(&mut engine.addrs, engine.accounts).await?;
        let key = engine.api_key.as_deref();
        engine::ask(
            socket,
            &engine.authority,
            (&path, None),
            key,
            MAX_REPLY_BYTES + 1,
        )
        .await
    };
    let reply = timeout(ENGINE_PATIENCE, exchange).await?;
    let failed = |cause| io::Error::other(format!("its engine's {path} {cause}"));
    match reply {
        Ok(reply) if reply.body().len() > MAX_REPLY_BYTES => {
            Err(failed("cannot be read: length limit exceeded".to_owned()))
        }
        Ok(reply) if reply.status().is_success() => Ok(reply.into_body()),
        Ok(reply) => Err(failed(format!("answered {}", reply.status()))),
        Err(cause) => Err(failed(format!("cannot be read: {cause}"))),
    }
}

/// The request carries the engine's key, and some engines act on a GET. So the asker may name only
/// a plain path that ends in `/metrics`, and this node's own setting comes first.
fn choose_path(own: &str, asked: &str) -> Result<String, String> {
    let [own, asked] = [own, asked].map(|path| {
        let path = path.strip_prefix('/').unwrap_or(path);
        // OpenTela reaches an engine's page through the worker's route to that engine.
        let within = path.strip_prefix("v1/_service/");
        let within = within.and_then(|it| it.split_once('/'));
        format!("/{}", within.map_or(path, |(_, rest)| rest))
    });
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte);
    if own != MetricsConfig::default().path {
        Ok(own)
    } else if asked.bytes().all(is_plain) && asked.trim_end_matches('/').ends_with("/metrics") {
        Ok(asked)
    } else {
        Err(format!(
            "set metrics.worker_metrics_path on the worker to have {asked:?} read"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_asker_can_name_no_path_but_one_of_metrics() {
        for (own, asked, chosen) in [
            ("/metrics", "/metrics/", "/metrics/"),
            ("metrics", "prometheus/metrics", "/prometheus/metrics"),
            ("/metrics", "/v1/_service/llm/metrics", "/metrics"),
            ("/stats?as=text", "/flush_cache", "/stats?as=text"),
        ] {
            assert_eq!(choose_path(own, asked).unwrap(), chosen);
        }
        for asked in ["/flush_cache", "/flush_cache?/metrics", "/a/../metrics", ""] {
            assert!(choose_path("/metrics", asked).is_err(), "{asked}");
        }
    }

    #[test]
    fn one_peer_cannot_take_every_stream() {
        let (mut rations, greedy) = (Rations::default(), PeerId::random());
        assert_eq!((0..99).filter(|_| rations.admit(greedy)).count(), 8);
        let others = (0..99).filter(|_| rations.admit(PeerId::random()));
        assert_eq!(others.count(), MAX_STREAMS - 8);
        (0..8).for_each(|_| rations.release(greedy));
        assert!(!rations.streams.contains_key(&greedy) && rations.admit(greedy));
    }

    #[test]
    fn zeros_run_out_and_come_back_after_a_minute() {
        let (mut rations, now) = (Rations::default(), Instant::now());
        assert!(rations.spend_zeros(MAX_ZEROS + 1, now).is_err());
        let granted = (0..99).filter(|_| rations.spend_zeros(MAX_ZEROS, now).is_ok());
        assert_eq!(granted.count(), 32);
        assert!(rations.spend_zeros(1, now + MINUTE / 2).is_err());
        assert!(rations.spend_zeros(MAX_ZEROS, now + MINUTE).is_ok());
    }
}
