//! A partial aggregate that several neighbouring windows share, so that it crosses a repartition once.
//!
//! Its key has the span from the first window's start to the last one's end. It names its own windows, since a job that
//! has failed can be updated to other windows while parts are left.

use logmill_record::{Encoded, Serde, SerdeError};

use crate::Window;
use crate::codec::{self, Reader};
use crate::operators::combiner::Part;

#[derive(Clone, Copy, Debug)]
pub(super) enum Overlap {
    None,
    Hopping { size: i64, advance: i64 },
}

impl Overlap {
    #[inline]
    pub fn windows_within(self, span: Window) -> impl Iterator<Item = Window> {
        let (end, advance) = match self {
            Self::None => (span.end, None),
            Self::Hopping { size, advance } => (span.start.saturating_add(size), Some(advance)),
        };
        std::iter::successors(Some(Window { start: span.start, end }), move |window| {
            let next =
                Window { start: window.start.checked_add(advance?)?, end: window.end.checked_add(advance?)? };
            (next.end <= span.end).then_some(next)
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct SharedPart<A> {
    pub overlap: Overlap,
    pub part: Part<A>,
}

/// 0, or the windows' advance and then their size; then the part.
impl<A: Serde> Serde for SharedPart<A> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        match self.overlap {
            Overlap::None => out.push(0),
            Overlap::Hopping { size, advance } => {
                codec::put_varint(out, advance as u64);
                codec::put_varint(out, size as u64);
            }
        }
        self.part.encode(out)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let mut reader = Reader(bytes.unwrap_or_default());
        let overlap = match reader.number()? {
            0 => Overlap::None,
            advance => Overlap::Hopping { size: reader.number()?, advance },
        };
        Ok(Self { overlap, part: Part::decode(Some(reader.0))? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_names_its_own_windows() {
        let windows = |overlap| {
            let bytes =
                SharedPart { overlap, part: Part { aggregate: 7_i64, records: 2 } }.to_bytes().unwrap();
            let read = SharedPart::<i64>::decode(bytes.as_deref()).unwrap();
            assert_eq!((read.part.aggregate, read.part.records), (7, 2));
            let windows = read.overlap.windows_within(Window { start: 20, end: 80 });
            Vec::from_iter(windows.map(|window| (window.start, window.end)))
        };
        assert_eq!(windows(Overlap::None), [(20, 80)]);
        assert_eq!(windows(Overlap::Hopping { size: 40, advance: 10 }), [(20, 60), (30, 70), (40, 80)]);
    }
}
