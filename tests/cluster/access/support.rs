//! Users for tests, and bare gRPC calls, which no client retries or logs in for.

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{Stream, stream};
use logmill_client::{Client, NewUser, Operation, ResourceKind, Right, UserChanges};
use logmill_proto::{
    Codec,
    v1::{self, Error, ErrorCode},
};
use logmill_tests::Cluster;
use prost::Message;
use tonic::{Streaming, client::Grpc, transport::Channel};

pub const PASSWORD: &str = "correct horse: battery";

/// An operation on a name, or on a prefix if the name ends in `*`.
pub type Grant<'a> = (Operation, ResourceKind, &'a str);

pub fn right((operation, kind, name): Grant) -> Right {
    match name.strip_suffix('*') {
        Some(prefix) => Right::on_prefix(operation, kind, prefix),
        None => Right::on(operation, kind, name),
    }
}

/// Adds a user with [`PASSWORD`] and these rights, and gives a client that logs in as them.
pub async fn user(cluster: &Cluster, name: &str, grants: &[Grant<'_>]) -> Client {
    cluster.admin().create_user(NewUser::new(name, PASSWORD)).await.unwrap();
    grant(cluster, name, grants).await;
    cluster.client_as(name, PASSWORD)
}

pub async fn grant(cluster: &Cluster, name: &str, grants: &[Grant<'_>]) {
    let changes = grants.iter().copied().map(right).fold(UserChanges::new(), UserChanges::grant);
    cluster.admin().alter_user(name, changes).await.unwrap();
}

pub async fn revoke(cluster: &Cluster, name: &str, grant: Grant<'_>) {
    cluster.admin().alter_user(name, UserChanges::new().revoke(right(grant))).await.unwrap();
}

/// One connection to one node, and what its calls give as `authorization`.
#[derive(Clone)]
pub struct Wire {
    channel: Channel,
    authorization: Option<String>,
}

impl Wire {
    pub fn to(cluster: &Cluster, node: u32) -> Self {
        let endpoint = Channel::from_shared(format!("http://{}", cluster.client_address(node))).unwrap();
        Self { channel: endpoint.connect_lazy(), authorization: None }
    }

    pub fn with(&self, authorization: impl Into<String>) -> Self {
        Self { channel: self.channel.clone(), authorization: Some(authorization.into()) }
    }

    pub fn basic(&self, user: &str, password: &str) -> Self {
        self.with(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// Starts a call of any kind. A method of Logmill's own is named as `Service/Method`.
    pub async fn open<In: Message + 'static, Out: Message + Default + 'static>(
        &self,
        method: &str,
        messages: impl Stream<Item = In> + Send + 'static,
    ) -> Result<Streaming<Out>, Error> {
        let path = format!("/{}{method}", if method.contains('.') { "" } else { "logmill.v1." });
        let (mut grpc, mut request) = (Grpc::new(self.channel.clone()), tonic::Request::new(messages));
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.parse().unwrap());
        }
        grpc.ready().await.unwrap();
        Ok(grpc.streaming(request, path.try_into().unwrap(), Codec::<In, Out>::default()).await?.into_inner())
    }

    /// Sends one message, and gives the first answer.
    pub async fn call<In: Message + 'static, Out: Message + Default + 'static>(
        &self,
        method: &str,
        message: In,
    ) -> Result<Out, Error> {
        Ok(self.open(method, stream::iter([message])).await?.message().await?.unwrap_or_default())
    }

    /// Makes a call that needs a login and no right.
    pub async fn ping(&self) -> Result<(), Error> {
        self.call("Log/InitProducer", ()).await
    }

    pub async fn produce(&self, batch: v1::ProduceBatch) -> Result<(), Error> {
        let request = v1::ProduceRequest { batches: vec![batch] };
        let mut response: v1::ProduceResponse = self.call("Log/Produce", request).await?;
        response.results.remove(0).error.map_or(Ok(()), Err)
    }

    /// Reads partition 0, and gives the offset that comes next.
    pub async fn fetch(&self, topic: &str, offset: i64, max_wait_ms: u32) -> Result<i64, Error> {
        let partitions = vec![v1::FetchPartition { topic: topic.into(), offset, ..Default::default() }];
        let request = v1::FetchRequest { partitions, max_wait_ms, ..Default::default() };
        let read = self.call::<_, v1::FetchResponse>("Log/Fetch", request).await?.partitions.remove(0);
        assert!(read.error.is_none() || read.batches.is_empty());
        read.error.map_or(Ok(read.next_offset), Err)
    }
}

/// A write to partition 0 of one record with a value of this size.
pub fn batch(topic: &str, bytes: usize) -> v1::ProduceBatch {
    let record = v1::Record { value: Some(vec![b'x'; bytes].into()), ..Default::default() };
    v1::ProduceBatch { topic: topic.into(), records: vec![record], ..Default::default() }
}

pub fn code<T>(outcome: Result<T, Error>) -> Option<ErrorCode> {
    outcome.err().map(|error| error.code())
}
