//! What people see of a mesh: the console in a real browser, `otela status`, and the routes behind both.

mod crowd;
mod other_sites;
mod overview;
mod page;
mod proxy;
mod requests;
mod site;
mod status;
