//! Drives one machine, for as long as this node leads its partition in one term.
//!
//! Work goes in rounds. A round takes all that calls have queued, commits the records or, with none, confirms
//! that this node still leads, and then releases those calls' results. So many commits share one write, and no
//! caller sees a state that could be lost. If a round fails, the shard closes and a new one loads the log.

use std::{sync::Arc, time::Duration};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, BatchBuilder, Headers};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{MINUTE, Machine, Millis, machine::Change};
use crate::{
    error::{blocking, unavailable},
    node::{now_ms, random_id},
    partition::{Partition, ReplayError},
    replica::Proposal,
};

const MAX_QUEUED_BYTES: usize = 16 << 20;
/// A batch is larger only if one record is.
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct Shard<M> {
    state: Mutex<State<M>>,
    partition: Arc<Partition>,
    pub term: u64,
    /// The wall clock at `started`. From there on time is monotonic.
    start_time: Millis,
    started: Instant,
    work: Notify,
    finished_round: watch::Sender<u64>,
    pub closed: CancellationToken,
}

struct State<M> {
    machine: M,
    /// The round that will take what is queued now.
    round: u64,
    /// Whether a caller waits for it.
    awaited: bool,
}

impl<M: Machine> Shard<M> {
    /// Replays the partition, and gives the offset at which the shard's own records start.
    pub(super) async fn load(
        partition: Arc<Partition>,
        term: u64,
        restored_at: Millis,
    ) -> Result<(Self, i64), Error> {
        let reader = partition.clone();
        let (mut machine, offset) = blocking(move || replay::<M>(&reader)).await??;
        let start_time = now_ms();
        machine.set_restored_at(restored_at);
        machine.start(start_time);
        let shard = Self {
            state: Mutex::new(State { machine, round: 1, awaited: false }),
            partition,
            term,
            start_time,
            started: Instant::now(),
            work: Notify::new(),
            finished_round: watch::Sender::new(0),
            closed: CancellationToken::new(),
        };
        Ok((shard, offset))
    }

    pub fn now(&self) -> Millis {
        self.start_time + self.started.elapsed().as_millis() as Millis
    }

    /// Runs a step of the machine, and gives its result once all that it saw or did is committed.
    pub async fn call<R>(&self, step: impl FnOnce(&mut M, Millis) -> Result<R, Error>) -> Result<R, Error> {
        let (result, round) = {
            let mut state = self.state.lock();
            self.check_open()?;
            if state.machine.queued_bytes() > MAX_QUEUED_BYTES {
                return Err(Error::new(
                    ErrorCode::Overloaded,
                    "the coordinator is behind with its writes; retry",
                ));
            }
            state.awaited = true;
            (step(&mut state.machine, self.now()), state.round)
        };
        self.work.notify_one();
        let mut finished = self.finished_round.subscribe();
        tokio::select! {
            biased;
            _ = finished.wait_for(|finished| *finished >= round) => result,
            () = self.closed.cancelled() => Err(moved_during_call()),
        }
    }

    /// Runs a step that queues nothing, and whose result does no harm if it is out of date.
    pub fn peek<R>(&self, step: impl FnOnce(&mut M, Millis) -> Result<R, Error>) -> Result<R, Error> {
        self.check_open()?;
        step(&mut self.state.lock().machine, self.now())
    }

    /// Waits, for a limited time, for a round after which a condition holds.
    pub async fn wait_until(&self, patience: Duration, condition: impl Fn(&M) -> bool) {
        let mut finished = self.finished_round.subscribe();
        let holds =
            async { while !condition(&self.state.lock().machine) && finished.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(patience, self.closed.run_until_cancelled(holds)).await;
    }

    fn check_open(&self) -> Result<(), Error> {
        match self.closed.is_cancelled() {
            true => Err(Error::new(ErrorCode::NotCoordinator, "the coordinator has moved; retry")),
            false => Ok(()),
        }
    }

    /// Runs rounds until one fails.
    pub(super) async fn run(&self, mut offset: i64, perform: impl Fn(M::Action)) -> Error {
        loop {
            let (output, round, awaited, wake_at) = {
                let mut state = self.state.lock();
                state.machine.handle_timeout(self.now());
                state.round += 1;
                let awaited = std::mem::take(&mut state.awaited);
                (state.machine.take_output(), state.round - 1, awaited, state.machine.poll_timeout())
            };
            let outcome = match (output.changes.is_empty(), awaited || !output.actions.is_empty()) {
                (false, _) => self.append(&output.changes, &mut offset).await,
                (true, true) => self.confirm().await,
                (true, false) => Ok(()),
            };
            if let Err(error) = outcome {
                return error;
            }
            self.finished_round.send_replace(round);
            output.actions.into_iter().for_each(&perform);

            let pause = wake_at.saturating_sub(self.now()).clamp(0, 60 * MINUTE);
            tokio::select! {
                () = self.work.notified() => {}
                () = sleep(Duration::from_millis(pause as u64)) => {}
            }
        }
    }

    async fn confirm(&self) -> Result<(), Error> {
        self.partition.confirm().await?;
        if self.partition.view().term == self.term { Ok(()) } else { Err(moved_during_call()) }
    }

    /// The offset makes the write fail if one by an earlier shard of this term has arrived since the replay.
    async fn append(&self, changes: &[Change], offset: &mut i64) -> Result<(), Error> {
        for batch in batches(changes, now_ms()) {
            let count = i64::from(batch.offset_count());
            let proposal = Proposal::Append { batch, term: Some(self.term), offset: Some(*offset) };
            while let Err(error) = self.partition.propose(proposal.clone()).await {
                if error.code() != ErrorCode::Overloaded {
                    return Err(error);
                }
                sleep(Duration::from_millis(10)).await;
            }
            *offset += count;
        }
        Ok(())
    }
}

pub(crate) fn moved_during_call() -> Error {
    Error::new(ErrorCode::OutcomeUnknown, "the coordinator moved during the call; retry")
}

fn replay<M: Machine>(partition: &Partition) -> Result<(M, i64), Error> {
    loop {
        let mut machine = M::new(random_id());
        let outcome = partition.replay(0, |record| {
            machine.load(record.key.unwrap_or_default(), record.value).map_err(|error| error.to_string())
        });
        match outcome {
            Ok(offset) => return Ok((machine, offset)),
            Err(ReplayError::MissedTombstones) => {}
            Err(error) => return Err(unavailable(format!("the coordinator cannot read its log: {error}"))),
        }
    }
}

fn batches(changes: &[Change], time: Millis) -> Vec<Batch> {
    let (mut batches, mut builder) = (Vec::new(), BatchBuilder::new());
    for change in changes {
        if builder.len() >= BATCH_BYTES {
            batches.push(std::mem::replace(&mut builder, BatchBuilder::new()).finish());
        }
        builder.push(time, Some(&change.key), change.value.as_deref(), Headers::NONE);
    }
    batches.push(builder.finish());
    batches
}
