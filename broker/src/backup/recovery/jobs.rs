//! Whether each job can go on exactly, when every stuck partition has lost a tail of its own.
//!
//! | A task's last commit                              | If it ran on, it would            |
//! |---------------------------------------------------|-----------------------------------|
//! | Has read past the end of an input                 | Skip the next records there       |
//! | Takes an output for delivered that is missing     | Wait for ever at the gap          |
//! | Is older than an output in a destination          | Have its next outputs dropped     |

use std::collections::BTreeMap;

use logmill_proto::v1::Error;
use logmill_streams::runtime::StagePlan;

use super::plan::{Copies, Plan};
use crate::{
    cluster::{JobRecord, Metadata},
    ids::{JobId, PartitionId, ReplicaId},
    jobs::worker::Summary,
    replica::Sender,
};

struct Judge<'a> {
    metadata: &'a Metadata,
    plan: &'a Plan,
    copies: &'a Copies<'a>,
    /// The last sequence that each destination has from each task.
    marks: BTreeMap<Sender, BTreeMap<PartitionId, u64>>,
    restarts: Vec<ReplicaId>,
}

/// The jobs that are broken, with the reason, and the changelog replicas to restart.
pub(super) fn judge(
    metadata: &Metadata,
    plan: &Plan,
    copies: &Copies<'_>,
) -> Result<(BTreeMap<String, String>, Vec<ReplicaId>), Error> {
    let mut judge = Judge { metadata, plan, copies, marks: BTreeMap::new(), restarts: Vec::new() };
    for (partition, group) in copies.iter().filter(|(id, _)| metadata.placement(**id).is_some()) {
        for mark in &group[0].marks {
            let sender = Sender {
                job: JobId(mark.job),
                epoch: mark.epoch,
                stage: mark.stage,
                partition: mark.partition,
            };
            judge.marks.entry(sender).or_default().insert(*partition, mark.sequence);
        }
    }
    let mut broken = BTreeMap::new();
    for job in metadata.jobs.values() {
        let mut reason = judge.global_tables(job);
        for (stage, index) in
            job.plan.stages.iter().flat_map(|stage| (0..stage.partitions).map(move |index| (stage, index)))
        {
            reason = reason.or(judge.task(job, stage, index)?);
        }
        broken.extend(reason.map(|reason| (job.name.clone(), reason)));
    }
    Ok((broken, judge.restarts))
}

fn partition_of(job: &JobRecord, topic: &str, index: u32) -> Option<PartitionId> {
    Some(PartitionId { topic: *job.topics.get(topic)?, index })
}

impl Judge<'_> {
    /// The end of a partition that may have lost its tail. The others go on meanwhile, and have lost nothing.
    fn cut_end(&self, partition: PartitionId) -> Option<i64> {
        self.plan.stuck.get(&partition).filter(|stuck| stuck.frozen).map(|stuck| stuck.end_offset)
    }

    /// A node without a replica reads a global table from its leader, and so may be ahead of every copy that is left.
    fn global_tables(&self, job: &JobRecord) -> Option<String> {
        let topics = job.plan.globals.iter().filter_map(|global| self.metadata.topics.get(&global.topic));
        let survivors = self.metadata.nodes.len() - self.plan.lost.len();
        let holders = |partition| {
            self.copies
                .get(&partition)
                .map_or(0, |group| group.iter().filter(|copy| copy.last_index > 0).count())
        };
        let mut partitions = topics.flat_map(|topic| topic.partition_ids());
        let ahead = partitions
            .find(|partition| self.cut_end(*partition).is_some() && holders(*partition) < survivors)?;
        Some(format!(
            "its global table may hold rows that {} has lost, until every job that reads that topic is deleted",
            self.metadata.describe(ahead)
        ))
    }

    fn task(&mut self, job: &JobRecord, stage: &StagePlan, index: u32) -> Result<Option<String>, Error> {
        let Some(changelog) = partition_of(job, &stage.changelog, index) else { return Ok(None) };
        let name = |partition| self.metadata.describe(partition);
        let group = self.copies.get(&changelog).map_or(&[][..], Vec::as_slice);
        let Some(best) = group.first().filter(|best| best.last_index > 0) else {
            return Ok(self
                .cut_end(changelog)
                .map(|_| format!("its state in {} has no copy left", name(changelog))));
        };
        let summary =
            if best.summary.is_empty() { Summary::default() } else { Summary::read(best.summary.clone())? };
        if summary.run > job.run {
            return Ok(Some(
                "it has run since an update, reset or resume that the controller has lost".to_owned(),
            ));
        }

        for input in &stage.inputs {
            let Some(partition) = partition_of(job, &input.topic, index) else { continue };
            let start = job.starts.get(&input.topic).and_then(|starts| starts.get(index as usize)).copied();
            let read = summary
                .positions
                .iter()
                .filter(|mark| mark.partition_id() == partition && summary.resets == job.resets);
            let position = read.map(|mark| mark.value).max().or(start).unwrap_or(0);
            if let Some(end) = self.cut_end(partition).filter(|end| position > *end) {
                return Ok(Some(format!(
                    "it has read {} up to offset {position}, and that now ends at {end}",
                    name(partition)
                )));
            }
        }

        let sender = Sender { job: job.id, epoch: job.epoch, stage: stage.id.0, partition: index };
        let marks = self.marks.remove(&sender).unwrap_or_default();
        let sent: BTreeMap<_, _> =
            summary.sequences.iter().map(|mark| (mark.partition_id(), mark.value as u64)).collect();
        let is_cut = self.cut_end(changelog).is_some();
        if let Some((to, _)) =
            marks.iter().find(|(to, mark)| is_cut && **mark > sent.get(*to).copied().unwrap_or(0))
        {
            return Ok(Some(format!("{} has outputs of commits that are lost", name(*to))));
        }
        let cut_destinations: Vec<_> =
            sent.into_iter().filter(|(to, _)| self.cut_end(*to).is_some()).collect();
        for (to, last) in &cut_destinations {
            let kept = best.undelivered.iter().find(|first| first.to == Some((*to).into()));
            if kept.map_or(last + 1, |first| first.sequence) > marks.get(to).copied().unwrap_or(0) + 1 {
                return Ok(Some(format!("{} has lost outputs that the job cannot send again", name(*to))));
            }
        }
        if !is_cut && !cut_destinations.is_empty() {
            self.restarts.extend(group.iter().map(|copy| ReplicaId(copy.id)));
        }
        Ok(None)
    }
}
