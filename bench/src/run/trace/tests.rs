//! The same requests in many spellings, and files that must be refused.

use std::io::{self, Cursor, Read};
use std::time::Duration;

use super::{Details, Result, Shape, Text, TimeUnit, Trace, Wanted};

fn read(file: impl Read + 'static, wanted: Wanted) -> Result<Trace> {
    let wanted = Wanted {
        block_tokens: 512,
        ..wanted
    };
    super::parse(Text::new(file)?, wanted)
}

fn whole(text: &str) -> Result<Trace> {
    read(Cursor::new(text.to_owned()), Wanted::default())
}

fn parse(text: &str) -> Result<Vec<Shape>> {
    Ok(whole(text)?.rows.into_iter().map(|row| row.shape).collect())
}

const HEADER: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n";

fn shapes(first_blocks: &[u64], second_blocks: &[u64]) -> Vec<Shape> {
    let shape = |millis, prompt_tokens, output_tokens, blocks: &[u64]| Shape {
        at: Duration::from_millis(millis),
        prompt_tokens,
        output_tokens,
        blocks: blocks.to_vec(),
    };
    vec![
        shape(0, 1000, 44, first_blocks),
        shape(2500, 396, 1209, second_blocks),
    ]
}

#[test]
fn an_azure_trace_reads_the_same_however_it_was_saved() {
    let rows = [
        "2023-11-30 23:59:58.0000000,1000,44\n2023-12-01 00:00:00.5000000,396,1209",
        "2023-12-01T00:00:00.5Z,396.0,1209.0\n2023-12-01T01:59:58+02:00,1000.0,44.0\n",
        "11/30/2023 11:59:58 PM,\"1,000\",44\n\n,,\n12/1/2023 12:00:00.5 AM, 396 ,\"1,209\"\n",
        "01/02/23 10:00:00,1e3,44,\n01/02/23 10:00:02.5,396,1 209,\n",
        "30-Nov-2023 10:00,1000,44\n\"November 30, 2023 10:00:02.5\",396,1209\n",
    ];
    let others = [
        "\u{FEFF}sep=;\r\n\"My trace;;\r\n\r\nnote;generated tokens;Timestamp;context_tokens\r\n\
         a;44;30.11.2023 10:00:00,0;1.000\r\nb;1.209;30.11.2023 10:00:02,5;396\r\n",
        "timestamp\tcontexttokens\tgeneratedtokens\r2023/11/30 10:00:00\t1000\t44\r2023/11/30 10:00:02.5\t396\t1209",
    ];
    for text in rows
        .map(|rows| format!("{HEADER}{rows}"))
        .into_iter()
        .chain(others.map(String::from))
    {
        assert_eq!(parse(&text).unwrap(), shapes(&[], &[]), "{text}");
    }
}

#[test]
fn a_mooncake_trace_reads_the_same_however_it_was_saved() {
    let first =
        r#"{"timestamp": 500, "input_length": 1000, "output_length": 44, "hash_ids": [0, 7]}"#;
    let second = r#"{"Timestamp": 3000.0, "INPUT_LENGTH": "396", "outputLength": 1209.0, "hash_ids": [0], "x": 1}"#;
    for text in [
        format!("{first}\n{second}"),
        format!("```json\n{first}\n{second}\n```\n"),
        format!("\u{FEFF}# exported\r\n\r\n{second}\r\n  \r\n{first}\r\n"),
        format!("[\n{},\n{second}\n]\n", first.replace(", ", ",\n  ")),
        "timestamp,input_length,output_length,hash_ids\n500,1000,44,\"[0, 7]\"\n3000,396,1209,[0]\n".to_owned(),
        "timestamp;input_length;output_length;hash_ids\n500.000;1000;44;0 7\n3000.000;396;1209;0\n".to_owned(),
    ] {
        assert_eq!(parse(&text).unwrap(), shapes(&[0, 7], &[0]), "{text}");
    }
}

