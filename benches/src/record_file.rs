//! Records in a file, which is how both systems get the same input and hand back their output.
//!
//! A record is its partition (`i32`), timestamp (`i64`), key and value. The last two are a length (`i32`,
//! or -1 for null) and the bytes. Numbers are big-endian.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub partition: u32,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

pub struct Writer(BufWriter<File>);

impl Writer {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(BUFFER_BYTES, File::create(path)?)))
    }

    pub fn write(
        &mut self,
        partition: u32,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> io::Result<()> {
        self.0.write_all(&partition.to_be_bytes())?;
        self.0.write_all(&timestamp.to_be_bytes())?;
        [key, value].into_iter().try_for_each(|field| {
            self.0.write_all(&field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes())?;
            self.0.write_all(field.unwrap_or_default())
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn read(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Record>> + use<>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    Ok(std::iter::from_fn(move || next_record(&mut file).transpose()))
}

fn next_record(file: &mut impl BufRead) -> io::Result<Option<Record>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let (partition, timestamp) = (u32::from_be_bytes(array(file)?), i64::from_be_bytes(array(file)?));
    Ok(Some(Record { partition, timestamp, key: field(file)?, value: field(file)? }))
}

fn array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}

fn field(file: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let Ok(length) = usize::try_from(i32::from_be_bytes(array(file)?)) else { return Ok(None) };
    let mut bytes = vec![0; length];
    file.read_exact(&mut bytes).map(|()| Some(bytes))
}
