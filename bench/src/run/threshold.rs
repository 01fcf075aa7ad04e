//! `--require`: limits on a run's figures, which decide its exit status.

use otela_common::scalars;

use super::results::{Distribution, Run, Step, Verdict, millis};

const FORM: &str =
    "expected a figure, then <, <=, > or >=, then a limit, such as 'first-token.p99<500ms'";
const FIGURES: &str = "expected first-token, inter-token, per-token or total with .mean, .p50, .p90, .p99, \
    .p99.9 or .max; or requests/s, tokens/s, goodput, knee, succeeded, failed, within-target or cached";
/// In the order of [`Step::latencies`].
const TIMES: [&str; 4] = ["first-token", "inter-token", "per-token", "total"];

#[derive(Clone, Copy, Debug)]
enum Figure {
    Time { which: usize, statistic: usize },
    Number(fn(&Run, &Step) -> Option<f64>),
    Percent(fn(&Step) -> Option<f64>),
}

#[derive(Clone, Debug)]
pub(super) struct Threshold {
    spelling: String,
    figure: Figure,
    holds: fn(&f64, &f64) -> bool,
    limit: f64,
}

impl Threshold {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let spelling = String::from_iter(text.split_whitespace());
        let (name, rest) = spelling.split_at(spelling.find(['<', '>']).ok_or(FORM)?);
        let (holds, limit): (fn(&f64, &f64) -> bool, _) = match rest.as_bytes() {
            [b'<', b'=', ..] => (f64::le, &rest[2..]),
            [b'>', b'=', ..] => (f64::ge, &rest[2..]),
            [b'<', ..] => (f64::lt, &rest[1..]),
            _ => (f64::gt, &rest[1..]),
        };
        let figure = figure(name, limit.ends_with('%')).ok_or(FIGURES)?;
        let number = |text: &str| text.parse::<f64>().ok().filter(|it| it.is_finite());
        let limit = match figure {
            Figure::Time { .. } => millis(scalars::time(limit)?),
            Figure::Number(_) => number(limit).ok_or("write the limit as a plain number")?,
            Figure::Percent(_) => (limit.strip_suffix('%').and_then(number))
                .ok_or("write the limit as a percentage, such as 90%")?,
        };
        Ok(Self {
            spelling,
            figure,
            holds,
            limit,
        })
    }

    /// A figure that was not measured misses its limit. A sweep that served no rate well has none.
    pub(super) fn judge(&self, run: &Run, step: &Step) -> Verdict {
        let (measured, unit) = match self.figure {
            Figure::Time { which, statistic } => {
                let times = step.latencies()[which].1;
                (times.map(|it| it.values()[statistic]), " ms")
            }
            Figure::Number(read) => (read(run, step), ""),
            Figure::Percent(read) => (read(step), "%"),
        };
        let measured = measured.filter(|_| !run.is_sweep() || step.served_well == Some(true));
        Verdict {
            threshold: self.spelling.clone(),
            policy: step.policy.clone(),
            measured,
            unit: unit.to_owned(),
            held: measured.is_some_and(|it| (self.holds)(&it, &self.limit)),
        }
    }
}

fn figure(name: &str, is_percent: bool) -> Option<Figure> {
    Some(match name {
        "requests/s" => Figure::Number(|_, step| Some(step.requests_per_second)),
        "tokens/s" => Figure::Number(|_, step| Some(step.output_tokens_per_second)),
        "goodput" => Figure::Number(|_, step| step.goodput_per_second),
        "knee" => Figure::Number(|run, _| run.knee),
        "succeeded" if is_percent => Figure::Percent(|it| Some(it.percent(it.all.succeeded))),
        "succeeded" => Figure::Number(|_, step| Some(step.all.succeeded as f64)),
        "failed" if is_percent => Figure::Percent(|it| Some(it.percent(it.all.failed))),
        "failed" => Figure::Number(|_, step| Some(step.all.failed as f64)),
        "within-target" => Figure::Percent(|it| Some(it.percent(it.within_target?))),
        "cached" => Figure::Percent(|it| Some(100.0 * it.all.cached_share?)),
        _ => {
            let (time, statistic) = name.split_once('.')?;
            Figure::Time {
                which: TIMES.iter().position(|it| *it == time)?,
                statistic: Distribution::NAMES.iter().position(|it| *it == statistic)?,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_is_held_against_its_limit() {
        let mut run = Run::parse(include_bytes!("../../samples/run-1.json")).unwrap();
        let holds = |run: &Run, text| {
            Threshold::parse(text)
                .unwrap()
                .judge(run, &run.steps[0])
                .held
        };
        for (held, missed) in [
            ("first-token.p99.9 <= 43.5ms", "first-token.p99.9<43.5ms"),
            ("inter-token.max<29ms", "inter-token.max<28ms"),
            ("per-token.mean>25ms", "per-token.mean>26ms"),
            ("total.p50<2s", "total.p50<1.5s"),
            ("requests/s>=10", "requests/s>10"),
            ("tokens/s>600", "tokens/s>700"),
            ("goodput>9", "goodput>9.5"),
            ("knee>=10", "knee>10"),
            ("succeeded>=200", "succeeded>=100%"),
            ("failed<1%", "failed<1"),
            ("within-target>94%", "within-target>95%"),
            ("cached>=25%", "cached>25%"),
        ] {
            assert!(holds(&run, held) && !holds(&run, missed), "{held}");
        }
        run.steps[0].per_token_ms = None;
        assert!(!holds(&run, "per-token.p50<1h"));
    }

    #[test]
    fn a_sweep_that_served_no_rate_well_misses_every_threshold() {
        for (served_well, measured) in [(true, Some(0.0)), (false, None)] {
            let loaded = Step {
                served_well: Some(served_well),
                ..Step::default()
            };
            let run = Run {
                steps: vec![Step::default(), loaded],
                ..Run::default()
            };
            let threshold = Threshold::parse("failed<=1%").unwrap();
            let verdict = threshold.judge(&run, run.results()[0]);
            assert_eq!((verdict.held, verdict.measured), (served_well, measured));
        }
    }

    #[test]
    fn a_threshold_in_doubt_is_refused() {
        for (text, remedy) in [
            ("total.p50<500", "unit"),
            ("total<5s", ".p50"),
            ("total.p50=5s", "<="),
            ("cached>0.5", "percentage"),
            ("tokens/s>5%", "plain number"),
            ("failed<é", "plain number"),
        ] {
            assert!(
                Threshold::parse(text).unwrap_err().contains(remedy),
                "{text}"
            );
        }
    }
}
