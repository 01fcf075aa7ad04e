//! Turns a trace's timestamps into times: dates in their usual spellings, or numbers of some unit.

use std::time::Duration;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, FixedOffset, NaiveDate, NaiveTime};

use super::cells::DECIMALS_OR_THOUSANDS;
use super::record::{Field, Format, Record};
use crate::error::Result;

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

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum TimeUnit {
    S,
    Ms,
    Us,
    Ns,
}

impl TimeUnit {
    fn micros(self) -> f64 {
        match self {
            Self::S => 1e6,
            Self::Ms => 1e3,
            Self::Us => 1.0,
            Self::Ns => 1e-3,
        }
    }
}

/// How one file spells its times. It learns that from the records before it reads them.
pub(super) enum Clock {
    Numbers(Numbers),
    /// The orders of day and month that are still possible, each with its reading of the first record.
    Dates(Vec<(&'static [&'static str], i64)>),
}

pub(super) struct Numbers {
    unit: TimeUnit,
    /// A format's names are widely borrowed, and not always with its unit.
    is_unit_assumed: bool,
    /// One point or comma that can only be a decimal mark settles it for the others.
    decimal_mark: Option<char>,
    has_fractions: bool,
    count: f64,
    least: f64,
    most: f64,
}

impl Clock {
    pub(super) fn new(first: &Record, given: Option<TimeUnit>) -> Self {
        let usual = match first.format {
            Format::Mooncake => Some(TimeUnit::Ms),
            Format::BurstGpt => Some(TimeUnit::S),
            Format::Azure => None,
        };
        let text = first.cell(Field::Time);
        let Some(unit) = given.or(usual).filter(|_| !text.contains(':')) else {
            let reading = |order: &'static [&'static str]| Some((order, moment(text, order)?));
            let orders = [reading(&DAY_FIRST), reading(&MONTH_FIRST)];
            return Self::Dates(orders.into_iter().flatten().collect());
        };
        Self::Numbers(Numbers {
            unit,
            is_unit_assumed: given.is_none(),
            decimal_mark: None,
            has_fractions: false,
            count: 0.0,
            least: f64::MAX,
            most: 0.0,
        })
    }

    pub(super) fn learn(&mut self, record: &Record) {
        let text = record.cell(Field::Time);
        match self {
            Self::Numbers(numbers) => {
                if let Ok(number) = text.replace(',', ".").parse::<f64>() {
                    if let Some((mark, false)) = mark_of(text) {
                        numbers.decimal_mark.get_or_insert(mark);
                    }
                    numbers.has_fractions |= number.fract() != 0.0;
                    numbers.count += 1.0;
                    numbers.least = numbers.least.min(number);
                    numbers.most = numbers.most.max(number);
                }
            }
            Self::Dates(orders) if orders.len() == 2 && !starts_with_year(text) => {
                let fits = [0, 1].map(|index| moment(text, orders[index].0).is_some());
                if fits[0] != fits[1] {
                    orders.remove(usize::from(fits[0]));
                }
            }
            Self::Dates(_) => {}
        }
    }

    /// Microseconds from any fixed moment.
    pub(super) fn read(&self, record: &Record) -> Result<i64> {
        let text = record.cell(Field::Time);
        let refuse = |remedy| Err(record.refuse(Field::Time, remedy));
        match self {
            Self::Numbers(it)
                if mark_of(text).is_some_and(|(mark, may_group)| {
                    may_group && it.decimal_mark != Some(mark)
                }) =>
            {
                refuse(DECIMALS_OR_THOUSANDS)
            }
            Self::Numbers(numbers) => {
                let number = text.replace(',', ".").parse::<f64>();
                match number.map(|it| it * numbers.unit.micros()) {
                    Ok(micros) if (0.0..1e17).contains(&micros) => Ok(micros.round() as i64),
                    Ok(1e17..f64::INFINITY) => {
                        refuse("that is too large, so give its unit as --time-unit")
                    }
                    _ => refuse("expected a number from zero up, without separators"),
                }
            }
            // Only the pauses matter, so day and month may stay in doubt while both readings give the same ones.
            Self::Dates(orders) => {
                let pause = |&(order, first): &(_, i64)| Some(moment(text, order)? - first);
                let mut pauses = orders.iter().filter_map(pause);
                match (pauses.next(), pauses.next()) {
                    (None, _) if text.parse::<f64>().is_ok() => {
                        refuse("expected a date and time, or for numbers their unit as --time-unit")
                    }
                    (None, _) => refuse("expected a date and time such as 2023-11-16 18:15:46.68"),
                    (Some(one), Some(other)) if one != other => {
                        refuse("either number could be the month; write dates as YYYY-MM-DD")
                    }
                    (Some(pause), _) => Ok(pause),
                }
            }
        }
    }

    fn assumed(&self) -> Option<&Numbers> {
        match self {
            Self::Numbers(numbers) if numbers.is_unit_assumed => Some(numbers),
            _ => None,
        }
    }

    /// Why the timestamps look like seconds, although the format has milliseconds.
    pub(super) fn doubt(&self) -> Option<String> {
        let numbers = self.assumed().filter(|it| it.unit == TimeUnit::Ms)?;
        let pause = (numbers.most - numbers.least) / (numbers.count - 1.0);
        let least_pause = if numbers.has_fractions { 100.0 } else { 10.0 };
        if numbers.most <= numbers.least {
            None
        } else if (1e9..1e10).contains(&numbers.least) {
            Some("the timestamps look like seconds since 1970".to_owned())
        } else {
            let rate = (1e3 / pause).round();
            (pause < least_pause)
                .then(|| format!("as milliseconds, the timestamps mean {rate} requests a second"))
        }
    }

    /// Also if the trace is only brisk or brief in milliseconds, as many in seconds would be.
    pub(super) fn may_be_seconds(&self) -> bool {
        let is_brief = |it: &Numbers| {
            it.unit == TimeUnit::Ms && it.most - it.least < (100.0 * it.count).max(60e3)
        };
        self.assumed().is_some_and(is_brief) || self.doubt().is_some()
    }

    /// What follows from a unit that nobody gave. No rule can tell a sparse trace in seconds from a
    /// busy one in milliseconds, but a person who sees its `span` can.
    pub(super) fn assumption(&self, requests: usize, span: Duration) -> Option<String> {
        let (unit, remedy) = match self.assumed().filter(|_| !span.is_zero())?.unit {
            TimeUnit::S => ("seconds", "if they are not, give --time-unit"),
            _ => ("milliseconds", "if they are seconds, give --time-unit s"),
        };
        let seconds = span.as_secs_f64();
        Some(format!(
            "the timestamps are read as {unit}, which puts {requests} requests in {seconds:.3} s; {remedy}"
        ))
    }
}

/// Its first point or comma, and whether that could be between thousands.
fn mark_of(number: &str) -> Option<(char, bool)> {
    let (whole, rest) = number.split_once(['.', ','])?;
    let mark = number[whole.len()..].chars().next()?;
    Some((mark, whole.len() <= 3 && whole != "0" && rest.len() == 3))
}

fn starts_with_year(text: &str) -> bool {
    text.bytes().take(4).all(|byte| byte.is_ascii_digit())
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
