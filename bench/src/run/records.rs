//! `--records`: a line for each request. They wait in a temporary file until the run ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use otela_common::spreadsheet::as_text;
use serde_json::{Value, json};

use super::conversation::Label;
use super::outcome::Outcome;
use super::results::{Step, Target};
use crate::error::{Context, Result};

const CANNOT_KEEP: &str = "cannot keep the records in a temporary file";
const COLUMNS: &str = "step,load,policy,conversation,turn,session,line,id,api,model,worker,start_ms,status,error,\
    detail,first_token_ms,per_token_ms,total_ms,prompt_tokens,cached_tokens,output_tokens,max_tokens,within_target";

pub(super) struct Records {
    file: BufWriter<File>,
    is_csv: bool,
    is_ascii: bool,
    target: Target,
    /// The first three columns.
    step: (u64, String, Option<String>),
}

impl Records {
    pub(super) fn new(path: &Path, target: Target) -> Result<Self> {
        Ok(Self {
            file: BufWriter::new(tempfile::tempfile().context(CANNOT_KEEP)?),
            is_csv: (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("csv")),
            is_ascii: true,
            target,
            step: Default::default(),
        })
    }

    pub(super) fn begin_step(&mut self, step: &Step) {
        self.step = (self.step.0 + 1, step.load.clone(), step.policy.clone());
    }

    /// `start` counts from the start of the step.
    pub(super) fn add(&mut self, label: &Label, start: Duration, outcome: &Outcome) -> Result<()> {
        let millis = |time: Duration| time.as_micros() as f64 / 1e3;
        let (asked, failure) = (&outcome.asked, outcome.failure.as_ref());
        let is_within = failure.is_none() && self.target.is_met_by(outcome);
        let values = [
            json!(self.step.0),
            json!(self.step.1),
            json!(self.step.2),
            json!(label.conversation),
            json!(label.turn),
            json!(outcome.session),
            json!(label.origin.line),
            json!(label.origin.id),
            json!(asked.api),
            json!(asked.model),
            json!(outcome.worker),
            json!(millis(start)),
            json!(outcome.status),
            json!(failure.map(|it| it.cause.to_string())),
            json!(failure.map(|it| &it.detail)),
            json!(outcome.first_token().map(millis)),
            json!(outcome.per_token().map(millis)),
            json!(millis(outcome.total)),
            json!(outcome.usage.prompt),
            json!(outcome.usage.cached),
            json!(outcome.output_tokens()),
            json!(Some(asked.output_tokens).filter(|it| *it > 0)),
            json!(self.target.is_set().then_some(is_within)),
        ];
        let line = match self.is_csv {
            true => values.map(cell).join(","),
            false => Value::from_iter(COLUMNS.split(',').zip(values)).to_string(),
        };
        self.is_ascii &= line.is_ascii();
        writeln!(self.file, "{line}").context(CANNOT_KEEP)
    }

    pub(super) fn finish(self) -> Result<impl Read> {
        let mut file = self.file.into_inner().context(CANNOT_KEEP)?;
        file.rewind().context(CANNOT_KEEP)?;
        let header = match (self.is_csv, self.is_ascii) {
            (false, _) => String::new(),
            (true, true) => format!("{COLUMNS}\n"),
            // Excel reads UTF-8 only after a byte order mark.
            (true, false) => format!("\u{FEFF}{COLUMNS}\n"),
        };
        Ok(io::Cursor::new(header).chain(file))
    }
}

fn cell(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => format!("\"{}\"", as_text(&text).replace('"', "\"\"")),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_keeps_its_columns_in_their_order() {
        let mut records = Records::new(Path::new("out.csv"), Target::default()).unwrap();
        records.begin_step(&Step {
            load: "concurrency 1".to_owned(),
            ..Step::default()
        });
        let mut outcome = Outcome {
            status: Some(200),
            token_times: [10, 30].map(Duration::from_millis).to_vec(),
            total: Duration::from_millis(31),
            ..Outcome::default()
        };
        outcome.asked.model = "sim".to_owned();
        let label = Label {
            conversation: 2,
            turn: 3,
            ..Label::default()
        };
        records
            .add(&label, Duration::from_micros(1500), &outcome)
            .unwrap();
        let written = io::read_to_string(records.finish().unwrap()).unwrap();
        let sample = include_str!("../../samples/records-1.csv");
        assert_eq!(written.lines().count(), 2);
        for (written, sample) in written.lines().zip(sample.lines()) {
            assert!(written.starts_with(sample), "{written}");
        }
    }
}
