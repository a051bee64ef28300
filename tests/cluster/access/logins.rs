//! Turning logins on, wrong ones, and ending them.

use std::time::Duration;

use futures_util::{future::join_all, stream};
use logmill_broker::{Node, NodeConfig, access::Password};
use logmill_client::{
    ErrorCode::{self, Refused, Unauthenticated, Unavailable},
    NewUser,
    Operation::Write,
    ResourceKind::Topic,
    UserChanges,
};
use logmill_proto::v1::{
    ClusterStatus, LogInRequest, LogInResponse, ProduceRequest, ProduceResponse,
    sessions_client::SessionsClient,
};
use logmill_tests::{ADMIN_PASSWORD, Cluster, eventually, once};
use tokio::sync::{mpsc, oneshot};
use tonic::transport::Channel;

use super::support::{PASSWORD, Wire, batch, code, user};
use crate::{
    client_support::within,
    jobs_support::{assert_says, create, refusal},
};

#[tokio::test]
async fn the_first_user_turns_logins_on_and_the_last_administrator_stays() {
    let cluster = Cluster::start(3).await;
    let (open, wires) = (cluster.admin(), [1, 2, 3].map(|node| Wire::to(&cluster, node)));
    wires[0].ping().await.unwrap();
    assert_says(&wires[0].basic("root", PASSWORD).ping().await.unwrap_err().message, "has no users");
    assert_says(&refusal(open.create_user(NewUser::new("ann", PASSWORD)).await, Refused), "--admin");

    open.create_user(NewUser::new("root", PASSWORD).admin()).await.unwrap();
    for wire in &wires {
        assert_eq!(code(wire.ping().await), Some(Unauthenticated));
        wire.basic("root", PASSWORD).ping().await.unwrap();
    }
    let root = cluster.client_as("root", PASSWORD).admin();
    assert_says(&refusal(root.delete_user("root").await, Refused), "without an administrator");
    refusal(root.alter_user("root", UserChanges::new().admin(false)).await, Refused);

    root.create_user(NewUser::new("ann", PASSWORD).admin()).await.unwrap();
    let ann = cluster.client_as("ann", PASSWORD).admin();
    let (first, second) = tokio::join!(root.delete_user("ann"), ann.delete_user("root"));
    assert_ne!(first.is_ok(), second.is_ok(), "{first:?} {second:?}");
    assert_eq!(if first.is_ok() { root } else { ann }.list_users().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_node_that_missed_the_first_user_does_not_open_up() {
    let mut cluster = Cluster::start(3).await;
    create(&cluster.client(), "secrets", 1).await;
    cluster.wait_healthy().await;
    cluster.stop(3).await;
    cluster.admin().create_user(NewUser::new("root", PASSWORD).admin()).await.unwrap();
    cluster.kill_all();

    cluster.restart(3);
    let wire = Wire::to(&cluster, 3);
    let status = async || wire.call::<_, ClusterStatus>("Admin/GetClusterStatus", ()).await;
    let status = eventually("node 3 listens", status).await;
    assert!(!status.writable && !format!("{status:?}").contains("secrets"), "{status:?}");
    // These begin now, and have their messages only once the node knows better.
    let late = ["Admin/GetClusterStatus", "Backup/RecoverCluster"].map(|method| {
        let (wire, (go, message)) = (wire.clone(), oneshot::channel::<()>());
        let message = stream::once(async { message.await.unwrap() });
        (go, tokio::spawn(async move { code(wire.open::<_, ()>(method, message).await) }))
    });
    let error = wire.ping().await.unwrap_err();
    assert!(error.code() == Unavailable && error.message.contains("cannot tell yet"), "{error}");

    cluster.restart(1);
    let decided = async || once(code(wire.ping().await), |code| *code != Some(Unavailable));
    assert_eq!(eventually("node 3 has heard", decided).await, Some(Unauthenticated));
    for (go, outcome) in late {
        go.send(()).unwrap();
        assert_eq!(outcome.await.unwrap(), Some(Unauthenticated));
    }
}

#[tokio::test]
async fn a_token_ends_at_its_time_which_cannot_be_moved() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = NodeConfig::new(directory.path());
    (config.listen, config.peer_listen) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
    (config.access.admin_password, config.min_free_bytes) = (Some(Password::new(PASSWORD).unwrap()), 0);
    let node = Node::start(config).await.unwrap();
    let broker = node.broker();
    let admin = eventually("admin is founded", async || broker.log_in("admin", PASSWORD).await).await;
    let [ended, good] = [0, 3600].map(|seconds| admin.session_token(Duration::from_secs(seconds)).unwrap());
    assert_eq!(broker.log_in_with_token(&good).await.unwrap().user(), Some("admin"));
    let moved = format!("{}.{}", good.rsplit_once('.').unwrap().0, ended.rsplit_once('.').unwrap().1);
    for token in [ended, moved] {
        assert_eq!(code(broker.log_in_with_token(&token).await), Some(Unauthenticated));
    }
    node.stop().await;
}

/// Together they send twice the connection's window, which opens again only for bytes that the node has let go of.
#[tokio::test]
async fn logins_that_read_no_answer_cannot_leave_their_bytes_with_the_node() {
    let cluster = Cluster::builder(1).admin().start().await;
    let endpoint = Channel::from_shared(format!("http://{}", cluster.client_address(1))).unwrap();
    let mut sessions = SessionsClient::new(endpoint.initial_stream_window_size(0).connect().await.unwrap());
    let request =
        |message: Vec<u8>| LogInRequest { mechanism: "SCRAM-SHA-256".into(), message: message.into() };
    let mut open = Vec::new();
    for _ in 0..16 {
        let (requests, mut queued) = mpsc::channel(1);
        requests.try_send(request(b"n,,n=ann,r=x".into())).unwrap();
        open.push(
            within(sessions.log_in(stream::poll_fn(move |context| queued.poll_recv(context)))).await.unwrap(),
        );
        for _ in 0..16 {
            // The node may end the call instead.
            drop(within(requests.send(request(vec![0; 256 << 10]))).await);
        }
    }
}

#[tokio::test]
async fn strangers_cannot_use_up_the_calls_of_users() {
    let cluster = Cluster::builder(1).admin().flags(&["--max-calls", "3"]).start().await;
    let wire = Wire::to(&cluster, 1);
    let watch = async || wire.open::<_, ()>("grpc.health.v1.Health/Watch", stream::iter([()])).await;
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push(eventually("a call is taken", &watch).await);
    }
    assert_eq!(code(watch().await), Some(ErrorCode::Overloaded));
    wire.basic("admin", ADMIN_PASSWORD).ping().await.unwrap();
}

