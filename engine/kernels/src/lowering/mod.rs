//! The state of one kernel during lowering.

pub(crate) mod function;
pub(crate) mod ops;
pub(crate) mod schedule;

use std::cell::RefCell;
use std::rc::Rc;

use thunkscope_hlo::{ArrayShape, ElementType, InstrId, Module, Op, Shape};

use crate::build::{Builder, KernelState};
use crate::hazards::AliasConstraints;
use crate::ir::{Buffer, LoopNest, Type};
use crate::lowering::ops::{OutputDestination, pack_write};
use crate::lowering::schedule::TensorWrite;
use crate::tensor::Tensor;
use crate::view::{
    StridedView, compute_dense_strides, get_memory_order, row_major_order, to_signed,
};
use crate::{
    Aliasing, Argument, Kernel, Overlap, Stage, Target, Unsupported, estimate_cost, hazards,
};

const SCRATCH_ALIGNMENT: u64 = 64;

pub(crate) struct Lowering<'m> {
    pub module: &'m Module,
    pub target: Target,
    pub aliasing: &'m Aliasing,
    pub constraints: &'m AliasConstraints,
    pub kernel_state: Rc<RefCell<KernelState>>,
    /// Whether a [`ScalarFunction`](crate::lowering::function::ScalarFunction) is being lowered, which cannot
    /// have stages.
    pub is_in_function: bool,
    index_type: Type,
    scratch_bytes: u64,
    /// Each entry is the stages that together make one pass over some results.
    passes: Vec<Vec<Stage>>,
}

/// Lowers instruction `id` of `module`.
///
/// The first attempt uses 32-bit indices and writes results directly to their arguments. If an
/// index overflows, or `aliasing` shows that a write would overwrite data that is still to be read,
/// lowering restarts with stricter constraints.
///
/// # Errors
/// If the instruction, or one that it calls, has no lowering. The message names it.
pub fn lower_kernel(
    module: &Module,
    id: InstrId,
    aliasing: &Aliasing,
    target: Target,
) -> Result<Kernel, Unsupported> {
    let instruction = &module[id];
    let operands = instruction
        .operands
        .iter()
        .flat_map(|&operand| module[operand].shape.arrays());
    let leaves = operands
        .map(|shape| (shape, false))
        .chain(instruction.shape.arrays().map(|shape| (shape, true)));
    let arguments: Vec<_> = leaves
        .map(|(shape, is_result)| Argument {
            bytes: shape.byte_size() as u64,
            is_result,
        })
        .collect();
    let (mut constraints, mut index_type) = (AliasConstraints::default(), Type::I32);
    loop {
        let mut lowering = Lowering {
            module,
            target,
            aliasing,
            constraints: &constraints,
            kernel_state: Rc::default(),
            is_in_function: false,
            index_type,
            scratch_bytes: 0,
            passes: Vec::new(),
        };
        lowering.lower_root(id)?;
        let Lowering {
            kernel_state,
            passes,
            scratch_bytes,
            ..
        } = lowering;
        let kernel_state = kernel_state.take();
        if let Some(reason) = kernel_state.first_error {
            return Err(Unsupported(reason));
        }
        if kernel_state.has_index_overflow {
            index_type = Type::I64;
            continue;
        }
        let clobbering = hazards::find_clobbering_results(&passes, aliasing);
        if clobbering.is_empty() {
            return Ok(Kernel {
                arguments,
                scratch_bytes,
                constants: kernel_state.constants,
                stages: passes.into_iter().flatten().collect(),
                cost: estimate_cost(module, id),
            });
        }
        if !constraints.tighten(clobbering) {
            return Err(Unsupported(format!(
                "the results of `{}` overlap each other",
                instruction.name
            )));
        }
    }
}

pub(crate) fn require_static(shape: &Shape) -> Result<(), Unsupported> {
    match shape.arrays().find(|array| array.dynamic_mask != 0) {
        Some(array) => Err(Unsupported(format!("{array} has a dynamic dimension"))),
        None => Ok(()),
    }
}

