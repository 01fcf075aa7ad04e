//! Counts the tokens of a request that has a key, against its budgets and for the store.

use std::rc::Rc;
use std::sync::Arc;

use otela_common::Usage;
use otela_common::dialect::Api;
use otela_common::tenants::{Cost, Counts, Key};
use serde_json::{Map, Value};

use super::usage::{Payer, UsageLog};
use crate::auth::{EngineCall, PromptSize};
use crate::dispatch::EarlierLeg;
use crate::message::http::{Framing, ReplyHeader};
use crate::message::scan::{self, Traits};
use crate::message::watch::ReplyWatch;
use crate::message::{Piece, Refusal, Request, UsageFilter};
use crate::rt;

/// A reservation that an answer outgrows is raised by this many tokens at a time.
const RESERVE_STEP: u64 = 64;

/// One request's tokens, from its admission until they are charged. Dropping it charges nothing.
pub(super) struct Meter {
    log: Rc<UsageLog>,
    pub(super) payer: Payer,
    /// Their workers are credited with the part of the answer that they made.
    pub(super) earlier_legs: Vec<EarlierLeg>,
    prompt: PromptSize,
    cost: Cost,
    /// Of the key's budget and of its team's; zero where there is none.
    reserved: [u64; 2],
    generates: bool,
    reply_bytes: u64,
    /// Counted only on an engine's own routes, where Ollama streams a token a line.
    reply_lines: u64,
    /// Set if the engine was asked for usage that the client did not ask for.
    filter: Option<UsageFilter>,
    is_background: bool,
}

impl Meter {
    /// Reserves tokens, and has a stream report its usage. `None` for a request that uses none.
    pub(super) fn begin(
        log: &Rc<UsageLog>,
        key: &Arc<Key>,
        call: &EngineCall<'_>,
        traits: &Traits<'_>,
    ) -> Result<Option<Box<Self>>, Refusal> {
        let (request, api) = (call.request, call.api());
        if api.is_some_and(|api| !api.uses_tokens()) && !request.header.is_websocket {
            return Ok(None);
        }
        let prompt = PromptSize::of(call);
        let mut meter = Box::new(Self {
            log: Rc::clone(log),
            payer: Payer {
                key: Arc::clone(key),
                group: None,
                worker: None,
            },
            earlier_legs: Vec::new(),
            prompt,
            cost: prompt.cost(),
            reserved: [0; 2],
            generates: call.generates(),
            reply_bytes: 0,
            reply_lines: 0,
            filter: None,
            is_background: traits.is_background && api == Some(Api::Responses),
        });
        if key.is_limited || meter.is_background {
            meter.reserve(key, call)?;
        }
        if traits.streams && matches!(api, Some(Api::Chat | Api::Completions)) {
            meter.filter = ask_for_usage(request).then(UsageFilter::default);
        }
        Ok(Some(meter))
    }

    /// Whether a budget would lose sight of it after its reply.
    pub(super) fn is_reserved_for_background(&self) -> bool {
        self.is_background && self.reserved != [0; 2]
    }

    fn reserve(&mut self, key: &Key, call: &EngineCall<'_>) -> Result<(), Refusal> {
        if self.is_background || key.accounts().any(|(_, it)| it.token_budget.is_some()) {
            self.cost = self.prompt.whole_cost(call);
        }
        for (index, (account, quota)) in key.accounts().enumerate() {
            if let Some(budget) = quota.token_budget {
                let reserved = account.reserve(budget, self.cost, rt::unix_time().as_secs());
                self.reserved[index] =
                    reserved.map_err(|excess| Refusal::beyond_limit(key, index, excess))?;
            }
        }
        Ok(())
    }

    /// Called before the reply's header is passed on.
    pub(super) fn begin_reply(&mut self, header: &mut ReplyHeader) {
        self.filter.take_if(|_| !header.is_plain_stream());
        if self.filter.is_some() {
            header.framing = Framing::Chunked;
        }
    }

    /// Takes a piece that `watch` has seen, and may leave it empty.
    pub(super) fn pass(&mut self, piece: &mut Piece, watch: &ReplyWatch) {
        self.reply_bytes += piece.data.len() as u64;
        if watch.api() == Some(Api::Other) && self.generates && !watch.is_stream() {
            self.reply_lines += memchr::memchr_iter(b'\n', &piece.data).count() as u64;
        }
        if let Some(filter) = &mut self.filter {
            filter.apply(piece);
        }
        if self.reserved != [0; 2] {
            let so_far = self.cost.prompt + u64::from(watch.content_events()) + self.reply_lines;
            for ((account, _), reserved) in self.payer.key.accounts().zip(&mut self.reserved) {
                if (1..so_far).contains(reserved) {
                    let more = so_far - *reserved + RESERVE_STEP;
                    account.reserve_more(more);
                    *reserved += more;
                }
            }
        }
    }

