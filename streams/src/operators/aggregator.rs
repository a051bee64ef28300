//! The functions that make up an aggregate.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use logmill_record::{Encoded, Format, Serde, SerdeError};

use crate::engine::Done;
use crate::{BoxError, Value};

type Outcome = Result<(), BoxError>;
type Fold<K, V, A> = dyn Fn(&mut Option<A>, &K, &V) -> Outcome + Send + Sync;
type Change<K, V, A> = dyn Fn(&mut A, &K, &V) -> Outcome + Send + Sync;
type Merge<A> = dyn Fn(&mut A, A) -> Outcome + Send + Sync;
type Test<A> = dyn Fn(&A) -> bool + Send + Sync;

/// How records of type `V` with key `K` are folded into an aggregate `A`.
///
/// A function that fails should do so before it changes the aggregate: what it has changed can stay.
///
/// ```
/// use logmill_streams::{Aggregator, JobBuilder};
///
/// let job = JobBuilder::new();
/// let letters = Aggregator::new(|| 0, |total, _, line: &String| *total += line.len() as i64)
///     .merge(|total, other| *total += other);
/// job.stream::<(), String>("lines").group_all().aggregate_with("letters", letters);
/// ```
pub struct Aggregator<K, V, A> {
    fold: Arc<Fold<K, V, A>>,
    merge: Option<Arc<Merge<A>>>,
    subtract: Option<Arc<Change<K, V, A>>>,
    delete_if: Option<Arc<Test<A>>>,
    /// Whether parts can be merged in any order, so that senders may combine records.
    combines: bool,
    pub(crate) label: &'static str,
    /// How many bytes at the end of an aggregate are hidden from queries.
    pub(crate) hidden_suffix: usize,
}

impl<K: 'static, V: 'static, A: 'static> Aggregator<K, V, A> {
    /// Starts each group with `start()`, and has `add` change it for each record.
    pub fn new(
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &K, &V) + Send + Sync + 'static,
    ) -> Self {
        Self::try_new(start, move |aggregate, key, value| {
            add(aggregate, key, value);
            Outcome::Ok(())
        })
    }

    /// Like [`new`](Self::new). On an error the job's error policy applies.
    pub fn try_new<E: Into<BoxError>>(
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &K, &V) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self::folding("aggregate", move |slot, key, value| {
            if let Some(aggregate) = slot {
                return add(aggregate, key, value).map_err(Into::into);
            }
            let mut aggregate = start();
            add(&mut aggregate, key, value).map_err(Into::into)?;
            *slot = Some(aggregate);
            Ok(())
        })
    }

    /// Says how to add one aggregate to another. Sessions need this. Elsewhere it lets records be combined
    /// before a repartition, so the result must not depend on how records are split between the two.
    #[must_use]
    pub fn merge(self, merge: impl Fn(&mut A, A) + Send + Sync + 'static) -> Self {
        self.try_merge(move |aggregate, other| {
            merge(aggregate, other);
            Outcome::Ok(())
        })
    }

    /// Like [`merge`](Self::merge). On an error the job's error policy applies.
    #[must_use]
    pub fn try_merge<E: Into<BoxError>>(
        self,
        merge: impl Fn(&mut A, A) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let merge = move |aggregate: &mut A, other| merge(aggregate, other).map_err(Into::into);
        Self { merge: Some(Arc::new(merge)), combines: true, ..self }
    }

    /// Says how to take a value back out. Aggregating a [`Table`](crate::Table) needs this.
    #[must_use]
    pub fn subtract(self, subtract: impl Fn(&mut A, &K, &V) + Send + Sync + 'static) -> Self {
        self.try_subtract(move |aggregate, key, value| {
            subtract(aggregate, key, value);
            Outcome::Ok(())
        })
    }

    /// Like [`subtract`](Self::subtract). On an error the job's error policy applies.
    #[must_use]
    pub fn try_subtract<E: Into<BoxError>>(
        self,
        subtract: impl Fn(&mut A, &K, &V) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        let subtract =
            move |aggregate: &mut A, key: &K, value: &V| subtract(aggregate, key, value).map_err(Into::into);
        Self { subtract: Some(Arc::new(subtract)), ..self }
    }

    /// Deletes a group's row whenever `is_empty` is true after a record. The next record starts afresh.
    ///
    /// Records are then not combined before a repartition.
    #[must_use]
    pub fn delete_if(self, is_empty: impl Fn(&A) -> bool + Send + Sync + 'static) -> Self {
        Self { delete_if: Some(Arc::new(is_empty)), ..self }
    }

    fn folding(
        label: &'static str,
        fold: impl Fn(&mut Option<A>, &K, &V) -> Outcome + Send + Sync + 'static,
    ) -> Self {
        Self {
            fold: Arc::new(fold),
            merge: None,
            subtract: None,
            delete_if: None,
            combines: false,
            label,
            hidden_suffix: 0,
        }
    }

    /// An aggregate in which each record is a part of its own.
    fn of_parts(
        label: &'static str,
        part: impl Fn(&V) -> A + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) -> Outcome + Copy + Send + Sync + 'static,
    ) -> Self {
        let fold = move |slot: &mut Option<A>, _: &K, value: &V| match slot {
            Some(aggregate) => merge(aggregate, part(value)),
            None => {
                *slot = Some(part(value));
                Ok(())
            }
        };
        Self::folding(label, fold).try_merge(merge)
    }

    pub(crate) fn extreme(
        label: &'static str,
        best: Ordering,
        select: impl Fn(&V) -> A + Send + Sync + 'static,
    ) -> Self
    where
        A: PartialOrd,
    {
        Self::of_parts(label, select, move |current, other| {
            let is_nan = A::partial_cmp(current, current).is_none();
            if is_nan || other.partial_cmp(current) == Some(best) {
                *current = other;
            }
            Ok(())
        })
    }
}

