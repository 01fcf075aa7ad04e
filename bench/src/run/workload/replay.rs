//! The conversations of a trace. A row is one, unless it shares a session with others.

use std::collections::HashMap;
use std::path::Path;

use crate::error::{Error, Result};
use crate::run::api::Api;
use crate::run::args::{Pace, RunArgs};
use crate::run::conversation::{Conversation, Input, Origin, Turn, message};
use crate::run::shape::Extent;
use crate::run::trace::{self, Row, Wanted};
use crate::run::words::Words;

/// What is held of a trace when only the replies can tell how many requests fit in the time.
const MAX_ROWS_IN_A_DURATION: u64 = 1_000_000;

pub(super) struct Replay {
    rows: Vec<Row>,
    block_tokens: u32,
    api: Api,
    /// About the unit of its timestamps.
    pub(super) warning: Option<String>,
}

impl Replay {
    pub(super) fn new(path: &Path, args: &RunArgs, api: Api) -> Result<Self> {
        let (pace, bound) = (args.pace(), args.bound());
        let mut wanted = Wanted {
            block_tokens: args.block_tokens,
            unit: args.time_unit,
            requests: bound.requests,
            span: None,
        };
        match (pace, bound.duration) {
            (_, None) => {}
            (Pace::Recorded(speed), Some(time)) => wanted.span = Some(time.mul_f64(speed)),
            (Pace::Poisson(rate), _) => wanted.requests = Some(bound.requests_at(rate)),
            (Pace::Closed(_), _) => {
                wanted.requests = bound.requests.or(Some(MAX_ROWS_IN_A_DURATION))
            }
        }
        let trace = trace::read(path, wanted)?;
        let (path, is_timed) = (path.display(), matches!(pace, Pace::Recorded(_)));
        if is_timed && let Some(doubt) = &trace.doubt {
            return Err(Error::new(format!(
                "{path}: {doubt}; say what they are with --time-unit s or --time-unit ms"
            )));
        }
        let lacks_model = |row: &&Row| row.details.as_ref().is_none_or(|it| it.model.is_none());
        if args.models.is_empty()
            && let Some(Row { line, .. }) = trace.rows.iter().find(lacks_model)
        {
            return Err(Error::new(format!(
                "{path}: line {line}: it names no model, so give --model"
            )));
        }
        Ok(Self {
            warning: is_timed.then(|| trace.announce()).flatten(),
            rows: trace.rows,
            block_tokens: args.block_tokens,
            api,
        })
    }

    pub(super) fn len(&self) -> u64 {
        self.rows.len() as u64
    }

    /// In the order of their first rows. Only with a `speed` do the rows' times count.
    pub(super) fn conversations(
        &self,
        salt: u64,
        speed: Option<f64>,
    ) -> impl Iterator<Item = Conversation> {
        let mut sessions = HashMap::<_, Vec<_>>::new();
        for row in &self.rows {
            if let Some(name) = session(row) {
                sessions.entry(name).or_default().push(row);
            }
        }
        let mut seeds = fastrand::Rng::with_seed(salt);
        self.rows.iter().filter_map(move |first| {
            let rows = match session(first) {
                Some(name) => sessions.remove(name)?,
                None => vec![first],
            };
            let bytes = rows
                .iter()
                .map(|it| 5 * it.shape.prompt_tokens as usize)
                .sum();
            let turn = |row| self.turn(row, salt, seeds.u64(..), speed);
            let mut conversation =
                Conversation::new(Vec::from_iter(rows.into_iter().map(turn)), bytes);
            conversation.session = session(first).map(str::to_owned);
            Some(conversation)
        })
    }

    fn turn(&self, row: &Row, salt: u64, seed: u64, speed: Option<f64>) -> Turn {
        let (shape, details) = (&row.shape, row.details.as_deref());
        let details = details.cloned().unwrap_or_default();
        let words = || Words {
            tokens: shape.prompt_tokens,
            blocks: shape.blocks.iter().map(|id| salt ^ id).collect(),
            block_tokens: self.block_tokens,
            seed,
        };
        Turn {
            // A size is that of a whole prompt, while a text is what the user said next.
            continues: details.text.is_some() && self.api != Api::Embeddings,
            input: match details.text {
                Some(text) => Input::Messages(vec![message("user", text.into())]),
                None => Input::Random(vec![words()], Vec::new()),
            },
            api: self.api,
            model: details.model,
            limit: (!details.lacks_limit).then_some(shape.output_tokens),
            think: details.delay.map(|it| it.div_f64(speed.unwrap_or(1.0))),
            not_before: speed.map(|it| shape.at.div_f64(it)).unwrap_or_default(),
            origin: Origin {
                line: Some(row.line),
                extent: Extent {
                    requests: 1,
                    last: shape.at,
                    prompt_tokens: shape.prompt_tokens.into(),
                    output_tokens: 0,
                    blocks: shape.blocks.len() as u64,
                },
                ..Origin::default()
            },
            ..Turn::default()
        }
    }
}

fn session(row: &Row) -> Option<&str> {
    row.details.as_ref()?.session.as_deref()
}
