//! A head that resumes, and workers whose mock engines all know the same endless answer.

use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};

use crate::support::{
    Call, Connection, Engine, Message, Node, PATIENCE, Request, Setup, Worker, wait_until,
};

pub(crate) const PROMPT_TOKENS: usize = 10;

pub(crate) fn resuming() -> Setup {
    Setup::head().set("routing.resume", true)
}

/// The answer's tokens. Every second one is no word of its own.
pub(crate) fn words(tokens: std::ops::Range<usize>) -> String {
    String::from_iter(tokens.map(|n| format!("{}{n}é", [" ", "-"][n % 2])))
}

fn count(text: &Value) -> usize {
    text.as_str().unwrap_or_default().matches('é').count()
}

/// A streamed chat for six tokens, with these fields besides.
pub(crate) fn chat(fields: Value) -> Request {
    let mut body = json!({"model": "m", "stream": true, "max_tokens": 6,
        "stream_options": {"include_usage": true}, "messages": [{"role": "user", "content": "?"}]});
    (body.as_object_mut().unwrap()).extend(fields.as_object().unwrap().clone());
    Request::post("/v1/chat/completions", body.to_string())
}

pub(crate) fn plain() -> Request {
    chat(json!({}))
}

/// A request that an engine has begun to answer.
pub(crate) struct Leg {
    pub(crate) worker: usize,
    pub(crate) call: Call,
    id: u64,
    /// The tokens that it was given, and those that the answer has had so far.
    pub(crate) start: usize,
    next: usize,
    field: &'static str,
}

impl Leg {
    pub(crate) fn begin(worker: usize, call: Call) -> Self {
        let message = &call.json()["messages"][1];
        let start = count(&message["content"]) + count(&message["reasoning"]);
        let is_reasoning = message["content"] == "" && message["reasoning"].is_string();
        call.begin_stream();
        let leg = Self {
            worker,
            call,
            id: fastrand::u64(..),
            start,
            next: start,
            field: if is_reasoning { "reasoning" } else { "content" },
        };
        leg.send(json!({"role": "assistant"}), None);
        leg
    }

    pub(crate) fn send(&self, delta: Value, finish_reason: Option<&str>) {
        let choice = json!({"delta": delta, "finish_reason": finish_reason});
        let event = json!({"id": format!("id-{:x}", self.id), "choices": [choice]});
        self.call.event(&event.to_string());
    }

    /// Sends so many tokens in one event, and returns their text.
    pub(crate) fn say(&mut self, tokens: usize) -> String {
        let text = words(self.next..self.next + tokens);
        self.send(json!({self.field: text}), None);
        self.next += tokens;
        text
    }

    /// The same, and waits until the client has them.
    #[track_caller]
    pub(crate) fn tell(&mut self, tokens: usize, client: &mut Connection) {
        client.wait_for_text(&self.say(tokens));
    }

    pub(crate) fn speak_in(&mut self, field: &'static str) {
        self.field = field;
    }

    /// Sends all that is left of its limit, and the reason that it ends for.
    pub(crate) fn say_rest(&mut self) {
        let limit = self.call.json()["max_tokens"].as_u64().unwrap() as usize;
        (self.next..self.start + limit).for_each(|_| drop(self.say(1)));
        self.send(json!({}), Some("length"));
    }

    pub(crate) fn finish(mut self) {
        self.say_rest();
        let given = self.call.json()["messages"][1]["reasoning"].to_string();
        // A trial's reasoning is in other words than ours, and must count too.
        let foreign = if given.contains("user") { 20 } else { 0 };
        let usage = json!({"prompt_tokens": PROMPT_TOKENS + self.start + foreign,
            "completion_tokens": self.next - self.start});
        (self.call).event(&json!({"choices": [], "usage": usage}).to_string());
        self.call.event("[DONE]");
        self.call.end_stream();
    }
}

/// What a chat template does with an assistant's last message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Template {
    Continues,
    DropsReasoning,
    Closes,
    /// It closes, but the new answer begins with a space and the next word.
    CountsOn,
    /// It continues, and the test gets its calls for a count.
    HoldsCounts,
    /// The same, but its trial finds no `tokenize`.
    CannotCount,
}

/// A call, with its worker's index.
type Arrival = (usize, Call);

pub(crate) struct Pool {
    pub(crate) head: Node,
    pub(crate) workers: Vec<Worker>,
    calls: (Sender<Arrival>, Receiver<Arrival>),
}

impl Pool {
    pub(crate) fn new(head: Node) -> Self {
        Self {
            head,
            workers: Vec::new(),
            calls: channel(),
        }
    }

    pub(crate) fn of(head: Setup, workers: usize) -> Self {
        let mut pool = Self::new(head.start());
        (0..workers).for_each(|_| pool.add(Template::Continues, |setup| setup));
        pool
    }

