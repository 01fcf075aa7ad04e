//! An entry's `replicas`: a number, or a range within which demand decides.

use std::time::Duration;

use crate::error::Result;
use crate::yaml::Field;
use crate::yaml::kinds::{COUNT, DURATION, REPLICAS, TEXT};

const DEFAULT_REQUESTS_EACH: u32 = 32;
const DEFAULT_COOL_DOWN: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Replicas {
    Fixed(usize),
    Scaled(Scaling),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    /// As clients ask for it.
    pub(crate) model: String,
    pub(crate) min: usize,
    pub(crate) max: usize,
    /// The open requests that one replica should carry.
    pub(crate) requests_each: u32,
    /// How long a replica must have been unneeded before it goes.
    pub(crate) cool_down: Duration,
}

impl Replicas {
    pub(crate) fn read(entry: &Field) -> Result<Self> {
        let (field, model) = (entry.get("replicas"), entry.get("model"));
        let name = model.optional(&TEXT)?;
        if !field.is_map() {
            return Ok(Self::Fixed(field.optional(&REPLICAS)?.unwrap_or(1)));
        }
        let range = field.with_keys(&["min", "max", "requests_each", "cool_down"])?;
        let min = range.get("min").optional(&REPLICAS)?.unwrap_or(0);
        let max = range.get("max").required(&REPLICAS)?;
        if max < min {
            let remedy = format!("is below `min` ({min}); raise it");
            return Err(range.get("max").error(remedy));
        }
        let remedy = "is missing; a range of replicas needs the model's name, as clients send it";
        let requests_each = range.get("requests_each").optional(&COUNT)?;
        Ok(Self::Scaled(Scaling {
            model: name.ok_or_else(|| model.error(remedy))?,
            min,
            max,
            requests_each: requests_each.unwrap_or(DEFAULT_REQUESTS_EACH),
            cool_down: (range.get("cool_down").optional(&DURATION)?).unwrap_or(DEFAULT_COOL_DOWN),
        }))
    }

    pub(crate) fn scaling(&self) -> Option<&Scaling> {
        match self {
            Self::Fixed(_) => None,
            Self::Scaled(scaling) => Some(scaling),
        }
    }

    pub(crate) fn least(&self) -> usize {
        match self {
            Self::Fixed(count) | Self::Scaled(Scaling { min: count, .. }) => *count,
        }
    }

    pub(crate) fn most(&self) -> usize {
        match self {
            Self::Fixed(count) | Self::Scaled(Scaling { max: count, .. }) => *count,
        }
    }
}
