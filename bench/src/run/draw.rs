//! Lengths and times that are drawn from a distribution, as the command line spells it.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use otela_common::scalars;

const FORMS: &str = "or LOW..HIGH, normal:MEAN,SD, lognormal:MEAN,SD or exponential:MEAN";
const MAX_SECONDS: f64 = 365.0 * 86_400.0;

#[derive(Clone, Copy, Debug)]
enum Law {
    Fixed,
    Uniform { width: f64 },
    Normal { deviation: f64 },
    LogNormal { deviation: f64 },
    Exponential,
}

#[derive(Clone, Debug)]
pub(super) struct Draw {
    law: Law,
    pub(super) mean: f64,
    most: f64,
    spelling: String,
}

impl Draw {
    pub(super) fn fixed(count: u32) -> Self {
        Self {
            law: Law::Fixed,
            mean: count.into(),
            most: count.into(),
            spelling: count.to_string(),
        }
    }

    /// Whole numbers from 1 to `most`.
    pub(super) fn of_counts(text: &str, most: u32) -> Result<Self, String> {
        let count = |text: &str| {
            let count = text
                .parse::<u32>()
                .ok()
                .filter(|it| (1..=most).contains(it));
            let remedy = || format!("write a whole number from 1 to {most}");
            count.map(f64::from).ok_or_else(remedy)
        };
        let mut draw = Self::parse(text, most.into(), count)?;
        // Rounding must give both ends as often as the numbers between them.
        if let Law::Uniform { width } = &mut draw.law {
            *width += 0.999;
        }
        Ok(draw)
    }

    pub(super) fn of_times(text: &str) -> Result<Self, String> {
        let seconds = |text: &str| scalars::time(text).map(|time| time.as_secs_f64());
        Self::parse(text, MAX_SECONDS, seconds)
    }

    fn parse(
        text: &str,
        most: f64,
        read: impl Fn(&str) -> Result<f64, String>,
    ) -> Result<Self, String> {
        let one = |text: &str| read(text.trim()).map_err(|remedy| format!("{remedy}; {FORMS}"));
        let (name, values) = text.split_once(':').unwrap_or(("", text));
        let (law, mean) = match (name, values.split_once(','), values.split_once("..")) {
            ("normal", Some((mean, deviation)), _) => {
                let deviation = one(deviation)?;
                (Law::Normal { deviation }, one(mean)?)
            }
            ("lognormal", Some((mean, deviation)), _) => {
                let deviation = one(deviation)?;
                (Law::LogNormal { deviation }, one(mean)?)
            }
            ("exponential", ..) => (Law::Exponential, one(values)?),
            ("", _, Some((low, high))) => match (one(low)?, one(high)?) {
                (low, high) if low > high => return Err("write the lower end first".to_owned()),
                (low, high) => (Law::Uniform { width: high - low }, low.midpoint(high)),
            },
            _ => (Law::Fixed, one(text)?),
        };
        Ok(Self {
            law,
            mean,
            most,
            spelling: text.to_owned(),
        })
    }

    pub(super) fn count(&self, random: &mut Rng) -> u32 {
        (self.value(random).round() as u32).max(1)
    }

    pub(super) fn time(&self, random: &mut Rng) -> Duration {
        Duration::try_from_secs_f64(self.value(random)).unwrap_or_default()
    }

    fn value(&self, random: &mut Rng) -> f64 {
        let value = match self.law {
            Law::Fixed => self.mean,
            Law::Uniform { width } => self.mean + width * (random.f64() - 0.5),
            Law::Normal { deviation } => self.mean + deviation * normal(random),
            Law::LogNormal { deviation } => {
                let variance = (deviation / self.mean).powi(2).ln_1p();
                self.mean * (variance.sqrt() * normal(random) - variance / 2.0).exp()
            }
            Law::Exponential => self.mean * exponential(random),
        };
        value.clamp(0.0, self.most)
    }
}

impl fmt::Display for Draw {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.spelling)
    }
}

/// With a mean of one.
pub(super) fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}

/// The standard one, by the Box-Muller transform.
fn normal(random: &mut Rng) -> f64 {
    (2.0 * exponential(random)).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_distribution_has_its_mean_and_deviation() {
        for (text, mean, deviation) in [
            ("300", 300.0, 0.0),
            ("1..3", 2.0, 0.816),
            ("normal:1000,100", 1000.0, 100.0),
            ("lognormal:1000,500", 1000.0, 500.0),
            ("exponential:200", 200.0, 200.0),
        ] {
            let (draw, mut random) = (Draw::of_counts(text, 1 << 20).unwrap(), Rng::with_seed(1));
            let all = Vec::from_iter((0..20_000).map(|_| f64::from(draw.count(&mut random))));
            let found = all.iter().sum::<f64>() / 2e4;
            let spread = (all.iter().map(|it| (it - found).powi(2)).sum::<f64>() / 2e4).sqrt();
            assert!((found - mean).abs() <= 0.02 * mean, "{text}: {found}");
            let is_near = (spread - deviation).abs() <= 0.04 * deviation;
            assert!(is_near, "{text}: {spread}");
        }
    }

    #[test]
    fn a_draw_stays_within_its_bounds() {
        let (draw, mut random) = (Draw::of_counts("normal:5,9", 9).unwrap(), Rng::with_seed(1));
        assert!((0..1000).all(|_| (1..=9).contains(&draw.count(&mut random))));
        let odd = Draw::of_times("lognormal:0s,1s").unwrap();
        assert_eq!(odd.time(&mut random), Duration::ZERO);
    }

    #[test]
    fn what_is_no_distribution_is_refused() {
        for text in ["0", "5..2", "normal:5", "zipf:2", "1,000", "..", ""] {
            assert!(Draw::of_counts(text, 9999).is_err(), "{text}");
        }
        assert!(Draw::of_times("1..5s").unwrap_err().contains("unit"));
    }
}
