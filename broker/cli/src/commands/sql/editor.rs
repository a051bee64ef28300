//! The shell's terminal: drawing the statement, and keeping the history in a file.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use console::{Term, measure_text_width};

use super::buffer::{Buffer, Outcome};

const PROMPTS: [&str; 2] = ["sql> ", "...> "];
const MAX_HISTORY: usize = 1000;

pub(super) struct Editor {
    terminal: Term,
    buffer: Buffer,
    /// One JSON string a line. The shell works without it.
    history_file: Option<PathBuf>,
    /// How many rows the cursor is below the prompt.
    cursor_row: usize,
}

impl Editor {
    pub fn new() -> Self {
        let history_file = std::env::home_dir().map(|home| home.join(".logmill_history"));
        let stored =
            history_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
        let mut buffer = Buffer::default();
        let is_plain = |entry: &String| entry.chars().all(|char| char == '\n' || !char.is_control());
        buffer.history =
            stored.lines().filter_map(|line| serde_json::from_str(line).ok()).filter(is_plain).collect();
        Self { terminal: Term::stderr(), buffer, history_file, cursor_row: 0 }
    }

    /// The next whole statements, or `None` if the user leaves.
    pub fn read(&mut self) -> io::Result<Option<String>> {
        loop {
            self.draw()?;
            let outcome = self.buffer.press(&self.terminal.read_key_raw()?);
            if outcome == Outcome::Editing {
                continue;
            }
            self.buffer.cursor = self.buffer.text.len();
            self.draw()?;
            self.terminal.write_line("")?;
            self.cursor_row = 0;
            match (outcome, self.buffer.take()) {
                (Outcome::Leave, _) => return Ok(None),
                (Outcome::Entered, text) if !text.trim().is_empty() => {
                    drop(self.remember(&text));
                    return Ok(Some(text));
                }
                _ => {}
            }
        }
    }

    /// Breaks lines itself, so that it knows the row and column of each character.
    fn draw(&mut self) -> io::Result<()> {
        let width = usize::from(self.terminal.size().1).max(20) - 1;
        let up = |rows: usize| if rows > 0 { format!("\x1b[{rows}A") } else { String::new() };
        let mut screen = format!("{}\r\x1b[J{}", up(self.cursor_row), PROMPTS[0]);
        let (mut row, mut column, mut cursor) = (0, PROMPTS[0].len(), None);
        for (at, char) in self.buffer.text.char_indices() {
            let cells = if char == '\n' { 0 } else { measure_text_width(char.encode_utf8(&mut [0; 4])) };
            if column + cells > width {
                screen.push_str("\r\n");
                (row, column) = (row + 1, 0);
            }
            if at == self.buffer.cursor {
                cursor = Some((row, column));
            }
            if char == '\n' {
                screen.extend(["\r\n", PROMPTS[1]]);
                (row, column) = (row + 1, PROMPTS[1].len());
            } else {
                screen.push(char);
                column += cells;
            }
        }
        (self.cursor_row, column) = cursor.unwrap_or((row, column));
        self.terminal.write_str(&format!("{screen}{}\x1b[{}G", up(row - self.cursor_row), column + 1))
    }

    fn remember(&mut self, text: &str) -> io::Result<()> {
        let history = &mut self.buffer.history;
        history.retain(|earlier| earlier != text);
        history.push(text.to_owned());
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
        let Some(path) = &self.history_file else { return Ok(()) };
        let lines: String =
            history.iter().map(|entry| format!("{}\n", serde_json::Value::from(entry.as_str()))).collect();
        std::fs::OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(path)?
            .write_all(lines.as_bytes())
    }
}
