//! Topics, records and groups through the command.

use std::io::Write;

use logmill_tests::{Cluster, eventually, once};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli_support::{Run, Running, at};

async fn cluster_with(topic_flags: &str) -> Cluster {
    let cluster = Cluster::start(1).await;
    at(&cluster, &format!("topic create t {topic_flags}")).run().ok();
    cluster
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn lines_come_back_byte_for_byte_under_every_codec() {
    let cluster = cluster_with("--partitions 1").await;
    let lines = b"plain\n\n\x1b[31m \xff\x92 caf\xc3\xa9\n";
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        assert_eq!(
            at(&cluster, &format!("produce t --compression {codec}")).feed(lines).ok(),
            "Produced 3 records to t.\n"
        );
    }
    assert_eq!(at(&cluster, "consume t --from-beginning --to-end").run().stdout, lines.repeat(codecs.len()));
}

#[tokio::test]
async fn json_and_csv_give_keys_times_and_tombstones() {
    let cluster = cluster_with("--partitions 1").await;
    let fields = "--key-field id --timestamp-field at --delete-field gone";
    let jsonl = "{\"id\":\"007\",\"at\":\"2023-11-14T22:13:20Z\",\"n\":1.5,\"gone\":false}\n{\"id\":\"8\",\"at\":1700000001000,\"gone\":true}\n";
    at(&cluster, &format!("produce t --format jsonl {fields}")).feed(jsonl).ok();

    let csv = "\u{feff}Export\r\n\r\nID;At;N;Gone\r\n007;14.11.2023 22:13:20;1,5;FALSE\r\n8;14.11.2023 22:13:21;;TRUE\r\n";
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&csv.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let produced = at(&cluster, &format!("produce t --format csv {fields}")).arg(file.path()).run();
    assert!(produced.stderr.contains("line 3 is taken as the header"), "{produced:?}");
    produced.ok();

    let value = Value::from(jsonl.lines().next().unwrap());
    let pair = |offset: i32| {
        format!(
            "{{\"topic\":\"t\",\"partition\":0,\"offset\":{offset},\"timestamp\":1700000000000,\"key\":\"007\",\"value\":{value},\"headers\":[]}}\n\
             {{\"topic\":\"t\",\"partition\":0,\"offset\":{},\"timestamp\":1700000001000,\"key\":\"8\",\"value\":null,\"headers\":[]}}\n",
            offset + 1
        )
    };
    assert_eq!(at(&cluster, "consume t --to-end --json").run().ok(), pair(0) + &pair(2));
    let later = at(&cluster, "consume t --from-time 2023-11-14T22:13:21 --limit 1 --json").run().json();
    assert_eq!(later["offset"], 1);
}

#[tokio::test]
async fn a_bad_line_stops_the_file_and_it_can_be_resumed() {
    let cluster = cluster_with("--partitions 1").await;
    let table = |third: &str| format!("k,n\na,1\nb,2\n{third}\nd,4\n");
    at(&cluster, "produce t --format csv")
        .feed(table("c"))
        .fails(1, &["stdin, line 4", "2 records were sent", "--from-line 4"]);
    at(&cluster, "produce t --format csv --from-line 4").feed(table("c,3")).ok();
    let values = at(&cluster, "consume t --to-end").run().json_lines();
    assert_eq!(values, [("a", 1), ("b", 2), ("c", 3), ("d", 4)].map(|(k, n)| json!({ "k": k, "n": n })));
}

