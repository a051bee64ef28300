//! The producer's task: it moves batches from the buffer through the lanes to the links, and makes
//! the calls that they depend on. Compression and checksums run here, outside the buffer's lock.

use std::collections::{BTreeMap, BTreeSet};
use std::{mem, sync::Arc, time::Duration};

use logmill_proto::v1::{self, ErrorCode, ProduceBatch, ProduceResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::buffer::{LaneIndex, TopicIndex};
use super::delivery::{Ack, Outcome};
use super::lane::{Identity, Lane, Settled, Shape};
use super::link::{Link, LinkId};
use super::{Shared, new_identity};
use crate::routes::{Route, leader_id};
use crate::{Error, Result, TopicPartition};

/// A batch that is not full waits while this many are ahead of it, and so grows with the load.
const SMALL_BATCHES_AHEAD: usize = 2;
/// When more partitions than this have unsettled records, it waits while any is ahead. That can add a round trip,
/// but each batch costs a sync on every replica, and so many of them would queue for longer.
const MANY_PARTITIONS: usize = 32;
/// After this long without an answer, and as often again, look for another leader.
const STALL: Duration = Duration::from_millis(500);

pub(super) enum Event {
    Answered(Vec<ProduceResult>),
    LinkLost {
        link: LinkId,
        address: String,
        error: Error,
    },
    /// Gives the topics that turned out not to exist.
    Refreshed {
        asked: Instant,
        missing: Vec<(TopicIndex, Error)>,
    },
    Joined {
        identity: Identity,
        lanes: Vec<LaneIndex>,
        result: Result<()>,
    },
    Identified(Result<Identity>),
}

/// Each event answers something that the driver started, which bounds their number.
#[derive(Clone)]
pub(super) struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn send(&self, event: Event) {
        // Only a driver that has finished stops listening.
        let _ = self.0.send(event);
    }
}

