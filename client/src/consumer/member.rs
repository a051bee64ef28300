//! The task that keeps a consumer in its group: join, sync, heartbeats.
//!
//! It never touches the partitions being read. It posts a [`Change`], which takes effect between two
//! records, and joins again only after the application has let go and the offsets are committed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use logmill_proto::v1::{
    ErrorCode, GroupMembership, GroupProtocol, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    SyncGroupRequest, groups_client::GroupsClient,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tonic::{Response, Status};

use super::commit::{Through, is_superseded};
use super::state::{Change, Shared};
use crate::channel::Channel;
use crate::client::rpc;
use crate::group::wire::{self, Subscription};
use crate::group::{self, Partitions, assignor};
use crate::retry::{Attempts, pause_after};
use crate::{Error, Result};

/// A rebalance waits for each member's next heartbeat.
const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(300);
/// Lets members that start together share their first rebalance.
const INITIAL_DELAY_MS: u32 = 100;
/// The pause after an error that the application is told of.
const REPORTED_PAUSE: Duration = Duration::from_secs(1);

type PartitionCounts = BTreeMap<String, u32>;

pub(super) struct Member {
    shared: Arc<Shared>,
    group: String,
    /// What the application reads, or has been told to.
    owned: Partitions,
    generation: i32,
    last_poll: parking_lot::Mutex<(u64, Instant)>,
}

/// The outcome of a rebalance.
struct Generation {
    membership: GroupMembership,
    assigned: Partitions,
    /// For the leader: all members' topics, and the counts on which it based the assignment.
    watched: Option<(Vec<String>, PartitionCounts)>,
}

impl Member {
    pub async fn run(shared: Arc<Shared>, group: String) {
        let last_poll = (shared.polls.load(Relaxed), Instant::now()).into();
        let mut member = Self { shared, group, owned: Partitions::new(), generation: -1, last_poll };
        loop {
            let Err(error) = member.one_generation().await else { continue };
            match error.code() {
                Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => {
                    sleep(pause_after(0)).await
                }
                Some(ErrorCode::UnknownMember) => member.lose_everything().await,
                Some(ErrorCode::FencedInstance) => {
                    let (done, _) = oneshot::channel();
                    member.expel(done);
                    return member.shared.post(Change::Fatal(error));
                }
                _ => {
                    member.report(error);
                    sleep(REPORTED_PAUSE).await;
                }
            }
        }
    }

    /// Joins, and acts on the assignment until it is time to join again.
    async fn one_generation(&mut self) -> Result<()> {
        let topics = self.shared.state.lock().subscription.clone();
        let Generation { membership, assigned, watched } = self.rebalance(&topics).await?;
        self.generation = membership.generation;
        self.shared.state.lock().standing.membership = Some(membership.clone());

        let revoked = &self.owned - &assigned;
        if !revoked.is_empty() {
            tokio::select! {
                error = self.heartbeat(&membership, false) => return Err(error),
                () = self.hand_over(revoked.clone()) => {}
            }
            self.owned = &self.owned - &revoked;
            return Ok(());
        }

        let added = &assigned - &self.owned;
        let mut taken_up = false;
        let serve = async {
            self.take_up(&added).await;
            taken_up = true;
            std::future::pending().await
        };
        let result = tokio::select! {
            error = self.heartbeat(&membership, true) => Err(error),
            () = self.resubscribed(&topics) => Ok(()),
            () = self.partitions_changed(watched) => Ok(()),
            () = serve => Ok(()),
        };
        if taken_up {
            self.owned = assigned;
        }
        result
    }

