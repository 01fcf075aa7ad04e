//! Moments, as the API writes them, and the calendar in UTC.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat};
use otela_common::tenants::{Period, Window};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};
use utoipa::ToSchema;

pub(super) const DAY: i64 = 86_400;
const REMEDY: &str =
    "write a time with its zone such as 2027-01-31T18:00:00Z, a date, or Unix seconds";

/// Written as RFC 3339. A date, which means its start in UTC, and Unix seconds are read too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, examples("2027-01-31T18:00:00Z"))]
pub struct Time(pub(crate) i64);

impl Time {
    /// The start of the year 9999.
    pub(crate) const LAST: Self = Self(253_370_764_800);

    pub(crate) fn now() -> Self {
        SystemTime::now().into()
    }

    pub(super) fn date(self) -> NaiveDate {
        DateTime::from_timestamp(self.0, 0)
            .unwrap_or_default()
            .date_naive()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let seconds = time
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs();
        Self(seconds.min(Self::LAST.0 as u64) as i64)
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + Duration::from_secs(time.0.unsigned_abs())
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // In a query, the plus of a zone reads as a space.
        let zoned = |text: &str| Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp());
        let date = || {
            Some(
                text.parse::<NaiveDate>()
                    .ok()?
                    .and_time(NaiveTime::MIN)
                    .and_utc()
                    .timestamp(),
            )
        };
        let seconds = (text
            .parse::<f64>()
            .ok()
            .filter(|it| it.is_finite())
            .map(|it| it as i64))
        .or_else(|| zoned(text))
        .or_else(|| zoned(&text.replace(' ', "+")))
        .or_else(date);
        // Milliseconds are beyond the last year, so they are not taken for seconds.
        let seconds = seconds.filter(|it| (0..Self::LAST.0 + 366 * DAY).contains(it));
        seconds.map(|it| Self(it.min(Self::LAST.0))).ok_or(REMEDY)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp(self.0, 0).unwrap_or_default();
        f.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(field: D) -> Result<Self, D::Error> {
        match Value::deserialize(field)? {
            Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        }
        .map_err(Error::custom)
    }
}

/// The lengths of time by which usage is summed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Grain {
    Hour,
    Day,
    Month,
}

impl Grain {
    fn window(self, time: i64) -> Window {
        [Period::Hour, Period::Day, Period::Month][self as usize].window(time as u64)
    }

    /// The start of the one that `time` is in.
    pub(super) fn floor(self, time: i64) -> i64 {
        self.window(time).start as i64
    }

    /// The first start that is not before `time`.
    pub(super) fn ceil(self, time: i64) -> i64 {
        match self.floor(time) == time {
            true => time,
            false => self.window(time).end as i64,
        }
    }

    /// Covers the hours from `from` until `to` with as few rows as can be, of this grain at most.
    pub(super) fn cover(self, from: i64, to: i64) -> Vec<(Self, i64, i64)> {
        let finer = match self {
            _ if from >= to => return Vec::new(),
            Self::Hour => return vec![(self, from, to)],
            Self::Day => Self::Hour,
            Self::Month => Self::Day,
        };
        match (self.ceil(from), self.floor(to)) {
            (first, last) if first >= last => finer.cover(from, to),
            (first, last) => {
                let whole = vec![(self, first, last)];
                [finer.cover(from, first), whole, finer.cover(last, to)].concat()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> i64 {
        text.parse::<Time>().unwrap().0
    }

    #[test]
    fn a_time_is_read_in_each_form_but_never_without_its_zone() {
        let forms = [
            "2027-01-31",
            "2027-01-31T01:00:00.5+01:00",
            "2027-01-31T01:00:00 01:00",
            "1801353600",
        ];
        assert_eq!(forms.map(at), [1_801_353_600; 4]);
        assert_eq!(Time(1_801_353_600).to_string(), "2027-01-31T00:00:00Z");
        for bad in [
            "2027-01-31T18:00:00",
            "1801353600000",
            "-1",
            "NaN",
            "soon",
            "",
        ] {
            assert_eq!(bad.parse::<Time>(), Err(REMEDY), "{bad}");
        }
    }

    #[test]
    fn a_range_is_covered_by_months_with_days_and_hours_at_its_ends() {
        let edges = [
            "2027-12-30T22:00:00Z",
            "2027-12-31",
            "2028-01-01",
            "2028-03-01",
            "2028-03-03",
            "2028-03-03T05:00:00Z",
        ]
        .map(at);
        let grains = [
            Grain::Hour,
            Grain::Day,
            Grain::Month,
            Grain::Day,
            Grain::Hour,
        ];
        let expected = (0..5).map(|it| (grains[it], edges[it], edges[it + 1]));
        assert_eq!(
            Grain::Month.cover(edges[0], edges[5]),
            Vec::from_iter(expected)
        );
        assert_eq!(
            Grain::Day.cover(edges[1], edges[4]),
            [(Grain::Day, edges[1], edges[4])]
        );
        assert_eq!(Grain::Month.cover(edges[5], edges[0]), []);
    }
}
