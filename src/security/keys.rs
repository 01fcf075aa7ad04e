//! `otela keys`: the API keys of a node's clients.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use data_encoding::HEXLOWER;
use otela_common::tenants::KEY_PREFIX;
use sha2::{Digest, Sha256};

use super::key_file::{Entry, KeyFile, missing};
use super::random_key;
use crate::files;
use crate::home::Home;

const MAX_NAME_CHARS: usize = 128;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file of keys [default: security.api_keys_file, or api-keys.json in the config folder]
    #[arg(long, global = true)]
    file: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, which is the only time that it is shown
    Create(NewKey),
    /// Print the keys' names and limits
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Refuse a key from now on
    Revoke {
        /// Its name or its ID, or the key itself
        key: String,
    },
}

#[derive(clap::Args)]
struct NewKey {
    /// A name for the key, such as its user's
    #[arg(long)]
    name: String,
    /// A model that it may use; repeatable [default: all]
    #[arg(
        long = "model",
        alias = "models",
        value_name = "MODEL",
        value_delimiter = ','
    )]
    models: Vec<String>,
    /// The requests a second that it may send to each head
    #[arg(long)]
    rate: Option<f64>,
    /// How many of those may come at once [default: a second's worth]
    #[arg(long, requires = "rate")]
    burst: Option<NonZeroU32>,
    /// The requests that it may have open on each head
    #[arg(long)]
    concurrency: Option<NonZeroU32>,
    /// The wallet that workers' access control sees for it
    #[arg(long, value_name = "PUBLIC_KEY")]
    wallet: Option<String>,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    let path = match args.file {
        Some(file) => files::expand_tilde(file),
        None => match home.load(Vec::new())?.settings.api_keys_file {
            Some(file) => files::expand_tilde(file),
            None => home.api_keys_file()?,
        },
    };
    let (name, mut out) = (path.display(), io::stdout());
    match args.action {
        Action::Create(wanted) => {
            let key = KeyFile::change(&path, |file| create(file, wanted))?;
            writeln!(out, "{key}")?;
            eprintln!("The key is not shown again. {name} holds its digest.");
        }
        Action::List { json } => {
            let file = KeyFile::read(&path)?.with_context(|| missing(&path))?;
            let text = match json {
                true => as_json(&file)?,
                false => as_table(&file),
            };
            out.write_all(text.as_bytes())?;
        }
        Action::Revoke { key } => {
            ensure!(path.exists(), missing(&path));
            let name = KeyFile::change(&path, |file| revoke(file, &key))?;
            writeln!(out, "Revoked {name}")?;
        }
    }
    Ok(())
}

fn create(file: &mut KeyFile, wanted: NewKey) -> Result<String> {
    let name = wanted.name.trim().to_owned();
    let is_plain =
        (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control);
    ensure!(
        is_plain,
        "a name is one line of up to {MAX_NAME_CHARS} characters"
    );
    let models = Vec::from_iter(wanted.models.iter().map(|model| model.trim().to_owned()));
    let holds_key = models
        .iter()
        .chain([&name])
        .any(|text| text.contains(KEY_PREFIX));
    ensure!(!holds_key, "a name or a model cannot hold {KEY_PREFIX}");
    let is_taken = |entry: &Entry| entry.revoked.is_none() && entry.name == name;
    ensure!(
        !file.keys.iter().any(is_taken),
        "a key is named {name:?} already; revoke it, or choose another name"
    );
    let key = format!("{KEY_PREFIX}{}", bs58::encode(random_key()?).into_string());
    file.keys.push(Entry {
        id: HEXLOWER.encode(&random_key()?[..8]),
        name,
        sha256: digest(&key),
        created: now(),
        revoked: None,
        models,
        rate: wanted.rate,
        burst: wanted.burst,
        concurrency: wanted.concurrency,
        wallet: wanted.wallet,
    });
    Ok(key)
}

/// Repeatable. The error does not repeat `which`, since that may be a key.
fn revoke(file: &mut KeyFile, which: &str) -> Result<String> {
    let sha256 = digest(which.trim());
    let matches =
        |entry: &&mut Entry| entry.name == which || entry.id == which || entry.sha256 == sha256;
    let mut name = None;
    for entry in file.keys.iter_mut().filter(matches) {
        entry.revoked.get_or_insert_with(now);
        name = Some(entry.name.clone());
    }
    name.context("there is no such key; `otela keys list` shows their names and IDs")
}

fn as_json(file: &KeyFile) -> Result<String> {
    let mut keys = serde_json::to_value(&file.keys)?;
    for key in keys.as_array_mut().into_iter().flatten() {
        key.as_object_mut().map(|fields| fields.remove("sha256"));
    }
    Ok(format!("{keys:#}\n"))
}

fn as_table(file: &KeyFile) -> String {
    let row = |cells: [&str; 4]| cells.map(String::from).to_vec();
    let mut rows = vec![row(["ID", "NAME", "CREATED", "LIMITS"])];
    for key in &file.keys {
        rows.push(row([&key.id, &key.name, &key.created, &limits(key)]));
    }
    otela_common::terminal::table(&rows, |_| false).join("\n") + "\n"
}

fn limits(key: &Entry) -> String {
    if let Some(time) = &key.revoked {
        return format!("revoked {time}");
    }
    let limits = [
        (!key.models.is_empty()).then(|| format!("models {}", key.models.join(", "))),
        key.rate.map(|rate| format!("{rate} a second")),
        key.burst.map(|burst| format!("burst {burst}")),
        key.concurrency.map(|most| format!("{most} at once")),
        key.wallet.as_ref().map(|wallet| format!("wallet {wallet}")),
    ];
    match Vec::from_iter(limits.into_iter().flatten()).join("; ") {
        limits if limits.is_empty() => "none".to_owned(),
        limits => limits,
    }
}

fn digest(key: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(key))
}

fn now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}
