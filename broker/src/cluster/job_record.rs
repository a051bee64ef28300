//! A job, as the controller keeps it.

use serde::{Deserialize, Serialize};

use crate::ids::{JobId, TopicId};

/// A registered job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub id: JobId,
    pub name: String,
    pub topics: Vec<TopicId>,
}

impl JobRecord {
    /// Whether the job reads or writes the topic, which then cannot be deleted.
    pub fn uses(&self, topic: TopicId) -> bool {
        self.topics.contains(&topic)
    }

    /// Why the topic's partition count cannot change while this job exists, if it cannot.
    pub fn depends_on_partition_count(&self, topic: TopicId) -> Option<String> {
        self.uses(topic).then(|| "its state is divided by that count".to_owned())
    }
}
