//! Holds a partition's proposals back for the moment in which a backup takes its cut.
//!
//! Plain writes of producers pass, since nothing that they do depends on another partition.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Partition, Reply};
use crate::{
    node::now_ms,
    replica::{Proposal, Replica},
};

/// Each sender waits for its answer, which bounds this as it does the Raft thread's own queue.
type Waiting = Mutex<Vec<(Proposal, Reply)>>;

/// Closed for as long as its queue lives.
#[derive(Default)]
pub(super) struct Gate(Mutex<Weak<Waiting>>);

/// Dropping this opens the gate, and lets what waits through in order.
pub(crate) struct ClosedGate {
    partition: Arc<Partition>,
    waiting: Option<Arc<Waiting>>,
}

impl Gate {
    pub fn propose(&self, replica: &mut Replica<Reply>, proposal: Proposal, reply: Reply) {
        let passes = matches!(&proposal, Proposal::Produce { batch, .. } if !batch.is_transactional());
        match if passes { None } else { self.0.lock().upgrade() } {
            Some(waiting) => waiting.lock().push((proposal, reply)),
            None => replica.propose(now_ms(), proposal, reply),
        }
    }
}

impl Partition {
    /// Closes the gate, unless somebody else has.
    pub fn close_gate(self: &Arc<Self>) -> Option<ClosedGate> {
        let mut gate = self.gate.0.lock();
        (gate.strong_count() == 0).then(|| {
            let waiting = Arc::default();
            *gate = Arc::downgrade(&waiting);
            ClosedGate { partition: self.clone(), waiting: Some(waiting) }
        })
    }
}

impl Drop for ClosedGate {
    fn drop(&mut self) {
        // The queue ends on the replica's own thread, so that no later proposal overtakes it.
        let waiting = self.waiting.take();
        self.partition.with_replica(move |replica| {
            for (proposal, reply) in waiting.iter().flat_map(|waiting| std::mem::take(&mut *waiting.lock())) {
                replica.propose(now_ms(), proposal, reply);
            }
        });
    }
}
