//! If-conversion: runs both branches of a small conditional and selects their results, which is
//! faster than an occasionally mispredicted branch.

use std::collections::BTreeSet;

use thunkscope_backend::{Step, StepOp};
use thunkscope_kernels::Stage;
use thunkscope_kernels::ir::{Buffer, Expr, LoopNest, Statement};

use super::compiled_loop::LoopLowering;
use super::promotion::PromotedValues;
use crate::lir::Val;
use crate::loop_analysis;

/// The limit for both branches together: about the cost of a branch misprediction.
const MAX_STATEMENTS: usize = 40;

/// The builder does not treat offsets at or above this as fixed addresses.
const MAX_TRACKED_OFFSET: usize = 1 << 29;

/// Returns the offset and size of each access of `nest`, if it is straight-line unguarded scalar
/// code.
fn collect_scalar_accesses(nest: &LoopNest, args: &[usize]) -> Option<Vec<(usize, usize)>> {
    let is_unguarded_scalar = |statement: &Statement| match statement {
        Statement::Let(value) => !matches!(
            nest.get_definition(*value).expr,
            Expr::Load { guard: Some(_), .. }
        ),
        Statement::Store { guard, .. } => guard.is_none(),
        Statement::Loop(_) | Statement::SlowPath(_) => false,
    };
    if !nest.axes.is_empty() || !nest.prologue.iter().all(is_unguarded_scalar) {
        return None;
    }
    let accesses = loop_analysis::collect_accesses(nest)
        .into_iter()
        .map(|(address, _)| {
            let Buffer::Argument(argument_index) = address.buffer else {
                return None;
            };
            let size = address.element.bytes() as usize;
            address.terms.is_empty().then(|| {
                (
                    args[argument_index as usize] + address.offset as usize * size,
                    size,
                )
            })
        });
    accesses.collect()
}

impl LoopLowering<'_> {
    /// Whether `branches` are short and access only whole words at fixed addresses.
    pub(super) fn can_speculate(&self, branches: &[Vec<Step>]) -> bool {
        let (mut accessed, mut statement_count) = (BTreeSet::new(), 0);
        for step in branches.iter().flatten() {
            match &step.op {
                _ if step.has_span => return false,
                &StepOp::Copy { from, to, bytes } => {
                    accessed.extend([(from, bytes), (to, bytes)]);
                    statement_count += 2;
                }
                StepOp::Kernel { kernel, args } => {
                    let (source, prepared) = self.kernel_table.get_kernel(*kernel);
                    let ([Stage::Loops(nest)], [stage]) =
                        (&source.stages[..], &prepared.stages[..])
                    else {
                        return false;
                    };
                    let Some(accesses) = collect_scalar_accesses(nest, args)
                        .filter(|_| stage.get_inlined_tiling().is_some())
                    else {
                        return false;
                    };
                    accessed.extend(accesses);
                    statement_count += nest.prologue.len();
                }
                _ => return false,
            }
        }
        let are_disjoint = accessed
            .iter()
            .zip(accessed.iter().skip(1))
            .all(|(&(offset, size), &(next, _))| offset + size <= next);
        let are_words = accessed
            .iter()
            .all(|&(offset, size)| offset < MAX_TRACKED_OFFSET && matches!(size, 4 | 8));
        branches.len() == 2 && statement_count <= MAX_STATEMENTS && are_disjoint && are_words
    }

    /// Applies the stores of the first branch if `first` is true, otherwise those of the second.
    pub(super) fn speculate(&mut self, first: Val, branches: &[Vec<Step>]) {
        let branch_stores = [0, 1].map(|branch| {
            self.promoted.deferred_stores = Some(PromotedValues::default());
            self.lower_steps(&branches[branch]);
            self.promoted.deferred_stores.take().unwrap_or_default()
        });
        let mut memory_refs: Vec<_> = branch_stores
            .iter()
            .flat_map(PromotedValues::iter)
            .map(|promoted| promoted.memory_ref)
            .collect();
        memory_refs.sort_by_key(|memory_ref| memory_ref.pointer.offset);
        memory_refs.dedup_by_key(|memory_ref| memory_ref.pointer.offset);
        for memory_ref in memory_refs {
            let [on_true, on_false] = branch_stores.each_ref().map(|branch| {
                branch
                    .forward_load(&mut self.b, memory_ref, 1)
                    .unwrap_or_else(|| self.promoted.load(&mut self.b, memory_ref, 1))
            });
            let value = self.b.select(first, on_true, on_false);
            self.promoted.store(&mut self.b, memory_ref, value);
        }
    }
}
