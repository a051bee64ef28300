//! Producer, consumer and admin client for Logmill.

mod admin;
mod client;
mod consumer;
mod error;
mod group;
mod jobs;
mod nodes;
mod offsets;
mod producer;
mod retry;
mod routes;

pub use admin::{Admin, GroupDetails, GroupLag, MemberDetails, NewTopic, TopicChanges};
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use consumer::{
    Checkpoint, Consumer, ConsumerBuilder, OutOfRange, Rebalance, RebalanceKind, Received, ReceivedBatch,
};
pub use error::{Error, ErrorKind, Result};
pub use logmill_proto::v1::{
    ClusterStatus, ErrorCode, GroupState, NodeStatus, PartitionMetadata, RemoveNodeResponse,
    TopicDescription, TopicMetadata, TopicSetting, TransactionDescription, TransactionState,
};
pub use logmill_record::{
    Compression, Encoded, Format, Header, HeaderRef, Headers, Json, RecordRef, Serde, SerdeError,
    partition_for_key,
};
pub use offsets::{Offsets, PartitionOffsets, Position, TopicPartition};
pub use producer::{Ack, Delivery, Outgoing, Placement, Producer, ProducerBuilder, RawRecord, TopicProducer};
pub use retry::Retry;

pub use jobs::{JobSpec, JobStart, Jobs, Key, Lookup, Query, ResetState, Rows, Table};
pub use logmill_proto::v1::{
    ErrorPolicy, InputPosition, InternalTopic, JobDescription, JobState, JobSummary, Row, StageDescription,
    StoreDescription, TaskDescription, UpdateJobResponse,
};
