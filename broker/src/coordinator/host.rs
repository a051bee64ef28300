//! Runs a shard for each partition of a coordinator's topic that this node leads, and routes calls to them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::partition_for_key;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tonic::{Response, Status, transport::Channel};

use super::{Machine, Shard, shard::moved_during_call};
use crate::{
    cluster::{NewTopic, Topic, TopicConfig, TopicKind},
    error::unavailable,
    ids::{NodeId, PartitionId},
    node::NodeState,
    partition::Partition,
};

const PARTITIONS: u32 = 8;
/// Small segments, since a new leader replays all that is not compacted yet.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "4194304")];
/// How long a call waits for an election and a replay.
const PATIENCE: Duration = Duration::from_secs(5);

/// By partition. An error says why a partition that this node leads is not served.
pub(super) type Shards<M> = watch::Sender<BTreeMap<u32, Result<Arc<Shard<M>>, Error>>>;

pub(crate) struct Host<'a, M> {
    pub(super) node: &'a Arc<NodeState>,
    pub(super) topic: &'static str,
    pub(super) shards: &'a Shards<M>,
}

/// Where a call is to be made.
pub(crate) enum Route<M> {
    Local(Arc<Shard<M>>),
    Remote(Remote),
}

/// Another node, which leads a partition.
pub(crate) struct Remote {
    node: Arc<NodeState>,
    partition: PartitionId,
    leader: NodeId,
}

impl Remote {
    /// Makes a call there, and gives up if the node stops leading: a hung node may never close the connection.
    pub async fn call<T, F>(self, call: impl FnOnce(Channel) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let moved = async {
            while self.node.leader_of(self.partition) == Some(self.leader) {
                sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            response = call(self.node.channel(self.leader)?) => Ok(response?.into_inner()),
            () = moved => Err(moved_during_call()),
        }
    }
}

impl<M: Machine> Host<'_, M> {
    /// Runs the shards, once the topic exists. `perform` carries out their actions, and must not block.
    pub(super) async fn run(&self, perform: impl Fn(&Arc<Shard<M>>, M::Action)) {
        let mut versions = self.node.watch_metadata();
        loop {
            while self.known_topic().is_none() && versions.changed().await.is_ok() {}
            let Some(topic) = self.known_topic() else { return };
            // A restore puts another topic in its place.
            let replaced = async { _ = versions.wait_for(|now| now.topic_by_id(topic.id).is_none()).await };
            tokio::select! {
                _ = join_all(topic.partition_ids().map(|id| self.follow(id, &perform))) => return,
                () = replaced => {}
            }
        }
    }

    /// The shards that this node serves now.
    pub fn local_shards(&self) -> Vec<Arc<Shard<M>>> {
        self.shards.borrow().values().flatten().cloned().collect()
    }

    /// The node that coordinates a name.
    pub async fn locate(&self, name: &str) -> Result<NodeId, Error> {
        Ok(match self.route(name, true).await? {
            Route::Local(_) => self.node.id,
            Route::Remote(remote) => remote.leader,
        })
    }

    pub async fn route(&self, name: &str, forwards: bool) -> Result<Route<M>, Error> {
        let topic = self.create_topic().await?;
        let index = partition_for_key(name.as_bytes(), topic.partition_count());
        self.route_to(topic.partition(index)?, forwards).await
    }

    /// A route to each partition, or to one. With no topic yet there are none.
    pub async fn routes(&self, only: Option<u32>, forwards: bool) -> Result<Vec<(u32, Route<M>)>, Error> {
        let topic = match self.known_topic() {
            None => self.node.sync_metadata().await.map(|_| self.known_topic())?,
            known => known,
        };
        let mut routes = Vec::new();
        for id in topic.iter().flat_map(|topic| topic.partition_ids()) {
            if only.is_none_or(|index| index == id.index) {
                routes.push((id.index, self.route_to(id, forwards).await?));
            }
        }
        Ok(routes)
    }

    fn known_topic(&self) -> Option<Arc<Topic>> {
        self.node
            .metadata()
            .topics
            .get(self.topic)
            .filter(|topic| topic.kind == TopicKind::Coordinator)
            .cloned()
    }