    async fn rebalance(&self, topics: &BTreeSet<String>) -> Result<Generation> {
        let joined = self.join(topics).await?;
        let instance_id = self.shared.settings.instance_id.clone();
        let membership = GroupMembership {
            member_id: joined.member_id.clone(),
            instance_id,
            generation: joined.generation,
        };
        let (mut assignments, mut watched) = (BTreeMap::new(), None);
        if joined.leader == joined.member_id {
            // A member whose subscription cannot be read gets nothing, and does not hold up the others.
            let read = |metadata: &Bytes| Subscription::decode(metadata).unwrap_or_default();
            let members: Vec<_> = joined.members.iter().map(|member| read(&member.metadata)).collect();
            let all_topics: BTreeSet<_> =
                members.iter().flat_map(|member| &member.topics).chain(topics).collect();
            let all_topics: Vec<String> = all_topics.into_iter().cloned().collect();
            let counts = self.partition_counts(&all_topics).await?;
            if !joined.skip_assignment {
                let shares = assignor::assign(&members, &counts);
                let ids = joined.members.into_iter().map(|member| member.member_id);
                assignments = ids.zip(shares.iter().map(wire::encode_assignment)).collect();
            }
            watched = Some((all_topics, counts));
        }

        let request = SyncGroupRequest {
            group: self.group.clone(),
            member: Some(membership.clone()),
            assignments,
            protocol_type: wire::PROTOCOL_TYPE.into(),
            protocol: wire::PROTOCOL.into(),
        };
        let synced = self.parked_call(rpc!(GroupsClient::sync_group, request)).await?;
        let assigned = wire::decode_assignment(&synced.assignment).ok_or_else(|| {
            Error::protocol("the group's leader sent an assignment that is not in Kafka's format")
        })?;
        Ok(Generation { membership, assigned, watched })
    }

    async fn join(&self, topics: &BTreeSet<String>) -> Result<JoinGroupResponse> {
        let settings = &self.shared.settings;
        let millis = |duration: Duration| duration.as_millis().min(i32::MAX as u128) as u32;
        let subscription =
            Subscription { topics: topics.clone(), owned: self.owned.clone(), generation: self.generation };
        let mut request = JoinGroupRequest {
            group: self.group.clone(),
            member_id: self.shared.state.lock().standing.member_id.clone(),
            instance_id: settings.instance_id.clone(),
            session_timeout_ms: millis(settings.session_timeout),
            rebalance_timeout_ms: millis(settings.processing_timeout),
            protocol_type: wire::PROTOCOL_TYPE.into(),
            protocols: vec![GroupProtocol { name: wire::PROTOCOL.into(), metadata: subscription.encode() }],
            client_id: self.shared.client.name().into(),
            id_first: true,
            initial_delay_ms: INITIAL_DELAY_MS,
            ..Default::default()
        };
        loop {
            let joined = self.parked_call(rpc!(GroupsClient::join_group, request)).await?;
            self.shared.state.lock().standing.member_id.clone_from(&joined.member_id);
            if joined.generation >= 0 {
                return Ok(joined);
            }
            request.member_id = joined.member_id;
        }
    }

    /// Makes a call that waits for the other members. That wait does not count towards the timeout.
    async fn parked_call<T, F>(&self, mut call: impl FnMut(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let client = &self.shared.client;
        let mut attempts = Attempts::new(client, client.timeout());
        loop {
            let started = Instant::now();
            let deadline = started + self.shared.settings.processing_timeout + client.timeout();
            let error = match client.attempt(client.nodes().any()?, deadline, &mut call).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if started.elapsed() > client.timeout() / 2 {
                attempts = Attempts::new(client, client.timeout());
            }
            attempts.failed(error).await?;
        }
    }

    /// Sends heartbeats until the member has to join again, and says why.
    async fn heartbeat(&self, membership: &GroupMembership, stop_for_rebalance: bool) -> Error {
        let (client, settings) = (&self.shared.client, &self.shared.settings);
        let request = HeartbeatRequest { group: self.group.clone(), member: Some(membership.clone()) };
        let patience = settings.session_timeout / 3;
        loop {
            sleep(patience.min(LONGEST_HEARTBEAT_INTERVAL)).await;
            if self.is_stalled() {
                // If this fails, the session timeout removes the member.
                drop(group::leave(client, &self.group, membership.clone()).await);
                return Error::refused(
                    ErrorCode::UnknownMember,
                    "the application stopped asking for records",
                );
            }
            let beat = async {
                let mut attempts = Attempts::new(client, client.timeout());
                loop {
                    let (node, deadline) = (client.nodes().any()?, Instant::now() + patience);
                    match client.attempt(node, deadline, rpc!(GroupsClient::heartbeat, request)).await {
                        Ok(_) => return Ok(()),
                        Err(error) => attempts.failed(error).await?,
                    }
                }
            };
            let Err::<(), Error>(error) = beat.await else { continue };
            match error.code() {
                Some(ErrorCode::UnknownMember | ErrorCode::FencedInstance) => return error,
                Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) if stop_for_rebalance => {
                    return error;
                }
                Some(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration) => {}
                _ => self.report(error),
            }
        }
    }

