//! Running SQL, with a line for each thing that happens.

use axum::response::Response;
use futures_util::{StreamExt, stream};
use logmill_proto::v1::{ErrorCode, SqlColumn, SqlRow, execute_sql_response::Event};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    body::JsonBody,
    caller::Caller,
    failure::{Failure, Result},
    lines::{Lines, line},
};

/// Room for the longest script, with its escapes.
const MAX_BODY_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
pub(crate) struct Request {
    script: String,
}

pub(crate) async fn execute(
    caller: Caller,
    JsonBody(request): JsonBody<Request, MAX_BODY_BYTES>,
) -> Result<Response> {
    let lines = Lines::reserve(&caller)?;
    let events = caller.broker.execute_sql(request.script).await?;
    // A statement's error is a result like any other, so the answer ends in good order after it.
    Ok(lines.send(stream::unfold(Some(events), |events| async move {
        let mut events = events?;
        let failure = match events.next().await.map(|next| next.map(|response| response.event)) {
            Some(Ok(Some(Event::Finished(_)))) => return None,
            Some(Ok(event)) => return Some((Ok(to_line(event)), Some(events))),
            Some(Err(error)) => Failure::from(error),
            None => {
                Failure::of(ErrorCode::OutcomeUnknown, "the node stopped before the statements had ended")
            }
        };
        Some((Ok(line(&failure.to_json())), None))
    })))
}

/// Each row stays JSON text, so that the browser's parser does not round its numbers.
fn to_line(event: Option<Event>) -> Vec<u8> {
    let column = |column: &SqlColumn| json!({ "name": column.name, "type": column.type_name });
    let row = |row: &SqlRow| json!({ "json": row.json, "deleted": row.deleted });
    line(&match event {
        Some(Event::Heading(heading)) => {
            let columns: Value = heading.columns.iter().map(column).collect();
            json!({ "heading": { "columns": columns, "continues": heading.continues } })
        }
        Some(Event::Rows(rows)) => json!({ "rows": rows.rows.iter().map(row).collect::<Value>() }),
        Some(Event::Done(text)) => json!({ "done": text }),
        Some(Event::Finished(_)) | None => return Vec::new(),
    })
}
