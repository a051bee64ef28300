//! Retention and compaction: deciding when. How is in `logmill_storage`, and how far is safe in `replica`.
//!
//! The leader turns retention into a `Trim` entry, so that every replica has the same start offset. Each
//! replica then deletes and compacts its own segments, one partition at a time.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::Error;
use logmill_record::Batch;
use logmill_storage::{CleanPolicy, Compaction, Entry, SegmentInfo, Verdict};
use tokio::time::{Instant, sleep, timeout};

use super::{NodeState, clock::disagreement_ms, now_ms};
use crate::{
    cluster::{Metadata, TopicConfig},
    error::unavailable,
    ids::PartitionId,
    partition::Partition,
    planted::{self, Bug},
    replica::{DeliveryOrigin, EntryKind, PartitionState, Proposal},
};

/// The memory for one compaction's keys.
const KEY_MAP_BYTES: usize = 64 << 20;
/// How long an explicit compaction waits without getting any further.
const COMPACT_PATIENCE: Duration = Duration::from_secs(15);
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(2);
const COMPACT_POLL: Duration = Duration::from_millis(20);

/// Judges entries for compaction: aborted transactions and void commits count for nothing.
pub fn compaction_verdict(state: PartitionState) -> Box<dyn Fn(&Entry) -> Verdict + Send> {
    Box::new(move |entry| {
        let offset = entry.header.base_offset;
        let aborted = |batch: Batch| {
            batch.is_transactional()
                && state.producers.aborted_between(offset, offset + 1).iter().any(|span| span.covers(&batch))
        };
        let discard = match EntryKind::of(entry) {
            Some(EntryKind::Changes) => state.is_void(entry.header.index),
            Some(EntryKind::Records) => Batch::from_stored(entry.payload.clone()).is_ok_and(aborted),
            _ => false,
        };
        // A task that has fallen silent says so only once, and a reader that missed it would wait for ever.
        let is_last_word = |origin: DeliveryOrigin| origin.sequence == state.delivered(origin.sender);
        match DeliveryOrigin::of(entry).is_some_and(is_last_word) {
            true => Verdict::ByKeyKeepingEntry,
            false if discard => Verdict::Discard,
            false => Verdict::ByKey,
        }
    })
}

pub(super) async fn run(node: Arc<NodeState>) {
    let controller_config = TopicConfig::controller();
    let mut was_current = true;
    loop {
        sleep(node.config.clean_interval).await;
        // Settings that this node last saw before it was down or cut off may delete what is now to be kept.
        let current = matches!(timeout(CONTROLLER_PATIENCE, node.sync_metadata()).await, Ok(Ok(_)));
        if std::mem::replace(&mut was_current, current) && !current {
            tracing::warn!(
                "retention and compaction wait for the controller to confirm the topics' settings"
            );
        }
        let (metadata, now) = (node.metadata(), node.cautious_clock());
        let mut compactions = Vec::new();
        // Deleting is quick and frees space, so it goes first.
        for local in node.local_partitions() {
            let config = match metadata.topic_by_id(local.id.topic) {
                Some(topic) => &topic.config,
                None if local.id == PartitionId::CONTROLLER => &controller_config,
                None => continue,
            };
            let segments = local.reader().segments();
            if current && local.view().leading {
                lead(&local, &metadata, config, &segments, now).await;
            }
            delete_and_seal(&local, config, &segments, now).await;
            if current && let Some(through_index) = compaction_due(config, &segments, now) {
                compactions.push((local, config, through_index));
            }
        }
        let began = Instant::now();
        fastrand::shuffle(&mut compactions);
        for (local, config, through_index) in compactions {
            node.compact(&local, config, through_index).await;
            if began.elapsed() > node.config.clean_interval {
                break;
            }
        }
    }
}

async fn lead(
    local: &Partition,
    metadata: &Metadata,
    config: &TopicConfig,
    segments: &[SegmentInfo],
    now: i64,
) {
    let view = local.view();
    let before_offset =
        expired_before(config, segments, now, metadata.cluster.restored_at).min(view.stable_offset);
    // A refusal means that leadership has moved, and the next leader does the same.
    if before_offset > view.start_offset {
        let _ = timeout(Duration::from_secs(1), local.propose(Proposal::Trim { before_offset })).await;
    }
    let deleted = local.state().delivering_jobs().find(|job| metadata.job_is_deleted(*job));
    drop(deleted.map(|job| local.propose(Proposal::ForgetJob(job))));
}

