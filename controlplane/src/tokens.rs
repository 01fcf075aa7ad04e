//! Asks the service at `security.auth_url` about clients' tokens, and remembers its verdicts.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use otela_common::{TokenCheck, Verdict};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::JoinSet;

use crate::fetch::{self, MAX_REPLY_BYTES};
use crate::sync::lock;

const TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPTED_LIFETIME: Duration = Duration::from_secs(60);
/// Short, because a token may be tried a moment before the service knows it.
const REFUSED_LIFETIME: Duration = Duration::from_secs(5);
const FAILURE_LIFETIME: Duration = Duration::from_millis(500);
const MAX_REMEMBERED: usize = 16_384;
const MAX_WAITING: usize = 1024;
/// Strangers choose the tokens, so they must not be able to flood the service through us.
const MAX_QUESTIONS: usize = 32;
const MAX_NAME_BYTES: usize = 128;

/// No verdict, if the service failed; and until when that holds.
type Answer = Arc<OnceCell<(Option<Verdict>, Instant)>>;

pub(crate) struct TokenDesk {
    service: Arc<Service>,
    /// By the token's digest. Requests that come together share one question.
    answers: HashMap<[u8; 32], Answer>,
    accepted: Arc<Mutex<HashSet<[u8; 32]>>>,
    waiting: JoinSet<()>,
}

struct Service {
    url: String,
    /// For new tokens, and for those that were accepted before, which strangers must not crowd out.
    seats: [Semaphore; 2],
    is_failing: AtomicBool,
}

impl TokenDesk {
    pub(crate) fn new(auth_url: &str) -> Self {
        let service = Service {
            url: format!("{auth_url}/api/keys/verify"),
            seats: [(); 2].map(|()| Semaphore::new(MAX_QUESTIONS / 2)),
            is_failing: AtomicBool::new(false),
        };
        Self {
            service: Arc::new(service),
            answers: HashMap::new(),
            accepted: Arc::default(),
            waiting: JoinSet::new(),
        }
    }

    pub(crate) fn take(&mut self, check: TokenCheck) {
        while self.waiting.try_join_next().is_some() {}
        let digest = Sha256::digest(&check.token).into();
        let is_familiar = lock(&self.accepted).contains(&digest);
        if self.waiting.len() >= MAX_WAITING * (1 + usize::from(is_familiar)) {
            return;
        }
        if self.answers.len() >= MAX_REMEMBERED {
            self.answers.clear();
        }
        let answer = self.answers.entry(digest);
        let answer = answer.or_default();
        if answer
            .get()
            .is_some_and(|(_, until)| *until <= Instant::now())
        {
            *answer = Answer::default();
        }
        let (answer, service) = (Arc::clone(answer), Arc::clone(&self.service));
        let accepted = Arc::clone(&self.accepted);
        self.waiting.spawn(async move {
            let ask = || service.answer(&check.token, is_familiar);
            if let (Some(verdict), _) = answer.get_or_init(ask).await {
                let mut accepted = lock(&accepted);
                if accepted.len() >= MAX_REMEMBERED {
                    accepted.clear();
                }
                match verdict {
                    Verdict::Refused => accepted.remove(&digest),
                    Verdict::Accepted { .. } => accepted.insert(digest),
                };
                let _ = check.verdict.set(verdict.clone());
            }
            drop(check.done);
        });
    }
}

impl Service {
    async fn answer(&self, token: &str, is_familiar: bool) -> (Option<Verdict>, Instant) {
        let asked = tokio::time::timeout(TIMEOUT, self.ask(token, is_familiar)).await;
        let verdict = asked.unwrap_or_else(|_| Err(io::Error::other("it did not answer in time")));
        if let (false, Err(cause)) = (self.is_failing.swap(verdict.is_err(), Relaxed), &verdict) {
            tracing::warn!("Refusing new tokens, because security.auth_url fails: {cause}");
        }
        let until = match verdict {
            Ok(Verdict::Accepted { until, .. }) => until,
            Ok(Verdict::Refused) => Instant::now() + REFUSED_LIFETIME,
            Err(_) => Instant::now() + FAILURE_LIFETIME,
        };
        (verdict.ok(), until)
    }

