//! Builders for rewriting one module into another.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Computation, ComputationId, InstrId, Instruction, Module, Op, Shape};

/// A computation under construction, with ids from 0. Names may repeat until it is finished.
#[derive(Default)]
pub(super) struct ComputationBuilder {
    pub instructions: Vec<Instruction>,
}

impl ComputationBuilder {
    /// Reserves capacity for rewriting `computation`, which seldom adds many instructions.
    /// Instructions are expensive to move.
    pub fn with_capacity_for(computation: &Computation) -> Self {
        let count = computation.instructions.len();
        Self {
            instructions: Vec::with_capacity(count + count / 4),
        }
    }

    pub fn iter_ids(&self) -> impl DoubleEndedIterator<Item = InstrId> + use<> {
        (0..self.instructions.len()).map(InstrId::new)
    }

    pub fn push(&mut self, mut instruction: Instruction) -> InstrId {
        // The order of the instructions is the whole schedule.
        instruction.control_predecessors.clear();
        self.instructions.push(instruction);
        InstrId::new(self.instructions.len() - 1)
    }

    pub fn get_tuple_element(&mut self, tuple: InstrId, index: usize) -> InstrId {
        let source = &self[tuple];
        if source.op == Op::Tuple {
            return source.operands[index];
        }
        let shape = source.shape.elements()[index].clone();
        self.push(Instruction::new(
            format!("{}#{index}", source.name),
            shape,
            Op::GetTupleElement(index),
            [tuple].into(),
        ))
    }

    /// Copies an array into a shape that may have another layout.
    pub fn copy(&mut self, array: InstrId, shape: Shape) -> InstrId {
        let name = format!("copy.{}", self[array].name.replace('#', "."));
        self.push(Instruction::new(name, shape, Op::Copy, [array].into()))
    }

    /// Returns an instruction for each leaf of `id`, depth first.
    pub fn unpack_leaves(&mut self, id: InstrId) -> Vec<InstrId> {
        let Some(count) = self[id].shape.as_tuple().map(<[Shape]>::len) else {
            return vec![id];
        };
        let elements = (0..count).flat_map(|index| {
            let element = self.get_tuple_element(id, index);
            self.unpack_leaves(element)
        });
        elements.collect()
    }

    /// The inverse of [`Self::unpack_leaves`], for leaves that already have their shapes.
    pub fn pack_leaves(
        &mut self,
        shape: &Shape,
        leaves: &mut impl Iterator<Item = InstrId>,
    ) -> InstrId {
        let Shape::Tuple(elements) = shape else {
            return leaves
                .next()
                .expect("there is an instruction for each leaf");
        };
        let operands = elements
            .iter()
            .map(|element| self.pack_leaves(element, leaves))
            .collect();
        self.push(Instruction::new(
            "tuple",
            shape.clone(),
            Op::Tuple,
            operands,
        ))
    }

    /// Returns the value `id` with the leaves in `copied` copied, in list order. A leaf that is
    /// listed twice is copied from its copy.
    pub fn copy_leaves(&mut self, id: InstrId, copied: &[usize], shape: &Shape) -> InstrId {
        if copied.is_empty() {
            return id;
        }
        let shapes: Vec<&Shape> = shape.leaves().collect();
        let mut leaves = self.unpack_leaves(id);
        for &leaf in copied {
            leaves[leaf] = self.copy(leaves[leaf], shapes[leaf].clone());
        }
        self.pack_leaves(shape, &mut leaves.into_iter())
    }

    /// Returns the value `id` in the layouts of `shape`.
    pub fn convert_layout(&mut self, id: InstrId, shape: &Shape) -> InstrId {
        let pairs = self[id].shape.leaves().zip(shape.leaves()).enumerate();
        let differing: Vec<usize> = pairs
            .filter(|(_, (actual, expected))| !actual.has_same_layout(expected))
            .map(|(leaf, _)| leaf)
            .collect();
        self.copy_leaves(id, &differing, shape)
    }

    /// Keeps the instructions in `order`, in that order, and returns the new id of `root`.
    pub fn reorder_instructions(&mut self, order: &[InstrId], root: InstrId) -> InstrId {
        let mut old: Vec<Option<Instruction>> = self.instructions.drain(..).map(Some).collect();
        let mut new_ids = vec![root; old.len()];
        for id in order {
            let mut instruction = old[id.index()]
                .take()
                .expect("no instruction is listed twice");
            instruction
                .operands
                .iter_mut()
                .for_each(|operand| *operand = new_ids[operand.index()]);
            new_ids[id.index()] = self.push(instruction);
        }
        new_ids[root.index()]
    }
}

