//! Spots card testing: three declined payments and then an approved one, within ten minutes.

use std::time::Duration;

use logmill_streams::{BoxError, JobBuilder, Json, Params, Pattern, Source, testing::TestDriver};
use serde::{Deserialize, Serialize};

use crate::topic;

/// A record of the topic `payments`, whose key is the card.
#[derive(Clone, Serialize, Deserialize)]
struct Payment {
    cents: i64,
    approved: bool,
    at: i64,
}

/// A record of the topic `fraud-alerts`.
#[derive(Clone, Serialize, Deserialize)]
struct Alert {
    cents: i64,
    seconds: i64,
}

/// Writes each such run to `fraud-alerts`, and counts each card's in the table `alerts`.
pub fn define(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    let card_testing = Pattern::within(Duration::from_secs(600))
        .times(3, |payment: &Json<Payment>| !payment.approved)
        .then(|payment| payment.approved);
    let source = Source::topic(topic(params, "payments")).timestamp(|_, payment: &Json<Payment>| payment.at);
    let alerts = job
        .stream::<String, _>(source)
        .find_pattern("card-testing", card_testing, Duration::ZERO)
        .map_values(|run| Json(Alert { cents: run[3].cents, seconds: (run[3].at - run[0].at) / 1000 }));
    alerts.to(topic(params, "fraud-alerts"));
    alerts.group_by_key().count("alerts");
    Ok(())
}

/// One card is tested quickly, one too slowly to count, and one is just unlucky.
pub fn story() -> Result<Vec<String>, BoxError> {
    let job = JobBuilder::new();
    define(&job, &Params::default())?;
    let driver = TestDriver::builder().build();
    driver.submit("fraud", std::sync::Arc::new(job.build()?))?;
    let payments = driver.topic::<String, Json<Payment>>("payments");
    let mut attempts = Vec::new();
    for (card, declines, gap) in [("stolen", 3, 20_000), ("patient", 3, 300_000), ("unlucky", 2, 20_000)] {
        attempts.extend((0..=declines).map(|step| {
            (card, Payment { cents: 100 + step * 30_000, approved: step == declines, at: step * gap })
        }));
    }
    attempts.sort_by_key(|(_, payment)| payment.at);
    attempts.into_iter().try_for_each(|(card, payment)| payments.send(card, Json(payment)))?;
    let alerts = driver.topic::<String, Json<Alert>>("fraud-alerts").read()?;
    Ok(alerts
        .iter()
        .map(|(card, alert)| {
            format!(
                "card {card}: {} cents approved, {} s after the first decline",
                alert.cents, alert.seconds
            )
        })
        .collect())
}

#[test]
fn only_the_quick_run_of_declines_is_reported() {
    assert_eq!(story().unwrap(), ["card stolen: 90100 cents approved, 60 s after the first decline"]);
}