    pub(crate) fn add(&mut self, template: Template, edit: impl FnOnce(Setup) -> Setup) {
        let join = self.head.join_addr.clone();
        self.add_with(template, |it| edit(it).flag("bootstrap.addr", join).start());
    }

    /// Returns once the head knows what the worker continues.
    pub(crate) fn add_with(&mut self, template: Template, start: impl FnOnce(Setup) -> Node) {
        let (engine, index, calls) = (Engine::new("m"), self.workers.len(), self.calls.0.clone());
        engine.script(move |call| {
            let has_reasoning = call.json()["messages"][1]["reasoning"].is_string();
            let is_trial = call.header("user-agent") == Some("otela");
            let counts = template != Template::CannotCount
                && (is_trial || template != Template::HoldsCounts);
            match call.second_word() {
                "/v1/tokenize" | "/tokenize" if counts => {
                    let tokens = vec![0; count(&call.json()["prompt"]).max(1)];
                    call.reply(200, &json!({"tokens": tokens}).to_string());
                }
                _ if !is_trial => drop(calls.send((index, call))),
                "/v1/chat/completions" if has_reasoning && template != Template::Continues => {
                    call.stream_one_token();
                }
                "/v1/chat/completions" => {
                    let mut leg = Leg::begin(index, call);
                    if template == Template::Closes {
                        (leg.start, leg.next) = (0, 0);
                    } else if template == Template::CountsOn {
                        leg.start = leg.start.next_multiple_of(2);
                        leg.next = leg.start;
                    }
                    leg.finish();
                }
                _ => call.reply(404, "{}"),
            }
        });
        let mut node = start(Setup::worker(engine.port));
        node.process.wait_for_log(" continue a cut answer");
        self.head.wait_for_worker(&node);
        if !matches!(template, Template::Closes | Template::CountsOn) {
            wait_until_it_continues(&self.head, &node);
        }
        self.workers.push(Worker { node, engine });
    }

    #[track_caller]
    pub(crate) fn next_call(&self) -> (usize, Call) {
        self.calls.1.recv_timeout(PATIENCE).expect("a call arrives")
    }

    #[track_caller]
    pub(crate) fn next_leg(&self) -> Leg {
        let (worker, call) = self.next_call();
        Leg::begin(worker, call)
    }

    pub(crate) fn has_no_call(&self) -> bool {
        self.calls.1.try_recv().is_err()
    }

    /// A stream whose client has had two tokens.
    #[track_caller]
    pub(crate) fn open(&self, request: &Request) -> (Connection, Leg) {
        let (mut client, mut leg) = (self.head.begin(request), self.next_leg());
        leg.say(1);
        client.head().expect(200);
        leg.tell(1, &mut client);
        (client, leg)
    }

    /// Lets the next leg finish, and checks that the client has had one whole answer.
    #[track_caller]
    pub(crate) fn expect_resumed(&self, mut client: Connection) -> usize {
        let leg = self.next_leg();
        let worker = leg.worker;
        leg.finish();
        expect_whole(&client.response());
        worker
    }

    #[track_caller]
    pub(crate) fn expect_counted(&self, series: &str, label: (&str, &str), count: usize) {
        let name = format!("otela_routing_{series}_total");
        self.head.wait_for_metric(&name, &[label], count);
    }
}

#[track_caller]
pub(crate) fn wait_until_it_continues(head: &Node, worker: &Node) {
    wait_until("the worker can continue", || {
        head.record(worker)["service"][0]["continues"].is_object()
    });
}

/// Checks that a stream reads as one engine's answer of six tokens.
#[track_caller]
pub(crate) fn expect_whole(reply: &Message) {
    let text = reply.text();
    let events = text.strip_suffix("data: [DONE]\n\n").expect(&text);
    let events = events
        .split_terminator("\n\n")
        .filter(|it| !it.starts_with(':'));
    let mut events: Vec<Value> =
        Vec::from_iter(events.map(|it| serde_json::from_str(&it["data: ".len()..]).unwrap()));
    let usage = json!({"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 6});
    assert_eq!(events.pop().unwrap()["usage"], usage, "{text}");
    assert!(
        events.iter().all(|it| it["id"] == events[0]["id"]),
        "{text}"
    );
    let fields = events.iter().flat_map(|it| {
        let choice = &it["choices"][0];
        let delta = ["role", "reasoning", "content"].map(|key| &choice["delta"][key]);
        delta.into_iter().chain([&choice["finish_reason"]])
    });
    let said = String::from_iter(fields.filter_map(Value::as_str));
    assert_eq!(said, format!("assistant{}length", words(0..6)));
}
