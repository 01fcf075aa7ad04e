//! The keys of the settings, their variables and their values, through `otela start --check`.

use std::collections::BTreeSet;

use tempfile::TempDir;

use super::stored::{WALLET, home_with};
use super::{assert_lists_agree, entries};
use crate::support::{Authority, Home, Process};

/// Each key with its values: those that take effect, and those of OpenTela's that are only accepted.
fn promises() -> [Vec<(&'static str, &'static str)>; 2] {
    let list = include_str!("settings.txt");
    let (used, unused) = list.split_at(list.find("# Accepted").unwrap());
    let promise = |line: &'static str| line.split_once(' ').map(|it| (it.0, it.1.trim())).unwrap();
    [used, unused].map(|part| entries(part).map(promise).collect())
}

/// What `--check` says of these values, given in the file, in variables and in `--set`.
fn check_each_way(given: &[(&str, &str)]) -> [String; 3] {
    let home = home_with(&[
        "mesh-secret",
        "api-keys.json",
        &format!("wallets/{WALLET}.json"),
    ]);
    Authority::new().install(&["localhost"], home.path(), ["cert.pem", "key.pem"]);
    let mut commands = [(); 3].map(|()| home.otela("start --check"));
    let [file, variables, flags] = &mut commands;
    let mut yaml = String::new();
    for (key, value) in given {
        yaml += &format!("{key}: {value}\n");
        variables.env(
            format!("OF_{key}").to_uppercase().replace(['.', '-'], "_"),
            value,
        );
        flags.arg(format!("--set={key}={value}"));
    }
    home.write("given.yaml", yaml);
    file.arg("--config=~/given.yaml");
    commands.each_mut().map(Process::run)
}

#[test]
fn every_key_is_read_from_the_file_its_variable_and_set() {
    let [promises, _] = promises();
    let rounds = promises.iter().map(|it| it.1.split(" | ").count()).max();
    for round in 0..rounds.unwrap() {
        let mut given = promises.clone();
        for (_, values) in &mut given {
            *values = values.split(" | ").cycle().nth(round).unwrap();
        }
        given.retain(|(_, value)| *value != "(unset)");
        for output in check_each_way(&given) {
            for (key, value) in &given {
                let lines = [value, "(hidden)"].map(|shown| format!("{key}: {shown}  # "));
                let is_shown = |line: &str| lines.iter().any(|it| line.starts_with(it));
                assert!(output.lines().any(is_shown), "{key}: {value} in:\n{output}");
            }
        }
    }
}

#[test]
fn opentelas_other_keys_are_accepted_without_a_warning() {
    let [_, given] = promises();
    for output in check_each_way(&given) {
        assert!(output.contains("have no effect here"), "{output}");
        assert!(!output.contains("unknown key"), "{output}");
    }
}

#[test]
fn opentelas_other_flags_are_accepted() {
    let flags = "--admin.enabled --admin.bind ::1 --admin.port 1 --analytics.enabled=true \
                 --analytics.posthog_api_key a --analytics.posthog_host a --cleanslate false \
                 --solana.mint a --solana.rpc a --solana.skip_verification";
    let words = ["otela", "start"].into_iter().chain(flags.split(' '));
    otela::command().try_get_matches_from(words).unwrap();
}

#[test]
fn the_keys_that_init_describes_are_exactly_those_listed() {
    let home = TempDir::new().unwrap();
    home.run("init");
    let template = home.read("cfg.yaml");
    let (_, body) = template.split_once("\n\n").unwrap();
    let keys = body
        .lines()
        .filter_map(|line| line.strip_prefix("# ")?.split_once(':'));
    let present = BTreeSet::from_iter(keys.map(|(key, _)| key.to_owned()));
    let [promises, _] = promises();
    let promised = promises.iter().map(|it| it.0.to_owned()).collect();
    assert_lists_agree("promises/settings.txt", &promised, &present);
}