#[tokio::test]
async fn topics_are_altered_compacted_trimmed_and_deleted() {
    let cluster = cluster_with("--partitions 1 --config cleanup.policy=compact").await;
    at(&cluster, "produce t --key-separator = --null-value NULL").feed("a=1\nb=2\na=3\nb=NULL\n").ok();
    at(&cluster, "topic compact t").run().ok();
    assert_eq!(at(&cluster, "consume t --to-end --key-separator =").run().ok(), "a=3\nb=null\n");

    at(&cluster, "topic alter t --partitions 2 --unset cleanup.policy --config retention.ms=-1").run().ok();
    at(&cluster, "topic delete-records t --partition 0 --before-offset 3").run().ok();
    let topic = at(&cluster, "topic describe t --json").run().json();
    assert_eq!(
        (&topic["config"]["cleanup.policy"], &topic["config"]["retention.ms"]),
        (&json!("delete"), &json!("-1"))
    );
    let extents: Vec<_> = topic["partitions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|at| json!([at["start_offset"], at["end_offset"]]))
        .collect();
    assert_eq!(extents, [json!([3, 4]), json!([0, 0])]);
    assert_eq!(
        at(&cluster, "topic list").run().ok(),
        "TOPIC  PARTITIONS  REPLICAS  SETTINGS\nt      2           1         retention.ms=-1\n"
    );

    at(&cluster, "topic delete t").run().ok();
    assert_eq!(at(&cluster, "topic list --json").run().json(), json!([]));
}

#[tokio::test]
async fn a_live_pipe_flows_through_and_both_ends_stop_cleanly() {
    let cluster = cluster_with("--partitions 2").await;
    at(&cluster, "produce t --partition 0").feed("zero\none\n").ok();
    let mut consume = Running::start(&mut at(&cluster, "consume t --from-offset 1"));
    assert_eq!(consume.line(), "one");

    let mut produce = Running::start(&mut at(&cluster, "produce t --partition 1"));
    produce.child.stdin.as_mut().unwrap().write_all(b"live\n").unwrap();
    assert_eq!(consume.line(), "live");
    consume.signal(Signal::INT);
    assert_eq!(consume.ended().await.ok(), "");
    produce.signal(Signal::INT);
    produce.ended().await.fails(1, &["interrupted", "acknowledged"]);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_consumer_quietly() {
    let cluster = cluster_with("--partitions 1").await;
    at(&cluster, "produce t").feed(numbers(0..100_000)).ok();
    let mut consume = Running::start(&mut at(&cluster, "consume t --from-beginning"));
    assert_eq!(consume.line(), "0");
    consume.close_stdout();
    let ended = consume.ended().await;
    assert_eq!((ended.code, ended.stderr.as_str()), (Some(0), ""));
}

#[tokio::test]
async fn produce_fails_when_its_cluster_goes_away() {
    let mut cluster = cluster_with("--partitions 1").await;
    let mut produce = Running::start(cluster.command().args(["produce", "t", "--timeout", "8"]));
    produce.child.stdin.as_mut().unwrap().write_all(b"first\n").unwrap();
    eventually("the first line is written", async || {
        once(at(&cluster, "consume t --to-end").run().ok(), |text| text == "first\n")
    })
    .await;
    cluster.kill(1);
    produce.child.stdin.as_mut().unwrap().write_all(b"second\n").unwrap();
    produce.ended().await.fails(1, &["gave up after 8s", "acknowledged"]);
}

#[tokio::test]
async fn a_group_resumes_after_exactly_what_was_printed() {
    let cluster = cluster_with("--partitions 1").await;
    at(&cluster, "produce t").feed(numbers(0..10)).ok();
    assert_eq!(at(&cluster, "consume t --group g --from-beginning --limit 4").run().ok(), numbers(0..4));
    let group = at(&cluster, "group describe g --json").run().json();
    assert_eq!(
        (&group["state"], &group["lag"], &group["offsets"][0]["offset"]),
        (&json!("empty"), &json!(6), &json!(4))
    );
    assert_eq!(at(&cluster, "consume t --group g --to-end").run().ok(), numbers(4..10));

    at(&cluster, "group reset g --to-beginning --dry-run").run().ok();
    assert_eq!(at(&cluster, "consume t --group g --to-end").run().ok(), "");
    at(&cluster, "group reset g --to-offset 9").run().ok();
    let mut member = Running::start(&mut at(&cluster, "consume t --group g"));
    assert_eq!(member.line(), "9");
    at(&cluster, "group reset g --to-end").run().fails(1, &["has members"]);
    member.signal(Signal::TERM);
    member.ended().await.ok();
    assert_eq!(at(&cluster, "group describe g --json").run().json()["lag"], 0);

    assert_eq!(at(&cluster, "group list --json").run().json()[0]["name"], "g");
    at(&cluster, "group delete g").run().ok();
    at(&cluster, "group describe g").run().fails(1, &["\"g\""]);
}

#[tokio::test]
async fn benchmarks_account_for_every_record_and_clean_up() {
    let cluster = cluster_with("").await;
    at(&cluster, "bench produce --topic t --records 1000 --record-size 50").run().ok();
    let read = at(&cluster, "bench consume --topic t --json").run().json();
    assert_eq!([&read["records"], &read["bytes"], &read["sequence_sum"]], [1000, 50_000, 499_500]);

    let latency = at(&cluster, "bench latency --rate 200 --seconds 0.5 --partitions 2 --json").run().json();
    let counted: u64 = latency["histogram"]
        .as_array()
        .unwrap()
        .iter()
        .map(|bucket| bucket["records"].as_u64().unwrap())
        .sum();
    assert_eq!(counted, 100);
    assert_eq!(at(&cluster, "topic list --json").run().json().as_array().unwrap().len(), 1);
}
