//! The types that jobs are written with. Stateful methods are with their operators, in `operators`.

mod grouped;
mod job;
mod record;
mod source;
mod stream;
mod table;

use std::hash::Hash;
use std::time::Duration;

pub(crate) use grouped::sealed;
pub use grouped::{Grouped, Unwindowed, Windowing};
pub use job::JobBuilder;
use logmill_record::Serde;
pub use record::{Place, Record, RecordInfo};
pub use source::Source;
pub(crate) use stream::Keys;
pub use stream::Stream;
pub use table::{Change, Stored, Table};
pub(crate) use table::{Lookup, Seen, View};

/// Any error of user code. The job's error policy says what becomes of the record.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Anything that can flow through a job. Implemented for every type that qualifies.
pub trait Data: Clone + 'static {}

impl<T: Clone + 'static> Data for T {}

/// Anything that can be written to a topic or store. Implemented for every type that qualifies.
#[diagnostic::on_unimplemented(note = "wrap a serde type in `Json`, or implement `Serde`")]
pub trait Value: Data + Serde {}

impl<T: Data + Serde> Value for T {}

/// Anything that can be grouped or joined by. Implemented for every type that qualifies.
///
/// Equal keys must have equal bytes. Records whose key is `None` are left out of aggregates and tables,
/// and `()` is a key like any other.
#[diagnostic::on_unimplemented(note = "a key must be `Serde + Clone + Eq + Hash`")]
pub trait Key: Value + Eq + Hash {}

impl<T: Value + Eq + Hash> Key for T {}

/// Durations are cut to this many milliseconds, so that a few can be added without overflow.
const LONGEST: i64 = i64::MAX / 16;

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(LONGEST as u128) as i64
}
