//! Compiles SQL to Logmill stream jobs. The dialect is described in `docs/sql.md`.
//!
//! This crate is internal to Logmill, and may change in any release.
//!
//! [`parse`] reads a script, and [`Statement::prepare`] checks each statement against a [`Catalog`] and gives the
//! [`Action`] for the caller to carry out. A job is an ordinary topology, which [`compile`] makes again, on any node,
//! from the stored definition. The crate does no IO.
//!
//! ```
//! use std::sync::Arc;
//!
//! use logmill_sql::{Action, Catalog, compile, parse};
//! use logmill_streams::testing::TestDriver;
//!
//! let script = "CREATE STREAM lines (line TEXT) WITH (format = 'raw');
//!     CREATE TABLE counts AS SELECT word, count(*) AS n FROM lines, UNNEST(words(line)) AS t(word) GROUP BY word";
//! let mut definitions: Vec<String> = Vec::new();
//! for statement in parse(script)? {
//!     let catalog = Catalog::read(definitions.iter().map(String::as_str))?;
//!     if let Action::Create(create) = statement.prepare(&catalog)? {
//!         definitions.push(create.definition);
//!     }
//! }
//! let driver = TestDriver::builder().build();
//! driver.submit("counts", Arc::new(compile(&definitions[1])?))?;
//! driver.topic::<(), String>("lines").send((), "to be or not to be")?;
//! let row = driver.table::<String, String>("counts/counts").get("be")?;
//! assert_eq!(row.as_deref(), Some(r#"{"word":"be","n":2}"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod action;
mod aggregate;
mod bind;
mod cast;
mod catalog;
mod codec;
mod create;
mod error;
mod exact_sum;
mod explain;
mod expr;
mod functions;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod limits;
mod lower;
mod options;
mod pairing;
mod pipeline;
mod plan;
mod prune;
mod query;
mod ranking;
mod script;
mod syntax;
mod time;
mod types;
mod value;

pub use self::{
    action::{Action, NewRecord},
    catalog::{Catalog, Kind, Relation},
    create::{Create, compile},
    error::{RowError, SqlError},
    limits::{MAX_QUERY_BYTES, MAX_SCRIPT_BYTES},
    query::{Query, ResultRow},
    script::prepare_job,
    syntax::{Statement, is_complete, parse},
    types::Column,
};
