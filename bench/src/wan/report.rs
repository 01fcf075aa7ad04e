//! The figures of a run, each divided by nginx's and judged against its limit.

use serde::Serialize;
use serde_json::{Value, json};

use super::measure::Sample;
use super::plan::{Trial, Way};
use crate::spread::Spread;
use crate::table::{Table, figure, name, remarks};

/// What a reader needs in order to repeat the run or to doubt it.
#[derive(Default, Serialize)]
pub(super) struct Conditions {
    pub(super) machine: String,
    pub(super) otela: String,
    pub(super) nginx: Option<String>,
    pub(super) rtt_ms: f64,
    pub(super) loss_percent: f64,
    /// Otherwise only `events-loss` has loss.
    pub(super) loss_everywhere: bool,
    pub(super) mbit_a_second: f64,
    pub(super) congestion: String,
    pub(super) duration_s: f64,
    pub(super) idle_s: f64,
    pub(super) settings: Vec<String>,
    pub(super) notes: Vec<String>,
}

/// One trial over one way.
#[derive(Serialize)]
pub(super) struct Row {
    #[serde(rename = "work")]
    pub(super) trial: Trial,
    #[serde(rename = "path")]
    pub(super) way: Way,
    pub(super) rounds: Vec<Sample>,
    /// The first wrong reply or crash. One is enough to void the row.
    pub(super) failure: Option<String>,
}

impl Row {
    fn spread(&self, of: fn(&Sample) -> f64) -> Option<Spread> {
        Spread::of(self.rounds.iter().map(of)).filter(|_| self.failure.is_none())
    }

    /// The share of all packets that `count` picks, in percent.
    fn percent(&self, count: fn(&Sample) -> u64) -> f64 {
        let sum = |of: fn(&Sample) -> u64| self.rounds.iter().map(of).sum::<u64>() as f64;
        100.0 * sum(count) / sum(|it| it.packets.delivered + it.packets.lost).max(1.0)
    }
}

#[derive(Serialize)]
struct Judgement<'a> {
    #[serde(flatten)]
    row: &'a Row,
    ms: Option<Spread>,
    /// To nginx's figure in the same trial.
    ratio: Option<f64>,
    limit: Option<f64>,
    /// `None` without a limit, or without nginx's figure.
    met: Option<bool>,
}

fn judge(rows: &[Row]) -> impl Iterator<Item = Judgement<'_>> {
    rows.iter().map(move |row| {
        let nginx = rows
            .iter()
            .find(|it| (it.trial, it.way) == (row.trial, Way::Nginx));
        let [ms, nginx] = [Some(row), nginx].map(|row| row?.spread(|it| it.ms));
        let ratio = ms
            .zip(nginx)
            .map(|(ours, nginx)| ours.median / nginx.median);
        let limit = row.trial.limit(row.way);
        let met = limit.and_then(|limit| match row.failure {
            Some(_) => Some(false),
            None => Some(ratio? <= limit),
        });
        Judgement {
            row,
            ms,
            ratio,
            limit,
            met,
        }
    })
}

impl Judgement<'_> {
    fn cells(&self) -> Vec<String> {
        let row = self.row;
        let verdict = match (self.met, self.limit) {
            (Some(true), _) => "met",
            (Some(false), _) => "MISSED",
            (None, Some(_)) => "not judged",
            (None, None) => "",
        };
        let median = |of| row.spread(of).map(|spread| figure(spread.median));
        let range = |ms: Spread| format!("{}-{}", figure(ms.min), figure(ms.max));
        let numbers = [
            median(|it| it.ms),
            self.ratio.map(figure),
            self.limit.map(figure),
            self.ms.map(range),
            median(|it| it.p50_ms),
            median(|it| it.max_ms),
            Some(figure(row.percent(|it| it.packets.lost))),
            Some(figure(row.percent(|it| it.packets.late))),
        ];
        let names = [name(row.trial), name(row.way), verdict.to_owned()];
        names
            .into_iter()
            .chain(numbers.map(Option::unwrap_or_default))
            .collect()
    }
}

