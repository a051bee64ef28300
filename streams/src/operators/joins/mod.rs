//! Joins. Both sides share a stage, so the planner repartitions a source whose partition count differs.

pub(crate) mod foreign_key;
mod global;
mod lookup;
mod recent;
mod streams;
pub(crate) mod subscriptions;
mod tables;
mod versioned;

pub use global::GlobalTable;
pub use streams::JoinWindow;
pub use versioned::VersionedTable;
