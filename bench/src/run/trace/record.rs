//! One request of a trace, as the file spells it.

use serde_json::{Map, Value};

use crate::error::Error;
use crate::run::input::{Place, letters};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    Time,
    Prompt,
    Output,
    Blocks,
    Text,
    Session,
    Model,
    Delay,
}

impl Field {
    pub(super) fn named(name: &str) -> Option<Self> {
        match letters(name).as_str() {
            "timestamp" => Some(Self::Time),
            "inputlength" | "contexttokens" | "requesttokens" => Some(Self::Prompt),
            "outputlength" | "generatedtokens" | "responsetokens" => Some(Self::Output),
            "hashids" => Some(Self::Blocks),
            "textinput" => Some(Self::Text),
            "sessionid" => Some(Self::Session),
            "model" => Some(Self::Model),
            "delay" => Some(Self::Delay),
            _ => None,
        }
    }
}

/// Whose names the fields have, which tells what a timestamp is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Mooncake,
    Azure,
    BurstGpt,
}

impl Format {
    pub(super) fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let known = names.map(letters).find_map(|name| match name.as_str() {
            "inputlength" => Some(Self::Mooncake),
            "contexttokens" => Some(Self::Azure),
            "requesttokens" => Some(Self::BurstGpt),
            _ => None,
        });
        known.unwrap_or(Self::Mooncake)
    }
}

/// An absent field is empty.
pub(super) struct Record {
    pub(super) place: Place,
    pub(super) format: Format,
    cells: [String; 8],
}

impl Record {
    pub(super) fn new(
        place: Place,
        format: Format,
        named: impl Iterator<Item = (Field, String)>,
    ) -> Self {
        let mut cells: [String; 8] = Default::default();
        for (field, text) in named {
            cells[field as usize] = text;
        }
        Self {
            place,
            format,
            cells,
        }
    }

    pub(super) fn of_object(place: Place, object: Map<String, Value>) -> Self {
        let format = match Format::of(object.keys().map(String::as_str)) {
            // No spreadsheet has turned dates into numbers here, so they are what they are in any JSON trace.
            Format::Azure => Format::Mooncake,
            other => other,
        };
        let text = |value| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            // Six decimals, so that a fraction is never taken for a group of thousands.
            Value::Number(number) if number.is_f64() => {
                format!("{:.6}", number.as_f64().unwrap_or_default())
            }
            other => other.to_string(),
        };
        let cell = |(name, value): (String, _)| Some((Field::named(&name)?, text(value)));
        Self::new(place, format, object.into_iter().filter_map(cell))
    }

    pub(super) fn cell(&self, field: Field) -> &str {
        self.cells[field as usize].trim()
    }

    /// With the spaces around it, which are part of a prompt.
    pub(super) fn text(&self) -> &str {
        &self.cells[Field::Text as usize]
    }

    pub(super) fn bytes(&self) -> usize {
        self.cells.iter().map(String::len).sum()
    }

    /// An error about one cell, which ends with what was expected.
    pub(super) fn refuse(&self, field: Field, remedy: &str) -> Error {
        let name = match (field, self.format) {
            (Field::Time, _) => "the timestamp",
            (Field::Prompt, Format::BurstGpt) => "Request tokens",
            (Field::Output, Format::BurstGpt) => "Response tokens",
            (Field::Prompt, _) => "the prompt length (input_length or ContextTokens)",
            (Field::Output, _) => "the output length (output_length or GeneratedTokens)",
            (Field::Blocks, _) => "hash_ids",
            (Field::Text, _) => "text_input",
            (Field::Session, _) => "session_id",
            (Field::Model, _) => "the model",
            (Field::Delay, _) => "the delay",
        };
        match self.cell(field) {
            "" => Error::new(format!("{}: {name} is missing", self.place)),
            value => Error::new(format!(
                "{}: {name} is \"{:.60}\"; {remedy}",
                self.place,
                value.escape_debug().to_string()
            )),
        }
    }
}
