//! Sums of doubles with no rounding on the way, so that the order of the terms makes no difference and a term
//! that is taken out leaves no trace.

/// Terms above this are kept apart, scaled down, so that adding never overflows.
const HUGE: f64 = 1e280;
const SCALE: f64 = (1_u128 << 100) as f64;

/// The sum, as doubles whose bits do not overlap, from the smallest up.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ExactSum {
    pub ordinary: Vec<f64>,
    pub huge: Vec<f64>,
}

impl ExactSum {
    pub fn add(&mut self, term: f64) {
        if term.abs() > HUGE { grow(&mut self.huge, term / SCALE) } else { grow(&mut self.ordinary, term) }
    }

    pub fn merge(&mut self, other: &Self) {
        other.ordinary.iter().for_each(|&part| grow(&mut self.ordinary, part));
        other.huge.iter().for_each(|&part| grow(&mut self.huge, part));
    }

    pub fn total(&self) -> f64 {
        nearest(&self.ordinary) + nearest(&self.huge) * SCALE
    }
}

/// The rounded sum, and what the rounding lost.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

fn grow(parts: &mut Vec<f64>, mut carry: f64) {
    parts.retain_mut(|part| {
        (carry, *part) = two_sum(carry, *part);
        *part != 0.0
    });
    if carry != 0.0 {
        parts.push(carry);
    }
}

fn nearest(parts: &[f64]) -> f64 {
    let mut rest = parts.iter().rev();
    let mut total = 0.0;
    while let Some(&part) = rest.next() {
        let lost;
        (total, lost) = two_sum(total, part);
        if lost != 0.0 {
            // If exactly half a unit was lost, the smaller parts break the tie.
            let pushed = rest.next().is_some_and(|next| next.signum() == lost.signum());
            let other = total + 2.0 * lost;
            return if pushed && other - total == 2.0 * lost { other } else { total };
        }
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[f64]) -> f64 {
        let mut sum = ExactSum::default();
        terms.iter().for_each(|&term| sum.add(term));
        sum.total()
    }

    #[test]
    fn a_term_that_is_taken_out_leaves_no_trace() {
        assert_eq!(sum(&[1e20, 0.1, -1e20]), 0.1);
        assert_eq!(sum(&[f64::MAX, f64::MAX, 0.5, -f64::MAX, -f64::MAX]), 0.5);
    }

    #[test]
    fn the_order_makes_no_difference_even_at_a_tie() {
        let terms = [1.0, f64::EPSILON / 2.0, 1e-40];
        for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [2, 0, 1]] {
            assert_eq!(sum(&order.map(|index| terms[index])), 1.0 + f64::EPSILON);
        }
    }
}
