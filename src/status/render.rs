//! Lays an overview out in lines. Pure. Each text passes through `harmless` on its way in.

use std::collections::BTreeMap;

use console::{Color, Style, measure_text_width, truncate_str};
use otela_common::terminal::{self, harmless};
use otela_controlplane::api::{Identity, Member, Model, Overview, State, Traffic};
use textwrap::{Options, WordSplitter};

use super::text::{self, UNKNOWN, millis, number};

/// In a terminal, no one name may take more.
const WIDEST_CELL: usize = 30;
const FEWEST_ROWS: usize = 3;
const SPARK_STEPS: usize = 30;
const LABEL_WIDTH: usize = 13;

/// `None` stands for no limit.
pub(super) struct Screen {
    pub(super) rows: Option<usize>,
    pub(super) columns: Option<usize>,
    pub(super) colours: bool,
}

struct Column<T> {
    title: &'static str,
    is_number: bool,
    /// On a narrow screen, the column with the lowest goes first.
    worth: u8,
    cell: fn(&T) -> String,
}

const fn words<T>(title: &'static str, worth: u8, cell: fn(&T) -> String) -> Column<T> {
    Column {
        title,
        is_number: false,
        worth,
        cell,
    }
}

const fn figure<T>(title: &'static str, worth: u8, cell: fn(&T) -> String) -> Column<T> {
    Column {
        is_number: true,
        ..words(title, worth, cell)
    }
}

const MODEL_COLUMNS: &[Column<Model>] = &[
    words("MODEL", 9, |it| it.name.clone()),
    figure("REPLICAS", 8, |it| it.replicas.to_string()),
    figure("LOAD", 7, |it| load(it.running, it.slots)),
    figure("QUEUE", 6, |it| it.queued.to_string()),
    figure("REQ/S", 4, |it| number(it.rate)),
    figure("REFUSED", 2, |it| it.refused.to_string()),
    figure("ERRORS", 3, |it| it.errors.to_string()),
    figure("1ST TOKEN", 5, |it| millis(it.first_token_ms)),
];

const NODE_COLUMNS: &[Column<Member>] = &[
    words("NODE", 12, |it| it.name.clone()),
    words("STATE", 11, |it| match it.state {
        State::Up => it.role.clone(),
        state => state.to_string(),
    }),
    words("MODELS", 7, |it| match &it.models[..] {
        [] => UNKNOWN.to_owned(),
        [model] => model.clone(),
        [model, rest @ ..] => format!("{model} +{}", rest.len()),
    }),
    words("ENGINE", 2, |it| {
        known(
            it.engines
                .iter()
                .cloned()
                .reduce(|all, next| all + "," + &next),
        )
    }),
    words("GPU", 3, |it| known(it.gpu.clone())),
    words("CLUSTER", 4, |it| known(it.cluster.clone())),
    figure("TRUST", 2, |it| it.trust.to_string()),
    words("PATH", 5, |it| known(it.path.clone())),
    figure("RTT", 10, |it| millis(it.rtt_ms)),
    figure("LOSS", 5, |it| {
        known(it.loss.map(|share| number(f64::from(share) * 100.0) + "%"))
    }),
    figure("1ST TOKEN", 9, |it| millis(it.first_token_ms)),
    figure("ERRORS", 6, |it| it.errors.to_string()),
    figure("LOAD", 8, |it| load(it.running, it.slots.map(u64::from))),
    figure("LEFT", 6, |it| text::span(it.seconds_left)),
    words("ID", 1, |it| it.id.clone()),
];

pub(super) fn lines(overview: &Overview, screen: &Screen) -> Vec<String> {
    let mut lines = summary(overview, screen);
    let (models, mut nodes) = (
        Vec::from_iter(&overview.models),
        Vec::from_iter(&overview.nodes),
    );
    nodes.retain(|node| node.path.as_deref() != Some("self") || node.state != State::Up);
    nodes.sort_by_key(|node| (node.state, &node.name));

    if !(nodes.iter()).any(|node| node.role == "worker" && node.state != State::Left) {
        lines.push(String::new());
        lines.extend(invitation(&overview.node));
    }
    // Each table has a gap, titles and a note, and the shell's prompt needs a line.
    let room = |used: usize| screen.rows.map(|rows| rows.saturating_sub(used + 4));
    let for_models = room(lines.len()).map(|rows| rows / 3);
    lines.extend(table(MODEL_COLUMNS, &models, for_models, screen));
    lines.extend(table(NODE_COLUMNS, &nodes, room(lines.len()), screen));
    lines
}

