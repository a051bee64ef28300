//! Looking up offsets, at a leader that a majority has just confirmed.

use std::sync::Arc;

use logmill_proto::v1::{Error, Operation};

use super::{Broker, turns::LOOKUPS};
use crate::{partition::Partition, replica::not_leader};

/// A record to find, beside the partition's bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lookup {
    /// None.
    Bounds,
    /// The first whose timestamp is at least this.
    AtTime(i64),
    /// The first with the largest timestamp.
    LargestTimestamp,
}

/// The offsets of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offsets {
    /// The first offset retained.
    pub start_offset: i64,
    /// The offset after the last one that can be read at the isolation asked for.
    pub end_offset: i64,
    /// The offset and timestamp of the record that was looked up, if there is one.
    pub found: Option<(i64, i64)>,
    /// The term in which that record was appended. Without one, the current term.
    pub term: u64,
    /// The size of the leader's log.
    pub size_bytes: u64,
}

impl Broker {
    /// Looks up offsets in a partition that this node leads.
    pub async fn offsets(
        &self,
        topic: &str,
        partition: u32,
        lookup: Lookup,
        read_uncommitted: bool,
    ) -> Result<Offsets, Error> {
        let local = self.confirmed(topic, partition).await?;
        let view = local.view();
        let (through_index, end_offset) = if read_uncommitted {
            (view.applied_index, view.end_offset)
        } else {
            (view.closed_index, view.stable_offset)
        };
        let reader = local.reader().clone();
        let found = match lookup {
            Lookup::Bounds => Ok(None),
            Lookup::AtTime(time) => {
                LOOKUPS.run(move || reader.offset_for_time(time, view.start_offset, through_index)).await?
            }
            Lookup::LargestTimestamp => {
                LOOKUPS.run(move || reader.max_timestamp(view.start_offset, through_index)).await?
            }
        };
        let found = found.map_err(|error| local.read_failed(error))?;
        let term = found.map_or(view.term, |(offset, _)| local.state().term_of_offset(offset));
        Ok(Offsets {
            start_offset: view.start_offset,
            end_offset,
            found,
            term,
            size_bytes: local.reader().size_bytes(),
        })
    }

    /// The term in which this node leads the partition, which Kafka calls the leader epoch.
    pub async fn leader_term(&self, topic: &str, partition: u32) -> Result<u64, Error> {
        Ok(self.find_leading(Operation::Describe, topic, 0, partition).await?.1.view().term)
    }

    /// The latest term up to `term` that the partition knows, and the offset at which that ended.
    pub async fn end_of_term(
        &self,
        topic: &str,
        partition: u32,
        term: u64,
    ) -> Result<Option<(u64, i64)>, Error> {
        Ok(self.confirmed(topic, partition).await?.state().end_of_term(term))
    }

    async fn confirmed(&self, topic: &str, partition: u32) -> Result<Arc<Partition>, Error> {
        let (_, local) = self.find_leading(Operation::Describe, topic, 0, partition).await?;
        local.confirm().await.map_err(|_| not_leader())?;
        Ok(local)
    }
}