/// The offset before which retention lets whole segments go. An old backup is not deleted as it is restored.
fn expired_before(config: &TopicConfig, segments: &[SegmentInfo], now: i64, restored_at: i64) -> i64 {
    let mut remaining: u64 = segments.iter().map(|segment| segment.bytes).sum();
    let expired = |segment: &&SegmentInfo| {
        remaining -= segment.bytes;
        let by_first = planted::is_on(Bug::RetainByOldestRecord);
        let written = if by_first { segment.first_append_time } else { written_by(segment, segments, now) };
        let age = now.saturating_sub(written.max(restored_at));
        let too_old = config.retention_ms.is_some_and(|most| age > most);
        let too_much = segment.sealed && config.retention_bytes.is_some_and(|most| remaining >= most);
        too_old || too_much || segment.base_offset == segment.next_offset
    };
    segments
        .iter()
        .take_while(expired)
        .filter(|segment| segment.base_offset < segment.next_offset)
        .last()
        .map_or(0, |last| last.next_offset)
}

/// When a segment was last written. A time that is yet to come is from a clock that was ahead, and would hold up
/// all later segments too. The first of those with a time in the past then stands in for it.
fn written_by(segment: &SegmentInfo, segments: &[SegmentInfo], now: i64) -> i64 {
    if segment.last_append_time <= now {
        return segment.last_append_time;
    }
    let later = segments.iter().skip_while(|other| other.first_index <= segment.first_index);
    let mut times =
        later.filter(|other| other.base_offset < other.next_offset).map(|other| other.first_append_time);
    // A segment that compaction emptied keeps its offsets, and has the time 0.
    times.find(|time| (1..=now).contains(time)).unwrap_or(segment.last_append_time)
}

/// Retention's decision for a topic with these settings.
#[cfg(feature = "sim")]
pub fn retained_from(settings: &[(&str, &str)], segments: &[SegmentInfo], now: i64) -> i64 {
    expired_before(&TopicConfig::from_pairs(settings), segments, now, 0)
}

async fn delete_and_seal(local: &Partition, config: &TopicConfig, segments: &[SegmentInfo], now: i64) {
    let start_offset = local.view().start_offset;
    if let Some(active) = segments.last().filter(|active| active.next_offset > active.base_offset) {
        let lag = config.compact.then_some(config.max_compaction_lag_ms);
        let max_age = [config.retention_ms, lag].into_iter().flatten().fold(config.segment_ms, i64::min);
        let too_old = now.saturating_sub(active.first_append_time) > max_age;
        // It would not age. This is not judged by `now`, or one slow clock would seal every segment.
        let from_the_future = disagreement_ms(active.first_append_time, now_ms()) > 0;
        if too_old || from_the_future || start_offset >= active.next_offset {
            local.with_replica(|replica| replica.seal());
        }
    }
    if start_offset > 0
        && segments.first().is_some_and(|first| first.sealed && first.next_offset <= start_offset)
    {
        local
            .clean(CleanPolicy {
                through_index: u64::MAX,
                trim_before_offset: Some(start_offset),
                compact: None,
            })
            .await;
    }
}

fn compactable<'a>(config: &TopicConfig, segments: &'a [SegmentInfo], now: i64) -> &'a [SegmentInfo] {
    let lag = config.min_compaction_lag_ms;
    let old_enough = |segment: &&SegmentInfo| {
        segment.compacted || lag == 0 || now.saturating_sub(written_by(segment, segments, now)) >= lag
    };
    &segments[..segments.iter().take_while(|segment| segment.sealed).take_while(old_enough).count()]
}

/// The index to compact through, if compacting is worth it now.
fn compaction_due(config: &TopicConfig, segments: &[SegmentInfo], now: i64) -> Option<u64> {
    let range = compactable(config, segments, now);
    let last = range.last().filter(|_| config.compact)?;
    let dirty = || range.iter().filter(|segment| !segment.compacted);
    let ratio = dirty().map(|segment| segment.bytes as f64).sum::<f64>()
        / range.iter().map(|segment| segment.bytes as f64).sum::<f64>();
    let overdue =
        |segment: &SegmentInfo| now.saturating_sub(segment.first_append_time) > config.max_compaction_lag_ms;
    let tombstones_expire = |at: i64| now.saturating_sub(at) >= config.delete_retention_ms;
    let due = dirty().next().is_some_and(|oldest| ratio >= config.min_dirty_ratio || overdue(oldest))
        || range.iter().any(|segment| segment.tombstones_cleaned_at.is_some_and(tombstones_expire));
    due.then_some(last.last_index)
}