pub(super) fn text(conditions: &Conditions, rows: &[Row]) -> String {
    let Conditions {
        machine,
        otela,
        rtt_ms,
        loss_percent,
        mbit_a_second,
        congestion,
        ..
    } = conditions;
    let nginx = conditions.nginx.as_deref().unwrap_or("not used");
    let lossy = if conditions.loss_everywhere {
        "every work"
    } else {
        "events-loss"
    };
    let heading = "work,path,verdict,ms,/ nginx,limit,min-max,p50 ms,max ms,% lost,% late";
    let heading = Vec::from_iter(heading.split(','));
    let mut out = format!(
        "{machine}\notela {otela}, nginx {nginx}\n\
         {rtt_ms} ms there and back, {mbit_a_second} Mbit/s, {congestion}; {loss_percent}% loss each way in {lossy}.\n\
         ms is the median time of a request, or the p99 age of an event from the engine's write to the client.\n\n{}\n",
        Table::new(3, &heading, judge(rows).map(|it| it.cells()))
    );
    for row in rows {
        if let Some(failure) = &row.failure {
            out += &format!("{} {} FAILED: {failure}\n", name(row.trial), name(row.way));
        }
    }
    if rows
        .iter()
        .any(|row| row.percent(|it| it.packets.late) > 1.0)
    {
        out += "Note: where over 1% of packets were late, this machine was too busy to keep the path's delay\n";
    }
    if !conditions.settings.is_empty() {
        out += &format!("Note: otela ran with {}\n", conditions.settings.join(" "));
    }
    out + &remarks("Note", &conditions.notes)
}

pub(super) fn json(conditions: &Conditions, rows: &[Row]) -> Value {
    json!({"format": "otela-bench-wan/1", "conditions": conditions, "rows": Vec::from_iter(judge(rows))})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::Packets;
    use crate::samples::assert_holds;

    fn row(trial: Trial, way: Way, rounds: &[f64]) -> Row {
        let sample = |&ms| Sample {
            ms,
            p50_ms: 2.0,
            max_ms: 900.0,
            count: 9,
            packets: Packets {
                delivered: 99,
                lost: 1,
                late: 3,
            },
        };
        Row {
            trial,
            way,
            rounds: rounds.iter().map(sample).collect(),
            failure: None,
        }
    }

    fn failed(trial: Trial, way: Way) -> Row {
        Row {
            failure: Some("status 502".to_owned()),
            ..row(trial, way, &[1.0])
        }
    }

    #[test]
    fn a_median_is_divided_by_that_of_nginx_in_the_same_trial() {
        let rows = [
            row(Trial::Prompt, Way::Nginx, &[100.0]),
            row(Trial::Prompt, Way::Direct, &[900.0, 140.0, 100.0]),
            row(Trial::Prompt, Way::Relayed, &[140.0]),
            row(Trial::Prompt, Way::MeshTcp, &[140.0]),
            failed(Trial::Prompt, Way::DialledBack),
            failed(Trial::Upload, Way::Nginx),
            row(Trial::Upload, Way::Relayed, &[1.0]),
        ];
        let verdicts = Vec::from_iter(judge(&rows).map(|it| (it.ratio, it.met)));
        let expected = [
            (Some(1.0), None),
            (Some(1.4), Some(false)),
            (Some(1.4), Some(true)),
            (Some(1.4), None),
            (None, Some(false)),
            (None, None),
            (None, None),
        ];
        assert_eq!(verdicts, expected);
    }

    #[test]
    fn the_first_format_is_written_whole() {
        let conditions = Conditions {
            otela: "0.1.0".to_owned(),
            nginx: Some("1.22.1".to_owned()),
            rtt_ms: 80.0,
            loss_percent: 1.0,
            mbit_a_second: 1000.0,
            congestion: "cubic".to_owned(),
            duration_s: 10.0,
            idle_s: 2.0,
            settings: vec!["link.transport=mesh".to_owned()],
            notes: vec!["a note".to_owned()],
            ..Conditions::default()
        };
        let rows = [
            row(Trial::EventsLoss, Way::Nginx, &[100.0]),
            row(Trial::EventsLoss, Way::DialledBack, &[200.0]),
            failed(Trial::Upload, Way::Relayed),
        ];
        assert_holds(
            &json(&conditions, &rows),
            include_str!("../../samples/wan-1.json"),
        );
    }
}
