//! Reads request traces as people save them. What cannot be read for certain is refused, with its line.

mod cells;
mod clock;
mod earliest;
mod record;
mod table;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

pub(crate) use clock::TimeUnit;

use super::input::{Objects, Text, letters};
use super::shape::Shape;
use super::words::tokens_in;
use crate::error::{Context, Error, Result};
use cells::Counts;
use clock::Clock;
use earliest::Earliest;
use record::{Field, Format, Record};
use table::Table;

const MAX_ROWS: usize = 10_000_000;
/// How far the reader looks ahead, to settle a spelling that one record leaves in doubt.
const BATCH_RECORDS: usize = 10_000;
const BATCH_BYTES: usize = 8 << 20;
/// BurstGPT's names for the services that it recorded, which no engine offers.
const BURSTGPT_MODELS: [&str; 2] = ["chatgpt", "gpt4"];

/// How to read a trace, and how much of its beginning to keep.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    pub(super) block_tokens: u32,
    pub(super) unit: Option<TimeUnit>,
    pub(super) requests: Option<u64>,
    pub(super) span: Option<Duration>,
}

pub(super) struct Trace {
    /// In order of time.
    pub(super) rows: Vec<Row>,
    /// Why its timestamps may not be the milliseconds that they were taken for.
    pub(super) doubt: Option<String>,
    /// How its timestamps were read, if nobody gave their unit.
    assumption: Option<String>,
    may_be_seconds: bool,
}

impl Trace {
    /// Says how the timestamps were read, before their times are used. Returns that if it is a warning.
    pub(super) fn announce(&self) -> Option<String> {
        let assumption = self.assumption.clone()?;
        let kind = if self.may_be_seconds {
            "Warning"
        } else {
            "Note"
        };
        eprintln!("{kind}: {assumption}");
        self.may_be_seconds.then_some(assumption)
    }
}

pub(super) struct Row {
    pub(super) line: usize,
    pub(super) shape: Shape,
    /// Most traces have none.
    pub(super) details: Option<Box<Details>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Details {
    pub(super) text: Option<String>,
    pub(super) session: Option<String>,
    pub(super) model: Option<String>,
    /// From the session's last reply to this request.
    pub(super) delay: Option<Duration>,
    /// The row has a text and no output length, so its shape has a guess.
    pub(super) lacks_limit: bool,
}

/// The sizes of the first `requests`, or of all, in order of time.
pub(crate) fn load(
    path: &Path,
    block_tokens: u32,
    unit: Option<TimeUnit>,
    requests: Option<u64>,
) -> Result<Vec<Shape>> {
    let wanted = Wanted {
        block_tokens,
        unit,
        requests,
        span: None,
    };
    let trace = read(path, wanted)?;
    trace.announce();
    Ok(trace.rows.into_iter().map(|row| row.shape).collect())
}

pub(super) fn read(path: &Path, wanted: Wanted) -> Result<Trace> {
    let trace = Text::open(path).and_then(|text| parse(text, wanted));
    trace.context(path.display())
}

type Records = Box<dyn FnMut() -> Result<Option<Record>>>;

fn records(text: Text) -> Result<Records> {
    if !text.is_json {
        let mut table = Table::new(text)?;
        return Ok(Box::new(move || table.next()));
    }
    let mut objects = Objects::new(text);
    let record = |(place, object, _)| Record::of_object(place, object);
    Ok(Box::new(move || Ok(objects.next()?.map(record))))
}

/// Adds records to `batch` until it is full. False at the end of the file.
fn fill(batch: &mut Vec<Record>, next: &mut Records) -> Result<bool> {
    let mut bytes = 0;
    while batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
        let Some(record) = next()? else {
            return Ok(false);
        };
        bytes += record.bytes();
        batch.push(record);
    }
    Ok(true)
}

