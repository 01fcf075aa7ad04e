#!/usr/bin/env bash
# Times a head with 100,000 keys, and with a year of hourly usage for 1,000 of them.
# Usage: bench/store.sh OTELA [URL]. With the URL of an empty PostgreSQL database, it needs psql; else sqlite3.
set -euo pipefail

otela=$1 url=${2:-} dir=$(mktemp -d) head=
trap '[[ -z $head ]] || { kill "$head"; wait; }; rm -rf "$dir"' EXIT
export OF_SECURITY_ADMIN_TOKEN=bench
[[ -z $url ]] || export OF_STORE_URL=$url

sql() {
    if [[ -n $url ]]; then psql --quiet --set ON_ERROR_STOP=1 "$url"; else sqlite3 -bail "$dir/store.db"; fi
}

# Prints how long it takes from the start of the process until its port is served.
start() {
    local began=$EPOCHREALTIME
    : >"$dir/log"
    "$otela" start --config-dir "$dir" --role head --bind 127.0.0.1 --port 0 --tcpport 0 --udpport 0 \
        --set shutdown.grace=0s 2>>"$dir/log" &
    head=$!
    until addr=$(grep -oP 'HTTP listening on \K\S+' "$dir/log"); do
        kill -0 "$head"
        sleep 0.02
    done
    awk "BEGIN { printf \"%.3f s  %s\n\", $EPOCHREALTIME - $began, \"$1\" }"
    grep -q 'API keys in use: 100000,' "$dir/log"
}

stop() {
    kill "$head"
    wait "$head"
    head=
}

call() {
    curl --silent --show-error --fail --noproxy '*' --output /dev/null --header "Authorization: Bearer bench" \
        --write-out "%{time_total} s  %{method} $1\n" "http://$addr/v1/admin/$1" "${@:2}"
}

seq 100000 | awk '
    BEGIN { print "{\"version\": 1, \"keys\": [" }
    { printf "%s{\"id\": \"%016d\", \"name\": \"user-%d\", \"created\": \"2026-01-01T00:00:00Z\", \"rate\": 5, \"sha256\": \"%02x%062d\"}\n",
        (NR > 1 ? "," : ""), $1, $1, $1 % 256, $1 }
    END { print "]}" }' >"$dir/api-keys.json"
start "the first start, which takes in api-keys.json"
call keys/user-500 --request PATCH --data '{"rate": 6}'
stop
start "a later start"
grep VmRSS "/proc/$head/status"
stop

# The rows that heads would have written in 2025. Those by worker are read only for workers and sites.
if [[ -n $url ]]; then
    month="CAST(EXTRACT(EPOCH FROM date_trunc('month', to_timestamp(start), 'UTC')) AS BIGINT)"
else
    month="unixepoch(start, 'unixepoch', 'start of month')"
fi
sums="SUM(requests), 0, SUM(prompt_tokens), 0, SUM(completion_tokens)"
sql <<SQL
WITH RECURSIVE hours(start) AS (SELECT 1735689600 UNION ALL SELECT start + 3600 FROM hours WHERE start < 1767222000)
INSERT INTO usage SELECT 'hour', 0, start, id, '', 'm', '', '', 10, 0, 5000, 0, 900
FROM hours CROSS JOIN (SELECT id FROM records WHERE kind = 'key' ORDER BY id LIMIT 1000) keys;
INSERT INTO usage SELECT 'day', 0, start - start % 86400, key_id, '', 'm', '', '', $sums FROM usage WHERE grain = 'hour' GROUP BY 3, 4;
INSERT INTO usage SELECT 'month', 0, $month, key_id, '', 'm', '', '', $sums FROM usage WHERE grain = 'day' GROUP BY 3, 4;
SQL
[[ -z $url ]] || sql <<<"ANALYZE"
start "a start with 8,760,000 hourly rows"
for query in 'key&from=2025-01-01&to=2026-01-01' 'key&from=2025-01-01T01:00:00Z&to=2025-12-31T23:00:00Z' day 'day&key=user-500'; do
    call "usage?group_by=$query"
done