impl Index<InstrId> for ComputationBuilder {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instructions[id.index()]
    }
}

/// The names in use, each with the last numeric suffix that was tried.
#[derive(Default)]
struct NameUniquer(FxHashMap<Arc<str>, usize>);

impl NameUniquer {
    fn make_unique(&mut self, base_name: &Arc<str>) -> Arc<str> {
        let mut name = base_name.clone();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(base_name.clone()).or_default();
            *suffix += 1;
            name = format!("{base_name}.{suffix}").into();
        }
        self.0.insert(name.clone(), 0);
        name
    }
}

pub(super) struct ModuleRewriter<'a> {
    source: &'a Module,
    pub target: Module,
    imported: FxHashMap<ComputationId, ComputationId>,
    computation_names: NameUniquer,
    instruction_names: NameUniquer,
}

impl<'a> ModuleRewriter<'a> {
    pub fn new(source: &'a Module) -> Self {
        let target = Module {
            name: source.name.clone(),
            is_scheduled: true,
            replica_count: source.replica_count,
            partition_count: source.partition_count,
            aliases: source.aliases.clone(),
            frames: source.frames.clone(),
            ..Module::empty()
        };
        Self {
            source,
            target,
            imported: FxHashMap::default(),
            computation_names: NameUniquer::default(),
            instruction_names: NameUniquer::default(),
        }
    }

    /// Clones instruction `id` for the new module. Applied computations are imported unchanged; the
    /// caller must rewrite and set the computations that it runs as thunks.
    pub fn clone_instruction(
        &mut self,
        id: InstrId,
        map_operand: impl Fn(InstrId) -> InstrId,
    ) -> Instruction {
        let mut instruction = self.source[id].clone();
        instruction
            .operands
            .iter_mut()
            .for_each(|id| *id = map_operand(*id));
        if instruction.op.sequenced_computations().is_empty() {
            self.import_callees(&mut instruction.op);
        }
        instruction
    }

    fn import_callees(&mut self, op: &mut Op) {
        for callee in op.computations_mut() {
            *callee = self
                .imported
                .get(callee)
                .copied()
                .unwrap_or_else(|| self.import_computation(*callee));
        }
    }

    fn import_computation(&mut self, id: ComputationId) -> ComputationId {
        let computation = &self.source[id];
        let to_local_id = |id: InstrId| InstrId(id.0 - computation.instructions[0].0);
        let mut builder = ComputationBuilder::with_capacity_for(computation);
        for &id in &computation.instructions {
            let mut instruction = self.source[id].clone();
            instruction
                .operands
                .iter_mut()
                .for_each(|id| *id = to_local_id(*id));
            self.import_callees(&mut instruction.op);
            builder.push(instruction);
        }
        let imported =
            self.add_computation(&computation.name, builder, to_local_id(computation.root));
        self.imported.insert(id, imported);
        imported
    }

    /// Adds a computation whose instructions have distinct names.
    pub fn add_computation(
        &mut self,
        name: &Arc<str>,
        builder: ComputationBuilder,
        root: InstrId,
    ) -> ComputationId {
        self.target.push_computation(
            self.computation_names.make_unique(name),
            builder.instructions,
            root,
        )
    }

    /// Makes instruction names unique in the module, since they identify thunks and values.
    pub fn uniquify_names(&mut self, builder: &mut ComputationBuilder) {
        self.instruction_names.0.reserve(builder.instructions.len());
        for instruction in &mut builder.instructions {
            instruction.name = self.instruction_names.make_unique(&instruction.name);
        }
    }

    pub fn finish(mut self, entry: ComputationId) -> Module {
        self.target.entry = entry;
        self.target
    }
}

/// Sets the computations that an operation runs, given in the order of [`Op::sequenced_computations`].
pub(super) fn set_callees(op: &mut Op, callees: impl IntoIterator<Item = ComputationId>) {
    op.computations_mut()
        .into_iter()
        .zip(callees)
        .for_each(|(slot, callee)| *slot = callee);
}
