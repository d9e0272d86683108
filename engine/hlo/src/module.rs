//! Modules, computations and instructions.

use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{
    ArrayShape, BackendConfig, ComputationId, Dims, Frame, InstrId, Literal, Metadata, Op, Shape,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// Without `%`. An element that the text names as `%t#0` is a get-tuple-element called `t#0`.
    pub name: Arc<str>,
    pub shape: Shape,
    pub op: Op,
    pub operands: SmallVec<InstrId, 3>,
    pub control_predecessors: Vec<InstrId>,
    pub parent: ComputationId,
    pub metadata: Metadata,
    pub backend_config: BackendConfig,
}

impl Instruction {
    /// `parent` is set when the computation is added to a module.
    pub(crate) fn new(
        name: impl Into<Arc<str>>,
        shape: Shape,
        op: Op,
        operands: SmallVec<InstrId, 3>,
    ) -> Self {
        Self {
            name: name.into(),
            shape,
            op,
            operands,
            control_predecessors: Vec::new(),
            parent: ComputationId(0),
            metadata: Metadata::default(),
            backend_config: BackendConfig::default(),
        }
    }

    /// The shape, for an operation whose result the verifier knows to be an array.
    ///
    /// # Panics
    /// If it is a tuple or a token.
    pub fn array(&self) -> &ArrayShape {
        self.shape
            .as_array()
            .expect("the instruction's shape is an array")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Computation {
    pub name: Arc<str>,
    /// In text order, which is the schedule of a scheduled module.
    pub instructions: Vec<InstrId>,
    /// By parameter number.
    pub parameters: Vec<InstrId>,
    pub root: InstrId,
}

/// A result subshape that may alias a donated argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputOutputAlias {
    pub output: Dims,
    pub parameter: usize,
    pub parameter_index: Dims,
}

/// A verified HLO module. Index it with an [`InstrId`] or a [`ComputationId`].
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub(crate) name: String,
    pub(crate) is_scheduled: bool,
    pub(crate) replica_count: usize,
    pub(crate) partition_count: usize,
    pub(crate) aliases: Vec<InputOutputAlias>,
    pub(crate) entry: ComputationId,
    pub(crate) computations: Vec<Computation>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) frames: Vec<Frame>,
}

impl Module {
    /// Not yet a valid module: it needs an entry computation.
    pub(crate) fn empty() -> Self {
        Self {
            name: String::new(),
            is_scheduled: false,
            replica_count: 1,
            partition_count: 1,
            aliases: Vec::new(),
            entry: ComputationId(0),
            computations: Vec::new(),
            instructions: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Adds a computation whose ids, including `root`, are relative to its first instruction.
    pub(crate) fn push_computation(
        &mut self,
        name: Arc<str>,
        mut instructions: Vec<Instruction>,
        root: InstrId,
    ) -> ComputationId {
        let parent = ComputationId::new(self.computations.len());
        let first = self.instructions.len();
        let to_global_id = |local: InstrId| InstrId::new(first + local.index());
        let mut parameters = Vec::new();
        for (index, instruction) in instructions.iter_mut().enumerate() {
            instruction.parent = parent;
            for id in instruction
                .operands
                .iter_mut()
                .chain(&mut instruction.control_predecessors)
            {
                *id = to_global_id(*id);
            }
            if let Op::Parameter(number) = instruction.op {
                parameters.push((number, to_global_id(InstrId::new(index))));
            }
        }
        if first == 0 {
            self.instructions = instructions;
        } else {
            self.instructions.append(&mut instructions);
        }
        parameters.sort_unstable();
        self.computations.push(Computation {
            name,
            instructions: (first..self.instructions.len()).map(InstrId::new).collect(),
            parameters: parameters.into_iter().map(|(_, id)| id).collect(),
            root: to_global_id(root),
        });
        parent
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_scheduled(&self) -> bool {
        self.is_scheduled
    }

    pub fn replica_count(&self) -> usize {
        self.replica_count
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Device `d` is replica `d / partition_count` and partition `d % partition_count`.
    pub fn device_count(&self) -> usize {
        self.replica_count * self.partition_count
    }

    pub fn input_output_aliases(&self) -> &[InputOutputAlias] {
        &self.aliases
    }

    pub fn entry(&self) -> ComputationId {
        self.entry
    }

    /// The entry computation's parameters, by number.
    pub fn parameters(&self) -> &[InstrId] {
        &self[self.entry].parameters
    }

    /// The entry computation's root.
    pub fn root(&self) -> InstrId {
        self[self.entry].root
    }

    /// A copy whose result is `root`, and that aliases no argument.
    ///
    /// # Panics
    /// If `root` is not in the entry computation.
    pub fn with_root(&self, root: InstrId) -> Self {
        assert_eq!(self[root].parent, self.entry);
        let mut module = self.clone();
        module.computations[self.entry.index()].root = root;
        module.aliases.clear();
        module
    }

    pub fn instruction_ids(
        &self,
    ) -> impl ExactSizeIterator<Item = InstrId> + DoubleEndedIterator + use<> {
        (0..self.instructions.len()).map(InstrId::new)
    }

    pub fn computation_ids(
        &self,
    ) -> impl ExactSizeIterator<Item = ComputationId> + DoubleEndedIterator + use<> {
        (0..self.computations.len()).map(ComputationId::new)
    }

    /// The first instruction of that name, by a linear search.
    pub fn find_instruction(&self, name: &str) -> Option<InstrId> {
        self.instruction_ids().find(|&id| &*self[id].name == name)
    }

    /// An instruction's operand.
    pub fn get_operand(&self, id: InstrId, operand_index: usize) -> &Instruction {
        &self[self[id].operands[operand_index]]
    }

    /// Returns the users of each instruction, indexed by id, without duplicates and in order.
    pub fn compute_users(&self) -> Vec<SmallVec<InstrId, 2>> {
        let mut users = vec![SmallVec::<InstrId, 2>::new(); self.instructions.len()];
        for id in self.instruction_ids() {
            for operand in &self[id].operands {
                if users[operand.index()].last() != Some(&id) {
                    users[operand.index()].push(id);
                }
            }
        }
        users
    }

    /// Returns the start instruction of an async update or done; a start returns itself.
    pub fn find_async_start(&self, mut id: InstrId) -> InstrId {
        while matches!(self[id].op, Op::AsyncUpdate | Op::AsyncDone) {
            id = self[id].operands[0];
        }
        id
    }

    /// The constants that XLA printed as `{...}`.
    pub fn elided_constants(&self) -> impl Iterator<Item = InstrId> {
        self.instruction_ids()
            .filter(|&id| matches!(self[id].op, Op::Constant(None)))
    }

    /// Sets the data of constant `id`.
    ///
    /// # Panics
    /// If the instruction is not a constant of the literal's type and dimensions.
    pub fn set_constant(&mut self, id: InstrId, literal: Literal) {
        let constant = &mut self.instructions[id.index()];
        assert!(matches!(constant.op, Op::Constant(_)) && literal.matches_shape(constant.array()));
        constant.op = Op::Constant(Some(Arc::new(literal)));
    }
}

impl Index<InstrId> for Module {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instructions[id.index()]
    }
}

impl Index<ComputationId> for Module {
    type Output = Computation;

    fn index(&self, id: ComputationId) -> &Computation {
        &self.computations[id.index()]
    }
}
