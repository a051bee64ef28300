//! Logins and rights, on every route.

use logmill_client::{NewUser, Operation, Position, ResourceKind, Right, UserChanges};
use logmill_tests::{ADMIN_PASSWORD, Cluster};
use serde_json::json;

use super::wire::{Answer, Request, request};
use crate::jobs_support::{create, spec, write};

const PASSWORD: &str = "a password: with ü";
/// Every name and record in the cluster has this in it.
const SECRET: &str = "secret";

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// Anybody gets an answer.
    Open,
    /// A user without rights gets 403.
    Denied,
    /// A user without rights gets an empty list.
    Filtered,
    /// A user without rights gets the refusal as a line of the answer.
    DeniedInLine,
}

/// A route, a request that it serves, its rule, and a part of what an administrator gets.
const TABLE: &[(&str, &str, Rule, &str)] = &[
    ("get /", "/", Rule::Open, "<title>Logmill"),
    ("get /assets/{*path}", "/assets/js/main.js", Rule::Open, "import"),
    ("get /healthz", "/healthz", Rule::Open, "ok"),
    ("get /readyz", "/readyz", Rule::Open, "ok"),
    ("get /metrics", "/metrics", Rule::Denied, SECRET),
    ("get /v1/tables/{job}/{store}", "/v1/tables/secret-job/counts", Rule::Denied, SECRET),
    (
        "get /v1/tables/{job}/{store}",
        "/v1/tables/secret-job/counts?follow=true&limit=1",
        Rule::Denied,
        SECRET,
    ),
    ("get /v1/tables/{job}/{store}/", "/v1/tables/secret-sums/sums/", Rule::Denied, r#""value":7"#),
    ("get /v1/tables/{job}/{store}/{*key}", "/v1/tables/secret-job/counts/secret", Rule::Denied, SECRET),
    ("get /api/session", "/api/session", Rule::Open, r#""user":"admin""#),
    ("post /api/session", "/api/session", Rule::Open, r#""user":"nobody""#),
    ("delete /api/session", "/api/session", Rule::Open, r#""needs_login":true"#),
    ("get /api/cluster", "/api/cluster", Rule::Denied, "nodes"),
    ("get /api/topics", "/api/topics?internal=true", Rule::Filtered, r#""end_offsets":1"#),
    ("get /api/topic", "/api/topic?name=secret-in", Rule::Denied, r#""end_offset":1"#),
    ("get /api/records", "/api/records?topic=secret-in", Rule::Denied, SECRET),
    ("get /api/groups", "/api/groups", Rule::Filtered, r#""lag":1"#),
    ("get /api/group", "/api/group?name=secret-group", Rule::Denied, r#""lag":1"#),
    ("get /api/jobs", "/api/jobs?tasks=true", Rule::Filtered, "processed_records"),
    ("get /api/job", "/api/job?name=secret-job", Rule::Denied, r#"["secret-out",1]"#),
    ("post /api/sql", "/api/sql", Rule::DeniedInLine, r#"{\"line\":\"secret\"}"#),
];

async fn cluster_with_secrets() -> Cluster {
    let cluster = Cluster::builder(2).tls().admin().start().await;
    let (client, admin) = (cluster.client(), cluster.admin());
    admin.create_user(NewUser::new("nobody", PASSWORD)).await.unwrap();
    create(&client, "secret-in", 1).await;
    write(&client, "secret-in", ["k:secret"]).await;
    admin.reset_group("secret-group", "secret-in", Position::Beginning).await.unwrap();
    client.jobs().submit("secret-job", spec("wordcount", "secret-in", "secret-out")).await.unwrap();
    client.jobs().wait("secret-job").await.unwrap();
    create(&client, "secret-numbers", 1).await;
    write(&client, "secret-numbers", [":7"]).await;
    client.jobs().submit("secret-sums", spec("sum-by-key", "secret-numbers", "secret-totals")).await.unwrap();
    client.jobs().wait("secret-sums").await.unwrap();
    let stream = "CREATE STREAM secret_lines (line TEXT) WITH (topic = 'secret-in', format = 'raw')";
    client.sql(stream).await.unwrap().rows().await.unwrap();
    cluster.wait_healthy().await;
    cluster
}

fn example<'a>(cluster: &'a Cluster, route: &str, target: &str) -> Request<'a> {
    let method = route.split(' ').next().unwrap().to_uppercase();
    let request = request(cluster, &format!("{method} {target}")).tls();
    match route {
        "post /api/session" => request.json(json!({ "user": "nobody", "password": PASSWORD })),
        "post /api/sql" => request.json(json!({ "script": "SELECT * FROM secret_lines" })),
        _ => request,
    }
}

async fn log_in(cluster: &Cluster, user: &str, password: &str) -> Answer {
    request(cluster, "POST /api/session")
        .tls()
        .json(json!({ "user": user, "password": password }))
        .send()
        .await
}

fn cookie(answer: &Answer) -> String {
    answer.header("set-cookie").unwrap().split(';').next().unwrap().to_owned()
}

#[test]
fn the_table_has_every_route() {
    let served = logmill_console::ROUTES.iter().map(|(method, path)| format!("{method} {path}"));
    let mut listed: Vec<_> = TABLE.iter().map(|(route, ..)| *route).collect();
    listed.dedup();
    assert_eq!(Vec::from_iter(served), listed, "give each route a line in TABLE, in the router's order");
}

#[tokio::test]
async fn every_route_refuses_no_login_a_wrong_one_and_too_few_rights() {
    let cluster = cluster_with_secrets().await;
    let admins = cookie(&log_in(&cluster, "admin", ADMIN_PASSWORD).await);
    let nobodys = cookie(&log_in(&cluster, "nobody", PASSWORD).await);
    let made_up = format!("{}=made-up", admins.split('=').next().unwrap());

    for &(route, target, rule, expected) in TABLE {
        println!("{route}");
        let plain = example(&cluster, route, target);
        // The administrator goes first, so that anything a node keeps of one caller is there to leak.
        let by_cookie = |cookie: &str| plain.clone().at(2).header("cookie", format!("a=b; {cookie}"));
        for allowed in [plain.clone().basic("admin", ADMIN_PASSWORD), by_cookie(&admins)] {
            let body = allowed.send().await.ok();
            assert!(body.contains(expected), "{expected} is not in {body}");
        }

        let strangers = [
            plain.clone(),
            plain.clone().basic("admin", PASSWORD),
            plain.clone().basic("stranger", PASSWORD),
            plain.clone().header("authorization", "Basic !"),
            by_cookie(&made_up),
        ];
        for stranger in strangers {
            let answer = stranger.send().await;
            assert!(!answer.body.contains(SECRET), "{answer:?}");
            if rule == Rule::Open {
                assert!(!answer.ok().contains(r#""user":"admin""#));
            } else {
                answer.fails(401, "unauthenticated", "");
                assert!(answer.header("www-authenticate").unwrap().starts_with("Basic"));
            }
        }

        for powerless in [plain.clone().basic("nobody", PASSWORD), by_cookie(&nobodys)] {
            let answer = powerless.send().await;
            let refusal = "user nobody has no right";
            match rule {
                Rule::Open => assert!(!answer.ok().contains(SECRET)),
                Rule::Denied => assert!(answer.status == 403 && answer.body.contains(refusal), "{answer:?}"),
                Rule::Filtered => assert_eq!(answer.ok(), "[]"),
                Rule::DeniedInLine => {
                    let error = answer.body.lines().last().unwrap();
                    assert!(
                        error.starts_with(r#"{"error""#) && !answer.body.contains(expected),
                        "{answer:?}"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn a_login_has_exactly_its_rights_and_ends_with_its_password() {
    let cluster = cluster_with_secrets().await;
    let change = async |changes| cluster.admin().alter_user("nobody", changes).await.unwrap();
    let grant = |operation, kind, name: &str| UserChanges::new().grant(Right::on(operation, kind, name));

    let refused = log_in(&cluster, "nobody", "not the password").await;
    refused.fails(401, "unauthenticated", "password");
    assert_eq!(refused.header("set-cookie"), None);
    let login = log_in(&cluster, "nobody", PASSWORD).await;
    assert!(
        login.header("set-cookie").unwrap().ends_with("; HttpOnly; SameSite=Strict; Secure"),
        "{login:?}"
    );
    let get = |target: &str, login: &Answer| {
        request(&cluster, &format!("GET {target}")).tls().header("cookie", cookie(login))
    };

    let records = "/api/records?topic=secret-in";
    change(grant(Operation::Describe, ResourceKind::Topic, "secret-in")).await;
    let topics = get("/api/topics?internal=true", &login).send().await.json();
    assert_eq!((topics.as_array().unwrap().len(), &topics[0]["end_offsets"]), (1, &json!(1)), "{topics}");
    get(records, &login).send().await.fails(403, "topic_denied", "--allow read");
    // The password that a browser remembers from its own dialog adds nothing to the console's login.
    let from_console =
        get(records, &login).header("x-requested-with", "console").basic("admin", ADMIN_PASSWORD);
    from_console.clone().send().await.fails(403, "topic_denied", "user nobody");
    from_console.header("cookie", "a=b").send().await.fails(401, "unauthenticated", "");
    change(grant(Operation::Read, ResourceKind::Topic, "secret-in")).await;
    assert!(get(records, &login).send().await.ok().contains(SECRET));

    change(grant(Operation::Read, ResourceKind::Table, "secret-job/counts")).await;
    let mut following = get("/v1/tables/secret-job/counts?follow=true", &login).open().await;
    following.wait_for(SECRET).await;
    change(UserChanges::new().password("another password")).await;
    let ended = following.finish().await;
    assert!(!ended.is_whole && ended.body.contains("unauthenticated"), "{ended:?}");
    get(records, &login).send().await.fails(401, "unauthenticated", "");

    let again = log_in(&cluster, "nobody", "another password").await;
    assert!(get(records, &again).send().await.ok().contains(SECRET));
    let out = request(&cluster, "DELETE /api/session").tls().header("cookie", cookie(&again)).send().await;
    assert!(out.header("set-cookie").unwrap().contains("=; Max-Age=0;"), "{out:?}");
    for id in [1, 2] {
        assert!(!cluster.log(id).contains(PASSWORD) && !cluster.log(id).contains(&cookie(&again)));
    }
}
