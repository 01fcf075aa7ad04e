//! The load generator, benchmarks and simulated engine of otela.
