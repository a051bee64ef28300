//! The outgoing side of the two lanes to each other node.
//!
//! Messages from all groups wait in one queue per lane and leave merged into envelopes. A queue that is
//! full, or whose connection fails, drops them: Raft sends again.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use logmill_proto::{MAX_MESSAGE_BYTES, v1::Error};
use parking_lot::{Mutex, RwLock};
use raft::eraftpb::MessageType;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};

use super::{
    deliveries::Courier,
    frames,
    presence::REPORT_EVERY,
    proto::{Envelope, Opening, peer_client::PeerClient},
    protocol, wire,
};
use crate::{
    error::{invalid, unavailable},
    grpc::{CONNECTION_WINDOW, KEEP_ALIVE_EVERY, KEEP_ALIVE_LIMIT, MAX_FRAME, STREAM_WINDOW},
    ids::NodeId,
    node::NodeState,
    replica::Message,
};

const MAX_QUEUED_BYTES: usize = 128 << 20;
/// Catching up uses only this much of a queue, and leaves the rest to new entries.
const CATCH_UP_BYTES: usize = 16 << 20;
/// Small envelopes stay in the processor's cache on their way through.
pub(super) const ENVELOPE_BYTES: usize = 512 << 10;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Links(RwLock<BTreeMap<NodeId, Arc<Link>>>);

pub(super) struct Link {
    address: String,
    control: Arc<Lane>,
    bulk: Arc<Lane>,
    pub courier: Courier,
    pub closed: CancellationToken,
}

impl Link {
    pub fn bulk_channel(&self) -> Channel {
        self.bulk.channel.clone()
    }
}

struct Lane {
    channel: Channel,
    queue: Mutex<Queue>,
    filled: Notify,
    drained: Notify,
    reconnect: Notify,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Message>,
    bytes: usize,
}

/// The settings of a connection to another node. It fails if the address is malformed.
pub(crate) fn endpoint(address: &str) -> Result<Endpoint, Error> {
    Ok(Endpoint::from_shared(format!("http://{address}"))
        .map_err(|_| invalid(format!("{address:?} is not an address; give HOST:PORT")))?
        .tcp_nodelay(true)
        .http2_keep_alive_interval(KEEP_ALIVE_EVERY)
        .keep_alive_timeout(KEEP_ALIVE_LIMIT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME))
}

fn size(message: &Message) -> usize {
    200 + message.raft.entries.iter().map(|entry| 100 + entry.data.len() + entry.context.len()).sum::<usize>()
}

impl Links {
    /// Queues a message until the next [`Self::flush`]. Returns false if it was dropped.
    pub fn send(&self, message: Message) -> bool {
        let links = self.0.read();
        let Some(link) = links.get(&message.to().node()) else { return false };
        let lane = if message.raft.msg_type == MessageType::MsgAppend { &link.bulk } else { &link.control };
        let mut queue = lane.queue.lock();
        if queue.bytes > MAX_QUEUED_BYTES {
            return false;
        }
        queue.bytes += size(&message);
        queue.messages.push_back(message);
        true
    }

    pub fn flush(&self) {
        for lane in self.0.read().values().flat_map(|link| [&link.control, &link.bulk]) {
            if !lane.queue.lock().messages.is_empty() {
                lane.filled.notify_one();
            }
        }
    }

    /// Waits until the bulk lane can take entries for a follower that is catching up.
    pub async fn wait_for_room(&self, node: NodeId) {
        let Some(link) = self.0.read().get(&node).cloned() else { return };
        let room = async {
            loop {
                let drained = link.bulk.drained.notified();
                if link.bulk.queue.lock().bytes < CATCH_UP_BYTES {
                    return;
                }
                drained.await;
            }
        };
        link.closed.run_until_cancelled(room).await;
    }

    pub fn addresses(&self) -> BTreeMap<NodeId, String> {
        self.0.read().iter().map(|(node, link)| (*node, link.address.clone())).collect()
    }

    pub fn close(&self, node: NodeId) {
        if let Some(link) = self.0.write().remove(&node) {
            link.closed.cancel();
        }
    }
}

impl NodeState {
    /// A new connection to the peer listener at this address, made on first use and again after each failure.
    pub fn connect(&self, address: &str) -> Result<Channel, Error> {
        Ok(self.transport.channel(endpoint(address)?, address))
    }

    /// A channel to another node's peer listener.
    pub fn channel(&self, node: NodeId) -> Result<Channel, Error> {
        self.link(node).map(|link| link.bulk_channel())
    }

    pub(super) fn link(&self, node: NodeId) -> Result<Arc<Link>, Error> {
        let link = self.links.0.read().get(&node).cloned();
        link.ok_or_else(|| unavailable(format!("node {node} has no known address yet; retry")))
    }

