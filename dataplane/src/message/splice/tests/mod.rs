//! Cuts streams at every byte. What the client gets must read as the uncut stream does.

mod engine;
pub(crate) mod fuzz;
mod seams;

use engine::Engine;
use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

const APIS: [Api; 4] = [Api::Chat, Api::Completions, Api::Messages, Api::Responses];
const WORDS: [&str; 12] = [
    " é", "ß", " 日本", "語", " 🦀", " \"a\"", "\\", "7", " x1", " ", "\n", "\n\n",
];

/// A head without its I/O.
struct Head {
    splice: Splice,
    transcript: Transcript,
    request: Vec<u8>,
    client: Vec<u8>,
}

impl Head {
    fn new(api: Api, request: &Value) -> Self {
        Self {
            splice: Splice::new(api),
            transcript: Transcript::default(),
            request: request.to_string().into(),
            client: Vec::new(),
        }
    }

    fn feed(&mut self, bytes: impl AsRef<[u8]>, end: bool) {
        if self.splice.failure().is_none() {
            let data = Buf::copy_of(bytes.as_ref());
            let out = self.splice.feed(Piece { data, end }, &mut self.transcript);
            self.client.extend(&*out);
        }
    }

    /// `None` if the stream has been ended instead.
    fn cut(&mut self) -> Result<Option<Cut>, Obstacle> {
        let request = Resumable::parse(self.splice.api, &self.request)?;
        Ok(match self.splice.sequel(&request, &mut self.transcript)? {
            Sequel::Leg(cut) => Some(*cut),
            Sequel::End(bytes) => {
                self.client.extend(&*bytes);
                None
            }
        })
    }

    fn further(&self, cut: &Cut) -> Value {
        let request = Resumable::parse(self.splice.api, &self.request).unwrap();
        serde_json::from_slice(&cut.further(&request).unwrap().0).unwrap()
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.client).unwrap()
    }
}

/// A stream's events, with each run of deltas as one and without the numbers that count them.
fn read(stream: &str) -> Vec<Value> {
    assert!(stream.ends_with("\n\n") || stream.ends_with("\r\n\r\n"));
    let (mut events, mut last_delta) = (Vec::<Value>::new(), None);
    let lines = stream.lines().filter_map(|it| it.strip_prefix("data: "));
    for (number, line) in lines.enumerate() {
        let mut event = serde_json::from_str(line).unwrap_or(json!({"word": line}));
        let counted = event.as_object_mut().unwrap().remove("sequence_number");
        assert!(counted.is_none_or(|it| it == number), "{stream}");
        let places =
            ["delta/content", "delta/reasoning", "text"].map(|it| format!("/choices/0/{it}"));
        let mut places = places
            .into_iter()
            .chain(["/delta/text", "/delta"].map(String::from));
        let place = places.find(|it| event.pointer(it).is_some_and(Value::is_string));
        let text = place
            .as_ref()
            .map(|it| event.pointer_mut(it).unwrap().take());
        let delta = place.map(|place| (place, event.clone()));
        if delta.is_none() || delta != last_delta {
            events.push(json!({"event": event, "text": ""}));
        }
        if let (Some(Value::String(new)), Value::String(all)) =
            (text, &mut events.last_mut().unwrap()["text"])
        {
            *all += &new;
        }
        last_delta = delta;
    }
    events
}

/// Gives each leg to `spoil`, which returns what comes of it before it breaks, if it does.
fn run(
    engine: &Engine,
    request: &Value,
    first: &[String],
    random: &mut Rng,
    mut spoil: impl FnMut(usize, &[String], &mut Rng) -> Option<Vec<u8>>,
) -> Result<String, Obstacle> {
    let (mut head, mut events) = (Head::new(engine.api, request), first.to_vec());
    let mut pending: Option<Cut> = None;
    for number in 0.. {
        let spoilt = spoil(number, &events, random);
        let is_whole = spoilt.is_none();
        let bytes = spoilt.unwrap_or_else(|| events.concat().into());
        let opening = pending.as_ref().map(|cut| Opening::of(cut, &bytes));
        if let None | Some(Opening::Right) = opening {
            pending
                .take()
                .into_iter()
                .for_each(|it| head.splice.join(it));
            for piece in bytes.chunks(random.usize(1..400)) {
                head.feed(piece, false);
            }
        } else {
            assert!(!is_whole && opening != Some(Opening::Wrong), "{opening:?}");
        }
        if is_whole {
            head.feed("", true);
            assert!(head.splice.has_ended());
            break;
        }
        let Some(mut cut) = head.cut()? else { break };
        if cut.said != Default::default() {
            let said = [&*cut.said.reasoning, &cut.said.text].concat();
            cut.correct(Some(engine.count(&said) as u64));
        }
        // A client that has not had an ID may get any leg's.
        let id = if engine.api == Api::Responses {
            "mleg"
        } else {
            "leg"
        };
        let name = if head.text().contains(id) {
            number + 1
        } else {
            0
        };
        events = engine.events(&head.further(&cut), name);
        pending = Some(cut);
    }
    Ok(head.text().to_owned())
}