    async fn create_topic(&self) -> Result<Arc<Topic>, Error> {
        if let Some(topic) = self.known_topic() {
            return Ok(topic);
        }
        let new = NewTopic {
            name: self.topic.to_owned(),
            kind: TopicKind::Coordinator,
            partitions: Some(PARTITIONS),
            config: TopicConfig::from_pairs(&SETTINGS),
            ..NewTopic::default()
        };
        let created = self.node.update(|edit| match edit.topics.get(self.topic) {
            Some(topic) if topic.kind == TopicKind::Coordinator => Ok(topic.clone()),
            _ => edit.create_topic(new.clone()),
        });
        created.await.map_err(|error| unavailable(format!("cannot create topic {}: {error}", self.topic)))
    }

    async fn route_to(&self, partition: PartitionId, forwards: bool) -> Result<Route<M>, Error> {
        let mut shards = self.shards.subscribe();
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(shard) = shards.borrow_and_update().get(&partition.index) {
                return shard.clone().map(Route::Local);
            }
            match self.node.leader_of(partition).filter(|leader| *leader != self.node.id) {
                Some(leader) if forwards => {
                    return Ok(Route::Remote(Remote { node: self.node.clone(), partition, leader }));
                }
                Some(leader) => {
                    return Err(Error::new(
                        ErrorCode::NotCoordinator,
                        format!("node {leader} coordinates now; retry"),
                    ));
                }
                None if Instant::now() >= deadline || self.node.shutdown.is_cancelled() => {
                    let place = self.node.metadata().describe(partition);
                    return Err(unavailable(format!("{place} has no leader; see `logmill cluster status`")));
                }
                None => _ = tokio::time::timeout(Duration::from_millis(20), shards.changed()).await,
            }
        }
    }

    /// Runs a shard whenever this node leads the partition.
    async fn follow(&self, id: PartitionId, perform: &impl Fn(&Arc<Shard<M>>, M::Action)) {
        let mut replicas = self.node.watch_replicas();
        loop {
            replicas.mark_unchanged();
            if let Some(partition) = self.node.partition(id) {
                let mut views = partition.watch();
                let view = views.wait_for(|view| view.leading || view.stopped).await.map(|view| *view);
                if let Some(term) = view.ok().filter(|view| !view.stopped).map(|view| view.term) {
                    let deposed = async {
                        _ = views.wait_for(|view| !view.leading || view.stopped || view.term != term).await
                    };
                    tokio::select! {
                        () = self.lead(id, partition, term, perform) => {}
                        () = deposed => {}
                    }
                    continue;
                }
            }
            if replicas.changed().await.is_err() {
                return;
            }
        }
    }

    async fn lead(
        &self,
        id: PartitionId,
        partition: Arc<Partition>,
        term: u64,
        perform: &impl Fn(&Arc<Shard<M>>, M::Action),
    ) {
        let restored_at = self.node.metadata().cluster.restored_at;
        let loaded =
            Shard::load(partition, term, restored_at).await.map(|(shard, offset)| (Arc::new(shard), offset));
        let serving = Serving::new(self.shards, id.index, loaded.clone().map(|(shard, _)| shard));
        match loaded {
            Ok((shard, offset)) => {
                let error = shard.run(offset, |action| perform(&shard, action)).await;
                drop(serving);
                tracing::debug!("{} reloads: {error}", self.node.metadata().describe(id));
                sleep(Duration::from_millis(100)).await;
            }
            Err(error) => {
                tracing::error!("{}: {error}", self.node.metadata().describe(id));
                sleep(Duration::from_secs(10)).await;
            }
        }
    }
}

/// A shard's entry in its host. Dropping it closes the shard, which fails the calls that wait there.
struct Serving<'a, M> {
    shards: &'a Shards<M>,
    index: u32,
}

impl<'a, M> Serving<'a, M> {
    fn new(shards: &'a Shards<M>, index: u32, shard: Result<Arc<Shard<M>>, Error>) -> Self {
        shards.send_modify(|shards| _ = shards.insert(index, shard));
        Self { shards, index }
    }
}

impl<M> Drop for Serving<'_, M> {
    fn drop(&mut self) {
        self.shards.send_modify(|shards| {
            if let Some(Ok(shard)) = shards.remove(&self.index) {
                shard.closed.cancel();
            }
        });
    }
}
