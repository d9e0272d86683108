//! Lowers a called computation, instruction by instruction.

use std::ops::Range;

use thunkscope_hlo::{BinaryOp, ComputationId, InstrId, Instruction, Module, Op, Shape};

use crate::Unsupported;
use crate::lowering::Lowering;
use crate::lowering::ops::LoweringResult;
use crate::lowering::ops::bitcast::view_bitcast;
use crate::tensor::Tensor;
use crate::view::{StridedView, invert_permutation, to_signed};

/// A longer chain of formulas is broken by a copy, so that reading it cannot exhaust the stack.
const MAX_DEPTH: usize = 256;
/// A value that is read at more indices than this is computed once, as each read repeats its code.
const MAX_READS: usize = 32;

/// The view of a result that a value will be stored to, so that it can be computed there directly.
#[derive(Clone)]
pub(crate) struct OutputDestination {
    pub view: StridedView,
    /// Whether an update will then overwrite it, so that nothing else may read it there.
    is_overwritten: bool,
}

impl OutputDestination {
    pub fn new(view: &StridedView) -> Self {
        Self {
            view: view.clone(),
            is_overwritten: false,
        }
    }
}

/// The array leaves of one element of a tuple.
pub(super) fn get_leaf_range(tuple: &Shape, index: usize) -> Range<usize> {
    let count = |shape: &Shape| shape.arrays().count();
    let start = tuple.elements()[..index].iter().map(count).sum();
    start..start + count(&tuple.elements()[index])
}

/// How an instruction is used by later instructions.
#[derive(Clone, Default)]
struct UseInfo {
    use_count: usize,
    /// An id for each distinct index at which it is read for one element of the result.
    read_ids: Vec<usize>,
    /// Whether there were more than `MAX_READS` reads, so that it is computed once.
    should_materialize: bool,
    /// Indexed by leaf; trailing entries may be missing.
    destinations: Vec<Option<OutputDestination>>,
}

/// Returns the destinations of the leaves of an instruction's operands, as (operand, leaf,
/// destination).
fn propagate_destinations(
    module: &Module,
    id: InstrId,
    destination: &[Option<OutputDestination>],
) -> Vec<(usize, usize, OutputDestination)> {
    let instruction = &module[id];
    let destination = destination
        .iter()
        .enumerate()
        .filter_map(|(leaf, destination)| Some((leaf, destination.clone()?)));
    let operand = || module.get_operand(id, 0);
    let mut tuple_leaves = instruction
        .operands
        .iter()
        .enumerate()
        .flat_map(|(operand_index, &operand)| {
            (0..module[operand].shape.arrays().count()).map(move |leaf| (operand_index, leaf))
        })
        .enumerate();
    let propagated = destination.filter_map(|(leaf, mut destination)| {
        match &instruction.op {
            Op::Tuple => {
                let (_, (operand_index, leaf)) =
                    tuple_leaves.find(|&(position, _)| position == leaf)?;
                return Some((operand_index, leaf, destination));
            }
            Op::GetTupleElement(index) => {
                return Some((
                    0,
                    get_leaf_range(&operand().shape, *index).start + leaf,
                    destination,
                ));
            }
            Op::DynamicUpdateSlice | Op::Scatter(_) => {
                destination.is_overwritten = true;
                return Some((leaf, 0, destination));
            }
            Op::Copy => {}
            Op::Transpose { dimensions } => {
                destination.view = destination.view.transposed(&invert_permutation(dimensions))
            }
            Op::Reshape => {
                destination.view = destination
                    .view
                    .reshaped(&to_signed(&operand().array().dims))?
            }
            Op::Bitcast => {
                destination.view =
                    view_bitcast(&destination.view, instruction.array(), operand().array())?
            }
            _ => return None,
        }
        Some((0, leaf, destination))
    });
    propagated.collect()
}

