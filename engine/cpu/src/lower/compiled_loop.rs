//! Lowers a compiled loop: its steps in order, with native loops and branches.

use std::collections::BTreeMap;
use std::mem::offset_of;

use thunkscope_backend::{Frame, IndexType, KernelId, Step, StepOp};
use thunkscope_kernels::ir::{Binary, Compare, Element, Type, Unary};
use thunkscope_kernels::{Kernel, Stage};
use thunkscope_model::{IndexSlice, ThunkId};
use thunkscope_recorder::{MAX_OVERRUN_RECORDS, OUT_OF_RANGE, SpanKind};

use super::nest::{BufferBinding, NestLowering};
use super::promotion::{ByteRange, PromotedScalars};
use super::spans::Instrumentation;
use crate::lir::{Builder, Function, Label, MemoryRef, Ty, Val};
use crate::stage::PreparedKernel;
use crate::{Target, stage};

/// Each nesting level may write two records between polls as it closes.
const LEVELS_PER_POLL: usize = MAX_OVERRUN_RECORDS / 4;

/// The kernels and constants that a compiled loop's steps refer to.
pub(crate) struct KernelTable<'a> {
    pub kernels: &'a IndexSlice<KernelId, [Kernel]>,
    /// For each kernel, an index into `prepared`.
    pub prepared_indices: &'a IndexSlice<KernelId, [u32]>,
    pub prepared: &'a [PreparedKernel],
    pub constants: BTreeMap<usize, &'a [u8]>,
}

impl<'a> KernelTable<'a> {
    pub(super) fn get_kernel(&self, id: KernelId) -> (&'a Kernel, &'a PreparedKernel) {
        (
            &self.kernels[id],
            &self.prepared[self.prepared_indices[id] as usize],
        )
    }
}

