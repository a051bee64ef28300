//! Joins orders to their customers, and keeps the revenue of each region right as either changes.

use logmill_streams::{BoxError, JobBuilder, Json, Params, testing::TestDriver};
use serde::{Deserialize, Serialize};

use crate::topic;

/// A row of the topic `orders`.
#[derive(Clone, Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: i64,
}

/// A row of the topic `customers`.
#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    region: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Sale {
    region: String,
    cents: i64,
}

/// Keeps the table `revenue`, and writes its changes to the topic `revenue`.
pub fn define(job: &JobBuilder, params: &Params) -> Result<(), BoxError> {
    let customers = job.table::<String, Json<Customer>>(topic(params, "customers"), "customers");
    job.table::<String, Json<Order>>(topic(params, "orders"), "orders")
        .join_foreign(
            "sales",
            &customers,
            |_id, order| Some(order.customer.clone()),
            |order, customer| Json(Sale { region: customer.region.clone(), cents: order.cents }),
        )
        .group_by(|_id, sale| (sale.region.clone(), sale.cents))
        .sum("revenue", |cents| *cents)
        .to_stream()
        .to(topic(params, "revenue"));
    Ok(())
}

/// An order is cancelled, and a customer moves.
pub fn story() -> Result<Vec<String>, BoxError> {
    let job = JobBuilder::new();
    define(&job, &Params::default())?;
    let driver = TestDriver::builder().build();
    driver.submit("orders", std::sync::Arc::new(job.build()?))?;
    let (orders, customers) =
        (driver.topic::<String, Json<Order>>("orders"), driver.topic::<String, Json<Customer>>("customers"));
    let report = |event: &str| {
        Ok::<_, BoxError>(format!("{event}: {:?}", driver.table::<String, i64>("revenue").rows()?))
    };

    for (id, region) in [("c1", "north"), ("c2", "north"), ("c3", "south")] {
        customers.send(id, Json(Customer { region: region.into() }))?;
    }
    for (id, customer, cents) in [("o1", "c1", 500), ("o2", "c2", 300), ("o3", "c3", 200), ("o4", "c1", 40)] {
        orders.send(id, Json(Order { customer: customer.into(), cents }))?;
    }
    let placed = report("four orders")?;
    orders.delete_at("o4", driver.now())?;
    let cancelled = report("o4 is cancelled")?;
    customers.send("c2", Json(Customer { region: "south".into() }))?;
    Ok(vec![placed, cancelled, report("c2 moves south")?])
}

#[test]
fn revenue_follows_orders_and_customers() {
    let expected = [
        r#"four orders: [("north", 840), ("south", 200)]"#,
        r#"o4 is cancelled: [("north", 800), ("south", 200)]"#,
        r#"c2 moves south: [("north", 500), ("south", 500)]"#,
    ];
    assert_eq!(story().unwrap(), expected);
}
