//! Three replicas stepped by hand, for a moment that is too short for the world's clocks to show.

use std::sync::Arc;

use logmill_broker::sim::{Action, NodeId, Proposal, Recovery, Replica, ReplicaId, Target};
use logmill_record::{BatchBuilder, Headers};
use logmill_storage::{LogConfig, SimFs, SyncJob};

fn start(id: ReplicaId, voters: &[ReplicaId], seed: u64) -> Replica<()> {
    let fs = Arc::new(SimFs::new(seed));
    let recovery = Recovery::create(fs, "/replica".as_ref(), LogConfig::default(), id, voters).unwrap();
    recovery.start(id, Target { voters: voters.to_vec(), ..Target::default() }, true, seed).unwrap()
}

/// Delivers messages and runs syncs until nothing is left to do, but for the syncs of the slow replica.
fn settle(replicas: &mut [Replica<()>], ids: &[ReplicaId], slow: Option<usize>) -> Option<SyncJob> {
    let (mut held, mut busy) = (None, true);
    while std::mem::take(&mut busy) {
        for place in 0..replicas.len() {
            for action in replicas[place].flush(0) {
                busy = true;
                match action {
                    Action::Sync(job) if slow == Some(place) => held = Some(job),
                    Action::Sync(job) => replicas[place].handle_synced(job.run()),
                    Action::Send(message) => {
                        let to = ids.iter().position(|id| *id == message.to());
                        to.into_iter()
                            .zip([message])
                            .for_each(|(to, sent)| replicas[to].handle_message(sent));
                    }
                    _ => {}
                }
            }
        }
    }
    held
}

#[test]
fn a_follower_that_is_syncing_when_its_leader_dies_takes_over_as_soon_as_it_has_synced() {
    // The seed picks the election timeout, which must not matter.
    for seed in 0..8 {
        let ids = [1, 2, 3].map(|node| ReplicaId::new(NodeId(node), 1));
        let mut replicas = ids.map(|id| start(id, &ids, seed));
        replicas[0].tick(0);
        settle(&mut replicas, &ids, None);
        assert!(replicas[0].view().leading);

        let mut batch = BatchBuilder::new();
        batch.push(0, None, Some(b"value"), Headers::NONE);
        replicas[0].propose(0, Proposal::Append { batch: batch.finish(), term: None, offset: None }, ());
        let sync = settle(&mut replicas, &ids, Some(1)).expect("the follower has an entry to sync");

        let (survivors, ids) = (&mut replicas[1..], &ids[1..]);
        survivors.iter_mut().for_each(|survivor| survivor.handle_node_down(NodeId(1)));
        survivors[0].tick(0);
        survivors[0].handle_synced(sync.run());
        settle(survivors, ids, None);
        survivors[0].tick(0);
        settle(survivors, ids, None);
        assert!(survivors[0].view().leading, "seed {seed}");
    }
}
