//! `otela keys`: the API keys of a node's clients.
//!
//! A key that the file of keys can hold is written there unless heads share a store, since that file
//! also serves nodes without one, and is copied between heads. A head takes it into its store.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use otela_common::scalars;
use otela_common::tenants::KEY_PREFIX;
use otela_controlplane::store::{BY_DIGEST, KeyTerms, Time};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::{self, Client, Missing};
use super::limits::{self, Changes, Limits, trimmed};
use super::print;
use crate::home::Home;
use crate::http::path;
use crate::security::key_file::{self, KeyFile};
use crate::target::Target;
use crate::{files, runtime, store};

const NO_SUCH_KEY: &str = "there is no such key; `otela keys list` shows their names and IDs";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use only this file of keys, and no store [default: security.api_keys_file, or api-keys.json in the config folder]
    #[arg(long, global = true, conflicts_with_all = ["url", "port", "admin_token_file", "ca_file"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, which is the only time that it is shown
    Create {
        /// A name for the key, such as its user's
        #[arg(long, value_parser = trimmed)]
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print the keys' names and limits
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
        /// Only the keys of this team
        #[arg(long)]
        team: Option<String>,
    },
    /// Print a key's team and limits as JSON
    Show {
        /// The key's name or ID, or the key itself
        key: String,
    },
    /// Change a key's name, team or limits
    Update {
        /// The key's name or ID, or the key itself
        key: String,
        #[command(flatten)]
        update: Changes<Terms>,
    },
    /// Give a key a new secret and print it; its ID, limits and usage stay
    Rotate {
        /// The key's name or ID, or the key itself
        key: String,
        /// How long the old secret goes on working, such as 24h or 0s
        #[arg(long, value_name = "TIME")]
        overlap: String,
    },
    /// Refuse a key from now on, and end its open requests
    Revoke {
        /// The key's name or ID, or the key itself
        key: String,
    },
}

#[derive(clap::Args, Serialize)]
struct Terms {
    /// The key's team, whose limits also apply to the key
    #[arg(long)]
    team: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    limits: Limits,
    /// When the key stops working: a date in UTC, a time with its zone, or a time from now such as 90d
    #[arg(long, value_name = "TIME", value_parser = end)]
    expires_at: Option<Time>,
    /// The wallet that workers' access control sees for this key
    #[arg(long, value_name = "PUBLIC_KEY")]
    wallet: Option<String>,
}

fn end(text: &str) -> Result<Time, String> {
    let from_now = scalars::period(text).map(|time| Time::from(SystemTime::now() + time));
    from_now.or_else(|_| {
        text.parse()
            .map_err(|remedy| format!("{remedy}, or a time from now such as 90d"))
    })
}

impl Action {
    /// Whether the file of keys can do it alone.
    fn fits_a_file(&self) -> bool {
        match self {
            Self::Create { terms, .. } => {
                let Limits {
                    token_budget,
                    priority,
                    ..
                } = terms.limits;
                terms.team.is_none()
                    && terms.expires_at.is_none()
                    && token_budget.is_none()
                    && priority.is_none()
            }
            Self::List { team, .. } => team.is_none(),
            Self::Revoke { .. } => true,
            Self::Show { .. } | Self::Update { .. } | Self::Rotate { .. } => false,
        }
    }
}

/// Where a command finds keys. It has at least one of the two.
struct Places {
    file: Option<PathBuf>,
    client: Option<Client>,
    /// New keys go to the store, even those that fit the file.
    is_shared: bool,
}

pub(crate) fn run(home: &Home, args: Args) -> Result<()> {
    runtime::block_on(async {
        let places = Places::open(home, &args).await?;
        let outcome = places.perform(args.action).await;
        if let Some(client) = places.client {
            client.close().await;
        }
        outcome
    })
}

