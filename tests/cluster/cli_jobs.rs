//! Jobs, tables and the demo, through the command.

use std::io::Write;

use logmill_tests::Cluster;
use rustix::process::Signal;
use serde_json::json;

use crate::cli_support::{Run, Running, at, await_closed, logmill};

const TOPICS: &str = "--param input=in --param output=out";

#[tokio::test]
async fn a_word_count_from_submission_to_deletion() {
    let cluster = Cluster::start(1).await;
    let ok = |command: &str| at(&cluster, command).run().ok();
    ok("topic create in --partitions 2");
    at(&cluster, "produce in").feed(b"The cat, the hat.\nthen\xffthe end\n").ok();
    at(&cluster, &format!("job submit w --native wordcunt {TOPICS}"))
        .run()
        .fails(1, &["wordcunt", "wordcount"]);
    ok(&format!("job submit w --native wordcount {TOPICS}"));
    ok("job wait w");

    assert_eq!(ok("table get w/counts the"), "3\n");
    at(&cluster, "table get w/counts dog").run().fails(1, &["no key \"dog\""]);
    at(&cluster, "table scan w/sums").run().fails(1, &["sums", "counts"]);
    assert_eq!(
        ok("table scan w/counts --prefix th --json"),
        "{\"key\":\"the\",\"value\":3}\n{\"key\":\"then\",\"value\":1}\n"
    );
    assert_eq!(ok("table scan w/counts --from-key d --before-key the"), "end\t1\nhat\t1\n");
    assert_eq!(ok("table scan w/counts --limit 1"), "cat\t1\n");
    let updates = at(&cluster, "consume out --to-end --json --value-format i64").run().json_lines();
    assert_eq!(updates.iter().rfind(|update| update["key"] == "the").unwrap()["value"], 3);

    let job = at(&cluster, "job describe w --json").run().json();
    assert_eq!((&job["state"], &job["error"]), (&json!("running"), &json!(null)));
    for kind in ["changelog", "repartition"] {
        assert!(
            job["internal_topics"].as_array().unwrap().iter().any(|topic| topic["kind"] == kind),
            "{job}"
        );
    }
    assert!(ok("job describe w").starts_with("Job w is running"));

    let mut changes = Running::start(&mut at(&cluster, "table scan w/counts --key cat --follow"));
    assert_eq!(changes.line(), "cat\t1");
    at(&cluster, "produce in").feed("cat\n").ok();
    assert_eq!(changes.line(), "cat\t2");
    changes.signal(Signal::INT);
    changes.ended().await.ok();

    ok("job pause w");
    assert_eq!(at(&cluster, "job list --json").run().json()[0]["state"], "paused");
    ok("job resume w");
    assert!(
        ok(&format!("job update w --native wordcount {TOPICS} --dry-run"))
            .contains("Stores kept:     counts\n")
    );
    for (state, count) in [("--keep-state", "6\n"), ("--clear-state", "3\n")] {
        ok(&format!("job reset w --to-beginning {state}"));
        ok("job wait w");
        assert_eq!(ok("table get w/counts the"), count);
    }
    ok("job delete w");
    at(&cluster, "job wait w").run().fails(1, &["no job \"w\""]);
}

#[tokio::test]
async fn a_bad_record_fails_a_job_or_becomes_a_dead_letter() {
    let cluster = Cluster::start(1).await;
    let ok = |command: &str| at(&cluster, command).run().ok();
    ok("topic create in --partitions 1");
    at(&cluster, "produce in --key-separator :").feed("a:1\na:many\na:2\n").ok();

    ok(&format!("job submit strict --native sum-by-key {TOPICS}"));
    at(&cluster, "job wait strict").run().fails(1, &["offset 1"]);
    assert_eq!(at(&cluster, "job describe strict --json").run().json()["state"], "failed");
    ok("job resume strict --skip");
    ok("job wait strict");
    assert_eq!(ok("table get strict/sums a"), "3\n");

    ok(&format!("job submit lenient --native sum-by-key {TOPICS} --on-error dead-letter"));
    ok("job wait lenient");
    let letter = at(&cluster, "consume lenient-dead-letters --to-end --json").run().json();
    assert_eq!((&letter["key"], &letter["value"]), (&json!("a"), &json!("many")));
    assert!(letter["headers"].as_array().unwrap().iter().any(|header| header["value"] == "in"), "{letter}");
}

#[tokio::test]
async fn the_word_count_benchmark_checks_its_counts_and_cleans_up() {
    let cluster = Cluster::start(1).await;
    let result = at(&cluster, "bench wordcount - --partitions 2 --json").feed("a b a\nc\n").json();
    assert_eq!([&result["words"], &result["distinct_words"]], [4, 3]);
    assert_eq!(at(&cluster, "job list --json").run().json(), json!([]));
    assert_eq!(at(&cluster, "topic list --json").run().json(), json!([]));
}

#[test]
fn the_demo_counts_the_docs_by_default() {
    let temporary = tempfile::tempdir().unwrap();
    let shown = logmill("demo").current_dir(&temporary).env("TMPDIR", temporary.path()).run().ok();
    assert!(shown.contains("with kill -9") && shown.contains("counts are exact"), "{shown}");
    assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
}

#[test]
fn the_demo_counts_files_and_pipes() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&b"Stra\xc3\x9fe one\xffONE\r\n".repeat(3000)).unwrap();
    let shown = logmill("demo -").arg(file.path()).feed("one two").ok();
    assert!(shown.contains("WORD    COUNT\none     6001\nstraße  3000\ntwo     1\n"), "{shown}");
    logmill("demo missing.txt").run().fails(1, &["cannot read missing.txt"]);
}

#[tokio::test]
async fn the_demos_nodes_never_outlive_it() {
    for signal in [Signal::INT, Signal::KILL] {
        let temporary = tempfile::tempdir().unwrap();
        let mut demo = Running::start(logmill("demo").env("TMPDIR", temporary.path()));
        let address = |line: String| {
            line.split([' ', ',']).find(|word| word.starts_with("127.")).expect(&line).to_owned()
        };
        let addresses = [(); 3].map(|()| address(demo.line()));
        demo.signal(signal);
        let ended = demo.ended().await;
        await_closed(&addresses).await;
        if signal == Signal::INT {
            ended.fails(1, &["interrupted"]);
            assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
        }
    }
}
