//! Producer, consumer and admin client for Logmill.
//!
//! A [`Client`] finds the cluster and follows its leaders. From it come a [`Producer`], a
//! [`Consumer`] and the [`Admin`] calls. All of them retry through elections until the client's
//! timeout, and fail with one [`Error`] type. Keys and values are any type that implements [`Serde`].
//!
//! Answers such as [`ClusterStatus`] gain fields over time, so match them with `..`, and build them with
//! `..Default::default()`.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> logmill_client::Result<()> {
//! # let cluster = logmill::testing::TestCluster::start(1).await;
//! # let address = cluster.brokers();
//! use logmill_client::{Client, NewTopic};
//!
//! let client = Client::connect(address).await?;
//! client.admin().create_topic(NewTopic::new("temperatures").partitions(2)).await?;
//!
//! let producer = client.producer().build().await?;
//! let temperatures = producer.topic::<String, f64>("temperatures").await?;
//! temperatures.send(&"Oslo".to_owned(), &-3.5).await?;
//! producer.flush().await?;
//!
//! let mut consumer = client.consumer().build::<String, f64>();
//! consumer.assign_topic("temperatures").await?;
//! let record = consumer.recv().await?.expect("the stream has no end");
//! assert_eq!((record.key.as_str(), record.value), ("Oslo", -3.5));
//! # Ok(()) }
//! ```

mod admin;
mod channel;
mod client;
mod consumer;
mod error;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod group;
mod jobs;
mod nodes;
mod offsets;
mod producer;
mod retry;
mod routes;
mod sql;

/// For Logmill's own tools and tests, which log in to Kafka's protocol. It may change in any release.
#[doc(hidden)]
pub mod handshakes {
    pub use crate::channel::{Scram, ServerProof, Tls};
}

pub use admin::{
    Admin, BackupStream, GroupDetails, GroupLag, MemberDetails, NewTopic, NewUser, Right, TopicChanges,
    UserChanges,
};
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use consumer::{
    Checkpoint, Consumer, ConsumerBuilder, OutOfRange, Rebalance, RebalanceKind, Received, ReceivedBatch,
};
pub use error::{Error, ErrorKind, Result};
pub use logmill_proto::v1::{
    Acl, BrokenJob, ClusterStatus, Error as ErrorDetail, ErrorCode, GroupState, NodeStatus, Operation,
    PartitionMetadata, RecoverClusterResponse, RecoveredPartition, RemoveNodeResponse, ResourceKind,
    RestoreBackupResponse, TopicDescription, TopicMetadata, TopicPartition as TransactionPartition,
    TopicSetting, TransactionDescription, TransactionState, TransactionalProducer, UserDescription,
};
pub use logmill_record::{
    Compression, Encoded, Format, Header, HeaderIter, HeaderRef, Headers, Json, RecordRef, Serde, SerdeError,
    UnknownCompression, partition_for_key,
};
pub use offsets::{Offsets, PartitionOffsets, Position, TopicPartition};
pub use producer::{Ack, Delivery, Outgoing, Placement, Producer, ProducerBuilder, RawRecord, TopicProducer};
pub use retry::Retry;
pub use sql::{SqlEvent, SqlResults};

pub use jobs::{JobSpec, JobStart, Jobs, Key, Lookup, Query, ResetState, Rows, Table};
pub use logmill_proto::v1::{
    ErrorPolicy, InputPosition, InternalTopic, JobDescription, JobState, JobSummary, Row, SqlColumn,
    SqlHeading, SqlRow, StageDescription, StoreDescription, TaskDescription, UpdateJobResponse,
};
