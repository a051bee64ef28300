//! Backups: what is restored, the cut under load, and everything that must be refused.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use logmill_broker::offline::{BackupCheck, BackupError, BackupSummary};
use logmill_client::{
    Client, ErrorCode, Header, JobSpec, NewTopic, NewUser, Operation, Outgoing, Position, RawRecord,
    ResourceKind, Right, TopicPartition, UserChanges,
};
use logmill_tests::{Cluster, Ledger, Stored, assert_same, eventually, once, read_topic};
use tempfile::TempDir;

use crate::{
    cli_support::{Ended, Run, at, logmill},
    jobs_support::*,
};

fn backup(cluster: &Cluster, verb: &str, file: &Path) -> Ended {
    at(cluster, "backup").arg(verb).arg(file).run()
}

fn check(bytes: &[u8]) -> Result<BackupSummary, BackupError> {
    let mut check = BackupCheck::default();
    bytes.chunks(1000).try_for_each(|piece| check.feed(piece))?;
    check.finish()
}

async fn topic_names(client: &Client) -> Vec<String> {
    let topics = client.admin().list_topics().await.unwrap();
    topics.into_iter().map(|topic| topic.metadata.unwrap().name).collect()
}

/// Copies `copies` to `relayed` in transactions that also commit its group's offsets, until it is at the end.
async fn relay(client: &Client) {
    let producer = client.producer().transactional_id("relay").build().await.unwrap();
    let output = producer.raw_topic("relayed").await.unwrap();
    let mut consumer = client.consumer().group("relay").manual_commits().stop_at_end().build_raw();
    consumer.assign_topic("copies").await.unwrap();
    let mut at_end = false;
    while !at_end {
        producer.begin().unwrap();
        for _ in 0..16 {
            let Some(batch) = consumer.next_batch().await.unwrap() else {
                at_end = true;
                break;
            };
            for record in batch.iter().map(Result::unwrap) {
                output.send_raw(RawRecord::new(record.key, record.value)).await.unwrap();
            }
        }
        producer.send_offsets(&consumer.checkpoint().unwrap()).await.unwrap();
        producer.commit().await.unwrap();
    }
}

/// Every job's results are exactly those of the cluster's own `numbers`.
async fn assert_exact(client: &Client) -> Vec<Stored> {
    let numbers = read_topic(client, "numbers").await;
    let (mut sums, mut words) = (Counts::new(), Counts::new());
    for Stored { key, value, .. } in numbers.iter().cloned() {
        *sums.entry(key.unwrap()).or_default() += value.as_ref().unwrap().parse::<i64>().unwrap();
        *words.entry(value.unwrap()).or_default() += 1;
    }
    assert_eq!(settled::<i64>(client, "sums", "sums").await, sums);
    assert_rises_to(client, "totals", &sums).await;
    assert_eq!(settled::<i64>(client, "words", "counts").await, words);
    assert_rises_to(client, "word-counts", &words).await;
    assert_same(&read_topic(client, "copies").await, &numbers);

    relay(client).await;
    // A commit returns once it is decided, and readers see it once its markers are written.
    let ended =
        async || once(client.admin().list_transactions().await.unwrap(), |all| all[0].start_time.is_none());
    eventually("the last transaction has ended", ended).await;
    let placeless = |records: Vec<Stored>| {
        Vec::from_iter(records.into_iter().map(|record| Stored { offset: 0, ..record }))
    };
    assert_same(&placeless(read_topic(client, "relayed").await), &placeless(numbers.clone()));
    numbers
}