fn draw(api: Api, random: &mut Rng) -> (Engine, Value) {
    let mut tokens = Vec::from_iter((0..5).map(|_| WORDS[random.usize(..WORDS.len())]));
    // An engine can only be told reasoning that has ended if text follows it.
    (tokens[1], tokens[2]) = ("ß", " 🦀");
    // A leg that ends while it repeats the answer's start is not joined.
    if [tokens[0], "ß"].contains(&tokens[4]) {
        tokens[4] = "!";
    }
    // A token that a template would trim in part.
    if random.bool() {
        tokens[random.usize(3..5)] = ".\n\n";
    }
    let engine = Engine {
        api,
        tokens,
        reasoning: usize::from(api == Api::Chat && random.bool()) * 2,
        merges: random.bool(),
        calls_tool: api != Api::Completions && random.u8(..3) == 0,
        line_end: ["\n", "\n", "\r\n"][random.usize(..3)],
        is_mixed: random.bool(),
    };
    let request = engine.request([4, 5, 99, 99][random.usize(..4)]);
    (engine, request)
}

#[track_caller]
fn expect_same(engine: &Engine, uncut: &[Value], resumed: Result<String, Obstacle>, case: &str) {
    match resumed {
        Ok(stream) => assert_eq!(read(&stream), uncut, "{case} {:?}\n{stream}", engine.tokens),
        Err(obstacle) => assert!(
            engine.calls_tool && obstacle == Obstacle::ToolCall,
            "{case}"
        ),
    }
}

/// `OTELA_SEEDS=N` tries so many answers in each API.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("OTELA_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn a_stream_that_is_cut_at_any_byte_reads_as_the_uncut_one() {
    for (seed, api) in seeds(4).flat_map(|seed| APIS.map(|api| (seed, api))) {
        let mut random = Rng::with_seed(seed);
        let (engine, request) = draw(api, &mut random);
        let first = engine.events(&request, 0);
        let (whole, uncut) = (first.concat(), read(&first.concat()));
        let passed = run(&engine, &request, &first, &mut random, |_, _, _| None);
        assert_eq!(passed.as_ref(), Ok(&whole));
        for at in 0..=whole.len() {
            let spoil =
                |leg, _: &[String], _: &mut Rng| (leg == 0).then(|| whole.as_bytes()[..at].into());
            let resumed = run(&engine, &request, &first, &mut random, spoil);
            expect_same(&engine, &uncut, resumed, &format!("{api:?} {seed} {at}"));
        }
    }
}

#[test]
fn so_does_one_whose_legs_are_cut_or_aborted_three_times() {
    for (seed, api) in seeds(250).flat_map(|seed| APIS.map(|api| (seed, api))) {
        let mut random = Rng::with_seed(seed);
        let (engine, request) = draw(api, &mut random);
        let spoil = |leg, events: &[String], random: &mut Rng| {
            let whole = events.concat().into_bytes();
            let is_text = |event: &&String| !event.contains("stop") && !event.contains("done");
            let before_end = events[..events.len().saturating_sub(3)]
                .iter()
                .take_while(is_text)
                .count();
            (leg < 3).then(|| match random.bool() {
                true => whole[..random.usize(..whole.len())].to_vec(),
                false => (events[..random.usize(..=before_end)].concat() + &engine.abort()).into(),
            })
        };
        let first = engine.events(&request, 0);
        let resumed = run(&engine, &request, &first, &mut random, spoil);
        let uncut = read(&first.concat());
        expect_same(&engine, &uncut, resumed, &format!("{api:?} {seed}"));
    }
}

fn chunks(field: &str, texts: &[&str]) -> String {
    let chunk = |text| json!({"choices": [{"delta": {field: text}, "finish_reason": null}]});
    String::from_iter(
        texts
            .iter()
            .map(|text| format!("data: {}\n\n", chunk(text))),
    )
}

