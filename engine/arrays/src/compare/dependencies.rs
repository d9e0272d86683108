//! A dataflow analysis of the unspecified behavior and the precision that each result depends on.

use thunkscope_hlo::{ComputationId, InstrId, Instruction, Module, Op};

use super::tolerance::Precision;

/// Substrings of the custom call targets that compute eigenvectors or singular vectors.
const SYMMETRIC_SOLVERS: [&str; 4] = ["syev", "heev", "gesdd", "gesvd"];
/// The same for solvers that also leave the order of their eigenvalues unspecified.
const GENERAL_SOLVERS: [&str; 3] = ["geev", "gees", "hybrid_eig"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Dependencies {
    pub stateful_random: bool,
    pub vector_signs: bool,
    pub eigenvalue_order: bool,
    /// The last unstable sort whose order of ties affects the value.
    pub unstable_sort: Option<InstrId>,
    /// The lowest precision of any operation that the value depends on.
    pub precision: Precision,
}

impl Dependencies {
    fn union(self, other: Self) -> Self {
        Self {
            stateful_random: self.stateful_random || other.stateful_random,
            vector_signs: self.vector_signs || other.vector_signs,
            eigenvalue_order: self.eigenvalue_order || other.eigenvalue_order,
            unstable_sort: self.unstable_sort.max(other.unstable_sort),
            precision: self.precision.max(other.precision),
        }
    }
}

/// The dependencies of each array of the module's result, depth first.
pub(super) fn analyze_results(module: &Module, is_gpu: bool) -> Vec<Dependencies> {
    let create_leaves = |id: InstrId| vec![Dependencies::default(); module[id].shape.leaf_count()];
    let mut analysis = DependencyAnalysis {
        module,
        is_gpu,
        leaves: module.instruction_ids().map(create_leaves).collect(),
        is_visited: vec![false; module.computation_ids().len()],
    };
    let leaves = analysis.visit_computation(module.entry(), &[]);
    let shapes = module[module.root()].shape.leaves();
    let arrays = shapes
        .zip(leaves)
        .filter(|(shape, _)| shape.as_array().is_some());
    arrays.map(|(_, dependencies)| dependencies).collect()
}

/// The indices of the operands of `sort` that its comparator reads.
pub(super) fn find_sort_keys(module: &Module, sort: InstrId) -> Vec<usize> {
    let Op::Sort { comparator, .. } = module[sort].op else {
        return Vec::new();
    };
    let comparator = &module[comparator];
    let is_used = |parameter: &InstrId| {
        let mut instructions = comparator.instructions.iter();
        *parameter == comparator.root
            || instructions.any(|&id| module[id].operands.contains(parameter))
    };
    let pairs = comparator.parameters.chunks(2).enumerate();
    let keys = pairs.filter(|(_, pair)| pair.iter().any(is_used));
    keys.map(|(index, _)| index).collect()
}

struct DependencyAnalysis<'a> {
    module: &'a Module,
    is_gpu: bool,
    /// By instruction and leaf. The sets only grow, so iteration reaches a fixed point.
    leaves: Vec<Vec<Dependencies>>,
    is_visited: Vec<bool>,
}

/// Adds `source` to `target` element by element, and returns whether `target` changed.
fn merge_leaves(target: &mut [Dependencies], source: &[Dependencies]) -> bool {
    let mut is_changed = false;
    for (target, &source) in target.iter_mut().zip(source) {
        let merged = target.union(source);
        is_changed |= std::mem::replace(target, merged) != merged;
    }
    is_changed
}

fn union_all(leaves: &[Dependencies]) -> Dependencies {
    let leaves = leaves.iter().copied();
    leaves.fold(Dependencies::default(), Dependencies::union)
}

