//! The JoinGroup and SyncGroup calls that wait for other members.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use logmill_proto::v1::Error;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::machine::{Answer, Groups, Ticket};
use crate::coordinator::{Millis, Shard, moved_during_call};

#[derive(Default)]
pub(crate) struct Parked {
    calls: Mutex<HashMap<Ticket, oneshot::Sender<Result<Answer, Error>>>>,
    tickets: AtomicU64,
}

impl Parked {
    /// Runs a step that takes a ticket, and waits for the answer to that.
    pub(super) async fn call(
        &self,
        shard: &Shard<Groups>,
        step: impl FnOnce(&mut Groups, Millis, Ticket) -> Result<(), Error>,
    ) -> Result<Answer, Error> {
        let ticket = Ticket(self.tickets.fetch_add(1, Ordering::Relaxed));
        let (sender, answer) = oneshot::channel();
        self.calls.lock().insert(ticket, sender);
        let _seat = Seat(self, ticket);
        shard.call(|groups, now| step(groups, now, ticket)).await?;
        let answer = shard.closed.run_until_cancelled(answer).await;
        answer.and_then(Result::ok).unwrap_or_else(|| Err(moved_during_call()))
    }

    pub fn answer(&self, ticket: Ticket, answer: Result<Answer, Error>) {
        if let Some(caller) = self.calls.lock().remove(&ticket) {
            let _ = caller.send(answer);
        }
    }
}

/// Forgets a call whose caller has gone.
struct Seat<'a>(&'a Parked, Ticket);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.calls.lock().remove(&self.1);
    }
}
