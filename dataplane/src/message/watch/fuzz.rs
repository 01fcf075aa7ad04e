//! Fuzz target: all that reads a reply as it passes, in each API.

use memchr::memmem;
use otela_common::dialect::Api;

use super::ReplyWatch;
use crate::fuzz::{Target, owned, pieces};
use crate::message::http::ReplyHeader;
use crate::message::{IdFinder, Piece, UsageFilter};
use crate::rt::Buf;

pub(crate) const REPLY: Target = Target {
    name: "reply",
    check: |input| {
        filters(input);
        finds_id(input);
        let apis = [Api::Chat, Api::Messages, Api::Responses, Api::Other];
        let answers = apis.into_iter().filter(|api| watches(*api, 200, input));
        let is_answer = answers.count() > 0;
        is_answer & !watches(Api::Chat, 400, input)
    },
    seeds: || {
        owned(&[
            r#"{"delta":{"content":"a"},"usage":{"prompt_tokens": 120,"output_tokens":3,"cached_tokens":64}}"#,
            ": hi\r\nevent: a\ndata: {\"text\":\"a\"}\n\ndata: {\"output_tokens\":3}\r\rdata: [DONE]\n\n",
            "data: {\"choices\":[{\"delta\":{\"content\":\"a\"},\"finish_reason\":\"stop\"}]}\n\n\
             data: {\"choices\":[],\"usage\":{\"prompt_tokens\":3}}\n\ndata: [DONE]\n\n",
            "event: response.completed\ndata: {\"type\":\"response.completed\",\"response\":\
             {\"id\":\"resp_1\",\"usage\":{\"input_tokens\":5,\"output_tokens\":2}}}\n\n",
            "{\"response\":\"a\"}\n{\"done\":true,\"prompt_eval_count\":4,\"eval_count\":1}\n",
        ])
    },
    words: "\"completion_tokens\":~\"cache_read_input_tokens\":~4294967296~data: ~event:~}\n\n~\r~\u{feff}~\
        \"error\":~\"message\":~\"code\":~\"abort\"~\"usage\":~\"response\":~\"id\":~\"type\":~null~[]~{}~\\\"~\
        message_start~message_stop~content_block_delta~response.failed~maximum context length is ",
};

/// What a reply shows does not depend on how it arrives. Returns whether it is an answer.
fn watches(api: Api, status: u16, input: &[u8]) -> bool {
    let [mut whole, mut split] = [(); 2].map(|()| {
        let mut watch = ReplyWatch::new(Some(api));
        watch.begin(&ReplyHeader::new(status, None, 0), false);
        watch
    });
    whole.feed(input, true);
    (pieces(input).iter()).for_each(|piece| _ = split.feed(piece, false));
    split.feed(b"", true);
    // By design, a count is not looked for across a long gap.
    let is_filler = |byte: &u8| byte.is_ascii_whitespace() || byte.is_ascii_digit();
    let has_gap = input.windows(12).any(|run| run.iter().all(is_filler));
    // A response object is read from its first byte, which pieces may have given to a field's name.
    let is_json = input.trim_ascii_start().starts_with(b"{");
    let is_no_response = api == Api::Responses && !whole.is_stream() && !is_json;
    let is_same = split.usage() == whole.usage();
    assert!(has_gap || is_no_response || is_same, "{api:?}");
    // An event of several lines, or of text that is no JSON, is judged by its start before it ends.
    let has_plain_events = memmem::find_iter(input, b"data").all(|at| {
        let mut lines = input[at..].split_inclusive(|byte| matches!(byte, b'\n' | b'\r'));
        let is_plain = |line: &[u8]| {
            line == b"data: [DONE]\n" || (line.starts_with(b"data: {") && line.ends_with(b"\n"))
        };
        lines.next().is_some_and(is_plain) && lines.next() == Some(b"\n")
    });
    let is_same = split.failure() == whole.failure();
    assert!(!has_plain_events || is_same, "{api:?}");
    whole.has_content() && whole.failure().is_none()
}

/// Only whole lines are taken out of a stream, and the same ones however it arrives.
fn filters(input: &[u8]) {
    let [whole, split] = [vec![input], pieces(input)].map(|pieces| {
        let (mut filter, mut out) = (UsageFilter::default(), Vec::new());
        let all = pieces.into_iter().map(|bytes| (Buf::copy_of(bytes), false));
        for (data, end) in all.chain([(Buf::default(), true)]) {
            let mut piece = Piece { data, end };
            filter.apply(&mut piece);
            out.extend_from_slice(&piece.data);
        }
        out
    });
    assert_eq!(whole, split);
    let mut kept = whole.split_inclusive(|byte| *byte == b'\n').peekable();
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        let may_go = line.trim_ascii().is_empty() || memmem::find(line, b"_tokens\"").is_some();
        assert!(kept.next_if_eq(&line).is_some() || may_go);
    }
    assert_eq!(kept.next(), None);
}

fn finds_id(input: &[u8]) {
    let find = |pieces: Vec<&[u8]>, is_media| {
        let mut finder = IdFinder::new(None, is_media);
        (pieces.iter()).find_map(|piece| Some(finder.feed(piece)?.id))
    };
    assert_eq!(find(vec![input], false), find(pieces(input), false));
    find(pieces(input), true);
}
