//! Logmill: a replicated commit log that runs stream jobs.
//!
//! This crate is the `logmill` command, as a binary and as a library. [`App`] makes a binary that is the
//! whole command plus your own topologies, and [`testing::TestCluster`] runs nodes inside a test.
//! Jobs are written with [`streams`], and programs talk to a cluster with [`client`].

mod access_settings;
mod app;
mod commands;
mod connection;
mod error;
mod feed;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod input;
mod local_cluster;
mod logging;
mod mirror;
mod output;
mod progress;
mod settings;
mod shown;
mod signals;
mod sql;
pub mod testing;
mod word_count;

pub use app::App;
pub use logmill_client as client;
pub use logmill_streams as streams;
