//! Fuzz target: a request and the legs of its answer, as a head that resumes reads them.

use serde::de::IgnoredAny;

use super::*;
use crate::fuzz::{Target, pieces};

pub(crate) const RESUME: Target = Target {
    name: "resume",
    check: |input| check(input).is_some(),
    seeds,
    words: "\0~data: ~event: ~\n\n~\r\n~[DONE]~null~[]~{}~\"\"~-1~1e99~18446744073709551615~\\n~\\ud800~\
        \"error\":~\"usage\":~\"stop\":~\"abort\"~\"tool_calls\":~\"reasoning\":~\"index\":~\"ping\"~\
        \"sequence_number\":~\"continue_final_message\":true,~\"role\":\"assistant\",~\"min_tokens\":",
};

/// Each API's number, a request, a first leg that is cut after a few words, and the next leg.
fn seeds() -> Vec<Vec<u8>> {
    let seed = |(number, api): (u8, Api)| {
        let (mut engine, _) = draw(api, &mut Rng::with_seed(number.into()));
        (engine.tokens, engine.calls_tool) = (vec!["a", "ß", " 🦀", "\n", "b"], false);
        let request = engine.request(9);
        let (mut head, mut first) = (Head::new(api, &request), String::new());
        for event in engine.events(&request, 0) {
            if !head.splice.has_begun() {
                head.feed(&event, false);
                first += &event;
            }
        }
        let cut = head.cut().unwrap().unwrap();
        let next = engine.events(&head.further(&cut), 1).concat();
        format!("{number}{request}\0{first}\0{next}").into()
    };
    (0..).zip(APIS).map(seed).collect()
}

/// Returns `None` unless the last leg has been joined.
fn check(input: &[u8]) -> Option<()> {
    let (number, input) = input.split_first()?;
    let api = APIS[usize::from(*number) % APIS.len()];
    let mut parts = input.split(|byte| *byte == 0);
    let (request, first) = (parts.next()?, parts.next()?);
    let begin = || {
        let mut head = Head::new(api, &Value::Null);
        head.request = request.to_vec();
        head
    };

    // A stream that does not move loses and gains no byte, though a ping may pass an event.
    let mut head = begin();
    for piece in pieces(first).into_iter().chain([&b""[..]]) {
        if head.splice.failure().is_some() {
            head.client.extend(&*head.splice.give_up(Obstacle::Legs));
        }
        head.feed(piece, piece.is_empty());
    }
    head.client.extend(&*head.splice.give_up(Obstacle::Legs));
    let mut sent = first.to_vec();
    sent.sort_unstable();
    head.client.sort_unstable();
    assert_eq!(head.client, sent);

    let mut head = begin();
    head.feed(first, false);
    for leg in parts {
        let mut cut = head.cut().ok()??;
        let request = Resumable::parse(api, request).ok()?;
        if let Ok((body, _)) = cut.further(&request) {
            serde_json::from_slice::<IgnoredAny>(&body).unwrap();
        }
        cut.correct(Some(leg.len() as u64 % 8));
        match Opening::of(&cut, leg) {
            Opening::Right => {}
            Opening::Stopped(stop) => cut.stopped_by = Some(stop),
            _ => return None,
        }
        head.splice.join(cut);
        (pieces(leg).iter()).for_each(|piece| head.feed(piece, false));
    }
    head.feed("", true);
    head.splice.has_ended().then_some(())
}