/// Lowers `steps` to a function `(frame) -> stopped`. The code points into `steps` and into the
/// prepared kernels of `kernel_table`.
pub(crate) fn lower_loop_function(
    target: Target,
    kernel_table: &KernelTable<'_>,
    steps: &[Step],
) -> Function {
    let (mut b, [frame]) = Builder::new(target);
    let base = b.load_word(frame, offset_of!(Frame<'_>, base));
    let scratch = b.load_word(frame, offset_of!(Frame<'_>, scratch));
    let instrumentation = Instrumentation::load(&mut b, frame);
    let promoted = PromotedScalars::new(
        vec![base, scratch, instrumentation.counters],
        &kernel_table.constants,
    );
    let mut lowering = LoopLowering {
        b,
        promoted,
        kernel_table,
        frame,
        base,
        scratch,
        instrumentation,
        depth: 0,
    };
    lowering.lower_steps(steps);
    let mut b = lowering.b;
    b.return_word(0);
    b.bind_label(instrumentation.stop_label);
    b.return_word(1);
    b.finish()
}

pub(super) struct LoopLowering<'a> {
    pub b: Builder,
    pub promoted: PromotedScalars<'a>,
    pub kernel_table: &'a KernelTable<'a>,
    pub frame: Val,
    pub base: Val,
    scratch: Val,
    pub instrumentation: Instrumentation,
    /// The nesting depth of the current step.
    depth: usize,
}

fn contains_loop(step: &Step) -> bool {
    matches!(step.op, StepOp::While { .. }) || step.op.children().any(contains_loop)
}

impl LoopLowering<'_> {
    pub(super) fn lower_steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.lower_step(step));
    }

    fn lower_step(&mut self, step: &Step) {
        if step.has_span {
            self.begin_span(step.thunk);
        }
        self.promoted.start_step(&self.b);
        self.depth += 1;
        let mut arg = self.b.const_i64(0);
        match &step.op {
            StepOp::Kernel { kernel, args } => self.lower_kernel(*kernel, args),
            &StepOp::Copy { from, to, bytes } => self.lower_copy(from, to, bytes),
            StepOp::Call { steps } => self.lower_steps(steps),
            StepOp::Conditional {
                index,
                index_type,
                branches,
                first_counter,
            } => {
                arg = self.lower_conditional(*index, *index_type, branches, *first_counter);
            }
            StepOp::While {
                predicate,
                trip_count,
                condition,
                body,
                first_counter,
            } => {
                arg = self.lower_while(
                    step,
                    (condition, *predicate),
                    *trip_count,
                    body,
                    *first_counter,
                );
            }
        }
        if step.has_span {
            if self.depth.is_multiple_of(LEVELS_PER_POLL) {
                self.emit_safepoint_poll(step.thunk, true);
            }
            self.end_span(
                step.thunk,
                !step.op.children().any(|child| child.has_span),
                arg,
            );
        }
        self.depth -= 1;
    }

    fn lower_kernel(&mut self, id: KernelId, args: &[usize]) {
        let (kernel, prepared) = self.kernel_table.get_kernel(id);
        let base = self.base;
        for (source, stage) in kernel.stages.iter().zip(&prepared.stages) {
            if let (Stage::Loops(nest), Some(tiling)) = (source, stage.get_inlined_tiling()) {
                let binding = BufferBinding {
                    kernel,
                    scratch: self.scratch,
                    constants_address: prepared.get_constants_address(),
                };
                let buffer_ranges =
                    binding.resolve_buffer_ranges(&mut self.b, nest, |_, argument_index| {
                        (base, args[argument_index])
                    });
                NestLowering::new(&mut self.b, &mut self.promoted, nest, tiling, buffer_ranges)
                    .lower_nest(None);
                continue;
            }
            let offsets = self.b.const_i64(args.as_ptr() as u64);
            if let Some(entry) = stage.get_direct_entry() {
                let entry = self.b.const_i64(entry as u64);
                let callee = self.b.load_word(entry, 0);
                self.b.call(callee, &[base, offsets, self.scratch]);
            } else {
                let [callee, stage] = [
                    stage::run_stage_from_loop as *const () as u64,
                    std::ptr::from_ref(stage) as u64,
                ]
                .map(|word| self.b.const_i64(word));
                self.b.call(callee, &[self.frame, stage, offsets]);
            }
            self.promoted.clear();
            self.promoted
                .invalidate(ByteRange::new(self.scratch, 0, kernel.scratch_bytes));
            for (argument, &offset) in kernel
                .arguments
                .iter()
                .zip(args)
                .filter(|(argument, _)| argument.is_result)
            {
                self.promoted
                    .invalidate(ByteRange::new(base, offset, argument.bytes));
            }
        }
    }

    fn load_scalar(&mut self, offset: usize, element: Element) -> Val {
        self.promoted.start_step(&self.b);
        let pointer = self.b.build_pointer(self.base, &[], offset as i64);
        self.promoted
            .load(&mut self.b, MemoryRef::scalar(pointer, element), 1)
    }

    fn load_predicate(&mut self, offset: usize) -> Val {
        let byte = self.load_scalar(offset, Element::U8);
        self.b.compare_imm(Compare::Ne, byte, 0)
    }

    /// Returns the `arg` of the conditional's record.
    fn lower_conditional(
        &mut self,
        index: usize,
        index_type: IndexType,
        branches: &[Vec<Step>],
        first_counter: u32,
    ) -> Val {
        let branch_count = branches.len() as u32;
        let index = match index_type {
            IndexType::S32 => self.load_scalar(index, Element::I32),
            IndexType::Pred => {
                let first = self.load_predicate(index);
                let [zero, one] = [0, 1].map(|branch_index| self.b.constant(Ty::I32, branch_index));
                self.b.select(first, zero, one)
            }
        };
        let in_range = self
            .b
            .compare_imm(Compare::LtUnsigned, index, branch_count.into());
        let out_of_range = self.b.not(in_range);
        let selected = self.b.unary(Unary::ZeroExtend, Type::I64, index);
        let last = self.b.const_i64(u64::from(branch_count - 1) | OUT_OF_RANGE);
        let arg = self.b.select(in_range, selected, last);

        if self.can_speculate(branches) {
            let first = self.b.compare_imm(Compare::Eq, index, 0);
            let second = self.b.not(first);
            for (counter, condition) in (first_counter..).zip([first, second, out_of_range]) {
                self.increment_counter(counter, Some(condition));
            }
            self.speculate(first, branches);
            return arg;
        }
        let labels: Vec<Label> = branches.iter().map(|_| self.b.create_label()).collect();
        self.emit_dispatch(index, &labels, 0);
        let (join, before) = (self.b.create_label(), self.promoted.available.clone());
        let mut arms = Vec::new();
        for ((branch, label), branch_index) in branches.iter().zip(labels).zip(0..) {
            self.b.open_arm();
            self.b.bind_label(label);
            self.promoted.available = before.clone();
            self.increment_counter(first_counter + branch_index, None);
            if branch_index == branch_count - 1 {
                self.increment_counter(first_counter + branch_count, Some(out_of_range));
            }
            self.lower_steps(branch);
            arms.push((
                self.b.close_arm(join),
                std::mem::take(&mut self.promoted.available),
            ));
        }
        self.b.bind_label(join);
        self.promoted.merge_arms(&mut self.b, join, &arms);
        arg
    }

    /// Emits a binary search over `labels`, the branches from index `first` on. Comparisons are
    /// unsigned, so a negative `index` selects the last branch.
    fn emit_dispatch(&mut self, index: Val, labels: &[Label], first: usize) {
        let (lower, upper) = labels.split_at(labels.len() / 2);
        if lower.is_empty() {
            self.b.jump(upper[0]);
            return;
        }
        let is_lower = self
            .b
            .compare_imm(Compare::LtUnsigned, index, (first + lower.len()) as i64);
        let upper_label = if let [only] = upper {
            *only
        } else {
            self.b.create_label()
        };
        self.b.branch(is_lower, false, upper_label);
        self.b.open_arm();
        self.emit_dispatch(index, lower, first);
        self.b.pop_scope_into_parent();
        if upper.len() > 1 {
            self.b.open_arm();
            self.b.bind_label(upper_label);
            self.emit_dispatch(index, upper, first + lower.len());
            self.b.pop_scope_into_parent();
        }
    }

    /// Returns the trip count.
    fn lower_while(
        &mut self,
        step: &Step,
        (condition, predicate): (&[Step], usize),
        trip_count: Option<u64>,
        body: &[Step],
        first_counter: u32,
    ) -> Val {
        self.increment_counter(first_counter, None);
        let zero = self.b.const_i64(0);
        if trip_count == Some(0) {
            return zero;
        }
        let is_traced = step.op.children().any(|child| child.has_span);
        let open_loop = self.b.open_loop(false);
        self.promoted.open_loop(
            open_loop,
            !is_traced && !step.op.children().any(contains_loop),
        );
        let trips = self.b.add_loop_param(open_loop, zero);
        let start = self.load_tick();
        let Some(trip_count) = trip_count else {
            self.lower_steps(condition);
            let (is_true, body_label, exit) = (
                self.load_predicate(predicate),
                self.b.create_label(),
                self.b.create_label(),
            );
            self.b.branch(is_true, true, body_label);
            let exit_edge = self.b.jump(exit);
            self.b.bind_label(body_label);
            let mut next = self.lower_iteration(
                step.thunk,
                is_traced.then_some([start, trips]),
                body,
                first_counter,
            );
            next.insert(0, self.b.binary_imm(Binary::Add, trips, 1));
            self.b.close_loop(open_loop, next);
            self.b.bind_label(exit);
            return self.b.add_label_param(exit, &[(exit_edge, trips)]);
        };
        let next = self.lower_iteration(
            step.thunk,
            is_traced.then_some([start, trips]),
            body,
            first_counter,
        );
        let end = self.b.const_i64(trip_count.min(i64::MAX as u64));
        self.b.close_counted_loop(open_loop, trips, 1, end, &next);
        end
    }

    /// Lowers the body and the loop latch. Returns the back-edge values of the loop's phis.
    fn lower_iteration(
        &mut self,
        thunk: ThunkId,
        span: Option<[Val; 2]>,
        body: &[Step],
        first_counter: u32,
    ) -> Vec<Val> {
        self.lower_steps(body);
        self.increment_counter(first_counter + 1, None);
        match span {
            Some([start, iteration_index]) => {
                let end = self.load_tick();
                self.emit_record(SpanKind::Iteration, thunk, [start, end, iteration_index]);
            }
            None => self.emit_safepoint_poll(thunk, false),
        }
        self.promoted.close_loop(&mut self.b)
    }
}
