//! Turns a trace's cells into token counts and block ids, in their usual spellings.

use super::record::{Field, Record};
use crate::error::Result;
use crate::run::shape::MAX_TOKENS;

pub(super) const DECIMALS_OR_THOUSANDS: &str =
    "that could be decimals or thousands; write plain whole numbers";

/// Reads token counts. They are whole, so `1,234` and `1.234` both mean 1234 and `12.0` means 12.
#[derive(Default)]
pub(super) struct Counts {
    /// Some count has no decimals, so `1.000` is a thousand rather than a one with three of them.
    has_bare_number: bool,
}

impl Counts {
    pub(super) fn learn(&mut self, record: &Record) {
        let is_bare = |field| record.cell(field).parse::<u32>().is_ok();
        self.has_bare_number |= is_bare(Field::Prompt) || is_bare(Field::Output);
    }

    pub(super) fn read(&self, record: &Record, field: Field) -> Result<u32> {
        let text = record.cell(field);
        let whole = match text.rsplit_once(['.', ',']) {
            Some((_, "000")) if !self.has_bare_number => {
                return Err(record.refuse(field, DECIMALS_OR_THOUSANDS));
            }
            Some((whole, decimals))
                if decimals.len() != 3 && decimals.bytes().all(|digit| digit == b'0') =>
            {
                whole
            }
            _ => text,
        };
        let groups: Vec<&str> = whole
            .split(|c: char| c.is_whitespace() || ".,'’".contains(c))
            .collect();
        let grouped =
            (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
        let number = if grouped {
            groups.concat().parse::<f64>()
        } else {
            text.parse().or_else(|_| whole.parse())
        };
        let count = number
            .ok()
            .filter(|count| count.fract() == 0.0 && (0.0..=MAX_TOKENS.into()).contains(count));
        count.map(|count| count as u32).ok_or_else(|| {
            record.refuse(
                field,
                "expected a whole number of tokens, up to ten million",
            )
        })
    }
}

pub(super) fn blocks(record: &Record, prompt_tokens: u32, block_tokens: u32) -> Result<Vec<u64>> {
    let ids = record
        .cell(Field::Blocks)
        .split(|c: char| c.is_whitespace() || "[],;\"".contains(c));
    let id = |text: &str| {
        text.trim_end_matches(".0")
            .parse::<i128>()
            .map(|id| id as u64)
    };
    let ids: Vec<u64> = (ids
        .filter(|text| !text.is_empty())
        .map(id)
        .collect::<Result<_, _>>())
    .map_err(|_| record.refuse(Field::Blocks, "expected a list of whole numbers"))?;
    if ids.len() > prompt_tokens.div_ceil(block_tokens) as usize + 1 {
        let remedy = format!(
            "too many blocks of {block_tokens} for {prompt_tokens} tokens, so give their size as --block-tokens"
        );
        return Err(record.refuse(Field::Blocks, &remedy));
    }
    Ok(ids)
}
