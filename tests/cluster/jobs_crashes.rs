//! Jobs through kills, pauses and lost disks: nothing is lost or repeated.

use std::{collections::BTreeMap, fs, path::Path};

use logmill_client::{Client, NewTopic, Query};
use logmill_tests::{Cluster, Ledger, assert_same, eventually, once, read_topic};

use crate::jobs_support::*;

/// Small enough that every store has checkpoints, and is read from disk.
const TINY_BUDGET: [&str; 2] = ["--state-budget-bytes", "65536"];

/// The three stock jobs, with input that keeps coming.
struct Load {
    client: Client,
    numbers: Ledger,
    words: Counts,
    random: fastrand::Rng,
}

impl Load {
    async fn start(cluster: &Cluster) -> Self {
        let client = cluster.client();
        create(&client, "lines", 3).await;
        create(&client, "numbers", 3).await;
        client.jobs().submit("words", spec("wordcount", "lines", "word-counts")).await.unwrap();
        client.jobs().submit("sums", spec("sum-by-key", "numbers", "totals")).await.unwrap();
        client.jobs().submit("copy", spec("copy", "numbers", "copies")).await.unwrap();
        let numbers = Ledger::start(&client, "numbers").await;
        Self { client, numbers, words: Counts::new(), random: fastrand::Rng::with_seed(1) }
    }

    /// Gives every job new work, and returns once the word count has committed some of it.
    async fn advance(&mut self) {
        self.numbers.wait_for_progress().await;
        let before = self.words.get("w0").copied();
        let mut lines = Vec::new();
        for line in 0..3000 {
            let mut word = || format!("w{}", self.random.u32(..60) * self.random.u32(..60));
            let words: Vec<_> = std::iter::repeat_with(&mut word).take(10).collect();
            lines.push(format!("{line}:{}", words.join(" ")));
            words.into_iter().for_each(|word| *self.words.entry(word).or_default() += 1);
        }
        write(&self.client, "lines", lines).await;
        let (table, word) = (self.client.table("words", "counts"), "w0".to_owned());
        let count = async || once(table.get::<_, i64>(&word).await.unwrap(), |count| *count > before);
        eventually("the word count moves", count).await;
    }

    async fn verify(self) {
        let (client, written) = (&self.client, self.numbers.finish().await);
        assert_eq!(settled::<i64>(client, "words", "counts").await, self.words);
        assert_rises_to(client, "word-counts", &self.words).await;

        let mut sums = Counts::new();
        for record in written.iter().cloned() {
            *sums.entry(record.key.unwrap()).or_default() += record.value.unwrap().parse::<i64>().unwrap();
        }
        assert_eq!(settled::<i64>(client, "sums", "sums").await, sums);
        assert_rises_to(client, "totals", &sums).await;

        client.jobs().wait("copy").await.unwrap();
        assert_same(&read_topic(client, "copies").await, &written);
    }
}

async fn kill_each_node(flags: &[&str]) {
    let mut cluster = Cluster::start_with(3, flags).await;
    let mut load = Load::start(&cluster).await;
    for node in 1..=3 {
        load.advance().await;
        cluster.kill(node);
        load.advance().await;
        cluster.restart(node);
        cluster.wait_healthy().await;
    }
    load.verify().await;
}

#[tokio::test]
async fn killing_any_node_loses_and_repeats_nothing() {
    kill_each_node(&[]).await;
}

#[tokio::test]
async fn killing_any_node_loses_and_repeats_nothing_with_state_on_disk() {
    kill_each_node(&TINY_BUDGET).await;
}

#[tokio::test]
async fn killing_every_node_at_once_loses_and_repeats_nothing() {
    let mut cluster = Cluster::start(3).await;
    let mut load = Load::start(&cluster).await;
    for _ in 0..3 {
        load.advance().await;
        cluster.kill_all();
        (1..=3).for_each(|node| cluster.restart(node));
    }
    load.verify().await;
}

#[tokio::test]
async fn a_task_that_was_replaced_while_frozen_commits_nothing() {
    let cluster = Cluster::start(3).await;
    let mut load = Load::start(&cluster).await;
    load.advance().await;
    let frozen = tasks(&load.client.jobs().describe("words").await.unwrap()).last().unwrap().node.unwrap();
    cluster.pause(frozen);
    load.advance().await;
    cluster.resume(frozen);
    load.advance().await;
    load.verify().await;
}

#[tokio::test]
async fn tasks_move_with_their_input_when_a_node_is_replaced() {
    let mut cluster = Cluster::start(3).await;
    let mut load = Load::start(&cluster).await;
    load.advance().await;
    cluster.add_node(&[]);
    cluster.wait_healthy().await;
    let admin = cluster.admin();
    eventually("the node is removed", async || once(admin.remove_node(1).await.unwrap(), |state| state.done))
        .await;
    load.advance().await;
    let description = load.client.jobs().describe("words").await.unwrap();
    assert!(tasks(&description).all(|task| task.node.is_some_and(|node| node != 1)), "{description:?}");
    load.verify().await;
}

