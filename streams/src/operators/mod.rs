//! The operators that keep state, each with the methods of the DSL that make it.

mod aggregate;
pub(crate) mod aggregator;
pub(crate) mod cogroup;
pub(crate) mod combiner;
mod dedupe;
pub(crate) mod joins;
pub(crate) mod late;
pub(crate) mod pattern;
pub(crate) mod processor;
mod sort;
mod stored_table;
pub(crate) mod suppress;
pub(crate) mod table_group;
pub(crate) mod windows;
