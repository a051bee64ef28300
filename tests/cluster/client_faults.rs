//! The producer and the consumer while nodes die, hang, and have their answers cut off.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use logmill_broker::{Listeners, Node, NodeConfig};
use logmill_client::{Client, ErrorKind, Outgoing, TopicProducer};
use logmill_tests::Cluster;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::client_support::*;

async fn small_batches(client: &Client) -> TopicProducer<(), i64> {
    client.producer().batch_bytes(300).build().await.unwrap().topic("t").await.unwrap()
}

async fn send(sender: &TopicProducer<(), i64>, numbers: std::ops::Range<i64>) {
    for number in numbers {
        let partition = number as u32 % sender.partitions();
        sender.send_record(Outgoing::new(&(), &number).partition(partition)).await.unwrap();
    }
}

#[tokio::test]
async fn nothing_is_lost_repeated_or_reordered_when_leaders_die_or_hang() {
    let mut cluster = Cluster::start(3).await;
    // Only the first address is given, so the client has to find the others by itself.
    let client = connect(cluster.client_address(1).to_string()).await;
    create(&client, "t", 3).await;
    let sender = small_batches(&client).await;
    let mut consumer: Numbers = client.consumer().build();
    consumer.assign_topic("t").await.unwrap();

    let mut numbers = Vec::new();
    for round in 0..4 {
        let (leader, hang) = (cluster.leader_of("t", round as u32 % 3).await, round % 2 == 1);
        send(&sender, round * 3_000..round * 3_000 + 2_000).await;
        numbers.extend(take(&mut consumer, 100).await);
        if hang {
            cluster.pause(leader)
        } else {
            cluster.kill(leader)
        }
        send(&sender, round * 3_000 + 2_000..(round + 1) * 3_000).await;
        sender.producer().flush().await.unwrap();
        numbers.extend(take(&mut consumer, 2_900).await);
        // A node that wakes up reads the batches left in its sockets.
        if hang { cluster.resume(leader) } else { cluster.restart(leader) }
    }
    assert_complete(&numbers, 3, 12_000);
    assert_complete(&read_numbers(&client, "t").await, 3, 12_000);
}

/// One node whose clients reach it through a relay, which can hold its answers back.
struct Relayed {
    /// While this is set, answers are discarded. Clearing it cuts the connections that lost any.
    deaf: watch::Sender<bool>,
    address: String,
    node: Node,
    _relay: JoinSet<()>,
    _directory: tempfile::TempDir,
}

impl Relayed {
    async fn start() -> Self {
        let (front, directory) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), tempfile::tempdir().unwrap());
        let address = front.local_addr().unwrap().to_string();
        let mut config = NodeConfig::new(directory.path());
        (config.listen, config.peer_listen) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
        (config.advertise, config.min_free_bytes) = (Some(address.clone()), 0);
        let listeners = Listeners::bind(&config).unwrap();
        let back = listeners.client_address();
        let node = Node::start_on(listeners, config).await.unwrap();

        let (deaf, is_deaf) = watch::channel(false);
        let mut relay = JoinSet::new();
        relay.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = front.accept().await {
                connections.spawn(relay_one(
                    client,
                    TcpStream::connect(back).await.unwrap(),
                    is_deaf.clone(),
                ));
            }
        });
        Self { deaf, address, node, _relay: relay, _directory: directory }
    }

    /// Waits until the node's log has grown to this, asking it directly.
    async fn await_end_offset(&self, at_least: i64) {
        use logmill_proto::v1::{ListOffsetsRequest, OffsetQuery, log_client::LogClient};
        let mut log = LogClient::connect(format!("http://{}", self.node.client_address())).await.unwrap();
        let partitions = vec![OffsetQuery { topic: "t".into(), ..Default::default() }];
        let request = ListOffsetsRequest { partitions, ..Default::default() };
        until("the batches are written", async || {
            let answer = log.list_offsets(request.clone()).await.unwrap().into_inner();
            (answer.partitions[0].end_offset >= at_least).then_some(())
        })
        .await;
    }
}

async fn relay_one(mut client: TcpStream, mut node: TcpStream, mut deaf: watch::Receiver<bool>) {
    for socket in [&client, &node] {
        socket.set_nodelay(true).unwrap();
    }
    let ((mut requests, mut to_client), (mut answers, mut to_node)) = (client.split(), node.split());
    let pass_answers = async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = answers.read(&mut buffer).await {
            if *deaf.borrow() || to_client.write_all(&buffer[..length]).await.is_err() {
                break;
            }
        }
        drop(deaf.wait_for(|deaf| !deaf).await);
    };
    tokio::select! {
        _ = tokio::io::copy(&mut requests, &mut to_node) => {}
        () = pass_answers => {}
    }
}

