//! The task that fetches ahead of the application, with long polls to each leader.
//!
//! A node normally has one fetch under way, for all its partitions. A partition that becomes
//! fetchable meanwhile gets a second fetch that ends together with the first, so the two merge again.

use std::collections::{BTreeMap, BTreeSet};
use std::{mem, sync::Arc, time::Duration};

use logmill_proto::v1::{
    ErrorCode, FetchPartition, FetchRequest, FetchResponse, FetchedPartition, log_client::LogClient,
};
use logmill_record::{Batch, BatchError};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::settings::OutOfRange;
use super::state::{Assigned, Item, Shared, State, Trouble};
use crate::client::stub;
use crate::retry::pause_after;
use crate::routes::{Route, leader_id, no_leader};
use crate::{Error, Result, TopicPartition};

const LONG_POLL: Duration = Duration::from_millis(500);
/// A fetch that ends this soon is waited for, rather than joined by another.
const MERGE_WINDOW: Duration = Duration::from_millis(5);
const MAX_FETCHES_PER_NODE: usize = 3;
/// Once a fetch is this much overdue, and as often again, look for another leader.
const STALL: Duration = Duration::from_millis(500);
/// The pause after an error that the application is told of.
const REPORTED_PAUSE: Duration = Duration::from_secs(1);
const MAX_FETCH_BYTES: usize = 8 << 20;
const MIN_PARTITION_BYTES: u32 = 512 << 10;

struct Flight {
    node: u32,
    /// When its long poll ends.
    due: Instant,
    partitions: Vec<TopicPartition>,
    task: AbortHandle,
}

enum Event {
    Fetched(u64, Result<Vec<Result<Fetched, BatchError>>>),
    /// Gives the topics that turned out not to exist.
    Refreshed(BTreeMap<String, Error>),
}

struct Fetched {
    batches: Vec<Batch>,
    rest: FetchedPartition,
}

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    tasks: JoinSet<Event>,
    flights: BTreeMap<u64, Flight>,
    last_flight: u64,
    stale_topics: BTreeSet<String>,
    refreshing: bool,
    next_stall_check: Instant,
}

impl Fetcher {
    pub async fn run(shared: Arc<Shared>) {
        let mut fetcher = Self {
            shared: shared.clone(),
            tasks: JoinSet::new(),
            flights: BTreeMap::new(),
            last_flight: 0,
            stale_topics: BTreeSet::new(),
            refreshing: false,
            next_stall_check: Instant::now(),
        };
        loop {
            let timer = fetcher.plan(&mut shared.state.lock(), Instant::now());
            tokio::select! {
                Some(joined) = fetcher.tasks.join_next() => {
                    if let Ok(event) = joined {
                        fetcher.handle(&mut shared.state.lock(), event, Instant::now());
                    }
                }
                () = shared.wake_fetcher.notified() => {}
                () = sleep_until(timer) => {}
            }
        }
    }

    /// Starts the fetches and the refresh that are due, and says when to look again.
    fn plan(&mut self, state: &mut State, now: Instant) -> Instant {
        let has_room = state.buffered_bytes < self.shared.settings.buffer_bytes;
        let mut wanted = BTreeMap::<u32, Vec<(u64, TopicPartition)>>::new();
        let mut failed = Vec::new();
        let mut flights_in_use = BTreeSet::new();
        let mut route: Option<Route> = None;
        for (name, assigned) in &mut state.partitions {
            if route.as_ref().is_none_or(|route| route.name != name.topic) {
                route = self.shared.client.routes().get(&name.topic);
            }
            let leader = route.as_ref().and_then(|route| leader_id(route, name.partition));
            let to_leader =
                |id: &u64| self.flights.get(id).is_some_and(|to| leader.is_none_or(|it| it == to.node));
            assigned.flight = assigned.flight.filter(to_leader);
            flights_in_use.extend(assigned.flight);
            let resting = assigned.trouble.is_some_and(|trouble| now < trouble.retry_at);
            if assigned.flight.is_some() || assigned.paused || assigned.is_finished() || resting || !has_room
            {
                continue;
            }
            match (route.as_ref().filter(|route| route.id != assigned.topic_id), leader) {
                (None, Some(leader)) => {
                    wanted.entry(leader).or_default().push((assigned.served, name.clone()))
                }
                (recreated, _) => failed.push((name.clone(), recreated.map(|route| route.id))),
            }
        }
        for (_, flight) in self.flights.extract_if(.., |id, _| !flights_in_use.contains(id)) {
            flight.task.abort();
        }
        for (name, new_id) in failed {
            match new_id {
                Some(topic_id) => self.recreated(state, &name, topic_id, now),
                None => self.fail(state, &name, no_leader(&name.topic, name.partition), now),
            }
        }
        for (node, mut partitions) in wanted {
            partitions.sort_unstable();
            self.launch(state, node, partitions.into_iter().map(|(_, name)| name).collect(), now);
        }
        self.refresh(now);

        let retries = state.partitions.values().filter_map(|assigned| Some(assigned.trouble?.retry_at));
        retries.filter(|&at| at > now).fold(self.next_stall_check, Instant::min)
    }

