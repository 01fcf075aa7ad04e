//! What people see of a mesh: the dashboard in a real browser, `otela status`, and the route behind both.

mod crowd;
mod overview;
mod page;
mod proxy;
mod status;
