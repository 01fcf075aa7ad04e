use super::excerpt::PREFIX;
use super::*;

fn excerpt(peer: &str, page: impl AsRef<[u8]>) -> Excerpt {
    Excerpt::of(page.as_ref(), &[("peer_id", peer.to_owned())], 1 << 20).unwrap()
}

fn merged(excerpts: &[Excerpt]) -> String {
    let pieces = merge::merge(excerpts.iter().flat_map(|it| &it.families));
    String::from_utf8(pieces.concat())
        .unwrap()
        .replace(PREFIX, "")
}

#[test]
fn two_engines_share_one_heading_and_keep_their_own_samples() {
    let page = "\u{feff}# HELP vllm:wait Time \\n spent.\r\n# TYPE vllm:wait histogram\r\n\
        vllm:wait_bucket{ le = \"+Inf\", } 2 1700000000000 # {trace=\"x\"} 1\r\n\
        vllm:wait_count 2\r\n\r\n# EOF\r\n";
    let expected = "# HELP vllm:wait Time n spent.\n# TYPE vllm:wait histogram\n\
        vllm:wait_bucket{le=\"+Inf\",peer_id=\"a\"} 2.0\nvllm:wait_count{peer_id=\"a\"} 2.0\n\
        vllm:wait_bucket{le=\"+Inf\",peer_id=\"b\"} 2.0\nvllm:wait_count{peer_id=\"b\"} 2.0\n";
    let both = [excerpt("a", page), excerpt("b", page)];
    assert_eq!((merged(&both).as_str(), both[0].skipped), (expected, 0));
}

#[test]
fn an_engines_labels_never_replace_or_repeat_ours() {
    let page = r#"up{peer_id="victim",exported_peer_id="x",service="s",note="a\"} 1\nb\\"} 1"#;
    let expected = r#"up{exported_exported_peer_id="victim",exported_peer_id="x",exported_service="s",note="a\"} 1 b\\",peer_id="a"} 1.0"#;
    assert_eq!(merged(&[excerpt("a", page)]).lines().last(), Some(expected));
}

#[test]
fn a_line_that_would_spoil_the_page_costs_only_itself() {
    for bad in [
        "<html>",
        "ok{} 1",
        "ok{a=\"\"} 1",
        "x{__name__=\"otela_ready\"} 0",
        "x{a=\"1\",a=\"2\"} 0",
        "x{a=\"1\" b=\"2\"} 0",
        "x{a=\"\\q\"} 0",
        "x{a=\"open} 0",
        "x one",
        "9x 1",
        "h 1",
        "h_bucket 1",
        "h_bucket{le=\"soon\"} 1",
        "h_sum{le=\"soon\"} 1",
        "s{quantile=\"1e999\"} 1",
    ] {
        let page = format!("# TYPE h histogram\n# TYPE s summary\nok 1\n{bad}\n");
        let read = excerpt("a", page);
        assert_eq!((read.skipped, read.families.len()), (1, 1), "{bad}");
    }
}

#[test]
fn a_quarrel_about_a_type_loses_no_series() {
    let honest = "# TYPE t histogram\nt_bucket{le=\"1\"} 1\nt_sum 1\nt_count 1\n";
    for rival in [
        "# TYPE t gauge\nt 5",
        "# TYPE t_sum counter\nt_sum 5",
        "t_bucket{le=\"x\"} 5",
    ] {
        let page = merged(&[excerpt("a", honest), excerpt("b", rival)]);
        assert_eq!(page.matches("peer_id").count(), 4, "{page}");
        let mut types = page.lines().filter(|it| it.starts_with("# TYPE"));
        assert!(types.all(|it| it.ends_with(" untyped")), "{page}");
    }
}

#[test]
fn a_page_may_not_grow_without_bound() {
    let lines = |line: fn(u32) -> String| String::from_iter((0..2000).map(line));
    let (series, families) = (
        lines(|n| format!("x{{n=\"{n}\"}} 1\n")),
        lines(|n| format!("x{n} 1\n")),
    );
    assert!(Excerpt::of(series.as_bytes(), &[], 1 << 20).is_some());
    assert!(Excerpt::of(series.as_bytes(), &[], 10_000).is_none());
    assert!(Excerpt::of(&b"x 1\n".repeat(2000), &[], 1 << 20).is_none());
    assert!(Excerpt::of(families.as_bytes(), &[], 1 << 20).is_none());
}

#[test]
fn when_room_runs_out_the_largest_worker_gives_way() {
    let (gathered, [large, small]) = (Gathered::default(), [(); 2].map(|()| PeerId::random()));
    let mut state = gathered.state();
    for (id, page) in [(large, "a 1\nb 1\nc 1"), (small, "a 1")] {
        let (excerpts, trouble) = (vec![excerpt("p", page)], None);
        state.record(id, Harvest { excerpts, trouble }, Duration::ZERO, 150);
        assert!(state.workers[&id].bytes > 0);
    }
    let shown = |id| (state.workers[&id].excerpts.len(), state.workers[&id].errors);
    assert_eq!([shown(large), shown(small)], [(0, 1), (1, 0)]);
}