impl<K, V, A> Aggregator<K, V, A> {
    pub(crate) fn can_merge(&self) -> bool {
        self.merge.is_some()
    }

    pub(crate) fn can_subtract(&self) -> bool {
        self.subtract.is_some()
    }

    pub(crate) fn deletes(&self) -> bool {
        self.delete_if.is_some()
    }

    pub(crate) fn can_combine(&self) -> bool {
        self.combines && self.delete_if.is_none()
    }

    #[inline]
    pub(crate) fn add(&self, slot: &mut Option<A>, key: &K, value: &V) -> Done {
        (self.fold)(slot, key, value)?;
        self.prune(slot);
        Ok(())
    }

    /// Takes a value out of a group that has a row, without deleting the row.
    pub(crate) fn take_out(&self, slot: &mut Option<A>, key: &K, value: &V) -> Done {
        let both = self.subtract.as_ref().zip(slot.as_mut());
        Ok(both.map_or(Ok(()), |(subtract, aggregate)| subtract(aggregate, key, value))?)
    }

    #[inline]
    pub(crate) fn prune(&self, slot: &mut Option<A>) {
        if let Some(is_empty) = &self.delete_if {
            slot.take_if(|aggregate| is_empty(aggregate));
        }
    }

    #[inline]
    pub(crate) fn absorb(&self, slot: &mut Option<A>, part: A) -> Done {
        match (&self.merge, slot) {
            (Some(merge), Some(aggregate)) => merge(aggregate, part)?,
            (_, slot) => *slot = Some(part),
        }
        Ok(())
    }
}

impl<K: 'static, V: Clone + 'static> Aggregator<K, V, V> {
    pub(crate) fn reduce(reduce: impl Fn(&V, &V) -> V + Send + Sync + 'static) -> Self {
        let for_merge = Arc::new(reduce);
        let reduce = for_merge.clone();
        let folding = Self::folding("reduce", move |slot, _, value| {
            *slot = Some(slot.as_ref().map_or_else(|| value.clone(), |so_far| reduce(so_far, value)));
            Ok(())
        });
        // It merges sessions, but need not be associative, so it is not used to combine.
        Self { combines: false, ..folding.merge(move |so_far, other| *so_far = for_merge(so_far, &other)) }
    }
}

impl<K: 'static, V: 'static, N: Number> Aggregator<K, V, N> {
    pub(crate) fn sum(label: &'static str, number: impl Fn(&V) -> N + Send + Sync + 'static) -> Self {
        Self::of_parts(label, number, |total, other| {
            *total = total.plus(other).ok_or(OVERFLOW)?;
            Ok(())
        })
    }
}

impl<K: 'static, V: 'static> Aggregator<K, V, Average> {
    pub(crate) fn average(number: impl Fn(&V) -> f64 + Send + Sync + 'static) -> Self {
        let part = move |value: &V| Average { sum: number(value), count: 1 };
        let average = Self::of_parts("avg", part, |total, other| {
            *total = Average { sum: total.sum + other.sum, count: total.count + other.count };
            Ok(())
        });
        Self { hidden_suffix: Average::HIDDEN_BYTES, ..average }
    }
}

impl<K, V, A> Clone for Aggregator<K, V, A> {
    fn clone(&self) -> Self {
        let (fold, merge) = (self.fold.clone(), self.merge.clone());
        Self { fold, merge, subtract: self.subtract.clone(), delete_if: self.delete_if.clone(), ..*self }
    }
}

impl<K, V, A> fmt::Debug for Aggregator<K, V, A> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Aggregator").finish_non_exhaustive()
    }
}

pub(crate) const OVERFLOW: &str = "the sum overflows";

/// Something that can be summed.
pub trait Number: Value + Copy {
    /// What a sum starts from.
    const ZERO: Self;

    /// The sum, or `None` if it overflows.
    fn plus(self, other: Self) -> Option<Self>;

    /// The difference, or `None` if it overflows.
    fn minus(self, other: Self) -> Option<Self>;
}

macro_rules! integer {
    ($type:ty) => {
        impl Number for $type {
            const ZERO: Self = 0;

            #[inline]
            fn plus(self, other: Self) -> Option<Self> {
                self.checked_add(other)
            }

            #[inline]
            fn minus(self, other: Self) -> Option<Self> {
                self.checked_sub(other)
            }
        }
    };
}

integer!(i32);
integer!(i64);

impl Number for f64 {
    const ZERO: Self = 0.0;

    #[inline]
    fn plus(self, other: Self) -> Option<Self> {
        Some(self + other)
    }

    #[inline]
    fn minus(self, other: Self) -> Option<Self> {
        Some(self - other)
    }
}

/// The state of a mean. It is encoded as the mean, which is all that queries show, then the sum and count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Average {
    sum: f64,
    count: i64,
}

impl Average {
    const HIDDEN_BYTES: usize = 16;

    pub fn mean(&self) -> f64 {
        self.sum / self.count as f64
    }
}

impl Serde for Average {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        self.mean().encode(out)?;
        self.sum.encode(out)?;
        self.count.encode(out)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        let part = |range| bytes.and_then(|bytes: &[u8]| bytes.get(range));
        Ok(Self { sum: f64::decode(part(8..16))?, count: i64::decode(part(16..24))? })
    }

    fn format() -> Format {
        Format::F64
    }
}
