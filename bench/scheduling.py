#!/usr/bin/env python3
"""Measures scheduling with real heads and workers on loopback. See docs/measuring.md."""

import argparse
import json
import os
import random
import re
import secrets
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

HOST = "127.0.0.1"
START_SECONDS = 90
PREFILL_RATES = {"even": [7000] * 8, "mixed": [3500, 10500] * 4}
DECODE_RATE = 40
# Fewer, slower tokens keep each reply's duration, and spare the machine their events.
TOKENS_AN_EVENT = 20
SHORT_REQUEST = "--prompt-tokens 16 --output-tokens 1"
REPLY = (
    b'data: {"choices":[{"delta":{"content":"a"},"finish_reason":"length"}],'
    b'"usage":{"prompt_tokens":16,"completion_tokens":1}}\n\ndata: [DONE]\n\n'
)


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := probe():
                return found
        time.sleep(0.1)
    sys.exit(f"Waited {START_SECONDS} s in vain for {what}")


def get(port: int, path: str) -> Any:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{port}{path}", timeout=10) as reply:
        return json.load(reply)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


class Rig(ExitStack):
    """The processes and servers of one measurement, which all end with it."""

    def __init__(self, otela: Path) -> None:
        super().__init__()
        self.otela = otela
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = {"PATH": os.defpath, "HOME": str(self.folder), "NO_PROXY": "*"}
        self.env["OF_MESH_SECRET"] = secrets.token_hex()
        self.env["OF_IDENTITY_SECRET"] = secrets.token_hex()
        self.env["OF_SECURITY_ADMIN_TOKEN"] = secrets.token_hex()
        self.started = 0

    def spawn(self, program: Path, words: str) -> Callable[[str], str]:
        """Returns a function that waits for a pattern in the log, and gives its group."""
        self.started += 1
        log = self.folder / f"{self.started}.log"
        with log.open("wb") as out:
            process = subprocess.Popen(
                [program, *words.split()], stdout=out, stderr=out, env=self.env
            )
        self.callback(process.wait)
        self.callback(process.kill)

        def find(pattern: str) -> re.Match[str] | None:
            if process.poll() is not None:
                sys.exit(f"{program} {words} ended:\n{log.read_text()}")
            return re.search(pattern, log.read_text())

        return lambda pattern: wait_for(pattern, lambda: find(pattern))[1]

    def engine(self, flags: str) -> int:
        logged = self.spawn(self.otela, f"sim-engine --port 0 {flags}")
        return int(logged(r"listening on \S+:(\d+)\s"))

    def mock(self, delay: Callable[[], float]) -> int:
        """An engine that gives its one token after `delay()` seconds."""

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def answer(self, kind: str, body: bytes) -> None:
                self.send_response_only(200)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def do_GET(self) -> None:
                self.answer("application/json", b'{"data":[{"id":"sim"}]}')

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                time.sleep(delay())
                self.answer("text/event-stream", REPLY)

            def handle(self) -> None:
                # The loser of a hedge is cut off.
                with suppress(ConnectionError):
                    super().handle()

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        server = self.enter_context(Server((HOST, 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        return server.server_port

    def node(self, flags: str) -> Callable[[str], str]:
        return self.spawn(
            self.otela,
            f"start --bind {HOST} --port 0 --tcpport 0 --udpport 0 "
            f"--seed node{self.started} --set dataplane.threads=1 {flags}",
        )

    def mesh(self, flags: str, engines: dict[int, str]) -> int:
        return self.heads(1, flags, engines)[0]

    def heads(self, count: int, flags: str, engines: dict[int, str]) -> list[int]:
        """Heads with `flags`, and a worker for each engine's port, with its flags."""
        ports, joining = [], ""
        for _ in range(count):
            # The routers that they are compared with check no key either.
            logged = self.node(
                f"--role head --public-addr {HOST} {joining} "
                f"--set security.allow_anonymous=true {flags}"
            )
            ports.append(int(logged(r"HTTP listening on \S+:(\d+)\s")))
            joining = joining or logged(r"(--bootstrap\.addr \S+)\s")
        for engine, own in engines.items():
            self.node(
                f"{joining} --service.name llm "
                f"--service.host {HOST} --service.port {engine} {own}"
            )

        def have_joined(port: int) -> bool:
            nodes = get(port, "/v1/dnt/table").values()
            serving = [bool(node.get("service")) for node in nodes if node["connected"]]
            return sum(serving) == len(engines)

        wait_for("the workers", lambda: all(map(have_joined, ports)))
        return ports

    def sglang(self, python: Path, engines: list[int]) -> int:
        port = free_port()
        self.spawn(
            python,
            f"-m sglang_router.launch_router --host {HOST} --port {port} "
            f"--prometheus-host {HOST} --prometheus-port {free_port()} "
            "--policy cache_aware --log-level error --worker-startup-check-interval 1 "
            "--worker-urls " + " ".join(f"http://{HOST}:{port}" for port in engines),
        )

        def have_joined() -> bool:
            workers = get(port, "/workers")["workers"]
            return sum(bool(each["is_healthy"]) for each in workers) == len(engines)

        wait_for("sglang-router", have_joined)
        return port

    def load(self, port: int, label: str, flags: str) -> Json:
        """Runs `otela bench run`, prints its figures and returns them."""
        words = (
            f"bench run --url http://{HOST}:{port} --model sim --seed 1 "
            f"--timeout 2m --json run.json {flags}"
        )
        run = subprocess.run(
            [self.otela, *words.split()],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        if run.returncode != 0:
            sys.exit(f"{label} failed:\n{run.stdout}{run.stderr}")
        step: Json = json.loads((self.folder / "run.json").read_text())["steps"][0]
        first = step["first_token_ms"]
        cached = f", {step['cached_share']:.1%} cached" if step["cached_share"] else ""
        print(
            f"  {label}: {step['succeeded']} served, {step['failed']} failed, "
            f"{step['requests_per_second']:.1f}/s, first token mean {first['mean']:.0f} "
            f"p99 {first['p99']:.0f} ms{cached}, load average {os.getloadavg()[0]:.1f}"
        )
        for remark in step["errors"] + step["warnings"]:
            print(f"    {remark}")
        return step


def judge(what: str, ratio: float, low: float = 0, high: float = float("inf")) -> None:
    target = f">= {low}" if low else f"<= {high}"
    verdict = "met" if low <= ratio <= high else "MISSED"
    print(f"  => {what}: {ratio:.3f} (target {target}) {verdict}")


def thinned_trace(path: Path, count: int) -> str:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path} as UTF-8: {error}")
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line)
            row["output_length"] = max(1, round(row["output_length"] / TOKENS_AN_EVENT))
            rows.append((float(row["timestamp"]), json.dumps(row)))
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            sys.exit(f"{path}: line {number} is not a Mooncake request: {error!r}")
    rows.sort(key=lambda row: row[0])
    return "".join(f"{text}\n" for _, text in rows[:count])


def cache(args: argparse.Namespace) -> None:
    trace = thinned_trace(args.trace, 100 if args.quick else 1500)
    cases = list(product(PREFILL_RATES, ["early", "first-token"]))
    for pool, headers in cases[:1] if args.quick else cases:
        print(f"Cache-aware routing: {pool} pool, headers {headers}")
        steps = []
        for router in ["otela", "sglang-router"]:
            with Rig(args.otela) as rig:
                (rig.folder / "trace.jsonl").write_text(trace)
                engines = [
                    rig.engine(
                        f"--prefill-rate {rate * args.speed} --headers {headers} "
                        f"--decode-rate {DECODE_RATE * args.speed / TOKENS_AN_EVENT}"
                    )
                    for rate in PREFILL_RATES[pool]
                ]
                if router == "otela":
                    port = rig.mesh(
                        "--lb-policy cache-aware", dict.fromkeys(engines, "")
                    )
                else:
                    port = rig.sglang(args.router_python, engines)
                flags = f"--trace trace.jsonl --speed {args.speed}"
                steps.append(rig.load(port, router, flags))
        if any(step["failed"] for step in steps):
            print("  => void, because requests failed")
            continue
        ours, theirs = (step["first_token_ms"] for step in steps)
        most = 0.85 if pool == "even" else 0.65
        judge("mean, otela / sglang-router", ours["mean"] / theirs["mean"], high=most)
        judge("p99, otela / sglang-router", ours["p99"] / theirs["p99"], high=1)


def converse(ports: list[int], seed: int, turns: int) -> list[float]:
    """An agent that asks any head. Returns the time to each turn's first token."""
    chance, dealer = random.Random(seed), random.Random(seed)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    messages, times = [], []
    time.sleep(chance.uniform(0, 10))
    for turn in range(turns):
        words = (str(chance.randrange(1000)) for _ in range(300 if turn else 1000))
        messages.append({"role": "user", "content": " ".join(words)})
        body = {"model": "sim", "stream": True, "max_tokens": 2, "messages": messages}
        url = f"http://{HOST}:{dealer.choice(ports)}/v1/chat/completions"
        sent = time.monotonic()
        with opener.open(url, json.dumps(body).encode(), timeout=120) as reply:
            reply.readline()
            times.append(time.monotonic() - sent)
            reply.read()
        time.sleep(chance.uniform(0, 1))
    return times


def heads(args: argparse.Namespace) -> None:
    print("Several heads: 24 agents on 8 engines")
    turns, means = 2 if args.quick else 12, []
    for count in [1, 4]:
        with Rig(args.otela) as rig, ThreadPoolExecutor(24) as pool:
            engine = "--prefill-rate 1000 --decode-rate 0.5"
            engines = {rig.engine(engine): "" for _ in range(8)}
            ports = rig.heads(count, "--lb-policy cache-aware", engines)
            agents = [pool.submit(converse, ports, seed, turns) for seed in range(24)]
            means.append(statistics.mean(t for it in agents for t in it.result()))
        print(
            f"  {count}: first token mean {means[-1] * 1000:.0f} ms, "
            f"load average {os.getloadavg()[0]:.1f}"
        )
    judge("mean, four heads / one", means[1] / means[0], high=1.15)


class Stalls:
    """Times to a first token: about 50 ms, and 2 s longer for 2% of attempts."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        self.lock = threading.Lock()
        self.attempts = 0

    def delay(self) -> float:
        with self.lock:
            self.attempts += 1
            stall = 2 if self.random.random() < 0.02 else 0
            return 0.05 * self.random.lognormvariate(0, 0.3) + stall


def hedging(args: argparse.Namespace) -> None:
    print("Hedging: 2% of attempts stall")
    count = 300 if args.quick else 2000
    p99 = {}
    for after in ["off", "200ms", "auto"]:
        with Rig(args.otela) as rig:
            stalls = Stalls()
            port = rig.mesh(
                f"--lb-policy shortest-queue --set routing.hedge_after={after}",
                {rig.mock(stalls.delay): "" for _ in range(4)},
            )
            step = rig.load(
                port, after, f"{SHORT_REQUEST} --rate 100 --requests {count}"
            )
        p99[after] = step["first_token_ms"]["p99"]
        if step["failed"]:
            print("  => void, because requests failed")
            return
        if after != "off":
            judge(f"p99, {after} / off", p99[after] / p99["off"], high=0.3)
            judge("extra requests at engines", stalls.attempts / count - 1, high=0.05)


def overload(args: argparse.Namespace) -> None:
    print("Overload: 4 engines of 4 slots, 200 ms a request")
    capacity = 4 * 4 * 5
    short, long = (2, 2) if args.quick else (8, 20)
    with Rig(args.otela) as rig:
        engine = "--slots 4 --prefill-rate 0 --decode-rate 10"
        port = rig.mesh(
            "--lb-policy shortest-queue",
            {rig.engine(engine): "--service.max_concurrency 4" for _ in range(4)},
        )

        def served(load: str, seconds: int) -> float:
            flags = f"--prompt-tokens 16 --output-tokens 3 {load} --duration {seconds}s"
            step = rig.load(port, load, f"{flags} --requests 100000")
            return float(step["requests_per_second"])

        loads = ["--concurrency 16", "--concurrency 32", f"--rate {capacity}"]
        peak = max(served(load, short) for load in loads)
        doubled = served(f"--rate {2 * capacity}", long)
    judge("served at twice the capacity / peak", doubled / peak, low=0.95)


class Pipe:
    """Passes `rate` requests a second, one after another."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.lock = threading.Lock()
        self.free_at = 0.0

    def leave_at(self, arrival: float) -> float:
        with self.lock:
            self.free_at = max(self.free_at, arrival) + 1 / self.rate
            return self.free_at


def through(*pipes: Pipe) -> Callable[[], float]:
    def delay() -> float:
        now = done = time.monotonic()
        for pipe in pipes:
            done = pipe.leave_at(done)
        return done - now

    return delay


def flow(args: argparse.Namespace) -> None:
    print("Max-flow: engines of 40 and 80/s behind a link of 30/s, and of 30 and 60/s")
    count = 240 if args.quick else 1800
    total = 0.0
    for policy in ["max-flow", "round-robin"]:
        with Rig(args.otela) as rig:
            link = Pipe(30)
            shared = f"--set link.name=north --set link.capacity={link.rate}"
            engines = {}
            for rate, is_behind in [(40, True), (80, True), (30, False), (60, False)]:
                pipes = [link, Pipe(rate)] if is_behind else [Pipe(rate)]
                own = f"--set service.capacity={rate} {shared if is_behind else ''}"
                engines[rig.mock(through(*pipes))] = own
            port = rig.mesh(f"--lb-policy {policy}", engines)
            flags = f"{SHORT_REQUEST} --concurrency 48 --requests {count}"
            served = rig.load(port, policy, flags)["requests_per_second"]
            if policy == "max-flow":
                total = get(port, "/v1/admin/flow")["total"]
                judge(f"max-flow / planned {total:g}/s", served / total, low=0.95)
            else:
                print(f"  => {policy} / planned {total:g}/s: {served / total:.3f}")


def main() -> None:
    parts = {part.__name__: part for part in [cache, heads, hedging, overload, flow]}
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    peers = Path(os.environ.get("OTELA_BENCH_PEERS") or caches / "otela/peers")
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--otela", type=Path, required=True, metavar="FILE", help="a release build")
    add("--trace", type=Path, metavar="FILE", help="a Mooncake trace, for cache")
    add("--only", choices=parts, action="append", help="run this part (repeatable)")
    add("--speed", type=int, default=15, help="speed-up of the trace and its engines")
    add("--quick", action="store_true", help="try the rig; too short for figures")
    add(
        "--router-python",
        type=Path,
        default=peers / "venv/bin/python",
        metavar="FILE",
        help="a Python that has sglang-router",
    )
    args = parser.parse_args()
    args.otela = args.otela.absolute()
    chosen = args.only or list(parts)
    if not (args.otela.is_file() and os.access(args.otela, os.X_OK)):
        parser.error(f"{args.otela} is not an executable")
    if args.speed < 1:
        parser.error("--speed must be 1 or more")
    if "cache" in chosen and not args.trace:
        parser.error("cache needs --trace FILE; or choose other parts with --only")
    if "cache" in chosen and not args.router_python.is_file():
        parser.error(f"{args.router_python} is missing: run bench/install-peers.sh")
    # Leaving by an exception lets each rig end its processes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for name in chosen:
        parts[name](args)


if __name__ == "__main__":
    main()
