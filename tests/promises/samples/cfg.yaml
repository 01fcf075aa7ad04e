# Settings of otela. Remove the `# ` in front of a key to set it.
# `a.b: 1` is the same as `b: 1` indented under `a:`.

## The HTTP port; 0 picks a free one
# port: 8092

## The address of every listener
# bind: 0.0.0.0

## The address of the HTTP port, if it differs from bind
# http_bind:

## The mesh's TCP port; 0 picks a free one
# tcpport: 43905

## The mesh's QUIC port; 0 picks a free one
# udpport: 59820

## The mesh's WebSocket port; 0 picks a free one
# wsport:

## HOST or HOST:PORT of a proxy that ends TLS in front of wsport
# ws_domain:

## The IP address or DNS name at which other nodes reach this one
# public-addr:

## Whether other nodes can dial this one: auto, public or private
# reachability: auto

## The node's part in the mesh: worker, head or relay
# role: worker

## Whom to dial: node or full (the bootstraps), local (127.0.0.1:43905) or standalone (nobody)
# mode: node

## What to run: server (a node), ingress (only /health and /status, on ingest.port) or all
# component: server

## Any text, from which the node's key is derived; 0 uses the key file
# seed: 0

## Mixed into the seed, so that guessing the seed does not give the key
# identity.secret:

## Free text for the node's record, as KEY=VALUE; repeatable
# labels:

## A node to join: a multiaddr, the URL of a list, or dnsaddr://HOST; repeatable
# bootstrap.addr:

## Added to bootstrap.addr
# bootstrap.addrs:

## Added to bootstrap.addr
# bootstrap.source:

## Added to bootstrap.addr
# bootstrap.sources:

## Added to bootstrap.addr
# bootstrap.static:

## A command to run beside the node, quoted as in a shell; the node exits when it does
# subprocess:

## More engines: a list of maps, each with the keys of service
# services:

## How a worker is picked: random, round-robin, shortest-queue, least-recent, p2c, peak-ewma, session, cache-aware, max-flow or wasm:FILE
# lb-policy: random

## Pick workers by their service.weight, free slots and latency, instead of by lb-policy
# scalability.weighted_routing: false

## Refuse a share of requests while fewer workers are available than expected
# scalability.admission_control: false

## How many workers a request should have to choose from
# scalability.expected_workers: 0

## Replaces expected_workers for some identity groups: a map from group to count
# scalability.expected_workers_by_group:

## Try another worker when one fails before the client has a byte
# routing.retry_enabled: true

## Attempts after the first
# routing.max_retries: 3

## Also retry a request that an engine may have begun
# routing.retry_after_send: true

## How many requests may wait for a free worker
# routing.queue_limit: 1024

## How long a request may wait for a free worker
# routing.queue_timeout: 30s

## A worker that keeps streams waiting this long, without a token for any, is ejected
# routing.stall_timeout: 1m

## When a request with no first token also goes to a second worker: off, auto or a time
# routing.hedge_after: off

## The share of requests that may be hedged
# routing.hedge_budget: 5%

## How many workers X-Otela-Race may start at once
# routing.max_race: 1

## The largest request body, also after decoding
# routing.max_request_bytes: 128MiB

## The most that all request bodies together may hold in memory
# routing.max_buffered_bytes: 1GiB

## The largest request head
# routing.max_header_bytes: 64KiB

## The time for a request head, from its first byte
# routing.header_timeout: 30s

## The longest silence in a request body
# routing.body_timeout: 30s

## How long an idle client connection stays open
# routing.keep_alive_timeout: 2m

## How long an engine may take to begin its reply
# routing.first_byte_timeout: 1h

## The longest that an engine may be silent in a reply, or a client take nothing of it
# routing.stream_idle_timeout: 10m

## The I/O driver: auto, io_uring or epoll
# dataplane.driver: auto

## Threads that forward requests; 1 on workers and relays, else one for each core
# dataplane.threads:

## What links to workers run over: auto, direct or mesh
# link.transport: auto

