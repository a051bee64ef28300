//! Either coordinator's machine. Its calls are in `groups::sim` and `transactions::sim`.

use bytes::Bytes;
use logmill_proto::v1::Error;

use super::{GroupAnswer, Markers, Reader};
use crate::{coordinator::Machine, groups::Groups, transactions::Transactions};

/// What a partition's leader coordinates.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// Consumer groups.
    Groups,
    /// Transactional ids.
    Transactions,
}

/// Something to do once a round's records are committed.
pub enum Effect {
    /// Answer the join or sync with this ticket.
    Answer(u64, Result<GroupAnswer, Error>),
    /// Write these, and then call `complete`.
    End(Markers),
}

/// A coordinator's machine. A call that is meant for the other role panics.
pub struct Coordinator(pub(crate) Kind);

pub(crate) enum Kind {
    Groups(Groups),
    Transactions(Transactions),
}

/// Keys, each with its value or none.
type Records = Vec<(Bytes, Option<Bytes>)>;

impl Coordinator {
    /// Replays the partition, and gives the offset at which the machine's own records start.
    pub fn load(role: Role, log: &Reader, seed: u64, now: i64) -> Result<(Self, i64), String> {
        match role {
            Role::Groups => load(log, seed, now, Kind::Groups),
            Role::Transactions => load(log, seed, now, Kind::Transactions),
        }
    }

    /// Whether a machine starts from this one record.
    pub fn starts_from(role: Role, key: &[u8], value: &[u8], now: i64) -> bool {
        fn start<M: Machine>(key: &[u8], value: &[u8], now: i64) -> bool {
            let mut machine = M::new(0);
            machine.load(key, Some(value)).map(|()| machine.start(now)).is_ok()
        }
        match role {
            Role::Groups => start::<Groups>(key, value, now),
            Role::Transactions => start::<Transactions>(key, value, now),
        }
    }

    /// Fires the timers that are due, and takes all that is queued.
    pub fn take_round(&mut self, now: i64) -> (Records, Vec<Effect>) {
        match &mut self.0 {
            Kind::Groups(machine) => take_round(machine, now, crate::groups::sim::effect),
            Kind::Transactions(machine) => take_round(machine, now, crate::transactions::sim::effect),
        }
    }
}

fn load<M: Machine>(
    log: &Reader,
    seed: u64,
    now: i64,
    kind: fn(M) -> Kind,
) -> Result<(Coordinator, i64), String> {
    let mut machine = M::new(seed);
    let replayed = log.0.replay(0, |record| {
        machine.load(record.key.unwrap_or_default(), record.value).map_err(|error| error.to_string())
    });
    let offset = replayed.map_err(|error| error.to_string())?;
    machine.start(now);
    Ok((Coordinator(kind(machine)), offset))
}

fn take_round<M: Machine>(
    machine: &mut M,
    now: i64,
    effect: fn(M::Action) -> Effect,
) -> (Records, Vec<Effect>) {
    machine.handle_timeout(now);
    let output = machine.take_output();
    let records = output.changes.into_iter().map(|change| (change.key, change.value));
    (records.collect(), output.actions.into_iter().map(effect).collect())
}
