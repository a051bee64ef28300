//! Plans, mistakes in topologies, and updates.

use logmill_streams::runtime::{InputKind, PartitionCounts, Plan, PlanError};
use logmill_streams::testing::TestDriver;
use logmill_streams::{
    Aggregator, CalendarUnit, Grouped, JobBuilder, JoinWindow, Pattern, Record, Sessions, Stored, Topology,
    Windows,
};

use crate::{Outcome, code, ms, shown};

fn plan(define: impl FnOnce(&JobBuilder)) -> Plan {
    let counts = PartitionCounts::from([("in".into(), 4), ("other".into(), 2)]);
    code(define).plan("job", &counts).unwrap()
}

fn by_key(job: &JobBuilder) -> Grouped<String, i64> {
    job.stream("in").group_by_key()
}

fn by_value(job: &JobBuilder) -> Grouped<i64, i64> {
    job.stream::<String, i64>("in").group_by(|_, &value| value)
}

#[test]
fn a_new_key_or_another_partition_count_makes_a_repartition() {
    let shape = |plan: Plan| plan.stages.iter().map(|stage| stage.partitions).collect::<Vec<_>>();
    assert_eq!(shape(plan(|job| drop(by_key(job).count("n")))), [4]);
    assert_eq!(shape(plan(|job| drop(by_value(job).count("n")))), [4, 4]);
    assert_eq!(shape(plan(|job| job.stream::<String, i64>("in").repartition_to(7).to("out"))), [4, 7]);
    let joined = plan(|job| {
        job.stream::<String, i64>("other")
            .join_table(&job.table::<_, i64>("in", "t"), |l, r| l + r)
            .to("out");
    });
    assert_eq!(
        joined.repartition_topics().map(|(topic, _)| topic).collect::<Vec<_>>(),
        ["job-1-other-repartition"]
    );
    assert_eq!(joined.output_topics(), PartitionCounts::from([("out".into(), 4)]));
    assert_eq!(shape(joined), [2, 4]);
}

#[test]
fn a_foreign_key_join_has_a_feedback_edge_and_its_plan_survives_serde() -> Outcome {
    let plan = plan(|job| {
        let (left, right) = (job.table::<String, i64>("in", "l"), job.table::<i64, i64>("other", "r"));
        left.join_foreign("j", &right, |_, &key| Some(key), |l, r| l + r);
    });
    let kinds: Vec<_> = plan.stages.iter().flat_map(|stage| &stage.inputs).map(|input| input.kind).collect();
    assert_eq!(kinds, [InputKind::Table, InputKind::Feedback, InputKind::Table, InputKind::Repartition]);
    assert_eq!(serde_json::from_str::<Plan>(&serde_json::to_string(&plan)?)?, plan);
    Ok(())
}

#[test]
fn code_runs_only_under_its_own_plan() {
    let (mut stored, counting) =
        (plan(|job| drop(by_key(job).count("n"))), code(|job| drop(by_key(job).count("n"))));
    let stage = stored.stages[0].id;
    assert!(counting.stage(&stored, stage).is_ok());
    assert_eq!(
        code(|job| drop(by_key(job).sum("n", |&v| v))).stage(&stored, stage).err(),
        Some(PlanError::Mismatch)
    );
    stored.version += 1;
    assert_eq!(counting.stage(&stored, stage).err(), Some(PlanError::UnknownVersion(2)));
    assert_eq!(counting.plan("job", &PartitionCounts::new()), Err(PlanError::UnknownTopic("in".into())));
}

