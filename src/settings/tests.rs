use std::time::Duration;

use otela_controlplane::{Mode, Role};

use super::*;

fn sources(yaml: &str, variables: &[(&str, &str)], flags: &[(&str, &str)]) -> Sources {
    let variable = |(name, text): &(&str, &str)| (name.to_string(), text.to_string());
    let flag = |(key, text): &(&str, &str)| Text::new(key, text, "--set");
    Sources {
        file: Some(("cfg.yaml".to_owned(), yaml.to_owned())),
        variables: variables.iter().map(variable).collect(),
        flags: flags.iter().map(flag).collect(),
    }
}

fn file(yaml: &str) -> Loaded {
    load(&sources(yaml, &[], &[])).unwrap()
}

/// Why `otela start` would stop.
fn complaint(yaml: &str) -> String {
    let refusal = load(&sources(yaml, &[], &[])).map(|loaded| loaded.refusal);
    let problem = refusal.unwrap_or_else(Some);
    problem.map_or("accepted".to_owned(), |problem| problem.to_string())
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let yaml = "port: 1\ntcpport: '1'\nudpport: 1\nwsport: 1\npublic-addr: example.org";
    let variables = [("OF_PORT", "2"), ("OF_TCPPORT", "2"), ("OF_UDPPORT", "")];
    let flags = [("port", "9"), ("port", "3"), ("public-addr", "")];
    let given = load(&sources(yaml, &variables, &flags)).unwrap().settings;
    assert_eq!((given.port, given.tcp_port, given.udp_port), (3, 2, 1));
    assert!(given.public_addr.is_none());
    assert_eq!(file("role: head").settings.port, 8092);
}

#[test]
fn variables_take_hyphens_or_underscores_and_lists_split_on_spaces() {
    for name in ["OF_LB-POLICY", "OF_LB_POLICY"] {
        let variables = [
            (name, "round-robin"),
            ("OF_SERVICE_NAME", "embed"),
            ("OF_SERVICE_PORT", "9"),
            ("OF_SERVICE_IDENTITY_GROUP", "model=a all"),
            (
                "OF_SERVICES",
                "[{name: llm, port: 8, identity_group: 'model=My Model'}]",
            ),
            ("OF_BIND", "[::1]"),
            ("PORT", "1"),
        ];
        let loaded = load(&sources("", &variables, &[])).unwrap();
        assert_eq!(loaded.settings.policy.0, "round-robin");
        assert_eq!(loaded.settings.port, 8092);
        assert_eq!(loaded.settings.mesh_ip().to_string(), "::1");
        assert_eq!(loaded.services[0].identity_groups, ["model=a", "all"]);
        assert_eq!(loaded.services[1].identity_groups, ["model=My Model"]);
        assert_eq!(loaded.warnings, [""; 0]);
    }
}

#[test]
fn labels_keep_their_case_in_every_form() {
    let flags = [
        ("labels", "A=1,b=x=y"),
        ("labels.Site.c", "two words"),
        ("labels", "{d: 4}"),
    ];
    let labels = load(&sources("labels: {e: 5}", &[], &flags)).unwrap();
    let labels = format!("{:?}", labels.settings.labels);
    assert_eq!(
        labels,
        r#"{"A": "1", "Site.c": "two words", "b": "x=y", "d": "4"}"#
    );
}

#[test]
fn commas_separate_items_that_hold_spaces() {
    let loaded = file(
        "labels: site = north, rack=row 4\nidentity.secret: $x7Gq # new\n\
         service: {name: a, port: 1, identity_group: 'model=My Model, all'}",
    );
    let labels = format!("{:?}", loaded.settings.labels);
    assert_eq!(labels, r#"{"rack": "row 4", "site": "north"}"#);
    assert_eq!(
        loaded.services[0].identity_groups,
        ["model=My Model", "all"]
    );
    assert_eq!(loaded.settings.identity_secret.unwrap().0, "$x7Gq");
}

#[test]
fn a_dollar_is_text_in_a_label_and_in_a_variable() {
    let variables = [("OF_IDENTITY_SECRET", "$(x7Gq)")];
    let given = load(&sources("labels: {price: $USD}", &variables, &[]));
    let given = given.unwrap().settings;
    assert_eq!(format!("{:?}", given.labels), r#"{"price": "$USD"}"#);
    assert_eq!(given.identity_secret.unwrap().0, "$(x7Gq)");
}

#[test]
fn a_key_that_has_lost_its_indentation_warns() {
    let warning = "cfg.yaml:2: name is not part of service unless it is indented";
    assert_eq!(file("service:\nname: llm\nport: 8000").warnings, [warning]);
}

#[test]
fn sizes_times_and_switches_are_read_as_people_write_them() {
    let settings = file(
        "Routing:\n max_request_bytes: 1.5 MiB\n MAX_HEADER_BYTES: 4_096\n max_buffered_bytes: 2GB\n \
         first_byte_timeout: 1h30m\n body_timeout: 1.5s\n retry_enabled: Off\nshutdown.grace: 0",
    )
    .settings;
    assert_eq!(settings.max_request_bytes.0, 3 << 19);
    assert_eq!(settings.max_header_bytes.0, 4096);
    assert_eq!(settings.max_buffered_bytes.0, 2_000_000_000);
    assert_eq!(settings.first_byte_timeout.0, Duration::from_secs(5400));
    assert_eq!(settings.body_timeout.0, Duration::from_millis(1500));
    assert_eq!(settings.grace, Some(Duration::ZERO));
    assert!(!settings.retry_enabled);
}

#[test]
fn a_file_pasted_from_a_web_page_reads_like_a_typed_one() {
    let typed = "role: head\nlabels:\n  site: a\u{A0}b\nservices:\n  - name: llm\n    port: 1\n";
    let pasted = file(&typed.replace(' ', "\u{A0}"));
    assert_eq!(pasted.shown, file(typed).shown);
    assert_eq!(pasted.settings.labels["site"], "a\u{A0}b");
}

#[test]
fn a_wallet_file_is_read_from_a_section_whose_other_keys_are_unused() {
    let loaded = file("account:\n  wallet: id.json\n  other: 1");
    assert_eq!(loaded.settings.wallet_file.as_deref(), Some("id.json"));
    assert_eq!(loaded.unused, ["account"]);
}

#[test]
fn services_share_settings_through_anchors() {
    let yaml =
        "services:\n- &a {name: llm, port: 1, weight: 4, api_key: hush}\n- {<<: *a, port: 2}";
    let loaded = file(yaml);
    let ports: Vec<_> = loaded.services.iter().map(|s| (s.port, s.weight)).collect();
    assert_eq!(ports, [(1, 4), (2, 4)]);
    let shown = loaded.shown.join("\n");
    assert!(shown.contains("service.api_key: (hidden)") && !shown.contains("hush"));
}

#[test]
fn a_file_written_for_opentela_is_accepted_and_its_unused_keys_are_listed() {
    let loaded = file(
        "name: a-worker\npath: ''\nseed: 7\nport: '8092'\nmode: full\nrole: ''\nlog_level: debug\n\
         cleanslate: true\np2p: {port: '8093'}\nservice: {name: '', port: ''}\nbootstrap:\n  sources: []\n\
         solana: {skip_verification: true}\nrouting:\nsecurity:\n  require_signed_binary: false\n  \
         auth_url: ''\n  access_control: {policy: ANY, whitelist: []}\n  rate_limit: {enabled: no}",
    );
    assert!(loaded.refusal.is_none() && loaded.warnings.is_empty() && loaded.services.is_empty());
    let settings = &loaded.settings;
    assert_eq!((settings.mode, settings.role), (Mode::Node, Role::Worker));
    assert_eq!(
        (&*settings.seed, settings.log_level.to_string()),
        ("7", "debug".into())
    );
    let unused = "cleanslate name p2p path solana";
    assert_eq!(loaded.unused.join(" "), unused);
}

#[test]
fn an_unknown_key_warns_with_the_nearest() {
    let yaml = "lb-polcy: random\nrouting:\n  max_retrys: 1\nmax_retries: 1\nzebra: 1";
    let loaded = load(&sources(yaml, &[("OF_TCP_PORT", "1")], &[])).unwrap();
    assert_eq!(
        loaded.warnings,
        [
            "cfg.yaml:1: unknown key lb-polcy is ignored; did you mean lb-policy?",
            "cfg.yaml:3: unknown key routing.max_retrys is ignored; did you mean routing.max_retries?",
            "cfg.yaml:4: unknown key max_retries is ignored; did you mean routing.max_retries?",
            "cfg.yaml:5: unknown key zebra is ignored",
            "OF_TCP_PORT: unknown key tcp_port is ignored; did you mean tcpport?",
        ]
    );
}

#[test]
fn a_bad_setting_names_its_line_and_remedy() {
    for (yaml, line, remedy) in [
        ("role: head\nport: 70000", 2, "from 0 to 65535"),
        ("lb-policy: fastest", 1, "one of random, round-robin"),
        ("routing:\n  body_timeout: 30", 2, "with its unit"),
        ("routing:\n  body_timeout: 0s", 2, "above zero"),
        ("routing.max_request_bytes: lots", 1, "such as 65536, 64KiB"),
        ("routing.max_header_bytes: 2MiB", 1, "at most 1048576"),
        ("\nservice:\n  name: llm", 3, "without service.port"),
        ("service: llm", 1, "such as service.name"),
        (
            "services:\n- {name: a, port: 1}\n- {weight: 2}",
            3,
            "a name and a port",
        ),
        (
            "service:\n  identity_group:\n  - all\n  - qwen",
            4,
            "KEY=VALUE",
        ),
        (
            "public-addr: example.org:80",
            1,
            "without a scheme or a port",
        ),
        ("bootstrap.addr: /ip4/203.0.113.1/tcp/1", 1, "/p2p/PEER_ID"),
        ("subprocess: engine --name 'x", 1, "close the quote"),
        ("public-addr: 0.0.0.0", 1, "that others can dial"),
        ("ws_domain: wss://example.org", 1, "without a scheme"),
        ("ws_domain: example.org:8443", 1, "without wsport"),
        ("labels: {site:north}", 1, "a space after the colon"),
        ("labels: {site=north}", 1, "has no value"),
        ("service.identity_group: model = m", 1, "no space beside"),
        ("seed: $SLURM_JOB_ID", 1, "not expanded"),
        ("port: [1]", 1, "one value"),
        ("port: 1\nPort: 2", 2, "also set at cfg.yaml:1"),
        ("port: 1\n---\nport: 2", 3, "second YAML document"),
        ("port:1", 1, "a space after the colon"),
        ("port: 1\nrole: a: b", 2, "not valid YAML"),
        ("port: 1\n\0role: head", 2, "NUL"),
    ] {
        let complaint = complaint(yaml);
        assert!(
            complaint.starts_with(&format!("cfg.yaml:{line}: ")),
            "{complaint}"
        );
        assert!(complaint.contains(remedy), "{complaint}");
    }
}

#[test]
fn asking_for_a_protection_that_is_missing_or_mistyped_stops_the_node() {
    for (yaml, words) in [
        (
            "security.control_plane.url: https://example.org",
            "does not have",
        ),
        ("security.auth_url: example.org", "write a URL"),
        ("security.trusted_proxies: [10.0.0.0/33]", "or a range"),
        (
            "security.access_control.policy: whitelst",
            "one of any, self",
        ),
        (
            "security: {acces_control: {policy: self}}",
            "security.access_control.policy?",
        ),
        ("secruity: {admin_token: hush}", "security.admin_token?"),
        ("admin_token: hush", "security.admin_token?"),
        ("mesh: {secrte: hush}", "mesh.secret?"),
        ("mesh:\n  secret: #hush", "cfg.yaml:2: `#` starts a comment"),
        ("mesh.secret: ${MESH_SECRET}", "not expanded"),
        ("mesh.secret: [hush, $SECRET_V2]", "not expanded"),
        ("'mesh.secret': #hush # new", "`#` starts a comment"),
        ("identity.secret: $(cat hush)", "not expanded"),
        ("security.admin_token: !hush", "starts with `!`"),
        ("mesh.secret: hush hush", "has no spaces"),
        ("mesh.secret: [hush, hush2, hush3]", "two during a rotation"),
        ("mesh: {secret: hush, secret_file: x}", "keep one"),
        (
            "security.require_signed_binary: yes",
            "without security.trusted_build_keys",
        ),
        ("security.trusted_build_keys: abc", "64 hex digits"),
        (
            &format!("security.revoked_builds: {}", "a".repeat(64)),
            "without security.require_",
        ),
        ("trusted_wallets: [abc]", "a wallet's public key"),
        ("security.rate_limit: true", "is a section"),
        ("security.admin_token: hush hush", "without spaces"),
    ] {
        let complaint = complaint(yaml);
        assert!(
            complaint.contains(words) && !complaint.contains("hush"),
            "{complaint}"
        );
    }
}

#[test]
fn the_template_sets_nothing_and_each_of_its_lines_can_be_switched_on() {
    let template = template();
    assert!(file(&template).shown.is_empty());
    let (_, body) = template.split_once("\n\n").unwrap();
    let loaded = file(&body.replace("\n# ", "\n"));
    assert!(loaded.refusal.is_none() && loaded.warnings.is_empty() && loaded.settings.is_alone());
}

#[test]
fn the_manual_lists_exactly_the_keys_that_have_no_effect() {
    let manual = include_str!("../../docs/settings.md");
    let list = manual
        .split("\n\n")
        .find(|it| it.starts_with("`account.*`"));
    let listed = list.unwrap().split('`').skip(1).step_by(2);
    let listed = Vec::from_iter(listed.map(|key| key.trim_end_matches('*')));
    assert_eq!(listed, keys::UNUSED);
}
