//! What is measured: the contenders and the scenarios that they run.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

use crate::peers::Product;
use crate::traffic::Work;
use Contender::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Contender {
    /// A head and its workers, with default settings
    Otela,
    /// The same on the epoll driver
    OtelaEpoll,
    /// The same with links over the mesh, as when neither end can dial the other
    OtelaMesh,
    /// The same with two threads in the head
    OtelaTwoThreads,
    /// The same with the cache-aware policy
    OtelaCacheAware,
    /// The same with an API key and the rate limit to check
    OtelaGuarded,
    /// The same on the epoll driver, with an API key whose usage is stored
    OtelaMetered,
    /// The same with HTTPS towards the clients
    OtelaHttps,
    /// The same with HTTP/2 towards the clients
    OtelaHttp2,
    /// The same with telemetry.ebpf on, which needs root
    OtelaEbpf,
    /// The same with telemetry.ebpf off
    OtelaNoEbpf,
    /// The build that --baseline names, with default settings
    Baseline,
    /// That build on the epoll driver
    BaselineEpoll,
    /// A head's data plane with this policy
    Random,
    /// A head's data plane with this policy
    RoundRobin,
    /// A head's data plane with this policy
    ShortestQueue,
    /// nginx with a plain upstream
    Nginx,
    /// nginx with a TLS upstream
    NginxTls,
    /// nginx with HTTPS towards the clients, and a plain upstream
    NginxHttps,
    /// nginx with HTTPS towards the clients, and a TLS upstream
    NginxHttpsTls,
    /// nginx with HTTP/2 towards the clients, and a plain upstream
    NginxHttp2,
    /// nginx with HTTP/2 towards the clients, and a TLS upstream
    NginxHttp2Tls,
    /// HAProxy with a plain upstream
    Haproxy,
    /// HAProxy with a TLS upstream, reading `model` from the body
    HaproxyTls,
    /// SGLang's router, with a plain upstream
    SglangRouter,
    /// vLLM's router, with a plain upstream
    VllmRouter,
    /// No proxy: what added latency is counted from
    Direct,
}

impl Contender {
    pub(super) fn is_ours(self) -> bool {
        self != Direct && self.product().is_none()
    }

    /// The other project's router that it runs.
    pub(super) fn product(self) -> Option<Product> {
        match self {
            Nginx | NginxTls | NginxHttps | NginxHttpsTls | NginxHttp2 | NginxHttp2Tls => {
                Some(Product::Nginx)
            }
            Haproxy | HaproxyTls => Some(Product::Haproxy),
            SglangRouter => Some(Product::Router("sglang_router")),
            VllmRouter => Some(Product::Router("vllm_router")),
            _ => None,
        }
    }

    pub(super) fn is_baseline(self) -> bool {
        matches!(self, Baseline | BaselineEpoll)
    }

    /// The same settings in the other build.
    pub(super) fn in_baseline(self) -> Option<Self> {
        match self {
            Otela => Some(Baseline),
            OtelaEpoll => Some(BaselineEpoll),
            _ => None,
        }
    }

    pub(super) fn serves_https(self) -> bool {
        HTTPS.contains(&self)
    }

    pub(super) fn serves_http2(self) -> bool {
        HTTP2.contains(&self)
    }

    /// nginx with a TLS upstream, which the report divides every figure by.
    pub(super) fn is_yardstick(self) -> bool {
        matches!(self, NginxTls | NginxHttpsTls | NginxHttp2Tls)
    }

    pub(super) fn has_tls_upstream(self) -> bool {
        self.is_yardstick() || self == HaproxyTls
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&crate::table::name(*self))
    }
}

/// Which figures a scenario is after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Focus {
    Cpu,
    Latency,
    Memory,
    /// Memory once the load has gone.
    Recovery,
    /// System calls and allocations. Counting them slows the process, so no time is reported.
    Counts,
    /// Instructions in user space, with the head under valgrind.
    Instructions,
}

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) name: &'static str,
    pub(super) title: &'static str,
    pub(super) work: Work,
    pub(super) workers: usize,
    pub(super) focus: Focus,
    pub(super) contenders: &'static [Contender],
}

impl Scenario {
    /// The other routers take their upstreams in turn, so beside them our head does too.
    pub(super) fn is_in_turn(&self) -> bool {
        self.workers > 1 && self.contenders.contains(&NginxTls)
    }
}

const WITH_DIRECT: &[Contender] = &[
    Otela,
    OtelaEpoll,
    OtelaMesh,
    Baseline,
    BaselineEpoll,
    Nginx,
    NginxTls,
    Haproxy,
    HaproxyTls,
    SglangRouter,
    VllmRouter,
    Direct,
];
const ALL: &[Contender] = WITH_DIRECT.split_at(WITH_DIRECT.len() - 1).0;
const ENCRYPTED: &[Contender] = &[Otela, OtelaEpoll, Baseline, BaselineEpoll, NginxTls];
const HTTPS: &[Contender] = &[OtelaHttps, NginxHttps, NginxHttpsTls];
const HTTP2: &[Contender] = &[OtelaHttp2, NginxHttp2, NginxHttp2Tls];
pub(super) const POLICIES: &[Contender] = &[Random, RoundRobin, ShortestQueue];

