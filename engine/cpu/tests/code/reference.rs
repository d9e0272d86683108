//! Interprets a compiled loop, and computes the expected records and counters.

use thunkscope_backend::{IndexType, KernelId, Step, StepOp};
use thunkscope_kernels::Kernel;
use thunkscope_model::{IndexSlice, ThunkId};
use thunkscope_recorder::{OUT_OF_RANGE, SpanKind};

use crate::arena::Arena;

/// The spans and counters of a run. A span is its kind, thunk and `arg`, and its start and end as
/// the number of preceding clock reads.
#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    pub spans: Vec<(SpanKind, ThunkId, u64, [usize; 2])>,
    pub counters: Vec<u64>,
}

pub struct ReferenceInterpreter<'a> {
    pub kernels: &'a IndexSlice<KernelId, [Kernel]>,
    pub arena: Arena,
    pub trace: Trace,
    pub clock_reads: usize,
}

impl ReferenceInterpreter<'_> {
    pub fn run_steps(&mut self, steps: &[Step]) {
        for step in steps {
            let start = self.clock_reads;
            let (arg, children) = self.run_op(step);
            if step.has_span {
                self.clock_reads += usize::from(
                    !children
                        .iter()
                        .any(|steps| steps.iter().any(|step| step.has_span)),
                );
                self.trace.spans.push((
                    SpanKind::Thunk,
                    step.thunk,
                    arg,
                    [start, self.clock_reads],
                ));
            }
        }
    }

    /// Returns the record's `arg` and the steps that might have run.
    fn run_op<'s>(&mut self, step: &'s Step) -> (u64, Vec<&'s [Step]>) {
        match &step.op {
            StepOp::Kernel { kernel, args } => {
                self.arena.interpret_kernel(&self.kernels[*kernel], args)
            }
            &StepOp::Copy { from, to, bytes } => self
                .arena
                .as_bytes_mut()
                .copy_within(from..from + bytes, to),
            StepOp::Call { steps } => {
                self.run_steps(steps);
                return (0, vec![steps]);
            }
            StepOp::Conditional {
                index,
                index_type,
                branches,
                first_counter: counters,
            } => {
                let bytes = &self.arena.as_bytes_mut()[*index..];
                let index = match index_type {
                    IndexType::Pred => usize::from(bytes[0] == 0),
                    IndexType::S32 => bytemuck::pod_read_unaligned::<u32>(&bytes[..4]) as usize,
                };
                let (taken, out_of_range) = (
                    index.min(branches.len() - 1),
                    u64::from(index >= branches.len()),
                );
                self.trace.counters[*counters as usize + taken] += 1;
                self.trace.counters[*counters as usize + branches.len()] += out_of_range;
                self.run_steps(&branches[taken]);
                return (
                    taken as u64 | (out_of_range * OUT_OF_RANGE),
                    branches.iter().map(Vec::as_slice).collect(),
                );
            }
            StepOp::While {
                predicate,
                trip_count,
                condition,
                body,
                first_counter: counters,
            } => {
                self.trace.counters[*counters as usize] += 1;
                for trips in 0.. {
                    let start = self.clock_reads;
                    self.run_steps(if trip_count.is_some() { &[] } else { condition });
                    if trip_count.map_or(self.arena.as_bytes_mut()[*predicate] == 0, |count| {
                        trips == count
                    }) {
                        return (
                            trips,
                            if *trip_count == Some(0) {
                                vec![]
                            } else {
                                vec![body]
                            },
                        );
                    }
                    self.run_steps(body);
                    self.trace.counters[*counters as usize + 1] += 1;
                    if step.has_span {
                        self.trace.spans.push((
                            SpanKind::Iteration,
                            step.thunk,
                            trips,
                            [start, self.clock_reads],
                        ));
                    }
                }
            }
        }
        (0, Vec::new())
    }
}
