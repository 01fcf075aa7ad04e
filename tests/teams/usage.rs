//! The reports of usage, for the admin and for a key's holder.

use serde_json::json;

use super::{Database, answer, assert_answers};
use crate::support::{Node, Postgres, Request, Setup, assert_has, column, status};

on_both!(
    usage_is_summed_by_each_of_its_fields_and_starts_a_new_budget,
    a_range_counts_exactly_its_hours,
);

fn usage_is_summed_by_each_of_its_fields_and_starts_a_new_budget(database: &mut Database) {
    let mut head = database.head().start();
    let workers = [("m", "site=north"), ("n", "cluster==1+1")].map(|(model, label)| {
        let worker = head.add_worker_with(model, |setup| setup.flag("labels", label));
        worker.engine.script(answer);
        worker
    });
    head.admin(
        "POST /v1/admin/teams",
        json!({"name": "red", "concurrency": 5}),
    );
    let member = head.new_key(json!({"name": "007", "team": "red"}));
    let single = head.new_key(json!({"name": "Zoë, \"Z\""}));
    for (key, model) in [
        (&member, "m"),
        (&member, "m"),
        (&member, "n"),
        (&single, "n"),
    ] {
        assert_eq!(status(&head, Request::chat(model), &key.secret), 200);
    }
    assert_answers(&head.wait_for_usage("007", 3), 3);
    assert_answers(&head.wait_for_usage("Zoë, \"Z\"", 1), 1);
    assert_answers(&head.usage("")[0], 4);
    for (field, names, requests) in [
        ("team", ["", "red"], [1, 3]),
        ("model", ["m", "n"], [2, 2]),
        ("site", ["=1+1", "north"], [2, 2]),
    ] {
        let rows = head.usage(field).into();
        assert_eq!(
            [column(&rows, field), column(&rows, "requests")],
            [json!(names), json!(requests)]
        );
    }
    assert_eq!(
        column(&head.usage("model&group_by=worker").into(), "worker"),
        json!([workers[0].id, workers[1].id])
    );
    assert_eq!(
        column(&head.usage("model&team=red").into(), "requests"),
        json!([2, 1])
    );

    let csv = head.read("/v1/admin/usage?group_by=key,site&format=csv");
    assert_eq!(csv.header("content-type"), Some("text/csv; charset=utf-8"));
    let titles =
        "key,key_id,site,requests,estimated_requests,prompt_tokens,cached_tokens,completion_tokens";
    assert!(
        csv.text().starts_with(&format!("\u{FEFF}{titles}\n'007,")),
        "{}",
        csv.text()
    );
    assert_has(&csv.text(), ",'=1+1,1,0,30,10,70\n'007,");
    assert_has(&csv.text(), ",north,2,0,60,20,140\n\"Zoë, \"\"Z\"\"\",");

    let budget = json!({"tokens": 1000, "per": "month"});
    head.admin("PATCH /v1/admin/keys/007", json!({"token_budget": budget}));
    let ask = Request::get("/v1/usage").header("x-api-key", &member.secret);
    let own = head.send(&ask).expect(200).json();
    assert_answers(&own, 3);
    assert_eq!(
        json!([
            own["key"],
            own["team"],
            own["rows"][1]["model"],
            own["team_limits"]["concurrency"]
        ]),
        json!(["007", "red", "n", 5])
    );
    // Its month may have ended since the first request.
    let month = &head.read("/v1/admin/audit").json()["entries"][0]["time"]
        .as_str()
        .unwrap()[..7]
        .to_owned();
    let left = |head: &Node| {
        let rows = head.usage(&format!("&key=007&from={month}-01"));
        1000 - rows[0]["requests"].as_u64().unwrap() * 100
    };
    assert_eq!(own["limits"]["remaining_tokens"], left(&head));
    for token in ["sk-otela-guess", &head.admin_token] {
        assert_eq!(status(&head, Request::get("/v1/usage"), token), 401);
    }
    head.get("/v1/usage").refusal(401);

    // A head that is stopped loses nothing.
    assert_eq!(status(&head, Request::chat("m"), &member.secret), 200);
    head.process.terminate();
    assert!(head.process.wait().success());
    let head = database.head().start_in(head.dir);
    assert_answers(&head.usage("key")[0], 4);
    let own = head.send(&ask).expect(200).json();
    assert_eq!(own["limits"]["remaining_tokens"], left(&head));
}

/// One request in each of 1,500 hours, from the 20th of January 2024, as heads write them.
fn a_range_counts_exactly_its_hours(database: &mut Database) {
    const FIRST: i64 = 1_705_708_800;
    let head = database.head().start();
    let month = "CASE WHEN hour < 1706745600 THEN 1704067200 WHEN hour < 1709251200 THEN 1706745600 ELSE 1709251200 END";
    for (grain, start) in [
        ("hour", "hour"),
        ("day", "hour - hour % 86400"),
        ("month", month),
    ] {
        database.sql(&head, &format!(
            "WITH RECURSIVE hours(hour) AS (SELECT {FIRST} UNION ALL SELECT hour + 3600 FROM hours WHERE hour < {FIRST} + 1499 * 3600)
             INSERT INTO usage SELECT '{grain}', 0, {start}, 'k', '', 'm', '', '', COUNT(*), 0, SUM(hour), 0, 0 FROM hours GROUP BY 3"
        ));
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        let from = FIRST + random.i64(-50_000..1500 * 3600);
        let to = from + random.i64(1..1600 * 3600);
        let hours = (0..1500)
            .map(|number| FIRST + number * 3600)
            .filter(|hour| hour + 3600 > from && *hour < to);
        let expected = hours.sum::<i64>();
        for group_by in ["key", "day"] {
            let rows = head.usage(&format!("{group_by}&from={from}&to={to}"));
            let sum: i64 = rows
                .iter()
                .map(|row| row["prompt_tokens"].as_i64().unwrap())
                .sum();
            assert_eq!(sum, expected, "{group_by} from {from} to {to}");
        }
    }
    let rows = head
        .usage("day&from=2024-02-28T20:00:00Z&to=2024-03-01")
        .into();
    assert_eq!(
        [column(&rows, "day"), column(&rows, "requests")],
        [json!(["2024-02-28", "2024-02-29"]), json!([4, 24])]
    );
    assert_eq!(
        head.usage("hour&to=2024-01-20T01:00:00Z")[0]["hour"],
        "2024-01-20T00:00:00Z"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_of_usage_leaves_no_statement_prepared_since_each_length_would_have_its_own() {
    let server = Postgres::start();
    let (head, [worker]) = server.serving(Setup::head()).with_workers();
    worker.engine.script(answer);
    let key = head.new_key(json!({"name": "app"}));
    // Only the head's own connection can see what it has prepared.
    server.sql(
        "CREATE TABLE seen (statement TEXT);
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen SELECT statement FROM pg_prepared_statements; RETURN NULL;
         END $$;
         CREATE TRIGGER look AFTER INSERT ON usage EXECUTE FUNCTION look()",
    );
    head.send(&Request::chat("m").bearer(&key.secret))
        .expect(200);
    head.wait_for_usage("app", 1);
    let is_prepared = |table: &str| {
        let count = "SELECT COUNT(*) FROM seen WHERE statement LIKE";
        server.sql(&format!("{count} 'INSERT INTO {table} %'")) != [0]
    };
    assert_eq!(["batches", "usage"].map(is_prepared), [true, false]);
}
