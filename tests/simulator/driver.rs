//! Carries out a replica's actions, each after a delay of its own, as the real node's threads do.

use std::sync::Arc;

use bytes::Bytes;
use logmill_broker::sim::{Action, Message, compaction_verdict, snapshot_checkpoint};
use logmill_storage::{CleanPolicy, Compaction, SnapshotSink, SnapshotSource};
use raft::eraftpb::EntryType;

use crate::{
    clients::Reply,
    controller::Cleanup,
    node::{Address, Life, last_index},
    report::Path,
    world::{World, trace},
};

impl World {
    pub fn flush(&mut self, address: Address) {
        let node = address.node();
        let now = self.wall_clock(node);
        let hosted = self.nodes[node].replicas.get_mut(&address).expect("only live replicas are flushed");
        hosted.flush_is_due = false;
        let (life, actions) = (hosted.life, hosted.replica.flush(now));
        let has_moved = std::mem::replace(&mut hosted.view, hosted.replica.view()) != hosted.view;
        if self.nodes[node].fs.has_crashed() {
            return self.crash_inside_io(node);
        }
        self.observe(address);
        if has_moved {
            self.wake_workers(address);
            self.follow_controller(address);
        }
        for action in actions {
            if self.is_alive(life) {
                self.carry_out(life, action);
            }
        }
    }

    fn carry_out(&mut self, life: Life, action: Action<Reply>) {
        let address = life.address;
        match action {
            Action::Send(message) => self.send_message(address, message),
            Action::Sync(job) => self.disk_job(
                life,
                1,
                move || job.run(),
                move |world, result| {
                    world.input(address, |replica, _| replica.handle_synced(result));
                },
            ),
            Action::Read(read) => self.disk_job(
                life,
                1,
                move || read.run(),
                move |world, entries| {
                    world.coverage.reach(Path::ColdRead);
                    world.input(address, |replica, _| replica.handle_read(entries));
                },
            ),
            Action::Clean(job) => self.disk_job(
                life,
                10,
                move || job.run(),
                move |world, result| {
                    let reader = world.nodes[address.node()].replicas[&address].replica.reader();
                    let before = (reader.segments()[0], reader.last_dropped_tombstone());
                    world.input(address, |replica, now| replica.handle_cleaned(now, result));
                    let first = reader.segments()[0];
                    trace!(world, "{address} cleaned: {first:?}");
                    world.coverage.reach_if(first.first_index > before.0.first_index, Path::SegmentsTrimmed);
                    world.coverage.reach_if(first.compacted, Path::SegmentsCompacted);
                    world
                        .coverage
                        .reach_if(reader.last_dropped_tombstone() > before.1, Path::TombstoneDropped);
                    world.audit(address);
                },
            ),
            Action::SendSnapshot(message, source) => self.send_snapshot(life, message, source),
            Action::Reply(reply, result) => reply(self, result),
            Action::Claim(Some(claim)) => self.note_claim(address, claim),
            Action::Claim(None) => self.withdraw_claim(address),
            Action::Stop(failure) => self.stop(address, &failure),
        }
    }

