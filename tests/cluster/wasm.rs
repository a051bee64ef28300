//! Modules that misbehave fail their own job and nothing else. These are written in WebAssembly's text
//! format, so they need no wasm32 target; `tests/interop/wasm` has the real ones.

use logmill_client::{Client, ErrorCode, JobSpec};
use logmill_streams::{
    Params, Registry,
    runtime::{JobCode, PartitionCounts, Plan},
};
use logmill_tests::Cluster;

use crate::jobs_support::{assert_says, create, refusal, spec, texts, write};

/// Where a module takes calls, and keeps its answers.
const CALL: u32 = 0;
const TOPICS: u32 = 0x8000;
const PLAN: u32 = 0x9000;
const DONE: u32 = 0xf000;

fn escaped(json: &[u8]) -> (String, usize) {
    let answer = [&[0][..], &(json.len() as u32).to_le_bytes(), json].concat();
    (answer.iter().map(|byte| format!("\\{byte:02x}")).collect(), answer.len())
}

/// A module that plans a copy from `in` as the job `name`, and runs `body` when its task opens.
pub fn module(name: &str, body: &str) -> Vec<u8> {
    module_with_plan(name, |_| {}, body)
}

/// The same, with a plan that no planner would make.
pub fn module_with_plan(name: &str, forge: fn(&mut Plan), body: &str) -> Vec<u8> {
    let copy =
        Registry::stock().build("copy", &Params::from_iter([("input", "in"), ("output", "never")])).unwrap();
    let mut plan = copy.plan(name, &PartitionCounts::from([("in".to_owned(), 1)])).unwrap();
    forge(&mut plan);
    let ((topics, topics_length), (plan, plan_length)) =
        (escaped(br#"["in"]"#), escaped(&serde_json::to_vec(&plan).unwrap()));
    let answer = |start: u32, length: usize| {
        format!("(return (i64.const {}))", u64::from(start) << 32 | length as u64)
    };
    let on_call = |kind: u8, then: String| {
        format!("(if (i32.eq (i32.load8_u (i32.const {CALL})) (i32.const {kind})) (then {then}))")
    };
    let calls = [
        on_call(0, answer(TOPICS, topics_length)),
        on_call(1, answer(PLAN, plan_length)),
        on_call(2, answer(DONE, 1)),
    ];
    let text = format!(
        r#"(module
            (import "logmill" "request" (func $request (param i32 i32) (result i32)))
            (memory (export "memory") 1)
            (data (i32.const {TOPICS}) "{topics}")
            (data (i32.const {PLAN}) "{plan}")
            (func $recurse (call $recurse))
            (func (export "logmill_version") (result i32) (i32.const 1))
            (func (export "logmill_buffer") (param i32) (result i32) (i32.const {CALL}))
            (func (export "logmill_call") (result i64) {} {body} (unreachable)))"#,
        calls.concat()
    );
    wat::parse_str(text).unwrap()
}

async fn node_with_input() -> (Cluster, Client) {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    (cluster, client)
}

#[tokio::test]
async fn a_module_that_runs_wild_fails_only_its_own_job() {
    let (cluster, client) = node_with_input().await;
    let jobs = client.jobs();
    jobs.submit("bystander", spec("copy", "in", "out")).await.unwrap();
    write(&client, "in", ["before:1"]).await;
    let cases = [
        ("trap", "(unreachable)", "unreachable"),
        ("recursion", "(call $recurse)", "call stack exhausted"),
        ("wild-store", "(i32.store (i32.const -8) (i32.const 1))", "out of bounds"),
        (
            "memory-bomb",
            "(loop (drop (memory.grow (i32.const 1024))) (br 0))",
            "more than its 512 MiB of memory",
        ),
        ("answer-outside", "(return (i64.const -1))", "pointed outside its memory"),
        ("garbage-answer", "(return (i64.const 0x0000900700000020))", "cannot be read"),
        ("garbage-request", "(drop (call $request (i32.const 0x9007) (i32.const 32)))", "cannot be read"),
        (
            "request-outside",
            "(drop (call $request (i32.const 8) (i32.const -1)))",
            "pointed outside its memory",
        ),
        ("endless-loop", "(loop (br 0))", "look for an endless loop"),
    ];
    for (name, body, complaint) in cases {
        assert_eq!(jobs.submit(name, JobSpec::wasm(module(name, body))).await.unwrap().kind, "wasm");
        assert_says(&refusal(jobs.wait(name).await, ErrorCode::JobFailed), complaint);
    }
    write(&client, "in", ["after:2"]).await;
    jobs.wait("bystander").await.unwrap();
    assert_eq!(texts(&client, "out").await, ["before:1", "after:2"]);
    cluster.wait_healthy().await;
}

#[tokio::test]
async fn a_file_that_is_no_job_is_refused_and_registers_nothing() {
    let (_cluster, client) = node_with_input().await;
    let text = |text: &str| wat::parse_str(text).unwrap();
    let cases = [
        (b"#!/bin/sh".to_vec(), "not a WebAssembly module"),
        (Vec::new(), "not a WebAssembly module"),
        (module("job", "")[..40].to_vec(), "the module cannot be used"),
        (vec![0; 9 << 20], "the limit is 8388608"),
        (text("(module)"), "holds no job"),
        (
            text(r#"(module (import "wasi_snapshot_preview1" "fd_write" (func)))"#),
            "no files, network or clock",
        ),
        (
            text(r#"(module (func (export "logmill_version") (result i32) (i32.const 2)))"#),
            "interface version 2",
        ),
        (text("(module (memory 65536))"), "more than its 512 MiB of memory"),
        (text("(module (func $start (unreachable)) (start $start))"), "unreachable"),
        (module("another-job", ""), "cannot be read"),
    ];
    for (file, complaint) in cases {
        assert_says(
            &refusal(client.jobs().submit("job", JobSpec::wasm(file)).await, ErrorCode::InvalidArgument),
            complaint,
        );
    }
    assert_eq!(client.jobs().list().await.unwrap(), []);
    assert_eq!(client.admin().list_topics().await.unwrap().len(), 1);
}
