//! A program as plain data, to be built or changed before it is verified.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use thunkscope_hlo::{ArrayShape, InstrId, Module};
use thunkscope_model::{
    AllocationId, AllocationInfo, AllocationKind, IndexVec, Platform, SequenceId, Slice, ValueId,
    index_vec,
};

use crate::Thunk;

/// An array or a token, with its buffer slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub name: String,
    /// `None` for a token.
    pub shape: Option<ArrayShape>,
    pub slice: Slice,
    /// Values of one group must alias, as a loop's carry does. A dependency caused by aliasing
    /// between groups is `reuse`.
    pub group: u32,
}

impl Value {
    pub fn byte_size(&self) -> u64 {
        self.shape
            .as_ref()
            .map_or(0, |shape| shape.byte_size() as u64)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sequence {
    pub name: String,
    /// In the order of the schedule.
    pub thunks: Vec<Thunk>,
}

#[derive(Clone, Debug)]
pub struct Parts {
    pub name: String,
    pub compiled_for: Platform,
    /// Whether the schedule and the buffer assignment are not XLA's.
    pub schedule_is_inferred: bool,
    /// Set by [`Self::remove_reuse`].
    pub no_reuse: bool,
    /// Set by [`Self::read_command_buffers`]. Without it, XLA's default rule groups the thunks.
    pub has_dumped_command_buffers: bool,
    pub replicas: u16,
    pub partitions: u16,
    /// The HLO module that kernels and constants refer to.
    pub module: Option<Arc<Module>>,
    pub allocations: IndexVec<AllocationId, AllocationInfo>,
    pub values: IndexVec<ValueId, Value>,
    /// The input arrays of a run; `results` are its output arrays.
    pub parameters: Vec<ValueId>,
    pub results: Vec<ValueId>,
    /// Values that hold the data of a constant instruction.
    pub constants: Vec<(ValueId, InstrId)>,
    /// The first is the entry; each other one is nested in exactly one thunk.
    pub sequences: IndexVec<SequenceId, Sequence>,
}

impl Parts {
    /// A program for one device, with an empty entry sequence.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            compiled_for: Platform::Cpu,
            schedule_is_inferred: true,
            no_reuse: false,
            has_dumped_command_buffers: false,
            replicas: 1,
            partitions: 1,
            module: None,
            allocations: IndexVec::new(),
            values: IndexVec::new(),
            parameters: Vec::new(),
            results: Vec::new(),
            constants: Vec::new(),
            sequences: index_vec![Sequence {
                name: "entry".into(),
                thunks: Vec::new(),
            }],
        }
    }

    /// Returns the whole of the new allocation.
    pub fn add_allocation(&mut self, size: u64, kind: AllocationKind) -> Slice {
        Slice {
            allocation: self.allocations.push(AllocationInfo { size, kind }),
            offset: 0,
            size,
        }
    }

    /// A value in a group of its own, at a slice that others may share.
    pub fn add_value(
        &mut self,
        name: impl Into<String>,
        shape: Option<ArrayShape>,
        slice: Slice,
    ) -> ValueId {
        let group = self.values.next_idx().raw();
        self.values.push(Value {
            name: name.into(),
            shape,
            slice,
            group,
        })
    }

    /// An array in an allocation of its own.
    pub fn add_array(&mut self, name: impl Into<String>, shape: ArrayShape) -> ValueId {
        let slice = self.add_allocation(shape.byte_size() as u64, AllocationKind::Temporary);
        self.add_value(name, Some(shape), slice)
    }

    /// Adds the next parameter.
    pub fn add_parameter(&mut self, name: impl Into<String>, shape: ArrayShape) -> ValueId {
        let slice = self.add_allocation(shape.byte_size() as u64, AllocationKind::Parameter);
        let id = self.add_value(name, Some(shape), slice);
        self.parameters.push(id);
        id
    }

    /// Adds a token that conflicts with no other.
    pub fn add_token(&mut self, name: impl Into<String>) -> ValueId {
        let slice = self.add_allocation(0, AllocationKind::Temporary);
        self.add_value(name, None, slice)
    }

    pub fn add_sequence(&mut self, name: impl Into<String>, thunks: Vec<Thunk>) -> SequenceId {
        self.sequences.push(Sequence {
            name: name.into(),
            thunks,
        })
    }

    /// The thunks of the entry sequence.
    pub fn entry(&mut self) -> &mut Vec<Thunk> {
        &mut self.sequences[SequenceId::ENTRY].thunks
    }

    /// The sequence and position of the last thunk of that name.
    pub fn find_thunk(&self, name: &str) -> Option<(usize, usize)> {
        self.sequences
            .iter()
            .enumerate()
            .find_map(|(id, sequence)| {
                Some((
                    id,
                    sequence
                        .thunks
                        .iter()
                        .rposition(|thunk| thunk.name == name)?,
                ))
            })
    }

    /// Gives every group of arrays an allocation of its own, so that no order comes from reuse.
    pub fn remove_reuse(&mut self) {
        let old = std::mem::take(&mut self.allocations);
        let mut group_allocations = FxHashMap::default();
        for value in &mut self.values {
            // Tokens are identified by their slices, so tokens that shared one still do.
            let group = value.shape.is_some().then_some(value.group);
            let allocation = *group_allocations
                .entry((group, value.slice.allocation, value.slice.offset))
                .or_insert_with(|| {
                    let was_constant =
                        old.get(value.slice.allocation)
                            .is_some_and(|old_allocation| {
                                old_allocation.kind == AllocationKind::Constant
                            });
                    let kind = if was_constant {
                        AllocationKind::Constant
                    } else {
                        AllocationKind::Temporary
                    };
                    self.allocations.push(AllocationInfo { size: 0, kind })
                });
            self.allocations[allocation].size =
                self.allocations[allocation].size.max(value.slice.size);
            value.slice = Slice {
                allocation,
                offset: 0,
                size: value.slice.size,
            };
        }
        for (ids, kind) in [
            (&self.results, AllocationKind::Output),
            (&self.parameters, AllocationKind::Parameter),
        ] {
            for value in ids.iter().filter_map(|&id| self.values.get(id)) {
                self.allocations[value.slice.allocation].kind = kind;
            }
        }
        self.no_reuse = true;
    }
}
