//! A script that is submitted as one job.

use crate::{
    action::Action,
    bind::{Purpose, bind_query},
    catalog::{Catalog, Definition},
    create::{Create, create},
    error::{Place, SqlError},
    syntax::{Body, Statement, parse},
};

/// Checks a whole script of `CREATE` statements, whose last one is `CREATE ... name AS`, or a bare query that is to
/// be given that name. With `replace`, the job must be in the catalog.
///
/// It gives what must be created first, without what the catalog has already, and then the job.
pub fn prepare_job(
    script: &str,
    name: &str,
    replace: bool,
    mut catalog: Catalog,
) -> Result<(Vec<Create>, Create), SqlError> {
    let mut statements = parse(script)?;
    let last = statements.pop().ok_or_else(|| Place::default().error("the script is empty"))?;
    let mut before = Vec::new();
    for statement in statements {
        let Body::Create(syntax) = &statement.body else {
            return Err(statement
                .at
                .error("a job's script has only CREATE statements before its query")
                .quoting(script));
        };
        if catalog.get(&syntax.name.text).is_some_and(|known| known.sql == statement.text) {
            continue;
        }
        if let Action::Create(created) = statement.prepare(&catalog)? {
            catalog.definitions.retain(|known| known.relation.name != created.relation.name());
            catalog.definitions.push(Definition::read(&created.definition)?);
            before.push(created);
        }
    }
    let at = last.at;
    let job = job(last, name, replace, &catalog).map_err(|error| error.or_at(at).quoting(script))?;
    Ok((before, job))
}

fn job(mut statement: Statement, name: &str, replace: bool, catalog: &Catalog) -> Result<Create, SqlError> {
    let (at, mut is_bare) = (statement.at, false);
    if let Body::Query(query) = &statement.body {
        let kind = bind_query(&query.query, catalog, Purpose::Job)?.kind().word().to_uppercase();
        let whole = format!("CREATE {kind} \"{}\" AS {}", name.replace('"', "\"\""), statement.text);
        statement = parse(&whole).map_err(|error| at.error(error.message()))?.remove(0);
        is_bare = true;
    }
    let old = catalog.get(name);
    match statement.body {
        Body::Create(mut syntax) if syntax.query.is_some() && syntax.name.text == name => {
            if replace && old.is_none_or(|old| !old.relation.derived) {
                return Err(at.error(format!("there is no SQL job {name} to update")));
            }
            // Whether the same text is a retry of this very request is for the caller to tell.
            syntax.or_replace = replace || old.is_some_and(|old| old.sql == statement.text);
            create(&syntax, &statement.text, catalog)
                .map_err(|error| if is_bare { at.error(error.message()) } else { error })
        }
        _ => Err(at.error(format!(
            "the script of job {name} must end with a query, or with CREATE STREAM or TABLE {name} AS"
        ))),
    }
}
