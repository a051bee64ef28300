//! `logmill log verify` and `logmill log dump`, on the files of a stopped node.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use logmill_client::{NewTopic, RawRecord};
use logmill_tests::Cluster;
use serde_json::{Value, json};

use crate::{
    cli_support::{Ended, Run, logmill},
    jobs_support::{assert_says, create, write},
};

fn files(dir: &Path) -> BTreeMap<PathBuf, (SystemTime, Vec<u8>)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let contents = if path.is_dir() { Vec::new() } else { fs::read(&path).unwrap() };
        if path.is_dir() {
            found.extend(files(&path));
        }
        found.insert(path.clone(), (path.metadata().unwrap().modified().unwrap(), contents));
    }
    found
}

/// Runs a command, and checks that it has changed nothing.
fn log(dir: &Path, arguments: &str) -> Ended {
    let before = files(dir);
    let ended = logmill(&format!("log {arguments}")).arg(dir).run();
    assert!(files(dir) == before, "a file has changed");
    ended
}

fn batches(dumped: &Ended) -> Vec<Value> {
    let lines = str::from_utf8(&dumped.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|entry| entry["kind"] == "records").collect()
}

/// A stopped node whose topic `t` has twelve batches in several segments.
async fn stopped_node() -> (Cluster, PathBuf) {
    let mut cluster = Cluster::builder(1).admin().start().await;
    let client = cluster.client();
    client
        .admin()
        .create_topic(NewTopic::new("t").partitions(1).config("segment.bytes", 1024))
        .await
        .unwrap();
    let topic = client.producer().build().await.unwrap().raw_topic("t").await.unwrap();
    let hostile = RawRecord::new(Some(b"\xff\x00"), Some(b"\x1b[2J\nline"));
    topic.send_raw(hostile).await.unwrap().await.unwrap();
    for number in 1..12 {
        write(&client, "t", [format!("k{number}:{number:0>90}")]).await;
    }
    let dir = cluster.data_dir(1);
    logmill("log verify").arg(&dir).run().fails(1, &["a node is running"]);
    cluster.stop(1).await;
    (cluster, dir)
}

#[tokio::test]
async fn a_sound_node_is_listed_and_dumped() {
    let (_cluster, dir) = stopped_node().await;
    let verified = log(&dir, "verify --json").json();
    assert_eq!(verified["problems"], json!([]));
    let topic = &verified["logs"][1];
    assert_eq!(
        json!([topic["topic"], topic["records"], topic["end_offset"], topic["state"]]),
        json!(["t", 12, 12, "ok"])
    );

    let text = log(&dir, "dump --topic t").ok();
    assert_says(&text, r#""key_hex":"ff00","value":"\u001b[2J\nline""#);
    assert_eq!(text.lines().filter(|line| line.starts_with("  {")).count(), 12);
    let later = batches(&log(&dir, "dump --topic t --from-offset 10 --json"));
    assert_eq!(later.iter().map(|entry| &entry["records"][0]["key"]).collect::<Vec<_>>(), ["k10", "k11"]);
    log(&dir, "dump").fails(2, &["--topic"]);
    log(&dir, "dump --topic t --partition 1").fails(1, &["partition 1 of topic \"t\""]);
    log(&dir.join("partitions"), "verify").fails(1, &["holds no log"]);

    let hides_secrets = |folder: &Path| {
        let controller = log(folder, "dump").ok();
        assert_says(&controller, r#""key":"user/admin","value":"(not shown)""#);
        assert_says(&controller, r#""key":"login_key","value":"(not shown)""#);
    };
    let (in_place, moved) = (Path::new(verified["logs"][0]["dir"].as_str().unwrap()), dir.join("moved"));
    hides_secrets(in_place);
    std::fs::rename(in_place, &moved).unwrap();
    hides_secrets(&moved);
}

/// Compaction can leave that key alone in the controller's oldest segment.
#[tokio::test]
async fn a_copied_log_that_holds_only_the_login_key_hides_it() {
    let mut cluster = Cluster::start(1).await;
    create(&cluster.client(), "t", 1).await;
    write(&cluster.client(), "t", ["login_key:\x01\"c2VjcmV0\""]).await;
    cluster.stop(1).await;
    let dir = cluster.data_dir(1);
    let verified = log(&dir, "verify --json").json();
    fs::rename(verified["logs"][1]["dir"].as_str().unwrap(), dir.join("moved")).unwrap();
    assert_says(&log(&dir.join("moved"), "dump").ok(), r#""key":"login_key","value":"(not shown)""#);
}

#[tokio::test]
async fn damage_is_named_by_file_and_position_and_the_rest_is_still_dumped() {
    let (_cluster, dir) = stopped_node().await;
    let replica = PathBuf::from(log(&dir, "verify --json").json()["logs"][1]["dir"].as_str().unwrap());
    let sound = batches(&log(&dir, "dump --topic t --json"));
    let place = |entry: &Value| {
        (replica.join(entry["file"].as_str().unwrap()), entry["position"].as_u64().unwrap() as usize)
    };
    assert_ne!(sound[1]["file"], sound[11]["file"]);
    // A header and a payload in a sealed segment, and the very last entry.
    for (offset, within) in [(1, 20), (1, 100), (11, 20), (11, 100)] {
        let (file, position) = place(&sound[offset]);
        let original = fs::read(&file).unwrap();
        let mut flipped = original.clone();
        flipped[position + within] ^= 4;
        fs::write(&file, flipped).unwrap();
        let named = [file.to_str().unwrap(), &format!("at byte {position} ")];

        let verified = log(&dir, "verify");
        named.iter().for_each(|part| assert_says(str::from_utf8(&verified.stdout).unwrap(), part));
        verified.fails(1, &["found 1 problem "]);
        let dumped = log(&dir, "dump --topic t --json");
        assert_eq!(batches(&dumped), [&sound[..offset], &sound[offset + 1..]].concat());
        dumped.fails(1, &named);
        fs::write(&file, original).unwrap();
    }

    let (active, _) = place(&sound[11]);
    let mut bytes = fs::read(&active).unwrap();
    bytes.extend([7; 30]);
    fs::write(&active, bytes).unwrap();
    assert_eq!(log(&dir, "verify --json").json()["logs"][1]["state"], "torn-tail");

    let (sealed, _) = place(&sound[1]);
    let problems = |dir: &Path| {
        serde_json::from_slice::<Value>(&log(dir, "verify --json").stdout).unwrap()["problems"].to_string()
    };
    fs::remove_file(&sealed).unwrap();
    assert_says(&problems(&dir), &format!("{} is damaged: the file is missing", sealed.display()));
    fs::remove_dir_all(&replica).unwrap();
    assert_says(&problems(&dir), "which holds partition 0 of topic t, is missing");
    fs::write(dir.join("node"), "noise").unwrap();
    assert_says(&problems(&dir), "node is damaged");
}
