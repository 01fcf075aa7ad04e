//! `heads watch`: checks each head, and replaces one that stays down.

mod command;
mod failover;
mod file;
mod settings;

pub(crate) use file::Heads;
pub use settings::PeerIdOfSeed;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use self::file::Head;
use crate::error::{Error, Result};
use crate::head::{HEAD_URL, HeadUrl};
use crate::output::{Trouble, event, warn};
use crate::parallel;
use crate::state::StateFile;
use crate::yaml::Document;
use failover::{Failover, Places, Step};

/// Clients have no head while its successor starts, so that one is checked more often.
const SUCCESSOR_INTERVAL: Duration = Duration::from_millis(500);

type Stored = BTreeMap<String, Places>;

pub(crate) fn watch(file: &Path, peer_id_of: PeerIdOfSeed) -> Result<()> {
    let document = Document::open(file)?;
    let heads = Heads::read(&document)?;
    document.take_warnings().iter().for_each(warn);
    let state = StateFile::named(&format!("heads-{}", heads.name));
    let taken = || {
        Error::Usage(format!(
            "another otela-fleet already watches {}",
            file.display()
        ))
    };
    let _claim = state.try_claim()?.ok_or_else(taken)?;
    let stored: Stored = state.load()?.unwrap_or_default();
    let guard = |index: usize| {
        let head = &heads.heads[index];
        let failover = Failover::new(&head.url, stored.get(&head.name).cloned(), heads.timing);
        Ok(Guard {
            variables: settings::check(head, &failover.places.current, peer_id_of)?,
            failover,
            heads: &heads,
            head,
            state: &state,
            stored: None,
            drain_trouble: Trouble::default(),
        })
    };
    let guards = parallel::map(0..heads.heads.len(), guard).into_iter();
    parallel::map(guards.collect::<Result<Vec<_>>>()?, Guard::run);
    Ok(())
}

/// Looks after one head.
struct Guard<'a> {
    heads: &'a Heads,
    head: &'a Head,
    /// As they were last read.
    variables: settings::Variables,
    failover: Failover,
    state: &'a StateFile,
    stored: Option<Places>,
    drain_trouble: Trouble,
}

impl Guard<'_> {
    fn run(mut self) {
        let (name, interval) = (&self.head.name, self.heads.timing.interval);
        let mut shown = None;
        loop {
            let url = self.failover.url_to_check().clone();
            let check = url.check_ready();
            let news = Some((url.clone(), check.is_ok()));
            match &check {
                _ if std::mem::replace(&mut shown, news.clone()) == news => {}
                Ok(()) => event(name, format!("ready at {url}")),
                Err(error) => event(name, format!("not ready: {error}")),
            }
            match self.failover.handle_check(Instant::now(), check.is_ok()) {
                Step::Wait => {}
                Step::Launch => self.launch(),
                Step::Repoint => self.repoint(&url),
                Step::DrainRetired => self.drain_retired(),
            }
            self.store();
            std::thread::sleep(match self.failover.places.successor {
                Some(_) => interval.min(SUCCESSOR_INTERVAL),
                None => interval,
            });
        }
    }

    fn store(&mut self) {
        let places = &self.failover.places;
        if self.stored.replace(places.clone()).as_ref() != Some(places) {
            let name = self.head.name.clone();
            let store = |all: &mut Stored| drop(all.insert(name, places.clone()));
            self.state.update(store).unwrap_or_else(warn);
        }
    }

    fn launch(&mut self) {
        let (name, old) = (&self.head.name, self.failover.places.current.clone());
        if old.check_ready().is_ok() {
            return self.failover.handle_recovered();
        }
        event(name, "it stays down; running `launch`");
        match settings::variables(self.head) {
            Ok(variables) => self.variables = variables,
            Err(error) => event(
                name,
                format!("using the secrets that were read last: {error}"),
            ),
        }
        let url = self
            .command("launch", &self.head.launch, self.variables.clone())
            .map(|output| {
                let named = output.lines().rev().find_map(HEAD_URL.parse);
                named.unwrap_or(old)
            });
        if let Some(url) = &url {
            event(name, format!("launched; waiting for {url}"));
        }
        self.failover.handle_launched(Instant::now(), url);
    }

    fn repoint(&mut self, new: &HeadUrl) {
        let (host, port) = new.host_and_port().unwrap_or_default();
        let variables = vec![
            ("OTELA_NEW_URL", new.to_string()),
            ("OTELA_NEW_HOST", host),
            ("OTELA_NEW_PORT", port.to_string()),
        ];
        let script = self.head.repoint.as_ref();
        let succeeded =
            script.is_none_or(|script| self.command("repoint", script, variables).is_some());
        self.failover.handle_repointed(Instant::now(), succeeded);
        self.store();
        if succeeded {
            event(&self.head.name, format!("replaced by {new}"));
        }
    }

    fn command(
        &self,
        key: &str,
        script: &str,
        mut variables: Vec<(&str, String)>,
    ) -> Option<String> {
        let (name, timeout) = (&self.head.name, self.heads.timing.launch_timeout);
        variables.push(("OTELA_HEAD_NAME", name.clone()));
        variables.push(("OTELA_OLD_URL", self.failover.places.current.to_string()));
        let output = command::run(script, &self.heads.folder, &variables, timeout);
        let report = |cause| {
            event(
                name,
                format!("`{key}` failed, and will be tried again: {cause}"),
            )
        };
        output.map_err(report).ok()
    }

    fn drain_retired(&mut self) {
        let mut trouble = None;
        for old in std::mem::take(&mut self.failover.places.retired) {
            match self.drain(&old) {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => trouble = Some(format!("cannot drain the old head: {error}")),
            }
            self.failover.places.retired.push(old);
        }
        self.drain_trouble.report(&self.head.name, trouble);
    }

    /// Returns whether that place needs no further attention.
    fn drain(&self, old: &HeadUrl) -> Result<bool> {
        let current = &self.failover.places.current;
        let Ok(id) = old.peer_id() else {
            return Ok(false);
        };
        // The address may have passed to the successor, or to a node that is none of our business.
        if old.is_same_server(current) {
            return Ok(true);
        }
        if id != current.peer_id()? {
            let note = format!("leaving {old} alone: its peer ID is not that of {current}");
            event(&self.head.name, note);
            return Ok(true);
        }
        old.drain(&self.head.token())?;
        event(&self.head.name, format!("drained the old head at {old}"));
        Ok(true)
    }
}