    /// Whether the application has not asked for records within the processing timeout.
    fn is_stalled(&self) -> bool {
        let polls = self.shared.polls.load(Relaxed);
        let mut last = self.last_poll.lock();
        if polls != last.0 {
            *last = (polls, Instant::now());
        }
        // An application that is waiting for records then polls again, which shows that it is there.
        self.shared.state.lock().wake();
        last.1.elapsed() > self.shared.settings.processing_timeout
    }

    async fn take_up(&self, partitions: &Partitions) {
        loop {
            match self.shared.starting_points(partitions).await {
                Ok(located) => return self.shared.post(Change::Assigned(located)),
                Err(error) => self.report(error),
            }
            sleep(REPORTED_PAUSE).await;
        }
    }

    async fn hand_over(&self, partitions: Partitions) {
        let (done, let_go) = oneshot::channel();
        self.shared.post(Change::Revoked(partitions, done));
        let _ = let_go.await;
        match self.shared.commit(Through::HandedOver).await {
            Err(error) if !is_superseded(&error) => self.report(error),
            _ => {}
        }
        self.shared.state.lock().handed_over.clear();
    }

    /// Starts again as a new member, once the application has let go of every partition.
    async fn lose_everything(&mut self) {
        let (done, let_go) = oneshot::channel();
        self.expel(done);
        let _ = let_go.await;
        self.shared.state.lock().handed_over.clear();
    }

    fn expel(&mut self, done: oneshot::Sender<()>) {
        (self.owned, self.generation) = (Partitions::new(), -1);
        let mut state = self.shared.state.lock();
        (state.standing.member_id, state.standing.membership) = (String::new(), None);
        state.standing.expelled = true;
        drop(state);
        self.shared.post(Change::Lost(done));
    }

    async fn resubscribed(&self, joined_with: &BTreeSet<String>) {
        while self.shared.state.lock().subscription == *joined_with {
            self.shared.resubscribed.notified().await;
        }
    }

    /// For the leader, resolves when a topic of the group has gained partitions, appeared or gone.
    async fn partitions_changed(&self, watched: Option<(Vec<String>, PartitionCounts)>) {
        let Some((topics, counts)) = watched else { return std::future::pending().await };
        loop {
            sleep(self.shared.client.metadata_max_age()).await;
            if self.partition_counts(&topics).await.is_ok_and(|now| now != counts) {
                return;
            }
        }
    }

    async fn partition_counts(&self, topics: &[String]) -> Result<PartitionCounts> {
        let mut counts = PartitionCounts::new();
        for route in self.shared.client.refresh_routes(topics).await? {
            match route {
                Ok(route) => drop(counts.insert(route.name.clone(), route.partitions.len() as u32)),
                Err(error) if error.is_retriable() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(counts)
    }

    fn report(&self, error: Error) {
        self.shared.state.lock().report(None, error.context(format_args!("group {:?}", self.group)));
    }
}
