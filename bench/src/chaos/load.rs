//! The clients. Each sends one request at a time to one head, mostly on a kept-alive connection.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cast::{HEADS, Model, WORKERS};
use super::chat;
use super::content::{self, ORIGIN_HEADER, Order};
use super::engine::{CHAT_PATH, COMPLETE_PATH};
use super::judge::{Close, Ending, Exchange};
use super::ledger::Ledger;
use crate::table::printable;

/// Enough that some are left while a frozen process holds the others.
pub(super) const CLIENTS: usize = 48;
/// Several times a stream's first credit.
const LARGE_BYTES: usize = 512 << 10;
/// So that a client which stops reading soon holds the head back.
const RECEIVE_BUFFER: u32 = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Manner {
    Prompt,
    /// Stops for so long after the first bytes.
    Slow(Duration),
    /// Closes the connection so long after it began.
    Leaving(Duration),
}

#[derive(Debug)]
struct Plan {
    order: Order,
    model: Model,
    prompt_bytes: usize,
    manner: Manner,
}

impl Plan {
    fn draw(id: u64, random: &mut Rng) -> Self {
        let (stream, is_large) = (random.bool(), random.u8(..25) == 0);
        let (pieces, piece_bytes, pause_ms) = match (is_large, stream) {
            (true, _) => (random.u16(8..32), 32 << 10, 0),
            (false, true) => (random.u16(1..16), random.u16(..200), random.u16(..120)),
            (false, false) => (random.u16(1..4), random.u16(..2000), random.u16(..300)),
        };
        let longest_prompt = if random.u8(..25) == 0 {
            LARGE_BYTES
        } else {
            4000
        };
        let millis = Duration::from_millis;
        Self {
            order: Order {
                id,
                stream,
                pieces,
                piece_bytes,
                pause_ms,
            },
            model: Model::of(random.usize(..WORKERS))[random.usize(..3)],
            prompt_bytes: random.usize(..longest_prompt),
            manner: match random.u8(..20) {
                0 | 1 => Manner::Leaving(millis(random.u64(..300))),
                chance if chance == 2 || is_large && chance < 10 => {
                    Manner::Slow(millis(random.u64(..2000)))
                }
                _ => Manner::Prompt,
            },
        }
    }
}

struct Connection {
    sender: SendRequest<String>,
    /// Dropping it closes the socket.
    _driver: JoinSet<hyper::Result<()>>,
}

pub(super) struct Caller<'a> {
    pub(super) number: usize,
    pub(super) heads: [SocketAddr; HEADS],
    /// Its streams are chats that the heads resume.
    pub(super) resumes: bool,
    pub(super) patience: Duration,
    pub(super) ledger: &'a Ledger,
}

