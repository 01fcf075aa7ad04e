//! The same requests in many spellings, and files that must be refused.

use std::time::Duration;

use super::{Shape, parse};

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
        assert_eq!(
            parse(text.as_bytes(), 512).unwrap(),
            shapes(&[], &[]),
            "{text}"
        );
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
        assert_eq!(parse(text.as_bytes(), 512).unwrap(), shapes(&[0, 7], &[0]), "{text}");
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
        let error = parse(text.as_bytes(), 512).unwrap_err().to_string();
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
        if let Ok(shapes) = parse(String::from_iter(text).as_bytes(), 512) {
            assert!(shapes.is_sorted_by_key(|shape| shape.at) && shapes[0].at.is_zero());
        }
    }
}
