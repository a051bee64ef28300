//! Users, rights and quotas, on real nodes. `access_routes` has the right that each RPC needs.

mod command;
mod jobs;
mod limits;
mod logins;
mod rights;
pub mod support;
