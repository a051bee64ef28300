//! The replicas on this node, summed by topic.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

use super::{
    Traffic,
    page::{Labels, Page, label},
};
use crate::{
    cluster::{Topic, TopicKind},
    node::NodeState,
};

#[derive(Default)]
struct Figures {
    labels: Labels,
    /// None if no replica is running.
    traffic: Option<Arc<Traffic>>,
    log_bytes: u64,
    replicas: u64,
    offline: u64,
    leaders: u64,
    under_replicated: u64,
}

pub(super) fn add(page: &mut Page, node: &NodeState) {
    let metadata = node.metadata();
    let topics = metadata.topics.values().map(|topic| Figures::of(node, topic));
    let topics: Vec<_> = topics.filter(|topic| topic.replicas + topic.offline > 0).collect();

    let mut counters = |name, help, pick: fn(&Traffic) -> &Counter| {
        let value =
            |topic: &Figures| Some((topic.labels.clone(), pick(topic.traffic.as_ref()?).get() as f64));
        page.counters(name, help, topics.iter().filter_map(value));
    };
    counters("logmill_topic_written_records", "Records committed as leader", |all| &all.written_records);
    counters("logmill_topic_written_bytes", "The size of their batches", |all| &all.written_bytes);
    counters("logmill_topic_fetched_records", "Records read for clients", |all| &all.fetched_records);
    counters("logmill_topic_fetched_bytes", "The size of their batches", |all| &all.fetched_bytes);

    let mut gauges = |name, help, pick: fn(&Figures) -> u64| {
        page.gauges(name, help, topics.iter().map(|topic| (topic.labels.clone(), pick(topic) as f64)));
    };
    gauges("logmill_topic_log_bytes", "The size of the replicas here", |topic| topic.log_bytes);
    gauges(
        "logmill_topic_under_replicated_partitions",
        "Partitions led here that have a replica down or behind",
        |topic| topic.under_replicated,
    );

    let mut total = |name, help, pick: fn(&Figures) -> u64| {
        page.gauge(name, help, topics.iter().map(pick).sum::<u64>() as f64);
    };
    total("logmill_replicas", "Replicas that run here", |topic| topic.replicas);
    total("logmill_offline_replicas", "Replicas that belong here and do not run", |topic| topic.offline);
    total("logmill_leaders", "Partitions led here", |topic| topic.leaders);
}

impl Figures {
    fn of(node: &NodeState, topic: &Topic) -> Self {
        let kind = match topic.kind {
            TopicKind::User => "user",
            TopicKind::Coordinator => "coordinator",
            TopicKind::Repartition => "repartition",
            TopicKind::Changelog => "changelog",
        };
        let mut figures =
            Self { labels: vec![label("topic", &topic.name), label("kind", kind)], ..Self::default() };
        for (id, placement) in topic.partition_ids().zip(&topic.partitions) {
            let Some(local) = node.partition(id) else {
                figures.offline += u64::from(placement.replica_on(node.id).is_some());
                continue;
            };
            figures.replicas += 1;
            figures.log_bytes += local.reader().size_bytes();
            figures.traffic.get_or_insert_with(|| local.traffic.clone());
            if let Some((_, claim)) = node.presence.claim(id).filter(|(leader, _)| *leader == node.id) {
                let mut replicas = placement.replicas.iter();
                let whole =
                    replicas.all(|id| claim.in_sync.contains(id) && node.presence.is_alive(id.node()));
                figures.leaders += 1;
                figures.under_replicated += u64::from(!whole);
            }
        }
        figures
    }
}
