//! The size of a gRPC message, the items in it, the size of a fetch's answer, and the calls on a connection.

use logmill_proto::v1::{self, Error, ErrorCode::InvalidArgument, log_client::LogClient};
use logmill_tests::Cluster;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    access::support::{Wire, batch},
    jobs_support::create,
};

#[track_caller]
fn assert_refused(method: &str, outcome: Result<(), Error>, limit: &str) {
    let error = outcome.expect_err(method);
    assert!(error.code() == InvalidArgument && error.message.contains(limit), "{method}: {error:?}");
}

#[tokio::test]
async fn each_service_refuses_a_message_over_its_own_limit() {
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 64);
    for (method, limit) in [
        ("Groups/Heartbeat", 9 << 20),
        ("Transactions/InitTransactions", 4 << 20),
        ("Admin/CreateTopic", 4 << 20),
        ("Users/CreateUser", 4 << 20),
        ("Sql/ExecuteSql", 4 << 20),
        ("Sessions/LogIn", 4096),
        ("grpc.health.v1.Health/Check", 4096),
    ] {
        // A string is sent as a message's first field, whose tag and length take it over the limit.
        let outcome = Wire::to(&cluster, 1).call(method, "x".repeat(limit)).await;
        assert_refused(method, outcome, &format!("{limit} bytes"));
    }
}

#[tokio::test]
async fn a_call_that_names_too_many_items_is_refused() {
    fn items<T: Clone + Default>(count: usize) -> Vec<T> {
        vec![T::default(); count]
    }
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 96);
    let (wire, group) = (Wire::to(&cluster, 1), || "g".to_owned());
    macro_rules! assert_limit {
        ($method:literal, $limit:literal, $request:ident { $list:ident $(, $field:ident: $value:expr)* }) => {
            let mut request = v1::$request { $($field: $value,)* ..Default::default() };
            request.$list = items($limit + 1);
            assert_refused($method, wire.call($method, request).await, &format!("at most {} at a time", $limit));
        };
    }
    assert_limit!("Log/GetMetadata", 50_000, GetMetadataRequest { topics });
    assert_limit!("Log/Fetch", 50_000, FetchRequest { partitions });
    assert_limit!("Log/ListOffsets", 50_000, ListOffsetsRequest { partitions });
    assert_limit!("Groups/LeaveGroup", 100_000, LeaveGroupRequest { members, group: group() });
    assert_limit!("Groups/CommitOffsets", 100_000, CommitOffsetsRequest { offsets, group: group() });
    assert_limit!("Groups/FetchOffsets", 100_000, FetchOffsetsRequest { partitions, group: group() });
    assert_limit!("Groups/DeleteOffsets", 100_000, DeleteOffsetsRequest { partitions, group: group() });
    let producer = Some(v1::TransactionalProducer { transactional_id: "x".into(), ..Default::default() });
    assert_limit!(
        "Transactions/AddToTransaction",
        100_000,
        AddToTransactionRequest { partitions, producer: producer }
    );
}

#[tokio::test]
async fn a_fetch_that_asks_for_everything_is_cut_to_32_mib() {
    let mut cluster = Cluster::start(1).await;
    create(&cluster.client(), "t", 1).await;
    let wire = Wire::to(&cluster, 1);
    for _ in 0..36 {
        wire.produce(batch("t", 1_000_000)).await.unwrap();
    }
    cluster.cap_memory(1, 160);
    let client = LogClient::connect(format!("http://{}", cluster.client_address(1))).await.unwrap();
    let partitions =
        vec![v1::FetchPartition { topic: "t".into(), max_bytes: u32::MAX, ..Default::default() }];
    let request = v1::FetchRequest { partitions, max_bytes: u32::MAX, ..Default::default() };
    let fetched = client.max_decoding_message_size(usize::MAX).fetch(request).await.unwrap().into_inner();
    assert_eq!(fetched.partitions[0].batches.len(), (32 << 20) / 1_000_000);
}

#[tokio::test]
async fn a_connection_is_told_to_keep_to_1024_calls() {
    const PREFACE_AND_NO_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const MAX_CONCURRENT_STREAMS: [u8; 2] = [0, 3];
    let cluster = Cluster::start(1).await;
    let mut socket = TcpStream::connect(cluster.client_address(1)).await.unwrap();
    socket.write_all(PREFACE_AND_NO_SETTINGS).await.unwrap();
    // A server's first frame is its settings, of six bytes each.
    let mut header = [0; 9];
    socket.read_exact(&mut header).await.unwrap();
    let mut settings = vec![0; header[2].into()];
    socket.read_exact(&mut settings).await.unwrap();
    let limit = settings.chunks(6).find_map(|setting| setting.strip_prefix(&MAX_CONCURRENT_STREAMS));
    assert_eq!(limit, Some(&1024_u32.to_be_bytes()[..]));
}