impl DependencyAnalysis<'_> {
    /// `arguments` holds the leaves of all parameters, concatenated. Returns the root's leaves.
    fn visit_computation(
        &mut self,
        id: ComputationId,
        mut arguments: &[Dependencies],
    ) -> Vec<Dependencies> {
        let computation = &self.module[id];
        let mut is_changed = !std::mem::replace(&mut self.is_visited[id.index()], true);
        for parameter in &computation.parameters {
            let leaves = &mut self.leaves[parameter.index()];
            is_changed |= merge_leaves(leaves, arguments);
            arguments = arguments.get(leaves.len()..).unwrap_or_default();
        }
        if is_changed {
            for &instruction in &computation.instructions {
                let leaves = self.visit_instruction(instruction);
                merge_leaves(&mut self.leaves[instruction.index()], &leaves);
            }
        }
        self.leaves[computation.root.index()].clone()
    }

    fn concatenate_leaves(&self, ids: &[InstrId]) -> Vec<Dependencies> {
        let leaves = ids.iter().flat_map(|id| &self.leaves[id.index()]);
        leaves.copied().collect()
    }

    fn visit_instruction(&mut self, id: InstrId) -> Vec<Dependencies> {
        let module = self.module;
        let instruction = &module[id];
        let leaf_count = self.leaves[id.index()].len();
        if let Op::GetTupleElement(index) = instruction.op {
            let tuple = instruction.operands[0];
            let start = module[tuple]
                .shape
                .get_subshape(&[index])
                .map_or(0, |(_, start)| start);
            return self.leaves[tuple.index()][start..][..leaf_count].to_vec();
        }
        let mut inputs = self.concatenate_leaves(&instruction.operands);
        match &instruction.op {
            Op::Tuple
            | Op::Copy
            | Op::Domain
            | Op::OptBarrier
            | Op::AddDependency
            | Op::AsyncUpdate => inputs,
            Op::Fusion { computation, .. } | Op::Call { computation, .. } => {
                self.visit_computation(*computation, &inputs)
            }
            Op::AsyncStart { computation } => {
                let results = self.visit_computation(*computation, &inputs);
                [inputs, results].concat()
            }
            Op::AsyncDone => {
                let start = module.get_operand(id, 0).shape.get_subshape(&[1]);
                inputs.split_off(start.map_or(0, |(_, start)| start))
            }
            Op::While {
                condition, body, ..
            } => loop {
                let predicate = union_all(&self.visit_computation(*condition, &inputs));
                let results = self.visit_computation(*body, &inputs);
                let is_changed = merge_leaves(&mut inputs, &results)
                    | merge_leaves(&mut inputs, &vec![predicate; leaf_count]);
                if !is_changed {
                    return inputs;
                }
            },
            Op::Conditional { branches } => {
                let mut results = vec![inputs[0]; leaf_count];
                for (&branch, &operand) in branches.iter().zip(&instruction.operands[1..]) {
                    let arguments = self.concatenate_leaves(&[operand]);
                    merge_leaves(&mut results, &self.visit_computation(branch, &arguments));
                }
                results
            }
            &Op::Sort { is_stable, .. } => {
                let keys = find_sort_keys(module, id);
                let order = union_all(&Vec::from_iter(keys.iter().map(|&key| inputs[key])));
                for (index, leaf) in inputs.iter_mut().enumerate() {
                    *leaf = leaf.union(order);
                    if !is_stable && !keys.contains(&index) {
                        leaf.unstable_sort = leaf.unstable_sort.max(Some(id));
                    }
                }
                inputs
            }
            _ => {
                let inherited = union_all(&inputs);
                let leaves = instruction.shape.leaves();
                let own = leaves.map(|leaf| self.get_own_dependencies(instruction, leaf));
                own.map(|own| own.union(inherited)).collect()
            }
        }
    }

    /// What `instruction` itself adds to its result `leaf`.
    fn get_own_dependencies(
        &self,
        instruction: &Instruction,
        leaf: &thunkscope_hlo::Shape,
    ) -> Dependencies {
        let mut own = Dependencies::default();
        let Some(array) = leaf.as_array() else {
            return own;
        };
        let operand = instruction.operands.first();
        let operand = operand.and_then(|&id| self.module[id].shape.as_array());
        let (is_product, rounds) = match &instruction.op {
            Op::Rng(_) | Op::RngGetAndUpdateState { .. } => {
                own.stateful_random = true;
                (false, false)
            }
            Op::CustomCall(call) => {
                let has_any = |names: &[&str]| names.iter().any(|name| call.target.contains(name));
                let is_matrix = operand.is_some_and(|operand| operand.rank() == array.rank());
                own.stateful_random = call.target == "GetRngSeed";
                own.eigenvalue_order = has_any(&GENERAL_SOLVERS) && !array.ty.is_integer();
                own.vector_signs =
                    is_matrix && (own.eigenvalue_order || has_any(&SYMMETRIC_SOLVERS));
                (
                    has_any(&["__cublas$gemm", "__cublas$lt", "__cudnn$conv"]),
                    true,
                )
            }
            Op::Dot(_) | Op::RaggedDot { .. } | Op::Convolution(_) => (true, true),
            Op::Convert | Op::Unary(_) | Op::Binary(_) | Op::Reduce { .. } => (false, true),
            _ => (false, false),
        };
        own.precision = match Precision::from_type(array.ty).filter(|_| rounds) {
            // By default XLA:GPU rounds the `f32` operands of a product to TF32.
            Some(Precision::Single) if is_product && self.is_gpu => Precision::Reduced,
            precision => precision.unwrap_or_default(),
        };
        own
    }
}