struct Partition {
    lane: Lane,
    topic: TopicIndex,
    index: u32,
    route: Route,
    /// Where its batches last went.
    sent_to: Option<(u32, LinkId)>,
    /// The transaction that it has been added to.
    joined: Option<Identity>,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    events: Events,
    inbox: mpsc::UnboundedReceiver<Event>,
    /// In step with the buffer's queues.
    partitions: Vec<Partition>,
    /// Those with batches, here or in the buffer.
    active: BTreeSet<LaneIndex>,
    links: BTreeMap<u32, Link>,
    last_link: LinkId,
    settled: Vec<Settled>,
    stale_topics: BTreeSet<TopicIndex>,
    /// Topics that were found not to exist, by a call made at that time.
    missing: BTreeMap<TopicIndex, (Instant, Error)>,
    next_refresh: Instant,
    next_stall_check: Instant,
    refreshing: Option<AbortOnDropHandle<()>>,
    /// A call that gets a producer id, or adds partitions to the transaction.
    enrolling: Option<AbortOnDropHandle<()>>,
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        let now = Instant::now();
        Self {
            events: Events(events),
            inbox,
            partitions: Vec::new(),
            active: BTreeSet::new(),
            links: BTreeMap::new(),
            last_link: 0,
            settled: Vec::new(),
            stale_topics: BTreeSet::new(),
            missing: BTreeMap::new(),
            next_refresh: now + shared.client.metadata_max_age(),
            next_stall_check: now,
            refreshing: None,
            enrolling: None,
            shared,
        }
    }

    pub async fn run(mut self) {
        loop {
            let now = Instant::now();
            self.settle(now);
            let Some((identity, lingering)) = self.collect(now) else { return };
            self.send(now, identity);
            self.refresh(now);
            if !self.settled.is_empty() {
                continue;
            }
            let timer = self.next_timer(now).min(lingering.unwrap_or(self.next_refresh));
            tokio::select! {
                biased;
                Some(event) = self.inbox.recv() => self.handle(event),
                () = self.shared.work.notified() => {}
                () = sleep_until(timer) => {}
            }
            while let Ok(event) = self.inbox.try_recv() {
                self.handle(event);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Answered(results) => {
                for ProduceResult { tag, error, base_offset: offset, append_time } in results {
                    let Some(partition) = self.partitions.get_mut((tag >> 32) as usize) else { continue };
                    if error.is_some() {
                        self.stale_topics.insert(partition.topic);
                    }
                    let ack = Ack { partition: partition.index, offset, append_time };
                    partition.lane.answer(tag as u32, error.map_or(Ok(ack), |error| Err(error.into())));
                }
            }
            Event::LinkLost { link, address, error } => {
                self.shared.client.nodes().suspect(&address);
                self.drop_link(link, &error);
            }
            Event::Refreshed { asked, missing } => {
                self.refreshing = None;
                self.missing.extend(missing.into_iter().map(|(topic, error)| (topic, (asked, error))));
            }
            Event::Joined { identity, lanes, result } => {
                self.enrolling = None;
                for lane in lanes {
                    let partition = &mut self.partitions[lane];
                    match &result {
                        Ok(()) => partition.joined = Some(identity),
                        Err(error) if self.shared.buffer.lock().identity == identity => {
                            partition.lane.fail_through(Instant::now(), error, &mut self.settled);
                        }
                        Err(_) => {}
                    }
                }
            }
            Event::Identified(result) => {
                self.enrolling = None;
                match result {
                    Ok(identity) => self.shared.buffer.lock().identity = identity,
                    Err(error) => {
                        for partition in self.partitions.iter_mut().filter(|it| it.lane.needs_identity()) {
                            partition.lane.pause(Instant::now(), error.clone());
                        }
                    }
                }
            }
        }
    }

    fn drop_link(&mut self, link: LinkId, error: &Error) {
        self.links.retain(|_, open| open.id != link);
        for &lane in &self.active {
            let partition = &mut self.partitions[lane];
            if partition.sent_to.is_some_and(|(_, used)| used == link) {
                partition.lane.abandon(error);
            }
        }
    }

    /// Acts on answers and timeouts, and tells the senders.
    fn settle(&mut self, now: Instant) {
        let mut silent_links = Vec::new();
        for &lane in &self.active {
            let Partition { lane, topic, sent_to, .. } = &mut self.partitions[lane];
            if lane.in_flight_since().is_some_and(|since| now >= since + self.shared.client.timeout()) {
                silent_links.extend(sent_to.map(|(_, link)| link));
            }
            if let Some(error) = lane.settle(now, &mut self.settled) {
                self.shared.client.report_retry(&error, now - lane.waiting_since().unwrap_or(now));
                self.stale_topics.insert(*topic);
            }
        }
        for link in silent_links {
            self.drop_link(link, &Error::refused(ErrorCode::OutcomeUnknown, "the leader did not answer"));
            self.shared.work.notify_one();
        }
        self.publish();
    }

    fn publish(&mut self) {
        if self.settled.is_empty() {
            return;
        }
        // The buffer comes first, so that a flush woken below finds the failure there.
        let mut buffer = self.shared.buffer.lock();
        for (parcel, result) in &self.settled {
            buffer.used_bytes -= parcel.bytes;
            match result {
                Ok(_) => buffer.acknowledged += u64::from(parcel.records),
                Err(error) => {
                    buffer.first_failure.get_or_insert_with(|| error.clone());
                    if let Some(transaction) = &mut buffer.transaction {
                        transaction.failure.get_or_insert_with(|| error.clone());
                    }
                }
            }
        }
        drop(buffer);
        for (parcel, result) in self.settled.drain(..) {
            parcel.completion.complete(result.map_or_else(Outcome::Failed, Outcome::Written));
        }
        self.shared.room.notify_waiters();
    }

    /// Takes the batches that are due from the buffer. Gives the producer's identity and the end
    /// of the next linger, or nothing once the producer is finished.
    fn collect(&mut self, now: Instant) -> Option<(Identity, Option<Instant>)> {
        let buffer = &mut *self.shared.buffer.lock();
        let (identity, transactional) = (buffer.identity, buffer.transaction.is_some());
        for queue in &buffer.queues[self.partitions.len()..] {
            let route = buffer.topics[queue.topic].route.clone();
            let lane = Lane::new(identity, route.id, self.shared.client.timeout(), transactional);
            let (topic, index) = (queue.topic, queue.partition);
            self.partitions.push(Partition { lane, topic, index, route, sent_to: None, joined: None });
        }
        self.active.extend(buffer.touched.drain(..));

        let failed = buffer.transaction.as_ref().and_then(|transaction| transaction.failure.clone());
        let failed =
            failed.map(|error| (Instant::now(), error.context("the record's transaction has failed")));
        let missing = mem::take(&mut self.missing);
        let most_ahead = if self.active.len() > MANY_PARTITIONS { 1 } else { SMALL_BATCHES_AHEAD };
        let mut lingering = None;
        self.active.retain(|&lane| {
            let (partition, queue) = (&mut self.partitions[lane], &mut buffer.queues[lane]);
            let doomed = failed.as_ref().or(missing.get(&partition.topic));
            let due = queue.due().is_some_and(|due| due <= now);
            while let Some(parcel) =
                queue.take(now, doomed.is_some() || (due && partition.lane.len() < most_ahead))
            {
                partition.lane.push(parcel);
            }
            if let Some((through, error)) = doomed {
                partition.lane.fail_through(*through, error, &mut self.settled);
            }
            if partition.follow(&buffer.topics[partition.topic].route, &mut self.settled) {
                self.shared.work.notify_one();
            }
            partition.lane.adopt(identity);
            lingering = lingering.into_iter().chain(queue.due().filter(|_| !due)).min();
            partition.lane.len() > 0 || queue.due().is_some()
        });
        let finished = buffer.released && self.active.is_empty() && self.settled.is_empty();
        (!finished).then_some((identity, lingering))
    }

    fn send(&mut self, now: Instant, identity: Identity) {
        let (client, transactional_id) = (&self.shared.client, &self.shared.settings.transactional_id);
        let mut not_enrolled = Vec::new();
        for &lane_index in &self.active {
            let Partition { lane, topic, index, route, sent_to, joined } = &mut self.partitions[lane_index];
            if !lane.is_ready(now) {
                continue;
            }
            if lane.needs_identity() || (transactional_id.is_some() && *joined != Some(identity)) {
                not_enrolled.push(lane_index);
                continue;
            }
            let node = match leader_id(route, *index).filter(|node| self.links.contains_key(node)) {
                Some(node) => node,
                None => match client.leader(route, *index) {
                    Ok((node, connection)) => {
                        self.last_link += 1;
                        self.links.insert(node, Link::open(self.last_link, connection, self.events.clone()));
                        node
                    }
                    Err(error) => {
                        client.report_retry(&error, now - lane.waiting_since().unwrap_or(now));
                        lane.pause(now, error);
                        self.stale_topics.insert(*topic);
                        continue;
                    }
                },
            };
            let Some(link) = self.links.get_mut(&node) else { continue };
            *sent_to = Some((node, link.id));
            while let Some((tag, batch)) = lane.next_to_send(now) {
                link.queue(ProduceBatch {
                    tag: (lane_index as u64) << 32 | u64::from(tag),
                    topic: route.name.clone(),
                    topic_id: route.id,
                    partition: *index,
                    batch,
                    transactional_id: transactional_id.clone().unwrap_or_default(),
                    ..Default::default()
                });
            }
        }
        self.links.values_mut().for_each(Link::flush);
        if !not_enrolled.is_empty() && self.enrolling.is_none() {
            self.enroll(identity, not_enrolled);
        }
    }

    fn enroll(&mut self, identity: Identity, lanes: Vec<LaneIndex>) {
        let name = |&lane: &LaneIndex| -> v1::TopicPartition {
            TopicPartition::new(&self.partitions[lane].route.name, self.partitions[lane].index).to_proto()
        };
        let names = lanes.iter().map(name).collect();
        let (shared, events) = (self.shared.clone(), self.events.clone());
        self.enrolling = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            events.send(if shared.settings.transactional_id.is_some() {
                let result = shared.add_to_transaction(identity, names, Vec::new()).await;
                Event::Joined { identity, lanes, result }
            } else {
                Event::Identified(new_identity(&shared.client).await)
            });
        })));
    }

    /// Asks for the metadata of the topics in trouble, and now and then for that of all.
    fn refresh(&mut self, now: Instant) {
        if now >= self.next_stall_check {
            self.next_stall_check = now + STALL;
            let stalled =
                |it: &&Partition| it.lane.in_flight_since().is_some_and(|since| now >= since + STALL);
            let active = self.active.iter().map(|&lane| &self.partitions[lane]);
            self.stale_topics.extend(active.filter(stalled).map(|partition| partition.topic));
        }
        if now >= self.next_refresh {
            self.next_refresh = now + self.shared.client.metadata_max_age();
            self.stale_topics.extend(self.partitions.iter().map(|partition| partition.topic));
        }
        if self.stale_topics.is_empty() || self.refreshing.is_some() {
            return;
        }
        let topics = mem::take(&mut self.stale_topics);
        let (shared, events) = (self.shared.clone(), self.events.clone());
        self.refreshing = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            events.send(Event::Refreshed { asked: now, missing: refresh_topics(&shared, topics).await });
        })));
    }

    fn next_timer(&self, now: Instant) -> Instant {
        let lanes = self.active.iter().filter_map(|&lane| self.partitions[lane].lane.next_timer(now)).min();
        lanes.map_or(self.next_refresh, |lanes| lanes.min(self.next_stall_check).min(self.next_refresh))
    }
}