/// How a node without workers gets one.
fn invitation(node: &Identity) -> Vec<String> {
    if node.alone {
        let advice = "This node serves only its own machine. Give it a service, or --public-addr \
                      for workers to join.";
        return vec![advice.to_owned()];
    }
    let mut lines = vec![
        "No worker has joined yet. Beside an engine, with its port, run:".to_owned(),
        // It is for copying, so it stays on one line.
        format!("  {}", harmless(&node.join)),
    ];
    if node.needs_secret {
        let advice = "It needs this mesh's secret, as OF_MESH_SECRET or as the file mesh-secret in \
                      its config folder.";
        lines.push(advice.to_owned());
    }
    if node.needs_signature {
        lines.push("This mesh admits only signed builds.".to_owned());
    }
    lines
}

fn summary(overview: &Overview, screen: &Screen) -> Vec<String> {
    let (node, recent, traffic) = (&overview.node, &overview.recent, &overview.recent.traffic);
    let rate = |count: u64, of: &Traffic| count as f64 / of.seconds.max(1.0);
    let steps = &overview.history.steps;
    let steps = &steps[steps.len().saturating_sub(SPARK_STEPS)..];
    let spark = |count: fn(&Traffic) -> u64| {
        let values = Vec::from_iter(steps.iter().map(|step| rate(count(step), step)));
        match values.iter().any(|value| *value > 0.0) {
            true => format!("  {}", text::sparkline(&values)),
            false => String::new(),
        }
    };

    let (workers, mut counts) = (overview.nodes.iter(), BTreeMap::<State, usize>::new());
    for worker in workers.filter(|it| it.role == "worker" && it.state != State::Up) {
        *counts.entry(worker.state).or_default() += 1;
    }
    let by_state = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"));
    let by_state = by_state.reduce(|all, next| all + ", " + &next);
    let requests = format!(
        "{}/s, {} running, {} queued{}",
        number(rate(traffic.requests, traffic)),
        recent.running,
        recent.queued,
        spark(|step| step.requests),
    );
    let (errors, all) = (traffic.errors, traffic.requests);
    let errors = format!(
        "{errors} of {all} in the last minute{}",
        spark(|step| step.errors)
    );
    let first_token = match &traffic.first_token {
        Some(it) => {
            let parts = [it.mean_ms, it.queue_ms, it.network_ms, it.engine_ms];
            let [mean, queue, network, engine] = parts.map(Some).map(millis);
            format!("{mean} = queue {queue} + network {network} + engine {engine}")
        }
        None => "none in the last minute".to_owned(),
    };

    let identity = format!("{} {}, {}, {}", node.role, node.id, node.state, node.policy);
    let mut facts = vec![
        ("Node", identity, None),
        ("Workers", by_state.unwrap_or("none".to_owned()), None),
        ("Requests", requests, None),
        ("Errors", errors, (traffic.errors > 0).then_some(Color::Red)),
        ("First token", first_token, None),
    ];
    facts.extend(recent.verdict.clone().map(|it| ("", it, Some(Color::Cyan))));
    let notices = overview.notices.iter().cloned();
    facts.extend(notices.map(|notice| ("Notice", notice, Some(Color::Yellow))));

    let room = (screen.columns).map_or(usize::MAX, |it| it.saturating_sub(LABEL_WIDTH + 1));
    let wrapping = Options::new(room).word_splitter(WordSplitter::NoHyphenation);
    let mut lines = Vec::new();
    for (mut label, fact, colour) in facts {
        for line in textwrap::wrap(&harmless(&fact), &wrapping) {
            let label = format!("{:LABEL_WIDTH$}", std::mem::take(&mut label));
            lines.push(screen.bold(&label) + &screen.paint(&line, colour));
        }
    }
    lines
}