## How long an unused link stays open
# link.idle_timeout: 3m

## The requests a second that this node's network connection carries, for max-flow
# link.capacity:

## Nodes that give the same name share one link.capacity
# link.name:

## How long requests are still taken after SIGTERM; 5s on heads, else 0s
# shutdown.grace:

## How long open requests then have to finish
# shutdown.drain_timeout: 10m

## The bearer token that writes to the API need
# security.admin_token:

## Only nodes that hold it can join; a list of two during a rotation
# mesh.secret:

## A file with one such secret a line; by default mesh-secret in the config folder, if it exists
# mesh.secret_file:

## Refuse peers whose executable is not signed by one of security.trusted_build_keys
# security.require_signed_binary: false

## Public keys, as otela attest keygen prints them
# security.trusted_build_keys:

## Signed builds that are refused too, by the sha256 that otela attest prints
# security.revoked_builds:

## The public key of the wallet that vouches for this node
# wallet.account:

## That wallet's keypair file, if it is not in the config folder
# account.wallet:

## Wallets whose nodes get trust level 2, besides this node's own
# trusted_wallets:

## The file that otela keys manages; by default api-keys.json in the config folder, if it exists
# security.api_keys_file:

## A service that checks clients' tokens
# security.auth_url:

## Forward for HTTP callers who show no key or admin token, unless there are keys or an auth_url
# security.allow_anonymous: true

## Limit the requests of each client address
# security.rate_limit.enabled: false

## The steady rate
# security.rate_limit.requests_per_second: 100

## How many requests may come at once
# security.rate_limit.burst: 200

## Addresses or CIDR ranges whose X-Forwarded-For is believed
# security.trusted_proxies:

## Client connections in all; by default it follows the limit on open files
# security.max_connections:

## Client connections from one address; 0 is no limit
# security.max_connections_per_address: 1024

## Whose requests this node's engines take: any, self, whitelist or blacklist
# security.access_control.policy: any

## The wallets that policy whitelist admits
# security.access_control.whitelist:

## The wallets that policy blacklist refuses
# security.access_control.blacklist:

## A PEM file with the certificate chain for HTTPS
# tls.cert:

## A PEM file with its private key
# tls.key:

## Measure the network to each peer with eBPF: auto, on or off
# telemetry.ebpf: auto

## Add Server-Timing to forwarded replies
# observability.timing_headers: false

## A file that gets one JSON line for each request, or - for standard output
# observability.access_log:

## Gather the metrics of workers' engines into /metrics
# metrics.aggregation_enabled: false

## The time between two such gatherings
# metrics.scrape_interval_seconds: 30

## How long one worker may take
# metrics.scrape_timeout_seconds: 5

## How many workers are asked at once
# metrics.max_concurrent_scrapes: 10

## The path of an engine's metrics
# metrics.worker_metrics_path: /metrics

## The port of /health and /status, with component ingress or all
# ingest.port: 8081

## Where /v1/system/stats takes its figures from, if not from this node
# ingest.url:

## The least that is logged: error, warn, info, debug or trace
# loglevel: info

## Log at level debug at least
# debug: false

## Log one JSON object a line
# production_logging: false

## The service that the local engine offers, such as llm
# service.name:

## The engine's port
# service.port:

## The engine's IP address or DNS name
# service.host: localhost

## Requests that it takes: KEY=VALUE, KEY=* or all; repeatable; for llm, besides its models
# service.identity_group:

## Any 2xx reply to this path means that the engine is healthy
# service.health_path: /health

## The time between health checks
# service.health_interval: 30s

## Failed checks in a row that withdraw the service
# service.health_failures: 3

## Its share of requests under scalability.weighted_routing
# service.weight: 1

## How many requests it is given at once, by all heads together; 0 is no limit
# service.max_concurrency: 0

## The requests a second that it can serve, for max-flow; else its weight counts
# service.capacity:

## When its job ends: a time with its zone, Unix seconds, or a time from now; else SLURM is asked
# service.expires_at:

## Sent to the engine as a bearer token
# service.api_key:
