//! One partition's batches, from their numbering to their outcome. No IO and no clock.
//!
//! The partition takes only the producer's next sequence number, and answers a repeat of one of
//! its last five batches with the original offset. So a batch may be sent any number of times under
//! one stamp. It gets another stamp only if no attempt under the old one can ever be written.
//!
//! | The oldest batch got | Action |
//! |---|---|
//! | an offset | Done |
//! | a lost link, or an error that routing can cure | Pause, then send all again as they are |
//! | "out of order", and no attempt is in doubt | New epoch, numbering from 0 |
//! | "out of order", with an attempt in doubt | Send again as it is; time it out if the batch before it failed |
//! | "too large", with several records | Split in two, new epoch |
//! | anything else, or the timeout | Fail it; a new epoch closes the gap if it is surely unwritten |

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use bytes::Bytes;
use logmill_proto::v1::{ErrorCode, TopicMetadata};
use logmill_record::{Batch, BatchBuilder, BatchError, ProducerStamp};
use tokio::time::Instant;

use super::delivery::{Ack, Completion, Outcome};
use crate::retry::pause_after;
use crate::{Error, Result};

/// The partition remembers this many batches, so no more may be in doubt at once.
const WINDOW: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub id: i64,
    pub epoch: i16,
}

/// What a record's choice of partition depended on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub topic_id: u64,
    pub partitions: usize,
}

impl Shape {
    #[inline]
    pub fn of(topic: &TopicMetadata) -> Self {
        Self { topic_id: topic.id, partitions: topic.partitions.len() }
    }
}

/// A batch on its way, with its senders' completion.
pub(super) struct Parcel {
    pub payload: Payload,
    pub completion: Arc<Completion>,
    /// When it was full, or its linger ended. The timeout counts from here.
    pub due: Instant,
    pub shape: Shape,
    pub records: u32,
    /// Its share of the producer's memory.
    pub bytes: usize,
}

pub(super) enum Payload {
    /// Finished only when its stamp is known, so that it is checksummed once.
    Open(BatchBuilder),
    Stamped(Batch),
    /// Its stamp is of an epoch that has been given up.
    Outdated(Batch),
}

struct Slot {
    parcel: Parcel,
    state: State,
    /// An attempt under the present stamp may be written, now or later.
    in_doubt: bool,
}

enum State {
    Waiting,
    /// `as_oldest`: nothing before it was unsettled, so "out of order" is about this batch itself.
    InFlight {
        tag: u32,
        as_oldest: bool,
        since: Instant,
    },
    Refused {
        error: Error,
        as_oldest: bool,
    },
    Written(Ack),
}

/// A parcel that has left its lane.
pub(super) type Settled = (Parcel, Result<Ack>);

pub(super) struct Lane {
    slots: VecDeque<Slot>,
    timeout: Duration,
    transactional: bool,
    /// As the producer was given it. `epoch` below may have been raised since.
    identity: Identity,
    /// `None` once the epochs have run out.
    epoch: Option<i16>,
    next_sequence: i32,
    next_tag: u32,
    topic_id: u64,
    failures: u32,
    paused_until: Option<Instant>,
    last_error: Option<Error>,
    /// A stamped batch has failed since the last success, so those behind it may never be in order.
    after_gap: bool,
    /// A batch that queues behind others that do get written has not timed out.
    last_success: Option<Instant>,
}

