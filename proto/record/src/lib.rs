//! Record batches, serdes and the partitioner of Logmill.
//!
//! Apart from what `logmill-client` and `logmill-streams` re-export, this crate may change in any release.
//!
//! A [`Batch`] has the layout of Kafka's RecordBatch v2. The same bytes travel from the producer to
//! the disk and on to the consumer: they are checked once, on entry, and never re-encoded.
//!
//! ```
//! use logmill_record::{Batch, BatchBuilder, Headers, Limits};
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(1_000, Some(b"key"), Some(b"value"), Headers::NONE);
//! let batch = Batch::validate(builder.finish().into_bytes(), &Limits::default())?;
//!
//! let records = batch.records(1 << 20)?;
//! for record in records.iter() {
//!     assert_eq!(record?.value, Some(&b"value"[..]));
//! }
//! # Ok::<(), logmill_record::BatchError>(())
//! ```
//!
//! Without the default feature `compression` the crate builds for WebAssembly, writes uncompressed
//! batches and refuses to read compressed ones.

mod batch;
mod builder;
#[cfg(feature = "compression")]
mod codecs;
mod compression;
mod error;
mod format;
mod header;
mod layout;
mod partitioner;
mod records;
mod serdes;
mod validate;
mod varint;

pub use batch::{Batch, ProducerStamp, Split, stamped_prefix};
pub use builder::BatchBuilder;
pub use compression::{Compression, UnknownCompression};
pub use error::BatchError;
pub use format::Format;
pub use header::{Header, HeaderIter, HeaderRef, Headers};
pub use layout::BATCH_HEADER_BYTES;
pub use partitioner::{murmur2, partition_for_key};
pub use records::{Record, RecordCursor, RecordIter, RecordRef, Records};
pub use serdes::{Encoded, Json, Serde, SerdeError};
pub use validate::Limits;
