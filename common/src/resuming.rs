//! Why a stream has to move, and why it cannot. Metrics and logs name these in snake case.

use strum::{IntoStaticStr, VariantNames};

/// Why a stream leaves its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Interruption {
    /// The link to the worker broke.
    WorkerLost,
    /// The engine broke off, or ended the stream with an error or `abort`.
    EngineFailed,
    /// The engine or the link has gone silent.
    Stalled,
    /// The worker's time is running out.
    HandedBack,
}

/// Why a stream cannot be resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Obstacle {
    /// A tool call has begun. Engines' parsers keep state that a new request lacks.
    ToolCall,
    /// The output follows a grammar, which would start again at its root.
    Grammar,
    /// It has several choices or prompts.
    Choices,
    /// It reports tokens or their probabilities, which would be those of another prompt.
    Logprobs,
    /// It has a seed, and a sampler's state does not move.
    Seed,
    /// Its reasoning cannot be given back to an engine.
    Reasoning,
    /// It stores a response, or builds on a stored one.
    Stored,
    /// The request has a prompt or a limit that cannot be carried over.
    Request,
    /// The reply is not what its API describes.
    Format,
    /// Its worker was not chosen by its model, so no other is known to run the same.
    Model,
    /// Its request was not kept, or has given way.
    Memory,
    /// No worker that it may use can continue it.
    NoWorker,
    /// It has had all the legs that it may.
    Legs,
    /// The retry budget is spent.
    RetryBudget,
    /// It seems to crash engines.
    Crashes,
    /// An engine has refused it.
    Refused,
    /// The new leg began another answer, in the wrong field, or with other white space.
    WrongOpening,
}