#[tokio::test(flavor = "multi_thread")]
async fn backups_under_load_restore_into_other_clusters_where_the_jobs_finish_exactly() {
    let (source, dir) = (Cluster::start_with(3, &["--clean-interval", "0.2"]).await, TempDir::new().unwrap());
    let client = source.client();
    for topic in ["numbers", "copies", "relayed"] {
        create(&client, topic, 3).await;
    }
    // Compacted all the time, but its last output for each key must stay, and be right.
    let totals = NewTopic::new("totals").partitions(3).config("cleanup.policy", "compact");
    client.admin().create_topic(totals.config("segment.bytes", 4096)).await.unwrap();
    client.jobs().submit("copy", spec("copy", "numbers", "copies")).await.unwrap();
    client.jobs().submit("sums", spec("sum-by-key", "copies", "totals")).await.unwrap();
    client.jobs().submit("words", spec("wordcount", "copies", "word-counts")).await.unwrap();
    let (ledger, stop) = (Ledger::start_slowly(&client, "numbers").await, Arc::new(AtomicBool::new(false)));
    let relaying = tokio::spawn({
        let (client, stop) = (client.clone(), stop.clone());
        async move {
            while !stop.load(Relaxed) {
                relay(&client).await;
            }
        }
    });

    let files = [1, 2].map(|nodes| (nodes, dir.path().join(fastrand::u64(..).to_string())));
    let mut acknowledged = Vec::new();
    for (_, file) in &files {
        ledger.wait_for_progress().await;
        acknowledged.push(read_topic(&client, "numbers").await.len());
        assert_says(&backup(&source, "create", file).ok(), "5 topics and 3 jobs");
    }
    let written = ledger.finish().await;
    stop.store(true, Relaxed);
    relaying.await.unwrap();
    assert_same(&assert_exact(&client).await, &written);
    drop(source);

    for ((nodes, file), acknowledged) in files.iter().zip(acknowledged) {
        let target = Cluster::start(*nodes).await;
        let restored = backup(&target, "restore", file);
        assert_says(&restored.stderr, "fewer replicas than before: numbers,");
        restored.ok();
        let client = target.client();
        let kept = read_topic(&client, "numbers").await;
        assert!(
            kept.len() >= acknowledged && kept.iter().all(|record| written.binary_search(record).is_ok())
        );
        // A destination that is ahead of its task would drop these for repeats.
        write(&client, "numbers", (0..50).map(|key| format!("k{key}:{}", 1_000_000 + key))).await;
        assert_eq!(assert_exact(&client).await.len(), kept.len() + 50);
        target.wait_healthy().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_cluster_has_the_same_records_settings_groups_users_and_catalog() {
    let (source, dir) = (Cluster::builder(1).tls().admin().start().await, TempDir::new().unwrap());
    let (client, admin, file) = (source.client(), source.admin(), dir.path().join("backup"));
    let table = NewTopic::new("table").partitions(1).config("cleanup.policy", "compact");
    admin.create_topic(table).await.unwrap();
    write(&client, "table", ["a:1@10", "b:2@20", "a:3@30", "c:4@40", "c@50"]).await;
    admin.compact_topic("table").await.unwrap();
    create(&client, "events", 1).await;
    write(&client, "events", ["trimmed:0", "kept:1@77"]).await;
    admin.delete_records(&TopicPartition::new("events", 0), Position::Offset(1)).await.unwrap();
    let producer = client.producer().transactional_id("writer").build().await.unwrap();
    let events = producer.topic::<String, String>("events").await.unwrap();
    for outcome in ["committed", "aborted", "open"] {
        let text = outcome.to_owned();
        producer.begin().unwrap();
        let headers = [Header::new("why", "test")];
        let record = Outgoing::new(&text, &text).headers(&headers);
        events.send_record(record).await.unwrap().await.unwrap();
        match outcome {
            "committed" => producer.commit().await.unwrap(),
            "aborted" => producer.abort().await.unwrap(),
            _ => {}
        }
    }
    let offsets = admin.reset_group("readers", "table", Position::Offset(2)).await.unwrap();
    admin.create_user(NewUser::new("reader", "a long password")).await.unwrap();
    let right = Right::on(Operation::Read, ResourceKind::Topic, "table");
    admin.alter_user("reader", UserChanges::new().grant(right)).await.unwrap();
    let sql = |cluster: &Cluster, script: &str| at(cluster, "sql --json").arg(script).run().ok();
    sql(
        &source,
        "CREATE STREAM words (word TEXT); CREATE TABLE counts AS SELECT word, count(*) AS n FROM words GROUP BY word;
         INSERT INTO words VALUES ('b'), ('b')",
    );
    create(&client, "in", 1).await;
    // Together too large for the edit that adds the topics.
    for name in ["first", "second"] {
        let padded =
            [crate::wasm::module(name, "(unreachable)"), vec![0, 0x80, 0x80, 0x40], vec![0; 1 << 20]];
        client.jobs().submit(name, JobSpec::wasm(padded.concat())).await.unwrap();
    }

    let mut as_reader = at(&source, "backup create");
    as_reader.arg(&file).env("LOGMILL_USER", "reader").env("LOGMILL_PASSWORD", "a long password");
    as_reader.run().fails(1, &["administrator"]);
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    backup(&source, "create", &file).ok();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    backup(&source, "create", &file).fails(1, &["exists"]);

    let mut target = Cluster::builder(2).tls().admin().start().await;
    // A consumer that is there too early brings the groups' topic about.
    target.admin().group_offsets("readers").await.unwrap();
    at(&target, "backup restore --replicas 2").arg(&file).run().ok();
    target.kill_all();
    (1..=2).for_each(|node| target.restart(node));
    target.wait_healthy().await;

    let (restored, same) = (target.client(), |command: &str| {
        let found = at(&target, command).run().ok();
        assert_eq!(found, at(&source, command).run().ok());
        found
    });
    assert_eq!(same("consume table --to-end --json").lines().count(), 3);
    assert_says(&same("consume events --to-end --json"), r#"{"key":"why","value":"test"}"#);
    let (before, after) = (
        admin.describe_topic("table").await.unwrap(),
        restored.admin().describe_topic("table").await.unwrap(),
    );
    assert_eq!(after.config, before.config);
    assert_eq!(after.metadata.unwrap().partitions[0].replicas.len(), 2);
    assert_eq!(restored.admin().group_offsets("readers").await.unwrap(), offsets);

    restored.producer().transactional_id("writer").build().await.unwrap();
    write(&restored, "events", ["later:2"]).await;
    assert_eq!(texts(&restored, "events").await, ["kept:1", "committed:committed", "later:2"]);

    let reader = target.client_as("reader", "a long password");
    assert_eq!(texts(&reader, "table").await, ["b:2", "a:3", "c"]);
    refusal(reader.admin().describe_topic("events").await, ErrorCode::TopicDenied);
    sql(&target, "INSERT INTO words VALUES ('b')");
    assert_eq!(sql(&target, "SELECT * FROM counts"), "{\"word\":\"b\",\"n\":3}\n");
    write(&restored, "in", ["any:1"]).await;
    for name in ["first", "second"] {
        restored.jobs().resume(name).await.unwrap();
        assert_says(&restored.jobs().wait(name).await.unwrap_err().to_string(), "unreachable");
    }
}

async fn small_backup(dir: &TempDir) -> (Cluster, PathBuf) {
    let (source, file) = (Cluster::start(1).await, dir.path().join("backup"));
    create(&source.client(), "t", 2).await;
    write(&source.client(), "t", ["a:1", "b:2", "c:3", "d:4"]).await;
    backup(&source, "create", &file).ok();
    (source, file)
}

#[tokio::test]
async fn a_backup_that_is_damaged_or_incomplete_anywhere_is_refused() {
    let dir = TempDir::new().unwrap();
    let (source, file) = small_backup(&dir).await;
    let whole = fs::read(&file).unwrap();
    let summary = logmill("backup verify --json").arg(&file).run().json();
    assert_eq!([&summary["topics"], &summary["partitions"], &summary["bytes"]], [1, 2, whole.len()]);
    for at in 0..whole.len() {
        assert_eq!(check(&whole[..at]), Err(BackupError::Incomplete(at as u64)));
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        match check(&flipped).unwrap_err() {
            BackupError::Damaged { position, .. } => assert!(position <= at as u64),
            other => assert!(other == BackupError::Foreign && at < 4, "{other}"),
        }
    }

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    // The magic, version 2, and their CRC-32.
    let newer = [&b"LMBK\x02\0\0\0"[..], &0xf97616c6_u32.to_le_bytes(), &whole[12..]].concat();
    let cases = [
        (flipped, "damaged at byte"),
        (whole[..whole.len() - 1].to_vec(), "incomplete"),
        ([&whole[..], b"\n"].concat(), "after its end"),
        (newer, "format version 2"),
        (b"text".to_vec(), "not a Logmill backup"),
    ];
    let (target, bad) = (Cluster::start(1).await, dir.path().join("bad"));
    for (bytes, cause) in &cases {
        fs::write(&bad, bytes).unwrap();
        logmill("backup verify").arg(&bad).run().fails(1, &[cause]);
        backup(&target, "restore", &bad).fails(1, &[cause]);
    }
    assert!(!target.data_dir(1).join("restoring").exists());
    // The nodes do not rely on the command's check.
    for (bytes, cause) in cases {
        let restored = target.admin().restore_backup(stream::iter([Bytes::from(bytes)]), None).await;
        assert_says(&refusal(restored, ErrorCode::InvalidArgument), cause);
        assert_eq!(topic_names(&target.client()).await, [""; 0]);
    }

    backup(&source, "restore", &file).fails(1, &["not empty", "topic \"t\""]);
    assert_eq!(texts(&source.client(), "t").await.len(), 4);
}

#[tokio::test]
async fn an_interrupted_restore_leaves_no_topic_and_can_be_run_again() {
    let dir = TempDir::new().unwrap();
    let (source, file) = small_backup(&dir).await;
    let (whole, mut target) = (Bytes::from(fs::read(&file).unwrap()), Cluster::start(2).await);
    let staging = [1, 2].map(|node| target.data_dir(node).join("restoring"));
    let staged = || {
        let restores = staging.iter().flat_map(|dir| fs::read_dir(dir).into_iter().flatten().flatten());
        restores.map(|restore| fs::read_dir(restore.path()).map_or(0, Iterator::count)).sum::<usize>()
    };

    let (admin, pieces) =
        (target.admin(), stream::iter([whole.slice(..whole.len() - 1)]).chain(stream::pending()));
    let restore = tokio::spawn(async move { admin.restore_backup(pieces, Some(2)).await });
    eventually("every log is staged", async || once(staged(), |logs| *logs == 4)).await;
    target.kill_all();
    restore.await.unwrap().unwrap_err();
    (1..=2).for_each(|node| target.restart(node));
    target.wait_healthy().await;
    assert_eq!(topic_names(&target.client()).await, [""; 0]);

    backup(&target, "restore", &file).ok();
    assert_same(&read_topic(&target.client(), "t").await, &read_topic(&source.client(), "t").await);
    eventually("nothing stays staged", async || once(staged(), |logs| *logs == 0)).await;
}

#[tokio::test]
async fn a_backup_outlives_deletions_and_holds_nothing_once_its_caller_has_gone() {
    const RECORDS: usize = 128;
    let cluster = Cluster::start_with(1, &["--clean-interval", "0.1"]).await;
    let client = cluster.client();
    client
        .admin()
        .create_topic(NewTopic::new("big").partitions(1).config("segment.bytes", 4 << 20))
        .await
        .unwrap();
    // More than the connection's windows hold, so that a backup that is not read stays unfinished.
    write(&client, "big", std::iter::repeat_n(format!("k:{}", "x".repeat(400_000)), RECORDS)).await;
    create(&client, "in", 1).await;
    client.jobs().submit("copy", spec("copy", "in", "out")).await.unwrap();

    let mut finished = cluster.admin().create_backup().await.unwrap();
    let abandoned = cluster.admin().create_backup().await.unwrap();
    write(&client, "in", ["a:1"]).await;
    client.jobs().wait("copy").await.unwrap();
    client.admin().delete_topic("big").await.unwrap();
    let pinned = || {
        let maps = fs::read_to_string(format!("/proc/{}/maps", cluster.pid(1))).unwrap();
        maps.lines().filter(|line| line.ends_with(".log (deleted)")).count()
    };
    eventually("the files are deleted", async || once(pinned(), |files| *files > 10)).await;

    let mut check = BackupCheck::default();
    while let Some(piece) = finished.next().await.unwrap() {
        check.feed(&piece).unwrap();
    }
    assert!(check.finish().unwrap().bytes > 400_000 * RECORDS as u64);
    assert!(pinned() > 10);
    drop(abandoned);
    eventually("their space is freed", async || once(pinned(), |files| *files == 0)).await;
}

#[tokio::test]
async fn retention_counts_from_the_restore() {
    let (source, dir) =
        (Cluster::start_with(1, &["--clean-interval", "1000"]).await, TempDir::new().unwrap());
    let (file, retention) = (dir.path().join("backup"), Duration::from_secs(3));
    let topic = NewTopic::new("t").partitions(1).config("retention.ms", retention.as_millis());
    source.admin().create_topic(topic).await.unwrap();
    write(&source.client(), "t", ["a:1"]).await;
    let expires = tokio::time::Instant::now() + retention;
    backup(&source, "create", &file).ok();
    let target = Cluster::start_with(1, &["--clean-interval", "0.1"]).await;
    tokio::time::sleep_until(expires).await;

    let (admin, began) = (target.admin(), std::time::Instant::now());
    backup(&target, "restore", &file).ok();
    let start = async || once(admin.topic_offsets("t").await.unwrap()[0].start, |start| *start == 1);
    eventually("the record expires", start).await;
    assert!(began.elapsed() >= retention);
}
