//! The records of the transactions' topic, as docs/formats.md describes them.

use prost::Message;

/// The state of a transactional id.
pub(super) const TRANSACTION: u32 = 1;

#[derive(Clone, Message)]
pub(super) struct Key {
    #[prost(uint32, tag = 1)]
    pub kind: u32,
    #[prost(string, tag = 2)]
    pub transactional_id: String,
}

impl Key {
    pub fn new(transactional_id: &str) -> Self {
        Self { kind: TRANSACTION, transactional_id: transactional_id.to_owned() }
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Producer {
    #[prost(int64, tag = 1)]
    pub id: i64,
    #[prost(int32, tag = 2)]
    pub epoch: i32,
}

/// A partition by its topic's id, so that a later topic of the same name gets no marker.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub(crate) struct Place {
    #[prost(uint64, tag = 1)]
    pub topic_id: u64,
    #[prost(uint32, tag = 2)]
    pub partition: u32,
}

#[derive(Clone, Message)]
pub(super) struct Transaction {
    /// Who may call.
    #[prost(message, required, tag = 1)]
    pub producer: Producer,
    /// Who that was before, if it is the same program: one that may have missed the answer with its new epoch,
    /// or whose transaction timed out. It may ask again.
    #[prost(message, optional, tag = 2)]
    pub previous: Option<Producer>,
    #[prost(enumeration = "logmill_proto::v1::TransactionState", tag = 3)]
    pub state: i32,
    /// Counts the id's transactions from 1, so that a late marker cannot end the next one.
    #[prost(uint64, tag = 4)]
    pub serial: u64,
    /// Sorted.
    #[prost(message, repeated, tag = 5)]
    pub partitions: Vec<Place>,
    #[prost(string, repeated, tag = 6)]
    pub groups: Vec<String>,
    /// What the markers of an ending transaction say.
    #[prost(message, required, tag = 7)]
    pub marked_by: Producer,
    #[prost(uint32, tag = 8)]
    pub timeout_ms: u32,
    #[prost(int64, tag = 9)]
    pub start_time: i64,
    #[prost(int64, tag = 10)]
    pub update_time: i64,
}
