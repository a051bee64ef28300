//! Tasks' outputs on their way to another node's partitions.
//!
//! All of them share one call, so that they stay in order and many go in one message. When the call ends, every
//! delivery that it has not answered fails, and the next one starts a new call.

use std::{collections::HashMap, sync::Arc};

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use logmill_proto::v1::{Error, ErrorCode};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::{Status, transport::Channel};

use super::{
    frames::{self, Incoming},
    links::ENVELOPE_BYTES,
    proto::{Deliveries, Outcome, Outcomes, ProposeRequest},
    wire,
};
use crate::{
    error::invalid,
    ids::PartitionId,
    node::NodeState,
    replica::{Appended, Proposal},
};

/// A call is not read further while this many of its deliveries are unanswered.
const MAX_UNANSWERED: usize = 65_536;
const MAX_OUTCOMES_PER_MESSAGE: usize = 1024;

type Reply = oneshot::Sender<Result<Appended, Error>>;

/// The call to one node, if there is one. Each task bounds the deliveries that it has out, and so its queue.
#[derive(Default)]
pub(super) struct Courier(Mutex<Option<mpsc::UnboundedSender<(ProposeRequest, Reply)>>>);

impl NodeState {
    /// As [`Self::propose_at_leader`], for a leader on another node. The proposal is queued at once, so proposals
    /// arrive in the order of the calls.
    pub fn deliver(
        self: &Arc<Self>,
        partition: PartitionId,
        proposal: Proposal,
    ) -> impl Future<Output = Result<Appended, Error>> + Send + use<> {
        let (node, (reply, answer)) = (self.clone(), oneshot::channel());
        let queued = self.known_leader(partition).and_then(|leader| {
            let proposal = Some(wire::encode_proposal(proposal)?);
            let request = ProposeRequest { partition: Some(self.partition_ref(partition)), proposal };
            let link = self.link(leader)?;
            let mut current = link.courier.0.lock();
            current.take_if(|queue| queue.is_closed());
            let queue = current.get_or_insert_with(|| {
                let (queue, requests) = mpsc::unbounded_channel();
                self.spawn(call(link.bulk_channel(), requests, link.closed.child_token()));
                queue
            });
            drop(queue.send((request, reply)));
            // If the call has just ended, the reply may lie in its queue until that is dropped.
            current.take_if(|queue| queue.is_closed());
            Ok(leader)
        });
        async move {
            let lost =
                |_| Error::new(ErrorCode::OutcomeUnknown, "the connection to the leader was lost; retry");
            node.unless_down(queued?, async { answer.await.map_err(lost)? }).await
        }
    }
}

async fn call(
    channel: Channel,
    mut requests: mpsc::UnboundedReceiver<(ProposeRequest, Reply)>,
    ended: CancellationToken,
) {
    // The connection owns the stream of messages and may outlive the call, so the queue and the replies stay here.
    let (to_connection, mut room) = mpsc::channel::<Deliveries>(1);
    let mut client = frames::sending(channel, stream::poll_fn(move |context| room.poll_recv(context)));
    let unanswered = Mutex::new(HashMap::<u64, Reply>::new());
    let sending = async {
        let mut number = 0_u64;
        while let Ok(room) = to_connection.reserve().await {
            let Some(first) = requests.recv().await else { break };
            let (mut message, mut bytes, mut next) = (Deliveries::default(), 0, Some(first));
            while let Some((request, reply)) = next {
                // Its task may have ended meanwhile, and its job been deleted.
                if !reply.is_closed() {
                    unanswered.lock().insert(number, reply);
                    (number, bytes) = (number + 1, bytes + request.encoded_len());
                    message.requests.push(request);
                }
                next = (bytes < ENVELOPE_BYTES).then(|| requests.try_recv().ok()).flatten();
            }
            room.send(message);
        }
        // The answer says why the connection let go.
        std::future::pending().await
    };
    let receiving = async {
        let mut answers = client.deliver(stream::empty()).await?.into_inner();
        while let Some(Outcomes { outcomes }) = answers.message().await? {
            for Outcome { number, index, base_offset, error_code, error_message } in outcomes {
                let error = error_code.map(|code| Error { code, message: error_message });
                let reply = unanswered.lock().remove(&number);
                reply.map(|reply| reply.send(error.map_or(Ok(Appended { index, base_offset }), Err)));
            }
        }
        Ok::<_, Status>(())
    };
    let outcome = tokio::select! {
        () = ended.cancelled() => Ok(()),
        () = sending => Ok(()),
        outcome = receiving => outcome,
    };
    if let Err(error) = outcome.map_err(Error::from) {
        unanswered.into_inner().into_values().for_each(|reply| drop(reply.send(Err(error.clone()))));
    }
}

/// Proposes each delivery as it comes, and answers in any order.
pub(super) fn serve(
    node: Arc<NodeState>,
    incoming: Incoming<Deliveries>,
) -> BoxStream<'static, Result<Outcomes, Status>> {
    let messages = stream::try_unfold(incoming, |mut incoming| async move {
        let requests = incoming.message().await?.map(|message| stream::iter(message.requests).map(Ok));
        Ok::<_, Status>(requests.map(|requests| (requests, incoming)))
    });
    let mut count = 0;
    let proposed = messages.try_flatten().map_ok(move |request| {
        let (number, proposed) = (count, propose(&node, request));
        count += 1;
        async move {
            Ok(match async { proposed?.await }.await {
                Ok(Appended { index, base_offset }) => {
                    Outcome { number, index, base_offset, ..Default::default() }
                }
                Err(Error { code, message }) => {
                    Outcome { number, error_code: Some(code), error_message: message, ..Default::default() }
                }
            })
        }
    });
    let outcomes = proposed.try_buffer_unordered(MAX_UNANSWERED).ready_chunks(MAX_OUTCOMES_PER_MESSAGE);
    outcomes.map(|ready| Ok(Outcomes { outcomes: ready.into_iter().collect::<Result<_, Status>>()? })).boxed()
}

fn propose(
    node: &NodeState,
    request: ProposeRequest,
) -> Result<impl Future<Output = Result<Appended, Error>> + Send + use<>, Error> {
    let partition = node.leading(node.resolve_ref(request.partition)?)?;
    let proposal = request.proposal.ok_or_else(|| invalid("a delivery from another node is empty"))?;
    Ok(partition.propose(wire::decode_proposal(proposal)?))
}
