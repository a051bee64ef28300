//! The machinery that operators run on, inside [`StageCode`](crate::runtime::StageCode).
//!
//! Records are pushed from operator to operator through [`Next`]. Time moves separately: the stage visits
//! each [`Operator`] from upstream to downstream with the clock that has reached it.

mod agenda;
mod context;
mod fields;
mod rows;
mod stage;
mod wiring;

pub(crate) use agenda::{Agenda, Serials, items};
pub(crate) use context::{Cx, Done, Fault, Meta, Next, Route, catch, key_bytes, stored};
pub(crate) use fields::{put_field, put_headers, put_optional};
pub(crate) use rows::{KeyLayout, Rows};
pub(crate) use stage::{Advanced, Intake, Operator};
pub(crate) use wiring::{Shared, Wiring, wire};
