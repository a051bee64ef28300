//! The readers of input files and of settings, for the fuzzer. Not a stable interface.

use std::io::Cursor;

use clap::Parser;

use crate::{
    input::{self, Options, Source},
    settings,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// Reads input as `produce` does with these flags, and hands over each record's value.
pub fn read_input(flags: &str, input: Vec<u8>, mut take: impl FnMut(Option<&[u8]>)) -> Result<(), String> {
    let options = Flags::parse_from(["produce"].into_iter().chain(flags.split_whitespace())).options;
    let read = || {
        let notes = &mut Vec::new();
        let mut reader = input::open(Source::from_reader(Cursor::new(input)), &options, notes)?;
        while let Some(record) = reader.next(notes)? {
            take(record.value);
        }
        Ok(())
    };
    read().map_err(|error: input::InputError| error.to_string())
}

/// Whether the text is a size, a duration, a peer or a time.
pub fn read_setting(text: &str) -> bool {
    settings::parse_size(text).is_ok()
        | settings::parse_duration(text).is_ok()
        | settings::parse_peer(text).is_ok()
        | input::parse_instant(text).is_ok()
}
