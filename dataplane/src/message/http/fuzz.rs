//! Fuzz targets: headers, and chunked bodies.

use std::net::IpAddr;

use otela_common::Networks;

use super::*;

use super::tests::{Parse, read_body, read_header};
use crate::auth::client_ip;
use crate::fuzz::{Target, owned, pieces};
use crate::message::body::Coding;
use crate::rt::Buf;

pub(crate) const HEADERS: Target = Target {
    name: "http",
    check: |input| {
        lines::check_against_httparse(input);
        request(input).or_else(|| reply(input)).is_some()
    },
    seeds: || {
        owned(&[
            "POST /v1/chat/completions?a=b HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\n\
             Content-Length: 2\r\nExpect: 100-continue\r\nContent-Encoding: gzip\r\n\r\n{}",
            "PUT http://h:1?q HTTP/1.1\nTransfer-Encoding: chunked\nConnection: close, x-a\nX-A: b\n\n",
            "\r\nGET /ws HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
            "GET / HTTP/1.0\r\nX-Forwarded-For: [2001:db8::1]:443, 10.0.0.3\r\n\
             X-Forwarded-For: ::ffff:10.0.0.2\r\nConnection: keep-alive\r\n\r\n",
            "HTTP/1.1 200 OK\r\nDate: now\r\nTransfer-Encoding: chunked\r\nX-Otela-Held: 12\r\n\r\n",
            "HTTP/1.0 304\r\nContent-Length: 7\r\nConnection: x-a\r\nX-A: b\r\n\r\n",
            "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n",
        ])
    },
    words: "\r\n~\r\n\r\n~: ~, ~\t~://~HTTP/1.0~HTTP/1.1~GET ~HEAD ~OPTIONS * ~CONNECT ~100~204~é~\
        Host: h\r\n~Content-Length: 0\r\n~18446744073709551615~Transfer-Encoding: chunked\r\n~\
        Connection: ~close~keep-alive~upgrade~Upgrade: websocket\r\n~Content-Encoding: ~identity~zstd~\
        Authorization: ~X-Api-Key: ~X-Session-Id: ~X-Otela-Request-Id: ~X-Otela-Client-Wallet: ~\
        X-Otela-Tenant: ~X-Otela-Key-Hash: ~Sec-WebSocket-Protocol: ~openai-insecure-api-key.~\
        X-Forwarded-For: ~10.0.0.9~TE: ~Trailer: ~Keep-Alive: ",
};

pub(crate) const CHUNKED: Target = Target {
    name: "chunked",
    check: chunked,
    seeds: || {
        owned(&[
            "5\r\nhello\r\n0\r\n\r\nGET /next",
            "00A \t;a=\"b\";c\r\n0123456789\r\n1\r\n\n\r\n00;d\r\nT: v\r\nU: w\r\n\r\n",
        ])
    },
    words: "\r\n~0\r\n\r\n~1\r\na\r\n~;~ ~\t~0000000000000000~ffffffffffffffff~0x~+~=~\"~\\~T: v\r\n",
};

/// The header, which must not depend on how its bytes arrive.
fn read<T: PartialEq + std::fmt::Debug>(input: &[u8], parse: Parse<T>) -> Option<T> {
    const LIMIT: usize = 3000;
    let whole = read_header(&[input], LIMIT, parse).ok().flatten();
    assert_eq!(
        read_header(&pieces(input), LIMIT, parse).ok().flatten(),
        whole
    );
    whole.map(|(header, _)| header)
}

/// Reads a header that we wrote, which must leave no reader a choice about its lines or its body.
pub(crate) fn read_back<T>(sent: &[u8], parse: Parse<T>) -> T {
    let text = String::from_utf8_lossy(sent).to_ascii_lowercase();
    let lines: Vec<_> = text
        .strip_suffix("\r\n\r\n")
        .unwrap()
        .split("\r\n")
        .collect();
    for line in &lines {
        assert!(line.starts_with(|c: char| c.is_ascii_graphic()), "{line:?}");
        assert!(!line.contains(['\r', '\n', '\0']), "{line:?}");
    }
    let count = |name| lines.iter().filter(|line| line.starts_with(name)).count();
    assert!(count("content-length:") <= 1 && count("connection:") <= 1);
    assert_eq!(
        count("transfer-encoding:") + count("x-otela-client-wallet:"),
        0
    );
    let (header, used) = parse(sent).unwrap().unwrap();
    assert_eq!(used, sent.len());
    header
}

