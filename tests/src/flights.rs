//! The jobs of `tests/interop/flights`, over a year of flights from New York.

use std::time::Duration;

use logmill::streams::{
    BoxError, CalendarUnit, JobBuilder, Json, Params, Sessions, Stream, Table, Windowed, Windows,
};
use serde::{Deserialize, Serialize};

const HOUR: Duration = Duration::from_secs(3600);
/// Records come in the order of the real departures, with the planned one as timestamp. No delay is this long.
const GRACE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Serialize, Deserialize)]
struct Flight {
    carrier: String,
    tailnum: Option<String>,
    origin: String,
    dest: String,
    /// In minutes. A cancelled flight has none.
    delay: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Plane {
    manufacturer: String,
    seats: i64,
}

/// The results, keyed `key/start/end`.
fn labelled(results: &Table<Windowed<String>, i64>) -> Stream<String, i64> {
    results
        .updates()
        .select_key(|Windowed { key, window }, _| format!("{key}/{}/{}", window.start, window.end))
}

/// Final results for four kinds of window, and the hourly ones joined with the weather.
pub(crate) fn windows(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
    // A partition that waits for an election must go on holding its windows open.
    job.idle_timeout(HOUR);
    let flights = job.stream::<(), Option<Json<Flight>>>("flights").flat_map_values(|flight| flight);
    let delays = |key: fn(&Flight) -> &String| {
        flights
            .flat_map(move |(), flight| flight.delay.map(|delay| (key(&flight).clone(), delay)))
            .group_by_key()
    };

    let by_origin = flights.map(|(), flight| (flight.0.origin, ())).group_by_key();
    let hourly = by_origin.windowed_by(Windows::tumbling(HOUR), GRACE).final_results().count("hourly");
    let hourly = labelled(&hourly);
    hourly.to("hourly-departures");
    hourly.latest("departures").join_foreign(
        "hourly-weather",
        &job.table::<String, String>("weather", "weather"),
        |hour, _| hour.rsplit_once('/').map(|(origin_and_start, _)| origin_and_start.to_owned()),
        |departures, temperature| format!("{departures} at {temperature}"),
    );

    let hops = delays(|flight| &flight.carrier).windowed_by(Windows::hopping(HOUR * 48, HOUR * 24), GRACE);
    labelled(&hops.final_results().sum("delays", |&delay| delay)).to("carrier-delays");

    let days = Windows::calendar(CalendarUnit::Day, "America/New_York");
    let days = delays(|flight| &flight.dest).windowed_by(days, GRACE);
    labelled(&days.final_results().max("worst", |&delay| delay)).to("worst-delays");

    let by_plane =
        flights.flat_map(|(), flight| flight.0.tailnum.map(|tailnum| (tailnum, ()))).group_by_key();
    let sessions = by_plane.windowed_by(Sessions::with_gap(HOUR * 72), GRACE);
    labelled(&sessions.final_results().count("spells")).to("plane-spells");
    Ok(())
}

/// Each flight with its plane, if that is known, and the seats flown by airline and manufacturer.
pub(crate) fn joins(job: &JobBuilder, _: &Params) -> Result<(), BoxError> {
    let flown = job.table::<String, Json<Flight>>("flights", "flights").left_join_foreign(
        "flown",
        &job.table::<String, Json<Plane>>("planes", "planes"),
        |_, flight| flight.tailnum.clone(),
        |flight, plane| {
            Json((flight.carrier.clone(), plane.map(|plane| (plane.manufacturer.clone(), plane.seats))))
        },
    );
    flown
        .filter_map(|_, Json((carrier, plane))| {
            plane.as_ref().map(|(manufacturer, seats)| (format!("{carrier}/{manufacturer}"), *seats))
        })
        .group_by(|_, fleet_and_seats| fleet_and_seats.clone())
        .sum("seats", |&seats| seats)
        .join_foreign(
            "fleets",
            &job.table::<String, String>("airlines", "airlines"),
            |fleet, _| fleet.split_once('/').map(|(carrier, _)| carrier.to_owned()),
            |seats, airline| format!("{seats} with {airline}"),
        )
        .to_stream()
        .to("fleets");
    Ok(())
}
