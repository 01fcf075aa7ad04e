//! A table with a header, which titles may precede, and any of the usual separators.

use std::io::{BufRead, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::record::{Field, Format, Record};
use crate::error::{Context, Error, Result};
use crate::run::input::{
    MAX_RECORD_BYTES, Place, Text, is_comment, line_breaks, not_utf8, too_long,
};

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_TITLE_LINES: usize = 100;
const MAX_TITLE_BYTES: u64 = 1 << 20;

pub(super) struct Table {
    rows: Reader<Take<Box<dyn BufRead>>>,
    header: Vec<String>,
    header_line: usize,
    fields: Vec<Option<Field>>,
    format: Format,
}

impl Table {
    pub(super) fn new(text: Text) -> Result<Self> {
        let mut bytes = text.bytes.take(MAX_TITLE_BYTES);
        for header_line in 1..=MAX_TITLE_LINES {
            let mut line = Vec::new();
            if bytes.read_until(b'\n', &mut line).context("cannot read")? == 0 {
                break;
            }
            let Some((separator, header)) = as_header(&String::from_utf8_lossy(&line)) else {
                continue;
            };
            let fields = Vec::from_iter(header.iter().map(|name| Field::named(name)));
            let is_second = |at: usize| fields[at].is_some() && fields[..at].contains(&fields[at]);
            if (1..fields.len()).any(is_second) {
                return Err(Error::new(format!(
                    "line {header_line}: a column appears twice; keep only one"
                )));
            }
            return Ok(Self {
                rows: reader(bytes, separator),
                format: Format::of(header.iter().map(String::as_str)),
                header,
                header_line,
                fields,
            });
        }
        Err(Error::new(
            "line 1: expected a header with TIMESTAMP, ContextTokens and GeneratedTokens, or with \
             Timestamp, Request tokens and Response tokens, \
             or JSON objects with timestamp, input_length and output_length",
        ))
    }

    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        let mut row = ByteRecord::new();
        while let Some(line) = self.read_row(&mut row)? {
            let cells = row.iter().map(str::from_utf8);
            let cells: Vec<&str> = cells
                .collect::<Result<_, _>>()
                .map_err(|_| not_utf8(line))?;
            let is_blank = |cell: &&str| bare(cell).chars().all(|c| c == '\x1a');
            let first = cells.iter().find(|cell| !is_blank(cell));
            let is_data = self.fields[0] == Some(Field::Text) && cells.len() > 1
                || starts_with_broken_cell(&cells);
            if first.is_none_or(|it| is_comment(bare(it)) && !is_data)
                || cells.iter().map(|it| bare(it)).eq(&self.header)
            {
                continue;
            }
            if !cells.iter().skip(self.fields.len()).all(is_blank) {
                return Err(Error::new(format!(
                    "line {line}: more cells than the header has; quote values that hold the separator"
                )));
            }
            let named = self.fields.iter().zip(cells);
            let named = named.filter_map(|(field, cell)| match (*field)? {
                Field::Text => Some((Field::Text, cell.to_owned())),
                field => Some((field, bare(cell).to_owned())),
            });
            let place = Place { line, record: None };
            return Ok(Some(Record::new(place, self.format, named)));
        }
        Ok(None)
    }

    /// Returns the line on which it starts.
    fn read_row(&mut self, row: &mut ByteRecord) -> Result<Option<usize>> {
        self.rows.get_mut().set_limit(MAX_RECORD_BYTES as u64);
        let before = self.rows.position().line() as usize;
        let is_read = self.rows.read_byte_record(row).context("cannot read")?;
        // Blank lines above the row were read with it, so count back from its end.
        let after = self.rows.position().line() as usize;
        let line = self.header_line + before.max(after - 1 - line_breaks(row.as_slice()));
        if self.rows.get_ref().limit() == 0 {
            return Err(too_long(line));
        }
        Ok(is_read.then_some(line))
    }
}

fn reader<R: Read>(bytes: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(bytes)
}

/// Tables that were joined each bring a byte order mark.
fn bare(cell: &str) -> &str {
    let cell = cell.trim_start_matches('\u{FEFF}').trim();
    cell.trim_matches(['"', '\''])
}

/// The separator and the columns' names, if `line` is the header.
fn as_header(line: &str) -> Option<(u8, Vec<String>)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let mut rows = reader(line.as_bytes(), separator).into_records();
        let names = rows.next()?.ok()?;
        let has = |field| names.iter().any(|name| Field::named(name) == Some(field));
        let has_sizes = has(Field::Prompt) && has(Field::Output) || has(Field::Text);
        let names = names.iter().map(|name| bare(name).to_owned());
        (has(Field::Time) && has_sizes).then(|| (separator, names.collect()))
    })
}

/// What a spreadsheet writes for a value that it lacks, or has no room for, begins as a comment does.
fn starts_with_broken_cell(cells: &[&str]) -> bool {
    const MARKS: [&str; 7] = ["", "N/A", "VALUE!", "REF!", "NAME?", "NUM!", "DIV/0!"];
    let mut cells = cells.iter().map(|cell| cell.trim());
    let mark = cells.next().and_then(|cell| cell.strip_prefix('#'));
    mark.is_some_and(|mark| MARKS.contains(&mark.trim_start_matches('#')))
        && cells.any(|cell| cell.parse::<f64>().is_ok())
}
