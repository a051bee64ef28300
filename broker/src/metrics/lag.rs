//! The tasks and groups of this node, and how far each is behind.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use futures_util::{StreamExt, stream};

use super::page::{Labels, Page, label};
use crate::{
    groups::{GroupPositions, group_positions},
    ids::PartitionId,
    jobs::{TaskFigures, offset_range, task_figures},
    node::NodeState,
};

/// For all the calls of a scrape together.
const PATIENCE: Duration = Duration::from_secs(1);
const CALLS_AT_ONCE: usize = 64;
/// Any client can make up groups, so their series need limits of their own.
const MAX_GROUPS: usize = 1000;
const MAX_GROUP_OFFSETS: usize = 50_000;

/// The readable offsets of each partition that somebody here reads. None where no answer came.
pub(super) struct Ranges(BTreeMap<PartitionId, Option<Range<i64>>>);

pub(super) struct Readers {
    tasks: Vec<TaskFigures>,
    groups: Vec<GroupPositions>,
    /// With those that are over the limits.
    all_groups: usize,
}

impl Readers {
    pub fn on(node: &std::sync::Arc<NodeState>) -> Self {
        let (groups, all_groups) = group_positions(node, MAX_GROUPS, MAX_GROUP_OFFSETS);
        Self { tasks: task_figures(node), groups, all_groups }
    }

    /// Taken after the positions, so that a reader that has caught up is not ahead of the end.
    pub async fn offset_ranges(&self, node: &NodeState) -> Ranges {
        let of_tasks = self.tasks.iter().flat_map(|task| &task.positions).map(|(id, _)| *id);
        let of_groups =
            self.groups.iter().flat_map(|group| group.topics.values().flatten()).map(|(id, _)| *id);
        let wanted: BTreeSet<_> = of_tasks.chain(of_groups).collect();
        let mut ranges: BTreeMap<_, _> = wanted.into_iter().map(|id| (id, local_range(node, id))).collect();

        let elsewhere: Vec<_> =
            ranges.iter().filter(|(_, range)| range.is_none()).map(|(id, _)| *id).collect();
        let mut answers = stream::iter(elsewhere)
            .map(|id| async move { (id, offset_range(node, id).await.ok()) })
            .buffer_unordered(CALLS_AT_ONCE);
        let gather = async {
            while let Some((id, range)) = answers.next().await {
                ranges.insert(id, range);
            }
        };
        drop(tokio::time::timeout(PATIENCE, gather).await);
        Ranges(ranges)
    }

    pub fn add_to(&self, page: &mut Page, ranges: &Ranges) {
        self.add_tasks(page, ranges);
        self.add_groups(page, ranges);
        page.gauge(
            "logmill_scrape_unanswered_partitions",
            "Partitions whose end was not known in time. The lags that need them are left out",
            ranges.0.values().filter(|range| range.is_none()).count() as f64,
        );
    }

    fn add_tasks(&self, page: &mut Page, ranges: &Ranges) {
        let series = |pick: &dyn Fn(&TaskFigures) -> Option<f64>| -> Vec<(Labels, f64)> {
            let labels = |task: &TaskFigures| {
                vec![
                    label("job_name", &task.job),
                    label("stage", task.stage),
                    label("partition", task.partition),
                ]
            };
            self.tasks.iter().filter_map(|task| Some((labels(task), pick(task)?))).collect()
        };
        let mut gauge = |name, help, pick: &dyn Fn(&TaskFigures) -> Option<f64>| {
            page.gauges(name, help, series(pick));
        };
        gauge("logmill_task_running", "Whether the task runs, or else restores or is stopped", &|task| {
            Some(task.running.into())
        });
        gauge("logmill_task_lag_records", "Offsets in the task's inputs past its last commit", &|task| {
            ranges.lag(task.positions.iter().copied())
        });
        gauge("logmill_task_clock_timestamp_seconds", "The task's event time, once it has one", &|task| {
            Some(task.progress.clock()? as f64 / 1000.0)
        });
        gauge("logmill_task_outbox_bytes", "Committed output that is not delivered yet", &|task| {
            Some(task.undelivered_bytes as f64)
        });
        gauge("logmill_task_state_bytes", "The task's stores, in memory and on disk", &|task| {
            Some(task.state_bytes as f64)
        });

        let mut counter = |name, help, pick: fn(&TaskFigures) -> u64| {
            page.counters(name, help, series(&|task| Some(pick(task) as f64)));
        };
        counter("logmill_task_processed_records", "Records that it has read", |task| task.progress.processed);
        counter("logmill_task_late_records", "Records whose window had closed", |task| task.progress.late);
        counter("logmill_task_bad_records", "Records skipped or dead-lettered", |task| task.progress.bad);
    }

    fn add_groups(&self, page: &mut Page, ranges: &Ranges) {
        let lags = self.groups.iter().flat_map(|group| {
            group.topics.iter().filter_map(|(topic, offsets)| {
                let lag = ranges.lag(offsets.iter().map(|(id, offset)| (*id, Some(*offset))))?;
                Some((vec![label("group", &group.name), label("topic", topic)], lag))
            })
        });
        page.gauges("logmill_group_lag_records", "Offsets in the topic past the group's commits", lags);
        page.gauges(
            "logmill_group_members",
            "The group's members",
            self.groups.iter().map(|group| (vec![label("group", &group.name)], group.members as f64)),
        );
        page.gauge(
            "logmill_scrape_omitted_groups",
            "Groups coordinated here that are left out, to bound the number of series",
            (self.all_groups - self.groups.len()) as f64,
        );
    }
}

impl Ranges {
    /// None unless every partition's end is known, since part of a lag would pass for the whole. Without a
    /// position, a reader is at the start.
    fn lag(&self, positions: impl Iterator<Item = (PartitionId, Option<i64>)>) -> Option<f64> {
        let behind = |(id, position): (PartitionId, Option<i64>)| {
            let range = self.0.get(&id)?.as_ref()?;
            // A client may commit any number.
            let position = position.filter(|offset| *offset >= 0).unwrap_or(range.start);
            Some(range.end.saturating_sub(position).max(0) as f64)
        };
        positions.map(behind).try_fold(0.0, |sum, lag| Some(sum + lag?))
    }
}

/// From this node's replica, if that keeps up with a leader.
fn local_range(node: &NodeState, id: PartitionId) -> Option<Range<i64>> {
    let (local, (_, claim)) = (node.partition(id)?, node.presence.claim(id)?);
    let view = local.view();
    (claim.in_sync.contains(&local.replica) && !view.stopped).then_some(view.start_offset..view.stable_offset)
}
