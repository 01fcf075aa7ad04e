//! Turns a trace's cells into times, token counts and block ids, in their usual spellings.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

use super::{Field, Record};
use crate::error::Result;
use crate::run::workload::MAX_TOKENS;

const CLEAR_DATES: [&str; 9] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"];
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];
const DECIMALS_OR_THOUSANDS: &str =
    "that could be decimals or thousands; write plain whole numbers";

/// Microseconds from any fixed moment.
pub(super) fn times(records: &[Record], numbers_are_millis: bool) -> Result<Vec<i64>> {
    if numbers_are_millis
        && records
            .first()
            .is_some_and(|first| !first.cell(Field::Time).contains(':'))
    {
        return numeric_times(records);
    }
    let read = |order| {
        records
            .iter()
            .map_while(|record| moment(record.cell(Field::Time), order))
            .collect::<Vec<_>>()
    };
    let (day_first, month_first) = (read(&DAY_FIRST), read(&MONTH_FIRST));
    if let Some(unread) = records.get(day_first.len().max(month_first.len())) {
        return Err(unread.refuse(
            Field::Time,
            "expected a date and time such as 2023-11-16 18:15:46.68",
        ));
    }
    if day_first.len() != month_first.len() {
        return Ok(std::cmp::max_by_key(day_first, month_first, Vec::len));
    }
    // Only the pauses matter, so day and month may stay in doubt while both readings give the same ones.
    let differs = |&row: &usize| day_first[row] - day_first[0] != month_first[row] - month_first[0];
    match (0..records.len()).find(differs) {
        Some(row) => Err(records[row].refuse(
            Field::Time,
            "either number could be the month; write dates as YYYY-MM-DD",
        )),
        None => Ok(day_first),
    }
}

fn numeric_times(records: &[Record]) -> Result<Vec<i64>> {
    let may_be_grouped = |record: &Record| {
        let parts = record.cell(Field::Time).split_once('.');
        parts.map(|(whole, rest)| whole.len() <= 3 && whole != "0" && rest.len() == 3)
    };
    // One point that can only be a decimal point settles it for the others.
    let has_decimals = records.iter().any(|it| may_be_grouped(it) == Some(false));
    let micros = |record: &Record| {
        if !has_decimals && may_be_grouped(record) == Some(true) {
            return Err(record.refuse(Field::Time, DECIMALS_OR_THOUSANDS));
        }
        match record.cell(Field::Time).parse::<f64>() {
            Ok(millis) if (0.0..1e14).contains(&millis) => Ok((millis * 1e3).round() as i64),
            _ => Err(record.refuse(Field::Time, "expected milliseconds")),
        }
    };
    records.iter().map(micros).collect()
}

fn moment(text: &str, order: &[&str]) -> Option<i64> {
    let (date, rest) = CLEAR_DATES.iter().chain(order).find_map(|format| {
        // %Y would also read the 23 of 16/11/23, as a year in antiquity.
        NaiveDate::parse_and_remainder(text, format)
            .ok()
            .filter(|(date, _)| (1970..3000).contains(&date.year()))
    })?;
    let clock = rest
        .trim_start_matches(|c: char| c.is_whitespace() || c == 'T' || c == ',')
        .replace(',', ".");
    let (time, zone) = CLOCKS
        .iter()
        .find_map(|format| NaiveTime::parse_and_remainder(&clock, format).ok())?;
    Some(
        date.and_time(time)
            .and_local_timezone(offset(zone.trim())?)
            .single()?
            .timestamp_micros(),
    )
}

fn offset(zone: &str) -> Option<FixedOffset> {
    if matches!(zone, "" | "UTC" | "GMT") {
        return FixedOffset::east_opt(0);
    }
    let mut parsed = Parsed::new();
    parse_and_remainder(&mut parsed, zone, StrftimeItems::new("%#z"))
        .ok()
        .filter(|rest| rest.is_empty())?;
    parsed.to_fixed_offset().ok()
}

/// Reads token counts. They are whole, so `1,234` and `1.234` both mean 1234 and `12.0` means 12.
pub(super) struct Counts {
    /// Some count has no decimals, so `1.000` is a thousand rather than a one with three of them.
    has_bare_number: bool,
}

impl Counts {
    pub(super) fn of(records: &[Record]) -> Self {
        let mut cells = records
            .iter()
            .flat_map(|record| [record.cell(Field::Prompt), record.cell(Field::Output)]);
        Self {
            has_bare_number: cells.any(|cell| cell.parse::<u32>().is_ok()),
        }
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
