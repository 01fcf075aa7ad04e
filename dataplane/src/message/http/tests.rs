use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

use crate::rt::Buf;
use crate::testing::{seeded, splits};

pub(super) type Parse<T> = fn(&[u8]) -> Result<Option<(T, usize)>, HttpError>;

pub(super) fn read_header<T>(
    pieces: &[&[u8]],
    limit: usize,
    parse: Parse<T>,
) -> Result<Option<(T, usize)>, HttpError> {
    let (mut reader, mut input) = (HeaderReader::default(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        if let Some(header) = reader.read(&input, limit, parse)? {
            return Ok(Some(header));
        }
    }
    Ok(None)
}

/// The body, and how many bytes it took if it ended.
pub(super) fn read_body(
    framing: Framing,
    pieces: &[&[u8]],
) -> Result<(Vec<u8>, Option<usize>), HttpError> {
    let (mut decoder, mut body, mut used) = (BodyDecoder::new(framing), Buf::default(), 0);
    for piece in pieces {
        used += decoder.decode(piece, &mut body)?;
    }
    Ok((body.to_vec(), decoder.is_done().then_some(used)))
}

fn request(fields: &str) -> Result<RequestHeader, HttpError> {
    let text = format!("POST /x HTTP/1.1\r\nHost: h\r\n{fields}\r\n");
    RequestHeader::parse(text.as_bytes()).map(|parsed| parsed.unwrap().0)
}

fn for_next_hop(header: &RequestHeader, body_length: usize) -> String {
    let mut out = Buf::default();
    header.put_for_next_hop(&mut out, &[header.target()], body_length);
    String::from_utf8_lossy(&out).into_owned() + "\r\n"
}

fn fields() -> impl Strategy<Value = String> {
    vec(("x-test-[a-z]{1,6}", "[!-~]([ -~]{0,10}[!-~])?"), 0..5).prop_map(|fields| {
        let lines = fields
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"));
        lines.collect()
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_request_header_reads_the_same_wherever_it_is_split(
        target in "/[a-z0-9/%?=&]{0,20}", fields in fields(), length in 0..1_u64 << 40,
    ) {
        let passed = format!("PUT {target} HTTP/1.1\r\n{fields}Content-Length: {length}\r\n\r\n");
        let input = format!("{passed}body\r\n\r\n");
        for pieces in splits(input.as_bytes()) {
            let (header, used) = read_header(&pieces, 1024, RequestHeader::parse).unwrap().unwrap();
            prop_assert_eq!(used, passed.len());
            prop_assert_eq!(header.framing, Some(Framing::Length(length)));
            prop_assert_eq!(&for_next_hop(&header, length as usize), &passed);
        }
    }

    #[test]
    fn a_reply_header_reads_the_same_wherever_it_is_split(status in 205..600_u16, fields in fields()) {
        let passed = format!("HTTP/1.1 {status} Some Reason\r\n{fields}");
        let input = format!("{passed}Transfer-Encoding: chunked\r\n\r\n");
        for pieces in splits(input.as_bytes()) {
            let (header, used) = read_header(&pieces, 1024, ReplyHeader::parse).unwrap().unwrap();
            prop_assert_eq!((header.status, header.framing, used), (status, Framing::Chunked, input.len()));
            prop_assert_eq!(&*header.text, passed.as_bytes());
        }
    }

    #[test]
    fn chunks_give_their_bytes_wherever_they_are_split(
        chunks in vec((vec(any::<u8>(), 1..40), "(;[a-z]{1,3}(=[a-z]{1,3})?)?"), 0..4),
        trailers in fields(),
    ) {
        let mut input = Vec::new();
        for (data, extension) in &chunks {
            input.extend([format!("{:X}{extension}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
        }
        input.extend(format!("0\r\n{trailers}\r\n").bytes());
        let expected = (chunks.into_iter().flat_map(|(data, _)| data).collect(), Some(input.len()));
        input.extend(b"GET /next");
        for pieces in splits(&input) {
            prop_assert_eq!(&read_body(Framing::Chunked, &pieces).unwrap(), &expected);
        }
    }

    #[test]
    fn the_chunks_that_we_write_read_back(data in vec(any::<u8>(), 0..5000), end: bool) {
        let mut out = Buf::default();
        put_chunk(&mut out, &data, end);
        let read = read_body(Framing::Chunked, &[&out]).unwrap();
        prop_assert_eq!(read, (data, end.then_some(out.len())));
    }
}

#[test]
fn a_counted_body_leaves_the_next_request_alone() {
    for pieces in splits(b"helloGET") {
        let read = read_body(Framing::Length(5), &pieces);
        assert_eq!(read, Ok((b"hello".to_vec(), Some(5))));
    }
}

#[test]
fn framing_that_readers_could_disagree_about_is_refused() {
    for fields in [
        "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        "Content-Length: 1\r\nContent-Length: 2\r\n",
        "Content-Length: +1\r\n",
        "Content-Length: 1, 1\r\n",
        "Content-Length:\r\n",
        "Content-Length: 18446744073709551616\r\n",
        "Content-Length : 1\r\n",
        "Transfer-Encoding: chunked, gzip\r\n",
        "Transfer-Encoding: chunked, chunked\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
        "X-Folded: a\r\n b\r\n",
    ] {
        assert!(
            matches!(request(fields), Err(HttpError::Malformed(_))),
            "{fields:?}"
        );
    }
    for chunks in [
        "1\na\r\n",
        "1\r\nab\r\n",
        "0x1\r\n",
        "\r\n",
        "1 1\r\n",
        "1;a\nb",
        "2;\r\n",
        "2 \r\n",
        "2;a=\"b\r\n",
        "2;a=\r\n",
        "2;a b\r\n",
        "2;=b\r\n",
        "2;a=\"b\"c\r\n",
        "2;a=b \r\n",
        "10000000000000000\r\n",
    ] {
        assert!(
            read_body(Framing::Chunked, &[chunks.as_bytes()]).is_err(),
            "{chunks:?}"
        );
    }
}

#[test]
fn a_header_may_be_as_long_as_the_limit_and_no_longer() {
    let input = b"GET / HTTP/1.1\r\nHost: h\r\n\r\n";
    for pieces in splits(input) {
        let read = |limit| {
            read_header(&pieces, limit, RequestHeader::parse).map(|header| header.is_some())
        };
        assert_eq!(read(input.len()), Ok(true));
        assert_eq!(read(input.len() - 1), Err(HttpError::HeaderTooLarge));
    }
}

#[test]
fn fields_for_one_hop_stop_here() {
    let fields = "Connection: close, X-Private, Content-Type\r\nX-Private: 1\r\nKeep-Alive: 5\r\n\
                  TE: trailers\r\nContent-Type: a/b\r\nAuthorization: secret\r\n\
                  X-Forwarded-For: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n";
    let header = request(fields).unwrap();
    assert_eq!(
        for_next_hop(&header, 0),
        "POST /x HTTP/1.1\r\nContent-Type: a/b\r\n\r\n"
    );
    assert_eq!(
        header.field(Known::ForwardedFor),
        Some(&b"192.0.2.1, 192.0.2.2"[..])
    );
    assert!(!header.keep_alive);
}

#[test]
fn a_key_among_the_subprotocols_is_read_and_stops_here() {
    let fields = "Origin: o\r\nSec-WebSocket-Protocol: realtime,openai-insecure-api-key.k1 , beta\r\n\
                  Sec-WebSocket-Protocol: openai-insecure-api-key.k2\r\n";
    let header = request(fields).unwrap();
    let offered = header.field(Known::Subprotocols).unwrap();
    assert_eq!(key_in_subprotocols(offered), Some(&b"k1"[..]));
    assert_eq!(
        for_next_hop(&header, 0),
        "POST /x HTTP/1.1\r\nOrigin: o\r\nSec-WebSocket-Protocol: realtime,beta\r\n\r\n"
    );
}

#[test]
fn a_host_in_the_target_outranks_the_field() {
    let header = RequestHeader::parse(b"GET HTTP://[::1]:80?a HTTP/1.1\r\nHost: h\r\n\r\n");
    let (header, _) = header.unwrap().unwrap();
    assert_eq!(header.field(Known::Host), Some(&b"[::1]:80"[..]));
    assert_eq!((header.target(), header.has_valid_host), ("/?a", true));
}
