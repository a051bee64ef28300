//! `serve`, `dev` and `cluster`, and the cluster that users start inside their own tests.

use logmill::testing::TestCluster;
use logmill_tests::{Cluster, read_topic};
use rustix::process::Signal;
use serde_json::json;

use crate::cli_support::{Run, Running, at, await_closed, logmill};

#[tokio::test]
async fn a_flag_outranks_a_variable_and_that_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let file = "node-id = 5\nrack = 'file'\ndata_dir = 'from-file'\nlisten = ':0'\npeer-listen = ':0'";
    std::fs::write(directory.path().join("node.toml"), file).unwrap();
    let mut serve = logmill("serve --node-id 7");
    serve.envs([("LOGMILL_CONFIG", "node.toml"), ("LOGMILL_NODE_ID", "6"), ("LOGMILL_RACK", "variable")]);
    let mut node = Running::start(serve.current_dir(&directory));

    let line = node.line();
    let address =
        line.strip_prefix("node 7 listening: clients=").and_then(|rest| rest.split(' ').next()).expect(&line);
    let status = logmill(&format!("cluster status --json --timeout 120 --broker {address}")).run().json();
    assert_eq!((&status["nodes"][0]["id"], &status["nodes"][0]["rack"]), (&json!(7), &json!("variable")));
    assert!(directory.path().join("from-file").is_dir());

    node.signal(Signal::TERM);
    assert_eq!(node.ended().await.ok(), "");
}

#[tokio::test]
async fn status_waits_and_says_what_is_wrong() {
    let mut cluster = Cluster::start(3).await;
    at(&cluster, "topic create t").run().ok();
    cluster.kill(3);
    at(&cluster, "produce t").feed("with two nodes\n").ok();
    logmill_tests::eventually("the node is missed", async || {
        logmill_tests::once(at(&cluster, "cluster status --json").run().json(), |status| {
            status["nodes"][2]["state"] == "down"
        })
    })
    .await;
    let mut impatient = cluster.command();
    impatient
        .args(["cluster", "status", "--wait-healthy", "--timeout", "5"])
        .run()
        .fails(1, &["is not healthy", "node 3"]);

    cluster.restart(3);
    assert!(at(&cluster, "cluster status --wait-healthy").run().ok().contains("is healthy: 3 nodes"));
}

#[tokio::test]
async fn remove_node_returns_once_the_node_is_out() {
    let mut cluster = Cluster::start(3).await;
    at(&cluster, "topic create t --replicas 1 --partitions 3").run().ok();
    at(&cluster, "produce t --key-separator :").feed("a:1\nb:2\nc:3\nd:4\n").ok();
    at(&cluster, "cluster remove-node 9").run().fails(1, &["no node 9"]);
    at(&cluster, "cluster remove-node 3").run().ok();
    cluster.kill(3);
    assert_eq!(read_topic(&cluster.client(), "t").await.len(), 4);
}

#[tokio::test]
async fn dev_runs_until_interrupted_and_leaves_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    let mut dev = Running::start(logmill("dev --nodes 2 --port 0").env("TMPDIR", temporary.path()));
    let brokers = std::iter::repeat_with(|| dev.line())
        .find_map(|line| Some(line.strip_prefix("export LOGMILL_BROKER=")?.to_owned()));
    let brokers = brokers.unwrap();
    let created = logmill(&format!("--broker {brokers} topic create t --timeout 120")).run().ok();
    assert_eq!(created, "Created topic t with 4 partitions and 2 replicas.\n");

    dev.signal(Signal::INT);
    dev.ended().await.ok();
    await_closed(&brokers.split(',').map(str::to_owned).collect::<Vec<_>>()).await;
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn a_test_cluster_runs_a_users_own_topology() {
    let app = logmill::App::new().topology("shout", |job, _| {
        job.stream::<(), String>("lines").map_values(|line| line.to_uppercase()).to("shouts");
        Ok(())
    });
    let cluster = TestCluster::start_with(1, app).await;
    let client = cluster.client();
    client.admin().create_topic("lines").await.unwrap();
    let lines = client.producer().build().await.unwrap().topic::<(), String>("lines").await.unwrap();
    lines.send(&(), &"hello".to_owned()).await.unwrap().await.unwrap();
    client.jobs().submit("loud", logmill::client::JobSpec::native("shout")).await.unwrap();
    client.jobs().wait("loud").await.unwrap();
    assert_eq!(read_topic(&client, "shouts").await[0].value.as_deref(), Some("HELLO"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_test_cluster_survives_stops_kills_and_restarts() {
    let mut cluster = TestCluster::start(3).await;
    let client = cluster.client();
    client.admin().create_topic("t").await.unwrap();
    let topic = client.producer().build().await.unwrap().topic::<(), String>("t").await.unwrap();
    let write = async |value: &str| topic.send(&(), &value.to_owned()).await.unwrap().await.unwrap();

    write("all up").await;
    cluster.kill(1);
    write("one killed").await;
    cluster.restart(1).await;
    cluster.stop(2).await;
    write("another stopped").await;
    assert_eq!(read_topic(&client, "t").await.len(), 3);
}
