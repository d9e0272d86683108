//! Indices as sums of bounded terms, so that reshapes cancel and bounds checks fold away.

use std::ops;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Builder, Val};
use crate::build::math::integer::divide_non_negative;
use crate::ir::{Address, Buffer, Element, Type, Value};

/// Below this, an index and the sum of four fit an `I32`.
const I32_INDEX_LIMIT: i64 = 1 << 29;

/// `constant + Σ value × stride`, with the terms in the order of their values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Index {
    constant: i64,
    terms: SmallVec<Term, 2>,
}

/// `value` lies in `0..=max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Term {
    value: Value,
    stride: i64,
    max: i64,
}

/// A loop transformation that would make a value unnecessary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LoopHint {
    /// Partition the loop's range into two consecutive loops at this iteration.
    Partition(i64),
    /// Split the loop into two nested loops; the inner one has this extent.
    Split(i64),
}

/// The builder's side tables for the values that occur in indices.
#[derive(Default)]
pub(super) struct IndexInfo {
    /// The divisions, keyed by their remainder value.
    divisions: FxHashMap<Value, Division>,
    /// See [`Builder::create_placeholder`].
    placeholders: FxHashMap<Value, Index>,
    /// The value that would be removed, the loop's counter, and the transformation.
    pub hints: Vec<(Value, Value, LoopHint)>,
}

struct Division {
    dividend: Index,
    divisor: i64,
    quotient: Value,
}

impl Index {
    pub const ZERO: Self = Self {
        constant: 0,
        terms: SmallVec::new(),
    };

    /// A value that lies in `0..=max`.
    pub fn from_value(value: Val<'_>, max: i64) -> Self {
        value.builder.check_index_range((0, max));
        match value.as_int_constant() {
            Some(constant) => constant.into(),
            None => Self::from_term(value.convert(value.builder.index_type).id, max),
        }
    }

    fn from_term(value: Value, max: i64) -> Self {
        let stride = 1;
        let term = (max > 0).then_some(Term { value, stride, max });
        Self {
            constant: 0,
            terms: term.into_iter().collect(),
        }
    }

    /// Returns the minimum and maximum value of this index.
    pub fn compute_range(&self) -> (i64, i64) {
        let extents = self.terms.iter().map(|t| t.stride.saturating_mul(t.max));
        extents.fold((self.constant, self.constant), |(low, high), extent| {
            (
                low.saturating_add(extent.min(0)),
                high.saturating_add(extent.max(0)),
            )
        })
    }

    /// `Σ index × stride`.
    pub fn dot<'a>(indices: impl IntoIterator<Item = &'a Self>, strides: &[i64]) -> Self {
        let products = indices.into_iter().zip(strides);
        products.fold(Self::ZERO, |sum, (index, &stride)| {
            sum.add_scaled(index, stride)
        })
    }

    /// `self + other × factor`.
    pub fn add_scaled(mut self, other: &Self, factor: i64) -> Self {
        self.constant = self
            .constant
            .wrapping_add(other.constant.wrapping_mul(factor));
        for term in &other.terms {
            let stride = term.stride.wrapping_mul(factor);
            match self
                .terms
                .binary_search_by_key(&term.value, |existing| existing.value)
            {
                Ok(term_index) => {
                    self.terms[term_index].stride =
                        self.terms[term_index].stride.wrapping_add(stride)
                }
                Err(term_index) => self.terms.insert(term_index, Term { stride, ..*term }),
            }
        }
        self.terms.retain(|term| term.stride != 0);
        self
    }

    /// Returns `(unit_count, rest)` with `self = unit_count × unit + rest`, where the minimum of
    /// `rest` is in `0..unit`.
    fn split_by_unit(&self, unit: i64) -> (Self, Self) {
        let (mut unit_count, mut rest) = (Self::ZERO, Self::from(self.constant));
        for &term in &self.terms {
            match term.stride % unit {
                0 => unit_count.terms.push(Term {
                    stride: term.stride / unit,
                    ..term
                }),
                _ => rest.terms.push(term),
            }
        }
        unit_count.constant = rest.compute_range().0.div_euclid(unit);
        rest.constant = rest
            .constant
            .wrapping_sub(unit_count.constant.wrapping_mul(unit));
        (unit_count, rest)
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self {
            constant,
            ..Self::ZERO
        }
    }
}