#[tokio::test]
async fn users_log_in_without_a_controller_and_a_lost_password_can_be_reset() {
    let mut cluster = Cluster::builder(3).admin().start().await;
    cluster.admin().alter_user("admin", UserChanges::new().password(PASSWORD)).await.unwrap();
    for node in [3, 2, 1] {
        cluster.stop(node).await;
    }
    cluster.restart(1);
    let wire = Wire::to(&cluster, 1);
    eventually("node 1 takes the login", async || wire.basic("admin", PASSWORD).ping().await).await;
    assert_eq!(code(wire.ping().await), Some(Unauthenticated));
    assert_eq!(code(wire.basic("admin", ADMIN_PASSWORD).ping().await), Some(Unauthenticated));

    cluster.add_flags(2, &["--reset-admin-password"]);
    cluster.restart(2);
    eventually("the password is reset", async || wire.basic("admin", ADMIN_PASSWORD).ping().await).await;
    assert_eq!(code(wire.basic("admin", PASSWORD).ping().await), Some(Unauthenticated));
}

/// The salt and iterations that a node names for this user.
async fn challenge(wire: &Wire, name: &str) -> String {
    let first =
        LogInRequest { mechanism: "SCRAM-SHA-256".into(), message: format!("n,,n={name},r=x").into() };
    let answer: LogInResponse = wire.call("Sessions/LogIn", first).await.unwrap();
    String::from_utf8(answer.message.to_vec()).unwrap().split_once(",s=").unwrap().1.to_owned()
}

