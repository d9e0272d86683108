//! Write-after-read hazards: finds results that would overwrite an operand before it is read.
//!
//! Once a result's first element is written, an operand that aliases it may only be read by the
//! same pass, and only at the element that the same iteration is about to write.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{Address, Block, Buffer, Expr, LoopNest, Statement};
use crate::{Aliasing, Overlap, Stage};

/// Aliasing constraints found by earlier lowering attempts.
#[derive(Default)]
pub(crate) struct AliasConstraints {
    /// Whether an in-place update first computes its window and indices into scratch.
    pub should_stage_updates: bool,
    /// The results that are computed in scratch and copied at the end.
    staged_results: FxHashSet<Buffer>,
}

impl AliasConstraints {
    pub fn is_staged(&self, result: Buffer) -> bool {
        self.staged_results.contains(&result)
    }

    /// Adds the next cheapest constraint. Returns `false` if none is left.
    pub fn tighten(&mut self, clobbering: Vec<Buffer>) -> bool {
        if !std::mem::replace(&mut self.should_stage_updates, true) {
            return true;
        }
        let previous_count = self.staged_results.len();
        self.staged_results.extend(clobbering);
        self.staged_results.len() > previous_count
    }
}

/// A stage's accesses by buffer. An access with no address may touch any byte.
#[derive(Default)]
struct AccessSet<'a> {
    reads: FxHashMap<Buffer, Vec<Option<&'a Address>>>,
    writes: FxHashMap<Buffer, Vec<Option<&'a Address>>>,
    /// Whether all reads precede all writes, so that the stage may overwrite anything that it
    /// reads.
    reads_precede_writes: bool,
}

impl<'a> AccessSet<'a> {
    fn from_stage(stage: &'a Stage) -> Self {
        let mut accesses = Self::default();
        match stage {
            Stage::Loops(nest) => {
                accesses.reads_precede_writes = nest.axes.is_empty();
                for block in nest
                    .axes
                    .iter()
                    .map(|axis| &axis.body)
                    .chain([&nest.prologue])
                {
                    accesses.add_block(nest, block);
                }
            }
            Stage::Library(call) => {
                // A call only gets overlapping buffers where its plan allows them.
                accesses.reads_precede_writes = true;
                accesses
                    .reads
                    .extend(call.operands.iter().map(|slice| (slice.buffer, vec![None])));
                accesses
                    .writes
                    .extend(call.results.iter().map(|slice| (slice.buffer, vec![None])));
            }
            Stage::RngStateUpdate(_) => {}
            Stage::Exchange(exchange) => {
                accesses.reads.extend([(exchange.send.buffer, vec![None])])
            }
        }
        accesses
    }

    fn add_block(&mut self, nest: &'a LoopNest, block: &'a Block) {
        for statement in block {
            match statement {
                Statement::Let(value) => {
                    if let Expr::Load { address, .. } = &nest.get_definition(*value).expr {
                        self.reads
                            .entry(address.buffer)
                            .or_default()
                            .push(Some(address));
                        self.reads_precede_writes &= self.writes.is_empty();
                    }
                }
                Statement::Store { address, .. } => {
                    self.writes
                        .entry(address.buffer)
                        .or_default()
                        .push(Some(address));
                }
                Statement::Loop(inner) => {
                    self.add_block(nest, &inner.body);
                    self.reads_precede_writes &= self.writes.is_empty();
                }
                Statement::SlowPath(slow_path) => self.add_block(nest, &slow_path.body),
            }
        }
    }

    /// Whether each read of `operand` is of an element of `result` that the same iteration writes.
    fn reads_match_writes(&self, operand: Buffer, result: Buffer) -> bool {
        let key = |address: &'a Address| (address.element.bytes(), address.offset, &address.terms);
        let writes = self.writes.get(&result).into_iter().flatten();
        let written: FxHashSet<_> = writes.flatten().copied().map(key).collect();
        let mut reads = self.reads.get(&operand).into_iter().flatten();
        reads.all(|read| read.is_some_and(|read| written.contains(&key(read))))
    }
}

pub(crate) fn find_clobbering_results(passes: &[Vec<Stage>], aliasing: &Aliasing) -> Vec<Buffer> {
    if aliasing.is_empty() {
        return Vec::new();
    }
    let numbered = passes.iter().enumerate();
    let stages = numbered.flat_map(|(pass, stages)| {
        stages
            .iter()
            .map(move |stage| (pass, AccessSet::from_stage(stage)))
    });
    let stages: Vec<_> = stages.collect();
    let clobbering = aliasing.pairs().filter_map(|(operand, result, overlap)| {
        let (operand, result) = (Buffer::Argument(operand), Buffer::Argument(result));
        let first_writer = stages
            .iter()
            .position(|(_, stage)| stage.writes.contains_key(&result))?;
        let is_safe =
            stages
                .iter()
                .enumerate()
                .skip(first_writer)
                .all(|(stage_index, (pass, stage))| {
                    let is_same_pass_and_offset =
                        overlap == Overlap::SameStart && *pass == stages[first_writer].0;
                    !stage.reads.contains_key(&operand)
                        || (stage_index == first_writer && stage.reads_precede_writes)
                        || (is_same_pass_and_offset && stage.reads_match_writes(operand, result))
                });
        (!is_safe).then_some(result)
    });
    clobbering.collect()
}
