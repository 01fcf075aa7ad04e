//! Requests through real heads and workers on loopback, seen only from outside.

mod bodies;
mod candidates;
mod changing;
mod crashes;
mod descriptors;
mod headers;
mod http;
mod http2;
mod keyed;
mod limits;
mod memory;
mod observing;
mod openai;
mod own_trouble;
mod policies;
mod promises;
mod retries;
mod routes;
mod services;
mod shutdown;
mod standards;
mod streams;