impl Caller<'_> {
    /// Sends its share of `rate` until `length` has passed.
    pub(super) async fn run(self, mut random: Rng, rate: u16, length: Duration) {
        let mean_gap = Duration::from_secs(CLIENTS as u64) / u32::from(rate);
        let (mut connection, end) = (None, Instant::now() + length);
        let mut next = Instant::now() + mean_gap.mul_f64(random.f64());
        for id in (self.number as u64..).step_by(CLIENTS) {
            if next >= end {
                return;
            }
            sleep_until(next).await;
            next = Instant::now() + mean_gap.mul_f64(2.0 * random.f64());
            let (plan, sent) = (Plan::draw(id, &mut random), self.ledger.now());
            let mut request_id = None;
            let ending = self.exchange(&plan, &mut connection, &mut request_id).await;
            if !matches!(
                ending,
                Ending::Replied {
                    close: Close::Clean,
                    ..
                }
            ) || random.u8(..8) == 0
            {
                connection = None;
            }
            let (head, model, ended) = (self.number % HEADS, plan.model, self.ledger.now());
            self.ledger.enter(
                &Exchange {
                    head,
                    model,
                    is_resumable: self.resumes && plan.order.stream,
                    sent,
                    ended,
                    ending,
                },
                || {
                    let kind = if plan.order.stream {
                        "streamed"
                    } else {
                        "plain"
                    };
                    let known_as = request_id.map(|id| format!(", {id} in the access log"));
                    format!(
                        "request {id} ({kind}, for {model}{})",
                        known_as.unwrap_or_default()
                    )
                },
            );
            next = next.max(Instant::now());
        }
    }

    async fn exchange(
        &self,
        plan: &Plan,
        connection: &mut Option<Connection>,
        request_id: &mut Option<String>,
    ) -> Ending {
        let (path, body) = match self.resumes && plan.order.stream {
            true => (
                CHAT_PATH,
                chat::body(plan.order, plan.model, plan.prompt_bytes),
            ),
            false => (
                COMPLETE_PATH,
                plan.order.body(plan.model, plan.prompt_bytes),
            ),
        };
        let start = Instant::now();
        let wait = || match plan.manner {
            Manner::Leaving(after) => after.saturating_sub(start.elapsed()),
            _ => self.patience,
        };
        let is_leaving = matches!(plan.manner, Manner::Leaving(_));
        let mut reply = match timeout(wait(), self.send(connection, path, body.clone())).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return Ending::Failed(causes(&*error)),
            Err(_) if is_leaving => return Ending::Left,
            Err(_) => return Ending::Hung,
        };
        let text_of = |name| Some(reply.headers().get(name)?.to_str().ok()?.to_owned());
        *request_id = text_of("x-otela-request-id");
        let origin = text_of(ORIGIN_HEADER).unwrap_or_default();
        let right = match path {
            CHAT_PATH => chat::reply(body.as_bytes(), &origin).unwrap_or_default().1,
            _ => content::reply(plan.order, content::digest(body.as_bytes()), &origin),
        };
        let limit = 2 * right.iter().map(String::len).sum::<usize>() + 1000;

        let mut received = Vec::new();
        let close = loop {
            let frame = match timeout(wait(), reply.frame()).await {
                Ok(Some(Ok(frame))) if received.len() < limit => frame,
                Ok(Some(Err(error))) => break Close::Error(causes(&error)),
                Ok(None) => break Close::Clean,
                Err(_) if !is_leaving => return Ending::Hung,
                _ => break Close::Left,
            };
            if let (Manner::Slow(pause), true) = (plan.manner, received.is_empty()) {
                sleep(pause).await;
            }
            received.extend_from_slice(&frame.into_data().unwrap_or_default());
        };
        if reply.status() != StatusCode::OK {
            return Ending::Failed(format!("{} {}", reply.status(), printable(&received)));
        }
        match origin
            .split('.')
            .next()
            .and_then(|worker| worker.parse().ok())
        {
            Some(worker) => Ending::Replied {
                worker,
                reading: content::read(&right, &received),
                close,
            },
            None => Ending::Unsigned,
        }
    }

    async fn send(
        &self,
        kept: &mut Option<Connection>,
        path: &str,
        body: String,
    ) -> Result<Response<Incoming>, Box<dyn Error>> {
        let addr = self.heads[self.number % HEADS];
        if let Some(connection) = kept
            && connection.sender.ready().await.is_err()
        {
            *kept = None;
        }
        let connection = match kept {
            Some(connection) => connection,
            None => {
                let socket = TcpSocket::new_v4()?;
                socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
                socket.set_nodelay(true)?;
                let (sender, driver) = handshake(TokioIo::new(socket.connect(addr).await?)).await?;
                kept.insert(Connection {
                    sender,
                    _driver: JoinSet::from_iter([driver]),
                })
            }
        };
        let request = Request::post(path)
            .header(header::HOST, addr.to_string())
            .header(header::CONTENT_TYPE, "application/json");
        Ok(connection.sender.send_request(request.body(body)?).await?)
    }
}

fn causes(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
