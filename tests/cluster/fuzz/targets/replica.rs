//! What a replica reads: its checkpoint, a leader's entries, and other nodes' proposals.

use std::sync::Arc;

use bytes::Bytes;
use logmill_broker::sim::*;
use logmill_record::{BatchBuilder, ProducerStamp};
use logmill_storage::{Checkpoint, HardState, Log, LogConfig, SimFs};
use prost::Message as _;
use raft::eraftpb::{self, MessageType};

use super::batches::batch;

const DIR: &str = "/replica";

fn id(node: u32) -> ReplicaId {
    ReplicaId::new(NodeId(node), 1)
}

/// Node 1's replica, with every sync done at once.
struct Driven {
    replica: Replica<()>,
    stopped: bool,
    written: usize,
}

impl Driven {
    fn start(recovery: Recovery, voters: Vec<ReplicaId>) -> Option<Self> {
        let replica = recovery.start(id(1), Target { voters, ..Target::default() }, true, 1).ok()?;
        let mut driven = Self { replica, stopped: false, written: 0 };
        driven.replica.tick(0);
        driven.settle();
        Some(driven)
    }

    fn founder(nodes: u32) -> Self {
        let (fs, voters) = (Arc::new(SimFs::new(1)), Vec::from_iter((1..=nodes).map(id)));
        let recovery = Recovery::create(fs, DIR.as_ref(), LogConfig::default(), id(1), &voters).unwrap();
        Self::start(recovery, voters).unwrap()
    }

    fn settle(&mut self) {
        while let actions = self.replica.flush(0)
            && !actions.is_empty()
        {
            for action in actions {
                match action {
                    Action::Sync(job) => self.replica.handle_synced(job.run()),
                    Action::Reply((), result) => self.written += usize::from(result.is_ok()),
                    Action::Stop(_) => self.stopped = true,
                    _ => {}
                }
            }
        }
    }

    fn propose(&mut self, proposal: Proposal) {
        self.replica.propose(0, proposal, ());
        self.settle();
    }
}

/// One of each kind, which leave something in every part of the state.
fn proposals() -> Vec<Proposal> {
    let plain = || batch(BatchBuilder::new(), 1000);
    let produce = |id, transactional| {
        let stamp = ProducerStamp { id, epoch: 0, base_sequence: 0, transactional };
        let batch = batch(BatchBuilder::new().producer(stamp), 1000);
        Proposal::Produce { batch, any_first_sequence: false, transaction_checked_at: Some(u64::MAX) }
    };
    let marker = Marker { producer_id: 2, producer_epoch: 0, commit: false, coordinator_epoch: 1, serial: 1 };
    let delivery = |sequence, batch| Delivery { sequence, note: Bytes::from_static(b"note"), batch };
    vec![
        produce(1, false),
        produce(2, true),
        produce(3, true),
        Proposal::Marker(marker),
        Proposal::Append { batch: plain(), term: None, offset: None },
        Proposal::Deliver {
            sender: Sender { job: JobId(1), epoch: 0, stage: 0, partition: 0 },
            deliveries: vec![delivery(1, Some(plain())), delivery(2, None)],
        },
        Proposal::Trim { before_offset: 1 },
    ]
}

/// A lone leader that has written them all.
fn leader() -> Driven {
    let mut leader = Driven::founder(1);
    proposals().into_iter().for_each(|proposal| leader.propose(proposal));
    assert_eq!(std::mem::take(&mut leader.written), proposals().len());
    leader
}

pub fn recover(input: &[u8]) -> bool {
    // A log takes its checkpoint's index and term from the state.
    let state = PartitionState::decode(input.get(1..).unwrap_or_default()).unwrap_or_default().checkpoint();
    let (fs, config) = (Arc::new(SimFs::new(1)), LogConfig::default());
    let hard_state = HardState { term: state.term, vote: 0, commit: state.index };
    let created =
        Log::create(fs.clone(), DIR, config, Checkpoint { data: input.to_vec().into(), ..state }, hard_state);
    let recovery = created.map(drop).ok().and_then(|()| Recovery::open(fs, DIR.as_ref(), config).ok());
    let Some(driven) = recovery.and_then(|recovery| Driven::start(recovery, vec![id(1)])) else {
        return false;
    };
    let state = driven.replica.state().read();
    let _ = (state.stable_offset(), state.closed_index(), state.compactable_index(), state.void_runs());
    let _ = (state.end_of_term(1), state.term_of_offset(1), state.producers.aborted_between(0, i64::MAX));
    true
}

pub fn checkpoints() -> Vec<Vec<u8>> {
    [Driven::founder(1), leader()]
        .map(|driven| driven.replica.state().read().checkpoint().data.to_vec())
        .into()
}

/// Raft trusts its peers with terms and indexes, so those are made consistent. The entries are as they come.
pub fn follow(input: &[u8]) -> bool {
    let (mut follower, mut accepted) = (Driven::founder(2), false);
    for mut message in decode_envelope(input.to_vec().into()) {
        let mut entries = message.raft.take_entries();
        let index = follower.replica.view().applied_index;
        (index + 1..)
            .zip(entries.iter_mut())
            .for_each(|(index, entry)| (entry.index, entry.term) = (index, 2));
        let commit = index + entries.len() as u64;
        message.raft = append(index, commit, entries.into());
        follower.replica.handle_message(message);
        follower.settle();
        accepted = commit > index && follower.replica.view().applied_index == commit;
    }
    accepted
}

fn append(index: u64, commit: u64, entries: Vec<eraftpb::Entry>) -> eraftpb::Message {
    let (msg_type, from, to, log_term) = (MessageType::MsgAppend, id(2).0, id(1).0, index.min(2));
    eraftpb::Message {
        msg_type,
        from,
        to,
        term: 2,
        index,
        log_term,
        commit,
        entries: entries.into(),
        ..Default::default()
    }
}

pub fn envelopes() -> Vec<Vec<u8>> {
    let stored = leader().replica.reader().entries(2, u64::MAX, 1 << 20).unwrap();
    let entries = stored.into_iter().map(|logmill_storage::Entry { header, origin, payload }| {
        let (offset, count, time) = (
            header.base_offset.to_le_bytes(),
            header.offset_count.to_le_bytes(),
            header.append_time.to_le_bytes(),
        );
        let context = [&[header.kind, header.flags][..], &offset, &count, &time, &origin].concat().into();
        eraftpb::Entry { context, data: payload, ..Default::default() }
    });
    vec![encode_envelope(vec![Message {
        raft: append(1, 1, entries.collect()),
        quiet: false,
        unready: false,
    }])]
}

pub fn lead(input: &[u8]) -> bool {
    let Some(proposal) = decode_proposal(input.to_vec().into()) else { return false };
    let mut leader = leader();
    leader.propose(proposal);
    let accepted = std::mem::take(&mut leader.written) == 1;
    leader.propose(Proposal::Append { batch: batch(BatchBuilder::new(), 1000), term: None, offset: None });
    assert!(leader.written == 1 && !leader.stopped, "a proposal stopped the partition");
    accepted
}

pub fn requests() -> Vec<Vec<u8>> {
    proposals().into_iter().filter_map(encode_proposal).collect()
}
