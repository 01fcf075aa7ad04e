//! Lays an overview out in lines. Pure. A field that a node of another release lacks shows as unknown.

use console::{Color, Style, measure_text_width, truncate_str};
use otela_common::{NODE_STATES, terminal};
use serde_json::Value;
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

struct Column {
    title: &'static str,
    is_number: bool,
    /// On a narrow screen, the column with the lowest goes first.
    worth: u8,
    cell: fn(&Value) -> String,
}

const fn words(title: &'static str, worth: u8, cell: fn(&Value) -> String) -> Column {
    Column {
        title,
        is_number: false,
        worth,
        cell,
    }
}

const fn figure(title: &'static str, worth: u8, cell: fn(&Value) -> String) -> Column {
    Column {
        is_number: true,
        ..words(title, worth, cell)
    }
}

const MODEL_COLUMNS: &[Column] = &[
    words("MODEL", 9, |it| shown(&it["name"])),
    figure("REPLICAS", 8, |it| shown(&it["replicas"])),
    figure("LOAD", 7, load),
    figure("QUEUE", 6, |it| shown(&it["queued"])),
    figure("REQ/S", 4, |it| number(amount(&it["rate"]))),
    figure("REFUSED", 3, |it| shown(&it["refused"])),
    figure("1ST TOKEN", 5, first_token),
];

const NODE_COLUMNS: &[Column] = &[
    words("NODE", 12, |it| shown(&it["name"])),
    words("STATE", 11, |it| match it["state"] == "up" {
        true => shown(&it["role"]),
        false => shown(&it["state"]),
    }),
    words("MODELS", 7, |it| match items(&it["models"]) {
        [] => UNKNOWN.to_owned(),
        [model] => shown(model),
        [model, rest @ ..] => format!("{} +{}", shown(model), rest.len()),
    }),
    words("ENGINE", 2, |it| match items(&it["engines"]) {
        [] => UNKNOWN.to_owned(),
        engines => Vec::from_iter(engines.iter().map(shown)).join(","),
    }),
    words("GPU", 3, |it| shown(&it["gpu"])),
    words("CLUSTER", 4, |it| shown(&it["cluster"])),
    figure("TRUST", 2, |it| shown(&it["trust"])),
    words("PATH", 5, |it| shown(&it["path"])),
    figure("RTT", 10, |it| millis(it["rtt_ms"].as_f64())),
    figure("LOSS", 5, |it| match it["loss"].as_f64() {
        Some(share) => format!("{}%", number(share * 100.0)),
        None => UNKNOWN.to_owned(),
    }),
    figure("1ST TOKEN", 9, first_token),
    figure("LOAD", 8, load),
    figure("LEFT", 6, |it| text::span(it["seconds_left"].as_u64())),
    words("ID", 1, |it| shown(&it["id"])),
];

pub(super) fn lines(overview: &Value, screen: &Screen) -> Vec<String> {
    let mut lines = summary(overview, screen);
    let models: Vec<_> = items(&overview["models"]).iter().collect();
    let mut nodes: Vec<_> = items(&overview["nodes"]).iter().collect();
    nodes.retain(|node| node["path"] != "self" || node["state"] != "up");
    nodes.sort_by_cached_key(|node| {
        let urgency = NODE_STATES.iter().position(|state| node["state"] == *state);
        (urgency, shown(&node["name"]))
    });

    if !nodes.iter().any(|node| node["role"] == "worker") {
        lines.push(String::new());
        lines.extend(invitation(&overview["node"]));
    }
    // Each table has a gap, titles and a note, and the shell's prompt needs a line.
    let room = |used: usize| screen.rows.map(|rows| rows.saturating_sub(used + 4));
    let for_models = room(lines.len()).map(|rows| rows / 3);
    lines.extend(table(MODEL_COLUMNS, &models, for_models, screen));
    lines.extend(table(NODE_COLUMNS, &nodes, room(lines.len()), screen));
    lines
}

/// How a node without workers gets one.
fn invitation(node: &Value) -> Vec<String> {
    if node["alone"] == true {
        let advice = "This node serves only its own machine. Give it a service, or --public-addr \
                      for workers to join.";
        return vec![advice.to_owned()];
    }
    let mut lines = vec![
        "No worker has joined yet. Beside an engine, with its port, run:".to_owned(),
        // It is for copying, so it stays on one line.
        format!("  {}", shown(&node["join"])),
    ];
    if node["needs_secret"] == true {
        let advice = "It needs this mesh's secret, as OF_MESH_SECRET or as the file mesh-secret in \
                      its config folder.";
        lines.push(advice.to_owned());
    }
    if node["needs_signature"] == true {
        lines.push("This mesh admits only signed builds.".to_owned());
    }
    lines
}

