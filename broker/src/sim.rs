//! The cores, for the simulator. Not a stable interface.

pub use crate::{ids::*, node::compaction_verdict, planted::*, replica::*};
