//! Handing fetched records to the application. Within a batch this takes no lock.

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use logmill_record::{Batch, BatchError, Serde, SerdeError};

use super::rebalance::Listener;
use super::received::{Received, ReceivedBatch};
use super::state::{Item, Progress, Shared};
use crate::{Error, Result, TopicPartition};

/// Well above what a broker lets in, so this only stops a damaged batch.
const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

pub(super) struct Reader {
    pub shared: Arc<Shared>,
    pub listener: Option<Listener>,
    /// After a fatal error.
    pub ended: bool,
    /// The batch being read. It stays until the next poll, which marks its last record as processed.
    current: Option<ReceivedBatch>,
}

impl Reader {
    pub fn new(shared: Arc<Shared>, listener: Option<Listener>) -> Self {
        Self { shared, listener, ended: false, current: None }
    }

    #[inline]
    pub fn poll_record<K: Serde, V: Serde>(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Received<K, V>>>> {
        Poll::Ready(ready!(self.poll_current(context))?.map(take_record).transpose())
    }

    pub fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<ReceivedBatch>>> {
        Poll::Ready(Ok(ready!(self.poll_current(context))?.map(|current| {
            let batch = current.clone();
            current.remaining = 0;
            current.progress.returned.store(current.next_offset, Relaxed);
            batch
        })))
    }

    /// Drops the rest of the batch being read, if it is of this partition.
    pub fn forget_current(&mut self, name: &TopicPartition) {
        let is_it =
            |batch: &&mut ReceivedBatch| batch.partition() == name.partition && batch.topic() == name.topic;
        if let Some(current) = self.current.as_mut().filter(is_it) {
            current.remaining = 0;
        }
    }

    /// The batch being read, with at least one record left. `None` at the end.
    #[inline]
    fn poll_current(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<&mut ReceivedBatch>>> {
        let polls = &self.shared.polls;
        polls.store(polls.load(Relaxed).wrapping_add(1), Relaxed);
        let has_records = self.current.as_ref().is_some_and(|current| {
            current.progress.processed.store(current.progress.returned.load(Relaxed), Relaxed);
            current.remaining > 0
        });
        if !has_records || self.shared.has_changes.load(Relaxed) {
            ready!(self.poll_advance(context))?;
        }
        Poll::Ready(Ok(self.current.as_mut()))
    }

    fn poll_advance(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            if self.shared.has_changes.load(Relaxed) {
                self.apply_changes()?;
            }
            self.current.take_if(|current| current.remaining == 0);
            if self.current.is_some() || self.ended {
                return Poll::Ready(Ok(()));
            }

            let Shared { settings, state, wake_fetcher, .. } = &*self.shared;
            let mut state = state.lock();
            let was_full = state.buffered_bytes >= settings.buffer_bytes;
            let Some(item) = state.pop() else {
                if !state.changes.is_empty() {
                    continue;
                }
                if state.partitions.is_empty() && state.subscription.is_empty() {
                    let advice =
                        "the consumer has nothing to read; call assign_topic(), assign() or subscribe()";
                    return Poll::Ready(Err(Error::usage(advice)));
                }
                let all_read = || state.partitions.values().all(|assigned| assigned.is_finished());
                if settings.stop_at_end && !state.awaiting_assignment && all_read() {
                    return Poll::Ready(Ok(()));
                }
                state.waker = Some(context.waker().clone());
                return Poll::Pending;
            };
            if was_full && state.buffered_bytes < settings.buffer_bytes {
                wake_fetcher.notify_one();
            }
            drop(state);

            match item {
                Item::Error { error, .. } => return Poll::Ready(Err(error)),
                Item::Records { progress, batch, next_offset } => {
                    let opened = batch.map_or(Ok(None), |batch| open(&progress, &batch, next_offset));
                    if !matches!(opened, Ok(Some(_))) {
                        progress.returned.store(next_offset, Relaxed);
                    }
                    self.current = opened.map_err(|error| progress.damaged(&error))?;
                    if self.current.is_none() {
                        progress.processed.store(next_offset, Relaxed);
                    }
                }
            }
        }
    }
}

/// Unpacks a batch and skips the records before the consumer's position. `None` if that leaves none.
fn open(
    progress: &Arc<Progress>,
    batch: &Batch,
    next_offset: i64,
) -> Result<Option<ReceivedBatch>, BatchError> {
    let records = batch.records(MAX_DECOMPRESSED_BYTES)?;
    let position = progress.returned.load(Relaxed);
    let mut iter = records.iter();
    let (mut cursor, mut remaining) = (iter.cursor(), records.len());
    while iter.next().transpose()?.is_some_and(|record| record.offset < position) {
        (cursor, remaining) = (iter.cursor(), remaining - 1);
    }
    Ok((remaining > 0).then(|| ReceivedBatch {
        progress: progress.clone(),
        records,
        cursor,
        remaining,
        next_offset,
    }))
}

/// Takes the next record. One that cannot be decoded is passed over, with an error that says where it is.
#[inline]
fn take_record<K: Serde, V: Serde>(batch: &mut ReceivedBatch) -> Result<Received<K, V>> {
    let ReceivedBatch { progress, records, cursor, remaining, next_offset } = batch;
    let mut iter = records.iter_from(*cursor);
    let record = match iter.next().unwrap_or(Err(BatchError::Malformed("it ends early"))) {
        Ok(record) => record,
        Err(error) => {
            *remaining = 0;
            progress.returned.store(*next_offset, Relaxed);
            return Err(progress.damaged(&error));
        }
    };
    (*cursor, *remaining) = (iter.cursor(), *remaining - 1);
    progress
        .returned
        .store(if *remaining == 0 { *next_offset } else { record.offset.wrapping_add(1) }, Relaxed);

    let undecodable = |part, error| undecodable(progress, record.offset, part, error);
    Ok(Received {
        key: K::decode_shared(records.buffer(), record.key).map_err(|error| undecodable("key", error))?,
        value: V::decode_shared(records.buffer(), record.value)
            .map_err(|error| undecodable("value", error))?,
        topic: progress.topic.clone(),
        partition: progress.partition,
        offset: record.offset,
        timestamp: record.timestamp,
        headers: record.headers.to_vec(),
    })
}

#[cold]
fn undecodable(progress: &Progress, offset: i64, part: &str, error: SerdeError) -> Error {
    let name = TopicPartition::new(&*progress.topic, progress.partition);
    Error::from(error).context(format_args!("cannot decode the {part} at offset {offset} in {name}"))
}
