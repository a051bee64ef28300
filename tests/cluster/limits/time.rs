//! The limits on how long a caller may hold on to something. They run out side by side, in a minute.
//! `LIMITS_ALL=1` adds the one that takes ten.

use std::time::Duration;

use futures_util::stream;
use logmill_proto::v1::{LogInRequest, LogInResponse};
use logmill_tests::{ADMIN_PASSWORD, Cluster, PATIENCE};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{access::support::Wire, jobs_support::create, kafka_client::Connection};

/// Less than the two minutes after which any unfinished Kafka request is given up.
const BEFORE_ANY_STALL: Duration = Duration::from_secs(100);
const KAFKA_SILENCE: Duration = Duration::from_secs(600);

#[tokio::test]
async fn callers_that_stall_are_let_go() {
    let mut cluster = Cluster::builder(1).admin().start().await;
    create(&cluster.client_as("admin", ADMIN_PASSWORD), "t", 1).await;
    cluster.wait_healthy().await;
    cluster.cap_memory(1, 64);
    let (wire, kafka) = (Wire::to(&cluster, 1), cluster.kafka_address(1).to_string());
    let logged_in = async || {
        let mut client = Connection::open(&kafka).await.unwrap();
        client.log_in("PLAIN", "admin", ADMIN_PASSWORD).await.unwrap();
        client
    };

    let no_kafka_login = async {
        let mut client = Connection::open(&kafka).await.unwrap();
        assert!(client.closes_within(PATIENCE).await, "a Kafka client stays without a login");
    };
    let half_a_large_request = async {
        let mut client = logged_in().await;
        client.send_bytes(&[&(8u32 << 20).to_be_bytes()[..], &vec![0; 4 << 20]].concat()).await;
        assert!(client.closes_within(BEFORE_ANY_STALL).await, "a stalled request keeps its room");
    };
    let silent_kafka_client = async {
        if std::env::var_os("LIMITS_ALL").is_some() {
            assert!(logged_in().await.closes_within(KAFKA_SILENCE + PATIENCE).await, "a silent client stays");
        }
    };
    let no_grpc_login = async {
        let login = wire.open::<LogInRequest, LogInResponse>("Sessions/LogIn", stream::pending());
        let refusal = timeout(PATIENCE, login).await.expect("a silent login goes on").unwrap_err();
        assert!(refusal.message.contains("the login stalled for 10s"), "{refusal}");
    };
    let no_answer_to_pings = async {
        let mut socket = TcpStream::connect(cluster.client_address(1)).await.unwrap();
        // HTTP/2's opening words, and empty settings.
        socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
        let mut heard = Vec::new();
        let _ = timeout(PATIENCE, socket.read_to_end(&mut heard)).await.expect("a deaf client stays");
        let ping = b"\0\0\x08\x06\0\0\0\0\0";
        assert!(heard.windows(ping.len()).any(|frame| frame == ping), "it was closed without a ping");
    };
    let endless_fetch = async {
        let admin = wire.basic("admin", ADMIN_PASSWORD);
        let next = timeout(PATIENCE, admin.fetch("t", 0, u32::MAX)).await.expect("a fetch waits for ever");
        assert_eq!(next.unwrap(), 0);
    };
    tokio::join!(
        no_kafka_login,
        half_a_large_request,
        silent_kafka_client,
        no_grpc_login,
        no_answer_to_pings,
        endless_fetch
    );
}
