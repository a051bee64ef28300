//! Stream and table jobs for Logmill: the DSL, its planner and operators, and a test driver.
//!
//! A job is a function that describes, on a [`JobBuilder`], what becomes of the records of some topics.
//! A cluster runs it on the nodes that hold the data, and processes each record exactly once.
//!
//! ```
//! use logmill_streams::{JobBuilder, words};
//!
//! fn word_count(job: &JobBuilder) {
//!     job.stream::<(), String>("lines")
//!         .flat_map_values(|line| words(&line))
//!         .group_by(|_key, word| word.clone())
//!         .count("counts")
//!         .to_stream()
//!         .to("word-counts");
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Filter, map, branch and join events | [`Stream`] |
//! | Keep the latest value of each key | [`Table`] |
//! | Count, sum and aggregate, in windows or not | [`Grouped`] |
//! | Find sequences of events | [`Pattern`] |
//! | Use stores and timers directly | [`Processor`] |
//! | Test a job without a broker | [`testing`] |
//! | Offer a job by name in a binary | `logmill::App::topology` |
//! | Build a job as WebAssembly | [`export_job!`] |
//!
//! The crate does no IO and never reads the system clock.

mod codec;
mod dsl;
mod engine;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod graph;
mod operators;
mod planner;
mod row;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod sandbox;
pub mod stock;
pub mod testing;
mod topology;
mod window;
mod word;

pub use dsl::{
    BoxError, Change, Data, Grouped, JobBuilder, Key, Place, Record, RecordInfo, Source, Stored, Stream,
    Table, Unwindowed, Value, Windowing,
};
pub use logmill_record::{Encoded, Format, Header, HeaderIter, HeaderRef, Headers, Json, Serde, SerdeError};
pub use operators::aggregator::{Aggregator, Number};
pub use operators::cogroup::Cogrouped;
pub use operators::joins::{GlobalTable, JoinWindow, VersionedTable};
pub use operators::late::Grace;
pub use operators::pattern::Pattern;
pub use operators::processor::{
    Context, Every, KeyValueStore, Processor, Schedule, Stores, Timer, WindowStore,
};
pub use operators::table_group::GroupedTable;
pub use operators::windows::{CalendarUnit, Sessions, Windows};
#[doc(inline)]
pub use runtime::{ErrorPolicy, PlanError};
#[doc(hidden)]
pub use topology::Registry;
pub use topology::{Params, Topology};
pub use window::{Window, Windowed};
pub use word::{Word, Words, words};

#[cfg(doctest)]
#[doc = include_str!("../writing-jobs.md")]
struct WritingJobs;
