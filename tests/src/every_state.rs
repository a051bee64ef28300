//! A job whose operators each keep state of another format, for the compatibility fixtures. It must never change.

use std::time::Duration;

use logmill_streams::{
    BoxError, Context, JobBuilder, KeyValueStore, Params, Pattern, Processor, Record, Sessions, Stream,
    Table, Timer, Window, WindowStore, Windowed, Windows,
};

const SPAN: Duration = Duration::from_secs(10);

/// Reads `events` and `rates`, and writes to `operated` with each operator's name at the start of the value.
pub fn every_state(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
    let events = job.stream::<String, String>("events");
    let report = |name: &'static str, results: Stream<String, String>| {
        results.map_values(move |result| format!("{name} {result}")).to("operated");
    };
    let counts = |windows: Table<Windowed<String>, i64>| {
        windows.updates().map(|window, count| (window.key, count.to_string()))
    };
    let is = |wanted: &'static str| move |value: &String| value == wanted;

    let [left, right] = ["x", "y"].map(|wanted| events.filter(move |_, value| value == wanted));
    let pair = |left: Option<&String>, right: Option<&String>| {
        [left, right].map(|side| side.map_or("-", String::as_str)).concat()
    };
    report("join", left.outer_join("pairs", &right, SPAN, pair));
    report("dedupe", events.dedupe("seen", SPAN, |_, value| value.clone()));
    let pattern = Pattern::within(SPAN).then(is("x")).then(is("y")).then(is("x"));
    report(
        "pattern",
        events.find_pattern("matches", pattern, Duration::ZERO).map_values(|found| found.concat()),
    );
    let reminder = |stores: &mut logmill_streams::Stores| Reminder {
        values: stores.key_value("values"),
        times: stores.windows("times", 100 * SPAN),
    };
    report("timer", events.process("reminders", reminder));

    let (by_key, none) = (events.group_by_key(), Duration::ZERO);
    report(
        "suppress",
        by_key.count("counts").suppress("held", SPAN).updates().map_values(|count| count.to_string()),
    );
    report(
        "session",
        counts(by_key.windowed_by(Sessions::with_gap(SPAN), none).final_results().count("sessions")),
    );
    report("slide", counts(by_key.windowed_by(Windows::sliding(SPAN), none).final_results().count("slides")));
    let by_value = events.map(|key, value| (value, key));
    let hops = Windows::hopping(Duration::from_secs(4), Duration::from_secs(2));
    report("hop", counts(by_value.group_by_key().windowed_by(hops, none).final_results().count("hops")));

    let rates = job.versioned_table::<String, String>("rates", "rates", 100 * SPAN);
    report("rate", by_value.join_as_of(&rates, |key, rate| format!("{key}{rate}")));
    let named = |_: &String, value: &String| Some(value.clone());
    events.latest("latest").join_foreign("rated", rates.latest(), named, |_, rate| rate.clone());
    Ok(())
}

/// Some time after a key's first record, sends all its values and how many times it came at.
struct Reminder {
    values: KeyValueStore<String, String>,
    times: WindowStore<String, i64>,
}

impl Processor for Reminder {
    type Key = String;
    type Value = String;
    type OutKey = String;
    type OutValue = String;

    fn process(
        &mut self,
        cx: &mut Context<'_, Self>,
        record: Record<String, String>,
    ) -> Result<(), BoxError> {
        let (time, before) = (record.timestamp, self.values.get(cx, &record.key)?);
        if before.is_none() {
            cx.set_timer(&record.key, Timer::EventTime(time + SPAN.as_millis() as i64))?;
        }
        self.times.put(cx, &record.key, Window { start: time, end: time }, &1)?;
        self.values.put(cx, &record.key, &(before.unwrap_or_default() + record.value.as_str()))
    }

    fn on_timer(&mut self, cx: &mut Context<'_, Self>, key: String, _: Timer) -> Result<(), BoxError> {
        let values = self.values.get(cx, &key)?.unwrap_or_default();
        let times = self.times.overlapping(cx, &key, 0, i64::MAX)?.len();
        cx.send(key, format!("{values} {times}"))
    }
}
