//! The cores, for the simulator. Not a stable interface.

pub use crate::{ids::*, node::compaction_verdict, planted::*, replica::*};

/// The job runtime's cores.
pub mod jobs {
    pub use crate::{
        cluster::JobFailure,
        jobs::{store::*, worker::*},
    };
}
