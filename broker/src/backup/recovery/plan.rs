//! Which groups can never elect a leader again, and which copy each goes on from.

use std::collections::{BTreeMap, BTreeSet};

use logmill_proto::v1::{BrokenJob, Error, RecoverClusterResponse, RecoveredPartition};

use super::{Surveys, jobs};
use crate::{
    backup::refused,
    cluster::Metadata,
    ids::{NodeId, PartitionId, ReplicaId, TopicId},
    peer::proto::SurveyedReplica,
};

/// How far a recovered group's epoch jumps, so that its leader ignores every placement from before.
const EPOCH_JUMP: u64 = 1 << 32;
const TRANSACTIONS: &str = "__transactions";

pub(super) struct Plan {
    pub lost: BTreeSet<NodeId>,
    pub stuck: BTreeMap<PartitionId, Stuck>,
    /// The reason, by the job's name.
    pub broken: BTreeMap<String, String>,
    /// Changelog replicas whose tasks must deliver again what they took for delivered.
    pub restarts: Vec<ReplicaId>,
    /// Damaged copies of partitions that have no other.
    pub set_aside: Vec<ReplicaId>,
}

pub(super) struct Stuck {
    /// Without one the group starts empty.
    pub source: Option<ReplicaId>,
    pub end_offset: i64,
    pub epoch: u64,
    /// Its log cannot change. Otherwise an earlier run has got it going, and only its placement is left to do.
    pub frozen: bool,
    /// Other survivors have a copy too, which is dropped.
    pub has_rivals: bool,
}

/// The running replicas of each group, the one with the longest log first.
pub(super) type Copies<'a> = BTreeMap<PartitionId, Vec<&'a SurveyedReplica>>;

pub(super) fn copies(surveys: &Surveys) -> Copies<'_> {
    let mut copies = Copies::new();
    for replica in surveys.values().flat_map(|survey| &survey.replicas) {
        copies
            .entry(PartitionId { topic: TopicId(replica.topic), index: replica.index })
            .or_default()
            .push(replica);
    }
    // A replica that an earlier run chose stays chosen, though the ones left behind may have seen later terms.
    let rank = |copy: &&SurveyedReplica| (copy.epoch / EPOCH_JUMP, copy.last_term, copy.last_index);
    copies.values_mut().for_each(|group| group.sort_by_key(|copy| std::cmp::Reverse(rank(copy))));
    copies
}

impl Plan {
    pub fn new(metadata: &Metadata, lost: BTreeSet<NodeId>, surveys: &Surveys) -> Self {
        let (copies, mut stuck) = (copies(surveys), BTreeMap::new());
        for (partition, placement) in metadata.groups() {
            let group = copies.get(&partition).map_or(&[][..], Vec::as_slice);
            let best = group.first().filter(|best| best.last_index > 0);
            let running = |voter: &&u64| group.iter().any(|copy| copy.id == **voter);
            let frozen =
                best.is_none_or(|best| best.voters.iter().filter(running).count() * 2 <= best.voters.len());
            let jumped =
                best.map(|best| best.epoch).filter(|epoch| epoch / EPOCH_JUMP > placement.epoch / EPOCH_JUMP);
            if frozen || jumped.is_some() {
                let next = (placement.epoch.max(jumped.unwrap_or(0)) / EPOCH_JUMP + 1) * EPOCH_JUMP;
                let epoch = jumped.filter(|_| !frozen).unwrap_or(next);
                let (source, end_offset) =
                    (best.map(|best| ReplicaId(best.id)), best.map_or(0, |best| best.end_offset));
                stuck.insert(
                    partition,
                    Stuck { source, end_offset, epoch, frozen, has_rivals: group.len() > 1 },
                );
            }
        }
        Self { lost, stuck, broken: BTreeMap::new(), restarts: Vec::new(), set_aside: Vec::new() }
    }

    pub fn controller_source(&self) -> Option<ReplicaId> {
        self.stuck.get(&PartitionId::CONTROLLER)?.source
    }

    pub fn frozen(&self) -> impl Iterator<Item = PartitionId> {
        self.stuck.iter().filter(|(_, stuck)| stuck.frozen).map(|(partition, _)| *partition)
    }

    pub fn spare(&mut self, partition: PartitionId) {
        self.stuck.remove(&partition);
    }

    /// Works out what follows for jobs, transactions and damaged copies.
    pub fn judge(&mut self, metadata: &Metadata, surveys: &Surveys) -> Result<(), Error> {
        if self.stuck.get(&PartitionId::CONTROLLER).is_some_and(|stuck| stuck.source.is_none()) {
            return Err(refused(
                "no node has a sound copy of the metadata; restore a backup into a new cluster",
            ));
        }
        let damaged: BTreeSet<_> = surveys.values().flat_map(|survey| &survey.damaged).collect();
        for (partition, stuck) in &mut self.stuck {
            // A coordinator that had forgotten a transaction would give its serial out again, and partitions would
            // take the markers of the next one for repeats. New producer ids start new serials.
            if is_of_transactions(metadata, *partition) {
                (stuck.source, stuck.end_offset) = (None, 0);
            }
            let replicas = metadata.placement(*partition).into_iter().flat_map(|placement| placement.all());
            self.set_aside.extend(replicas.filter(|replica| damaged.contains(&replica.0)));
        }
        (self.broken, self.restarts) = jobs::judge(metadata, self, &copies(surveys))?;
        Ok(())
    }

    pub fn describe(&self, metadata: &Metadata, cluster: u64) -> RecoverClusterResponse {
        let recovered = |(partition, stuck): (&PartitionId, &Stuck)| {
            Some(RecoveredPartition {
                topic: metadata.topic_by_id(partition.topic)?.name.clone(),
                partition: partition.index,
                source_node: stuck.source.map(|source| source.node().0),
                end_offset: stuck.end_offset,
            })
        };
        let broken =
            |(name, reason): (&String, &String)| BrokenJob { name: name.clone(), reason: reason.clone() };
        let choices: Vec<_> =
            self.stuck.iter().map(|(partition, stuck)| (partition, stuck.source, stuck.epoch)).collect();
        let essence = format!("{cluster} {:?} {choices:?} {:?}", self.lost, self.broken.keys());
        let confirmation = format!("{:08x}", crc32fast::hash(essence.as_bytes()));
        RecoverClusterResponse {
            confirmation: if self.stuck.is_empty() { String::new() } else { confirmation },
            done: false,
            controller: self.stuck.contains_key(&PartitionId::CONTROLLER),
            partitions: self
                .stuck
                .iter()
                .filter_map(recovered)
                .filter(|found| found.topic != TRANSACTIONS)
                .collect(),
            broken_jobs: self.broken.iter().map(broken).collect(),
            forgets_transactions: self.stuck.keys().any(|partition| is_of_transactions(metadata, *partition)),
        }
    }
}

fn is_of_transactions(metadata: &Metadata, partition: PartitionId) -> bool {
    metadata.topic_by_id(partition.topic).is_some_and(|topic| topic.name == TRANSACTIONS)
}