impl NodeState {
    /// Seals and compacts this node's replica up to an index, as far as `min.compaction.lag.ms` allows.
    pub async fn compact_now(&self, partition: PartitionId, through_index: u64) -> Result<(), Error> {
        self.sync_metadata().await?;
        let mut deadline = Instant::now() + COMPACT_PATIENCE;
        let (mut sealed, mut first_dirty) = (false, 0);
        while Instant::now() < deadline {
            let metadata = self.metadata();
            let local = self.partition(partition).filter(|local| local.view().applied_index >= through_index);
            if let (Some(local), Some(topic)) = (local, metadata.topic_by_id(partition.topic)) {
                let segments = local.reader().segments();
                let wanted = |segment: &&SegmentInfo| {
                    segment.first_index <= through_index && segment.next_offset > segment.base_offset
                };
                if !std::mem::replace(&mut sealed, true) && segments.last().filter(wanted).is_some() {
                    local.with_replica(|replica| replica.seal());
                }
                let range = compactable(&topic.config, &segments, self.cautious_clock());
                let through = range.last().map_or(0, |last| last.last_index);
                if segments.iter().filter(wanted).all(|segment| segment.sealed)
                    && self.compact(&local, &topic.config, through).await
                {
                    let left = local
                        .reader()
                        .segments()
                        .iter()
                        .filter(wanted)
                        .find(|segment| !segment.compacted)
                        .map(|dirty| dirty.first_index);
                    match left.filter(|index| *index <= through) {
                        None => return Ok(()),
                        Some(index) if index > first_dirty => {
                            (first_dirty, deadline) = (index, Instant::now() + COMPACT_PATIENCE)
                        }
                        Some(_) => {}
                    }
                }
            }
            sleep(COMPACT_POLL).await;
        }
        Err(unavailable(format!(
            "{} cannot be compacted on node {} yet: it waits for a replica, a restore, an open transaction or a job's delivery; retry",
            self.metadata().describe(partition),
            self.id
        )))
    }

    async fn compact(&self, local: &Partition, config: &TopicConfig, through_index: u64) -> bool {
        // The verdict knows only what has ended by now, so the compaction goes no further.
        let state = local.state().clone();
        let through_index = through_index.min(state.compactable_index());
        // Tombstones wait for a clock that is far behind, but are not stamped with it.
        let now = now_ms();
        let caution_ms = disagreement_ms(now, self.cautious_clock()).max(0);
        let compaction = Compaction {
            now,
            delete_retention_ms: config.delete_retention_ms.saturating_add(caution_ms),
            keep_tombstones_from_offset: crate::jobs::first_unread_offset(self, local.id).await,
            map_bytes: KEY_MAP_BYTES,
            verdict: compaction_verdict(state),
        };
        local.clean(CleanPolicy { through_index, trim_before_offset: None, compact: Some(compaction) }).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 3600 * 1000;

    /// Segments of ten records each, written on these days.
    fn written_on(days: &[i64]) -> Vec<SegmentInfo> {
        let segment = |(place, day): (i64, &i64)| {
            let mut segment = SegmentInfo::default();
            (segment.base_offset, segment.next_offset) = (10 * place, 10 * place + 10);
            (segment.first_append_time, segment.last_append_time) = (day * DAY, day * DAY);
            segment.first_index = place as u64;
            segment
        };
        (0..).zip(days).map(segment).collect()
    }

    #[test]
    fn a_segment_from_the_future_takes_the_age_of_a_later_one_but_not_of_an_emptied_one() {
        let kept_from = |days| expired_before(&TopicConfig::default(), &written_on(days), 100 * DAY, 0);
        assert_eq!(kept_from(&[130, 90, 99]), 20);
        assert_eq!(kept_from(&[130, 99]), 0);
        assert_eq!(kept_from(&[130, 0, 131]), 0);
        assert_eq!(kept_from(&[130, 0, 99]), 0);
    }
}
