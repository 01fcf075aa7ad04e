//! A policy that is loaded at run time: a WebAssembly module, which each thread runs on its own.
//!
//! It can read the signals in [`SIGNALS`] and nothing else. A pick that traps, runs out of fuel or
//! names no candidate is counted, and `p2c` picks instead.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use otela_common::{Candidate, Plugin, SECOND};
use wasmi::{
    Caller, CompilationMode, Config, Engine, Linker, Module, Store, StoreLimits,
    StoreLimitsBuilder, TypedFunc,
};

use super::choice::{Choice, Policy, Reads};
use super::p2c;
use crate::rt::read_small;

const INTERFACE: &str = "otela_policy_v1";
const MAX_MEMORY_BYTES: usize = 16 << 20;
const MAX_TABLE_ELEMENTS: usize = 10_000;
/// About one unit an instruction, so a pick holds its thread for well under a millisecond.
const FUEL_PER_PICK: u64 = 100_000;
const FUEL_TO_START: u64 = 10_000_000;
/// A module that has trapped is started afresh, because its memory may be half updated.
const RESTART_DELAY: u64 = SECOND;

const UNCACHED_BYTES: &str = "uncached_bytes";
type Signal = fn(&Candidate, &Choice<'_>) -> f64;
const SIGNALS: [(&str, Signal); 10] = [
    // The bits that an f64 holds exactly.
    ("key", |c, _| (c.key >> 11) as f64),
    ("weight", |c, _| c.weight.into()),
    ("running", |c, _| c.peer.load.running().into()),
    ("capacity", |c, _| {
        c.peer.load.capacity().unwrap_or(0).into()
    }),
    ("latency", |c, _| {
        c.peer.load.mean_latency().unwrap_or(0) as f64 / SECOND as f64
    }),
    ("backlog", |c, choice| {
        c.peer.load.backlog(choice.now) as f64 / SECOND as f64
    }),
    ("prefill_speed", |c, _| {
        c.peer.load.prefill_speed().unwrap_or(0).into()
    }),
    ("round_trip", |c, _| {
        c.peer.load.round_trip() as f64 / SECOND as f64
    }),
    ("loss", |c, _| c.peer.load.loss().into()),
    (UNCACHED_BYTES, |c, choice| {
        let prompt = choice.subject.prompt.as_ref();
        let uncached = (c.peer.load.ranks()).filter_map(|rank| Some(prompt?.uncached_on(c, rank)));
        uncached.reduce(f32::min).unwrap_or(0.0).into()
    }),
];

/// Reads a policy module, in binary or text form, and checks that it starts.
pub fn load_plugin(path: &str) -> Result<Arc<Plugin>, String> {
    let read = read_small(path.as_ref());
    let mut bytes = read.map_err(|error| format!("cannot read {path}: {error}"))?;
    if !bytes.starts_with(b"\0asm") {
        let text = otela_common::decode_text(&bytes).map_err(|error| format!("{path}: {error}"))?;
        // The parser's further lines quote the file, which may be anything that the node can read.
        let first_lines = |error: wat::Error| {
            error
                .to_string()
                .lines()
                .take(2)
                .map(str::trim)
                .collect::<Vec<_>>()
                .join(" ")
        };
        bytes = wat::parse_str(text)
            .map_err(|e| format!("{path} is not WebAssembly: {}", first_lines(e)))?;
    }
    let started = compile(&bytes).and_then(|module| Instance::start(&module));
    started.map_err(|error| format!("{path} is not a policy for {INTERFACE}: {error}"))?;
    Ok(Arc::new(Plugin::new(bytes)))
}

pub(super) fn policy(plugin: &Arc<Plugin>) -> Policy {
    let module = compile(&plugin.bytes).ok();
    let mut imports = module.iter().flat_map(Module::imports);
    let reads = match imports.any(|import| import.name() == UNCACHED_BYTES) {
        true => Reads::Prompt,
        false => Reads::Session,
    };
    drop(imports);
    let (plugin, state) = (Arc::clone(plugin), RefCell::new((None::<Instance>, 0)));
    let pick = move |mut choice: Choice<'_>| {
        let (instance, restart_at) = &mut *state.borrow_mut();
        if instance.is_none() && choice.now >= *restart_at {
            *restart_at = choice.now + RESTART_DELAY;
            *instance = module
                .as_ref()
                .and_then(|module| Instance::start(module).ok());
        }
        match instance.as_mut().map(|running| running.pick(&mut choice)) {
            Some(Ok(index)) => return index,
            Some(Err(error)) => {
                tracing::warn!("The WebAssembly policy failed, and p2c stands in: {error}");
                *instance = None;
            }
            None => {}
        }
        plugin.faults.fetch_add(1, Relaxed);
        p2c::pick(choice)
    };
    Policy {
        pick: Box::new(pick),
        reads,
    }
}

fn compile(bytes: &[u8]) -> Result<Module, wasmi::Error> {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager);
    Module::new(&Engine::new(&config), bytes)
}

struct Host {
    limits: StoreLimits,
    signals: Vec<[f64; SIGNALS.len()]>,
}

struct Instance {
    store: Store<Host>,
    pick: TypedFunc<(u32, u64), u32>,
    /// Where the candidates that it is shown stand among all of them.
    places: Vec<usize>,
}

impl Instance {
    fn start(module: &Module) -> Result<Self, wasmi::Error> {
        let limits = StoreLimitsBuilder::new()
            .memories(1)
            .memory_size(MAX_MEMORY_BYTES);
        let limits = limits.tables(1).table_elements(MAX_TABLE_ELEMENTS).build();
        let mut store = Store::new(
            module.engine(),
            Host {
                limits,
                signals: Vec::new(),
            },
        );
        store.limiter(|host| &mut host.limits);
        store.set_fuel(FUEL_TO_START)?;
        let mut linker = Linker::new(module.engine());
        for (signal, (name, _)) in SIGNALS.iter().enumerate() {
            linker.func_wrap(
                INTERFACE,
                name,
                move |caller: Caller<'_, Host>, candidate: u32| {
                    let signals = caller.data().signals.get(candidate as usize);
                    signals.map(|all| all[signal]).ok_or_else(no_such_candidate)
                },
            )?;
        }
        let instance = linker.instantiate_and_start(&mut store, module)?;
        let pick = instance.get_typed_func(&store, "pick");
        let pick = pick.map_err(|_| wasmi::Error::new("it must export pick(i32, i64) -> i32"))?;
        Ok(Self {
            store,
            pick,
            places: Vec::new(),
        })
    }

    fn pick(&mut self, choice: &mut Choice<'_>) -> Result<usize, wasmi::Error> {
        self.places.clear();
        self.places.extend(choice.sample());
        let holders = choice
            .subject
            .prompt
            .iter()
            .flat_map(|p| p.holders(choice.candidates));
        for holder in holders {
            if !self.places.contains(&holder) {
                self.places.push(holder);
            }
        }
        let signals = &mut self.store.data_mut().signals;
        signals.clear();
        let read =
            |place: &usize| SIGNALS.map(|(_, signal)| signal(&choice.candidates[*place], choice));
        signals.extend(self.places.iter().map(read));
        self.store.set_fuel(FUEL_PER_PICK)?;
        let arguments = (
            self.places.len() as u32,
            choice.subject.session.unwrap_or(0),
        );
        let picked = self.pick.call(&mut self.store, arguments)?;
        self.places
            .get(picked as usize)
            .copied()
            .ok_or_else(no_such_candidate)
    }
}

fn no_such_candidate() -> wasmi::Error {
    wasmi::Error::new("there is no candidate with that number")
}
