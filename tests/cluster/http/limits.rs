//! Large, slow and many requests, and a port that is taken.

use futures_util::future::join_all;
use logmill_tests::{Cluster, PATIENCE, eventually, once};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::wire::{get, request};
use crate::cli_support::{Run, Running, logmill};
use crate::jobs_support::{create, spec};
use crate::load::allow_many_connections;

#[tokio::test]
async fn large_and_slow_requests_are_refused_and_hold_up_no_other() {
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 64);
    let mut half_a_head = TcpStream::connect(cluster.http_address(1)).await.unwrap();
    half_a_head.write_all(b"GET /healthz HTTP/1.1\r\nhost: loc").await.unwrap();

    let sql = request(&cluster, "POST /api/sql").json("");
    sql.clone().header("content-length", 3 << 20).send().await.fails(413, "too_large", "2097152 bytes");
    let login = request(&cluster, "POST /api/session");
    let long = json!({ "user": "u", "password": "p".repeat(9000) });
    login.clone().json(long).send().await.fails(413, "too_large", "8192 bytes");
    let unreadable = login.json(r#""hunter2""#).send().await;
    unreadable.fails(400, "invalid_argument", "column");
    assert!(!unreadable.body.contains("hunter2"));
    let long_head = request(&cluster, "GET /").header("padding", "x".repeat(300_000)).open().await;
    assert_eq!(long_head.answer.status, 431);

    sql.header("content-length", 10).send().await.fails(408, "too_slow", "did not arrive");
    assert_eq!(get(&cluster, "/readyz").await.ok(), "ok\n");
    let closed = tokio::time::timeout(PATIENCE, half_a_head.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed, "a client that never finishes its request keeps its connection");
}

#[tokio::test]
async fn streams_are_capped_and_a_closed_one_frees_its_place() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    client.jobs().submit("j", spec("sum-by-key", "in", "out")).await.unwrap();
    let mut streams = Vec::new();
    for _ in 0..128 {
        streams.push(request(&cluster, "GET /v1/tables/j/sums?follow=true").open().await);
    }
    assert!(streams.iter().all(|stream| stream.answer.status == 200));
    get(&cluster, "/v1/tables/j/sums").await.fails(503, "overloaded", "128 answers");
    get(&cluster, "/v1/tables/j/sums/a").await.fails(404, "unknown_key", "a");

    streams.pop();
    let scan = async || once(get(&cluster, "/v1/tables/j/sums").await, |answer| answer.status == 200);
    eventually("a scan finds room", scan).await;
}

#[tokio::test]
async fn a_node_works_on_512_requests_and_still_answers_probes() {
    allow_many_connections();
    let mut cluster = Cluster::start(1).await;
    cluster.cap_memory(1, 128);
    // The node asks for the body once the request has a seat, and the body never comes.
    let sql = request(&cluster, "POST /api/sql").json("").header("content-length", 10);
    let sql = sql.header("expect", "100-continue");
    let mut seated = Vec::new();
    for _ in 0..8 {
        seated.extend(join_all((0..64).map(|_| sql.clone().open())).await);
    }
    assert!(seated.iter().all(|open| open.answer.status == 100));
    sql.clone().send().await.fails(503, "overloaded", "512 HTTP requests");
    assert_eq!(get(&cluster, "/readyz").await.ok(), "ok\n");

    drop(seated);
    eventually("the seats are given back", async || {
        once(sql.clone().open().await.answer.status, |status| *status == 100)
    })
    .await;
}

#[test]
fn a_port_in_use_stops_the_node_and_http_can_be_off() {
    let directory = tempfile::tempdir().unwrap();
    let serve = |flags: &str| {
        let mut serve = logmill(&format!("serve --listen :0 --peer-listen :0 {flags} --data-dir"));
        serve.arg(directory.path());
        serve
    };
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    serve(&format!("--http-listen {address}")).run().fails(1, &[&address, "--http-listen"]);
    serve("--http-allowed-host https://a.example").run().fails(2, &["no scheme"]);
    let line = Running::start(&mut serve("--http-listen off")).line();
    assert!(line.ends_with(" http=off"), "{line}");
}
