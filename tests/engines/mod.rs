//! What real engines and real clients say, through real heads and workers.

mod background;
mod blame;
mod contexts;
mod detection;
mod events;
mod keep_alive;
mod liveness;
mod named_responses;
mod names;
mod pool;
mod real;
mod replay;
mod sdk_shapes;
mod siblings;
mod sleep;
mod store;
mod unmatched;
mod vllm;