    pub(crate) fn peer_client(&self, node: NodeId) -> Result<PeerClient<Channel>, Error> {
        Ok(PeerClient::new(self.channel(node)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Links to a node at this address. If it is linked there already, cuts any pause before reconnecting short.
    pub fn link_to(self: &Arc<Self>, node: NodeId, address: &str) {
        let mut links = self.links.0.write();
        if let Some(link) = links.get(&node).filter(|link| link.address == address) {
            link.control.reconnect.notify_one();
            return link.bulk.reconnect.notify_one();
        }
        let lane = || {
            let (queue, filled, drained, reconnect) = Default::default();
            Some(Arc::new(Lane { channel: self.connect(address).ok()?, queue, filled, drained, reconnect }))
        };
        let (Some(control), Some(bulk)) = (lane(), lane()) else { return };
        let closed = CancellationToken::new();
        for (lane, is_control) in [(control.clone(), true), (bulk.clone(), false)] {
            let run = closed.clone().run_until_cancelled_owned(run_lane(
                self.clone(),
                node,
                lane,
                is_control,
                closed.clone(),
            ));
            self.spawn(async { run.await.unwrap_or(()) });
        }
        if let Some(old) = links.insert(
            node,
            Arc::new(Link {
                address: address.to_owned(),
                control,
                bulk,
                courier: Courier::default(),
                closed,
            }),
        ) {
            old.closed.cancel();
        }
    }
}

async fn run_lane(
    node: Arc<NodeState>,
    to: NodeId,
    lane: Arc<Lane>,
    control: bool,
    closed: CancellationToken,
) {
    let mut last_refusal = String::new();
    loop {
        let opening = Opening {
            cluster: node.cluster_id().unwrap_or_default(),
            from: node.id.0,
            to: to.0,
            disk: node.disk.0,
            peer_address: node.record.peer_address.clone(),
            control,
            protocol: Some(protocol()),
        };
        // The connection owns the stream, and would go on draining the queue after the call has ended.
        let attempt = closed.child_token();
        let ended = attempt.clone().drop_guard();
        let envelopes =
            envelopes(node.clone(), to, lane.clone(), opening).take_until(attempt.cancelled_owned());
        let outcome = frames::sending(lane.channel.clone(), envelopes).link(stream::empty()).await;
        drop(ended);
        if let Err(error) = outcome.map_err(Error::from)
            && !error.code().is_retriable()
            && error.message != last_refusal
        {
            tracing::warn!("node {to} refuses the link: {error}");
            last_refusal = error.message;
        }
        if control {
            node.presence.stop_sending_claims(to);
        }
        *lane.queue.lock() = Queue::default();
        lane.drained.notify_waiters();
        let _ = tokio::time::timeout(RECONNECT_PAUSE, lane.reconnect.notified()).await;
    }
}

fn envelopes(
    node: Arc<NodeState>,
    to: NodeId,
    lane: Arc<Lane>,
    opening: Opening,
) -> impl Stream<Item = Envelope> {
    let control = opening.control;
    let own_claims = node.presence.own_version.subscribe();
    stream::unfold(
        (Some(opening), Instant::now(), own_claims),
        move |(opening, mut report_at, mut own_claims)| {
            let (node, lane) = (node.clone(), lane.clone());
            async move {
                let mut envelope = Envelope { opening, ..Default::default() };
                if control && envelope.opening.is_some() {
                    node.presence.resend_claims(to);
                }
                loop {
                    envelope.messages = lane.take_messages();
                    if control {
                        envelope.claims = node.presence.take_unsent_claims(to);
                        if Instant::now() >= report_at {
                            report_at = Instant::now() + REPORT_EVERY;
                            envelope.report = Some(node.report());
                        }
                    }
                    if envelope != Envelope::default() {
                        return Some((envelope, (None, report_at, own_claims)));
                    }
                    tokio::select! {
                        () = lane.filled.notified() => {}
                        _ = own_claims.changed(), if control => {}
                        () = tokio::time::sleep_until(report_at), if control => {}
                    }
                }
            }
        },
    )
}

impl Lane {
    fn take_messages(&self) -> Vec<super::proto::RaftMessage> {
        let mut queue = self.queue.lock();
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while bytes < ENVELOPE_BYTES
            && let Some(message) = queue.messages.pop_front()
        {
            bytes += size(&message);
            taken.push(message);
        }
        queue.bytes -= bytes;
        drop(queue);
        self.drained.notify_waiters();
        taken.into_iter().map(wire::encode_message).collect()
    }
}