fn analyze_uses(
    module: &Module,
    computation: ComputationId,
    destinations: &[Option<OutputDestination>],
) -> Vec<UseInfo> {
    let computation = &module[computation];
    let to_local_index = |id: InstrId| id.index() - computation.instructions[0].index();
    let mut use_infos = vec![UseInfo::default(); computation.instructions.len()];
    use_infos[to_local_index(computation.root)] = UseInfo {
        use_count: 1,
        read_ids: vec![0],
        should_materialize: false,
        destinations: destinations.to_vec(),
    };
    let mut next_read_ids = 1..;
    for &id in computation.instructions.iter().rev() {
        let (
            Instruction {
                op,
                operands,
                shape,
                ..
            },
            use_info,
        ) = (&module[id], &mut use_infos[to_local_index(id)]);
        if use_info.use_count == 0 {
            continue;
        }
        let mut read_ids = std::mem::take(&mut use_info.read_ids);
        read_ids.sort_unstable();
        read_ids.dedup();
        if read_ids.len() > MAX_READS {
            // A broadcast is cheaper to repeat than to store, and a scalar is only ever read once.
            let is_scalar = shape.arrays().all(|array| array.element_count() <= 1);
            use_info.should_materialize = !is_scalar
                && !matches!(op, Op::Broadcast { .. } | Op::Iota { .. } | Op::Constant(_));
            read_ids.truncate(if matches!(op, Op::Broadcast { .. }) {
                MAX_READS + 1
            } else {
                1
            });
        }
        if !op.is_elementwise() && !matches!(op, Op::Tuple | Op::GetTupleElement(_) | Op::Copy) {
            read_ids = next_read_ids.by_ref().take(read_ids.len()).collect();
        }
        for &operand in operands {
            use_infos[to_local_index(operand)].use_count += 1;
            use_infos[to_local_index(operand)]
                .read_ids
                .extend(&read_ids);
        }
    }
    for &id in computation.instructions.iter().rev() {
        for (operand, leaf, destinations) in
            propagate_destinations(module, id, &use_infos[to_local_index(id)].destinations)
        {
            let use_info = &mut use_infos[to_local_index(module[id].operands[operand])];
            if use_info.use_count == 1 || !destinations.is_overwritten {
                use_info
                    .destinations
                    .resize(use_info.destinations.len().max(leaf + 1), None);
                use_info.destinations[leaf].get_or_insert(destinations);
            }
        }
    }
    use_infos
}

impl Lowering<'_> {
    pub(super) fn lower_computation(
        &mut self,
        computation: ComputationId,
        arguments: &[Vec<Tensor>],
        destinations: &[Option<OutputDestination>],
    ) -> LoweringResult {
        let module = self.module;
        let use_infos = analyze_uses(module, computation, destinations);
        let computation = &module[computation];
        let to_local_index = |id: InstrId| id.index() - computation.instructions[0].index();
        let mut values: Vec<Vec<Tensor>> = Vec::with_capacity(use_infos.len());
        for (&id, use_info) in computation.instructions.iter().zip(&use_infos) {
            let instruction = &module[id];
            let mut value = match instruction.op {
                _ if use_info.use_count == 0 => Vec::new(),
                Op::Parameter(operand_index) => arguments[operand_index].clone(),
                _ => {
                    let operands = instruction.operands.iter();
                    let is_product = |&id: &InstrId| {
                        module[id].op == Op::Binary(BinaryOp::Multiply)
                            && use_infos[to_local_index(id)].use_count == 1
                    };
                    let is_fusible_product: Vec<_> = operands.clone().map(is_product).collect();
                    let operands: Vec<_> = operands
                        .map(|&id| values[to_local_index(id)].clone())
                        .collect();
                    self.lower_instruction(
                        id,
                        &operands,
                        &use_info.destinations,
                        &is_fusible_product,
                    )?
                }
            };
            let should_materialize = use_info.should_materialize && !self.is_in_function;
            for tensor in value
                .iter_mut()
                .filter(|tensor| should_materialize || tensor.depth > MAX_DEPTH)
            {
                if self.is_in_function {
                    return Err(Unsupported(format!(
                        "`{}` has a chain of over {MAX_DEPTH} operations",
                        computation.name
                    )));
                }
                *tensor = self.materialize(tensor);
            }
            values.push(value);
        }
        Ok(values.swap_remove(to_local_index(computation.root)))
    }

    /// Lowers a computation to formulas alone.
    pub fn lower_without_stages(
        &mut self,
        computation: ComputationId,
        arguments: &[Vec<Tensor>],
    ) -> LoweringResult {
        let outer = std::mem::replace(&mut self.is_in_function, true);
        let results = self.lower_computation(computation, arguments, &[]);
        self.is_in_function = outer;
        results
    }
}