impl Lane {
    pub fn new(identity: Identity, topic_id: u64, timeout: Duration, transactional: bool) -> Self {
        Self {
            slots: VecDeque::new(),
            timeout,
            transactional,
            identity,
            epoch: Some(identity.epoch),
            next_sequence: 0,
            next_tag: 0,
            topic_id,
            failures: 0,
            paused_until: None,
            last_error: None,
            after_gap: false,
            last_success: None,
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn push(&mut self, parcel: Parcel) {
        self.slots.push_back(Slot { parcel, state: State::Waiting, in_doubt: false });
    }

    pub fn needs_identity(&self) -> bool {
        self.epoch.is_none()
    }

    /// Changes to the producer's present identity, once nothing is stamped with the former one.
    pub fn adopt(&mut self, identity: Identity) {
        let stamped = |slot: &Slot| matches!(slot.parcel.payload, Payload::Stamped(_));
        if identity != self.identity && !self.slots.front().is_some_and(stamped) {
            (self.identity, self.epoch, self.next_sequence) = (identity, Some(identity.epoch), 0);
        }
    }

    /// Follows a re-creation of the topic. Batches go to the new one if their partition still suits them.
    pub fn reshape(&mut self, shape: Shape, settled: &mut Vec<Settled>) {
        let recreated = mem::replace(&mut self.topic_id, shape.topic_id) != shape.topic_id;
        let transactional = self.transactional;
        let unsuited = |old: Shape| {
            old.topic_id != shape.topic_id && (old.partitions != shape.partitions || transactional)
        };
        if recreated && !transactional {
            self.new_epoch();
        }
        while self.slots.front().is_some_and(|slot| unsuited(slot.parcel.shape)) {
            let message =
                "the topic was deleted and created again after the record was queued; send it again";
            self.pop(Error::refused(ErrorCode::UnknownTopic, message), settled);
        }
    }

    /// Whether [`next_to_send`](Self::next_to_send) has a batch.
    pub fn is_ready(&self, now: Instant) -> bool {
        let mut window = self.slots.iter().take(WINDOW);
        // Sending a batch that is about to time out would only put it in doubt.
        self.waiting_since().is_some_and(|since| now < since + self.timeout)
            && self.paused_until.is_none_or(|until| now >= until)
            && !window.clone().any(|slot| matches!(slot.state, State::Refused { .. }))
            && window.any(|slot| matches!(slot.state, State::Waiting))
    }

    /// The next batch to send, and the tag under which to report its answer.
    pub fn next_to_send(&mut self, now: Instant) -> Option<(u32, Bytes)> {
        let epoch = self.epoch.filter(|_| self.is_ready(now))?;
        let index = self.slots.iter().position(|slot| matches!(slot.state, State::Waiting))?;
        let slot = &mut self.slots[index];
        let (id, base_sequence, transactional) = (self.identity.id, self.next_sequence, self.transactional);
        let mut next_stamp = || {
            self.next_sequence = base_sequence.wrapping_add(slot.parcel.records as i32) & i32::MAX;
            ProducerStamp { id, epoch, base_sequence, transactional }
        };
        let batch = match &mut slot.parcel.payload {
            Payload::Open(builder) => mem::take(builder).producer(next_stamp()).finish(),
            Payload::Outdated(batch) => batch.with_producer(next_stamp()),
            Payload::Stamped(batch) => batch.clone(),
        };
        self.next_tag = self.next_tag.wrapping_add(1);
        self.paused_until = None;
        slot.parcel.payload = Payload::Stamped(batch.clone());
        slot.state = State::InFlight { tag: self.next_tag, as_oldest: index == 0, since: now };
        Some((self.next_tag, batch.into_bytes()))
    }

    /// Takes a node's answer. One to an abandoned attempt is ignored.
    pub fn answer(&mut self, answered: u32, result: Result<Ack>) {
        for slot in self.slots.iter_mut().take(WINDOW) {
            if matches!(slot.state, State::InFlight { tag, .. } if tag == answered) {
                return slot.answer(result);
            }
        }
    }

    /// Stops waiting for every answer, as if each had been this error.
    pub fn abandon(&mut self, error: &Error) {
        for slot in self.slots.iter_mut().take(WINDOW) {
            slot.answer(Err(error.clone()));
        }
    }

    /// When the oldest unanswered attempt was sent.
    pub fn in_flight_since(&self) -> Option<Instant> {
        self.slots.iter().take(WINDOW).find_map(|slot| match slot.state {
            State::InFlight { since, .. } => Some(since),
            _ => None,
        })
    }

    /// Holds the batches back for a moment, because of this error.
    pub fn pause(&mut self, now: Instant, error: Error) {
        self.paused_until = Some(now + pause_after(self.failures));
        self.failures += 1;
        self.last_error = Some(error);
    }

    pub fn resume(&mut self) {
        self.paused_until = None;
    }

    /// Since when the oldest batch has been held up.
    pub fn waiting_since(&self) -> Option<Instant> {
        let due = self.slots.front()?.parcel.due;
        Some(self.last_success.map_or(due, |success| success.max(due)))
    }

    /// When time alone next changes something.
    pub fn next_timer(&self, now: Instant) -> Option<Instant> {
        let expiry = self.waiting_since()? + self.timeout;
        Some(self.paused_until.filter(|&until| until > now).map_or(expiry, |until| until.min(expiry)))
    }

    /// Acts on the answers so far, oldest batch first. Returns the error if it paused over one.
    pub fn settle(&mut self, now: Instant, settled: &mut Vec<Settled>) -> Option<Error> {
        loop {
            let expired = now >= self.waiting_since()? + self.timeout;
            let all_answered = self.in_flight_since().is_none();
            let front = self.slots.front()?;
            match &front.state {
                &State::Written(ack) => {
                    (self.failures, self.last_error, self.last_success) = (0, None, Some(now));
                    self.after_gap = false;
                    settled.extend(self.slots.pop_front().map(|slot| (slot.parcel, Ok(ack))));
                }
                State::Refused { error, as_oldest } if all_answered => {
                    let (error, as_oldest) = (error.clone(), *as_oldest);
                    if self.recover(&error, as_oldest, settled) && !expired {
                        self.pause(now, error.clone());
                        return Some(error);
                    }
                    self.last_error = Some(error);
                }
                _ if expired => {
                    let cause =
                        self.last_error.as_ref().map_or("its leader did not answer".into(), Error::to_string);
                    self.fail_oldest(Error::timed_out(self.timeout, cause), settled);
                }
                _ => return None,
            }
        }
    }

    /// Fails the batches that were due by then.
    pub fn fail_through(&mut self, due: Instant, error: &Error, settled: &mut Vec<Settled>) {
        while self.slots.front().is_some_and(|slot| slot.parcel.due <= due) {
            self.fail_oldest(error.clone(), settled);
        }
    }

    /// Deals with the oldest batch's error, as in the table above. Says whether to pause.
    fn recover(&mut self, error: &Error, as_oldest: bool, settled: &mut Vec<Settled>) -> bool {
        let in_doubt = self.slots[0].in_doubt;
        let out_of_order = error.is(ErrorCode::OutOfOrderSequence);
        let may_restamp = !in_doubt && !self.transactional;
        if error.is_routing() || (out_of_order && (!as_oldest || (in_doubt && !self.after_gap))) {
            for slot in self.slots.iter_mut().take(WINDOW) {
                if let State::Refused { .. } = slot.state {
                    slot.state = State::Waiting;
                }
            }
            return as_oldest || !out_of_order;
        }
        if out_of_order && may_restamp {
            self.new_epoch();
            return true;
        }
        if out_of_order && self.after_gap {
            self.fail_oldest(
                Error::timed_out(self.timeout, "the records before it were not written"),
                settled,
            );
            return false;
        }
        if !(error.is(ErrorCode::RecordTooLarge) && may_restamp && self.split_oldest()) {
            self.fail_oldest(error.clone(), settled);
        }
        false
    }

    fn fail_oldest(&mut self, error: Error, settled: &mut Vec<Settled>) {
        let Some(slot) = self.slots.front() else { return };
        let stamped = matches!(slot.parcel.payload, Payload::Stamped(_));
        let surely_unwritten = !slot.may_be_written();
        self.pop(error, settled);
        self.after_gap |= stamped;
        if stamped && surely_unwritten && !self.transactional {
            self.new_epoch();
        }
    }

    fn pop(&mut self, error: Error, settled: &mut Vec<Settled>) {
        settled.extend(self.slots.pop_front().map(|slot| {
            let result = match slot.state {
                State::Written(ack) => Ok(ack),
                _ => Err(error.uncertain(slot.may_be_written())),
            };
            (slot.parcel, result)
        }));
    }

    /// Numbers every batch afresh. The caller knows that none can be written under its old stamp.
    fn new_epoch(&mut self) {
        self.after_gap = false;
        (self.epoch, self.next_sequence) = (self.epoch.and_then(|epoch| epoch.checked_add(1)), 0);
        for slot in self.slots.iter_mut().take(WINDOW) {
            if let Payload::Stamped(batch) = &slot.parcel.payload {
                slot.parcel.payload = Payload::Outdated(batch.clone());
                (slot.state, slot.in_doubt) = (State::Waiting, false);
            }
        }
    }

    /// Halves the oldest batch, so that in the end only a record that is too large by itself fails.
    fn split_oldest(&mut self) -> bool {
        let whole = &self.slots[0].parcel;
        let at = whole.records / 2;
        let Payload::Stamped(batch) = &whole.payload else { return false };
        let Some(Ok(builders)) = (at > 0).then(|| halves(batch, at)) else { return false };
        let parts = builders.map(|builder| Parcel {
            records: builder.record_count(),
            payload: Payload::Open(builder),
            completion: Arc::default(),
            due: whole.due,
            shape: whole.shape,
            bytes: 0,
        });
        let [first, mut second] = parts;
        second.bytes = whole.bytes;
        whole
            .completion
            .complete(Outcome::Split { at, halves: [first.completion.clone(), second.completion.clone()] });
        self.new_epoch();
        self.slots[0].parcel = second;
        self.slots.push_front(Slot { parcel: first, state: State::Waiting, in_doubt: false });
        true
    }
}

impl Slot {
    fn answer(&mut self, result: Result<Ack>) {
        let State::InFlight { as_oldest, .. } = self.state else { return };
        self.state = match result {
            Ok(ack) => State::Written(ack),
            Err(error) => {
                self.in_doubt |= error.may_have_happened();
                State::Refused { error, as_oldest }
            }
        };
    }

    fn may_be_written(&self) -> bool {
        self.in_doubt || matches!(self.state, State::InFlight { .. } | State::Written(_))
    }
}

fn halves(batch: &Batch, at: u32) -> Result<[BatchBuilder; 2], BatchError> {
    let mut halves = [(); 2].map(|()| BatchBuilder::new().compression(batch.compression()));
    for (index, record) in (0..).zip(&batch.records(usize::MAX)?) {
        let record = record?;
        halves[usize::from(index >= at)].push(record.timestamp, record.key, record.value, record.headers);
    }
    Ok(halves)
}