/// A table of 3,000 rows, each written twice and every third deleted, on disk, with its changelog compacted.
async fn compacted_table(cluster: &Cluster) -> BTreeMap<String, String> {
    let client = cluster.client();
    create(&client, "in", 2).await;
    client.jobs().submit("mirror", spec("mirror", "in", "")).await.unwrap();
    for value in ["old", "new"] {
        write(&client, "in", (0..3000).map(|key| format!("k{key}:{value}{key}"))).await;
        client.jobs().wait("mirror").await.unwrap();
    }
    write(&client, "in", (0..3000).step_by(3).map(|key| format!("k{key}"))).await;
    client.jobs().wait("mirror").await.unwrap();
    let changelog = &client.jobs().describe("mirror").await.unwrap().internal_topics[0].name;
    client.admin().compact_topic(changelog).await.unwrap();
    assert_eq!(read_topic(&client, changelog).await.len(), 3000);
    (0..3000).filter(|key| key % 3 != 0).map(|key| (format!("k{key}"), format!("new{key}"))).collect()
}

async fn restores_after(harm: fn(&Path)) {
    let mut cluster = Cluster::start_with(3, &TINY_BUDGET).await;
    let mut expected = compacted_table(&cluster).await;
    cluster.kill_all();
    for node in 1..=3 {
        harm(&cluster.data_dir(node).join("state"));
        cluster.restart(node);
    }
    let client = cluster.client();
    assert_eq!(settled::<String>(&client, "mirror", "rows").await, expected);
    write(&client, "in", ["k0:back", "k1"]).await;
    expected.insert("k0".into(), "back".into());
    expected.remove("k1");
    assert_eq!(settled::<String>(&client, "mirror", "rows").await, expected);
}

#[tokio::test]
async fn a_table_goes_on_from_its_checkpoints() {
    restores_after(|state| assert!(state.exists())).await;
}

#[tokio::test]
async fn deleted_stores_are_restored_from_the_compacted_changelog() {
    restores_after(|state| fs::remove_dir_all(state).unwrap()).await;
}

#[tokio::test]
async fn damaged_stores_are_restored_from_the_compacted_changelog() {
    fn scramble(path: &Path) {
        if path.is_dir() {
            fs::read_dir(path).unwrap().for_each(|entry| scramble(&entry.unwrap().path()));
        } else if path.parent().is_some_and(|parent| parent.ends_with("tables")) {
            let mut bytes = fs::read(path).unwrap();
            bytes.iter_mut().take(2000).skip(50).step_by(7).for_each(|byte| *byte ^= 0x55);
            fs::write(path, bytes).unwrap();
        }
    }
    restores_after(|state| scramble(&state.join("keyspaces"))).await;
}

#[tokio::test]
async fn a_standby_that_was_down_during_compaction_serves_the_same_table() {
    let mut cluster = Cluster::start_with(3, &TINY_BUDGET).await;
    cluster.kill(3);
    let expected = compacted_table(&cluster).await;
    cluster.restart(3);
    cluster.wait_healthy().await;
    let table = Client::connect(cluster.client_address(3).to_string())
        .await
        .unwrap()
        .table("mirror", "rows")
        .allow_stale();
    let rows = async || scan::<String>(&table, Query::all()).await.into_iter().collect::<BTreeMap<_, _>>();
    eventually("the standby has caught up", async || {
        (rows().await == expected).then_some(()).ok_or("it differs")
    })
    .await;
}

#[tokio::test]
async fn a_stored_value_can_be_read_after_its_node_is_killed() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    client.jobs().submit("sums", spec("sum-by-key", "in", "out")).await.unwrap();
    write(&client, "in", ["a:1"]).await;
    client.jobs().wait("sums").await.unwrap();
    cluster.kill(tasks(&client.jobs().describe("sums").await.unwrap()).next().unwrap().node.unwrap());
    assert_eq!(client.table("sums", "sums").get(&"a".to_owned()).await.unwrap(), Some(1i64));
}

#[tokio::test]
async fn an_input_without_a_local_replica_is_read_over_the_network() {
    let cluster = Cluster::start(3).await;
    let client = cluster.client();
    for topic in ["near", "far"] {
        client.admin().create_topic(NewTopic::new(topic).partitions(1).replicas(1)).await.unwrap();
    }
    assert_ne!(cluster.leader_of("near", 0).await, cluster.leader_of("far", 0).await);
    client.jobs().submit("both", spec("tally", "near,far", "out")).await.unwrap();
    for round in 1..=3 {
        write(&client, "near", ["k:a", "k:b"]).await;
        write(&client, "far", ["k:a"]).await;
        assert_eq!(settled::<i64>(&client, "both", "counts").await, counts([("a", 2 * round), ("b", round)]));
    }
}
