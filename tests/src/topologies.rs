//! The topologies that the test node has beside the stock ones. Keys and values are text.

use std::time::Duration;

use logmill::{
    App,
    streams::{BoxError, Grace, JobBuilder, JoinWindow, Params, Source, Stored, Stream, Windows},
};

type Defined = Result<(), BoxError>;

/// The `logmill` command with them all.
pub fn app() -> App {
    App::new()
        .topology("tally", tally)
        .topology("mirror", mirror)
        .topology("hoard", hoard)
        .topology("route", route)
        .topology("misbehave", misbehave)
        .topology("fickle", fickle)
        .topology("windows", windows)
        .topology("pair", pair)
        .topology("enrich", enrich)
        .topology("foreign", foreign)
        .topology("every-state", crate::every_state::every_state)
        .topology("flight-windows", crate::flights::windows)
        .topology("flight-joins", crate::flights::joins)
}

/// The topics that the parameter `input` lists, separated by commas.
fn input(job: &JobBuilder, params: &Params) -> Result<Stream<String, String>, BoxError> {
    Ok(job.stream(Source::topics(params.require("input")?.split(','))))
}

/// Counts equal values into each of the comma-separated `stores`, through a repartition. `without` filters a
/// value out before it. After it, `poison` is a value that panics, `pause_ms` slows every record down, and
/// records wait for as long as the file `gate` exists.
fn tally(job: &JobBuilder, params: &Params) -> Defined {
    let mut values = input(job, params)?;
    if let Some(unwanted) = params.get("without").map(str::to_owned) {
        values = values.filter(move |_, value| *value != unwanted);
    }
    let gate = params.get("gate").map(std::path::PathBuf::from);
    let (poison, pause) = (params.get("poison").map(str::to_owned), params.parse_or("pause_ms", 0)?);
    let values = values.select_key(|_, value| value.clone()).repartition().inspect(move |value, _| {
        assert!(poison.as_ref() != Some(value), "cannot stand {value}");
        std::thread::sleep(Duration::from_millis(pause));
        while gate.as_ref().is_some_and(|file| file.exists()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    });
    for store in params.get("stores").unwrap_or("counts").split(',') {
        values.group_by_key().count(store).updates().to(params.require("output")?);
    }
    Ok(())
}

/// Keeps its input as the table `rows`, for `ttl_ms` if that is given.
fn mirror(job: &JobBuilder, params: &Params) -> Defined {
    let mut store = Stored::named("rows");
    if let Some(ttl) = params.get("ttl_ms") {
        store = store.ttl(Duration::from_millis(ttl.parse()?));
    }
    job.table::<String, String>(params.require("input")?, store);
    Ok(())
}

/// Stores as many bytes under each key as its value says, in the table `rows`.
fn hoard(job: &JobBuilder, params: &Params) -> Defined {
    input(job, params)?.map_values(|bytes| vec![0_u8; bytes.parse().unwrap_or(0)]).latest("rows");
    Ok(())
}

/// Sends each record to the topic that its key names: `red` or `green`.
fn route(job: &JobBuilder, params: &Params) -> Defined {
    input(job, params)?.to_one_of(["red", "green"], |key, _| key.clone());
    Ok(())
}

/// Copies its input, unless a value tells it to `panic`, to `hang` or to `exit` the process. `stall PORT` holds it
/// for as long as the test keeps its connection to that port open.
fn misbehave(job: &JobBuilder, params: &Params) -> Defined {
    let obeyed = input(job, params)?.inspect(|_, order| match order.as_str() {
        "panic" => panic!("told to"),
        "hang" => std::thread::sleep(crate::PATIENCE * 5),
        "exit" => std::process::exit(70),
        other => {
            if let Some(port) = other.strip_prefix("stall ") {
                let mut test = std::net::TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
                std::io::copy(&mut test, &mut std::io::sink()).unwrap();
            }
        }
    });
    obeyed.to(params.require("output")?);
    Ok(())
}

/// Counts by key into the store that the `file` names, so a restart can stand for a new build.
fn fickle(job: &JobBuilder, params: &Params) -> Defined {
    let store = std::fs::read_to_string(params.require("file")?)?;
    input(job, params)?.group_by_key().count(store.as_str());
    Ok(())
}

/// With the parameter `quiet`, event time runs on soon after the input falls silent.
fn close_if_quiet(job: &JobBuilder, params: &Params) {
    if params.get("quiet").is_some() {
        job.idle_timeout(Duration::from_millis(200)).close_when_quiet();
    }
}

/// Counts equal values in windows of a second, through a repartition, and writes the final counts as
/// `value:start=count`. Late records go to the topic `late`.
fn windows(job: &JobBuilder, params: &Params) -> Defined {
    close_if_quiet(job, params);
    input(job, params)?
        .group_by(|_, value| value.clone())
        .windowed_by(Windows::tumbling(Duration::from_secs(1)), Grace::of(Duration::ZERO).late_to("late"))
        .final_results()
        .keep_for(Duration::from_secs(3600))
        .count("counts")
        .updates()
        .map(|windowed, count| (windowed.key, format!("{}={count}", windowed.window.start)))
        .to(params.require("output")?);
    Ok(())
}

fn joined(left: &str, right: Option<&String>) -> String {
    format!("{left},{}", right.map_or("null", String::as_str))
}

/// Left-joins its input with the stream `other`, within a second.
fn pair(job: &JobBuilder, params: &Params) -> Defined {
    close_if_quiet(job, params);
    let (other, window) = (job.stream::<String, String>("other"), JoinWindow::within(Duration::from_secs(1)));
    let pairs = input(job, params)?.left_join("pairs", &other, window, |left, right| joined(left, right));
    pairs.to(params.require("output")?);
    Ok(())
}

/// Left-joins its input with the topic `other`, read as the table `names`, which is `global` if that is given.
fn enrich(job: &JobBuilder, params: &Params) -> Defined {
    let (events, join) = (input(job, params)?, |event: String, name: Option<&String>| joined(&event, name));
    let enriched = match params.get("global") {
        Some(_) => events.left_join_global(&job.global_table("other", "names"), |key, _| key.clone(), join),
        None => events.left_join_table(&job.table("other", "names"), join),
    };
    enriched.to(params.require("output")?);
    Ok(())
}

/// Left-joins a table, each of whose values is a key of the table `other` or `none`, with that table.
fn foreign(job: &JobBuilder, params: &Params) -> Defined {
    let left = job.table::<String, String>(params.require("input")?, "left");
    let key = |_: &String, value: &String| (value != "none").then(|| value.clone());
    let rows =
        left.left_join_foreign("rows", &job.table("other", "right"), key, |_, right| joined("l", right));
    rows.to_stream().to(params.require("output")?);
    Ok(())
}