impl Places {
    async fn open(home: &Home, args: &Args) -> Result<Self> {
        if let Some(file) = &args.file {
            ensure!(
                args.action.fits_a_file(),
                "that needs a store, so leave out --file"
            );
            return Ok(Self {
                file: Some(files::expand_tilde(file)),
                client: None,
                is_shared: false,
            });
        }
        if args.target.is_given() {
            let client = Client::open(home, &args.target, Missing::Refuse).await?;
            return Ok(Self {
                file: None,
                client: Some(client),
                is_shared: true,
            });
        }
        let settings = home.load(Vec::new())?.settings;
        let (file, location) = (
            key_file::path(&settings, home)?,
            store::location(&settings, home),
        );
        let mut client = None;
        if location.exists() || location.has_copy() || !args.action.fits_a_file() {
            // A folder with neither is not a head's, and gets no store for a look at a key.
            let is_new = matches!(args.action, Action::Create { .. }) || file.exists();
            let missing = if is_new {
                Missing::Make
            } else {
                Missing::Refuse
            };
            client = Some(Client::open(home, &args.target, missing).await?);
        }
        if let (Some(Client::Store(store)), None) = (&client, &location.url) {
            // Else an older version could be taken in after a newer one.
            let _turn = key_file::hold(&file);
            let read = KeyFile::read(&file)?;
            if !read.as_ref().is_some_and(|it| it.is_blank) {
                store.import(KeyFile::for_store(read, &file)?).await?;
            }
        }
        Ok(Self {
            file: Some(file),
            client,
            is_shared: location.url.is_some(),
        })
    }

    async fn perform(&self, action: Action) -> Result<()> {
        let fits_a_file = action.fits_a_file();
        match action {
            Action::Create { name, terms } => {
                let fields = limits::fields(&terms, Some(&name), &[])?;
                match self
                    .file
                    .as_ref()
                    .filter(|_| fits_a_file && !self.is_shared)
                {
                    Some(file) => self.create_in(file, serde_json::from_value(fields)?).await,
                    None => show_once(
                        self.client()?
                            .call(Method::POST, "admin/keys", Some(fields))
                            .await?,
                    ),
                }
            }
            Action::List { json, team } => {
                let keys = self.list(team.as_deref()).await?;
                print::list(keys, json, ["id", "name", "created", "limits"], row)
            }
            Action::Show { key } => self.client()?.show(Method::GET, &path_of(&key), None).await,
            Action::Update { key, update } => {
                let fields = Some(update.fields()?);
                let reply: Value =
                    (self.client()?.call(Method::PATCH, &path_of(&key), fields)).await?;
                self.warn_if_in_file(&Key::deserialize(&reply)?, "keep its old terms");
                print::json(&reply)
            }
            Action::Rotate { key, overlap } => {
                let (path, body) = (path_of(&key) + "/rotate", Some(json!({"overlap": overlap})));
                let reply = self.client()?.call(Method::POST, &path, body).await?;
                self.warn_if_in_file(&reply, "still take the old secret, and not the new one");
                show_once(reply)
            }
            Action::Revoke { key } => {
                let was_live = self.client.is_some() || self.file_has_live(&key).is_some();
                let name = self.revoke(&key).await?;
                if !was_live {
                    eprintln!(
                        "The file of keys had revoked it already, and no store was asked. For a key in a head's store, give that head's --config."
                    );
                }
                print::bytes(
                    format!("Revoked {}\n", otela_common::terminal::harmless(&name)).as_bytes(),
                )
            }
        }
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_ref().context("that needs a store")
    }

    /// The file, if it has such a key that is not revoked.
    fn file_has_live(&self, which: &str) -> Option<&PathBuf> {
        let file = self.file.as_ref()?;
        let keys = KeyFile::read(file).ok()??.keys;
        (keys.iter().any(|it| it.is_live() && it.is_named(which))).then_some(file)
    }

    fn warn_if_in_file(&self, key: &Key, consequence: &str) {
        if let Some(file) = self.file_has_live(&key.id) {
            eprintln!(
                "Only the store has changed. Nodes that read only {} {consequence}.",
                file.display()
            );
        }
    }

    /// The store's answer about one key, or `None` if it does not know it.
    async fn ask(&self, method: Method, which: &str) -> Result<Option<Key>> {
        let Some(client) = &self.client else {
            return Ok(None);
        };
        match client.send(method, &path_of(which), None).await? {
            reply if reply.status() == StatusCode::NOT_FOUND && self.file.is_some() => Ok(None),
            reply => client::json(reply).await.map(Some),
        }
    }

