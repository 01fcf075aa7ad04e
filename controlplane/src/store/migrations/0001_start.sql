-- A migration that has been released is never edited: its checksum is in every database.

-- One row. Every change raises the revision and draws a new stamp. Cache salts follow from the secret.
CREATE TABLE store (
    id BIGINT PRIMARY KEY,
    revision BIGINT NOT NULL,
    stamp TEXT NOT NULL,
    secret TEXT NOT NULL
);

-- Keys, teams, models and routing, each as JSON. One that has ended stays, with live = 0.
CREATE TABLE records (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    name TEXT NOT NULL,
    team_id TEXT NOT NULL,
    live BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX records_by_name ON records (kind, name, id);
CREATE INDEX records_by_revision ON records (revision);

-- One row for each revision.
CREATE TABLE audit (
    revision BIGINT PRIMARY KEY,
    stamp TEXT NOT NULL,
    time BIGINT NOT NULL,
    actor TEXT NOT NULL,
    address TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    change TEXT NOT NULL
);

-- A request is in six rows: of its hour, its day and its month, each with and without its worker.
CREATE TABLE usage (
    grain TEXT NOT NULL,
    by_worker BIGINT NOT NULL,
    start BIGINT NOT NULL,
    key_id TEXT NOT NULL,
    team_id TEXT NOT NULL,
    model TEXT NOT NULL,
    worker TEXT NOT NULL,
    site TEXT NOT NULL,
    requests BIGINT NOT NULL,
    estimated_requests BIGINT NOT NULL,
    prompt_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    completion_tokens BIGINT NOT NULL,
    PRIMARY KEY (grain, by_worker, start, key_id, team_id, model, worker, site)
) /* clustered */;
CREATE INDEX usage_by_key ON usage (key_id, start) WHERE grain = 'month' AND by_worker = 0;

-- The last batch of usage that each run of a head has written, so that none counts twice.
CREATE TABLE batches (
    run TEXT PRIMARY KEY,
    number BIGINT NOT NULL
);

-- Only in a head's copy: the batch that is on its way to the shared database.
CREATE TABLE outbox (
    run TEXT PRIMARY KEY,
    number BIGINT NOT NULL,
    body TEXT NOT NULL
);

-- Each start of a head, with the revision that it has in force. `seen` is by the database's clock,
-- and zero once it has stopped. `round` rises whenever it writes tallies.
CREATE TABLE runs (
    run TEXT PRIMARY KEY,
    head TEXT NOT NULL,
    revision BIGINT NOT NULL,
    round BIGINT NOT NULL,
    seen BIGINT NOT NULL
);

-- What each run has counted against the limits of a key or a team.
CREATE TABLE tallies (
    account TEXT NOT NULL,
    run TEXT NOT NULL,
    round BIGINT NOT NULL,
    open_requests BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    window_start BIGINT NOT NULL,
    spent BIGINT NOT NULL,
    reserved BIGINT NOT NULL,
    PRIMARY KEY (account, run)
);
CREATE INDEX tallies_by_round ON tallies (run, round);
