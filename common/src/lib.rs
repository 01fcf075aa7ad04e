//! What otela's data plane and control plane share.