fn summary(overview: &Value, screen: &Screen) -> Vec<String> {
    let (node, recent) = (&overview["node"], &overview["recent"]);
    let [role, id, state, policy] = ["role", "id", "state", "policy"].map(|key| shown(&node[key]));
    let rate = |of: &Value, key: &str| amount(&of[key]) / amount(&of["seconds"]).max(1.0);
    let steps = items(&overview["history"]["steps"]);
    let steps = &steps[steps.len().saturating_sub(SPARK_STEPS)..];
    let spark = |read: &dyn Fn(&Value) -> f64| {
        let values: Vec<_> = steps.iter().map(read).collect();
        match values.iter().any(|value| *value > 0.0) {
            true => format!("  {}", text::sparkline(&values)),
            false => String::new(),
        }
    };

    let workers = items(&overview["nodes"]).iter();
    let workers = workers.filter(|it| it["role"] == "worker" && it["state"] != "up");
    let by_state = NODE_STATES.iter().filter_map(|state| {
        let count = workers.clone().filter(|it| it["state"] == *state).count();
        (count > 0).then(|| format!("{count} {state}"))
    });
    let by_state = Some(Vec::from_iter(by_state).join(", ")).filter(|it| !it.is_empty());
    let requests = format!(
        "{}/s, {} running, {} queued{}",
        number(rate(recent, "requests")),
        shown(&recent["running"]),
        shown(&recent["queued"]),
        spark(&|step| rate(step, "requests")),
    );
    let errors = format!(
        "{} of {} in the last minute{}",
        shown(&recent["errors"]),
        shown(&recent["requests"]),
        spark(&|step| rate(step, "errors")),
    );
    let parts = ["mean_ms", "queue_ms", "network_ms", "engine_ms"];
    let [mean, queue, network, engine] = parts.map(|it| millis(recent["first_token"][it].as_f64()));
    let first_token = match recent["first_token"].is_object() {
        true => format!("{mean} = queue {queue} + network {network} + engine {engine}"),
        false => "none in the last minute".to_owned(),
    };

    let mut facts = vec![
        ("Node", format!("{role} {id}, {state}, {policy}"), None),
        ("Workers", by_state.unwrap_or("none".to_owned()), None),
        ("Requests", requests, None),
        (
            "Errors",
            errors,
            (amount(&recent["errors"]) > 0.0).then_some(Color::Red),
        ),
        ("First token", first_token, None),
    ];
    if recent["verdict"].is_string() {
        facts.push(("", shown(&recent["verdict"]), Some(Color::Cyan)));
    }
    let notices = items(&overview["notices"]).iter();
    facts.extend(notices.map(|notice| ("Notice", shown(notice), Some(Color::Yellow))));

    let room = (screen.columns).map_or(usize::MAX, |it| it.saturating_sub(LABEL_WIDTH + 1));
    let wrapping = Options::new(room).word_splitter(WordSplitter::NoHyphenation);
    let mut lines = Vec::new();
    for (mut label, fact, colour) in facts {
        for line in textwrap::wrap(&fact, &wrapping) {
            let label = format!("{:LABEL_WIDTH$}", std::mem::take(&mut label));
            lines.push(screen.bold(&label) + &screen.paint(&line, colour));
        }
    }
    lines
}

fn table(columns: &[Column], rows: &[&Value], room: Option<usize>, screen: &Screen) -> Vec<String> {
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
            let fitted = columns.iter().map(|it| screen.fit(it, (it.cell)(row)));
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
        "ejected" => Some(Color::Red),
        "lossy" | "no engine" => Some(Color::Yellow),
        "full" => Some(Color::Cyan),
        "serving" => Some(Color::Green),
        _ => None,
    }
}

impl Screen {
    fn fit(&self, column: &Column, cell: String) -> String {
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

/// The only way by which text gets from the reply to the screen.
fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => terminal::harmless(text),
        Value::Number(number) => number.to_string(),
        _ => UNKNOWN.to_owned(),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn amount(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn load(of: &Value) -> String {
    match of["slots"].as_u64() {
        Some(slots) => format!("{}/{slots}", shown(&of["running"])),
        None => shown(&of["running"]),
    }
}

fn first_token(of: &Value) -> String {
    millis(of["first_token_ms"].as_f64())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crowd() -> Value {
        let worker = |number: usize| {
            let state = if number == 700 { "ejected" } else { "serving" };
            let (name, model) = (format!("nid{number:04}"), "模型".repeat(40));
            json!({"name": name, "role": "worker", "state": state, "models": [model], "gpu": "4 × H100"})
        };
        let models = (0..50).map(|number| json!({"name": format!("model-{number}")}));
        json!({"nodes": Value::from_iter((0..1000).map(worker)), "models": Value::from_iter(models)})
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