fn parse(text: Text, wanted: Wanted) -> Result<Trace> {
    let mut next = records(text)?;
    let mut batch = Vec::from_iter(next()?);
    let first = batch.first().context("the trace holds no requests")?;
    let mut reader = Reader {
        clock: Clock::new(first, wanted.unit),
        counts: Counts::default(),
        block_tokens: wanted.block_tokens,
        kept: Earliest::new(wanted.requests, wanted.span),
    };
    loop {
        let has_more = fill(&mut batch, &mut next);
        match reader.add(&batch).and(has_more) {
            Ok(true) if !reader.kept.is_done() => batch.clear(),
            // What follows the wanted part, such as the end of a broken download, does no harm.
            Err(error) if !reader.kept.is_satisfied() => return Err(error),
            _ => break,
        }
    }
    let timed = |(at, mut row): (Duration, Row)| {
        row.shape.at = at;
        row
    };
    let rows = Vec::from_iter(reader.kept.finish().map(timed));
    let span = rows.last().map(|row| row.shape.at).unwrap_or_default();
    Ok(Trace {
        doubt: reader.clock.doubt(),
        assumption: reader.clock.assumption(rows.len(), span),
        may_be_seconds: reader.clock.may_be_seconds(),
        rows,
    })
}

struct Reader {
    clock: Clock,
    counts: Counts,
    block_tokens: u32,
    kept: Earliest<Row>,
}

impl Reader {
    fn add(&mut self, batch: &[Record]) -> Result<()> {
        for record in batch {
            self.clock.learn(record);
            self.counts.learn(record);
        }
        for record in batch {
            let details = details(record)?;
            let only_waits = details.delay.is_some() && record.cell(Field::Time).is_empty();
            let micros = match self.kept.last_time().filter(|_| only_waits) {
                Some(micros) => micros,
                None => self.clock.read(record)?,
            };
            let row = Row {
                line: record.place.line,
                shape: self.shape(record, &details)?,
                details: (details != Details::default()).then(|| details.into()),
            };
            self.kept.add(micros, row);
        }
        if self.kept.len() > MAX_ROWS {
            return Err(Error::new(
                "a run holds ten million requests at most; give --requests",
            ));
        }
        Ok(())
    }

    fn shape(&self, record: &Record, details: &Details) -> Result<Shape> {
        let count = |field| match &details.text {
            Some(text) if record.cell(field).is_empty() => Ok(tokens_in(text)),
            _ => self.counts.read(record, field),
        };
        let prompt_tokens = count(Field::Prompt)?;
        Ok(Shape {
            at: Duration::ZERO,
            blocks: cells::blocks(record, prompt_tokens, self.block_tokens)?,
            // Engines refuse an empty prompt and a limit of zero.
            prompt_tokens: prompt_tokens.max(1),
            output_tokens: count(Field::Output)?.max(1),
        })
    }
}

fn details(record: &Record) -> Result<Details> {
    let given = |field| Some(record.cell(field)).filter(|cell| !cell.is_empty());
    if record.cell(Field::Session).contains(char::is_control) {
        return Err(record.refuse(Field::Session, "a header cannot hold that"));
    }
    let delay = |cell: &str| match cell.parse::<f64>() {
        Ok(millis @ 0.0..1e10) => Ok(Duration::from_secs_f64(millis / 1e3)),
        _ => Err(record.refuse(Field::Delay, "expected milliseconds")),
    };
    let is_label = |name: &&str| {
        record.format == Format::BurstGpt && BURSTGPT_MODELS.contains(&&*letters(name))
    };
    let model = given(Field::Model).filter(|name| !is_label(name));
    let text = given(Field::Text).map(|_| record.text().to_owned());
    Ok(Details {
        lacks_limit: text.is_some() && given(Field::Output).is_none(),
        text,
        session: given(Field::Session).map(str::to_owned),
        model: model.map(str::to_owned),
        delay: given(Field::Delay).map(delay).transpose()?,
    })
}
