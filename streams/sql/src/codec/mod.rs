//! How rows and keys become bytes: in users' topics, and inside a job.

pub(crate) mod binary;
pub(crate) mod csv;
pub(crate) mod json;
mod json_scan;
pub(crate) mod key;
pub(crate) mod record;
