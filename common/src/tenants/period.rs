//! The windows of the UTC calendar in which budgets are counted.

use chrono::{DateTime, Datelike, Months, NaiveTime};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How long a budget lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Period {
    Minute,
    Hour,
    Day,
    Month,
}

/// One minute, hour, day or month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its first second, in Unix time.
    pub start: u64,
    /// The first second of the next.
    pub end: u64,
}

impl Period {
    /// As the API writes it.
    pub fn name(self) -> &'static str {
        ["minute", "hour", "day", "month"][self as usize]
    }

    /// The window that holds this second of Unix time.
    pub fn window(self, second: u64) -> Window {
        let of_length = |length: u64| Window {
            start: second - second % length,
            end: (second - second % length).saturating_add(length),
        };
        match self {
            Self::Minute => of_length(60),
            Self::Hour => of_length(3600),
            Self::Day => of_length(86_400),
            Self::Month => month(second).unwrap_or_else(|| of_length(31 * 86_400)),
        }
    }
}

/// `None` beyond the calendar's range.
fn month(second: u64) -> Option<Window> {
    let time = DateTime::from_timestamp(second.try_into().ok()?, 0)?;
    let first = time.date_naive().with_day(1)?.and_time(NaiveTime::MIN);
    let next = first.checked_add_months(Months::new(1))?;
    let [start, end] = [first, next].map(|it| it.and_utc().timestamp() as u64);
    Some(Window { start, end })
}
