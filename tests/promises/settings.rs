//! The keys of the settings, their variables and their values, through `otela start --check`.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::stored::{WALLET, home_with};
use super::{assert_lists_agree, entries};
use crate::support::{Process, otela};

struct Promise {
    key: &'static str,
    variable: &'static str,
    values: Vec<&'static str>,
}

/// Those that take effect, and those of OpenTela's that are only accepted.
fn promises() -> [Vec<Promise>; 2] {
    let list = include_str!("settings.txt");
    let (used, unused) = list.split_once("\n# Accepted").unwrap();
    let promise = |line: &'static str| {
        let (key, rest) = line.split_once(' ').unwrap();
        let (variable, values) = rest.trim().split_once(' ').unwrap();
        let values = values.trim().split(" | ").collect();
        Promise {
            key,
            variable,
            values,
        }
    };
    let unused = unused.split_once('\n').unwrap().1;
    [used, unused].map(|part| entries(part).map(promise).collect())
}

/// What `--check` says of these values, given in the file, in variables and in `--set`.
fn check_each_way(given: &[(&Promise, &str)]) -> [String; 3] {
    let home = home_with(&[
        "mesh-secret",
        "api-keys.json",
        &format!("wallets/{WALLET}.json"),
    ]);
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    fs::write(home.path().join("cert.pem"), pair.cert.pem()).unwrap();
    fs::write(home.path().join("key.pem"), pair.key_pair.serialize_pem()).unwrap();
    let yaml = given
        .iter()
        .map(|(it, value)| format!("{}: {value}\n", it.key));
    fs::write(home.path().join("given.yaml"), String::from_iter(yaml)).unwrap();

    let mut commands = [(); 3].map(|()| otela(home.path()));
    for command in &mut commands {
        command.args(["start", "--check", "--config-dir=~"]);
    }
    let [file, variables, flags] = &mut commands;
    file.arg("--config=~/given.yaml");
    variables.envs(given.iter().map(|(it, value)| (it.variable, value)));
    flags.args(
        given
            .iter()
            .map(|(it, value)| format!("--set={}={value}", it.key)),
    );
    commands.each_mut().map(Process::run)
}

#[test]
fn every_key_is_read_from_the_file_its_variable_and_set() {
    let [promises, _] = promises();
    let rounds = promises.iter().map(|it| it.values.len()).max().unwrap();
    for round in 0..rounds {
        let given = promises
            .iter()
            .map(|it| (it, it.values[round % it.values.len()]));
        let given = Vec::from_iter(given.filter(|(_, value)| *value != "(unset)"));
        for output in check_each_way(&given) {
            for (Promise { key, .. }, value) in &given {
                let lines = [value, "(hidden)"].map(|shown| format!("{key}: {shown}  # "));
                let is_shown = |line: &str| lines.iter().any(|it| line.starts_with(it));
                assert!(output.lines().any(is_shown), "{key}: {value} in:\n{output}");
            }
        }
    }
}

#[test]
fn opentelas_other_keys_are_accepted_without_a_warning() {
    let [_, promises] = promises();
    let given = Vec::from_iter(promises.iter().map(|it| (it, it.values[0])));
    for output in check_each_way(&given) {
        assert!(output.contains("have no effect here"), "{output}");
        assert!(!output.contains("unknown key"), "{output}");
    }
}

#[test]
fn the_keys_that_init_describes_are_exactly_those_listed() {
    let home = TempDir::new().unwrap();
    Process::run(otela(home.path()).args(["init", "--config-dir=~"]));
    let template = fs::read_to_string(home.path().join("cfg.yaml")).unwrap();
    let (_, body) = template.split_once("\n\n").unwrap();
    let keys = body
        .lines()
        .filter_map(|line| line.strip_prefix("# ")?.split_once(':'));
    let present = BTreeSet::from_iter(keys.map(|(key, _)| key.to_owned()));
    let [promises, _] = promises();
    let promised = promises.iter().map(|it| it.key.to_owned()).collect();
    assert_lists_agree("settings.txt", &promised, &present);
}
