//! A bare Kafka client, which sends exactly what a test says.

use std::time::Duration;

use bytes::Bytes;
use logmill_client::handshakes::Scram;
use logmill_kafka::protocol::{codes::*, *};
use logmill_record::{Batch, BatchBuilder, Headers, ProducerStamp};
use logmill_tests::{Cluster, PATIENCE, eventually};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

/// Repeats an attempt until it gives something.
pub async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    eventually(what, async || attempt().await.ok_or("it never happened")).await
}

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    sent: i32,
}

impl Connection {
    pub async fn open(address: &str) -> Option<Self> {
        let socket = TcpStream::connect(address).await.ok()?;
        socket.set_nodelay(true).unwrap();
        Some(Self { socket: Box::new(socket), sent: 0 })
    }

    pub async fn open_tls(cluster: &Cluster, node: u32) -> Self {
        let socket = cluster.authority().connect(cluster.kafka_address(node), None).await.unwrap();
        Self { socket: Box::new(socket), sent: 0 }
    }

    /// Logs in with a handshake in version 1. A failure gives the answer that has it.
    pub async fn log_in(&mut self, mechanism: &str, user: &str, password: &str) -> Result<(), (i16, String)> {
        assert_eq!(self.call(&SaslHandshakeRequest { mechanism: mechanism.into() }).await.error, NONE);
        let mut round = async |message: Vec<u8>| {
            let answer = self.call(&SaslAuthenticateRequest { token: SaslToken(message.into()) }).await;
            if answer.error == NONE {
                Ok(answer.token.0)
            } else {
                Err((answer.error, answer.error_message.unwrap()))
            }
        };
        if mechanism == "PLAIN" {
            return round(format!("\0{user}\0{password}").into_bytes()).await.map(drop);
        }
        let scram = Scram::new(mechanism, user, password).unwrap();
        let challenge = round(scram.first_message()).await?;
        let (message, proof) = scram.answer(&challenge).await.unwrap();
        proof.check(&round(message).await?).unwrap();
        Ok(())
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) {
        // A node that closes the connection early shows in what is read next.
        let _ = self.socket.write_all(bytes).await;
        let _ = self.socket.flush().await;
    }

    /// The next frame, or none if the node has closed the connection.
    pub async fn next_frame(&mut self) -> Option<Bytes> {
        let read = async {
            let mut frame = vec![0; self.socket.read_u32().await.ok()? as usize];
            self.socket.read_exact(&mut frame).await.ok().map(|_| frame.into())
        };
        timeout(PATIENCE, read).await.expect("the node neither answered nor closed the connection")
    }

    /// Whether the node closes the connection in this time, with nothing more to say.
    pub async fn closes_within(&mut self, time: Duration) -> bool {
        matches!(timeout(time, self.socket.read_u8()).await, Ok(Err(_)))
    }

    /// Gives the correlation id.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> i32 {
        self.sent += 1;
        self.send_bytes(&encode_request(version, self.sent, "test", request).concat()).await;
        self.sent
    }

    pub async fn receive<R: Request>(&mut self, version: i16, correlation_id: i32) -> R::Response {
        let frame =
            self.next_frame().await.unwrap_or_else(|| panic!("closed instead of answering {}", R::API.name));
        let (id, response) = decode_response::<R>(version, frame).unwrap();
        assert_eq!(id, correlation_id, "a response is out of order");
        response
    }

    pub async fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let id = self.send(version, request).await;
        self.receive::<R>(version, id).await
    }

    /// In the newest version.
    pub async fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.call_at(*R::API.versions.end(), request).await
    }

    pub async fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> CreatedTopic {
        let settings = settings
            .iter()
            .map(|(name, value)| Setting { name: name.to_string(), value: Some(value.to_string()) });
        let topics = vec![NewTopic {
            name: name.into(),
            partitions,
            settings: settings.collect(),
            ..Default::default()
        }];
        let created = self.call(&CreateTopicsRequest { topics, ..Default::default() }).await.topics.remove(0);
        assert_eq!(created.error, NONE, "{created:?}");
        created
    }

    pub async fn metadata(&mut self, topic: &str) -> MetadataResponse {
        let topics = Some(vec![MetadataRequestTopic { id: 0, name: Some(topic.into()) }]);
        self.call(&MetadataRequest { topics, allow_auto_creation: false, ..Default::default() }).await
    }

    /// Writes to partition 0, and gives the offset or the error.
    pub async fn produce(&mut self, topic: &str, batch: &Batch) -> Result<i64, i16> {
        outcome(self.call(&produce_request(topic, batch)).await)
    }

    /// Reads partition 0.
    pub async fn fetch(&mut self, topic: &str, offset: i64, isolation_level: i8) -> FetchedPartition {
        let request = FetchRequest { isolation_level, ..fetch_request(topic, offset) };
        self.call_at(12, &request).await.topics.remove(0).partitions.remove(0)
    }

    /// Looks up a time in partition 0.
    pub async fn list_offset(&mut self, topic: &str, timestamp: i64, isolation_level: i8) -> ListedPartition {
        let request = ListOffsetsRequest { isolation_level, ..list_offsets_request(topic, timestamp) };
        self.call(&request).await.topics.remove(0).partitions.remove(0)
    }

    /// A group's offset in partition 0.
    pub async fn committed(&mut self, group: &str, topic: &str, require_stable: bool) -> CommittedPartition {
        let request = OffsetFetchRequest {
            group: group.into(),
            topics: Some(first_partition(topic)),
            groups: vec![],
            require_stable,
        };
        self.call_at(7, &request).await.topics.remove(0).partitions.remove(0)
    }
}

