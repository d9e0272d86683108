//! Generates random compiled loops that terminate and whose steps alias in every way.

use fastrand::Rng;
use thunkscope_backend::{IndexType, KernelId, Step, StepOp};
use thunkscope_kernels::Kernel;
use thunkscope_kernels::ir::{Binary, Compare, Element, Expr, Type, Value};
use thunkscope_model::{IndexVec, ThunkId};

use crate::random_nest::NestGenerator;

/// Random steps write only below this offset. The constants follow, then the loop counters.
pub const WRITABLE_BYTES: usize = 2048;
pub const CONSTANT_BYTES: usize = 16;
pub const ARENA_BYTES: usize = 4096;

/// Generates a compiled loop, and collects its kernels and counters.
pub struct LoopGenerator {
    pub rng: Rng,
    pub kernels: IndexVec<KernelId, Kernel>,
    thunk_count: u32,
    counter_count: u32,
    next_counter_offset: usize,
}

impl LoopGenerator {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            kernels: IndexVec::new(),
            thunk_count: 0,
            counter_count: 0,
            next_counter_offset: WRITABLE_BYTES + CONSTANT_BYTES,
        }
    }

    pub fn create_step(&mut self, has_span: bool, op: StepOp) -> Step {
        self.thunk_count += 1;
        Step {
            thunk: ThunkId::from_raw(self.thunk_count - 1),
            has_span,
            op,
        }
    }

    pub fn allocate_counters(&mut self, count: usize) -> u32 {
        self.counter_count += count as u32;
        self.counter_count - count as u32
    }

    /// Returns an offset, usually among the first few words so that steps alias.
    fn generate_offset(&mut self, bytes: usize, alignment: usize) -> usize {
        let max_offset = if self.rng.u32(..8) == 0 {
            WRITABLE_BYTES - bytes
        } else {
            48
        };
        self.rng.usize(..max_offset) / alignment * alignment
    }

    fn add_kernel(&mut self, kernel: Kernel, args: Vec<usize>) -> StepOp {
        self.kernels.push(kernel);
        StepOp::Kernel {
            kernel: self.kernels.last_idx(),
            args,
        }
    }

    /// Adds a kernel that loads the `I32` at `from`, applies `function` and stores the result at
    /// `to`.
    pub fn add_scalar_kernel(
        &mut self,
        from: usize,
        (to, element): (usize, Element),
        function: impl Fn(&mut NestGenerator<'_>, Value) -> Value,
    ) -> StepOp {
        let mut generator = NestGenerator::new(&mut self.rng, &[]);
        let address = generator.add_argument(Element::I32, &[], false);
        let value = generator.emit_expr(
            Type::I32,
            Expr::Load {
                address,
                guard: None,
            },
        );
        let (result, address) = (
            function(&mut generator, value),
            generator.add_argument(element, &[], true),
        );
        generator.store(address, result, None);
        let (kernel, _) = generator.finish(Vec::new(), false, 1);
        self.add_kernel(kernel, vec![from, to])
    }

    fn generate_kernel(&mut self) -> StepOp {
        loop {
            let extents = self
                .rng
                .choice([&[][..], &[], &[], &[2], &[8], &[11], &[3, 4], &[70]])
                .unwrap();
            let (size, nesting) = (self.rng.usize(..3), self.rng.u32(..3));
            let (kernel, elements) =
                NestGenerator::new(&mut self.rng, &[Type::I32, Type::I32, Type::I64])
                    .generate_kernel(extents, size, nesting);
            if kernel
                .arguments
                .iter()
                .map(|argument| argument.bytes)
                .sum::<u64>()
                > WRITABLE_BYTES as u64 / 3
            {
                continue;
            }
            let mut ranges = Vec::new();
            for (argument, element) in kernel.arguments.iter().zip(elements) {
                let bytes = argument.bytes as usize;
                let is_constant =
                    !argument.is_result && bytes <= CONSTANT_BYTES && self.rng.u32(..6) == 0;
                let start = if is_constant {
                    WRITABLE_BYTES
                } else {
                    self.generate_offset(bytes, element.bytes() as usize)
                };
                ranges.push((start..start + bytes, argument.is_result));
            }
            let is_disjoint = |(index, (a, writes)): (usize, &(std::ops::Range<usize>, bool))| {
                ranges[..index].iter().all(|(b, other_writes)| {
                    !(writes | other_writes) || a.end <= b.start || b.end <= a.start
                })
            };
            if ranges.iter().enumerate().all(is_disjoint) {
                return self.add_kernel(
                    kernel,
                    ranges.into_iter().map(|(range, _)| range.start).collect(),
                );
            }
        }
    }

    pub fn generate_steps(&mut self, has_span: bool, depth: u32) -> Vec<Step> {
        let mut steps = Vec::new();
        for _ in 0..self.rng.usize(..=1 + 2 * depth as usize) {
            let op = match self.rng.u32(..if depth == 0 { 4 } else { 9 }) {
                0 => {
                    let bytes = self
                        .rng
                        .choice([0, 1, 4, 4, 4, 8, 8, 23, 32, 100, 300])
                        .unwrap();
                    let alignment = self.rng.choice([1, 4, 4, 8]).unwrap();
                    StepOp::Copy {
                        from: self.generate_offset(bytes, alignment),
                        to: self.generate_offset(bytes, alignment),
                        bytes,
                    }
                }
                1 => {
                    let (from, to) = (self.generate_offset(4, 4), self.generate_offset(4, 4));
                    self.add_scalar_kernel(from, (to, Element::I32), |generator, value| {
                        generator.binary_imm(Binary::Add, value, 0x1234_5677)
                    })
                }
                2 | 3 => self.generate_kernel(),
                4 => {
                    let children_have_spans = has_span && self.rng.bool();
                    StepOp::Call {
                        steps: self.generate_steps(children_have_spans, depth - 1),
                    }
                }
                5 | 6 => self.generate_conditional(has_span, depth - 1, &mut steps),
                _ => self.generate_while(has_span, depth - 1, &mut steps),
            };
            steps.push(self.create_step(has_span, op));
        }
        steps
    }

    fn generate_conditional(
        &mut self,
        has_span: bool,
        depth: u32,
        preceding_steps: &mut Vec<Step>,
    ) -> StepOp {
        let (from, index, count) = (
            self.generate_offset(4, 4),
            self.generate_offset(4, 4),
            self.rng.choice([1, 2, 2, 2, 3, 6]).unwrap(),
        );
        let index_type = if count == 2 && self.rng.bool() {
            IndexType::Pred
        } else {
            IndexType::S32
        };
        let compute_index = match index_type {
            IndexType::Pred => {
                self.add_scalar_kernel(from, (index, Element::U8), |generator, value| {
                    generator.binary_imm(Binary::And, value, 1)
                })
            }
            IndexType::S32 => {
                self.add_scalar_kernel(from, (index, Element::I32), |generator, value| {
                    let low =
                        generator.binary_imm(Binary::And, value, if count > 2 { 7 } else { 3 });
                    generator.binary_imm(Binary::Sub, low, 1)
                })
            }
        };
        preceding_steps.push(self.create_step(has_span, compute_index));
        let depth = self.rng.u32(..=depth);
        let branches = (0..count)
            .map(|_| self.generate_steps(has_span, depth))
            .collect();
        StepOp::Conditional {
            index,
            index_type,
            branches,
            first_counter: self.allocate_counters(count + 1),
        }
    }

    fn generate_while(
        &mut self,
        has_span: bool,
        depth: u32,
        preceding_steps: &mut Vec<Step>,
    ) -> StepOp {
        let (counter, predicate, iteration_count) = (
            self.next_counter_offset,
            self.generate_offset(1, 1),
            self.rng.i64(..).rem_euclid(5),
        );
        self.next_counter_offset += 4;
        let reset = self.add_scalar_kernel(counter, (counter, Element::I32), |generator, _| {
            generator.constant(Type::I32, 0)
        });
        preceding_steps.push(self.create_step(has_span, reset));
        let test = self.add_scalar_kernel(counter, (predicate, Element::U8), |generator, value| {
            let [end, one, zero] =
                [iteration_count, 1, 0].map(|number| generator.constant(Type::I32, number));
            let should_continue =
                generator.emit_expr(Type::Bool, Expr::Compare(Compare::Lt, value, end));
            generator.emit_expr(Type::I32, Expr::Select(should_continue, one, zero))
        });
        let advance =
            self.add_scalar_kernel(counter, (counter, Element::I32), |generator, value| {
                generator.binary_imm(Binary::Add, value, 1)
            });
        let (condition, mut body) = (
            vec![self.create_step(has_span, test)],
            self.generate_steps(has_span, depth),
        );
        body.push(self.create_step(has_span, advance));
        let trip_count = self.rng.bool().then_some(iteration_count as u64);
        StepOp::While {
            predicate,
            trip_count,
            condition,
            body,
            first_counter: self.allocate_counters(2),
        }
    }
}

/// Returns `steps` with `delta` bytes added to every offset.
pub fn shift_offsets(steps: &[Step], delta: usize) -> Vec<Step> {
    let mut steps = steps.to_vec();
    for step in &mut steps {
        let (offsets, nested): (Vec<&mut usize>, Vec<&mut Vec<Step>>) = match &mut step.op {
            StepOp::Kernel { args, .. } => (args.iter_mut().collect(), vec![]),
            StepOp::Copy { from, to, .. } => (vec![from, to], vec![]),
            StepOp::Call { steps } => (vec![], vec![steps]),
            StepOp::Conditional {
                index, branches, ..
            } => (vec![index], branches.iter_mut().collect()),
            StepOp::While {
                predicate,
                condition,
                body,
                ..
            } => (vec![predicate], vec![condition, body]),
        };
        offsets.into_iter().for_each(|offset| *offset += delta);
        nested
            .into_iter()
            .for_each(|steps| *steps = shift_offsets(steps, delta));
    }
    steps
}
