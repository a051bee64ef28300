//! `logmill sql`.

mod buffer;
mod editor;
mod results;

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use logmill_client::Client;
use logmill_sql::MAX_SCRIPT_BYTES;

use self::editor::Editor;
use self::results::Printer;
use crate::connection::Connection;
use crate::error::{Context, Failure, Result};
use crate::output::tell;

#[derive(Args, Debug)]
pub(crate) struct Sql {
    /// Statements, separated by ';' [default: a shell, or stdin if that is no terminal]
    #[arg(allow_hyphen_values = true, value_parser = parse_statements)]
    statements: Option<String>,
    /// Read the statements from a file
    #[arg(long, short, value_name = "FILE", conflicts_with = "statements")]
    file: Option<PathBuf>,
    /// Print one JSON object for each row, and nothing else
    #[arg(long)]
    json: bool,
}

/// A script may start with a `--` comment, but a misspelt flag is no script.
fn parse_statements(text: &str) -> std::result::Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') {
        Err("there is no such flag")
    } else {
        Ok(text.to_owned())
    }
}

impl Sql {
    pub async fn run(self, connection: &Connection) -> Result {
        let client = connection.client()?;
        let script = match (self.statements, self.file) {
            (Some(statements), _) => statements,
            (None, Some(file)) => read_script(&file)?,
            (None, None) if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() => {
                return shell(&client, self.json).await;
            }
            (None, None) => read_script(Path::new("-"))?,
        };
        execute(&client, script, self.json).await
    }
}

/// Reads a file, or stdin for `-`.
pub(super) fn read_script(path: &Path) -> Result<String> {
    let (mut bytes, most) = (Vec::new(), MAX_SCRIPT_BYTES as u64 + 1);
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(most).read_to_end(&mut bytes),
        _ => std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    if read.context(format_args!("cannot read {}", path.display()))? > MAX_SCRIPT_BYTES {
        return Err(Failure::new(format_args!(
            "the script is over {} MiB long; split it",
            MAX_SCRIPT_BYTES >> 20
        )));
    }
    let text = String::from_utf8(bytes).context(format_args!("{} is not UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

async fn execute(client: &Client, script: String, json: bool) -> Result {
    let (mut results, mut printer) = (client.sql(script).await?, Printer::new(json));
    while let Some(event) = results.next().await? {
        printer.show(event)?;
    }
    Ok(())
}

async fn shell(client: &Client, json: bool) -> Result {
    client.sql("").await?.rows().await?;
    tell(
        "End a statement with ';'. SHOW ALL; lists streams and tables. Ctrl-C stops a query, and Ctrl-D leaves.",
    );
    let mut editor = Editor::new();
    loop {
        let read = tokio::task::spawn_blocking(move || (editor.read(), editor));
        let script;
        (script, editor) = read.await.context("cannot read the terminal")?;
        let Some(script) = script.context("cannot read the terminal")? else { return Ok(()) };
        tokio::select! {
            ended = execute(client, script, json) => match ended {
                Err(Failure::Failed(message) | Failure::Usage(message)) => tell(format_args!("error: {message}")),
                ended => ended?,
            },
            _ = tokio::signal::ctrl_c() => tell(""),
        }
    }
}
