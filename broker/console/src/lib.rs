//! The HTTP listener of a Logmill node: the web console, metrics, probes and the tables of jobs.
//!
//! Most programs want the `logmill` crate, which starts this with every node. To put it in front of a node of
//! your own, [bind](HttpListener::bind) an [`HttpListener`] and hand it the node's broker.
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
