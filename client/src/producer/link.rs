//! One streaming Produce call to one node.

use logmill_proto::pieces::replace_request;
use logmill_proto::v1::{ErrorCode, ProduceBatch, ProduceRequest, log_client::LogClient};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::driver::{Event, Events};
use crate::client::stub;
use crate::nodes::Connection;
use crate::{Error, Result};

/// Small batches share a message up to this size. Larger messages would only delay their first batch.
const MESSAGE_BYTES: usize = 256 << 10;

/// Tells apart the links that a node has had, so that news of an old one is not taken for the present one's.
pub(super) type LinkId = u64;

/// Dropping it cancels the call.
pub(super) struct Link {
    pub id: LinkId,
    /// The lanes' windows bound this, and the driver drops a link that leaves batches unanswered.
    requests: mpsc::UnboundedSender<ProduceRequest>,
    gathered: Vec<ProduceBatch>,
    gathered_bytes: usize,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub fn open(id: LinkId, node: Connection, events: Events) -> Self {
        let (requests, receiver) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let Err(error) = run(&node, receiver, &events).await;
            events.send(Event::LinkLost { link: id, address: node.address, error });
        });
        Self { id, requests, gathered: Vec::new(), gathered_bytes: 0, _task: AbortOnDropHandle::new(task) }
    }

    pub fn queue(&mut self, batch: ProduceBatch) {
        let size = batch.batch.len() + batch.topic.len() + batch.transactional_id.len();
        if self.gathered_bytes + size > MESSAGE_BYTES {
            self.flush();
        }
        self.gathered_bytes += size;
        self.gathered.push(batch);
    }

    pub fn flush(&mut self) {
        if !self.gathered.is_empty() {
            self.gathered_bytes = 0;
            // If the call has ended, its task reports that.
            let _ = self.requests.send(ProduceRequest { batches: std::mem::take(&mut self.gathered) });
        }
    }
}

async fn run(
    node: &Connection,
    requests: mpsc::UnboundedReceiver<ProduceRequest>,
    events: &Events,
) -> Result<std::convert::Infallible> {
    let failed = |status| Error::from_node(&node.address, status);
    let channel = node.channel.clone().map_request(replace_request(UnboundedReceiverStream::new(requests)));
    let call = stub!(LogClient, channel).produce(tokio_stream::empty()).await;
    let mut answers = call.map_err(failed)?.into_inner();
    // Once the node has taken the call, it may have read batches that it never answers.
    while let Some(answer) = answers.message().await.map_err(|status| failed(status).uncertain(true))? {
        events.send(Event::Answered(answer.results));
    }
    Err(Error::refused(ErrorCode::OutcomeUnknown, format!("{} ended the stream of writes", node.address)))
}
