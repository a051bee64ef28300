//! `logmill backup`.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use clap::Subcommand;
use futures_util::stream;
use indicatif::HumanBytes;
use logmill_broker::offline::{BackupCheck, BackupSummary};
use logmill_client::Client;
use serde_json::json;
use tokio::sync::mpsc;

use super::cluster::await_writable;
use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::output::{counted, list, print, tell, time};
use crate::progress;
use crate::signals::stop_request;

const PIECE_BYTES: u64 = 1 << 20;

#[derive(Subcommand, Debug)]
pub(crate) enum Backup {
    /// Copy topics, groups, users and jobs into one file, while the cluster runs
    Create {
        /// The file to write, which must not exist
        file: PathBuf,
    },
    /// Check that a backup is whole and undamaged. This needs no cluster
    Verify {
        /// The backup
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Put a backup into an empty cluster of any size
    Restore {
        /// The backup
        file: PathBuf,
        /// Replicas of every topic [default: as in the backup, or one on each node if there are fewer]
        #[arg(long, value_name = "N")]
        replicas: Option<u32>,
    },
}

impl Backup {
    pub async fn run(self, connection: &Connection) -> Result {
        match self {
            Self::Create { file } => create(&connection.client()?, &file).await,
            Self::Verify { file, json } => {
                let summary = verify(&mut open(&file)?, &file)?;
                print(match json {
                    true => summary_json(&summary),
                    false => format!("{} is whole: {}.", file.display(), describe(&summary)),
                })
            }
            Self::Restore { file, replicas } => restore(&connection.client()?, &file, replicas).await,
        }
    }
}

fn describe(summary: &BackupSummary) -> String {
    format!(
        "{} and {} as of {}, in {}",
        counted(summary.topics as u64, "topic"),
        counted(summary.jobs as u64, "job"),
        time(summary.created_at),
        HumanBytes(summary.bytes)
    )
}

fn summary_json(summary: &BackupSummary) -> String {
    json!({
        "created_at": summary.created_at, "release": summary.release, "bytes": summary.bytes,
        "topics": summary.topics, "partitions": summary.partitions, "jobs": summary.jobs,
    })
    .to_string()
}

/// The file gets its name only when it is whole and durable, and only its owner can ever read it.
async fn create(client: &Client, path: &Path) -> Result {
    let unwritable = format!("cannot write {}", path.display());
    if path.symlink_metadata().is_ok() {
        return Err(Failure::new(format_args!(
            "{} exists; choose another name, or remove it first",
            path.display()
        )));
    }
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut prefix = path.file_name().unwrap_or_default().to_owned();
    prefix.push(".");
    let mut partial =
        tempfile::Builder::new().prefix(&prefix).suffix(".partial").tempfile_in(dir).context(&unwritable)?;
    let copy = async {
        let (mut pieces, mut check) = (client.admin().create_backup().await?, BackupCheck::default());
        let (bar, unsound) = (progress::bytes(None), "the backup that arrived is of no use");
        while let Some(piece) = pieces.next().await.context("the backup was cut short")? {
            check.feed(&piece).context(unsound)?;
            partial.write_all(&piece).context(&unwritable)?;
            bar.inc(piece.len() as u64);
        }
        check.finish().context(unsound)
    };
    let summary = tokio::select! {
        summary = copy => summary?,
        () = stop_request()? => return Err(Failure::new("the backup was interrupted, and nothing is kept")),
    };
    partial.as_file().sync_all().context(&unwritable)?;
    partial.persist_noclobber(path).map_err(|error| error.error).context(&unwritable)?;
    File::open(dir).and_then(|dir| dir.sync_all()).context(&unwritable)?;
    print(format_args!("Wrote {}: {}.", path.display(), describe(&summary)))
}

fn open(path: &Path) -> Result<File> {
    File::open(path).context(format_args!("cannot read {}", path.display()))
}

fn next_piece(file: &mut File, path: &Path) -> Result<Option<Bytes>> {
    let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
    let count = file
        .take(PIECE_BYTES)
        .read_to_end(&mut piece)
        .context(format_args!("cannot read {}", path.display()))?;
    Ok((count > 0).then(|| piece.into()))
}

fn verify(file: &mut File, path: &Path) -> Result<BackupSummary> {
    let bar = progress::bytes(file.metadata().ok().map(|found| found.len())).with_message("verifying");
    let (mut check, refused) = (BackupCheck::default(), format!("{} cannot be restored", path.display()));
    while let Some(piece) = next_piece(file, path)? {
        check.feed(&piece).context(&refused)?;
        bar.inc(piece.len() as u64);
    }
    check.finish().context(&refused)
}

async fn restore(client: &Client, path: &Path, replicas: Option<u32>) -> Result {
    let mut file = open(path)?;
    let summary = verify(&mut file, path)?;
    file.rewind().context(format_args!("{} must be a file that can be read twice", path.display()))?;
    await_writable(client).await?;

    let (sender, mut pieces) = mpsc::channel(2);
    let (bar, own_path) = (progress::bytes(Some(summary.bytes)).with_message("restoring"), path.to_owned());
    let reading = tokio::task::spawn_blocking({
        let bar = bar.clone();
        move || -> Result {
            while let Some(piece) = next_piece(&mut file, &own_path)? {
                bar.inc(piece.len() as u64);
                if sender.blocking_send(piece).is_err() {
                    break;
                }
            }
            Ok(())
        }
    });
    let restored = client
        .admin()
        .restore_backup(stream::poll_fn(move |context| pieces.poll_recv(context)), replicas)
        .await;
    bar.finish_and_clear();
    if reading.is_finished() {
        reading.await.context("cannot read the backup")??;
    }
    let restored = restored.map_err(|error| match error.may_have_happened() {
        true => Failure::new(format_args!(
            "the restore was cut short: {error}; it is complete if `logmill topic list` shows any topic, and otherwise \
             run it again"
        )),
        false => Failure::new(format_args!("nothing was restored: {error}")),
    })?;
    if !restored.narrowed_topics.is_empty() {
        tell(format_args!(
            "note: for lack of nodes these topics have fewer replicas than before: {}; raise that with \
             `logmill topic alter --replicas`",
            list(&restored.narrowed_topics)
        ));
    }
    print(format_args!("Restored {}.", describe(&summary)))
}
