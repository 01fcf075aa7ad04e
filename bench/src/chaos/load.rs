//! The clients. Each sends one request at a time to one head, mostly on a kept-alive connection.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use http_body_util::BodyExt;
use hyper::{Request, StatusCode, header};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ChaosArgs;
use super::books::{Charge, Usage};
use super::cast::{HEADS, Model, Part, Size, WORKERS};
use super::chat;
use super::connection::Connection;
use super::content::{self, ORIGIN_HEADER, Order, Reading};
use super::engine::{CHAT_PATH, COMPLETE_PATH};
use super::judge::{Close, Ending, Exchange};
use super::ledger::Ledger;
use super::tenants::{Key, Tenants};
use crate::table::printable;

/// Several times a stream's first credit.
const LARGE_BYTES: usize = 512 << 10;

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
    asks_for_usage: bool,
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
            asks_for_usage: random.bool(),
            manner: match random.u8(..20) {
                0 | 1 => Manner::Leaving(millis(random.u64(..300))),
                chance if chance == 2 || is_large && chance < 10 => {
                    Manner::Slow(millis(random.u64(..2000)))
                }
                _ => Manner::Prompt,
            },
        }
    }

    fn is_leaving(&self) -> bool {
        matches!(self.manner, Manner::Leaving(_))
    }

    /// What a whole answer costs, and any other at most.
    fn usage(&self, is_whole: bool) -> Usage {
        let pieces = u64::from(self.order.pieces);
        Usage {
            requests: 1,
            estimated_requests: (!is_whole).into(),
            prompt_tokens: chat::prompt_tokens(self.order.id, self.prompt_bytes),
            completion_tokens: match is_whole || self.order.stream {
                true => pieces,
                false => pieces * (u64::from(self.order.piece_bytes) + 250) / 4,
            },
        }
    }
}

/// What a reply's header said.
#[derive(Default)]
struct Heard {
    request_id: Option<String>,
    is_refusal: bool,
}

pub(super) struct Caller<'a> {
    pub(super) number: usize,
    pub(super) heads: [(SocketAddr, Connection<'a>); HEADS],
    pub(super) args: &'a ChaosArgs,
    pub(super) tenants: Option<&'a Tenants>,
    pub(super) ledger: &'a Ledger,
}

impl<'a> Caller<'a> {
    /// Sends its share of the rate until the run's time has passed.
    pub(super) async fn run(mut self, mut random: Rng) {
        let (own_head, clients) = (self.number % HEADS, Size::at(self.args.rate).clients);
        let mean_gap = Duration::from_secs(clients as u64) / u32::from(self.args.rate);
        let (mut head, end) = (own_head, Instant::now() + self.args.duration);
        let mut next = Instant::now() + mean_gap.mul_f64(random.f64());
        for id in (self.number as u64..).step_by(clients) {
            if next >= end {
                return;
            }
            sleep_until(next).await;
            next = Instant::now() + mean_gap.mul_f64(2.0 * random.f64());
            if !self.ledger.is_struck(Part::Head(own_head)) {
                head = own_head;
            }
            let (plan, sent) = (Plan::draw(id, &mut random), self.ledger.now());
            let mut heard = Heard::default();
            let ending = self.exchange(&plan, head, &mut heard).await;
            let was_read_whole = matches!(
                ending,
                Ending::Replied {
                    close: Close::Clean,
                    ..
                }
            );
            (self.heads[head].1).end_request(was_read_whole, &mut random);
            let exchange = Exchange {
                head,
                model: plan.model,
                is_resumable: self.args.resume && plan.order.stream,
                sent,
                ended: self.ledger.now(),
                ending,
            };
            self.record(&plan, &exchange, heard);
            // It keeps away from a head that has failed it, until that is back.
            if matches!(exchange.ending, Ending::Failed(_)) {
                head = 0;
            }
            next = next.max(Instant::now());
        }
    }

    fn key(&self, plan: &Plan) -> Option<&'a Key> {
        Some(self.tenants?.key(self.number, plan.is_leaving()))
    }

    fn record(&self, plan: &Plan, exchange: &Exchange, heard: Heard) {
        if let Some((tenants, key)) = self.tenants.zip(self.key(plan))
            && !heard.is_refusal
        {
            let is_whole = matches!(
                exchange.ending,
                Ending::Replied {
                    reading: Reading::Whole,
                    ..
                }
            );
            let charge = Charge {
                account: (key.name.clone(), plan.model.to_string()),
                head: exchange.head,
                sent: exchange.sent,
                ended: exchange.ended,
                usage: plan.usage(is_whole),
            };
            (tenants.books.borrow_mut()).enter(charge, &self.ledger.outages());
        }
        self.ledger.enter(exchange, || {
            let Order { id, stream, .. } = plan.order;
            let kind = if stream { "streamed" } else { "plain" };
            let protocol = match self.heads[exchange.head].1 {
                Connection::Http1(_) => "",
                Connection::Http2(_) => " over HTTP/2",
            };
            let known_as = (heard.request_id).map(|id| format!(", {id} in the access log"));
            let (model, known_as) = (plan.model, known_as.unwrap_or_default());
            format!("request {id} ({kind}{protocol}, for {model}{known_as})")
        });
    }

    async fn exchange(&mut self, plan: &Plan, head: usize, heard: &mut Heard) -> Ending {
        let (order, key, patience) = (plan.order, self.key(plan), self.args.patience);
        let (path, body) = match key.is_some() || (self.args.resume && order.stream) {
            true => (
                CHAT_PATH,
                chat::body(order, plan.model, plan.prompt_bytes, plan.asks_for_usage),
            ),
            false => (COMPLETE_PATH, order.body(plan.model, plan.prompt_bytes)),
        };
        let (addr, connection) = &mut self.heads[head];
        let mut request = Request::post(path)
            .header(header::HOST, addr.to_string())
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(key) = key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", key.text));
        }
        let sending = async { connection.send(*addr, request.body(body.clone())?).await };
        let start = Instant::now();
        let wait = || match plan.manner {
            Manner::Leaving(after) => after.saturating_sub(start.elapsed()),
            _ => patience,
        };
        let is_leaving = plan.is_leaving();
        let mut reply = match timeout(wait(), sending).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => return Ending::Failed(causes(&*error)),
            Err(_) if is_leaving => return Ending::Left,
            Err(_) => return Ending::Hung,
        };
        let text_of = |name| Some(reply.headers().get(name)?.to_str().ok()?.to_owned());
        heard.request_id = text_of("x-otela-request-id");
        heard.is_refusal = reply.status() != StatusCode::OK;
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
        if heard.is_refusal {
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
}

fn causes(error: &dyn Error) -> String {
    match error.source() {
        Some(source) => format!("{error}: {}", causes(source)),
        None => error.to_string(),
    }
}