impl ops::Add<i64> for Index {
    type Output = Self;

    fn add(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
    }
}

impl ops::Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, factor: i64) -> Index {
        Index::ZERO.add_scaled(self, factor)
    }
}

impl Builder {
    /// Whether `low..=high` fits the index type. If not, the kernel is marked to be lowered again.
    fn check_index_range(&self, (low, high): (i64, i64)) -> bool {
        let fits =
            self.index_type == Type::I64 || (-I32_INDEX_LIMIT < low && high < I32_INDEX_LIMIT);
        self.kernel_state.borrow_mut().has_index_overflow |= !fits;
        fits
    }

    /// Returns a placeholder that simplifies like an index in `0..=max`, but resolves to `actual`
    /// in an address.
    ///
    /// This merges two loops that only ever appear as `outer × n + inner`: `outer` is 0, and
    /// `inner` is a placeholder for the merged counter. Anything else that the trial build computed
    /// from `inner` was folded away, and is again because the placeholder has the same bound.
    pub fn create_placeholder(&self, actual: Index, max: i64) -> Index {
        let mut state = self.state.borrow_mut();
        let value = state.define_counter(self.index_type, max + 1, 0);
        state.index_info.placeholders.insert(value, actual);
        Index::from_term(value, max)
    }

    /// Rewrites `quotient × divisor + remainder` back into the dividend.
    fn recombine_divisions(&self, mut index: Index) -> Index {
        let state = self.state.borrow();
        let divisions = &state.index_info.divisions;
        while let Some((remainder, division)) = index.terms.iter().rev().find_map(|remainder| {
            let division = divisions.get(&remainder.value)?;
            let expected = (
                division.quotient,
                remainder.stride.wrapping_mul(division.divisor),
            );
            let mut terms = index.terms.iter();
            let is_paired = terms.any(|term| (term.value, term.stride) == expected);
            is_paired.then_some((*remainder, division))
        }) {
            let pair = [remainder.value, division.quotient];
            index.terms.retain(|term| !pair.contains(&term.value));
            index = index.add_scaled(&division.dividend, remainder.stride);
        }
        index
    }

    /// Returns `index` with each placeholder replaced by its actual index.
    fn resolve_placeholders(&self, index: &Index) -> Index {
        let mut index = self.recombine_divisions(index.clone());
        let state = self.state.borrow();
        for term in index.terms.clone() {
            if let Some(actual) = state.index_info.placeholders.get(&term.value) {
                index.terms.retain(|existing| existing.value != term.value);
                index = index.add_scaled(actual, term.stride);
            }
        }
        index
    }

    /// Whether the index lies in `0..size` at every point of the nest.
    pub fn is_always_in_bounds(&self, index: &Index, size: i64) -> bool {
        let (low, high) = self.resolve_placeholders(index).compute_range();
        low >= 0 && high < size
    }

    pub fn compute_address(&self, buffer: Buffer, element: Element, index: &Index) -> Address {
        let mut index = self.resolve_placeholders(index);
        let offset = std::mem::take(&mut index.constant);
        self.check_index_range(index.compute_range());
        Address {
            buffer,
            element,
            offset,
            terms: index.terms.iter().map(|t| (t.value, t.stride)).collect(),
        }
    }

