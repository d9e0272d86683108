//! Analyzes a trial body along each of its axes, to choose its final loops.

use super::{Builder, LoopHint, Val};
use crate::ir::{Address, Expr};

/// How an address advances along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessStep {
    /// A constant stride in elements, which may be 0.
    Stride(i64),
    Irregular,
}

/// A body's dependence on one axis.
#[derive(Clone, Debug, Default)]
pub(crate) struct AxisProfile {
    /// One for each access of the body, the stores first, in the same order for every axis.
    pub steps: Vec<AccessStep>,
    /// Whether the counter is used as an operand, rather than only in addresses.
    pub is_used_as_value: bool,
    /// Sorted, with the partitions first.
    pub hints: Vec<LoopHint>,
}

/// The size of a body.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BodySize {
    pub statement_count: i64,
    /// The number of statements that vary along some axis.
    pub variant_count: i64,
    pub store_count: usize,
    /// The number of loads whose guards vary along some axis.
    pub guarded_load_count: i64,
}

impl Builder {
    /// Measures the code that the stores and `results` depend on, and returns a profile for each
    /// axis.
    pub fn analyze_body(&self, results: &[Val<'_>]) -> (BodySize, Vec<AxisProfile>) {
        let state = self.state.borrow();
        let live = state.compute_liveness(results.iter().map(|result| result.id));
        let mut profiles = vec![AxisProfile::default(); state.axes.len()];
        // For each value, a bit mask of the axes along which it varies.
        let mut axis_masks = vec![0u128; state.values.len()];
        let find_axis = |value| state.axes.iter().position(|&(counter, _)| counter == value);
        for (axis, &(counter, _)) in state.axes.iter().enumerate() {
            axis_masks[counter.index()] = 1 << axis;
        }

        let store_count = state.stores.len();
        let mut body_size = BodySize {
            statement_count: store_count as i64,
            variant_count: store_count as i64,
            store_count,
            guarded_load_count: 0,
        };
        let mut addresses: Vec<&Address> = state.stores.iter().map(|store| &store.0).collect();
        let mut used_values: Vec<_> = results.iter().map(|result| result.id).collect();
        used_values.extend(state.stores.iter().map(|store| store.1));
        for (value_index, definition) in state.values.iter().enumerate() {
            if !live[value_index] {
                continue;
            }
            let operands = state.get_dependencies(value_index);
            axis_masks[value_index] |= operands
                .iter()
                .fold(0, |set, v| set | axis_masks[v.index()]);
            match &definition.expr {
                Expr::Load { address, guard } => {
                    addresses.push(address);
                    body_size.guarded_load_count +=
                        i64::from(guard.is_some_and(|v| axis_masks[v.index()] != 0));
                }
                _ => used_values.extend(operands),
            }
            if !matches!(definition.expr, Expr::Const(_) | Expr::Bound) {
                body_size.statement_count += 1;
                body_size.variant_count += i64::from(axis_masks[value_index] != 0);
            }
        }
        for axis in used_values.into_iter().filter_map(find_axis) {
            profiles[axis].is_used_as_value = true;
        }

        for (axis, profile) in profiles.iter_mut().enumerate() {
            let counter = state.axes[axis].0;
            let step = |address: &&Address| {
                let mut step = AccessStep::Stride(0);
                for &(value, stride) in &address.terms {
                    if value == counter {
                        step = AccessStep::Stride(stride);
                    } else if axis_masks[value.index()] >> axis & 1 == 1 {
                        return AccessStep::Irregular;
                    }
                }
                step
            };
            profile.steps = addresses.iter().map(step).collect();
            let hints = state.index_info.hints.iter();
            let hints = hints.filter(|hint| hint.1 == counter && live[hint.0.index()]);
            profile.hints = hints.map(|hint| hint.2).collect();
            profile.hints.sort_unstable();
            profile.hints.dedup();
        }
        (body_size, profiles)
    }
}
