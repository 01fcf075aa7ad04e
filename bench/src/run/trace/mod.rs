//! Reads request traces as people save them. What cannot be read for certain is refused, with its line.

mod cells;
mod json;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use super::workload::Shape;
use crate::error::{Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Field {
    Time,
    Prompt,
    Output,
    Blocks,
}

impl Field {
    /// Case, spaces and punctuation do not matter.
    fn named(name: &str) -> Option<Self> {
        let letters: String = name
            .chars()
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect();
        match letters.as_str() {
            "timestamp" => Some(Self::Time),
            "inputlength" | "contexttokens" => Some(Self::Prompt),
            "outputlength" | "generatedtokens" => Some(Self::Output),
            "hashids" => Some(Self::Blocks),
            _ => None,
        }
    }
}

/// One request as it is spelled in the file. An absent field is empty.
struct Record {
    line: usize,
    cells: [String; 4],
}

impl Record {
    fn new(line: usize, named: impl Iterator<Item = (Option<Field>, String)>) -> Self {
        let mut cells: [String; 4] = Default::default();
        for (field, text) in named.filter_map(|(field, text)| field.zip(Some(text))) {
            cells[field as usize] = text;
        }
        Self { line, cells }
    }

    fn cell(&self, field: Field) -> &str {
        self.cells[field as usize].trim()
    }

    /// An error about one cell, which ends with what was expected.
    fn refuse(&self, field: Field, remedy: &str) -> Error {
        let name = match field {
            Field::Time => "the timestamp",
            Field::Prompt => "the prompt length (input_length or ContextTokens)",
            Field::Output => "the output length (output_length or GeneratedTokens)",
            Field::Blocks => "hash_ids",
        };
        match self.cell(field) {
            "" => Error::new(format!("line {}: {name} is missing", self.line)),
            value => Error::new(format!(
                "line {}: {name} is \"{:.60}\"; {remedy}",
                self.line,
                value.escape_debug().to_string()
            )),
        }
    }
}

pub(crate) fn load(path: &Path, block_tokens: u32) -> Result<Vec<Shape>> {
    let shapes = crate::system::read(path).and_then(|bytes| parse(&bytes, block_tokens));
    shapes.context(path.display())
}

/// The requests in order of time.
fn parse(bytes: &[u8], block_tokens: u32) -> Result<Vec<Shape>> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\x1f\x8b") {
        return Err(Error::new(
            "this is a workbook or an archive; unpack it, or save it as CSV",
        ));
    }
    let text = otela_common::decode_text(bytes).map_err(|error| Error::new(error.to_string()))?;
    let first = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !is_comment(line));
    let is_json = first.is_none_or(|line| line.starts_with(['{', '[']));
    let (records, is_mooncake) = if is_json {
        (json::records(&text)?, true)
    } else {
        table::records(&(text + "\n"))?
    };

    let times = cells::times(&records, is_mooncake)?;
    let start = *times.iter().min().context("the trace holds no requests")?;
    let counts = cells::Counts::of(&records);
    let shape = |(record, micros): (&Record, i64)| {
        let prompt_tokens = counts.read(record, Field::Prompt)?;
        Ok(Shape {
            at: Duration::from_micros(micros.abs_diff(start)),
            blocks: cells::blocks(record, prompt_tokens, block_tokens)?,
            // Engines refuse an empty prompt and a limit of zero.
            prompt_tokens: prompt_tokens.max(1),
            output_tokens: counts.read(record, Field::Output)?.max(1),
        })
    };
    let mut shapes = records
        .iter()
        .zip(times)
        .map(shape)
        .collect::<Result<Vec<_>>>()?;
    shapes.sort_by_key(|shape| shape.at);
    Ok(shapes)
}

/// The fence around text that was pasted from Markdown counts as one.
fn is_comment(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}

/// Enough to see that a file was read as it was meant.
pub(super) fn describe(shapes: &[Shape]) -> String {
    let sum = |count: fn(&Shape) -> u32| {
        shapes
            .iter()
            .map(|shape| u64::from(count(shape)))
            .sum::<u64>()
    };
    format!(
        "trace of {} requests over {:.3} s: {} tokens in, {} out, {} block ids",
        shapes.len(),
        shapes.last().map_or(0.0, |last| last.at.as_secs_f64()),
        sum(|shape| shape.prompt_tokens),
        sum(|shape| shape.output_tokens),
        sum(|shape| shape.blocks.len() as u32),
    )
}
