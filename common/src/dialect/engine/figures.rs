//! Reads an engine's own account of its load, from a page of metrics or SGLang's `/v1/loads`.

use std::collections::BTreeMap;

use serde::Deserialize;

const RUNNING: [&str; 3] = [
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "llamacpp:requests_processing",
];
const WAITING: [&str; 3] = [
    "vllm:num_requests_waiting",
    "sglang:num_queue_reqs",
    "llamacpp:requests_deferred",
];
const MEMORY: [&str; 3] = [
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
    "sglang:token_usage",
];
/// vLLM's label for a data-parallel rank, and SGLang's.
const RANK_LABELS: [&str; 2] = ["engine=\"", "dp_rank=\""];

/// The load of one data-parallel rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Figures {
    /// Requests in its batch.
    #[serde(rename = "num_running_reqs")]
    pub running: u32,
    /// Requests that it has not begun, or has preempted.
    #[serde(rename = "num_waiting_reqs")]
    pub waiting: u32,
    /// The share of its KV memory that the running ones hold.
    #[serde(rename = "token_usage")]
    pub memory: f32,
}

#[derive(Deserialize)]
struct Loads {
    loads: Vec<Load>,
}

#[derive(Deserialize)]
struct Load {
    dp_rank: Option<u32>,
    #[serde(flatten)]
    figures: Figures,
}

impl Figures {
    /// Those of each rank, in order; none if the page has none.
    ///
    /// Ranks that are not numbered from zero count as one, among which the engine picks. They are
    /// one node's of several. vLLM's Python server would have to be asked for them from zero and its
    /// Rust server by their labels, and each refuses the other's numbers.
    pub fn by_rank(page: &str) -> Vec<Self> {
        let mut ranks = BTreeMap::<u32, Self>::new();
        if let Ok(Loads { loads }) = serde_json::from_str(page) {
            ranks.extend((loads.iter()).map(|it| (it.dp_rank.unwrap_or(0), it.figures)));
        }
        for (name, rank, value) in page.lines().filter_map(sample) {
            // SGLang can repeat a rank's figures for each of its GPUs.
            let it = ranks.entry(rank).or_default();
            if RUNNING.contains(&name) {
                it.running = it.running.max(value as u32);
            } else if WAITING.contains(&name) {
                it.waiting = it.waiting.max(value as u32);
            } else {
                it.memory = it.memory.max(value);
            }
        }
        match ranks.keys().zip(0..).all(|(label, place)| *label == place) {
            true => ranks.into_values().collect(),
            false => vec![Self::merged(ranks.into_values())],
        }
    }

    /// Those of several ranks, as if they were one.
    pub fn merged(ranks: impl ExactSizeIterator<Item = Self>) -> Self {
        let count = ranks.len() as f32;
        ranks.fold(Self::default(), |all, rank| Self {
            running: all.running.saturating_add(rank.running),
            waiting: all.waiting.saturating_add(rank.waiting),
            memory: all.memory + rank.memory / count,
        })
    }
}

/// The name, the rank and the value in a line that has one of our figures.
fn sample(line: &str) -> Option<(&str, u32, f32)> {
    let (name, rest) = line.split_at(line.find(['{', ' '])?);
    [RUNNING, WAITING, MEMORY]
        .as_flattened()
        .iter()
        .find(|it| **it == name)?;
    let (labels, value) = rest.rsplit_once('}').unwrap_or(("", rest));
    let rank = labels.split(['{', ',']).find_map(|label| {
        let number = RANK_LABELS.iter().find_map(|it| label.strip_prefix(it))?;
        number.strip_suffix('"')?.parse().ok()
    });
    let value = value.split_whitespace().next()?.parse().ok()?;
    Some((name, rank.unwrap_or(0), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(page: &str) -> Vec<(u32, u32, f32)> {
        let ranks = Figures::by_rank(page).into_iter();
        Vec::from_iter(ranks.map(|it| (it.running, it.waiting, it.memory)))
    }

    #[test]
    fn each_engine_tells_its_ranks_in_its_own_way() {
        let vllm = r#"# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="1",model_name="a} b"} 4.0
vllm:num_requests_running{engine="0",model_name="a} b"} 3.0
vllm:num_requests_waiting{engine="1",model_name="a} b"} 2.0 1700000000
vllm:num_requests_waiting_by_reason{engine="0",reason="capacity"} 7.0
vllm:kv_cache_usage_perc{engine="0",model_name="a} b"} 0.25"#;
        assert_eq!(read(vllm), [(3, 0, 0.25), (4, 2, 0.0)]);
        let second_node = vllm
            .replace(r#"="0""#, r#"="2""#)
            .replace(r#"="1""#, r#"="3""#);
        assert_eq!(read(&second_node), [(7, 2, 0.125)]);
        let sglang = r#"sglang:num_queue_reqs{dp_rank="0",engine_type="unified",tp_rank="0"} 5.0
sglang:num_queue_reqs{dp_rank="0",engine_type="unified",tp_rank="1"} 5.0
sglang:token_usage{dp_rank="1",engine_type="unified",tp_rank="2"} 0.5"#;
        assert_eq!(read(sglang), [(0, 5, 0.0), (0, 0, 0.5)]);
        let loads = r#"{"loads":[{"dp_rank":1,"num_waiting_reqs":6,"token_usage":0.5,"more":{}},
            {"dp_rank":0,"num_running_reqs":2}]}"#;
        assert_eq!(read(loads), [(2, 0, 0.0), (0, 6, 0.5)]);
        let llama = "llamacpp:requests_processing 2\nllamacpp:requests_deferred 1\n";
        assert_eq!(read(llama), [(2, 1, 0.0)]);
    }

    #[test]
    fn another_page_has_no_figures_and_a_wild_number_does_no_harm() {
        for page in [
            "",
            "{}",
            "<html>",
            "up 1",
            "sglang:token_usage{",
            "sglang:token_usage x",
        ] {
            assert_eq!(read(page), [], "{page}");
        }
        let wild = "sglang:token_usage NaN\nsglang:num_queue_reqs -1\nsglang:num_running_reqs 1e99";
        assert_eq!(read(wild), [(u32::MAX, 0, 0.0)]);
    }
}
