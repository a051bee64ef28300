//! The metadata cache: each topic's id, limits and leaders.

use std::{collections::HashMap, sync::Arc, time::Duration};

use logmill_proto::v1::{
    DescribeTopicRequest, ErrorCode, GetMetadataRequest, TopicMetadata, admin_client::AdminClient,
    log_client::LogClient,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::client::rpc;
use crate::nodes::Connection;
use crate::retry::Attempts;
use crate::{Client, Error, Result};

/// Metadata comes from memory, so a node that takes longer is probably hung and another is asked.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// A topic as last seen. It has at least one partition.
pub(crate) type Route = Arc<TopicMetadata>;

#[derive(Default)]
pub(crate) struct Routes(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    cluster_id: String,
    topics: HashMap<String, Route>,
}

impl Routes {
    pub fn get(&self, topic: &str) -> Option<Route> {
        self.0.lock().topics.get(topic).cloned()
    }

    fn enter_cluster(&self, cluster_id: String) {
        let mut cache = self.0.lock();
        if cache.cluster_id != cluster_id {
            *cache = Cache { cluster_id, topics: HashMap::new() };
        }
    }

    /// Stores a node's view, except where that is older than what is known.
    pub fn learn(&self, mut topic: TopicMetadata) -> Result<Route> {
        let topics = &mut self.0.lock().topics;
        if let Some(error) = topic.error {
            topics.remove(&topic.name);
            return Err(error.into());
        }
        if let Some(known) = topics.get(&topic.name).filter(|known| known.id == topic.id) {
            for (index, known) in known.partitions.iter().enumerate() {
                match topic.partitions.get_mut(index) {
                    Some(seen) if known.leader.is_some() && seen.leader_epoch < known.leader_epoch => {
                        seen.clone_from(known);
                    }
                    Some(_) => {}
                    None => topic.partitions.push(known.clone()),
                }
            }
        }
        if topic.partitions.is_empty() {
            return Err(Error::protocol(format!(
                "a node described topic {:?} without partitions",
                topic.name
            )));
        }
        let route = Arc::new(topic);
        topics.insert(route.name.clone(), route.clone());
        Ok(route)
    }
}

pub(crate) fn leader_id(route: &TopicMetadata, partition: u32) -> Option<u32> {
    route.partitions.get(partition as usize)?.leader
}

pub(crate) fn no_leader(topic: &str, partition: u32) -> Error {
    Error::refused(ErrorCode::NotLeader, format!("partition {partition} of topic {topic:?} has no leader"))
}

pub(crate) fn check_partition(route: &TopicMetadata, partition: u32) -> Result<()> {
    let count = route.partitions.len();
    if (partition as usize) < count {
        return Ok(());
    }
    let message = format!("topic {:?} has no partition {partition}; use 0 to {}", route.name, count - 1);
    Err(Error::refused(ErrorCode::UnknownPartition, message))
}

impl Client {
    pub(crate) fn leader(&self, route: &TopicMetadata, partition: u32) -> Result<(u32, Connection)> {
        leader_id(route, partition)
            .and_then(|id| Some((id, self.nodes().by_id(id)?)))
            .ok_or_else(|| no_leader(&route.name, partition))
    }

    pub(crate) async fn refresh_route(&self, topic: &str) -> Result<Route> {
        self.refresh_routes(&[topic.to_owned()]).await?.remove(0)
    }

    /// Asks a node about these topics. There is one result for each, in order.
    pub(crate) async fn refresh_routes(&self, topics: &[String]) -> Result<Vec<Result<Route>>> {
        let request = GetMetadataRequest { topics: topics.to_vec(), all_topics: false };
        let mut attempts = Attempts::new(self, self.timeout());
        let answer = loop {
            let patience = FIRST_PATIENCE * (1 + attempts.failures());
            let deadline = attempts.deadline().min(Instant::now() + patience);
            match self.attempt(self.nodes().any()?, deadline, rpc!(LogClient::get_metadata, request)).await {
                Ok(answer) => match answer.topics.iter().find_map(transient_error) {
                    Some(error) => attempts.pause(error).await?,
                    None => break answer,
                },
                Err(error) => attempts.failed(error.uncertain(false)).await?,
            }
        };
        if !answer.topics.iter().map(|topic| &topic.name).eq(topics) {
            return Err(Error::protocol("a node described other topics than those asked for"));
        }
        self.routes().enter_cluster(answer.cluster_id);
        self.nodes().learn(answer.nodes);

        let mut routes = Vec::with_capacity(topics.len());
        for topic in answer.topics {
            let other_id = self.routes().get(&topic.name).is_some_and(|known| known.id != topic.id);
            let topic =
                if other_id && topic.error.is_none() { self.confirm(topic.name).await } else { Ok(topic) };
            routes.push(topic.and_then(|topic| self.routes().learn(topic)));
        }
        Ok(routes)
    }

    /// Another id means a re-created topic, or a node that has not heard of the re-creation yet.
    async fn confirm(&self, name: String) -> Result<TopicMetadata> {
        let request = DescribeTopicRequest { name };
        Ok(self.call(rpc!(AdminClient::describe_topic, request)).await?.metadata.unwrap_or_default())
    }
}

fn transient_error(topic: &TopicMetadata) -> Option<Error> {
    topic.error.clone().map(Error::from).filter(Error::is_transient)
}

#[cfg(test)]
mod tests {
    use logmill_proto::v1::PartitionMetadata;

    use super::*;

    fn topic(id: u64, leaders: &[(u32, u64)]) -> TopicMetadata {
        let partition = |&(leader, leader_epoch)| PartitionMetadata {
            leader: Some(leader),
            leader_epoch,
            ..Default::default()
        };
        TopicMetadata {
            name: "t".into(),
            id,
            partitions: leaders.iter().map(partition).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn a_stale_view_takes_back_neither_leaders_nor_partitions() {
        let routes = Routes::default();
        routes.learn(topic(1, &[(1, 5), (1, 5), (1, 5)])).unwrap();
        let merged = routes.learn(topic(1, &[(2, 4), (2, 6)])).unwrap();
        assert_eq!(*merged, topic(1, &[(1, 5), (2, 6), (1, 5)]));
    }

    #[test]
    fn a_new_id_starts_afresh() {
        let routes = Routes::default();
        routes.learn(topic(1, &[(1, 5), (1, 5)])).unwrap();
        assert_eq!(*routes.learn(topic(2, &[(3, 1)])).unwrap(), topic(2, &[(3, 1)]));
    }
}
