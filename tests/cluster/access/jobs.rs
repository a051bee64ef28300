//! Jobs and SQL act with their user's rights.

use logmill_client::{
    Client,
    ErrorCode::{
        InvalidArgument, InvalidName, JobFailed, PermissionDenied, Refused, TopicDenied, Unauthenticated,
    },
    ErrorPolicy, JobSpec, JobStart, JobState,
    Operation::{All, Alter, Create, Describe, Read, Write},
    Query, ResetState,
    ResourceKind::{Job, Table, Topic},
};
use logmill_streams::runtime::{OutputKind, Plan};
use logmill_tests::{ADMIN_PASSWORD, Cluster};

use super::support::{PASSWORD, Wire, batch, code, grant, revoke, user};
use crate::{
    client_support::within,
    jobs_support::{assert_says, counts, create, refusal, settled, spec, summary, texts, write},
    wasm::module_with_plan,
};

#[tokio::test]
async fn a_job_needs_its_owners_rights_for_every_topic_and_stops_when_one_goes() {
    let cluster = Cluster::builder(3).admin().start().await;
    let root = cluster.client();
    create(&root, "in", 2).await;
    let ann = user(&cluster, "ann", &[(All, Job, "j")]).await;
    let route = || JobSpec::native("route").param("input", "in").on_error(ErrorPolicy::DeadLetter);
    for missing in [
        (Read, Topic, "in"),
        (Write, Topic, "green"),
        (Write, Topic, "red"),
        (Write, Topic, "j-dead-letters"),
        (Create, Topic, "green"),
        (Create, Topic, "red"),
        (Create, Topic, "j-dead-letters"),
    ] {
        let message = refusal(ann.jobs().submit("j", route()).await, TopicDenied);
        assert_says(&message, &format!("--allow {:?} --topic {}`", missing.0, missing.2).to_lowercase());
        assert_eq!(root.admin().list_topics().await.unwrap().len(), 1);
        grant(&cluster, "ann", &[missing]).await;
    }
    assert_eq!(ann.jobs().submit("j", route()).await.unwrap().owner, "ann");
    write(&root, "in", ["red:1"]).await;
    ann.jobs().wait("j").await.unwrap();

    revoke(&cluster, "ann", (Write, Topic, "red")).await;
    write(&root, "in", ["red:2"]).await;
    assert_says(
        &refusal(ann.jobs().wait("j").await, JobFailed),
        "user ann has no right to write topic \"red\"",
    );
    refusal(root.jobs().resume("j").await, TopicDenied);
    refusal(root.jobs().reset("j", JobStart::Beginning, ResetState::Keep).await, TopicDenied);
    assert_eq!(texts(&root, "red").await, ["red:1"]);
    grant(&cluster, "ann", &[(Write, Topic, "red")]).await;
    ann.jobs().resume("j").await.unwrap();
    ann.jobs().wait("j").await.unwrap();
    assert_eq!(texts(&root, "red").await, ["red:1", "red:2"]);

    root.jobs().pause("j").await.unwrap();
    root.admin().delete_user("ann").await.unwrap();
    let job = summary(&root, "j").await;
    assert!(job.state() == JobState::Failed && job.error.contains("ann, who was removed"), "{job:?}");
    root.jobs().update("j", route()).await.unwrap();
    let job = summary(&root, "j").await;
    assert_eq!((job.state(), job.owner.as_str()), (JobState::Running, "admin"));
}

