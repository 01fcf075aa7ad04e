use super::*;
use crate::Keypair;

fn id(number: u8) -> PeerId {
    let key = Keypair::ed25519_from_bytes([number; 32]).unwrap();
    key.public().to_peer_id()
}

fn whole(number: u8) -> String {
    id(number).to_base58()
}

/// The table at each moment, in hours.
fn after(tables: &[(u64, &[(u8, &str)])]) -> PeerNames {
    let (mut names, start) = (PeerNames::default(), Instant::now());
    for (hours, table) in tables {
        let nodes = table
            .iter()
            .map(|(number, name)| (id(*number), Some(*name)));
        let now = start + Duration::from_hours(*hours);
        names = names.updated(nodes, now).unwrap_or(names);
    }
    names
}

fn ids(found: Result<&NamedPeer, Unresolved>) -> Vec<String> {
    let mut ids = match found {
        Ok(peer) => vec![peer.whole.clone()],
        Err(Unresolved::Ambiguous(all)) => all.iter().map(|it| it[..52].to_owned()).collect(),
        Err(_) => Vec::new(),
    };
    ids.sort();
    ids
}

fn all_of(numbers: &[u8]) -> Vec<String> {
    let mut ids = Vec::from_iter(numbers.iter().map(|it| whole(*it)));
    ids.sort();
    ids
}

#[test]
fn a_name_and_either_end_of_an_id_find_their_node() {
    let names = after(&[(0, &[(1, "gpu é"), (2, "twin"), (3, "twin")])]);
    let first = whole(1);
    for (text, expected) in [
        ("gpu é", &[1][..]),
        (&first[..14], &[1]),
        (&first[..51], &[1]),
        (&first[48..], &[1]),
        (&first[49..], &[]),
        (&first[20..30], &[]),
        ("GPU É", &[]),
        ("gpu", &[]),
        ("", &[]),
        ("twin", &[2, 3]),
        ("12D3", &[1, 2, 3]),
    ] {
        assert_eq!(ids(names.find(text)), all_of(expected), "{text}");
        assert_eq!(ids(names.find_for_prompts(text)), all_of(expected));
    }
    let known_by = |text: &str| names.find(text).unwrap().is_known_by(text);
    assert!(["gpu é", &first[..16], &first[44..]].map(known_by) == [true; 3]);
    assert!([&first[..15], &first[45..]].map(known_by) == [false; 2]);
}

#[test]
fn no_name_takes_the_place_of_another_nodes_id() {
    let victim = whole(1);
    let (start, end) = (&victim[..16], &victim[44..]);
    let others = [(2, &*victim), (3, start), (4, end)];
    let together = [&others[..], &[(1, "a")]].concat();
    let names = after(&[(0, &together)]);
    assert_eq!(ids(names.find(start)), all_of(&[1]));
    assert_eq!(ids(names.find(end)), all_of(&[1, 4]));
    let names = after(&[(0, &together), (1, &others)]);
    for text in [&*victim, start, end] {
        assert!(names.find_for_prompts(text).is_err(), "{text}");
    }
    assert_eq!(ids(names.find(end)), all_of(&[1, 4]));
    let (never_seen, drained) = (after(&[(0, &others)]), after(&[(0, &[(1, "")])]));
    assert_eq!(ids(never_seen.find_beside(&drained, end)), all_of(&[1, 4]));
}

#[test]
fn a_name_takes_no_prompts_for_a_day_after_another_node_has_had_it() {
    let history: [(u64, &[(u8, &str)]); 4] = [
        (0, &[(1, "a"), (2, "b")]),
        (1, &[(2, "a")]),
        (24, &[(2, "a")]),
        (25, &[(2, "a")]),
    ];
    let names = after(&history[..3]);
    assert_eq!(ids(names.find_for_prompts("a")), all_of(&[1, 2]));
    assert_eq!(ids(names.find_for_prompts("b")), all_of(&[]));
    assert_eq!(ids(names.find("a")), all_of(&[2]));
    assert_eq!(ids(names.find(&whole(1)[44..])), all_of(&[1]));
    assert_eq!(ids(after(&history).find_for_prompts("a")), all_of(&[2]));

    let back = after(&[(0, &[(1, "a")]), (1, &[]), (2, &[(1, "a")])]);
    assert_eq!(ids(back.find_for_prompts("a")), all_of(&[1]));
    assert_eq!(back.gone.all().len(), 0);
}

#[test]
fn a_long_list_is_cut_and_shows_controls_as_text() {
    let table = Vec::from_iter((0..40).map(|number| (number, "a\x1b[2J")));
    let hint = after(&[(0, &table)]).find("12D3").unwrap_err().hint();
    assert_eq!(hint.matches(r#" named "a\u{1b}[2J""#).count(), MAX_LISTED);
    assert!(hint.contains(", and more;"), "{hint}");
}

#[test]
fn with_no_room_to_remember_a_node_no_name_takes_prompts() {
    let (mut names, now) = (after(&[(0, &[(1, "a")])]), Instant::now());
    let mut renamed = NamedPeer::clone(names.find("a").unwrap());
    (renamed.whole, renamed.name, renamed.gone_since) = (whole(3), None, Some(now));
    let crowd = Vec::from_iter(std::iter::repeat_n(Arc::new(renamed), MAX_GONE));
    names.gone = Arc::new(Index::default().changed(|_| true, &crowd));
    let table = || [(id(2), Some("a"))].into_iter();
    let names = names.updated(table(), now).unwrap();
    let refusal = names.find_for_prompts("a").unwrap_err();
    assert_eq!(refusal, Unresolved::Forgotten);
    let later = names.updated(table(), now + HELD_FOR).unwrap();
    assert_eq!(ids(later.find_for_prompts("a")), all_of(&[2]));
}

#[test]
fn a_node_that_keeps_renaming_itself_holds_only_its_first_names() {
    let (mut names, now) = (PeerNames::default(), Instant::now());
    for name in (0..50).map(|it| format!("n{it}")).chain(["x".repeat(129)]) {
        let table = [(id(1), Some(&*name))];
        names = names.updated(table.into_iter(), now).unwrap();
    }
    assert_eq!(names.gone.all().len(), MAX_FORMER_NAMES);
    assert_eq!(ids(names.find("n0")), all_of(&[1]));
    assert_eq!(names.find(&whole(1)[44..]).unwrap().name, None);
}
