//! The group coordinator's calls, for the simulator.

use logmill_proto::v1::{
    CommitOffsetsRequest, Error, FetchOffsetsRequest, FetchOffsetsResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};

use super::machine::{Answer, Groups, Ticket, Verified};
use crate::sim::{Coordinator, Effect, Marker, coordinator::Kind};

/// The answer to a call that waited for other members.
pub enum GroupAnswer {
    /// To `join`.
    Joined(JoinGroupResponse),
    /// To `sync`.
    Synced(SyncGroupResponse),
}

pub(crate) fn effect((ticket, answer): (Ticket, Result<Answer, Error>)) -> Effect {
    let answer = answer.map(|answer| match answer {
        Answer::Joined(response) => GroupAnswer::Joined(response),
        Answer::Synced(response) => GroupAnswer::Synced(response),
    });
    Effect::Answer(ticket.0, answer)
}

impl Coordinator {
    fn groups(&mut self) -> &mut Groups {
        let Kind::Groups(groups) = &mut self.0 else { panic!("it does not coordinate groups") };
        groups
    }

    /// Unless it fails at once, an effect answers the ticket.
    pub fn join(&mut self, now: i64, ticket: u64, request: &JoinGroupRequest) -> Result<(), Error> {
        self.groups().join(now, Ticket(ticket), request)
    }

    /// Unless it fails at once, an effect answers the ticket.
    pub fn sync(&mut self, now: i64, ticket: u64, request: &SyncGroupRequest) -> Result<(), Error> {
        self.groups().sync(now, Ticket(ticket), request)
    }

    /// Needs no round.
    pub fn heartbeat(&mut self, now: i64, request: &HeartbeatRequest) -> Result<(), Error> {
        self.groups().heartbeat(now, request)
    }

    /// `verified` is the serial of the request's transaction, and when this machine asked for it.
    pub fn commit_offsets(
        &mut self,
        now: i64,
        request: &CommitOffsetsRequest,
        verified: Option<(u64, i64)>,
    ) -> Result<(), Error> {
        let verified = request.transaction.as_ref().zip(verified).map(|(producer, (serial, asked_at))| {
            Verified { producer_id: producer.producer_id, serial, asked_at }
        });
        let outcomes = self.groups().commit(now, request, vec![Ok(1); request.offsets.len()], verified)?;
        outcomes.into_iter().find_map(|outcome| outcome.error).map_or(Ok(()), Err)
    }

    /// The committed offsets, and the partitions for which a transaction has one too.
    pub fn fetch_offsets(&mut self, request: &FetchOffsetsRequest) -> FetchOffsetsResponse {
        let (offsets, unstable) = self.groups().fetch(request);
        FetchOffsetsResponse { offsets: offsets.into_iter().map(|(offset, _)| offset).collect(), unstable }
    }

    /// Commits or drops the offsets of the transaction that the marker ends.
    pub fn settle_offsets(&mut self, now: i64, group: &str, marker: Marker) {
        self.groups().end_transaction(now, group, marker.producer_id, marker.serial, marker.commit);
    }
}

/// Whether a member's subscription names its topics.
pub fn read_subscription(subscription: &[u8]) -> bool {
    super::member::subscribed_topics(subscription).is_some()
}
