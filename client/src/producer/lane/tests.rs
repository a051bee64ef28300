//! A lane against a model of a partition, over a link that loses, refuses and delays.

use futures_util::FutureExt;
use logmill_record::Headers;

use super::*;
use crate::{Delivery, ErrorKind};

const TIMEOUT: Duration = Duration::from_secs(2);
const LIMIT_BYTES: usize = 200;
const SHAPE: Shape = Shape { topic_id: 1, partitions: 1 };

/// The rules of `ProduceBatch` in log.proto.
#[derive(Default)]
struct Partition {
    /// Each record's number, which is its key.
    log: Vec<u32>,
    producer: Option<(i64, i16)>,
    /// The first and last sequence and the offset of the last five batches.
    recent: VecDeque<(i32, i32, i64)>,
}

impl Partition {
    fn produce(&mut self, bytes: Bytes) -> Result<Ack> {
        let batch = Batch::from_stored(bytes).unwrap();
        batch.verify_checksum().unwrap();
        let (producer, first, last) = (
            Some((batch.producer_id(), batch.producer_epoch())),
            batch.base_sequence(),
            batch.last_sequence(),
        );
        let ack = |offset| Ok(Ack { partition: 0, offset, append_time: None });
        if batch.bytes().len() > LIMIT_BYTES {
            return Err(refusal(ErrorCode::RecordTooLarge));
        } else if producer < self.producer {
            return Err(refusal(ErrorCode::ProducerFenced));
        } else if producer > self.producer && first == 0 {
            (self.producer, self.recent) = (producer, VecDeque::new());
        } else if producer > self.producer {
            return Err(refusal(ErrorCode::OutOfOrderSequence));
        } else if let Some(known) = self.recent.iter().find(|known| (known.0, known.1) == (first, last)) {
            return ack(known.2);
        } else if self.recent.back().map(|known| known.1 + 1) != Some(first) {
            return Err(refusal(ErrorCode::OutOfOrderSequence));
        }
        let offset = self.log.len() as i64;
        self.recent.push_back((first, last, offset));
        self.recent.drain(..self.recent.len().saturating_sub(5));
        let records = batch.records(0).unwrap();
        self.log.extend(
            records.iter().map(|it| u32::from_be_bytes(it.unwrap().key.unwrap().try_into().unwrap())),
        );
        ack(offset)
    }
}

fn refusal(code: ErrorCode) -> Error {
    Error::refused(code, code.as_str_name())
}

struct World {
    lane: Lane,
    partition: Partition,
    now: Instant,
    /// By record number.
    deliveries: Vec<Delivery>,
}

impl World {
    fn new(epoch: i16) -> Self {
        let lane = Lane::new(Identity { id: 1, epoch }, SHAPE.topic_id, TIMEOUT, false);
        Self { lane, partition: Partition::default(), now: Instant::now(), deliveries: Vec::new() }
    }

    /// Queues one batch of records with values of these sizes.
    fn push(&mut self, sizes: &[usize]) {
        let (mut builder, completion) = (BatchBuilder::new(), Arc::<Completion>::default());
        for (index, &size) in (0..).zip(sizes) {
            let number = self.deliveries.len() as u32;
            builder.push(0, Some(&number.to_be_bytes()), Some(&vec![0; size]), Headers::NONE);
            self.deliveries.push(Delivery::new(completion.clone(), index));
        }
        let (records, bytes, due) = (builder.record_count(), builder.len(), self.now);
        self.lane.push(Parcel {
            payload: Payload::Open(builder),
            completion,
            due,
            shape: SHAPE,
            records,
            bytes,
        });
    }

    fn tick(&mut self, millis: u64) -> Vec<(u32, Bytes)> {
        self.now += Duration::from_millis(millis);
        self.with_settled(|lane, now, settled| drop(lane.settle(now, settled)));
        std::iter::from_fn(|| self.lane.next_to_send(self.now)).collect()
    }