    /// Runs a job after one delay and reports it after another, so that a crash can fall on either side.
    pub fn disk_job<R: 'static>(
        &mut self,
        life: Life,
        weight: u64,
        job: impl FnOnce() -> R + 'static,
        done: impl FnOnce(&mut Self, R) + 'static,
    ) {
        let node = life.address.node();
        let longest = if self.nodes[node].slow_disk_until > self.now {
            1500
        } else {
            self.climate.disk_latency * weight
        };
        let (to_run, to_report) = (self.rng.u64(0..=longest), self.rng.u64(0..=2 * weight));
        let hang = self.nodes[node].hung_disk_until.saturating_sub(self.now);
        self.later(life, hang + to_run, move |world| {
            let result = job();
            if world.nodes[node].fs.has_crashed() {
                return world.crash_inside_io(node);
            }
            world.later(life, to_report, move |world| done(world, result));
        });
    }

    fn send_message(&mut self, from: Address, message: Message) {
        let to = Address { group: from.group, id: message.to() };
        let raft = &message.raft;
        trace!(
            self,
            "{from} -> {to} {:?} term {} index {} +{} commit {}{}{}",
            raft.msg_type,
            raft.term,
            raft.index,
            raft.entries.len(),
            raft.commit,
            if raft.reject { " reject" } else { "" },
            if message.quiet { " quiet" } else { "" },
        );
        if raft.entries.iter().any(|entry| entry.entry_type == EntryType::EntryConfChange) {
            self.strike_at_reshape(from.node());
        }
        self.groups[from.group].history.check_message(from, &message, &mut self.coverage);
        self.send(Some(from.node()), Some(to.node()), move |world| {
            world.on_node(to.node(), move |world| {
                world.input(to, |replica, _| replica.handle_message(message))
            });
        });
    }

    /// The stream arrives in two halves, between which either side may fail.
    fn send_snapshot(&mut self, sender: Life, message: Message, mut source: SnapshotSource) {
        let (from, to) = (sender.address, Address { group: sender.address.group, id: message.to() });
        trace!(self, "{from} -> {to} snapshot at {}", snapshot_checkpoint(&message).index);
        let chunk_bytes = self.rng.usize(..4000);
        let read = std::iter::from_fn(|| source.next_chunk(chunk_bytes).transpose()).collect();
        let mut early: Vec<Bytes> = match read {
            Ok(chunks) => chunks,
            Err(error) => return self.input(from, |replica, _| replica.fail(error.into())),
        };
        let late = early.split_off(early.len() / 2);
        let receiver = self.hosted(to).map(|hosted| hosted.life);
        let gets_through = move |world: &mut Self| {
            receiver.is_some_and(|life| world.is_alive(life))
                && world.is_running(to.node())
                && world.is_linked(from.node(), to.node())
                && !world.misfortune(world.climate.loss)
        };
        let write = |mut sink: SnapshotSink, chunks: Vec<Bytes>| {
            chunks.into_iter().try_for_each(|chunk| sink.write(chunk)).ok().map(|()| sink)
        };

        let fs = Arc::new(self.nodes[to.node()].fs.clone());
        let sink =
            gets_through(self).then(|| write(SnapshotSink::create(fs, to.dir()).ok()?, early)).flatten();
        let duration = self.latency() * 10;
        self.after(duration, move |world| {
            let began = sink.is_some();
            let sink = sink.filter(|_| gets_through(world));
            let staged = sink.and_then(|sink| write(sink, late)?.finish(snapshot_checkpoint(&message)).ok());
            let delivered = staged.is_some();
            world.coverage.reach_if(began && !delivered, Path::SnapshotInterrupted);
            if let Some((staged, hosted)) = staged.zip(world.nodes[to.node()].replicas.get_mut(&to)) {
                hosted.snapshot_index = Some(staged.checkpoint().index);
                world.input(to, |replica, _| replica.handle_snapshot(message, staged));
            }
            let latency = world.latency();
            world.later(sender, latency, move |world| {
                world.input(from, |replica, _| replica.handle_snapshot_sent(to.id, delivered));
            });
        });
    }

    /// Cleans far more eagerly than a real node, so that followers often fall behind the front.
    pub fn clean_something(&mut self, node: usize) {
        let Some(address) = self.rng.choice(self.nodes[node].addresses()).filter(|_| self.is_running(node))
        else {
            return;
        };
        if self.rng.u8(..3) == 0 {
            return self.input(address, |replica, _| replica.seal());
        }
        let state = self.nodes[node].replicas[&address].replica.state().read().clone();
        let mut policy = CleanPolicy { through_index: u64::MAX, ..CleanPolicy::default() };
        match self.groups[address.group].cleanup {
            Cleanup::Trim => policy.trim_before_offset = Some(state.start_offset),
            Cleanup::Compact => {
                let keep_tombstones_from_offset = self.first_unread_offset(address);
                policy.through_index = state.compactable_index();
                policy.compact = Some(Compaction {
                    now: self.wall_clock(node),
                    delete_retention_ms: self.rng.i64(0..1000),
                    keep_tombstones_from_offset,
                    map_bytes: [600, 1 << 20][self.rng.usize(..2)],
                    verdict: compaction_verdict(state),
                });
            }
        }
        self.input(address, |replica, _| _ = replica.clean(policy));
    }

    /// Notes whether a flush replaced entries at the end of the log.
    pub fn watch_tail(&mut self, address: Address) {
        let hosted = self.nodes[address.node()].replicas.get_mut(&address).expect("it was just flushed");
        let (reader, last) = (hosted.replica.reader(), last_index(&hosted.replica));
        let term_at = |index| Some(reader.entries(index, index, 0).ok()?.first()?.header.term);
        let (index, term) = hosted.tail;
        if index > hosted.checked_index {
            let replaced = last < index || term_at(index).is_some_and(|now| now != term);
            self.coverage.reach_if(replaced, Path::EntriesTruncated);
        }
        if last != index || index > hosted.checked_index {
            hosted.tail = (last, term_at(last).unwrap_or(0));
        }
    }
}
