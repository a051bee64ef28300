//! The text that is being edited in the shell, and what each key does to it.

use console::Key;

#[derive(Default)]
pub(super) struct Buffer {
    pub text: String,
    /// In bytes.
    pub cursor: usize,
    /// Earlier statements, oldest first.
    pub history: Vec<String>,
    /// How far back in the history the text is from, and what was being typed before that.
    recalled: usize,
    draft: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Editing,
    Entered,
    Abandoned,
    Leave,
}

impl Buffer {
    pub fn take(&mut self) -> String {
        (self.cursor, self.recalled) = (0, 0);
        std::mem::take(&mut self.text)
    }

    pub fn press(&mut self, key: &Key) -> Outcome {
        let (before, after) = self.text.split_at(self.cursor);
        let left = self.cursor - before.chars().next_back().map_or(0, char::len_utf8);
        let right = self.cursor + after.chars().next().map_or(0, char::len_utf8);
        let (start, end) = (self.line_start(self.cursor), self.line_end(self.cursor));
        let word = before.trim_end().trim_end_matches(|char: char| !char.is_whitespace()).len();
        match key {
            Key::Enter if ["quit", "exit", "\\q"].contains(&self.text.trim().trim_end_matches(';')) => {
                return Outcome::Leave;
            }
            Key::Enter if logmill_sql::is_complete(&self.text) => return Outcome::Entered,
            Key::CtrlC => return Outcome::Abandoned,
            Key::Char('\u{4}') if self.text.is_empty() => return Outcome::Leave,
            Key::Enter => self.replace(self.cursor..self.cursor, "\n"),
            Key::Tab => self.replace(self.cursor..self.cursor, "  "),
            Key::Backspace => self.replace(left..self.cursor, ""),
            Key::Del | Key::Char('\u{4}') => self.replace(self.cursor..right, ""),
            Key::Char('\u{b}') => self.replace(self.cursor..end, ""),
            Key::Char('\u{15}') => self.replace(start..self.cursor, ""),
            Key::Char('\u{17}') => self.replace(word..self.cursor, ""),
            Key::ArrowLeft => self.cursor = left,
            Key::ArrowRight => self.cursor = right,
            Key::Home => self.cursor = start,
            Key::End => self.cursor = end,
            Key::ArrowUp if start > 0 => self.move_to_line(self.line_start(start - 1)),
            Key::ArrowDown if end < self.text.len() => self.move_to_line(end + 1),
            Key::ArrowUp if self.recalled < self.history.len() => self.recall(self.recalled + 1),
            Key::ArrowDown if self.recalled > 0 => self.recall(self.recalled - 1),
            Key::Char(char) if !char.is_control() => {
                self.replace(self.cursor..self.cursor, char.encode_utf8(&mut [0; 4]))
            }
            _ => {}
        }
        Outcome::Editing
    }

    fn replace(&mut self, range: std::ops::Range<usize>, with: &str) {
        self.cursor = range.start + with.len();
        self.text.replace_range(range, with);
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find('\n').map_or(self.text.len(), |length| at + length)
    }

    fn move_to_line(&mut self, start: usize) {
        let column = self.text[self.line_start(self.cursor)..self.cursor].chars().count();
        let line = &self.text[start..self.line_end(start)];
        self.cursor = start + line.char_indices().nth(column).map_or(line.len(), |(at, _)| at);
    }

    fn recall(&mut self, back: usize) {
        if self.recalled == 0 {
            self.draft = std::mem::take(&mut self.text);
        }
        self.text.clone_from(self.history.get(self.history.len() - back).unwrap_or(&self.draft));
        (self.recalled, self.cursor) = (back, self.text.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn type_in(buffer: &mut Buffer, text: &str) -> Outcome {
        let keys = text.chars().map(|char| match char {
            '\n' => Key::Enter,
            '↑' => Key::ArrowUp,
            '↓' => Key::ArrowDown,
            '⌫' => Key::Backspace,
            '⇥' => Key::End,
            char => Key::Char(char),
        });
        keys.fold(Outcome::Editing, |_, key| buffer.press(&key))
    }

    #[test]
    fn a_statement_runs_at_its_semicolon_and_earlier_lines_can_be_edited() {
        let mut buffer = Buffer::default();
        assert_eq!(type_in(&mut buffer, "SELECT 'é;\n"), Outcome::Editing);
        assert_eq!(type_in(&mut buffer, "' FROM t↑⇥⌫⌫x↓⇥;\n"), Outcome::Entered);
        assert_eq!(buffer.take(), "SELECT 'x\n' FROM t;");
    }

    #[test]
    fn history_comes_back_whole_and_the_draft_is_kept() {
        let mut buffer = Buffer { history: vec!["one;".into(), "two\nlines;".into()], ..Buffer::default() };
        type_in(&mut buffer, "draft↑");
        assert_eq!(buffer.text, "two\nlines;");
        type_in(&mut buffer, "↑↑↑");
        assert_eq!(buffer.text, "one;");
        type_in(&mut buffer, "↓↓");
        assert_eq!(buffer.text, "draft");
    }
}
