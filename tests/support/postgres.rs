//! Debian's PostgreSQL, as a server of a test's own that ends with it.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sqlx::{AnyConnection, Connection, Executor, Row};
use tempfile::TempDir;

use super::{Process, Setup, free_port};

/// It needs escapes in a URL, and no log may have it in either form.
pub(crate) const DATABASE_PASSWORD: &str = "hush-hush@of/the#tests";
const NOBODY: u32 = 65_534;

pub(crate) struct Postgres {
    server: Option<Process>,
    port: u16,
    dir: TempDir,
}

fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("install Debian's postgresql");
    let programs = versions.map(|it| it.unwrap().path().join("bin").join(name));
    programs.filter(|it| it.exists()).max().unwrap()
}

/// The server refuses to run as root.
fn account() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

fn command(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(program(name));
    if let Some(id) = account() {
        command.uid(id).gid(id);
    }
    command.current_dir(dir).args(["-D", "data"]);
    command
}

impl Postgres {
    pub(crate) fn start() -> Self {
        Self::start_with(free_port(), |_| {})
    }

    /// It listens on loopback. `prepare` may add to the files of its data folder.
    pub(crate) fn start_with(port: u16, prepare: impl FnOnce(&Path)) -> Self {
        let dir = TempDir::new().unwrap();
        chown(&dir, account(), account()).unwrap();
        fs::write(dir.path().join("password"), DATABASE_PASSWORD).unwrap();
        let options = "--username=otela --pwfile=password --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync";
        Process::run(command("initdb", dir.path()).args(options.split(' ')));

        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\nfsync = off\n\
             shared_buffers = 16MB\ndynamic_shared_memory_type = mmap\nlc_messages = C\n"
        );
        let data = dir.path().join("data");
        fs::write(data.join("postgresql.conf"), settings).unwrap();
        prepare(&data);
        for file in fs::read_dir(data).unwrap() {
            chown(file.unwrap().path(), account(), account()).unwrap();
        }
        let mut database = Self {
            server: None,
            port,
            dir,
        };
        database.resume();
        database
    }

    pub(crate) fn url(&self) -> String {
        let password = DATABASE_PASSWORD
            .replace('@', "%40")
            .replace('/', "%2F")
            .replace('#', "%23");
        format!(
            "postgres://otela:{password}@127.0.0.1:{}/postgres",
            self.port
        )
    }

    /// The setting goes into the node's `cfg.yaml`, so that commands in its folder have it too.
    pub(crate) fn serving(&self, setup: Setup) -> Setup {
        setup.config(&format!("store.url: {}\n", self.url()))
    }

    /// Ends it as a crash would, but for its shared memory.
    pub(crate) fn stop(&mut self) {
        if let Some(mut server) = self
            .server
            .take()
            .and_then(|mut it| it.is_running().then_some(it))
        {
            server.signal(libc::SIGQUIT);
            server.wait();
        }
    }

    pub(crate) fn resume(&mut self) {
        let mut server = Process::spawn("postgres", &mut command("postgres", self.dir.path()));
        server.wait_for_log("ready to accept connections");
        self.server = Some(server);
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<i64> {
        sql(&self.url(), statements)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Runs statements on either kind of database, and returns the first column of their rows.
#[track_caller]
pub(crate) fn sql(url: &str, statements: &str) -> Vec<i64> {
    sqlx::any::install_default_drivers();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let rows = runtime.unwrap().block_on(async {
        let mut connection = AnyConnection::connect(url).await?;
        let rows = connection.fetch_all(statements).await?;
        connection.close().await.map(|()| rows)
    });
    rows.unwrap().iter().map(|row| row.get(0)).collect()
}