#[tokio::test]
async fn a_jobs_state_is_read_only_with_the_right_to_its_tables() {
    let cluster = Cluster::builder(1).admin().start().await;
    let root = cluster.client();
    create(&root, "in", 1).await;
    let tally = || spec("tally", "in", "out").param("stores", "a,b");
    root.jobs().submit("j", tally()).await.unwrap();
    write(&root, "in", ["k:x"]).await;
    root.jobs().wait("j").await.unwrap();
    root.admin().describe_group("g").await.unwrap_err();
    let internal = root.jobs().describe("j").await.unwrap().internal_topics;
    let ann = user(&cluster, "ann", &[(All, Topic, "*"), (Alter, Job, "j"), (Read, Table, "j/a")]).await;
    let (wire, root_wire) = (Wire::to(&cluster, 1).basic("ann", PASSWORD), Wire::to(&cluster, 1));

    assert_eq!(settled::<i64>(&ann, "j", "a").await, counts([("x", 1)]));
    refusal(ann.table("j", "b").lookup("x").await, PermissionDenied);
    assert_says(&refusal(ann.jobs().update("j", tally()).await, PermissionDenied), "read table \"j/b\"");
    for name in internal.iter().map(|topic| topic.name.as_str()).chain(["__groups"]) {
        assert_says(&wire.fetch(name, 0, 0).await.unwrap_err().message, "the internal topic");
        assert_eq!(code(wire.produce(batch(name, 1)).await), Some(TopicDenied));
        refusal(ann.admin().delete_topic(name).await, TopicDenied);
        assert_eq!(
            code(root_wire.basic("admin", ADMIN_PASSWORD).produce(batch(name, 1)).await),
            Some(Refused)
        );
    }
    grant(&cluster, "ann", &[(Read, Table, "j/b")]).await;
    for topic in &internal {
        let expected = (topic.kind != "changelog").then_some(TopicDenied);
        assert_eq!(code(wire.fetch(&topic.name, 0, 0).await), expected, "{topic:?}");
    }
    ann.jobs().update("j", tally()).await.unwrap();
    assert_eq!(summary(&root, "j").await.owner, "ann");

    let mut rows = ann.table("j", "a").subscribe(Query::all()).await.unwrap();
    assert_eq!(rows.snapshot().await.unwrap().len(), 1);
    revoke(&cluster, "ann", (Read, Table, "j/a")).await;
    refusal(within(rows.next()).await, PermissionDenied);

    let bob = user(&cluster, "bob", &[(Describe, Job, "j2")]).await;
    assert_eq!((bob.jobs().list().await.unwrap().len(), ann.jobs().list().await.unwrap().len()), (0, 1));
}

#[tokio::test]
async fn a_module_gains_no_right_by_forging_its_plan() {
    let cluster = Cluster::builder(1).admin().start().await;
    for topic in ["in", "payroll"] {
        create(&cluster.client(), topic, 1).await;
    }
    let grants = [(All, Job, "j"), (All, Topic, "never"), (Read, Topic, "in")];
    let jobs = user(&cluster, "ann", &grants).await.jobs();
    let submit =
        async |forge: fn(&mut Plan)| jobs.submit("j", JobSpec::wasm(module_with_plan("j", forge, ""))).await;

    let other_output = submit(|plan| plan.stages[0].outputs[0].topic = "payroll".into()).await;
    assert_says(&refusal(other_output, TopicDenied), "write topic \"payroll\"");
    let forgeries: [fn(&mut Plan); 3] = [
        |plan| _ = plan.sources.insert("payroll".into(), 1),
        |plan| plan.stages[0].changelog = "__groups".into(),
        |plan| {
            let output = &mut plan.stages[0].outputs[0];
            (output.topic, output.kind) = ("in".into(), OutputKind::Repartition);
        },
    ];
    for forge in forgeries {
        refusal(submit(forge).await, InvalidArgument);
    }
    submit(|_| {}).await.unwrap();
}

#[tokio::test]
async fn a_global_table_shows_its_topic_only_while_its_job_may_read_that() {
    let cluster = Cluster::builder(1).admin().start().await;
    let root = cluster.client();
    for topic in ["ann-in", "other"] {
        create(&root, topic, 1).await;
    }
    write(&root, "other", ["k:before"]).await;
    let grants = [(All, Job, "j"), (All, Topic, "ann-*"), (Read, Table, "j/*"), (Read, Topic, "other")];
    let ann = user(&cluster, "ann", &grants).await;
    ann.jobs().submit("j", spec("enrich", "ann-in", "ann-out").param("global", true)).await.unwrap();
    let names = ann.table("j", "names");
    let mut rows = names.subscribe(Query::all()).await.unwrap();
    assert_eq!(rows.snapshot().await.unwrap().len(), 1);

    revoke(&cluster, "ann", (Read, Topic, "other")).await;
    write(&root, "other", ["k:after"]).await;
    refusal(within(rows.next()).await, TopicDenied);
    refusal(names.lookup("k").await, TopicDenied);
}