    async fn ask(&self, token: &str, is_familiar: bool) -> io::Result<Verdict> {
        let _seat = self.seats[usize::from(is_familiar)].acquire().await;
        let question = json!({ "token": token });
        let mut reply = fetch::send(fetch::with_https(), None, |it| {
            it.post(&self.url).json(&question)
        })
        .await?;
        let body = fetch::read(&mut reply, MAX_REPLY_BYTES).await?;
        read(reply.status(), &body, Instant::now()).map_err(io::Error::other)
    }
}

/// Errors never quote the reply, which may repeat the token.
fn read(status: StatusCode, body: &[u8], now: Instant) -> Result<Verdict, String> {
    match status.as_u16() {
        200..300 => {}
        400 | 401 | 403 | 404 | 410 | 422 => return Ok(Verdict::Refused),
        _ => return Err(format!("it answered {status}")),
    }
    let reply: Value = serde_json::from_slice(body).map_err(|_| "its reply is not JSON")?;
    let name = |key: &str| {
        let text = match &reply[key] {
            Value::String(text) if !text.is_empty() => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => return Ok(None),
        };
        match text.len() <= MAX_NAME_BYTES && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Some(text)),
            false => Err(format!("its {key} is not one word of ASCII")),
        }
    };
    Ok(match (name("wallet")?, name("key_id")?) {
        _ if reply["valid"] == false => Verdict::Refused,
        (None, None) => Verdict::Refused,
        (wallet, key_id) => Verdict::Accepted {
            id: [wallet.clone(), key_id]
                .map(Option::unwrap_or_default)
                .join("/"),
            wallet,
            until: now + ACCEPTED_LIFETIME,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_that_was_accepted_is_checked_again_while_strangers_fill_the_line() {
        let service =
            axum::Router::new().fallback(async |body: String| match body.contains("good") {
                true => r#"{"key_id":"k"}"#,
                false => std::future::pending().await,
            });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut desk = TokenDesk::new(&format!("http://{}", listener.local_addr().unwrap()));
        tokio::spawn(axum::serve(listener, service).into_future());
        let ask = |desk: &mut TokenDesk, token: String| {
            let (ours, done) = std::os::unix::net::UnixStream::pair().unwrap();
            let verdict = Arc::default();
            desk.take(TokenCheck {
                token,
                verdict: Arc::clone(&verdict),
                done,
            });
            ours.set_nonblocking(true).unwrap();
            async move {
                let _ = tokio::net::UnixStream::from_std(ours)
                    .unwrap()
                    .readable()
                    .await;
                verdict.get().is_some()
            }
        };
        assert!(ask(&mut desk, "good".into()).await);
        (0..2 * MAX_QUESTIONS).for_each(|number| drop(ask(&mut desk, number.to_string())));
        desk.answers.clear();
        assert!(ask(&mut desk, "good".into()).await);
        assert!(desk.waiting.len() >= 2 * MAX_QUESTIONS && !desk.service.is_failing.load(Relaxed));
    }

    #[test]
    fn only_a_reply_that_names_the_holder_accepts() {
        let now = Instant::now();
        let read =
            |status, body: &str| read(StatusCode::from_u16(status).unwrap(), body.as_bytes(), now);
        let accepted = Verdict::Accepted {
            id: "w/7".into(),
            wallet: Some("w".into()),
            until: now + ACCEPTED_LIFETIME,
        };
        assert_eq!(read(200, r#"{"wallet":"w","key_id":7}"#), Ok(accepted));
        for (status, body) in [
            (401, ""),
            (200, "{}"),
            (200, "[]"),
            (200, r#"{"valid":false,"wallet":"w"}"#),
        ] {
            assert_eq!(read(status, body), Ok(Verdict::Refused), "{body}");
        }
        for (status, body) in [
            (500, ""),
            (302, ""),
            (200, "<html>"),
            (200, r#"{"wallet":"w\r\nX: y"}"#),
        ] {
            assert!(read(status, body).is_err(), "{body}");
        }
    }
}