/// In the order of the report. A large head's traffic comes first.
#[rustfmt::skip]
pub(super) const SCENARIOS: &[Scenario] = {
    use Focus::*;
    const fn row(name: &'static str, work: Work, workers: usize, focus: Focus, contenders: &'static [Contender], title: &'static str) -> Scenario {
        Scenario { name, title, work, workers, focus, contenders }
    }
    &[
        row("thin-requests",    Work::requests(64, 1),   64,   Cpu,      ALL,         "1 KiB requests on 64 connections, 64 workers in turn"),
        row("stepped-events",   Work::streams(500, 40).stepped(), 25, Cpu, ALL,       "25 workers that each step 20 streams, 40 times a second"),
        row("request-1k",       Work::requests(64, 1),   1,    Cpu,      ALL,         "1 KiB requests on 64 connections, one worker"),
        row("request-64k",      Work::requests(64, 64),  1,    Cpu,      ALL,         "64 KiB requests on 64 connections, one worker"),
        row("events",           Work::streams(500, 40),  1,    Cpu,      ALL,         "500 streams at 40 events a second, one worker"),
        row("memory",           Work::streams(5000, 1),  1,    Memory,   ALL,         "5,000 open streams"),
        row("latency",          Work::requests(1, 1),    1,    Latency,  WITH_DIRECT, "1 KiB requests on one connection"),
        row("candidates-10",    Work::requests(64, 1),   10,   Cpu,      POLICIES,    "1 KiB requests on 64 connections, 10 candidates"),
        row("candidates-1000",  Work::requests(64, 1),   1000, Cpu,      POLICIES,    "1 KiB requests on 64 connections, 1,000 candidates"),
        row("unbatched-10",     Work::requests(1, 1),    10,   Cpu,      POLICIES,    "1 KiB requests on one connection, 10 candidates"),
        row("unbatched-1000",   Work::requests(1, 1),    1000, Cpu,      POLICIES,    "1 KiB requests on one connection, 1,000 candidates"),
        row("thin-events",      Work::streams(500, 40),  64,   Cpu,      ENCRYPTED,   "500 streams at 40 events a second over 64 workers"),
        row("prefixes-1k",      Work::requests(64, 1),   8,    Cpu,      &[Otela, OtelaCacheAware], "1 KiB requests over 8 workers, random against cache-aware"),
        row("prefixes-64k",     Work::requests(64, 64),  8,    Cpu,      &[Otela, OtelaCacheAware], "64 KiB requests over 8 workers, random against cache-aware"),
        row("keys",             Work::requests(64, 1),   1,    Cpu,      &[Otela, OtelaGuarded], "1 KiB requests, without and with an API key and the rate limit"),
        row("https",            Work::requests(64, 1),   1,    Cpu,      HTTPS,       "1 KiB requests on 64 HTTPS connections"),
        row("https-64k",        Work::requests(64, 64),  1,    Cpu,      HTTPS,       "64 KiB requests on 64 HTTPS connections"),
        row("https-events",     Work::streams(500, 40),  1,    Cpu,      HTTPS,       "500 HTTPS streams at 40 events a second"),
        row("https-memory",     Work::streams(5000, 1),  1,    Memory,   HTTPS,       "5,000 open HTTPS streams"),
        row("http2",            Work::requests(100, 1),  1,    Cpu,      HTTP2,       "1 KiB requests, 100 at once on one HTTP/2 connection"),
        row("http2-events",     Work::streams(500, 40),  1,    Cpu,      HTTP2,       "500 streams at 40 events a second, 100 on each HTTP/2 connection"),
        row("ebpf",             Work::requests(64, 1),   1,    Cpu,      &[OtelaNoEbpf, OtelaEbpf], "1 KiB requests, without and with eBPF telemetry"),
        row("threads",          Work::requests(64, 1),   1,    Cpu,      &[Otela, OtelaTwoThreads], "1 KiB requests, one thread against two"),
        row("request-640k",     Work::requests(64, 640), 1,    Cpu,      ENCRYPTED,   "640 KiB requests on 64 connections"),
        row("connections-640",  Work::requests(640, 1),  1,    Cpu,      ENCRYPTED,   "1 KiB requests on 640 connections"),
        row("memory-500",       Work::streams(500, 1),   1,    Memory,   ENCRYPTED,   "500 open streams"),
        row("burst-streams",    Work::streams(5000, 1),  1,    Recovery, &[Otela],    "Memory after 5,000 streams have closed"),
        row("burst-bodies",     Work::requests(64, 640), 1,    Recovery, &[Otela],    "Memory after a burst of 640 KiB requests"),
        row("counts",           Work::requests(64, 1),   1,    Counts,   ALL,         "Calls made for a 1 KiB request"),
        row("counts-events",    Work::streams(500, 40),  1,    Counts,   ENCRYPTED,   "Calls made for an event"),
        row("instructions",     Work::requests(1, 1),    1,    Instructions, &[OtelaEpoll, OtelaMetered, BaselineEpoll], "Instructions in user space for a 1 KiB request"),
    ]
};