    fn with_settled(&mut self, change: impl FnOnce(&mut Lane, Instant, &mut Vec<Settled>)) {
        let mut settled = Vec::new();
        change(&mut self.lane, self.now, &mut settled);
        for (parcel, result) in settled {
            parcel.completion.complete(result.map_or_else(Outcome::Failed, Outcome::Written));
        }
    }

    /// Runs over a perfect link until the lane is empty, and gives each record's result.
    fn finish(&mut self) -> Vec<Result<i64>> {
        for _ in 0..10_000 {
            for (tag, batch) in self.tick(20) {
                self.lane.answer(tag, self.partition.produce(batch));
            }
            if self.lane.len() == 0 {
                let settled = |delivery: &mut Delivery| delivery.now_or_never().expect("a settled record");
                return self.deliveries.iter_mut().map(|delivery| Ok(settled(delivery)?.offset)).collect();
            }
        }
        panic!("the lane never emptied");
    }
}

fn offsets(results: &[Result<i64>]) -> Vec<Option<i64>> {
    results.iter().map(|result| result.as_ref().ok().copied()).collect()
}

#[test]
fn the_window_moves_only_with_its_oldest_batch() {
    let mut world = World::new(0);
    (0..8).for_each(|_| world.push(&[1]));
    let sent = world.tick(0);
    assert_eq!(sent.len(), 5);
    let mut answers: Vec<_> =
        sent.into_iter().map(|(tag, batch)| (tag, world.partition.produce(batch))).collect();
    answers.drain(1..).for_each(|(tag, answer)| world.lane.answer(tag, answer));
    assert_eq!(world.tick(0).len(), 0);

    world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
    assert_eq!(offsets(&world.finish()), Vec::from_iter((0..8).map(Some)));
    assert_eq!(world.partition.log, Vec::from_iter(0..8));
}

#[test]
fn a_record_over_the_limit_fails_alone() {
    let mut world = World::new(0);
    world.push(&[1, 1, LIMIT_BYTES, 1, 1]);
    world.push(&[1]);
    let results = world.finish();
    assert_eq!(offsets(&results), [Some(0), Some(1), None, Some(2), Some(3), Some(4)]);
    assert!(results[2].as_ref().is_err_and(|it| it.is(ErrorCode::RecordTooLarge) && !it.may_have_happened()));
}

#[test]
fn a_partition_that_forgot_the_producer_gets_a_new_epoch() {
    let mut world = World::new(0);
    world.push(&[1]);
    world.finish();
    world.partition.producer = None;
    (0..3).for_each(|_| world.push(&[1]));
    assert_eq!(offsets(&world.finish()), [0, 1, 2, 3].map(Some));
    assert_eq!(world.partition.producer, Some((1, 1)));
}

#[test]
fn a_batch_in_doubt_is_never_renumbered() {
    let mut world = World::new(0);
    world.push(&[1]);
    world.finish();
    world.push(&[1]);
    let (_, batch) = world.tick(0).remove(0);
    world.partition.produce(batch).unwrap();
    world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
    world.partition.producer = None;

    let error = world.finish().remove(1).unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.may_have_happened());
    assert_eq!(world.partition.log, [0, 1]);
}

#[test]
fn a_batch_in_doubt_behind_one_that_timed_out_can_be_retried() {
    let mut world = World::new(0);
    world.push(&[1]);
    world.tick(0);
    world.tick(TIMEOUT.as_millis() as u64 / 2);
    world.push(&[1]);
    world.tick(0);
    world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
    world.tick(TIMEOUT.as_millis() as u64 / 2);

    let kinds: Vec<_> = world.finish().into_iter().map(|result| result.unwrap_err().kind()).collect();
    assert_eq!(kinds, [ErrorKind::TimedOut; 2]);
}

