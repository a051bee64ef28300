//! `logmill cluster recover`.

use std::fmt::Write;

use clap::Args;
use logmill_client::Client;
use logmill_proto::v1::RecoverClusterResponse;
use serde_json::json;

use crate::error::{Failure, Result};
use crate::output::{Table, counted, list, print};
use crate::progress;

#[derive(Args, Debug)]
pub(crate) struct Recover {
    /// Nodes that are gone for good. All others must be up
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    lost: Vec<u32>,
    /// Carry out the plan that has this code. Without it nothing is changed
    #[arg(long, value_name = "CODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    confirm: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Recover {
    pub async fn run(self, client: &Client) -> Result {
        let (admin, spinner) = (client.admin(), progress::spinner("Asking the nodes"));
        let plan = match &self.confirm {
            Some(code) => admin.recover(&self.lost, code).await?,
            None => admin.plan_recovery(&self.lost).await?,
        };
        // The controller's last changes, and the partitions that they name, may have come to light only now.
        let rest = if plan.done { Some(admin.plan_recovery(&self.lost).await) } else { None };
        drop(spinner);
        print(if self.json { plan_json(&plan) } else { self.plan_text(&plan) })?;
        let again = self.command();
        match rest {
            None if plan.confirmation.is_empty() => Ok(()),
            None => Err(Failure::new(format_args!(
                "nothing was changed. If the lost disks cannot be brought back, accept these losses with `{again} --confirm {}`",
                plan.confirmation
            ))),
            Some(Ok(rest)) if rest.confirmation.is_empty() => Ok(()),
            Some(Ok(_)) => Err(Failure::new(format_args!(
                "more partitions have lost their majority; run `{again}` again"
            ))),
            Some(Err(error)) => Err(Failure::new(format_args!(
                "cannot tell whether that was all: {error}; run `{again}` again"
            ))),
        }
    }

    fn command(&self) -> String {
        let lost = if self.lost.is_empty() { String::new() } else { format!(" --lost {}", list(&self.lost)) };
        format!("logmill cluster recover{lost}")
    }

    fn plan_text(&self, plan: &RecoverClusterResponse) -> String {
        if plan.confirmation.is_empty() {
            return "Nothing has lost its majority. To take a dead node out, use `logmill cluster remove-node`.".to_owned();
        }
        let mut text =
            if plan.done { "Recovered.\n" } else { "This is what a recovery would do.\n" }.to_owned();
        let mut say = |line: std::fmt::Arguments<'_>| _ = writeln!(text, "{line}");
        if !self.lost.is_empty() {
            say(format_args!("- Nodes taken out, whose disks can never come back: {}.", list(&self.lost)));
        }
        if plan.controller {
            say(format_args!(
                "- The controller goes on from one copy. Its latest changes to topics, jobs, users and rights may be lost."
            ));
            say(format_args!(
                "- Any partition that had half or more of its replicas on lost disks may lose acknowledged records, even if it is not listed yet."
            ));
        }
        if plan.forgets_transactions {
            say(format_args!(
                "- Open transactions, and those whose commit was only just acknowledged, may be aborted in whole or in part. Transactional producers must restart."
            ));
        }
        for job in &plan.broken_jobs {
            say(format_args!("- Job {} fails until it is reset: {}.", job.name, job.reason));
        }
        if !plan.partitions.is_empty() {
            let count = counted(plan.partitions.len() as u64, "partition");
            say(format_args!(
                "- Acknowledged records may be lost in {count}, and their offsets are then used again.\n"
            ));
            let mut table = Table::new(&["TOPIC", "PARTITION", "GOES ON FROM", "MAY LOSE"]);
            for found in &plan.partitions {
                let (source, loss) = match found.source_node {
                    Some(node) => (format!("node {node}"), format!("offsets from {} on", found.end_offset)),
                    None => ("no copy".to_owned(), "EVERYTHING".to_owned()),
                };
                table.row(&[&found.topic, &found.partition, &source, &loss]);
            }
            say(format_args!("{table}"));
        }
        text.trim_end().to_owned()
    }
}

fn plan_json(plan: &RecoverClusterResponse) -> String {
    let partitions = plan.partitions.iter().map(|found| {
        json!({
            "topic": found.topic, "partition": found.partition, "source_node": found.source_node,
            "end_offset": found.end_offset,
        })
    });
    let jobs = plan.broken_jobs.iter().map(|job| json!({ "name": job.name, "reason": job.reason }));
    json!({
        "confirmation": Some(&plan.confirmation).filter(|code| !code.is_empty()), "done": plan.done,
        "controller": plan.controller, "forgets_transactions": plan.forgets_transactions,
        "partitions": partitions.collect::<Vec<_>>(), "broken_jobs": jobs.collect::<Vec<_>>(),
    })
    .to_string()
}