#[tokio::test]
async fn batches_whose_answers_are_lost_get_their_original_offsets() {
    let relayed = Relayed::start().await;
    let client = connect(&relayed.address).await;
    create(&client, "t", 1).await;
    let sender = client.producer().batch_bytes(1).build().await.unwrap().topic::<(), i64>("t").await.unwrap();
    sender.send(&(), &0).await.unwrap().await.unwrap();

    relayed.deaf.send_replace(true);
    let mut deliveries = Vec::new();
    for number in 1..20 {
        deliveries.push(sender.send(&(), &number).await.unwrap());
    }
    relayed.await_end_offset(6).await;
    assert_eq!(sender.producer().acknowledged(), 1);
    relayed.deaf.send_replace(false);

    for (number, delivery) in (1..).zip(deliveries) {
        assert_eq!(within(delivery).await.unwrap().offset, number);
    }
    assert_complete(&read_numbers(&client, "t").await, 1, 20);
}

#[tokio::test]
async fn with_many_busy_partitions_records_gather_behind_one_unanswered_batch() {
    const PARTITIONS: u32 = 40;
    let relayed = Relayed::start().await;
    let client = connect(&relayed.address).await;
    create(&client, "t", PARTITIONS).await;
    let sender = client.producer().build().await.unwrap().topic::<(), i64>("t").await.unwrap();
    let send_to = async |partition| sender.send_record(Outgoing::new(&(), &0).partition(partition)).await;
    send_to(0).await.unwrap().await.unwrap();

    relayed.deaf.send_replace(true);
    for partition in (0..PARTITIONS).rev() {
        send_to(partition).await.unwrap();
    }
    for _ in 0..3 {
        // Asking the node also gives the producer its turn to send.
        relayed.await_end_offset(2).await;
        send_to(0).await.unwrap();
    }
    relayed.deaf.send_replace(false);
    within(sender.producer().flush()).await.unwrap();

    let mut consumer = client.consumer().stop_at_end().build_raw();
    consumer.assign_topic("t").await.unwrap();
    let mut sizes = Vec::new();
    while let Some(batch) = within(consumer.next_batch()).await.unwrap() {
        sizes.extend((batch.partition() == 0).then(|| batch.iter().count()));
    }
    assert_eq!(sizes, [1, 1, 3]);
}

#[tokio::test]
async fn a_timeout_says_which_records_may_have_been_written() {
    let relayed = Relayed::start().await;
    let patient = connect(&relayed.address).await;
    create(&patient, "t", 1).await;
    write(&patient, "t", 0..1).await;
    let client = Client::builder(&relayed.address).timeout(Duration::from_secs(4)).build().unwrap();
    let sender = client.producer().batch_bytes(1).build().await.unwrap().topic::<(), i64>("t").await.unwrap();
    sender.send(&(), &1).await.unwrap().await.unwrap();

    relayed.deaf.send_replace(true);
    let mut deliveries = Vec::new();
    for number in 2..20 {
        deliveries.push(sender.send(&(), &number).await.unwrap());
    }
    let mut in_doubt = Vec::new();
    for (number, delivery) in (2..).zip(deliveries) {
        let error = within(delivery).await.unwrap_err();
        assert!(error.kind() == ErrorKind::TimedOut && error.is_retriable(), "{error}");
        in_doubt.extend(error.may_have_happened().then_some(number));
    }
    relayed.await_end_offset(7).await;
    relayed.deaf.send_replace(false);
    sender.send(&(), &20).await.unwrap().await.unwrap();

    let written = read_numbers(&patient, "t").await;
    assert!(written.is_sorted_by(|a, b| a < b) && written.ends_with(&[20]), "{written:?}");
    assert!(
        written[2..written.len() - 1].iter().all(|number| in_doubt.contains(number)),
        "{written:?} {in_doubt:?}"
    );
}

#[tokio::test]
async fn with_no_node_up_calls_report_their_retries_and_then_name_the_address() {
    // The socket holds the port, and refuses connections because it does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let retries = Arc::new(Mutex::new(Vec::new()));
    let noted = retries.clone();
    let client = Client::builder(&address)
        .timeout(Duration::from_secs(1))
        .on_retry(move |retry| noted.lock().unwrap().push(retry.error.to_string()))
        .build()
        .unwrap();

    let error = client.admin().create_topic("t").await.unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.is_retriable() && !error.may_have_happened());
    assert!(error.to_string().ends_with(&format!("check that the cluster at {address} is up")), "{error}");
    assert!(retries.lock().unwrap()[0].starts_with(&format!("cannot reach {address}: ")));
}

#[tokio::test]
async fn an_outage_longer_than_the_timeout_is_reported_and_then_recovered_from() {
    let (mut cluster, patient) = node_with_topic(1).await;
    write(&patient, "t", 0..1).await;
    let client = Client::builder(cluster.brokers()).timeout(Duration::from_secs(3)).build().unwrap();
    let sender = small_batches(&client).await;
    let mut consumer: Numbers = client.consumer().build();
    consumer.assign_topic("t").await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [0]);

    cluster.stop(1).await;
    send(&sender, 9..10).await;
    assert_eq!(within(sender.producer().flush()).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(within(consumer.recv()).await.unwrap_err().kind(), ErrorKind::TimedOut);

    cluster.restart(1).await;
    write(&patient, "t", 1..2).await;
    send(&sender, 2..3).await;
    sender.producer().flush().await.unwrap();
    assert_eq!(until("reading goes on", async || consumer.recv().await.ok()?).await.value, 1);
    assert_eq!(take(&mut consumer, 1).await, [2]);
}