#[tokio::test]
async fn a_job_with_records_between_its_stages_is_taken_over_only_by_a_reader_of_its_input() {
    let cluster = Cluster::builder(1).admin().start().await;
    let root = cluster.client();
    for topic in ["payroll", "ann-in"] {
        create(&root, topic, 1).await;
    }
    root.jobs().submit("j", spec("tally", "payroll", "out").param("poison", "secret")).await.unwrap();
    write(&root, "payroll", ["k:secret"]).await;
    refusal(root.jobs().wait("j").await, JobFailed);

    let ann = user(&cluster, "ann", &[(Alter, Job, "j"), (All, Topic, "ann-*"), (Read, Table, "j/*")]).await;
    let takeover = ann.jobs().update("j", spec("tally", "ann-in", "ann-out")).await;
    assert_says(&refusal(takeover, TopicDenied), "read topic \"payroll\"");
}

#[tokio::test]
async fn neither_a_job_nor_sql_can_take_the_name_of_a_coordinators_topic() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client();
    create(&client, "in", 1).await;
    refusal(client.admin().create_topic("__groups").await, InvalidName);
    refusal(client.jobs().submit("j", spec("tally", "in", "__transactions")).await, InvalidName);
    refusal(sql(&client, "CREATE STREAM s (a TEXT) WITH (topic = '__groups')").await, InvalidName);
    assert_eq!(client.admin().list_topics().await.unwrap().len(), 1);
}

async fn sql(client: &Client, script: &str) -> logmill_client::Result<Vec<String>> {
    Ok(client.sql(script).await?.rows().await?.into_iter().map(|row| row.json).collect())
}

#[tokio::test]
async fn sql_reads_writes_and_lists_only_what_its_caller_may() {
    let cluster = Cluster::builder(3).tls().admin().start().await;
    let root = cluster.client();
    let setup = "CREATE STREAM pay (who TEXT) WITH (partitions = 1); INSERT INTO pay VALUES ('boss');
        CREATE TABLE totals AS SELECT who, count(*) AS n FROM pay GROUP BY who";
    sql(&root, setup).await.unwrap();
    let ann =
        user(&cluster, "ann", &[(All, Topic, "ann_*"), (All, Job, "ann_*"), (Read, Table, "ann_*")]).await;
    let own = "CREATE STREAM ann_words (word TEXT) WITH (partitions = 1); INSERT INTO ann_words VALUES ('a'), ('a');
        CREATE TABLE ann_counts AS SELECT word, count(*) AS n FROM ann_words GROUP BY word; SELECT n FROM ann_counts";
    assert_eq!(sql(&ann, own).await.unwrap(), [r#"{"n":2}"#]);
    let listed = sql(&ann, "SHOW STREAMS; SHOW TABLES").await.unwrap();
    assert!(listed.len() == 2 && listed.iter().all(|row| row.contains("ann_")), "{listed:?}");
    assert_says(&sql(&ann, "SELECT * FROM pay").await.unwrap_err().to_string(), "no stream or table");
    refusal(sql(&ann, "CREATE STREAM ann_peek (who TEXT) WITH (topic = 'pay')").await, TopicDenied);
    let taken = sql(&ann, "CREATE STREAM pay (who TEXT) WITH (topic = 'ann_words')").await;
    assert_says(&refusal(taken, PermissionDenied), "no right to create job \"pay\"");
    grant(&cluster, "ann", &[(Create, Job, "P*")]).await;
    refusal(sql(&ann, "CREATE STREAM \"PAY\" (who TEXT) WITH (topic = 'ann_words')").await, Refused);

    grant(&cluster, "ann", &[(Describe, Topic, "*")]).await;
    for (script, denial) in [
        ("SELECT * FROM pay", TopicDenied),
        ("INSERT INTO pay VALUES ('ann')", TopicDenied),
        ("CREATE STREAM ann_copy AS SELECT * FROM pay", TopicDenied),
        ("CREATE STREAM ann_forged WITH (topic = 'pay') AS SELECT word AS who FROM ann_words", TopicDenied),
        ("SELECT * FROM totals", PermissionDenied),
        ("DROP TABLE totals", PermissionDenied),
    ] {
        refusal(sql(&ann, script).await, denial);
    }
    assert_eq!(sql(&root, "SELECT * FROM pay").await.unwrap(), [r#"{"who":"boss"}"#]);

    let mut changes = ann.sql("SELECT * FROM ann_words EMIT CHANGES").await.unwrap();
    changes.next().await.unwrap();
    root.admin().delete_user("ann").await.unwrap();
    refusal(within(changes.rows()).await, Unauthenticated);
}