impl Lowering<'_> {
    fn lower_root(&mut self, id: InstrId) -> Result<(), Unsupported> {
        let module = self.module;
        let mut argument_indices = 0..;
        let mut argument = |shape| {
            StridedView::from_shape(
                Buffer::Argument(argument_indices.next().expect("the range is unbounded")),
                shape,
            )
        };
        let mut operands = Vec::new();
        for &operand in &module[id].operands {
            let operand = &module[operand];
            require_static(&operand.shape)?;
            let views: Vec<_> = operand.shape.arrays().map(&mut argument).collect();
            operands.push(match &operand.op {
                // A constant scalar lets a division become a shift, and a reduction skip its
                // initial value.
                Op::Constant(Some(literal)) if literal.element_count() == 1 => {
                    vec![self.lower_constant(literal)]
                }
                _ => views.into_iter().map(Tensor::from_view).collect(),
            });
        }
        let results: Vec<_> = module[id].shape.arrays().map(argument).collect();
        let is_direct = |view: &StridedView| !self.constraints.is_staged(view.buffer);
        let destinations = results
            .iter()
            .map(|view| (is_direct(view) && !view.is_packed).then(|| OutputDestination::new(view)));
        let tensors =
            self.lower_instruction(id, &operands, &destinations.collect::<Vec<_>>(), &[])?;

        let (mut direct_writes, mut copy_backs) = (Vec::new(), Vec::new());
        for (view, tensor) in results.iter().zip(&tensors) {
            if self.constraints.is_staged(view.buffer) {
                let staging_view =
                    self.allocate_dense(view.ty, &view.sizes, &view.get_memory_order());
                direct_writes.push(TensorWrite::new(&staging_view, tensor));
                copy_backs.push(TensorWrite::new(view, &Tensor::from_view(staging_view)));
            } else {
                direct_writes.push(TensorWrite::new(view, tensor));
            }
        }
        self.write_tensors(direct_writes);
        self.write_tensors(copy_backs);
        Ok(())
    }

    pub fn create_builder(&self) -> Builder {
        Builder::new(self.kernel_state.clone(), self.index_type)
    }

    /// Adds nests that write different elements of the same results.
    pub fn push_nests(&mut self, nests: impl IntoIterator<Item = LoopNest>) {
        self.passes
            .push(nests.into_iter().map(Stage::Loops).collect());
    }

    pub fn push_stage(&mut self, stage: Stage) {
        self.passes.push(vec![stage]);
    }

    /// Reserves `bytes` of scratch and returns their offset.
    pub fn reserve_scratch(&mut self, bytes: u64) -> u64 {
        let offset = self.scratch_bytes.next_multiple_of(SCRATCH_ALIGNMENT);
        self.scratch_bytes = offset.saturating_add(bytes).min(u64::MAX / 2);
        offset
    }

    pub fn allocate_strided(
        &mut self,
        ty: ElementType,
        sizes: &[i64],
        strides: Vec<i64>,
    ) -> StridedView {
        let mut view = StridedView {
            buffer: Buffer::Scratch,
            offset: 0,
            ty,
            sizes: sizes.to_vec(),
            strides,
            is_packed: false,
        };
        view.offset =
            (self.reserve_scratch(view.to_buffer_slice().bytes) / ty.bytes() as u64) as i64;
        view
    }

    /// Allocates a dense scratch array with its dimensions in `order`, major first.
    pub fn allocate_dense(
        &mut self,
        ty: ElementType,
        sizes: &[i64],
        order: &[usize],
    ) -> StridedView {
        self.allocate_strided(ty, sizes, compute_dense_strides(sizes, order))
    }

    /// Returns the view that an operation with its own loops writes a result to: `destination`, or
    /// new scratch.
    pub fn get_destination(
        &mut self,
        shape: &ArrayShape,
        destination: Option<&OutputDestination>,
    ) -> StridedView {
        match destination {
            Some(destination) => destination.view.clone(),
            None => {
                self.allocate_dense(shape.ty, &to_signed(&shape.dims), &get_memory_order(shape))
            }
        }
    }

    /// A copy in scratch with its dimensions in `order`.
    pub fn copy_to_scratch(&mut self, tensor: &Tensor, order: &[usize]) -> Tensor {
        let view = self.allocate_dense(tensor.ty, &tensor.sizes, order);
        self.write_tensor(&view, tensor);
        Tensor::from_view(view)
    }

    /// The same tensor, computed once if it is not yet in memory.
    pub fn materialize(&mut self, tensor: &Tensor) -> Tensor {
        match tensor.view {
            Some(_) => tensor.clone(),
            None => self.copy_to_scratch(tensor, &row_major_order(tensor.rank())),
        }
    }

    /// How the different buffers `a` and `b` overlap, if they do.
    pub fn get_overlap(&self, a: Buffer, b: Buffer) -> Option<Overlap> {
        match (a, b) {
            (Buffer::Argument(a), Buffer::Argument(b)) => self.aliasing.get_overlap(a, b),
            _ => None,
        }
    }

    /// Whether two views of one type and size have every element at the same address.
    pub fn is_same_memory(&self, a: &StridedView, b: &StridedView) -> bool {
        (a.buffer == b.buffer || self.get_overlap(a.buffer, b.buffer) == Some(Overlap::SameStart))
            && (a.offset, a.is_packed) == (b.offset, b.is_packed)
            && a.has_strides(&b.strides)
    }

    pub fn write_tensor(&mut self, view: &StridedView, tensor: &Tensor) {
        self.write_tensors(vec![TensorWrite::new(view, tensor)]);
    }

    /// Writes whole tensors, those of equal sizes in the same loops. Skips those already at their
    /// destination.
    pub fn write_tensors(&mut self, writes: Vec<TensorWrite>) {
        let mut groups: Vec<Vec<TensorWrite>> = Vec::new();
        for write in writes {
            if write
                .tensor
                .view
                .as_ref()
                .is_some_and(|view| self.is_same_memory(view, &write.view))
            {
                continue;
            }
            let write = if write.view.is_packed {
                pack_write(&write)
            } else {
                write
            };
            match groups
                .iter_mut()
                .find(|group| group[0].tensor.sizes == write.tensor.sizes)
            {
                Some(group) => group.push(write),
                None => groups.push(vec![write]),
            }
        }
        // Results that alias an operand come last, and among them a loop counter is the very last.
        groups.sort_by_cached_key(|group| {
            let is_aliased = group
                .iter()
                .any(|write| self.aliasing.is_aliased(write.view.buffer));
            (is_aliased, -group[0].tensor.element_count())
        });
        for group in groups {
            self.write_fused(&group);
        }
    }
}
