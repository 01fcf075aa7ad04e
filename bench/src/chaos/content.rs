//! What a request says, and the one reply that is right for it. Pure.

use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use serde::{Deserialize, Serialize};

/// Names the engine and its count of requests, so that two attempts never give the same reply.
pub(super) const ORIGIN_HEADER: &str = "x-chaos-origin";
const BEFORE_TEXT: &str = r#"data: {"choices":[{"delta":{"content":""#;
const LAST_PIECE: &str = "data: [DONE]\n\n";

/// What a request asks of the engine.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(super) struct Order {
    pub(super) id: u64,
    pub(super) stream: bool,
    pub(super) pieces: u16,
    pub(super) piece_bytes: u16,
    /// Before each piece of a stream, or before the whole of a plain reply.
    pub(super) pause_ms: u16,
}

impl Order {
    pub(super) fn body(&self, model: impl fmt::Display, prompt_bytes: usize) -> String {
        let (order, prompt) = (serde_json::json!(self), filler(self.id, 0, prompt_bytes));
        let stream = self.stream;
        format!(r#"{{"order":{order},"prompt":"{prompt}","stream":{stream},"model":"{model}"}}"#)
    }

    /// Reads the start of a body. The rest counts through the digest.
    pub(super) fn in_body(body: &[u8]) -> Option<Self> {
        let mut json = serde_json::Deserializer::from_slice(body.strip_prefix(br#"{"order":"#)?);
        Self::deserialize(&mut json).ok()
    }
}

pub(super) fn digest(body: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(body);
    hasher.finish()
}

/// Text that differs for each request, piece and kibibyte.
pub(super) fn filler(id: u64, piece: u16, bytes: usize) -> String {
    let block = |n| format!("{id:08x}{piece:04x}{n:04x}").repeat(64);
    let mut text: String = (0..bytes.div_ceil(1024)).map(block).collect();
    text.truncate(bytes);
    text
}

/// The pieces of the reply to a body with this order and digest.
pub(super) fn reply(order: Order, digest: u64, origin: &str) -> Vec<String> {
    let id = order.id;
    let piece = |n| {
        let filler = filler(id, n, order.piece_bytes.into());
        format!("{BEFORE_TEXT}{id} {n} {digest:x} {origin} {filler}\"}}}}]}}\n\n")
    };
    (0..order.pieces)
        .map(piece)
        .chain([LAST_PIECE.to_owned()])
        .collect()
}

#[derive(Debug, PartialEq)]
pub(super) enum Reading {
    Whole,
    /// Right as far as it goes, which is so many bytes.
    Short(usize),
    Duplicated(String),
    MixedUp(String),
}

/// Compares what arrived with the right pieces, byte for byte.
pub(super) fn read(right: &[String], received: &[u8]) -> Reading {
    let mut rest = received;
    for (index, piece) in right.iter().enumerate() {
        match rest.strip_prefix(piece.as_bytes()) {
            Some(after) => rest = after,
            None if piece.as_bytes().starts_with(rest) => return Reading::Short(received.len()),
            None => return flaw(right, index, rest),
        }
    }
    if rest.is_empty() {
        Reading::Whole
    } else {
        flaw(right, right.len(), rest)
    }
}

fn flaw(right: &[String], index: usize, found: &[u8]) -> Reading {
    let mut earlier = right[..index].iter();
    if let Some(again) = earlier.position(|piece| found.starts_with(piece.as_bytes())) {
        return Reading::Duplicated(format!(
            "piece {again} came again in place of piece {index}"
        ));
    }
    let due = right.get(index).map_or(&[][..], String::as_bytes);
    let same = due.iter().zip(found).take_while(|(a, b)| a == b).count();
    let excerpt = |bytes: &[u8]| {
        let from_flaw = bytes.iter().skip(same.saturating_sub(8));
        from_flaw
            .take(48)
            .flat_map(|byte| byte.escape_ascii())
            .map(char::from)
            .collect::<String>()
    };
    let (found, due) = (excerpt(found), excerpt(due));
    Reading::MixedUp(format!("piece {index} has `{found}` in place of `{due}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(id: u64, prompt_bytes: usize, origin: &str) -> Vec<String> {
        let order = Order {
            id,
            pieces: 3,
            piece_bytes: 20,
            ..Order::default()
        };
        let body = order.body("m", prompt_bytes);
        serde_json::from_str::<serde_json::Value>(&body).unwrap();
        reply(
            Order::in_body(body.as_bytes()).unwrap(),
            digest(body.as_bytes()),
            origin,
        )
    }

    #[test]
    fn only_the_whole_reply_is_whole_and_every_start_of_it_is_short() {
        let right = pieces(7, 10, "0.1");
        let whole = right.concat().into_bytes();
        assert_eq!(read(&right, &whole), Reading::Whole);
        for length in 0..whole.len() {
            assert_eq!(read(&right, &whole[..length]), Reading::Short(length));
            let mut changed = whole.clone();
            changed[length] ^= 0x80;
            assert!(matches!(read(&right, &changed), Reading::MixedUp(_)));
        }
    }

    #[test]
    fn pieces_of_another_request_body_or_attempt_are_mixed_up() {
        let right = pieces(7, 10, "0.1");
        for other in [
            pieces(8, 10, "0.1"),
            pieces(7, 9, "0.1"),
            pieces(7, 10, "0.2"),
        ] {
            let spliced = right[0].clone() + &other[1..].concat();
            assert!(matches!(
                read(&right, spliced.as_bytes()),
                Reading::MixedUp(_)
            ));
        }
    }

    #[test]
    fn repeats_and_gaps_are_told_apart() {
        let right = pieces(7, 10, "0.1");
        let read_in = |order: &[usize]| {
            let text: String = order.iter().map(|&n| right[n].as_str()).collect();
            read(&right, text.as_bytes())
        };
        for order in [&[0, 1, 1, 2, 3][..], &[0, 1, 0], &[0, 1, 2, 3, 3]] {
            assert!(
                matches!(read_in(order), Reading::Duplicated(_)),
                "{order:?}"
            );
        }
        assert!(matches!(read_in(&[0, 2, 3]), Reading::MixedUp(_)));
    }
}
