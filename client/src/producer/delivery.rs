//! The future of a record's offset. All records of a batch share one completion.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::{Error, Result};

/// Where a record was written. It is on the disks of a majority of the partition's replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ack {
    /// The record's partition.
    pub partition: u32,
    /// The record's offset.
    pub offset: i64,
    /// The timestamp that the broker gave it, if the topic uses `LogAppendTime`.
    pub append_time: Option<i64>,
}

#[derive(Debug)]
pub(super) enum Outcome {
    /// The acknowledgement of the batch's first record.
    Written(Ack),
    Failed(Error),
    /// The batch was too large, and goes on as two: the records before `at`, and the rest.
    Split {
        at: u32,
        halves: [Arc<Completion>; 2],
    },
}

#[derive(Debug, Default)]
pub(super) struct Completion {
    outcome: OnceLock<Outcome>,
    waiting: Mutex<Vec<Waker>>,
}

impl Completion {
    pub fn complete(&self, outcome: Outcome) {
        if self.outcome.set(outcome).is_ok() {
            let waiting = std::mem::take(&mut *self.waiting.lock());
            waiting.into_iter().for_each(Waker::wake);
        }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.outcome.get(), Some(Outcome::Written(_) | Outcome::Failed(_)))
    }
}

/// Resolves once the record is written, or has failed for good.
///
/// Dropping it does not withdraw the record. [`Producer::flush`](crate::Producer::flush) reports a
/// failure whether or not anybody awaited the delivery.
#[derive(Debug)]
pub struct Delivery {
    completion: Arc<Completion>,
    index: u32,
    /// Our place in the completion's wakers, so that polling again does not add another.
    waker_slot: Option<u32>,
}

impl Delivery {
    #[inline]
    pub(super) fn new(completion: Arc<Completion>, index: u32) -> Self {
        Self { completion, index, waker_slot: None }
    }

    /// Resolves after every record of the batch, even if that is split.
    pub(super) fn of_whole(completion: Arc<Completion>) -> Self {
        Self::new(completion, u32::MAX)
    }
}

impl Future for Delivery {
    type Output = Result<Ack>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Ack>> {
        let this = self.get_mut();
        loop {
            match this.completion.outcome.get() {
                Some(&Outcome::Written(first)) => {
                    return Poll::Ready(Ok(Ack {
                        offset: first.offset.wrapping_add(this.index.into()),
                        ..first
                    }));
                }
                Some(Outcome::Failed(error)) => return Poll::Ready(Err(error.clone())),
                Some(Outcome::Split { at, halves: [first, second] }) => {
                    *this = match this.index.checked_sub(*at) {
                        None => Self::new(first.clone(), this.index),
                        Some(index) => Self::new(second.clone(), index),
                    };
                }
                None => {
                    let mut waiting = this.completion.waiting.lock();
                    // The outcome is set before the wakers are taken, so this check cannot miss it.
                    if this.completion.outcome.get().is_some() {
                        continue;
                    }
                    match this.waker_slot {
                        Some(slot) => waiting[slot as usize].clone_from(context.waker()),
                        None => {
                            this.waker_slot = Some(waiting.len() as u32);
                            waiting.push(context.waker().clone());
                        }
                    }
                    return Poll::Pending;
                }
            }
        }
    }
}
