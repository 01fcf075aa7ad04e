//! The control plane of otela: mesh, node table, service health and API.