impl Partition {
    /// Takes the topic's newest metadata into account. Says whether it is new, which calls for another pass.
    fn follow(&mut self, route: &Route, settled: &mut Vec<Settled>) -> bool {
        let is_new = !Arc::ptr_eq(&self.route, route);
        if is_new {
            let leader = leader_id(route, self.index);
            if leader.is_some() && leader != leader_id(&self.route, self.index) {
                self.lane.resume();
            }
            if leader.is_some() && leader != self.sent_to.map(|(node, _)| node) {
                self.lane
                    .abandon(&Error::refused(ErrorCode::OutcomeUnknown, "the partition's leader changed"));
            }
            self.route = route.clone();
        }
        self.lane.reshape(Shape::of(route), settled);
        is_new
    }
}

/// Updates the buffer's routes, and returns the topics that do not exist.
async fn refresh_topics(shared: &Shared, topics: BTreeSet<TopicIndex>) -> Vec<(TopicIndex, Error)> {
    let names: Vec<String> = {
        let buffer = shared.buffer.lock();
        topics.iter().map(|&topic| buffer.topics[topic].route.name.clone()).collect()
    };
    // If no node answers, the batches time out with their own last error.
    let results = shared.client.refresh_routes(&names).await.unwrap_or_default();
    let mut buffer = shared.buffer.lock();
    for route in names.iter().filter_map(|name| shared.client.routes().get(name)) {
        buffer.set_route(route);
    }
    let failures = topics.into_iter().zip(results).filter_map(|(topic, result)| Some((topic, result.err()?)));
    failures.filter(|(_, error)| error.is(ErrorCode::UnknownTopic)).collect()
}

impl Drop for Driver {
    /// Leaves nobody waiting if the runtime shuts down with batches unsettled.
    fn drop(&mut self) {
        let mut buffer = self.shared.buffer.lock();
        buffer.driver_gone = true;
        let now = Instant::now();
        for partition in &mut self.partitions {
            partition.lane.fail_through(now, &Error::closed(), &mut self.settled);
        }
        for queue in &mut buffer.queues {
            self.settled.extend(
                std::iter::from_fn(|| queue.take(now, true)).map(|parcel| (parcel, Err(Error::closed()))),
            );
        }
        drop(buffer);
        self.publish();
    }
}
