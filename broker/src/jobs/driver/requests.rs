//! Carries out a worker's requests on the node's async threads.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use logmill_proto::v1::{Error, ErrorCode};
use tokio::sync::mpsc;

use super::Tenure;
use crate::{
    ids::JobId,
    jobs::{
        control, peer,
        worker::{Answer, Request},
    },
    node::NodeState,
    partition::Partition,
    replica::Proposal,
};

/// After a failure that no election will mend, such as a full disk.
const LONG_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Errands {
    pub node: Arc<NodeState>,
    pub changelog: Arc<Partition>,
    pub job: JobId,
    pub tenure: Tenure,
    /// A worker bounds the requests that it has out, and so this queue.
    pub answers: mpsc::UnboundedSender<Answer>,
}

impl Errands {
    pub fn start(&self, request: Request) {
        let (node, answers) = (self.node.clone(), self.answers.clone());
        match request {
            Request::Commit(ticket, commit) => {
                // A commit that only records a delivery lets compaction free space.
                let is_bare = commit.changes.is_empty() && commit.outbox.is_empty();
                let room = if is_bare { Ok(()) } else { node.check_room(self.changelog.id) };
                let proposed = room.map(|()| self.changelog.propose(Proposal::Commit(commit)));
                let outcome = async { proposed?.await };
                self.tenure
                    .effects
                    .spawn(async move { drop(answers.send(Answer::Proposed(ticket, outcome.await))) });
            }
            Request::Propose(ticket, to, proposal) => {
                let answer = move |outcome| Answer::Proposed(ticket, outcome);
                let room =
                    if matches!(proposal, Proposal::Deliver { .. }) { node.check_room(to) } else { Ok(()) };
                match room.map(|()| node.leading(to)) {
                    Err(full) => self.ask(async { Err(full) }, answer),
                    // Queued here and now, so that deliveries keep their order.
                    Ok(Ok(local)) => self.ask(local.propose(proposal), answer),
                    Ok(Err(_)) => self.ask(node.deliver(to, proposal), answer),
                }
            }
            Request::Read(ticket, partition, from) => {
                self.ask(async move { peer::read(&node, partition, from).await }, move |read| {
                    Answer::Read(ticket, read)
                });
            }
            Request::Ends(ticket, partitions) => {
                let ends = async move {
                    try_join_all(partitions.iter().map(|&partition| peer::end(&node, partition))).await
                };
                self.ask(ends, move |ends| Answer::Ends(ticket, ends));
            }
            Request::Checkpoint(checkpoint) => {
                let written = async move { node.jobs.running.write(checkpoint).await };
                self.tenure
                    .effects
                    .spawn(async move { drop(answers.send(Answer::Checkpointed(written.await))) });
            }
            Request::Fail(run, failure) => control::report_failure(&node, self.job, run, failure),
        }
    }

    /// Runs a call that is harmless to abandon. A failure is passed on only once a retry makes sense.
    fn ask<T: Send>(
        &self,
        call: impl Future<Output = Result<T, Error>> + Send + 'static,
        answer: impl FnOnce(Result<T, Error>) -> Answer + Send + 'static,
    ) {
        let (node, answers) = (self.node.clone(), self.answers.clone());
        tokio::spawn(self.tenure.ended.clone().run_until_cancelled_owned(async move {
            let outcome = call.await;
            match outcome.as_ref().map_err(Error::code).err() {
                None | Some(ErrorCode::OutOfOrderSequence) => {}
                Some(code) if code.is_retriable() => node.presence.pause_for_news().await,
                Some(_) => tokio::time::sleep(LONG_PAUSE).await,
            }
            drop(answers.send(answer(outcome)));
        }));
    }
}
