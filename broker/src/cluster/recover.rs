//! The edits of a recovery after a majority is lost.

use std::{collections::BTreeSet, sync::Arc};

use super::{Edit, JobFailure, JobRecord, JobState, Placement};
use crate::ids::{NodeId, PartitionId, ReplicaId};

/// More than any counter has risen in changes that no surviving copy of the controller has.
const UNHEARD: u64 = 1 << 14;

impl Edit {
    /// Forgets the nodes and their replicas at once. Their disks may not come back.
    pub fn give_up_nodes(&mut self, lost: &BTreeSet<NodeId>) {
        for (id, node) in self.metadata.nodes.extract_if(.., |id, _| lost.contains(id)) {
            self.metadata.cluster.removed.insert(node.disk, id);
        }
        let survives = |replica: &ReplicaId| !lost.contains(&replica.node());
        let touched =
            self.groups().filter(|(_, placement)| !placement.all().all(|replica| survives(&replica)));
        for partition in touched.map(|(partition, _)| partition).collect::<Vec<_>>() {
            self.change_placement(partition, |placement| {
                placement.replicas.retain(survives);
                placement.retiring.retain(survives);
                placement.epoch += 1;
            });
        }
    }

    /// Leaves a group with the replica that is now its only voter, or else with a new one on `spare`. The balancer adds
    /// the others.
    pub fn go_on_from(
        &mut self,
        partition: PartitionId,
        source: Option<ReplicaId>,
        epoch: u64,
        spare: NodeId,
    ) {
        if self.placement(partition).is_none_or(|placement| placement.epoch >= epoch) {
            return;
        }
        if partition == PartitionId::CONTROLLER {
            self.outrun_lost_changes();
        }
        let only = source.unwrap_or_else(|| ReplicaId::new(spare, self.new_id()));
        let founders = if source.is_none() { vec![only] } else { Vec::new() };
        self.change_placement(partition, |placement| {
            *placement = Placement { epoch, replicas: vec![only], founders, ..Placement::default() }
        });
    }

    /// Clients may remember ids from lost changes. Leaders and tasks that acted on them ignore what seems older.
    fn outrun_lost_changes(&mut self) {
        self.metadata.cluster.last_id += 64 * UNHEARD;
        for partition in self.partitions().map(|(partition, _)| partition).collect::<Vec<_>>() {
            self.change_placement(partition, |placement| placement.epoch += UNHEARD);
        }
        self.metadata.jobs.values_mut().for_each(|job| Arc::make_mut(job).run += UNHEARD);
    }

    /// Fails a job so that only a reset which clears its state starts it again.
    pub fn break_job(&mut self, name: &str, reason: &str) {
        let Some(job) = self.jobs.get(name).cloned() else { return };
        let failure = JobFailure::new(format!(
            "after a recovery job {name} cannot go on exactly: {reason}; start it afresh with `logmill job reset {name} \
             --to-beginning --clear-state`, or delete it"
        ));
        let state = JobState::Failed(JobFailure { needs_reset: true, ..failure });
        self.put_job(JobRecord { state, ..JobRecord::clone(&job) });
    }
}
