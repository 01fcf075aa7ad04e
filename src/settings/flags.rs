//! The flags that give settings, made from the table.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::keys;
use super::layer::Text;

/// OpenTela's flags that have no effect here, and whether each is a switch.
const UNUSED: &[(&str, bool)] = &[
    ("admin.bind", false),
    ("admin.enabled", true),
    ("admin.port", false),
    ("analytics.enabled", true),
    ("analytics.posthog_api_key", false),
    ("analytics.posthog_host", false),
    ("cleanslate", true),
    ("solana.mint", false),
    ("solana.rpc", false),
    ("solana.skip_verification", true),
];

/// The settings on a command line, in their order there. `ALL` is false for `--seed` and `--set` alone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flags<const ALL: bool>(pub(crate) Vec<Text>);

impl<const ALL: bool> Flags<ALL> {
    fn arguments() -> impl Iterator<Item = Arg> {
        let flag = |name: &'static str| {
            let argument = Arg::new(name).long(name).value_name("VALUE");
            argument.action(ArgAction::Append)
        };
        let rows = keys::rows().filter(|row| row.flag && (ALL || row.key == "seed"));
        let used = rows.map(move |row| {
            let help = match row.default {
                "" => row.help.to_owned(),
                default => format!("{} [default: {default}]", row.help),
            };
            let argument = flag(row.key).help(help).allow_negative_numbers(true);
            let is_engines = row.key.starts_with("service.") || row.key == "subprocess";
            let argument = argument.help_heading(is_engines.then_some("A worker's engine"));
            // OpenTela spells this one flag otherwise than its key.
            argument.visible_aliases((row.key == "ingest.url").then_some("ingest-url"))
        });
        let unused = UNUSED.iter().filter(|_| ALL).map(move |(name, switch)| {
            let hidden = flag(name).hide(true);
            match switch {
                true => hidden.num_args(0..=1).default_missing_value("true"),
                false => hidden,
            }
        });
        used.chain(unused)
    }
}

fn assignment(text: &str) -> Result<Text, &'static str> {
    let (key, text) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok(Text::new(key.trim(), text, "--set"))
}

/// As in OpenTela, its value is never split, and may be a whole command line.
fn label(text: &str) -> Result<Text, &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    let entry = serde_json::json!({ key.trim(): value });
    Ok(Text::new("labels", &entry.to_string(), "--label"))
}

impl<const ALL: bool> clap::Args for Flags<ALL> {
    fn augment_args(command: Command) -> Command {
        let set = Arg::new("set")
            .long("set")
            .value_name("KEY=VALUE")
            .action(ArgAction::Append)
            .value_parser(assignment)
            .help("Any key of cfg.yaml, such as routing.max_retries=1; repeatable");
        let label = Arg::new("label")
            .long("label")
            .value_name("KEY=VALUE")
            .action(ArgAction::Append)
            .value_parser(label)
            .help("One label, such as name=gpu-1, whose value may be any text; repeatable");
        command
            .args(Self::arguments())
            .args(ALL.then_some(label))
            .arg(set)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const ALL: bool> clap::FromArgMatches for Flags<ALL> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let positions = |name: &str| matches.indices_of(name).into_iter().flatten();
        let mut texts = Vec::new();
        for name in ["set"].into_iter().chain(ALL.then_some("label")) {
            let given = matches.get_many::<Text>(name).into_iter().flatten();
            texts.extend(positions(name).zip(given.cloned()));
        }
        for argument in Self::arguments() {
            let name = argument.get_id().as_str();
            let values = matches.get_many::<String>(name).into_iter().flatten();
            let values = values.map(|text| Text::new(name, text, &format!("--{name}")));
            texts.extend(positions(name).zip(values));
        }
        texts.sort_by_key(|(position, _)| *position);
        Ok(Self(texts.into_iter().map(|(_, text)| text).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
