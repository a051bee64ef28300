//! `job submit --sql` and `job update --sql`: a script of `CREATE` statements whose last one is the job.
//!
//! The whole script is checked before any of it runs. A statement that has run already is passed over, so a
//! client can repeat the request.

use logmill_broker::{Broker, SqlCatalog};
use logmill_proto::v1::{self, Error, ErrorCode, start_position::Place};
use logmill_sql::Create;

use super::{Result, compute, define, invalid};

/// Runs what comes before the job, and gives the job with the catalog that it is to be added to.
async fn prepare(
    broker: &Broker,
    script: String,
    name: &str,
    replace: bool,
    dry_run: bool,
) -> Result<(SqlCatalog, Create)> {
    let mut seen = broker.sql_catalog().await?;
    let (catalog, name) = (seen.clone(), name.to_owned());
    let (before, job) = compute(move || {
        logmill_sql::prepare_job(&script, &name, replace, define::read(&catalog)?).map_err(invalid)
    })
    .await?;
    if dry_run && let Some(first) = before.first() {
        return Err(invalid(format!("a dry run changes nothing, so create {} first", first.relation.name())));
    }
    for create in before {
        define::create(broker, &seen, &create).await?;
        let after = broker.sql_catalog().await?;
        let own = [seen.definition(create.relation.name()), Some(&create.definition)];
        let others = |catalog: &SqlCatalog| {
            Vec::from_iter(catalog.definitions().filter(|each| !own.contains(&Some(each))).map(str::to_owned))
        };
        if others(&seen) != others(&after) {
            return Err(Error::new(ErrorCode::Unavailable, "the SQL catalog changed meanwhile; retry"));
        }
        seen = after;
    }
    Ok((seen, job))
}

/// The request's policy counts, unless it has none.
fn policy(requested: i32, job: &Create) -> i32 {
    if requested == i32::from(v1::ErrorPolicy::Unspecified) { define::policy(job).into() } else { requested }
}

pub(super) async fn submit(
    broker: Broker,
    script: String,
    request: v1::SubmitJobRequest,
) -> Result<v1::JobSummary> {
    let (seen, job) = prepare(&broker, script, &request.name, false, false).await?;
    let chosen = request.start.filter(|start| !matches!(start.place, None | Some(Place::Beginning(_))));
    let (on_error, start) = (policy(request.on_error, &job), chosen.or(define::start(&job)));
    broker
        .submit_relation(&seen, &define::entry(&job), v1::SubmitJobRequest { on_error, start, ..request })
        .await
}

pub(super) async fn update(
    broker: Broker,
    script: String,
    request: v1::UpdateJobRequest,
) -> Result<v1::UpdateJobResponse> {
    let (seen, job) = prepare(&broker, script, &request.name, true, request.dry_run).await?;
    let on_error = policy(request.on_error, &job);
    broker.update_relation(&seen, &define::entry(&job), v1::UpdateJobRequest { on_error, ..request }).await
}