    async fn create_in(&self, file: &std::path::Path, terms: KeyTerms) -> Result<()> {
        terms.check()?;
        if self
            .ask(Method::GET, &terms.name)
            .await?
            .is_some_and(|key| key.revoked_at.is_none())
        {
            bail!(key_file::taken(&terms.name));
        }
        let key = KeyFile::change(file, |keys| keys.add(terms))?;
        print::bytes(format!("{key}\n").as_bytes())?;
        eprintln!(
            "The key is not shown again. {} holds its digest.",
            file.display()
        );
        Ok(())
    }

    /// In the shape of the file's entries, whose names for the two times scripts know.
    async fn list(&self, team: Option<&str>) -> Result<Vec<Value>> {
        let mut keys = match (&self.client, &self.file) {
            (Some(client), _) => {
                client
                    .list("keys", "keys", &[("team", team)], usize::MAX)
                    .await?
            }
            (None, Some(file)) => {
                let read = KeyFile::read(file)?.with_context(|| key_file::missing(file))?;
                Vec::from_iter(read.keys.iter().map(|entry| json!(entry)))
            }
            (None, None) => Vec::new(),
        };
        for fields in keys.iter_mut().filter_map(Value::as_object_mut) {
            fields.remove("sha256");
            for name in ["created", "revoked"] {
                let time = fields.remove(&format!("{name}_at"));
                fields.extend(time.map(|time| (name.to_owned(), time)));
            }
        }
        keys.sort_by(|a, b| a["created"].as_str().cmp(&b["created"].as_str()));
        Ok(keys)
    }

    /// In the store and in the file, either of which may lack the key. Returns its name.
    async fn revoke(&self, which: &str) -> Result<String> {
        let in_store = self.ask(Method::DELETE, which).await;
        // The file has it by its ID, even if it has been renamed or rotated since.
        let stored = in_store.as_ref().ok().and_then(Option::as_ref);
        let (id, name) = stored.map(|key| (&key.id, key.name.clone())).unzip();
        let in_file = match &self.file {
            Some(file) if self.client.is_none() && !file.exists() => bail!(key_file::missing(file)),
            Some(file) => KeyFile::revoke(file, |entry| {
                Some(&entry.id) == id
                    || (name.as_deref().is_none_or(|it| it == which) && entry.is_named(which))
            }),
            None => Ok(None),
        };
        match (in_store, in_file, name) {
            (Err(cause), Ok(Some(_)), _) => {
                Err(cause.context("revoked in the file of keys, but not yet on every head"))
            }
            (Err(cause), ..) | (_, Err(cause), None) => Err(cause),
            (_, Err(cause), Some(name)) => {
                eprintln!(
                    "The store has revoked it, but nodes that read only the file still take it: {cause:#}"
                );
                Ok(name)
            }
            (_, Ok(in_file), name) => name.or(in_file).ok_or_else(|| anyhow!(NO_SUCH_KEY)),
        }
    }
}

/// A key itself is named by its digest, so that it stands in no URL.
fn path_of(which: &str) -> String {
    let name = match which.trim().starts_with(KEY_PREFIX) {
        true => BY_DIGEST.to_owned() + &key_file::digest(which.trim()),
        false => which.to_owned(),
    };
    path(&["admin", "keys", &name], &[])
}

/// What these commands need of a key. A later release may have terms that this one cannot read, and
/// a key that has been made must be shown all the same.
#[derive(Deserialize)]
struct Key {
    id: String,
    name: String,
    key: Option<String>,
    revoked_at: Option<Time>,
}

fn show_once(Key { id, key, .. }: Key) -> Result<()> {
    print::bytes((key.context("the answer has no key")? + "\n").as_bytes())?;
    eprintln!("The key is not shown again. The store holds its digest, under the ID {id}.");
    Ok(())
}

/// An entry of [`Places::list`]. A file's times may be any text.
#[derive(Deserialize)]
struct Listed {
    id: String,
    created: String,
    revoked: Option<String>,
    #[serde(flatten)]
    terms: KeyTerms,
}

fn row(key: Listed) -> [String; 4] {
    let name = key.terms.name.clone();
    let limits = match key.revoked {
        None => limits::in_words(key.terms, None),
        Some(time) => format!("revoked {time}"),
    };
    [key.id, name, key.created, limits]
}
