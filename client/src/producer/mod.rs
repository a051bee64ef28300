//! The producer.
//!
//! `send` encodes a record straight into its partition's batch in the [`buffer`]. One task, the
//! [`driver`], moves batches to a [`lane`] per partition, which numbers them and decides on
//! retries, and on to a [`link`] per node.

mod buffer;
mod delivery;
mod driver;
mod lane;
mod link;
mod settings;
mod topic;
mod transaction;

use std::{fmt, sync::Arc};

use logmill_proto::v1::{InitProducerRequest, log_client::LogClient};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use delivery::{Ack, Delivery};
pub use settings::{Placement, ProducerBuilder};
pub use topic::{Outgoing, RawRecord, TopicProducer};

use crate::client::rpc;
use crate::{Client, Result};
use buffer::{Buffer, TopicIndex};
use lane::Identity;
use settings::Settings;

/// Writes records to any topics, each once and in order per partition, through elections and lost
/// connections. Clones share one buffer.
///
/// When the last clone is dropped, what is queued is still sent for as long as the runtime lives.
/// Only [`flush`](Self::flush) tells whether it arrived.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> logmill_client::Result<()> {
/// # let cluster = logmill::testing::TestCluster::start(1).await;
/// # let client = cluster.client();
/// # client.admin().create_topic("orders").await?;
/// use logmill_client::{Compression, Header, Json, Outgoing};
///
/// let producer = client.producer().compression(Compression::Lz4).build().await?;
/// let orders = producer.topic::<i64, Json<Vec<String>>>("orders").await?;
///
/// let first = orders.send(&7, &Json(vec!["tea".into()])).await?;
/// let (items, headers) = (Json(vec!["milk".into()]), [Header::new("source", "web")]);
/// let second = orders.send_record(Outgoing::new(&7, &items).headers(&headers)).await?;
/// assert_eq!((first.await?.offset, second.await?.offset), (0, 1));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

/// Tells the driver when the last user is gone.
struct Handle(Arc<Shared>);

struct Shared {
    client: Client,
    settings: Settings,
    buffer: Mutex<Buffer>,
    /// Wakes the driver.
    work: Notify,
    /// Wakes the senders that wait for memory.
    room: Notify,
    /// Held across each call that changes the transaction.
    transaction_call: tokio::sync::Mutex<()>,
}

impl Producer {
    async fn start(client: Client, settings: Settings) -> Result<Self> {
        let buffer = match &settings.transactional_id {
            Some(id) => {
                let identity = transaction::take_over(&client, id, settings.transaction_timeout).await?;
                Buffer::new(identity, Some(transaction::Transaction::default()))
            }
            None => Buffer::new(new_identity(&client).await?, None),
        };
        let shared = Arc::new(Shared {
            client,
            settings,
            buffer: Mutex::new(buffer),
            work: Notify::new(),
            room: Notify::new(),
            transaction_call: tokio::sync::Mutex::default(),
        });
        tokio::spawn(driver::Driver::new(shared.clone()).run());
        Ok(Self(Arc::new(Handle(shared))))
    }

    /// A sender of typed records to a topic. Fails if there is no such topic.
    pub async fn topic<K, V>(&self, name: &str) -> Result<TopicProducer<K, V>> {
        let index = self.shared().refresh_topic(name).await?;
        Ok(TopicProducer::new(self.clone(), index, name.into()))
    }

    /// Like [`topic`](Self::topic), for keys and values that are bytes or null.
    pub async fn raw_topic(&self, name: &str) -> Result<TopicProducer> {
        self.topic(name).await
    }

    /// Sends what is queued without lingering, and waits until it is all written or has failed.
    ///
    /// Returns the first failure of any record since the last flush that returned.
    pub async fn flush(&self) -> Result<()> {
        self.shared().settle().await;
        self.shared().buffer.lock().first_failure.take().map_or(Ok(()), Err)
    }

    /// How many records have been written so far.
    pub fn acknowledged(&self) -> u64 {
        self.shared().buffer.lock().acknowledged
    }

    /// The memory that unacknowledged records hold, which [`ProducerBuilder::buffer_bytes`] bounds.
    pub fn buffered_bytes(&self) -> usize {
        self.shared().buffer.lock().used_bytes
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Shared {
    async fn refresh_topic(&self, name: &str) -> Result<TopicIndex> {
        let route = self.client.refresh_route(name).await?;
        let mut buffer = self.buffer.lock();
        // The cache never goes back, which the answers of concurrent refreshes might.
        Ok(buffer.set_route(self.client.routes().get(name).unwrap_or(route)))
    }

    fn hurry(&self) {
        self.buffer.lock().hurry();
        self.work.notify_one();
    }

    /// Waits for every record queued so far.
    async fn settle(&self) {
        let unsettled = self.buffer.lock().unsettled();
        self.hurry();
        for batch in unsettled {
            // The driver has noted any failure in the buffer.
            drop(batch.await);
        }
    }
}

async fn new_identity(client: &Client) -> Result<Identity> {
    let request = InitProducerRequest {};
    let answer = client.call(rpc!(LogClient::init_producer, request)).await;
    Ok(Identity { id: answer.map_err(|error| error.uncertain(false))?.producer_id, epoch: 0 })
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.buffer.lock().released = true;
        self.0.hurry();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("client", &self.shared().client).finish_non_exhaustive()
    }
}