#[test]
fn the_last_epoch_is_followed_by_a_new_id() {
    let mut world = World::new(i16::MAX);
    world.push(&[LIMIT_BYTES]);
    world.finish();
    world.push(&[1]);
    assert!(world.lane.needs_identity() && world.tick(500).is_empty());
    world.lane.adopt(Identity { id: 2, epoch: 0 });
    assert_eq!(offsets(&world.finish()), [None, Some(0)]);
}

#[test]
fn queued_batches_follow_a_recreated_topic_only_if_their_partition_still_suits() {
    for (partitions, expected) in [(1, Some(0)), (2, None)] {
        let mut world = World::new(0);
        world.push(&[1]);
        world.finish();
        world.push(&[1]);
        world.tick(0);
        world.partition = Partition::default();
        world.with_settled(|lane, _, settled| lane.reshape(Shape { topic_id: 2, partitions }, settled));
        assert_eq!(offsets(&world.finish())[1], expected);
    }
}

#[test]
fn through_any_faults_records_are_written_once_in_order_and_as_reported() {
    let (mut written, mut refused, mut in_doubt) = (0, 0, 0);
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(0);
        let mut link = VecDeque::new();
        // Batches of broken links, which a node may still read at any later time.
        let mut strays: Vec<Bytes> = Vec::new();
        for _ in 0..300 {
            match random.u8(..100) {
                0..20 => {
                    let sizes = [(); 3].map(|()| if random.u8(..30) == 0 { LIMIT_BYTES } else { 1 });
                    world.push(&sizes[..random.usize(1..=3)]);
                }
                20..45 => link.extend(world.tick(random.u64(..100))),
                45 => link.extend(world.tick(TIMEOUT.as_millis() as u64)),
                46..51 => {
                    strays.extend(link.drain(..).map(|(_, batch)| batch));
                    world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
                }
                51..60 if !strays.is_empty() => {
                    drop(world.partition.produce(strays.remove(random.usize(..strays.len().min(3)))));
                }
                fate => {
                    let Some((tag, batch)) = link.pop_front() else { continue };
                    let answer = match fate {
                        60..64 => Err(refusal(ErrorCode::NotLeader)),
                        64..66 => Err(refusal(ErrorCode::DiskFull)),
                        66..70 => world.partition.produce(batch).and(Err(refusal(ErrorCode::OutcomeUnknown))),
                        _ => world.partition.produce(batch),
                    };
                    world.lane.answer(tag, answer);
                }
            }
        }
        strays.extend(link.drain(..).map(|(_, batch)| batch));
        world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
        let results = world.finish();
        strays.into_iter().for_each(|batch| drop(world.partition.produce(batch)));

        let log = &world.partition.log;
        assert!(log.is_sorted_by(|a, b| a < b), "seed {seed}: repeated or reordered: {log:?}");
        for (number, result) in (0..).zip(results) {
            match result {
                Ok(offset) => {
                    assert_eq!(log[offset as usize], number, "seed {seed}");
                    written += 1;
                }
                Err(error) if error.may_have_happened() => in_doubt += 1,
                Err(error) => {
                    assert!(
                        !log.contains(&number),
                        "seed {seed}: record {number} was written despite {error}"
                    );
                    refused += 1;
                }
            }
        }
    }
    assert!(written > 1000 && refused > 1000 && in_doubt > 1000, "{written}, {refused}, {in_doubt}");
}

#[test]
fn a_batch_in_doubt_behind_a_failed_one_does_not_hold_up_the_next() {
    let mut world = World::new(0);
    world.push(&[1]);
    world.tick(TIMEOUT.as_millis() as u64 - 1);
    world.push(&[1]);
    world.push(&[1]);
    world.tick(0);
    world.lane.abandon(&refusal(ErrorCode::OutcomeUnknown));
    world.push(&[1]);
    let results = world.finish();
    assert_eq!(offsets(&results), [None, None, None, Some(0)]);
    assert!(results[..3].iter().all(|result| result.as_ref().is_err_and(Error::may_have_happened)));
}
