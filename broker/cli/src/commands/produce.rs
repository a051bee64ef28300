//! `logmill produce`.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use indicatif::ProgressBar;
use logmill_client::Compression;

use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::feed::{Feed, Stop, bulk_producer};
use crate::input::{self, Format, InputError, Notes, Options, Source};
use crate::output::{Output, counted, print, tell};
use crate::progress;
use crate::shown::{Shown, append};
use crate::signals::stop_request;

#[derive(Args, Debug)]
pub(crate) struct Produce {
    /// The topic, which must exist
    topic: String,
    /// [default: stdin]
    file: Option<PathBuf>,
    /// Send every record to this partition [default: by key]
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "C", default_value = "none")]
    compression: Compression,
    /// Leave out the records before this line, to go on after a bad one
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    from_line: u64,
    /// Print the records as JSON, and send nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    options: Options,
}

impl Produce {
    pub async fn run(self, connection: &Connection) -> Result {
        self.options.check().map_err(Failure::usage)?;
        let file = self.file.as_deref().filter(|&file| file != "-");
        let name = file.map_or("stdin".to_owned(), |file| file.display().to_string());
        let source =
            file.map_or_else(Source::stdin, Source::open).context(format_args!("cannot read {name}"))?;
        if self.dry_run {
            return self.print_records(source, &name);
        }
        let producer = bulk_producer(&connection.client()?).compression(self.compression).build().await?;
        let topic = producer.raw_topic(&self.topic).await?;
        if let Some(partition) = self.partition.filter(|&partition| partition >= topic.partitions()) {
            let last = topic.partitions() - 1;
            return Err(Failure::new(format_args!(
                "topic {:?} has no partition {partition}; choose 0 to {last}",
                self.topic
            )));
        }
        let is_typed = file.is_none() && std::io::stdin().is_terminal();
        if is_typed {
            tell("Type one record a line, and end with Ctrl-D.");
        }
        let bar = if is_typed { ProgressBar::hidden() } else { progress::bytes(source.length()) };
        let lines = self.from_line..u64::MAX;
        let feed =
            Feed { source, name: name.clone(), options: self.options, lines, partition: self.partition };
        let result = feed.run(&topic, &bar, stop_request()?).await;
        bar.finish_and_clear();

        let acknowledged = producer.acknowledged();
        let sent =
            format!("{} {}", counted(acknowledged, "record"), if acknowledged == 1 { "was" } else { "were" });
        match result {
            Ok(()) => print(format_args!("Produced {} to {}.", counted(acknowledged, "record"), self.topic)),
            Err(Stop::Input(InputError::Line { line, cause })) if acknowledged > 0 => {
                Err(Failure::new(format_args!(
                    "{name}, line {line}: {cause}\n{sent} sent. Once that line is corrected, --from-line {line} goes on from it."
                )))
            }
            Err(Stop::Input(error)) => {
                Err(Failure::new(format_args!("{}\n{sent} sent.", locate(&name, &error))))
            }
            Err(stop) => Err(Failure::new(format_args!(
                "{stop}\n{sent} acknowledged from {name}. Some of the others may have been written too."
            ))),
        }
    }

    fn print_records(&self, source: Source, name: &str) -> Result {
        let failure = |error| Failure::new(locate(name, &error));
        let show =
            |notes: &mut Notes| notes.drain(..).for_each(|note| tell(format_args!("note: {name}: {note}")));
        let (mut notes, mut output, mut line) = (Notes::new(), Output::new(), Vec::new());
        let reader = input::open(source, &self.options, &mut notes);
        show(&mut notes);
        let mut reader = reader.map_err(failure)?;
        let value_format = if self.options.format == Format::Lines { Shown::String } else { Shown::Json };
        while let Some(record) = reader.next(&mut notes).map_err(failure)? {
            show(&mut notes);
            if record.line < self.from_line {
                continue;
            }
            line.clear();
            let timestamp = record.timestamp.map_or("null".to_owned(), |millis| millis.to_string());
            append(&mut line, format_args!("{{\"timestamp\":{timestamp},\"key\":"));
            Shown::String.write_json(record.key, &mut line).context(name)?;
            line.extend_from_slice(b",\"value\":");
            value_format.write_json(record.value, &mut line).context(name)?;
            line.push(b'}');
            output.data(&line)?;
        }
        output.flush()
    }
}

fn locate(name: &str, error: &InputError) -> String {
    let separator = if matches!(error, InputError::Line { .. }) { "," } else { ":" };
    format!("{name}{separator} {error}")
}
