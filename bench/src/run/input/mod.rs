//! Reads files of any size as people save them, a record at a time.

mod objects;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub(super) use objects::{Objects, Place};

use crate::error::{Context, Error, Result};

/// Leaves room for a prompt with images.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// A file as UTF-8, whose lines end in `\n`.
pub(super) struct Text {
    /// Whether the first line that is no comment begins an object or an array.
    pub(super) is_json: bool,
    pub(super) bytes: Box<dyn BufRead>,
}

impl Text {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path).context("cannot read")?)
    }

    pub(super) fn new(file: impl Read + 'static) -> Result<Self> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let mut rest = LineEnds {
            source: decoder.utf8_passthru(true).strip_bom(true).build(file),
            after_return: false,
        };
        let mut start = Vec::new();
        let mut front = rest.by_ref().take(BUFFER_BYTES as u64);
        front.read_to_end(&mut start).context("cannot read")?;
        let packed: [&[u8]; 3] = [b"PK\x03\x04", b"\x1f\x8b", b"PAR1"];
        if packed.iter().any(|mark| start.starts_with(mark)) {
            return Err(Error::new(
                "this is a workbook, an archive or Parquet; unpack it, or save it as CSV or JSON lines",
            ));
        }
        let is_json = (String::from_utf8_lossy(&start).lines())
            .map(|line| line.trim_start_matches('\u{FEFF}').trim())
            .find(|line| !line.is_empty() && !is_comment(line))
            .is_none_or(|line| line.starts_with(['{', '[']));
        let whole = Cursor::new(start).chain(rest).chain(&b"\n"[..]);
        Ok(Self {
            is_json,
            bytes: Box::new(BufReader::with_capacity(BUFFER_BYTES, whole)),
        })
    }
}

/// Turns `\r\n` and `\r` into `\n`.
struct LineEnds<R> {
    source: R,
    after_return: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.source.read(buffer)?;
            if length == 0 || !self.after_return && !buffer[..length].contains(&b'\r') {
                return Ok(length);
            }
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

/// The fence around text that was pasted from Markdown counts as one.
pub(super) fn is_comment(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// A field's name without its case, spaces and punctuation.
pub(super) fn letters(name: &str) -> String {
    let kept = name.chars().filter(|c| c.is_alphanumeric());
    kept.flat_map(char::to_lowercase).collect()
}

pub(super) fn line_breaks(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

pub(super) fn not_utf8(line: usize) -> Error {
    Error::new(format!(
        "line {line} is not valid UTF-8; save the file as UTF-8"
    ))
}

pub(super) fn too_long(line: usize) -> Error {
    Error::new(format!(
        "line {line}: the request that starts here does not end within {} MiB",
        MAX_RECORD_BYTES >> 20
    ))
}