pub fn first_partition(topic: &str) -> Vec<TopicPartitions> {
    vec![TopicPartitions { name: topic.into(), partitions: vec![0] }]
}

pub fn produce_request(topic: &str, batch: &Batch) -> ProduceRequest {
    let partitions = vec![ProducePartition { index: 0, records: RecordSet(vec![batch.bytes().clone()]) }];
    ProduceRequest { topics: vec![ProduceTopic { name: topic.into(), partitions }], ..Default::default() }
}

pub fn outcome(response: ProduceResponse) -> Result<i64, i16> {
    let partition = &response.topics[0].partitions[0];
    if partition.error == NONE { Ok(partition.base_offset) } else { Err(partition.error) }
}

pub fn fetch_request(topic: &str, offset: i64) -> FetchRequest {
    let partitions = vec![FetchPartition { offset, ..Default::default() }];
    FetchRequest { topics: vec![FetchTopic { name: topic.into(), id: 0, partitions }], ..Default::default() }
}

pub fn list_offsets_request(topic: &str, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![ListOffsetsPartition { timestamp, ..Default::default() }];
    ListOffsetsRequest {
        topics: vec![ListOffsetsTopic { name: topic.into(), partitions }],
        ..Default::default()
    }
}

pub fn commit_request(group: &str, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partitions = vec![CommitPartition { offset, ..Default::default() }];
    OffsetCommitRequest {
        group: group.into(),
        topics: vec![CommitTopic { name: topic.into(), partitions }],
        ..Default::default()
    }
}

pub fn join_request(group: &str, member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest {
        group: group.into(),
        session_timeout_ms: 60_000,
        rebalance_timeout_ms: 60_000,
        member_id: member_id.into(),
        protocol_type: "consumer".into(),
        protocols: vec![JoinProtocol {
            name: "range".into(),
            metadata: Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t"),
        }],
        ..Default::default()
    }
}

/// Records written `key:value`, with timestamps 1000, 2000 and so on.
pub fn batch_with(mut builder: BatchBuilder, records: &[&str]) -> Batch {
    for (record, count) in records.iter().zip(1..) {
        let (key, value) = record.split_once(':').unwrap();
        builder.push(count * 1000, Some(key.as_bytes()), Some(value.as_bytes()), Headers::NONE);
    }
    builder.finish()
}

pub fn batch(records: &[&str]) -> Batch {
    batch_with(BatchBuilder::new(), records)
}

pub fn stamped(id: i64, epoch: i16, base_sequence: i32, transactional: bool, records: &[&str]) -> Batch {
    batch_with(
        BatchBuilder::new().producer(ProducerStamp { id, epoch, base_sequence, transactional }),
        records,
    )
}

pub fn batches(fetched: &FetchedPartition) -> Vec<Batch> {
    assert_eq!(fetched.error, NONE);
    Batch::split(fetched.records.0.concat().into()).map(Result::unwrap).collect()
}

/// What Kafka's consumer hands to the application: `key:value`, without markers and aborted records.
pub fn visible(fetched: &FetchedPartition) -> Vec<String> {
    let mut unfinished: Vec<_> = fetched.aborted.clone().unwrap_or_default();
    let mut records = Vec::new();
    for batch in batches(fetched) {
        let covers = |aborted: &AbortedTransaction| {
            aborted.producer_id == batch.producer_id() && aborted.first_offset <= batch.last_offset()
        };
        if batch.is_control() {
            unfinished.retain(|aborted| !(covers(aborted) && batch.marker_commits() == Some(false)));
        } else if !(batch.is_transactional() && unfinished.iter().any(covers)) {
            for record in batch.records(1 << 24).unwrap().iter().map(Result::unwrap) {
                let text =
                    |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
                records.push(format!("{}:{}", text(record.key), text(record.value)));
            }
        }
    }
    records
}
