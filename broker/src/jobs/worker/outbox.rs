//! Delivers committed outputs, in order for each destination.
//!
//! A destination drops repeats and refuses gaps, so the rule here is simple: after any failure, send again
//! from the oldest output that is not acknowledged.

use std::collections::{BTreeMap, VecDeque};

use logmill_proto::v1::Error;

use super::{
    formats::read_outbox,
    io::{Now, Purpose, RETRY_AFTER, Request, Step, Ticket},
    log::{LocalLog, READ_BYTES},
};
use crate::{
    ids::PartitionId,
    replica::{Delivery, EntryKind, LastCommit, Proposal, Sender},
};

/// With more than this undelivered, the task waits.
const FULL_BYTES: usize = 32 << 20;
const REQUEST_BYTES: usize = 6 << 20;
const REQUESTS_PER_DESTINATION: usize = 3;

pub struct Outbox {
    queues: BTreeMap<PartitionId, Queue>,
    bytes: usize,
    /// Every output up to this changelog index is queued or delivered.
    loaded_through: u64,
    /// What earlier leaders committed, as long as some of their outputs may be unread.
    inherited: Option<LastCommit>,
}

#[derive(Default)]
struct Queue {
    /// Each with the changelog index up to which all outputs came before it.
    items: VecDeque<(Delivery, u64)>,
    /// How many of them are in requests that are out.
    sent: usize,
    requests: usize,
    /// After a failure: when to start again from the front, once no request is out.
    retry_at: Option<i64>,
}

fn size(delivery: &Delivery) -> usize {
    size_of::<Delivery>()
        + delivery.note.len()
        + delivery.batch.as_ref().map_or(0, |batch| batch.bytes().len())
}

impl Outbox {
    /// Takes over what the last commit left undelivered.
    pub fn new(last: LastCommit) -> Self {
        Self {
            queues: BTreeMap::new(),
            bytes: 0,
            loaded_through: last.delivered_through,
            inherited: Some(last),
        }
    }

    /// Reads some more of the inherited outputs, and says whether it now has them all.
    pub fn load(&mut self, changelog: &LocalLog) -> Result<bool, Error> {
        let Some(&LastCommit { index, last_outbox_index, .. }) = self.inherited.as_ref() else {
            return Ok(true);
        };
        if self.loaded_through < last_outbox_index {
            let void = changelog.state.read().void_runs();
            let entries =
                changelog.reader.entries(self.loaded_through + 1, last_outbox_index, 4 * READ_BYTES);
            let entries = entries.map_err(&*changelog.failed)?;
            if entries.is_empty() {
                return Err(super::log::damaged("the outbox: its entries are missing"));
            }
            for entry in entries {
                let index = entry.header.index;
                let counts = EntryKind::of(&entry) == Some(EntryKind::Outbox)
                    && !void.iter().any(|run| run.contains(&index));
                self.push(if counts { read_outbox(entry.payload)? } else { Vec::new() }, index);
            }
        }
        if self.loaded_through >= last_outbox_index {
            (self.loaded_through, self.inherited) = (index, None);
        }
        Ok(self.inherited.is_none())
    }

    /// Queues the outputs that are committed up to this index.
    pub fn push(&mut self, outputs: Vec<(PartitionId, Delivery)>, index: u64) {
        for (to, delivery) in outputs {
            self.bytes += size(&delivery);
            self.queues.entry(to).or_default().items.push_back((delivery, self.loaded_through));
        }
        self.loaded_through = index;
    }

    /// Every output up to this changelog index has been delivered.
    pub fn delivered_through(&self) -> u64 {
        let oldest = self.queues.values().filter_map(|queue| queue.items.front());
        oldest.map(|(_, after)| *after).min().unwrap_or(self.loaded_through)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// Sends what can be sent.
    pub fn send(&mut self, step: &mut Step<'_>, owner: u64, sender: Sender) {
        self.queues.retain(|&to, queue| {
            if queue.retry_at.is_some_and(|time| queue.requests == 0 && step.is_due(time)) {
                (queue.retry_at, queue.sent) = (None, 0);
                if step.node.is_deleted(to.topic) {
                    self.bytes -= queue.items.drain(..).map(|(delivery, _)| size(&delivery)).sum::<usize>();
                }
            }
            while queue.retry_at.is_none() && queue.requests < REQUESTS_PER_DESTINATION {
                let mut bytes = 0;
                let unsent = queue.items.range(queue.sent..).map(|(delivery, _)| delivery);
                let fits = |delivery: &&Delivery| {
                    let before = bytes;
                    bytes += size(delivery);
                    before < REQUEST_BYTES
                };
                let deliveries: Vec<_> = unsent.take_while(fits).cloned().collect();
                let Some(through) = deliveries.last().map(|last| last.sequence) else { break };
                queue.sent += deliveries.len();
                queue.requests += 1;
                let ticket = Ticket { owner, purpose: Purpose::Deliver { to, through } };
                step.requests.push(Request::Propose(ticket, to, Proposal::Deliver { sender, deliveries }));
            }
            queue.requests > 0 || !queue.items.is_empty()
        });
    }

    /// Takes the outcome of the request that ended with this sequence number.
    pub fn handle_outcome(&mut self, to: PartitionId, through: u64, delivered: bool, now: Now) {
        let Some(queue) = self.queues.get_mut(&to) else { return };
        queue.requests -= 1;
        if !delivered {
            queue.retry_at = Some(now.steady + RETRY_AFTER);
            return;
        }
        while let Some((delivery, _)) = queue.items.pop_front_if(|(delivery, _)| delivery.sequence <= through)
        {
            self.bytes -= size(&delivery);
            queue.sent -= 1;
        }
    }
}
