//! `otela store`: a whole store to a file, and back.

use std::path::PathBuf;

use anyhow::Result;

use super::client::{self, Client, Missing};
use crate::files::expand_tilde;
use crate::home::Home;
use crate::target::Target;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write the keys, teams, models, routing, usage and audit to a SQLite file, while heads run
    Backup {
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Fill an empty store from a backup
    Restore {
        /// A backup, or the store.db of a head that has stopped
        file: PathBuf,
    },
}

pub(crate) fn run(home: &Home, command: Command) -> Result<()> {
    let missing = if matches!(command, Command::Restore { .. }) {
        Missing::Make
    } else {
        Missing::Refuse
    };
    client::run(home, &Target::default(), missing, async |client| {
        let Client::Store(store) = client else {
            unreachable!("no head was named")
        };
        match command {
            Command::Backup { file } => {
                store.back_up(&expand_tilde(file.clone())).await?;
                eprintln!("Wrote the store to {}", file.display());
            }
            Command::Restore { file } => {
                store.restore(&expand_tilde(file.clone())).await?;
                eprintln!("Filled the store from {}", file.display());
            }
        }
        Ok(())
    })
}
