//! How switches, numbers and times are written: in the settings, to a running node, and in the
//! fleet's files. Each error says what to write instead.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::HedgeAfter;

/// True or false, in any of YAML's spellings.
pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("write true or false".to_owned()),
    }
}

/// A whole number of a type whose range is from `min` to `max`.
pub fn whole<T: FromStr + Display>(text: &str, min: T, max: T) -> Result<T, String> {
    let remedy = |_| format!("write a whole number from {min} to {max}");
    text.replace('_', "").parse().map_err(remedy)
}

/// A length of time, with its unit.
pub fn time(text: &str) -> Result<Duration, String> {
    // Deadlines are sums of instants and these, which must not overflow.
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    // In lower case, since `5M` would mean five months.
    let parsed = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
    let remedy = "write a time of at most a year with its unit, such as 500ms, 30s or 1h30m";
    parsed.filter(|time| *time <= LONGEST).ok_or(remedy.into())
}

/// A [`time`] that cannot be zero.
pub fn period(text: &str) -> Result<Duration, String> {
    match time(text)? {
        Duration::ZERO => Err("write a time above zero, such as 30s".to_owned()),
        time => Ok(time),
    }
}

/// `off` or a time, of which zero is off.
pub fn time_or_off(text: &str) -> Result<Option<Duration>, String> {
    match (text.to_ascii_lowercase().as_str(), time(text)) {
        ("off" | "false" | "no", _) | (_, Ok(Duration::ZERO)) => Ok(None),
        (_, Ok(time)) => Ok(Some(time)),
        _ => Err("write off, or a time with its unit, such as 15s".to_owned()),
    }
}

/// The same, or `auto`.
pub fn hedge_after(text: &str) -> Result<HedgeAfter, String> {
    match time_or_off(text) {
        Ok(delay) => Ok(delay.map_or(HedgeAfter::Off, HedgeAfter::Fixed)),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(HedgeAfter::Auto),
        Err(_) => Err("write off, auto, or a time with its unit, such as 500ms".to_owned()),
    }
}

/// A part of a whole, from 0 to 1, or as a percentage.
pub fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |n| (n, 100.0));
    let share = number.trim().parse::<f64>().map(|number| number / whole);
    let share = share.ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("write a share from 0 to 1, or from 0% to 100%".into())
}
