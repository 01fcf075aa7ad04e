//! The times that a head promises. Its clock moves only when a test moves it, and the disk may then
//! take as long as it likes, so these fail if a loop pauses too long or waits for another.

use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Instant;

use otela_common::tenants::{Counts, UsageRecord};
use tempfile::TempDir;
use tokio::task::{spawn_blocking, yield_now};

use super::*;
use crate::store::db::args;
use crate::store::{FileKey, KeyTerms, Location, Store, Time};

/// The rest of each promise is left for the data plane's handover, and for the disk.
const OF_A_SECOND: Duration = Duration::from_millis(750);
const OF_TWO_SECONDS: Duration = Duration::from_millis(1500);

async fn start(url: Option<String>, folder: &TempDir) -> Arc<Head> {
    let location = Location {
        url: url.map(|it| it.parse().unwrap()),
        folder: Some(folder.path().to_owned()),
    };
    let store = Store::for_head(
        &location,
        PeerId::random(),
        Tenants::default(),
        FileKeys::default(),
    );
    store.await.unwrap().head.unwrap()
}

/// Runs the head until `test` ends, and then drops its work where it stands, as a kill does.
async fn run_with_a_still_clock(head: &Head, test: impl Future<Output = ()>) {
    // A paused clock jumps ahead by itself, unless a blocking task is open.
    let (_open, closed) = mpsc::channel::<()>();
    spawn_blocking(move || closed.recv());
    tokio::time::pause();
    tokio::select! {
        biased;
        () = head.run() => {}
        () = test => {}
    }
}

async fn expect_after(time: Duration, what: &str, is_done: impl Fn() -> bool) {
    tokio::time::advance(time).await;
    let give_up = Instant::now() + Duration::from_secs(60);
    while !is_done() {
        assert!(Instant::now() < give_up, "not within {time:?}: {what}");
        std::thread::sleep(Duration::from_millis(2));
        yield_now().await;
    }
}

async fn expect_usage_in(file: &str, url: Option<String>) {
    let folder = TempDir::new().unwrap();
    let head = start(url, &folder).await;
    let test = async {
        for count in 1..=3 {
            head.tenants.record(vec![UsageRecord {
                at: 0,
                key: "a".to_owned(),
                team: None,
                model: "m".to_owned(),
                worker: None,
                tokens: Counts {
                    requests: 1,
                    ..Counts::default()
                },
            }]);
            expect_after(OF_A_SECOND, "usage is written", || {
                head.kept.load(Relaxed) == count
            })
            .await;
        }
    };
    run_with_a_still_clock(&head, test).await;
    tokio::time::resume();
    let left = Db::new(&Db::url_of(&folder.path().join(file)).unwrap(), 1).unwrap();
    let sql = "SELECT requests FROM usage WHERE grain = 'hour' AND by_worker = 1";
    let rows = left
        .connect()
        .await
        .unwrap()
        .rows::<(i64,)>(sql, args![])
        .await;
    assert_eq!(rows.unwrap(), [(3,)]);
}

#[tokio::test]
async fn a_killed_head_loses_at_most_a_second_of_usage() {
    expect_usage_in("store.db", None).await;
}

#[tokio::test]
async fn a_killed_head_loses_no_more_while_its_database_is_silent() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://otela@{}/otela", server.local_addr().unwrap());
    // It hangs up on the head that starts, and never answers again.
    let first = server.try_clone().unwrap();
    std::thread::spawn(move || drop(first.accept()));
    expect_usage_in("store-copy.db", Some(url)).await;
}

#[tokio::test]
async fn a_change_by_another_is_in_force_within_two_seconds() {
    let folder = TempDir::new().unwrap();
    let head = start(None, &folder).await;
    let file = FileKeys {
        path: String::new(),
        digest: "1".to_owned(),
        keys: vec![FileKey {
            id: "a".to_owned(),
            sha256: "a".repeat(64),
            terms: KeyTerms::default(),
            created_at: Time(0),
            revoked_at: None,
        }],
    };
    let test = async {
        import::import(head.database.writer().await.unwrap(), &file)
            .await
            .unwrap();
        expect_after(OF_TWO_SECONDS, "it has the key", || {
            head.tenants.key_count() == 1
        })
        .await;
    };
    run_with_a_still_clock(&head, test).await;
}