#[test]
fn what_is_wrong_or_in_doubt_is_refused_with_its_line() {
    let table = |rows: &str| format!("{HEADER}{rows}");
    let request = r#"{"timestamp": 0, "input_length": 9, "output_length": 1}"#;
    for (text, complaint) in [
        (
            table("\n\n2023-11-16 18:15:46,3.5,1\n"),
            "line 4: the prompt length (input_length or ContextTokens) is \"3.5\"",
        ),
        (
            table("2023-11-16 18:15:46,-3,1\n"),
            "line 2: the prompt length",
        ),
        (
            table("2023-11-16 18:15:46,3\n"),
            "line 2: the output length (output_length or GeneratedTokens) is missing",
        ),
        (table("2023-11-16 18:15:46,1,234,5\n"), "line 2: more cells"),
        (
            table("2023-11-16 18:15:46,1,1\n\"x,1,1\n1,1,1\n1,1,1\n"),
            "line 3: ",
        ),
        (
            table("2023-11-16 18:15:46,1.000,2.000\n"),
            "decimals or thousands",
        ),
        (
            table("45246.76,3,1\n"),
            "line 2: the timestamp is \"45246.76\"",
        ),
        (
            table("01/02/2023 10:00,3,1\n02/02/2023 10:00,3,1\n"),
            "line 3: the timestamp is \"02/02/2023 10:00\"; either",
        ),
        (
            table("########\n# a note,1\n2023-11-16 18:15:46,3,1\n#VALUE!,4,1\n"),
            "line 5: the timestamp is \"#VALUE!\"",
        ),
        (
            "timestamp;input_length;output_length\n0;100;5\n3.000;1.200;5\n".to_owned(),
            "line 3: the timestamp is \"3.000\"; that could be decimals or thousands",
        ),
        (
            "TIMESTAMP,ContextTokens,GeneratedTokens,total length\n45246.76,3,1,4\n".to_owned(),
            "expected a date and time",
        ),
        (
            format!("A title\n\n{}", HEADER.replace('\n', ",timestamp")),
            "line 3: a column appears twice",
        ),
        (table(""), "no requests"),
        (String::new(), "no requests"),
        ("a,b,c\n1,2,3\n".to_owned(), "expected a header"),
        (
            format!("{request}\n\n{}", &request[..20]),
            "line 3: the request that starts here",
        ),
        (
            request.replace(": 9", ": 9.125"),
            "line 1: the prompt length",
        ),
        (
            request.replace('}', r#", "hash_ids": [1, 2, 3]}"#),
            "--block-tokens",
        ),
    ] {
        let error = parse(&text).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn damaged_files_never_panic() {
    let table = format!("{HEADER}2023-11-16 18:15:46.68,\"1,374\",44\n\n11/16/23 6:15 PM,3é,1\n");
    let lines =
        "{\"timestamp\": 0, \"input_length\": 9, \"output_length\": 1, \"hash_ids\": [0]}\n"
            .repeat(2);
    let mut random = fastrand::Rng::with_seed(1);
    for original in [table, lines].iter().cycle().take(4000) {
        let mut text: Vec<char> = original.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = random
                .choice("09e-.,;:\"\n{}[]é\u{FEFF} ".chars().collect::<Vec<_>>())
                .unwrap();
        }
        if let Ok(shapes) = parse(&String::from_iter(text)) {
            assert!(shapes.is_sorted_by_key(|shape| shape.at) && shapes[0].at.is_zero());
        }
    }
}

fn seconds(trace: &Trace) -> Vec<f64> {
    Vec::from_iter(trace.rows.iter().map(|row| row.shape.at.as_secs_f64()))
}

fn mooncake(times: &[&str]) -> String {
    let line = |at| format!("{{\"timestamp\":{at},\"input_length\":9,\"output_length\":1}}\n");
    times.iter().map(line).collect()
}

#[test]
fn timestamps_that_look_like_seconds_are_in_doubt_until_their_unit_is_given() {
    for times in [
        ["0", "2", "4"],
        ["0.25", "2.25", "4.25"],
        ["1700000000", "1700000002", "1700000004"],
    ] {
        assert!(whole(&mooncake(&times)).unwrap().doubt.is_some());
        let wanted = Wanted {
            unit: Some(TimeUnit::S),
            ..Wanted::default()
        };
        let trace = read(Cursor::new(mooncake(&times)), wanted).unwrap();
        assert_eq!((seconds(&trace), trace.doubt), (vec![0.0, 2.0, 4.0], None));
    }
    for (times, is_in_doubt) in [
        (["0.5", "30.5"], true),
        (["1700000000", "1700003600"], true),
        (["0", "50"], false),
        (["7", "7"], false),
        (["1700000000000", "1700000000500"], false),
    ] {
        let doubt = whole(&mooncake(&times)).unwrap().doubt;
        assert_eq!(doubt.is_some(), is_in_doubt, "{times:?}");
    }
    let error = parse(&mooncake(&["1700000000000000000"])).unwrap_err();
    assert!(error.to_string().contains("--time-unit"));
}

#[test]
fn a_unit_that_was_assumed_is_always_said_and_a_brief_trace_gets_a_warning() {
    for (pause, count, span, is_warned) in [
        (12, 4, "0.036", true),
        (600, 50, "29.400", true),
        (50, 2000, "99.950", true),
        (300, 2000, "599.700", false),
        (86_400, 3, "172.800", false),
    ] {
        let times = Vec::from_iter((0..count).map(|it: u32| (it * pause).to_string()));
        let trace = whole(&mooncake(&Vec::from_iter(times.iter().map(String::as_str)))).unwrap();
        assert_eq!(trace.announce().is_some(), is_warned, "{pause}");
        let end = format!("{count} requests in {span} s; if they are seconds, give --time-unit s");
        assert!(trace.assumption.unwrap().ends_with(&end), "{pause}");
        assert_eq!(trace.doubt, None);
    }
    let trace = whole("Timestamp,Request tokens,Response tokens\n0,1,1\n5000,1,1\n").unwrap();
    assert_eq!(trace.announce(), None);
    let said =
        "read as seconds, which puts 2 requests in 5000.000 s; if they are not, give --time-unit";
    assert!(trace.assumption.unwrap().ends_with(said));
    assert_eq!(whole(&mooncake(&["7", "7"])).unwrap().assumption, None);
}

#[test]
fn a_decimal_comma_is_read_unless_it_could_be_between_thousands() {
    let read = |[first, second]: [&str; 2]| {
        whole(&format!(
            "Timestamp;Request tokens;Response tokens\n0;1;1\n{first};1;1\n{second};1;1"
        ))
    };
    assert_eq!(seconds(&read(["1,185", "2,5"]).unwrap()), [0.0, 1.185, 2.5]);
    for times in [["1,185", "2000"], ["1,185", "2.5"], ["1.185", "2,5"]] {
        let error = read(times).err().unwrap().to_string();
        assert!(
            error.starts_with("line 3") && error.contains("decimals or thousands"),
            "{error}"
        );
    }
}

#[test]
fn burstgpt_counts_in_seconds_and_its_services_are_no_models() {
    let trace = whole(
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n\
         5,s1,9,ChatGPT,472,18,490,Conversation log\n7,,9,GPT-4,0,0,0,API log\n8.5,,9,ours,3,4,7,API log\n",
    )
    .unwrap();
    assert_eq!(seconds(&trace), [0.0, 2.0, 3.5]);
    assert_eq!(trace.doubt, None);
    let first = &trace.rows[0].shape;
    assert_eq!((first.prompt_tokens, first.output_tokens), (472, 18));
    let details = |row: usize| *trace.rows[row].details.clone().unwrap_or_default();
    assert_eq!(details(0).session.unwrap(), "s1");
    assert_eq!((details(0).model, details(1)), (None, Details::default()));
    assert_eq!(details(2).model.unwrap(), "ours");
}

/// Azure's trace of 2024, which never ends.
struct Endless(u64, Cursor<String>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.position() == self.1.get_ref().len() as u64 {
            assert!(self.0 < 30_000, "read too far");
            let (second, millis) = (self.0 / 1000, self.0 % 1000);
            let row = format!("2024-05-10 00:00:{second:02}.{millis:03}000+00:00,9,1\n");
            *self = Self(self.0 + 1, Cursor::new(row));
        }
        self.1.read(buffer)
    }
}

#[test]
fn only_the_wanted_beginning_is_read_and_held() {
    let by_count = Wanted {
        requests: Some(3),
        ..Wanted::default()
    };
    let by_time = Wanted {
        span: Some(Duration::from_millis(2)),
        ..Wanted::default()
    };
    for wanted in [by_count, by_time] {
        let endless = Endless(0, Cursor::new(HEADER.to_owned()));
        let backwards = mooncake(&["9", "8", "2", "1", "0"]);
        let broken_off = mooncake(&["0", "1", "2", "3"]) + "{\"time";
        for trace in [
            read(endless, wanted),
            read(Cursor::new(backwards), wanted),
            read(Cursor::new(broken_off), wanted),
        ] {
            assert_eq!(seconds(&trace.unwrap()), [0.0, 0.001, 0.002]);
        }
    }
}

#[test]
fn utf_16_is_read_and_another_encoding_is_named_with_its_line() {
    let table = format!("{HEADER}2023-11-16 18:15:46,3,1\r\n");
    for text in [table, mooncake(&["0"])] {
        let marked = format!("\u{FEFF}{text}");
        let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        let trace = read(Cursor::new(wide), Wanted::default()).unwrap();
        assert_eq!(trace.rows.len(), 1);

        let latin = [text.as_bytes(), b"{\"model\":\"caf\xe9\"}"].concat();
        let error = read(Cursor::new(latin), Wanted::default()).err().unwrap();
        let line = text.lines().count() + 1;
        let complaint = format!("line {line} is not valid UTF-8");
        assert!(error.to_string().contains(&complaint), "{error}");
    }
}
