//! The jobs, each the twin of one in `../../Jobs.java`. They read `left` and `right`, and write `out`.

use std::time::Duration;

use logmill_streams::{
    Aggregator, BoxError, Data, Grouped, JobBuilder, JoinWindow, Params, Sessions, Stored, Stream, Table,
    Windowed, Windowing, Windows,
};

/// A key or value that may be null. Input values are decimal numbers.
pub type Text = Option<String>;
type Records = Stream<Text, Text>;
type Defined = Result<Records, BoxError>;

pub fn define(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    let results = match params.require("kind")? {
        "aggregate" => aggregate(job, params),
        "table-aggregate" => aggregate_table(job, params),
        "suppress" => Ok(table(job, "left").suppress("held", millis(params, "wait")?).to_stream()),
        "stream-join" => join_streams(job, params),
        "lookup" => look_up(job, params),
        "table-join" => join_tables(job, params),
        other => unknown(other),
    };
    results?.to("out");
    Ok(())
}

fn unknown<T>(word: &str) -> Result<T, BoxError> {
    Err(format!("no job has the setting {word:?}").into())
}

fn millis(params: &Params, name: &str) -> Result<Duration, BoxError> {
    Ok(Duration::from_millis(params.require(name)?.parse()?))
}

fn table(job: &JobBuilder, topic: &str) -> Table<Text, String> {
    job.table(topic, topic)
}

fn result() -> Stored {
    Stored::named("result").every_update()
}

fn show(text: &Text) -> &str {
    text.as_deref().unwrap_or("null")
}

fn number(text: &str) -> i64 {
    text.parse().expect("the script's values are numbers")
}

/// The key that a value refers to. Some values refer to none.
fn key_in(value: &str) -> Text {
    ["a", "b", "c", "d"].get(number(value) as usize % 5).map(|&key| key.to_owned())
}

fn as_text<K: Data, V: Data + ToString>(table: &Table<K, V>) -> Stream<K, Text> {
    table.to_stream().map_values(|value| value.map(|value| value.to_string()))
}

fn aggregate(job: &JobBuilder, params: &Params) -> Defined {
    let input = job.stream::<Text, Text>("left");
    let grouped = match params.get("regroup") {
        Some(_) => input.group_by(|_, value| value.as_deref().and_then(key_in)),
        None => input.group_by_key(),
    };
    let Some(shape) = params.get("windows") else { return fold(job, &grouped, params) };
    let (size, grace) = (millis(params, "size")?, millis(params, "grace")?);
    let is_final = params.get("final").is_some();
    let results = if shape == "session" {
        let grouped = grouped.windowed_by(Sessions::with_gap(size), grace);
        fold(job, &if is_final { grouped.final_results() } else { grouped }, params)
    } else {
        let windows = match shape {
            "tumbling" => Windows::tumbling(size),
            "hopping" => Windows::hopping(size, millis(params, "advance")?),
            "sliding" => Windows::sliding(size),
            other => return unknown(other),
        };
        let grouped = grouped.windowed_by(windows, grace);
        fold(job, &if is_final { grouped.final_results() } else { grouped }, params)
    };
    Ok(results?.select_key(|Windowed { key, window }: &Windowed<Text>, _| {
        Some(format!("{}/{}/{}", show(key), window.start, window.end))
    }))
}

/// The texts that these build show which records went in, and in which order.
fn fold<W: Windowing>(
    job: &JobBuilder,
    grouped: &Grouped<Text, Text, W>,
    params: &Params,
) -> Result<Stream<W::Key<Text>, Text>, BoxError> {
    let append = |sign: char| {
        move |all: &mut String, _: &Text, value: &Text| all.push_str(&format!("{sign}{}", show(value)))
    };
    let merge = |all: &mut String, more: String| all.push_str(&more);
    let amount = |value: &Text| number(show(value));
    Ok(match params.require("function")? {
        "count" => as_text(&grouped.count(result())),
        "sum" => as_text(&grouped.sum(result(), amount)),
        "min" => as_text(&grouped.min(result(), amount)),
        "max" => as_text(&grouped.max(result(), amount)),
        "reduce" => {
            let reduced =
                grouped.reduce(result(), |all, value| Some(format!("{}+{}", show(all), show(value))));
            reduced.to_stream().map_values(Option::flatten)
        }
        "aggregate" => {
            as_text(&grouped.aggregate_with(result(), Aggregator::new(String::new, append('+')).merge(merge)))
        }
        "cogroup" => {
            let both = grouped.cogroup(append('+')).and(&job.stream::<Text, Text>("right"), append('*'));
            as_text(&both.aggregate_merging(result(), String::new, merge))
        }
        other => return unknown(other),
    })
}