    /// Charges what the reply has shown. An error that came before any content costs nothing.
    pub(super) fn charge_reply(&mut self, watch: &ReplyWatch, is_whole: bool) {
        if !watch.has_content() && !matches!(watch.status(), 101 | 200..300) {
            return;
        }
        let is_final = (is_whole || watch.is_done()) && watch.failure().is_none();
        let generated = match self.reply_lines {
            _ if self.is_background => self.longest_answer(),
            _ if watch.is_stream() => watch.content_events().into(),
            0 | 1 if self.generates => self.reply_bytes / 4,
            lines => lines,
        };
        self.charge(watch.usage(), is_final, generated);
    }

    /// What a background response is charged if nobody sees its end.
    pub(super) fn longest_answer(&self) -> u64 {
        self.cost.completion.unwrap_or_default()
    }

    /// Charges what an engine has `reported`, if that `is_final`, and otherwise an estimate.
    pub(super) fn charge(&mut self, reported: Option<Usage>, is_final: bool, generated: u64) {
        let Usage {
            prompt,
            completion,
            cached,
        } = reported.unwrap_or_default();
        let mut tokens = Counts {
            requests: 1,
            estimated_requests: 0,
            prompt_tokens: prompt.into(),
            cached_tokens: cached.into(),
            completion_tokens: completion.into(),
        };
        if reported.is_none() || !is_final {
            (tokens.estimated_requests, tokens.completion_tokens) =
                (1, tokens.completion_tokens.max(generated));
        }
        if prompt == 0 {
            (tokens.estimated_requests, tokens.prompt_tokens) = (1, self.prompt.likely_tokens());
        }
        self.credit_workers(tokens);
        (self.payer.key.account).learn(self.cost, tokens.prompt_tokens + tokens.completion_tokens);
        self.settle(Some((tokens.prompt_tokens, tokens.completion_tokens)));
    }

    /// Each earlier leg's worker gets the tokens that it made, and the last gets all the rest.
    fn credit_workers(&mut self, mut rest: Counts) {
        let mut credited = 0;
        for (worker, until) in self.earlier_legs.drain(..) {
            let made = Counts {
                completion_tokens: until.saturating_sub(credited).min(rest.completion_tokens),
                ..Counts::default()
            };
            credited += made.completion_tokens;
            rest.completion_tokens -= made.completion_tokens;
            let payer = Payer {
                worker: Some(worker),
                ..self.payer.clone()
            };
            self.log.add(&payer, made);
        }
        self.log.add(&self.payer, rest);
    }

    fn settle(&mut self, used: Option<(u64, u64)>) {
        let all = std::mem::take(&mut self.reserved);
        if all == [0; 2] {
            return;
        }
        let second = rt::unix_time().as_secs();
        for ((account, quota), reserved) in self.payer.key.accounts().zip(all) {
            if let Some(budget) = quota.token_budget.filter(|_| reserved > 0) {
                account.settle(budget, (self.cost, reserved), used, second);
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.settle(None);
    }
}

/// Returns whether the client had not asked itself. Options that are no object are left for the
/// engine to refuse.
fn ask_for_usage(request: &Request) -> bool {
    const NAME: &str = "stream_options";
    let body = &request.body;
    let Some(scan::Object {
        values: [place],
        end,
    }) = scan::object([NAME], body)
    else {
        return false;
    };
    let given = place.clone().map_or(&b"null"[..], |place| &body[place]);
    let Ok(options) = serde_json::from_slice::<Option<Map<String, Value>>>(given) else {
        return false;
    };
    let mut options = options.unwrap_or_default();
    // Engines also take such words as "true", and then the client expects the event.
    let asked = options.insert("include_usage".to_owned(), true.into());
    if !matches!(asked, None | Some(Value::Null | Value::Bool(false))) {
        return false;
    }
    let options = Value::Object(options).to_string();
    body.edits.borrow_mut().set(NAME, place, end, &options);
    // No event can be taken out of a compressed body.
    request.header.wants_plain_reply.set(true);
    true
}
