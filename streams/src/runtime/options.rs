//! What is chosen when a job is submitted, and not in its code.

use serde::{Deserialize, Serialize};

/// What a job does with a record that it cannot process: bad bytes, a bad timestamp, an error or panic
/// in user code, or an output that is too large.
///
/// What the record had done before the error stays done, unless the job fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorPolicy {
    /// The job fails, naming the record's topic, partition and offset.
    #[default]
    Fail,
    /// The record is counted and left out.
    Skip,
    /// The record goes to the topic `JOB-dead-letters`, with its place and the reason in headers.
    DeadLetter,
}

/// Where a job starts in its input streams. Tables are always read whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StartPosition {
    /// At the first record retained.
    #[default]
    Beginning,
    /// After the last record present.
    End,
    /// At the first record with this timestamp or a later one.
    Time(i64),
}