#[tokio::test]
async fn wrong_logins_reveal_nothing_and_do_not_hold_up_right_ones() {
    let cluster = Cluster::builder(3).admin().start().await;
    let [one, two] = [1, 2].map(|node| Wire::to(&cluster, node));
    assert_eq!(one.basic("admin", PASSWORD).ping().await, one.basic("ghost", PASSWORD).ping().await);
    let scram =
        async |name| refusal(cluster.client_as(name, PASSWORD).admin().list_topics().await, Unauthenticated);
    assert_eq!(scram("admin").await.replace("admin", "ghost"), scram("ghost").await);
    let (real, decoy) = (challenge(&one, "admin").await, challenge(&one, "ghost").await);
    assert_eq!((decoy.len(), &decoy), (real.len(), &challenge(&two, "ghost").await));
    assert_ne!(decoy, challenge(&one, "spectre").await);

    let known = one.basic("admin", ADMIN_PASSWORD);
    known.ping().await.unwrap();
    let guess = |number| {
        let wire = one.basic("admin", &format!("guess {number}"));
        tokio::spawn(async move { code(wire.ping().await).unwrap() })
    };
    let guesses: Vec<_> = (0..600).map(guess).collect();
    while !guesses.iter().all(|guess| guess.is_finished()) {
        known.ping().await.unwrap();
    }
    for outcome in join_all(guesses).await {
        assert!(matches!(outcome.unwrap(), Unauthenticated | ErrorCode::Overloaded));
    }
    let log = cluster.log(1);
    assert!((1..30).contains(&log.matches("failed logins").count()), "{log}");
    assert!(["guess", "ghost", PASSWORD, ADMIN_PASSWORD].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[tokio::test]
async fn a_new_password_or_a_removal_ends_logins_that_are_open() {
    let cluster = Cluster::builder(3).admin().start().await;
    let admin = cluster.admin();
    create(&cluster.client(), "t", 1).await;
    let by_token = user(&cluster, "ann", &[(Write, Topic, "t")]).await.admin();
    by_token.list_topics().await.unwrap();
    let wire = Wire::to(&cluster, cluster.leader_of("t", 0).await);

    let writer = async |password| {
        let (batches, mut queued) = mpsc::channel(1);
        let requests = stream::poll_fn(move |context| queued.poll_recv(context));
        let mut answers =
            wire.basic("ann", password).open::<_, ProduceResponse>("Log/Produce", requests).await.unwrap();
        async move || {
            batches.send(ProduceRequest { batches: vec![batch("t", 1)] }).await.unwrap();
            answers.message().await.unwrap().unwrap().results.remove(0).error.map(|error| error.code())
        }
    };
    let mut write = writer(PASSWORD).await;
    assert_ne!(write().await, Some(Unauthenticated));
    admin.alter_user("ann", UserChanges::new().password("another password")).await.unwrap();
    assert_eq!(write().await, Some(Unauthenticated));
    assert_eq!(code(wire.basic("ann", PASSWORD).ping().await), Some(Unauthenticated));
    refusal(by_token.list_topics().await, Unauthenticated);

    let mut write = writer("another password").await;
    assert_ne!(write().await, Some(Unauthenticated));
    admin.delete_user("ann").await.unwrap();
    assert_eq!(write().await, Some(Unauthenticated));
    let again = admin.create_user(NewUser::new("ann", "another password")).await.unwrap();
    assert_eq!((again.acls, write().await), (vec![], Some(Unauthenticated)));
}