#[test]
fn reasoning_keeps_the_names_that_the_first_leg_gave_it() {
    let under = |keys: &[&str], text: &str| {
        let delta = Value::from_iter(keys.iter().map(|key| (*key, text)));
        format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}))
    };
    let names = [
        &["reasoning"][..],
        &["reasoning_content"],
        &["reasoning", "reasoning_content"],
    ];
    for (first, second) in names.iter().flat_map(|a| names.map(|b| (a, b))) {
        let mut head = Head::new(Api::Chat, &json!({"messages": [{"role": "user"}]}));
        head.feed(under(first, "In"), false);
        let cut = head.cut().unwrap().unwrap();
        head.splice.join(cut);
        for digit in ["2", "0", "2", "5"] {
            head.feed(under(second, digit), false);
        }
        let expected = ["In", "2", "0", "2", "5"].map(|it| under(first, it));
        assert_eq!(head.text(), expected.concat());
    }
}

#[test]
fn a_messages_usage_has_the_counted_tokens_even_if_the_prompts_differ_otherwise() {
    let (mut engine, _) = draw(Api::Messages, &mut Rng::with_seed(0));
    (engine.tokens, engine.merges) = (vec!["a", " b", " c"], false);
    let request = engine.request(3);
    let mut head = Head::new(Api::Messages, &request);
    head.feed(engine.events(&request, 0)[..4].concat(), false);
    let mut cut = head.cut().unwrap().unwrap();
    cut.correct(Some(2));
    let second = engine.events(&head.further(&cut), 1).concat();
    head.splice.join(cut);
    assert!(second.contains(r#""input_tokens":9"#));
    head.feed(second.replace(r#"tokens":9"#, r#"tokens":20"#), true);
    assert!(head.text().contains(r#""output_tokens":3"#));
}

#[test]
fn a_stream_that_cannot_move_gets_its_engines_bytes_and_errors_unchanged() {
    let token = chunks("content", &["a"]);
    let abort = r#"data: {"choices":[{"delta":{},"finish_reason":"abort"}]}"#;
    let long = format!("data: {}", "x".repeat(MAX_HELD_BYTES));
    for (rest, obstacle) in [
        (&*format!("{abort}\n\ndata: [DONE]\n\n"), None),
        ("data: {\"choi", None),
        ("data: {}\ndata: {}\n", Some(Obstacle::Format)),
        ("data: {}\r\r", Some(Obstacle::Format)),
        (&long, Some(Obstacle::Format)),
    ] {
        let mut head = Head::new(Api::Chat, &Value::Null);
        head.feed(token.clone() + rest, false);
        head.feed("", true);
        assert_eq!(head.splice.obstacle(), obstacle);
        assert_eq!(head.splice.failure().is_some(), obstacle.is_none());
        head.client
            .extend(&*head.splice.give_up(Obstacle::NoWorker));
        head.feed("", true);
        assert!(head.splice.has_ended() && head.text() == token.clone() + rest);
    }
}

#[test]
fn events_of_any_shape_cause_no_panic() {
    let mut random = Rng::with_seed(1);
    let junk = [
        json!(null),
        json!([1]),
        json!("x"),
        json!(u64::MAX),
        json!({}),
    ];
    fn spoil(value: &mut Value, junk: &[Value], random: &mut Rng) {
        match value {
            _ if random.u8(..12) == 0 => *value = junk[random.usize(..junk.len())].clone(),
            Value::Object(all) => all.values_mut().for_each(|it| spoil(it, junk, random)),
            Value::Array(all) => all.iter_mut().for_each(|it| spoil(it, junk, random)),
            _ => {}
        }
    }
    let mut rewritten = 0;
    for api in APIS.repeat(100) {
        let (engine, request) = draw(api, &mut random);
        let (mut head, events) = (Head::new(api, &request), engine.events(&request, 0));
        head.feed(events[..4].concat(), false);
        let Ok(Some(mut cut)) = head.cut() else {
            continue;
        };
        cut.stopped_by = random.bool().then(String::new);
        head.splice.join(cut);
        head.client.clear();
        for event in &events {
            let data = event.split_once("data: ").unwrap().1;
            let mut json = serde_json::from_str(data).unwrap_or_default();
            spoil(&mut json, &junk, &mut random);
            head.feed(format!("data: {json}\n\n"), false);
        }
        rewritten += usize::from(head.text().contains("data: {"));
    }
    assert!(rewritten > 300, "{rewritten}");
}
