//! Lets a mock engine send what a real one has sent. `recordings/README.md` lists the recordings.

use std::fs;

use crate::support::Call;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/engines/recordings/vllm");
const LAST_CHUNK: &str = "0\r\n\r\n";

/// One reply, as it was on the wire.
#[derive(Clone)]
pub(crate) struct Recording {
    header: String,
    /// The body's chunks, each of which is one event; or the whole of a body that has a length.
    parts: Vec<String>,
    is_chunked: bool,
    /// The engine closed the connection before the body's end.
    is_cut: bool,
}

impl Recording {
    /// `name` is the file's, without `.http`.
    #[track_caller]
    pub(crate) fn of_vllm(name: &str) -> Self {
        let text = fs::read_to_string(format!("{FOLDER}/{name}.http")).expect(name);
        let (header, mut rest) = text.split_at(text.find("\r\n\r\n").unwrap() + 4);
        let is_chunked = header.contains("transfer-encoding: chunked");
        let mut parts = Vec::from_iter((!is_chunked).then(|| rest.to_owned()));
        while is_chunked && !["", LAST_CHUNK].contains(&rest) {
            let (size, after) = rest.split_once("\r\n").unwrap();
            let (part, after) = after.split_at(usize::from_str_radix(size, 16).unwrap());
            parts.push(part.to_owned());
            rest = after.strip_prefix("\r\n").unwrap();
        }
        Self {
            header: header.to_owned(),
            parts,
            is_chunked,
            is_cut: is_chunked && rest.is_empty(),
        }
    }

    /// The same reply about the response with this ID.
    pub(crate) fn with_id(mut self, id: &str) -> Self {
        let body = self.body();
        let (_, from_id) = body.split_once(r#""id":""#).unwrap();
        let old = from_id.split('"').next().unwrap();
        self.parts = Vec::from_iter(self.parts.iter().map(|part| part.replace(old, id)));
        let length = |body: &str| format!("content-length: {}\r\n", body.len());
        self.header = self.header.replace(&length(&body), &length(&self.body()));
        self
    }

    /// The body without its framing, as a client is to get it.
    pub(crate) fn body(&self) -> String {
        self.parts.concat()
    }

    /// Answers `call` with all of it in one write, and ends as the engine did.
    pub(crate) fn send(&self, call: Call) {
        let bytes = self.header.clone() + &self.framed(&self.parts);
        self.end(call, bytes);
    }

    /// Sends the header and the first `count` events, each in a write of its own.
    pub(crate) fn begin(&self, call: &Call, count: usize) {
        call.write(&self.header);
        for part in self.parts[..count].chunks(1) {
            call.write(self.framed(part));
        }
    }

    /// Sends what [`Recording::begin`] left out in the same way, and ends as the engine did.
    pub(crate) fn finish(&self, call: Call, count: usize) {
        for part in self.parts[count..].chunks(1) {
            call.write(self.framed(part));
        }
        self.end(call, String::new());
    }

    fn framed(&self, parts: &[String]) -> String {
        let frame = |part: &String| match self.is_chunked {
            true => format!("{:x}\r\n{part}\r\n", part.len()),
            false => part.clone(),
        };
        parts.iter().map(frame).collect()
    }

    fn end(&self, call: Call, bytes: String) {
        match (self.is_cut, self.is_chunked) {
            (true, _) => _ = call.write(bytes),
            (false, true) => call.reply_raw(bytes + LAST_CHUNK),
            (false, false) => call.reply_raw(bytes),
        }
    }
}