    fn launch(&mut self, state: &mut State, node: u32, partitions: Vec<TopicPartition>, now: Instant) {
        let others: Vec<Instant> =
            self.flights.values().filter(|it| it.node == node).map(|it| it.due).collect();
        let due = others.iter().copied().min().unwrap_or(now + LONG_POLL);
        if others.len() >= MAX_FETCHES_PER_NODE || due < now + MERGE_WINDOW {
            return;
        }
        let Some(connection) = self.shared.client.nodes().by_id(node) else {
            return partitions
                .iter()
                .for_each(|it| self.fail(state, it, no_leader(&it.topic, it.partition), now));
        };
        self.last_flight += 1;
        let (id, settings) = (self.last_flight, &self.shared.settings);
        let max_bytes = (settings.buffer_bytes / 4).clamp(1, MAX_FETCH_BYTES) as u32;
        let ask = |name: &TopicPartition| {
            let assigned = state.partitions.get_mut(name)?;
            assigned.flight = Some(id);
            Some(FetchPartition {
                topic: name.topic.clone(),
                topic_id: assigned.topic_id,
                partition: name.partition,
                offset: assigned.fetch_offset,
                max_bytes: (max_bytes / partitions.len() as u32).max(MIN_PARTITION_BYTES),
            })
        };
        let request = FetchRequest {
            partitions: partitions.iter().filter_map(ask).collect(),
            max_wait_ms: (due - now).as_millis() as u32,
            min_bytes: settings.min_fetch_bytes,
            max_bytes,
            read_uncommitted: settings.read_uncommitted,
            plain_records: false,
        };
        let client = self.shared.client.clone();
        let task = self.tasks.spawn(async move {
            let asked = request.partitions.len();
            let call = |channel| async { stub!(LogClient, channel).fetch(request).await };
            let answer = client.attempt(connection, due + client.timeout(), call).await;
            Event::Fetched(id, answer.and_then(|answer| check(answer, asked)))
        });
        self.flights.insert(id, Flight { node, due, partitions, task });
    }

    fn refresh(&mut self, now: Instant) {
        if now >= self.next_stall_check {
            self.next_stall_check = now + STALL;
            let overdue = self.flights.values().filter(|flight| now >= flight.due + STALL);
            self.stale_topics
                .extend(overdue.flat_map(|flight| &flight.partitions).map(|name| name.topic.clone()));
        }
        if self.refreshing || self.stale_topics.is_empty() {
            return;
        }
        self.refreshing = true;
        let (client, topics) =
            (self.shared.client.clone(), Vec::from_iter(mem::take(&mut self.stale_topics)));
        self.tasks.spawn(async move {
            // If no node answers, the partitions time out with their own last error.
            let routes = client.refresh_routes(&topics).await.unwrap_or_default();
            let failures =
                topics.into_iter().zip(routes).filter_map(|(topic, route)| Some((topic, route.err()?)));
            Event::Refreshed(failures.filter(|(_, error)| error.is(ErrorCode::UnknownTopic)).collect())
        });
    }

    fn handle(&mut self, state: &mut State, event: Event, now: Instant) {
        match event {
            Event::Refreshed(missing) => {
                self.refreshing = false;
                let gone = |name: &TopicPartition| Some((name.clone(), missing.get(&name.topic)?.clone()));
                for (name, error) in state.partitions.keys().filter_map(gone).collect::<Vec<_>>() {
                    report(state, &name, error, now);
                }
            }
            Event::Fetched(id, answer) => {
                let Some(flight) = self.flights.remove(&id) else { return };
                let mut answers = answer.map(Vec::into_iter);
                for name in &flight.partitions {
                    let answer = answers.as_mut().map(Iterator::next).map_err(|error| error.clone());
                    let Some(assigned) = state.partitions.get_mut(name).filter(|it| it.flight == Some(id))
                    else {
                        continue;
                    };
                    assigned.flight = None;
                    match answer {
                        Ok(Some(Ok(fetched))) => self.accept(state, name, fetched, now),
                        Ok(Some(Err(damage))) => {
                            let error = assigned.progress.damaged(&damage);
                            report(state, name, error, now);
                        }
                        Ok(None) => {}
                        Err(error) => self.fail(state, name, error, now),
                    }
                }
            }
        }
    }

