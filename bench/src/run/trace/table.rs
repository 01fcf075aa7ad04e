//! Azure's format: a table with a header, which titles may precede, and any of the usual separators.

use csv::{Reader, ReaderBuilder, StringRecord};

use super::{Field, Record, is_comment};
use crate::error::{Context, Error, Result};

const SEPARATORS: [u8; 4] = *b",;\t|";
const MAX_TITLE_LINES: usize = 100;

/// The rows, and whether the columns have Mooncake's names, whose timestamps are milliseconds.
/// `text` ends in a line break.
pub(super) fn records(text: &str) -> Result<(Vec<Record>, bool)> {
    let mut lines = text.lines().take(MAX_TITLE_LINES).enumerate();
    let found = lines.find_map(|(titles, line)| Some((titles, as_header(line)?)));
    let (titles, (separator, header)) = found.context(
        "line 1: expected a header with TIMESTAMP, ContextTokens and GeneratedTokens, \
         or JSON objects with timestamp, input_length and output_length",
    )?;
    let rows = text.splitn(titles + 2, '\n').last().unwrap_or_default();
    let mut reader = reader(rows, separator);
    let fields = Vec::from_iter(header.iter().map(Field::named));
    if (1..fields.len()).any(|at| fields[at].is_some() && fields[..at].contains(&fields[at])) {
        let line = titles + 1;
        return Err(Error::new(format!(
            "line {line}: a column appears twice; keep only one"
        )));
    }
    let (mut records, mut row) = (Vec::new(), StringRecord::new());
    while reader.read_record(&mut row).context("not a table")? {
        // A row's position lies before the blank lines above it.
        let (byte, line) = row.position().map_or((0, 1), |at| (at.byte(), at.line()));
        let blanks = rows
            .bytes()
            .skip(byte as usize)
            .take_while(|it| *it == b'\n');
        let line = titles + 1 + line as usize + blanks.count();
        let is_blank = |cell: &str| cell.chars().all(|c| c.is_whitespace() || c == '\x1a');
        if row.iter().all(is_blank)
            || is_comment(row.as_slice().trim_start()) && !starts_with_broken_cell(&row)
            || row == header
        {
            continue;
        }
        if !row.iter().skip(fields.len()).all(is_blank) {
            return Err(Error::new(format!(
                "line {line}: more cells than the header has; quote values that hold the separator"
            )));
        }
        let cells = row
            .iter()
            .map(|it| it.trim().trim_matches(['"', '\'']).to_owned());
        records.push(Record::new(line, fields.iter().copied().zip(cells)));
    }
    let is_mooncake =
        |name: &str| Field::named(name).is_some() && name.to_lowercase().contains("length");
    Ok((records, header.iter().any(is_mooncake)))
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// The separator and the columns' names, if `line` is the header.
fn as_header(line: &str) -> Option<(u8, StringRecord)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let names = reader(line, separator).into_records().next()?.ok()?;
        let has = |field| names.iter().any(|name| Field::named(name) == Some(field));
        (has(Field::Time) && has(Field::Prompt) && has(Field::Output)).then_some((separator, names))
    })
}

/// What a spreadsheet writes for a value that it lacks, or has no room for, begins as a comment does.
fn starts_with_broken_cell(row: &StringRecord) -> bool {
    const MARKS: [&str; 7] = ["", "N/A", "VALUE!", "REF!", "NAME?", "NUM!", "DIV/0!"];
    let mut cells = row.iter().map(str::trim);
    let mark = cells.next().and_then(|cell| cell.strip_prefix('#'));
    mark.is_some_and(|mark| MARKS.contains(&mark.trim_start_matches('#')))
        && cells.any(|cell| cell.parse::<f64>().is_ok())
}
