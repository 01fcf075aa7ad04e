//! Runs and reconciles otela workers on SLURM clusters.
