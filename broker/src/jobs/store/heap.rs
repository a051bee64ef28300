//! Rows packed one after another into a few large allocations, in the order in which they were added.

/// A row's generation, key length and value length.
const HEADER_BYTES: usize = 12;
/// In place of a generation: the row has been discarded, and its room is wasted.
const DISCARDED: u32 = u32::MAX;
/// In place of a value's length.
const DELETED: u32 = u32::MAX;
/// Chunks start small, since most stores are.
const CHUNK_BYTES: std::ops::RangeInclusive<usize> = 512..=256 << 10;

/// One key, with its value or the fact that it was deleted.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub generation: u32,
}

impl<'a> Row<'a> {
    #[inline]
    fn read(bytes: &'a [u8]) -> Self {
        let (header, body) = bytes.split_at(HEADER_BYTES);
        let word = |index: usize| u32::from_ne_bytes(header.as_chunks().0[index]);
        let (key, rest) = body.split_at(word(1) as usize);
        Self { key, value: (word(2) != DELETED).then(|| &rest[..word(2) as usize]), generation: word(0) }
    }

    /// Keys and values come from record batches, which are far shorter than 4 GiB.
    #[inline]
    fn header(&self) -> [[u8; 4]; 3] {
        let value = self.value.map_or(DELETED, |value| value.len() as u32);
        [self.generation, self.key.len() as u32, value].map(u32::to_ne_bytes)
    }

    #[inline]
    fn size(&self) -> usize {
        HEADER_BYTES + self.key.len() + self.value.map_or(0, <[u8]>::len)
    }
}

/// Where a row is. Later rows have greater places.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    chunk: u32,
    offset: u32,
}

#[derive(Default)]
pub struct Heap {
    chunks: Vec<Vec<u8>>,
    allocated_bytes: usize,
    live_bytes: usize,
    wasted_bytes: usize,
}

impl Heap {
    #[inline]
    pub fn get(&self, place: Place) -> Row<'_> {
        Row::read(&self.chunks[place.chunk as usize][place.offset as usize..])
    }

    #[inline(always)]
    pub fn push(&mut self, row: Row<'_>) -> Place {
        let size = row.size();
        if self.chunks.last().is_none_or(|chunk| chunk.capacity() - chunk.len() < size) {
            self.grow(size);
        }
        let (place, last) = (self.end(), self.chunks.len() - 1);
        let chunk = &mut self.chunks[last];
        chunk.extend_from_slice(row.header().as_flattened());
        chunk.extend_from_slice(row.key);
        chunk.extend_from_slice(row.value.unwrap_or_default());
        self.live_bytes += size;
        place
    }

    #[cold]
    fn grow(&mut self, needed: usize) {
        // Beside a large row, the rest of the last chunk could be as much again.
        if let Some(last) = self.chunks.last_mut().filter(|last| last.len() < last.capacity() / 8 * 7) {
            self.allocated_bytes -= last.capacity();
            *last = last.clone();
            self.allocated_bytes += last.capacity();
        }
        let usual = (self.allocated_bytes / 4).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let chunk = Vec::with_capacity(usual.max(needed));
        self.allocated_bytes += chunk.capacity();
        self.chunks.push(chunk);
    }

    /// Puts a row in place of one with the same key, and says where it went.
    #[inline]
    pub fn replace(&mut self, place: Place, row: Row<'_>) -> Place {
        if self.get(place).size() != row.size() {
            self.discard(place);
            return self.push(row);
        }
        let bytes = &mut self.chunks[place.chunk as usize][place.offset as usize..][..row.size()];
        bytes[..HEADER_BYTES].copy_from_slice(row.header().as_flattened());
        bytes[HEADER_BYTES + row.key.len()..].copy_from_slice(row.value.unwrap_or_default());
        place
    }

    #[inline]
    pub fn discard(&mut self, place: Place) {
        let size = self.get(place).size();
        (self.live_bytes, self.wasted_bytes) = (self.live_bytes - size, self.wasted_bytes + size);
        let bytes = &mut self.chunks[place.chunk as usize][place.offset as usize..];
        bytes[..4].copy_from_slice(&DISCARDED.to_ne_bytes());
    }

    /// A place after every row so far, and not after any later one.
    #[inline]
    pub fn end(&self) -> Place {
        let chunk = self.chunks.len().saturating_sub(1) as u32;
        Place { chunk, offset: self.chunks.last().map_or(0, |chunk| chunk.len() as u32) }
    }

    /// The rows from a place on.
    pub fn rows_from(&self, from: Place) -> impl Iterator<Item = (Place, Row<'_>)> {
        self.chunks.iter().zip(0..).skip(from.chunk as usize).flat_map(move |(bytes, chunk)| {
            let offset = if chunk == from.chunk { from.offset } else { 0 };
            rows_in(bytes, offset).map(move |(offset, row)| (Place { chunk, offset }, row))
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = (Place, Row<'_>)> {
        self.rows_from(Place::default())
    }

    /// Visits every row, and frees the memory on the way.
    pub fn drain(self, mut visit: impl FnMut(Row<'_>)) {
        for chunk in self.chunks {
            rows_in(&chunk, 0).for_each(|(_, row)| visit(row));
        }
    }

    /// Whether discarded rows take so much room that copying the others is worth it.
    #[inline]
    pub fn is_wasteful(&self) -> bool {
        self.wasted_bytes > self.live_bytes / 2 + 32 * CHUNK_BYTES.start()
    }

    pub fn memory_bytes(&self) -> usize {
        self.allocated_bytes
    }
}

fn rows_in(chunk: &[u8], mut next: u32) -> impl Iterator<Item = (u32, Row<'_>)> {
    let all = std::iter::from_fn(move || {
        let row = Row::read(chunk.get(next as usize..).filter(|rest| !rest.is_empty())?);
        let offset = next;
        next += row.size() as u32;
        Some((offset, row))
    });
    all.filter(|(_, row)| row.generation != DISCARDED)
}