    pub fn emit_index(&self, index: &Index) -> Val<'_> {
        let mut index = self.recombine_divisions(index.clone());
        self.check_index_range(index.compute_range());
        // Outer terms come first, so that their partial sums are hoisted out of the inner loops.
        let level = |term: &Term| self.state.borrow().levels[term.value.index()];
        index.terms.sort_by_key(level);
        let start = self.const_int(self.index_type, index.constant);
        index.terms.iter().fold(start, |sum, term| {
            let value = self.get_val(term.value);
            match term.stride {
                ..0 => sum - value * term.stride.wrapping_neg(),
                _ => sum + value * term.stride,
            }
        })
    }

    /// Emits the condition that `index` is in `0..size`.
    pub fn emit_bounds_check(&self, index: &Index, size: i64) -> Val<'_> {
        let (low, high) = index.compute_range();
        if low >= 0 && high < size {
            return self.const_bool(true);
        }
        if high < 0 || low >= size || size <= 0 {
            return self.const_bool(false);
        }
        let value = self.emit_index(index);
        let in_bounds = match (low >= 0, high < size) {
            (true, _) => value.lt(size),
            (_, true) => value.gt(-1),
            _ => value.lt_unsigned(size),
        };
        let extent = |term: &Term| term.stride.saturating_mul(term.max);
        if let Some(term) = (index.terms.iter()).max_by_key(|term| extent(term).unsigned_abs()) {
            // The sum of the other terms when it is nearest to each bound.
            let nearest = [low - extent(term).min(0), high - extent(term).max(0)];
            for (edge, rest) in [0, size].into_iter().zip(nearest) {
                // The first iteration on the other side of the bound.
                let boundary = match term.stride {
                    1.. => (edge - rest + term.stride - 1).div_euclid(term.stride),
                    _ => (rest - edge).div_euclid(-term.stride) + 1,
                };
                if (1..=term.max).contains(&boundary) {
                    self.add_hint(in_bounds, term.value, LoopHint::Partition(boundary));
                }
            }
        }
        in_bounds
    }

    fn add_hint(&self, removable: Val<'_>, counter: Value, hint: LoopHint) {
        let hints = &mut self.state.borrow_mut().index_info.hints;
        hints.push((removable.id, counter, hint));
    }

    /// The quotient, rounded down, and the remainder.
    pub fn div_rem(&self, index: &Index, divisor: i64) -> (Index, Index) {
        let (unit_count, rest) = self
            .recombine_divisions(index.clone())
            .split_by_unit(divisor);
        let high = rest.compute_range().1;
        if high < divisor || !self.check_index_range((0, high)) {
            return (unit_count, rest);
        }
        // Terms too small to carry into a unit that divides `divisor` are left out of the division.
        let units = rest
            .terms
            .iter()
            .map(|term| gcd(term.stride.abs(), divisor));
        for unit in units.filter(|&unit| unit > 1) {
            let (coarse, fine) = rest.split_by_unit(unit);
            if fine.compute_range().1 < unit {
                let (quotient, remainder) = self.div_rem(&coarse, divisor / unit);
                return (
                    unit_count.add_scaled(&quotient, 1),
                    fine.add_scaled(&remainder, unit),
                );
            }
        }
        let dividend = self.emit_index(&rest);
        let quotient = divide_non_negative(dividend, divisor, high);
        let remainder = match divisor.count_ones() {
            1 => dividend & (divisor - 1),
            _ => dividend - quotient * divisor,
        };
        for term in &rest.terms {
            let period = divisor / gcd(term.stride.abs(), divisor);
            if period <= term.max {
                self.add_hint(quotient, term.value, LoopHint::Split(period));
                self.add_hint(remainder, term.value, LoopHint::Split(period));
            } else if rest.terms.len() == 1 && term.stride == 1 {
                self.add_hint(
                    quotient,
                    term.value,
                    LoopHint::Partition(divisor - rest.constant),
                );
            }
        }
        let division = Division {
            dividend: rest,
            divisor,
            quotient: quotient.id,
        };
        let results = (
            unit_count.add_scaled(&Index::from_value(quotient, high / divisor), 1),
            Index::from_value(remainder, divisor - 1),
        );
        let divisions = &mut self.state.borrow_mut().index_info.divisions;
        divisions.insert(remainder.id, division);
        results
    }

    /// Returns the coordinates of `linear_index` in a row-major array of `sizes`.
    pub fn delinearize(&self, mut linear_index: Index, sizes: &[i64]) -> Vec<Index> {
        let mut coordinates = vec![Index::ZERO; sizes.len()];
        let Some(outermost) = sizes.iter().position(|&size| size > 1) else {
            return coordinates;
        };
        for dimension in (outermost + 1..sizes.len()).rev() {
            (linear_index, coordinates[dimension]) =
                self.div_rem(&linear_index, sizes[dimension].max(1));
        }
        coordinates[outermost] = linear_index;
        coordinates
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
