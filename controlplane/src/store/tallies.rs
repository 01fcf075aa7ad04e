//! The tables through which heads hold a limit together, and know which of them run.
//!
//! Each run writes only its own rows, with absolute figures, so writing one again changes nothing.

use otela_common::tenants::{Period, Tally, TokenBudget};

use super::db::{Conn, args};
use super::error::Result;
use super::records::{Change, Record};
use super::time::{DAY, Grain, Time};
use super::usage;

/// A run that has been silent for longer has ended.
pub(super) const LEASE_SECONDS: i64 = 10;
/// Stands for whatever was spent before a budget was set. It is never live.
const BEFORE: &str = "before";

const REPLACE: &str = "ON CONFLICT (account, run) DO UPDATE SET round = excluded.round, \
    open_requests = excluded.open_requests, requests = excluded.requests, \
    window_start = excluded.window_start, spent = excluded.spent, reserved = excluded.reserved";

/// What a run says of itself.
#[derive(Clone, Copy)]
pub(super) struct Beat<'a> {
    pub(super) run: &'a str,
    pub(super) head: &'a str,
    pub(super) revision: i64,
    pub(super) round: i64,
    pub(super) is_live: bool,
}

/// A run as the others see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) round: i64,
    pub(super) is_live: bool,
}

/// `tallies` are those that have changed in this round. Call it in a transaction.
pub(super) async fn write(conn: &mut Conn<'_>, beat: Beat<'_>, tallies: &[Tally]) -> Result<()> {
    let signed = |count: u64| count.min(1 << 60) as i64;
    let rows = Vec::from_iter(tallies.iter().map(|it| {
        let [requests, window, spent, reserved] =
            [it.requests, it.window, it.spent, it.reserved].map(signed);
        args![
            &it.account,
            beat.run,
            beat.round,
            i64::from(it.open),
            requests,
            window,
            spent,
            reserved
        ]
    }));
    conn.insert("tallies", rows, REPLACE).await?;
    let seen = if beat.is_live { conn.now() } else { "0" };
    let sql = format!(
        "INSERT INTO runs VALUES ($1, $2, $3, $4, {seen}) ON CONFLICT (run) DO UPDATE \
         SET revision = excluded.revision, round = excluded.round, seen = excluded.seen"
    );
    conn.execute(&sql, args![beat.run, beat.head, beat.revision, beat.round])
        .await
        .map(drop)
}

/// Adds what a run that has ended could not write any more. Where it had written as much, nothing changes.
pub(super) async fn make_up(
    conn: &mut Conn<'_>,
    (run, head): (&str, &str),
    tallies: &[Tally],
) -> Result<()> {
    const RAISE: &str = "ON CONFLICT (account, run) DO UPDATE SET round = excluded.round, \
        window_start = excluded.window_start, spent = excluded.spent \
        WHERE (tallies.window_start, tallies.spent) < (excluded.window_start, excluded.spent)";
    let next = "INSERT INTO runs VALUES ($1, $2, 0, 1, 0) \
        ON CONFLICT (run) DO UPDATE SET round = runs.round + 1 RETURNING round";
    conn.begin().await?;
    let (round,): (i64,) = conn.row(next, args![run, head]).await?.unwrap_or((1,));
    let row = |it: &Tally| {
        args![
            &it.account,
            run,
            round,
            0,
            0,
            it.window as i64,
            it.spent as i64,
            0
        ]
    };
    conn.insert("tallies", tallies.iter().map(row).collect(), RAISE)
        .await?;
    conn.commit().await
}

/// Ends a head's other runs, which it would otherwise share its limits with for a lease.
pub(super) async fn take_over(conn: &mut Conn<'_>, head: &str, run: &str) -> Result<()> {
    let sql = "UPDATE runs SET seen = 0 WHERE head = $1 AND run <> $2 AND seen > 0";
    conn.execute(sql, args![head, run]).await.map(drop)
}