fn request(input: &[u8]) -> Option<()> {
    let write = |header: &RequestHeader| {
        let mut sent = Buf::default();
        header.put_for_next_hop(&mut sent, &[header.target()], 0);
        [&sent[..], b"\r\n"].concat()
    };
    let header = read(input, RequestHeader::parse)?;
    let next = read_back(&write(&header), RequestHeader::parse_dispatched);
    assert_eq!(write(&next), write(&header));
    assert_eq!(next.framing, header.framing.map(|_| Framing::Length(0)));
    assert_eq!(next.is_websocket, header.is_websocket);
    assert_eq!(
        next.field(Known::ContentType),
        header.field(Known::ContentType)
    );
    assert_eq!(next.field(Known::Authorization), None);

    let _ = Coding::parse(header.field(Known::ContentEncoding).unwrap_or_default());
    forwarded_for(header.field(Known::ForwardedFor).unwrap_or_default());
    Some(())
}

/// Nothing that a client writes may outweigh what a trusted proxy appends.
fn forwarded_for(list: &[u8]) {
    let mut trusted = Networks::default();
    trusted.add("10.0.0.0/8");
    let [proxy, client] = [[10, 0, 0, 1], [192, 0, 2, 1]].map(IpAddr::from);
    let named = client_ip(proxy, Some(list), &trusted);
    assert_eq!(named, named.to_canonical());
    assert_eq!(client_ip(client, Some(list), &trusted), client);
    let appended = [list, b", 192.0.2.1"].concat();
    assert_eq!(client_ip(proxy, Some(&appended), &trusted), client);
}

fn reply(input: &[u8]) -> Option<()> {
    let header = read(input, ReplyHeader::parse)?;
    let next = read_back(&[&header.text[..], b"\r\n"].concat(), |input| {
        ReplyHeader::parse_within(input, MAX_FORWARDED_FIELDS, |_, _| true)
    });
    assert_eq!((next.status, &*next.text), (header.status, &*header.text));
    assert_eq!(
        (next.framing, next.has_date),
        (Framing::UntilClose, header.has_date)
    );
    Some(())
}

fn chunked(input: &[u8]) -> bool {
    let whole = read_body(Framing::Chunked, &[input]);
    assert_eq!(read_body(Framing::Chunked, &pieces(input)), whole);
    let ended = whole.ok().and_then(|(body, used)| Some((body, used?)));
    assert_eq!(ended, by_lines(input));

    let mut written = Buf::default();
    (pieces(input).iter()).for_each(|piece| put_chunk(&mut written, piece, false));
    put_chunk(&mut written, &[], true);
    assert_eq!(by_lines(&written), Some((input.to_vec(), written.len())));
    ended.is_some()
}

fn check_extensions(mut rest: &[u8]) -> Option<()> {
    fn after_token(text: &[u8]) -> Option<&[u8]> {
        let is_token = |it: &&u8| it.is_ascii_graphic() && !br#""(),/:;<=>?@[\]{}"#.contains(it);
        let length = text.iter().take_while(is_token).count();
        (length > 0).then(|| &text[length..])
    }
    fn after_quote(text: &[u8]) -> Option<&[u8]> {
        let at = text.iter().position(|it| matches!(it, b'"' | b'\\'))?;
        match text[at] {
            b'"' => Some(&text[at + 1..]),
            _ => after_quote(text.get(at + 2..)?),
        }
    }
    while !rest.is_empty() {
        rest = after_token(
            rest.trim_ascii_start()
                .strip_prefix(b";")?
                .trim_ascii_start(),
        )?;
        if let Some(value) = rest.trim_ascii_start().strip_prefix(b"=") {
            rest = match value.trim_ascii_start() {
                [b'"', quoted @ ..] => after_quote(quoted)?,
                value => after_token(value)?,
            };
        }
    }
    Some(())
}

/// A second reader of chunks, with no states. Returns a whole body and the bytes that it took.
fn by_lines(input: &[u8]) -> Option<(Vec<u8>, usize)> {
    fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let (line, after) = rest.split_at(rest.windows(2).position(|pair| pair == b"\r\n")?);
        *rest = &after[2..];
        let is_text = |byte: &u8| matches!(byte, b'\t' | b' '..=b'~' | 0x80..);
        line.iter().all(is_text).then_some(line)
    }
    let (mut rest, mut body) = (input, Vec::new());
    loop {
        let first = line(&mut rest)?;
        let (digits, extensions) =
            first.split_at(first.iter().take_while(|it| it.is_ascii_hexdigit()).count());
        let size = usize::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        check_extensions(extensions)?;
        if size == 0 {
            while !line(&mut rest)?.is_empty() {}
            return Some((body, input.len() - rest.len()));
        }
        body.extend(rest.get(..size)?);
        rest = rest[size..].strip_prefix(b"\r\n")?;
    }
}
