//! Azure's format: a table with a header, which titles may precede, and any of the usual separators.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{Field, Record, is_comment};
use crate::error::{Context, Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_TITLE_LINES: usize = 100;

struct Header {
    separator: u8,
    names: StringRecord,
    fields: Vec<Option<Field>>,
}

impl Header {
    fn parse(line: &str, separator: u8) -> Option<Self> {
        let names = reader(line, separator).into_records().next()?.ok()?;
        let fields: Vec<_> = names.iter().map(Field::named).collect();
        let complete = [Field::Time, Field::Prompt, Field::Output]
            .iter()
            .all(|&field| fields.contains(&Some(field)));
        complete.then_some(Self {
            separator,
            names,
            fields,
        })
    }
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// The rows, and whether the columns have Mooncake's names, whose timestamps are milliseconds.
pub(super) fn records(text: &str) -> Result<(Vec<Record>, bool)> {
    let (header_line, header, rows) = find_header(text)?;
    for field in header.fields.iter().flatten() {
        if header
            .fields
            .iter()
            .filter(|other| **other == Some(*field))
            .count()
            > 1
        {
            return Err(Error::new(format!(
                "line {header_line}: a column appears twice; keep only one"
            )));
        }
    }
    let (mut records, mut line, mut counted) = (Vec::new(), header_line + 1, 0);
    for row in reader(rows, header.separator).records() {
        let row = row.context(format_args!("after line {line}"))?;
        // The reader's position lies before any blank lines that it skipped.
        let position = row
            .position()
            .map_or(counted, |position| position.byte() as usize);
        let start = rows.len()
            - rows
                .get(position..)
                .unwrap_or_default()
                .trim_start_matches('\n')
                .len();
        line += rows[counted..start].matches('\n').count();
        counted = start;

        let is_blank = |cell: &str| {
            cell.trim_matches(|c: char| c.is_whitespace() || c == '\x1a')
                .is_empty()
        };
        if row.iter().all(is_blank)
            || is_comment(row.as_slice().trim_start()) && !starts_with_broken_cell(&row)
            || row == header.names
        {
            continue;
        }
        if !row.iter().skip(header.fields.len()).all(is_blank) {
            return Err(Error::new(format!(
                "line {line}: more cells than the header has; quote values that hold the separator"
            )));
        }
        let mut record = Record {
            line,
            ..Record::default()
        };
        for (field, cell) in header
            .fields
            .iter()
            .zip(&row)
            .filter_map(|(field, cell)| Some(((*field)?, cell)))
        {
            record.cells[field as usize] = cell.trim().trim_matches(['"', '\'']).to_owned();
        }
        records.push(record);
    }
    let is_mooncake = (header.names.iter().zip(&header.fields))
        .any(|(name, field)| field.is_some() && name.to_lowercase().contains("length"));
    Ok((records, is_mooncake))
}

/// What a spreadsheet writes for a value that it lacks, or has no room for, begins as a comment does.
fn starts_with_broken_cell(row: &StringRecord) -> bool {
    const MARKS: [&str; 7] = ["", "N/A", "VALUE!", "REF!", "NAME?", "NUM!", "DIV/0!"];
    let mut cells = row.iter().map(str::trim);
    let mark = cells.next().and_then(|cell| cell.strip_prefix('#'));
    mark.is_some_and(|mark| MARKS.contains(&mark.trim_start_matches('#')))
        && cells.any(|cell| cell.parse::<f64>().is_ok())
}

/// The header, its line number, and the text below it.
fn find_header(text: &str) -> Result<(usize, Header, &str)> {
    let mut end = 0;
    for (index, line) in text.split_inclusive('\n').take(MAX_TITLE_LINES).enumerate() {
        end += line.len();
        if let Some(header) = SEPARATORS
            .into_iter()
            .find_map(|separator| Header::parse(line, separator))
        {
            return Ok((index + 1, header, &text[end..]));
        }
    }
    Err(Error::new(
        "line 1: expected a header with TIMESTAMP, ContextTokens and GeneratedTokens, \
         or JSON objects with timestamp, input_length and output_length",
    ))
}
