//! The transaction coordinator, for native and Kafka producers alike.
//!
//! `machine` holds all the rules, and does no IO. `calls` takes each request to the right machine, and `markers`
//! tells partitions and groups how a transaction ended.
//!
//! No transaction can hang. Before a partition or group takes a transaction's first write, it asks here whether
//! it will get that transaction's marker (`verify`), and it refuses the write if a marker came while it asked.

mod calls;
mod machine;
mod markers;
mod records;
#[cfg(feature = "sim")]
pub(crate) mod sim;
#[cfg(test)]
mod tests;
mod verify;

pub(crate) use self::machine::Transactions;
