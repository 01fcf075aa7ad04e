//! The data plane of otela: HTTP, routing and links, one thread per core.
