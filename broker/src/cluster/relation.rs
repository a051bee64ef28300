//! SQL's streams and tables, as the controller keeps them. The field names are a stored format.

use serde::{Deserialize, Serialize};

use crate::ids::TopicId;

/// An entry of the SQL catalog. A derived one has a job of the same name, and comes and goes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RelationRecord {
    /// Opaque to the broker.
    pub definition: String,
    pub topic: String,
    /// The topic, if it was created for this entry's job, and so goes when the entry is dropped.
    pub own_topic: Option<TopicId>,
    /// The entries that its job reads.
    pub inputs: Vec<String>,
}