fn table<T>(
    columns: &[Column<T>],
    rows: &[&T],
    room: Option<usize>,
    screen: &Screen,
) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let fitting = room.map_or(rows.len(), |room| room.max(FEWEST_ROWS));
    let (rows, hidden) = rows.split_at(fitting.min(rows.len()));
    let mut columns = Vec::from_iter(columns);
    let (cells, mut lines) = loop {
        let titles = columns.iter().map(|it| it.title.to_owned()).collect();
        let mut cells: Vec<Vec<_>> = vec![titles];
        for row in rows {
            let fitted = columns.iter().map(|it| screen.fit(it, *row));
            cells.push(fitted.collect());
        }
        let lines = terminal::table(&cells, |index| columns[index].is_number);
        let fits = |line: &String| {
            screen
                .columns
                .is_none_or(|it| measure_text_width(line) < it)
        };
        if columns.len() == 1 || lines.iter().all(fits) {
            break (cells, lines);
        }
        let least = columns.iter().map(|column| column.worth).min();
        columns.retain(|column| Some(column.worth) != least);
    };

    // Colours come last, since they take no room. A state is what follows its node's name.
    if columns.get(1).is_some_and(|it| it.title == "STATE") {
        for (line, cells) in lines.iter_mut().zip(&cells) {
            let (name, rest) = line.split_at_checked(cells[0].len()).unwrap_or((line, ""));
            let state = screen.paint(&cells[1], colour_of(&cells[1]));
            *line = name.to_owned() + &rest.replacen(&cells[1], &state, 1);
        }
    }
    lines[0] = screen.bold(&lines[0]);
    lines.insert(0, String::new());
    lines.extend((!hidden.is_empty()).then(|| format!("… and {} more; see --all", hidden.len())));
    lines
}

fn colour_of(state: &str) -> Option<Color> {
    match state {
        "lost" | "ejected" => Some(Color::Red),
        "lossy" | "no engine" => Some(Color::Yellow),
        "full" => Some(Color::Cyan),
        "serving" => Some(Color::Green),
        _ => None,
    }
}

impl Screen {
    fn fit<T>(&self, column: &Column<T>, row: &T) -> String {
        let cell = harmless(&(column.cell)(row));
        match self.columns.is_none() || column.title == "ID" {
            true => cell,
            false => truncate_str(&cell, WIDEST_CELL, "…").into_owned(),
        }
    }

    fn style(&self) -> Style {
        Style::new().force_styling(self.colours)
    }

    fn bold(&self, text: &str) -> String {
        self.style().bold().apply_to(text).to_string()
    }

    fn paint(&self, text: &str, colour: Option<Color>) -> String {
        let style = colour.map_or(self.style(), |colour| self.style().fg(colour));
        style.apply_to(text).to_string()
    }
}

fn known(text: Option<String>) -> String {
    text.unwrap_or(UNKNOWN.to_owned())
}

fn load(running: u32, slots: Option<u64>) -> String {
    slots.map_or(running.to_string(), |slots| format!("{running}/{slots}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// From a node of another release, which lacks fields and has a field and a state of its own.
    fn crowd() -> Overview {
        let worker = |number: usize| {
            let state = match number {
                0 => "warming",
                700 => "ejected",
                _ => "serving",
            };
            let (name, model) = (format!("nid{number:04}"), "模型".repeat(40));
            json!({"name": name, "role": "worker", "state": state, "models": [model], "gpu": "4 × H100"})
        };
        let models = (0..50).map(|number| json!({"name": format!("model-{number}"), "new": [1]}));
        let (nodes, models) = (
            Value::from_iter((0..1000).map(worker)),
            Value::from_iter(models),
        );
        serde_json::from_value(json!({"nodes": nodes, "models": models})).unwrap()
    }

    fn lay_out(rows: Option<usize>, columns: Option<usize>) -> Vec<String> {
        let colours = false;
        lines(
            &crowd(),
            &Screen {
                rows,
                columns,
                colours,
            },
        )
    }

    #[test]
    fn a_thousand_workers_fit_a_terminal_with_the_one_in_trouble_first() {
        for (rows, columns) in [(24, 80), (24, 40), (60, 200)] {
            let lines = lay_out(Some(rows), Some(columns));
            assert!(lines.len() < rows, "{lines:#?}");
            assert!(
                lines.iter().all(|it| measure_text_width(it) < columns),
                "{lines:#?}"
            );
            let first = lines.iter().find(|line| line.starts_with("nid")).unwrap();
            assert!(first.starts_with("nid0700  ejected"), "{first}");
        }
        assert!(!lay_out(Some(0), Some(0)).is_empty());
    }

    #[test]
    fn a_pipe_gets_every_row_whole() {
        let (lines, name) = (lay_out(None, None), "模型".repeat(40));
        assert_eq!(lines.iter().filter(|it| it.contains(&name)).count(), 1000);
    }
}
