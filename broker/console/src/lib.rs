//! The HTTP listener of a Logmill node: the web console, metrics, probes and the tables of jobs.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! The `logmill` command [binds](HttpListener::bind) an [`HttpListener`] and hands it the node's broker.
//!
//! A request passes the `guard`, which turns other sites away, and is then served through a handle that has its
//! caller's rights and no more. Which rights a thing needs is decided in the broker, not here.

mod api;
mod assets;
mod body;
mod caller;
mod clients;
mod connection;
mod failure;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod guard;
mod instant;
mod keys;
mod lines;
mod listener;
mod probes;
mod routes;
mod shown;
mod tables;

pub use self::listener::{HTTP_PORT, HttpConfig, HttpListener};
#[doc(hidden)]
pub use self::routes::ROUTES;