    fn accept(&mut self, state: &mut State, name: &TopicPartition, fetched: Fetched, now: Instant) {
        let Fetched { batches, rest: FetchedPartition { error, next_offset, start_offset, end_offset, .. } } =
            fetched;
        let Some(assigned) = state.partitions.get_mut(name) else { return };
        let next_offset = match (error.map(Error::from), self.shared.settings.out_of_range) {
            (None, _) => next_offset.max(assigned.fetch_offset),
            (Some(error), _) if !error.is(ErrorCode::OffsetOutOfRange) => {
                return self.fail(state, name, error, now);
            }
            (Some(_), OutOfRange::Beginning) => start_offset,
            (Some(_), OutOfRange::End) => end_offset,
            (Some(_), OutOfRange::Fail) => {
                let message = format!(
                    "offset {} is outside {name}, which starts at {start_offset} and ends at {end_offset}; \
                     seek, or reset the group, to an offset in that range",
                    assigned.fetch_offset
                );
                return report(state, name, Error::refused(ErrorCode::OffsetOutOfRange, message), now);
            }
        };
        (assigned.trouble, assigned.end_offset) = (None, end_offset);
        if !batches.is_empty() {
            assigned.served = self.last_flight;
        }
        enqueue(assigned, batches, next_offset).into_iter().for_each(|item| state.push(item));
    }

    fn recreated(&mut self, state: &mut State, name: &TopicPartition, topic_id: u64, now: Instant) {
        let Some(assigned) = state.partitions.get_mut(name) else { return };
        if self.shared.settings.out_of_range == OutOfRange::Fail {
            let message =
                format!("topic {:?} was deleted and created again; seek to read the new one", name.topic);
            return report(state, name, Error::refused(ErrorCode::UnknownTopic, message), now);
        }
        // No log holds this offset, so the answer says where the new one starts and ends.
        (assigned.topic_id, assigned.fetch_offset) = (topic_id, -1);
        assigned.stop_at = assigned.stop_at.map(|_| -1);
        self.shared.wake_fetcher.notify_one();
        state.wake();
    }

    /// Retries what an election or a restart explains until the client's timeout, and reports the rest.
    fn fail(&mut self, state: &mut State, name: &TopicPartition, error: Error, now: Instant) {
        let Some(assigned) = state.partitions.get_mut(name) else { return };
        let (client, error) = (&self.shared.client, error.uncertain(false));
        let (since, failures) =
            assigned.trouble.map_or((now, 0), |trouble| (trouble.since, trouble.failures));
        self.stale_topics.insert(name.topic.clone());
        if !error.is_routing() {
            report(state, name, error.context(format_args!("cannot read {name}")), now);
        } else if now >= since + client.timeout() {
            let error = Error::timed_out(client.timeout(), error);
            report(state, name, error.context(format_args!("cannot read {name}")), now);
        } else {
            client.report_retry(&error, now - since);
            assigned.trouble =
                Some(Trouble { since, failures: failures + 1, retry_at: now + pause_after(failures) });
        }
    }
}

/// Tells the application, and tries again later.
fn report(state: &mut State, name: &TopicPartition, error: Error, now: Instant) {
    let Some(assigned) = state.partitions.get_mut(name) else { return };
    assigned.trouble = Some(Trouble { since: now, failures: 0, retry_at: now + REPORTED_PAUSE });
    let progress = assigned.progress.clone();
    state.report(Some(progress), error);
}

/// The items for what a fetch brought, up to where the partition is to stop.
fn enqueue(assigned: &mut Assigned, batches: Vec<Batch>, next_offset: i64) -> Vec<Item> {
    let stop = assigned.stop_at.unwrap_or(i64::MAX);
    let mut steps: Vec<(Option<Batch>, i64)> = batches
        .into_iter()
        .take_while(|batch| batch.base_offset() < stop)
        .map(|batch| {
            let after = batch.last_offset().saturating_add(1);
            (Some(batch), after)
        })
        .collect();
    let next_offset = next_offset.min(stop);
    match steps.last_mut() {
        // Markers and aborted records that follow the last batch are passed together with it.
        Some((_, after)) => *after = next_offset.max(*after),
        None if next_offset != assigned.fetch_offset => steps.push((None, next_offset)),
        None => {}
    }
    assigned.fetch_offset = steps.last().map_or(next_offset, |&(_, after)| after);
    let item =
        |(batch, next_offset)| Item::Records { progress: assigned.progress.clone(), batch, next_offset };
    steps.into_iter().map(item).collect()
}

/// Checks each batch's framing and checksum, before any lock is taken.
fn check(answer: FetchResponse, asked: usize) -> Result<Vec<Result<Fetched, BatchError>>> {
    if answer.partitions.len() != asked {
        return Err(Error::protocol("a node answered for other partitions than those asked for"));
    }
    let check_partition = |mut rest: FetchedPartition| {
        let batches = mem::take(&mut rest.batches).into_iter().flat_map(Batch::split);
        let verified = batches.map(|batch| batch.and_then(|batch| batch.verify_checksum().map(|()| batch)));
        Ok(Fetched { batches: verified.collect::<Result<_, _>>()?, rest })
    };
    Ok(answer.partitions.into_iter().map(check_partition).collect())
}
