//! The reader of input files, for the fuzzer. Not a stable interface.

use std::io::Cursor;

use clap::Parser;

use crate::input::{self, Options, Source};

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