#[test]
fn mistakes_are_named() {
    let check = |expected: &str, define: fn(&JobBuilder)| {
        let error = Topology::new(define).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    };
    check("reads nothing", |_| ());
    check("two stores are named \"n\"", |job| drop((by_key(job).count("n"), by_value(job).count("n"))));
    check("\"a/b\" cannot name a store", |job| drop(by_key(job).count("a/b")));
    check("cannot advance by 0 ms", |job| {
        drop(by_key(job).windowed_by(Windows::tumbling(ms(0)), ms(0)).count("n"))
    });
    check("is no time zone", |job| {
        by_key(job).windowed_by(Windows::calendar(CalendarUnit::Day, "UTC+8"), ms(0)).count("n");
    });
    check("use keep_for()", |job| {
        by_key(job).windowed_by(Windows::sliding(ms(1)), ms(0)).count(Stored::named("n").ttl(ms(1)));
    });
    check("needs a merge function", |job| {
        by_key(job)
            .windowed_by(Sessions::with_gap(ms(1)), ms(0))
            .aggregate_with("n", Aggregator::new(|| 0, |_, _, _| ()));
    });
    check("needs a subtract function", |job| {
        job.table::<i64, i64>("in", "t")
            .group_by(|&k, &v| (v, k))
            .aggregate_with("n", Aggregator::new(|| 0, |_, _, _| ()));
    });
    check("ends before it starts", |job| {
        let (input, backwards) = (job.stream::<i64, i64>("in"), std::ops::RangeInclusive::new(2, 1));
        input.join("j", &input, JoinWindow::offsets(backwards), |l, r| l + r).to("out");
    });
    check("from 1 to 100 steps", |job| {
        drop(job.stream::<i64, i64>("in").find_pattern("p", Pattern::within(ms(1)), ms(0)))
    });
    check("another job", |job| {
        job.stream::<i64, i64>("in").merge(&JobBuilder::new().stream("other")).to("out")
    });
}

#[test]
fn an_update_lists_stores_and_never_reuses_an_id() -> Outcome {
    let old = plan(|job| drop((by_value(job).count("kept"), job.table::<i64, i64>("other", "dropped"))));
    let new = plan(|job| {
        let input = job.stream::<String, i64>("in");
        input.group_all().count(Stored::named("new").ttl(ms(1)));
        input.group_by(|_, &value| value).count("kept");
    });
    let update = old.update_to(new)?;
    assert_eq!([update.kept, update.new, update.dropped], [["kept"], ["new"], ["dropped"]]);
    let ((old_stage, old_store), (stage, store)) =
        (old.store("kept").unwrap(), update.plan.store("kept").unwrap());
    assert_eq!(
        (&stage.changelog, &stage.inputs, store.id),
        (&old_stage.changelog, &old_stage.inputs, old_store.id)
    );
    let (stage, store) = update.plan.store("new").unwrap();
    assert!(stage.id.0 >= old.next_id && store.id.0 >= old.next_id);
    Ok(())
}

#[test]
fn an_update_that_would_misplace_state_is_refused() {
    let old = plan(|job| drop((by_key(job).count("n"), job.table::<String, i64>("other", "t"))));
    let check = |expected: &str, define: fn(&JobBuilder)| {
        let error = old.update_to(plan(define)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    };
    check("its key format", |job| drop(job.stream::<i64, i64>("in").group_by_key().count("n")));
    check("its value format", |job| drop(by_key(job).sum("n", |&value| value as f64)));
    check("its kind", |job| drop(by_key(job).windowed_by(Windows::tumbling(ms(1)), ms(0)).count("n")));
    check("its stage", |job| drop(job.stream::<String, i64>("in").repartition().group_by_key().count("n")));
    check("its partition count", |job| {
        drop(job.stream::<String, i64>("in").repartition_to(9).group_by_key().count("n"))
    });
}

#[test]
fn an_update_under_way_loses_and_repeats_nothing() -> Outcome {
    for seed in 0..10 {
        let version = |offset: i64| {
            code(move |job| {
                let input = job.stream::<String, i64>("in");
                if offset > 0 {
                    input.group_all().count("since-update");
                }
                input
                    .group_by(|_, _| "all".to_string())
                    .sum("sum", move |value| value + offset)
                    .to_stream()
                    .to("out");
            })
        };
        let driver = TestDriver::builder().partitions(3).chaos(seed).build();
        driver.submit("job", version(0))?;
        let append =
            || driver.topic::<String, i64>("in").append((0..20).map(|n| Record::new(n.to_string(), 1, 0)));
        append()?;
        driver.run()?;
        append()?;
        driver.run_uncommitted()?;
        driver.update("job", version(100))?;
        driver.run()?;
        assert_eq!(shown::<i64>(&driver)?.last().unwrap(), "all=2040", "seed {seed}");
        assert_eq!(driver.table::<(), i64>("job/since-update").get(())?, Some(20), "seed {seed}");
    }
    Ok(())
}
