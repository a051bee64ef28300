//! `logmill job`.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use logmill_client::{Client, ErrorPolicy, JobSpec, JobStart, ResetState};

use super::{job_new, job_report, parse_pair};
use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::input::parse_instant;
use crate::output::{counted, list, print};
use crate::progress;

#[derive(Subcommand, Debug)]
pub(crate) enum Job {
    /// Start a job. It creates its output topics, and survives restarts
    Submit {
        /// A name for the job
        name: String,
        #[command(flatten)]
        code: Code,
        /// Start at the first record of this time or later [default: at the beginning]
        #[arg(long, value_name = "T", value_parser = parse_instant, conflicts_with = "from_end")]
        from_time: Option<i64>,
        /// Start after the records that are there now
        #[arg(long)]
        from_end: bool,
    },
    /// Wait until the present input is processed and its output delivered
    Wait {
        /// The job
        name: String,
    },
    /// List jobs
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a job's plan, and each task's node, lag, clock and state
    Describe {
        /// The job
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a job new code or parameters, and keep its state
    Update {
        /// The job
        name: String,
        #[command(flatten)]
        code: Code,
        /// Say which stores would be kept, new and dropped, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Move a job to another place in its input
    #[command(group = ArgGroup::new("to").required(true), group = ArgGroup::new("state").required(true))]
    Reset {
        /// The job
        name: String,
        /// To the first record of this time or later
        #[arg(long, value_name = "T", value_parser = parse_instant, group = "to")]
        to_time: Option<i64>,
        /// To the oldest record
        #[arg(long, group = "to")]
        to_beginning: bool,
        /// To after the newest record
        #[arg(long, group = "to")]
        to_end: bool,
        /// Keep the stores, so that records which are read again count again
        #[arg(long, group = "state")]
        keep_state: bool,
        /// Empty the stores
        #[arg(long, group = "state")]
        clear_state: bool,
    },
    /// Stop a job's tasks. Its tables can still be read
    Pause {
        /// The job
        name: String,
    },
    /// Start a paused or failed job from its last commit
    Resume {
        /// The job
        name: String,
        /// Go past the record that failed it
        #[arg(long)]
        skip: bool,
    },
    /// Delete a job with its state. Its input and output topics stay
    Delete {
        /// The job
        name: String,
    },
    /// Write a crate with a job, its test, and builds for native and WebAssembly
    New {
        /// A new or empty directory, whose name becomes the crate's
        dir: PathBuf,
        /// The checkout of Logmill to depend on [default: the one that this command was built from]
        #[arg(long, value_name = "DIR")]
        source: Option<PathBuf>,
    },
}

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("kind").required(true))]
pub(crate) struct Code {
    /// A topology that is compiled into the nodes, such as wordcount, sum-by-key or copy
    #[arg(long, value_name = "TOPOLOGY", group = "kind")]
    native: Option<String>,
    /// A WebAssembly module, such as `job new` sets up
    #[arg(long, value_name = "FILE", group = "kind")]
    wasm: Option<PathBuf>,
    /// SQL CREATE statements, ending with `CREATE STREAM|TABLE NAME AS` or with a bare query
    #[arg(long, value_name = "FILE", group = "kind", conflicts_with = "param")]
    sql: Option<PathBuf>,
    /// A parameter for the topology, such as input=TOPIC
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    param: Vec<(String, String)>,
    /// What to do with a bad record [default: fail; an update keeps the policy]
    #[arg(long, value_enum, value_name = "POLICY")]
    on_error: Option<OnError>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OnError {
    /// Stop the job, naming the record
    Fail,
    /// Count the record and leave it out
    Skip,
    /// Send it to the topic JOB-dead-letters
    DeadLetter,
}

impl Code {
    fn spec(self) -> Result<JobSpec> {
        let spec = match (self.wasm, self.sql) {
            (Some(path), _) => JobSpec::wasm(read_code(&path)?),
            (_, Some(path)) => JobSpec::sql(super::sql::read_script(&path)?),
            _ => JobSpec::native(self.native.unwrap_or_default()),
        };
        let policy = match self.on_error {
            None => ErrorPolicy::Unspecified,
            Some(OnError::Fail) => ErrorPolicy::Fail,
            Some(OnError::Skip) => ErrorPolicy::Skip,
            Some(OnError::DeadLetter) => ErrorPolicy::DeadLetter,
        };
        Ok(self.param.into_iter().fold(spec, |spec, (key, value)| spec.param(key, value)).on_error(policy))
    }
}

pub(super) fn read_code(path: &std::path::Path) -> Result<Vec<u8>> {
    const MOST_BYTES: u64 = 32 << 20;
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    if read.context(format_args!("cannot read {}", path.display()))? as u64 > MOST_BYTES {
        return Err(Failure::new(format_args!(
            "{} is far too large for a job; build it with --release",
            path.display()
        )));
    }
    Ok(bytes)
}

impl Job {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.client()?;
        let jobs = client.jobs();
        let place = |time: Option<i64>, end| {
            time.map_or(if end { JobStart::End } else { JobStart::Beginning }, JobStart::Time)
        };
        match self {
            Self::Submit { name, code, from_time, from_end } => {
                let job = jobs.submit_from(&name, code.spec()?, place(from_time, from_end)).await?;
                print(format_args!("Submitted job {name}.\n{}", job_report::connections(&job)))
            }
            Self::New { dir, source } => job_new::run(&dir, source.as_deref()),
            Self::Wait { name } => match connection.explicit_timeout() {
                None => wait(&client, &name).await,
                Some(limit) => wait_at_most(&client, &name, limit).await,
            },
            Self::List { json } => job_report::print_list(&jobs.list().await?, json),
            Self::Describe { name, json } => {
                job_report::print_description(&jobs.describe(&name).await?, json)
            }
            Self::Update { name, code, dry_run } => {
                let (heading, stores) = if dry_run {
                    (
                        format!("Job {name} can be updated; nothing was changed."),
                        jobs.check_update(&name, code.spec()?).await?,
                    )
                } else {
                    (format!("Updated job {name}."), jobs.update(&name, code.spec()?).await?)
                };
                let [kept, new, dropped] =
                    [stores.kept_stores, stores.new_stores, stores.dropped_stores].map(list);
                print(format_args!(
                    "{heading}\nStores kept:     {kept}\nStores new:      {new}\nStores dropped:  {dropped}"
                ))
            }
            Self::Reset { name, to_time, to_end, clear_state, .. } => {
                let (state, fate) =
                    if clear_state { (ResetState::Clear, "cleared") } else { (ResetState::Keep, "kept") };
                let job = jobs.reset(&name, place(to_time, to_end), state).await?;
                print(format_args!(
                    "Reset job {name}, and {fate} its state. It is {}.",
                    job_report::state(&job)
                ))
            }
            Self::Pause { name } => {
                jobs.pause(&name).await?;
                print(format_args!("Paused job {name}."))
            }
            Self::Resume { name, skip } => {
                if skip { jobs.resume_skipping(&name).await } else { jobs.resume(&name).await }?;
                print(format_args!("Resumed job {name}."))
            }
            Self::Delete { name } => {
                jobs.delete(&name).await?;
                print(format_args!("Deleted job {name}."))
            }
        }
    }
}

async fn wait_at_most(client: &Client, name: &str, limit: Duration) -> Result {
    let deadline = tokio::time::Instant::now() + limit;
    // A cluster that cannot be reached must not be reported as a slow job.
    client.jobs().list().await?;
    tokio::time::timeout_at(deadline, wait(client, name)).await.map_err(|_| {
        Failure::new(format_args!(
            "job {name:?} has not caught up after {limit:?}; `logmill job describe {name}` shows its lag"
        ))
    })?
}

/// Waits for as long as it takes, and shows the job's lag on a terminal.
pub(crate) async fn wait(client: &Client, name: &str) -> Result {
    let (jobs, spinner) = (client.jobs(), progress::spinner(format!("Waiting for job {name}")));
    let show_lag = async {
        while !spinner.is_hidden() {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if let Ok(description) = jobs.describe(name).await {
                spinner.set_message(format!(
                    "Waiting for job {name}: {} to go",
                    counted(job_report::lag(&description), "record")
                ));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        done = jobs.wait(name) => Ok(done?),
        never = show_lag => never,
    }
}
