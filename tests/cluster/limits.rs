//! The limits on connections, calls and messages. Each refuses at once, says why, and lifts when there is room.

mod calls;
mod jobs;
mod sql;
mod time;

use std::net::SocketAddr;

use futures_util::{StreamExt, future::join_all, stream};
use logmill_kafka::protocol::ApiVersionsRequest;
use logmill_proto::{
    MAX_MESSAGE_BYTES,
    v1::{Error, ErrorCode, GetMetadataRequest, ProduceRequest, log_client::LogClient},
};
use logmill_tests::{Cluster, PATIENCE, eventually, once};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
    time::timeout,
};
use tonic::transport::Channel;

use crate::{
    kafka_client::{Connection, until},
    tls::http_get,
};

/// A connection of its own, which the node has answered a call on.
async fn served(address: SocketAddr) -> Result<LogClient<Channel>, Error> {
    let mut client = LogClient::connect(format!("http://{address}")).await.unwrap();
    client.get_metadata(GetMetadataRequest::default()).await?;
    Ok(client)
}

async fn served_kafka(address: SocketAddr) -> Option<Connection> {
    let mut client = Connection::open(&address.to_string()).await?;
    client.send(0, &ApiVersionsRequest::default()).await;
    client.next_frame().await.map(|_| client)
}

#[tokio::test]
async fn a_full_port_turns_clients_away_and_leaves_the_others_open() {
    let cluster = Cluster::start_with(1, &["--max-connections", "2"]).await;
    let (grpc, kafka, http) = (cluster.client_address(1), cluster.kafka_address(1), cluster.http_address(1));

    // The harness's own connections may take a moment to go.
    let seat = async || eventually("there is a seat", async || served(grpc).await).await;
    let (mut first, second) = (seat().await, seat().await);
    let refusal = served(grpc).await.unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::Overloaded);
    assert!(refusal.message.contains("2 connections") && refusal.message.contains("--max-connections"));
    first.get_metadata(GetMetadataRequest::default()).await.unwrap();

    let kafka_seats = [served_kafka(kafka).await.unwrap(), served_kafka(kafka).await.unwrap()];
    assert!(served_kafka(kafka).await.is_none());
    cluster.wait_for_log(1, "(--kafka-listen): this port has its limit of 2 connections").await;

    let get = async || http_get(TcpStream::connect(http).await.unwrap(), http).await;
    let http_seats = [TcpStream::connect(http).await.unwrap(), TcpStream::connect(http).await.unwrap()];
    assert!(get().await.starts_with("HTTP/1.1 503"));

    drop((second, kafka_seats, http_seats));
    seat().await;
    until("Kafka's port has a seat", async || served_kafka(kafka).await).await;
    eventually("HTTP has a seat", async || once(get().await, |answer| answer.starts_with("HTTP/1.1 200")))
        .await;
}

#[tokio::test]
async fn calls_over_the_limit_are_refused_until_one_ends() {
    let cluster = Cluster::start_with(1, &["--max-calls", "3"]).await;
    let mut client = served(cluster.client_address(1)).await.unwrap();
    let mut open = Vec::new();
    for _ in 0..3 {
        let start = async || {
            // The call has nothing to say, and ends when the sender is dropped.
            let (sender, dropped) = oneshot::channel::<ProduceRequest>();
            let requests = stream::once(dropped).filter_map(|request| async { request.ok() });
            client.produce(requests).await.map(|answers| (sender, answers))
        };
        open.push(eventually("a call is taken", start).await);
    }
    let refusal = served(cluster.client_address(1)).await.unwrap_err();
    assert!(refusal.code() == ErrorCode::Overloaded && refusal.message.contains("--max-calls"), "{refusal}");
    open.pop();
    eventually("a call is taken again", async || served(cluster.client_address(1)).await).await;
}

#[tokio::test]
async fn a_message_over_the_limit_is_refused_by_its_size() {
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 48);
    let mut client = served(cluster.client_address(1)).await.unwrap();
    let huge = GetMetadataRequest { topics: vec!["t".repeat(MAX_MESSAGE_BYTES)], all_topics: false };
    let refusal = Error::from(client.get_metadata(huge).await.unwrap_err());
    assert!(refusal.code() == ErrorCode::InvalidArgument && refusal.message.contains("64 MiB"), "{refusal}");
    client.get_metadata(GetMetadataRequest::default()).await.unwrap();
}

#[tokio::test]
async fn connections_that_never_get_going_are_closed_and_hold_up_nobody() {
    let cluster = Cluster::builder(1).tls().start().await;
    let ports = [
        cluster.client_address(1),
        cluster.peer_address(1),
        cluster.kafka_address(1),
        cluster.http_address(1),
    ];
    let mut stalled = Vec::new();
    for port in ports {
        // Nothing, and the start of a handshake.
        for first_words in [&b""[..], b"\x16\x03\x01\x02"] {
            stalled.push(TcpStream::connect(port).await.unwrap());
            stalled.last_mut().unwrap().write_all(first_words).await.unwrap();
        }
    }
    let mut half_a_preface = cluster.authority().connect(ports[0], None).await.unwrap();
    half_a_preface.write_all(b"PRI * HTTP").await.unwrap();

    cluster.client_builder().connect().await.unwrap();
    Connection::open_tls(&cluster, 1).await.call(&ApiVersionsRequest::default()).await;
    let closed = async {
        join_all(stalled.iter_mut().map(|stream| stream.read_u8())).await;
        half_a_preface.read_to_end(&mut Vec::new()).await
    };
    let _ = timeout(PATIENCE, closed).await.expect("a silent connection stays open");
}
