//! The cores, for the simulator. Not a stable interface.

pub(crate) mod coordinator;
pub(crate) mod disk;

use logmill_proto::v1::Error;
use logmill_storage::Entry;

pub use self::coordinator::{Coordinator, Effect, Role};
use crate::partition::Partition;
pub use crate::{
    access::{presented::read_authorization, scram::read_scram},
    cluster::sim::{Catalog, CatalogEdit, Placed},
    groups::sim::{GroupAnswer, read_subscription},
    grpc::socket::limits::follow_messages,
    ids::*,
    node::{compaction_verdict, retained_from},
    peer::sim::*,
    planted::*,
    replica::*,
    transactions::sim::Markers,
};

/// The job runtime's cores.
pub mod jobs {
    pub use crate::{
        cluster::JobFailure,
        jobs::{store::*, worker::*},
    };
}

/// A replica as the node's own readers see it, at one moment.
pub struct Reader(pub(crate) Partition);

impl Reader {
    /// Reads what the replica has applied by now.
    pub fn new<T>(replica: &Replica<T>) -> Self {
        Self(Partition::detached(replica))
    }

    /// All that a reader of committed records gets, in reads of this size.
    pub fn committed(&self, max_bytes: usize) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut next) = (Vec::new(), (self.0.view().start_offset, 0));
        loop {
            let read = self.0.read_committed(next.0, next.1, max_bytes)?;
            entries.extend(read.entries);
            if read.at_end {
                return Ok(entries);
            }
            next = (read.next_offset, read.last_index);
        }
    }
}