fn aggregate_table(job: &JobBuilder, params: &Params) -> Defined {
    let grouped = table(job, "left").group_by(|_, value| (key_in(value), value.clone()));
    Ok(match params.require("function")? {
        "count" => as_text(&grouped.count(result())),
        "sum" => as_text(&grouped.sum(result(), |value| number(value))),
        "reduce" => as_text(&grouped.reduce(
            result(),
            |all, value| format!("{all}+{value}"),
            |all, value| format!("{all}-{value}"),
        )),
        "aggregate" => as_text(&grouped.aggregate(
            result(),
            String::new,
            |all: &mut String, _, value| all.push_str(&format!("+{value}")),
            |all: &mut String, _, value| all.push_str(&format!("-{value}")),
        )),
        other => return unknown(other),
    })
}

fn pair(left: Option<&String>, right: Option<&String>) -> String {
    format!("{},{}", left.map_or("null", String::as_str), right.map_or("null", String::as_str))
}

fn join_streams(job: &JobBuilder, params: &Params) -> Defined {
    let first = job.stream::<Text, Text>("left");
    let [left, right] = match params.get("one-topic") {
        Some(_) => first.branch(|_, value| number(show(value)) as usize % 2),
        None => [first, job.stream("right")],
    };
    let window = JoinWindow::around(millis(params, "before")?, millis(params, "after")?);
    let window = window.grace(millis(params, "grace")?);
    let join = |left: Option<&Text>, right: Option<&Text>| {
        Some(pair(left.and_then(Option::as_ref), right.and_then(Option::as_ref)))
    };
    Ok(match params.require("how")? {
        "inner" => left.join("pairs", &right, window, move |left, right| join(Some(left), Some(right))),
        "left" => left.left_join("pairs", &right, window, move |left, right| join(Some(left), right)),
        "outer" => left.outer_join("pairs", &right, window, join),
        other => return unknown(other),
    })
}

fn look_up(job: &JobBuilder, params: &Params) -> Defined {
    let mut events = job.stream::<Text, Text>("left");
    if params.get("grace").is_some() {
        events = events.hold_back("held", millis(params, "grace")?);
    }
    let inner = |event: Text, row: &String| Some(pair(event.as_ref(), Some(row)));
    let left = |event: Text, row: Option<&String>| Some(pair(event.as_ref(), row));
    let select = |_: &Text, event: &Text| event.as_deref().and_then(key_in);
    let global = || job.global_table::<Text, String>("right", "right");
    let versioned = || {
        millis(params, "history")
            .map(|history| job.versioned_table::<Text, String>("right", "right", history))
    };
    Ok(match (params.require("table")?, params.require("how")?) {
        ("plain", "inner") => events.join_table(&table(job, "right"), inner),
        ("plain", "left") => events.left_join_table(&table(job, "right"), left),
        ("versioned", "inner") => events.join_as_of(&versioned()?, inner),
        ("versioned", "left") => events.left_join_as_of(&versioned()?, left),
        ("global", "inner") => events.join_global(&global(), select, inner),
        ("global", "left") => events.left_join_global(&global(), select, left),
        (table, how) => return unknown(&format!("{table} {how}")),
    })
}

fn join_tables(job: &JobBuilder, params: &Params) -> Defined {
    let history = params.get("history").map(|_| millis(params, "history")).transpose()?;
    let [left, right] = ["left", "right"].map(|topic| match history {
        Some(history) => {
            job.versioned_table::<Text, String>(topic, topic, history).latest().map_values(String::clone)
        }
        None => table(job, topic),
    });
    let inner = |left: &String, right: &String| pair(Some(left), Some(right));
    let or_null = |left: &String, right: Option<&String>| pair(Some(left), right);
    let foreign_key = |_: &Text, value: &String| key_in(value).map(Some);
    let joined = match (params.require("by")?, params.require("how")?) {
        ("key", "inner") => left.join(result(), &right, inner),
        ("key", "left") => left.left_join(result(), &right, or_null),
        ("key", "outer") => left.outer_join(result(), &right, pair),
        ("foreign-key", "inner") => left.join_foreign(result(), &right, foreign_key, inner),
        ("foreign-key", "left") => left.left_join_foreign(result(), &right, foreign_key, or_null),
        (by, how) => return unknown(&format!("{by} {how}")),
    };
    Ok(joined.to_stream())
}