pub(super) async fn other_runs(conn: &mut Conn<'_>, own: &str) -> Result<Vec<(String, Run)>> {
    let sql = format!(
        "SELECT run, round, {} - seen FROM runs WHERE run <> $1",
        conn.now()
    );
    let rows: Vec<(String, i64, i64)> = conn.rows(&sql, args![own]).await?;
    let runs = rows.into_iter().map(|(run, round, silence)| {
        (
            run,
            Run {
                round,
                is_live: silence <= LEASE_SECONDS,
            },
        )
    });
    Ok(runs.collect())
}

/// Those that a run has written after that round.
pub(super) async fn read(conn: &mut Conn<'_>, run: &str, round: i64) -> Result<Vec<Tally>> {
    let sql = "SELECT account, open_requests, requests, window_start, spent, reserved \
        FROM tallies WHERE run = $1 AND round > $2";
    let rows: Vec<(String, i64, i64, i64, i64, i64)> = conn.rows(sql, args![run, round]).await?;
    let tallies = rows
        .into_iter()
        .map(|(account, open, requests, window, spent, reserved)| Tally {
            account,
            open: open as u32,
            requests: requests as u64,
            window: window as u64,
            spent: spent as u64,
            reserved: reserved as u64,
        });
    Ok(tallies.collect())
}

/// Whether a live head has yet to take up this revision.
pub(super) async fn is_awaited(conn: &mut Conn<'_>, revision: i64) -> Result<bool> {
    let sql = format!(
        "SELECT run FROM runs WHERE revision < $1 AND {} - seen <= {LEASE_SECONDS}",
        conn.now()
    );
    Ok(conn
        .row::<(String,)>(&sql, args![revision])
        .await?
        .is_some())
}

/// Forgets what runs that ended long ago have counted in windows that are over.
pub(super) async fn prune(conn: &mut Conn<'_>) -> Result<()> {
    let (now, is_old) = (Time::now().0, format!("{} - seen > {DAY}", conn.now()));
    let tallies = format!(
        "DELETE FROM tallies WHERE window_start <> $1 AND window_start < $2 \
         AND run IN (SELECT run FROM runs WHERE {is_old})"
    );
    conn.execute(&tallies, args![Grain::Month.floor(now), now - 2 * DAY])
        .await?;
    let runs = format!(
        "DELETE FROM runs WHERE {is_old} AND NOT EXISTS (SELECT 1 FROM tallies WHERE tallies.run = runs.run)"
    );
    conn.execute(&runs, args![]).await.map(drop)
}

/// Starts a new budget's window with the usage that is stored for it. Usage has no minutes.
pub(super) async fn seed(
    change: &mut Change<'_>,
    Record { kind, id, .. }: &Record,
    earlier: Option<TokenBudget>,
    budget: Option<TokenBudget>,
) -> Result<()> {
    let is_new = |per: &Period| earlier.is_none_or(|it| it.per != *per) && *per != Period::Minute;
    let Some(per) = budget.map(|it| it.per).filter(is_new) else {
        return Ok(());
    };
    let (account, window) = (
        format!("{kind}:{id}"),
        per.window(Time::now().0 as u64).start,
    );
    let used = usage::spent_since(&mut change.conn, kind, id, window as i64).await?;
    // Some of it was counted, if the same budget was lifted earlier in this window.
    let sql = "SELECT CAST(COALESCE(SUM(spent), 0) AS BIGINT) FROM tallies \
        WHERE account = $1 AND window_start = $2 AND run <> $3";
    let counted: Option<(i64,)> = change
        .conn
        .row(sql, args![&account, window as i64, BEFORE])
        .await?;
    let spent = (used - counted.unwrap_or_default().0).max(0) as u64;
    let round = change.revision();
    let beat = Beat {
        run: BEFORE,
        head: "",
        revision: 0,
        round,
        is_live: false,
    };
    change.has_tallies = true;
    write(
        &mut change.conn,
        beat,
        &[Tally {
            account,
            window,
            spent,
            ..Tally::default()
        }],
    )
    .await
}
