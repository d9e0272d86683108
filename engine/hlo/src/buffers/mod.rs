//! Buffer assignment: the allocation and offset of each value of a module.
//!
//! [`Buffers::from_xla`] reads XLA's assignment and [`Buffers::assign`] computes one. Both end with
//! the checks in `check.rs`.

mod assign;
mod check;
mod dataflow;
mod in_place;
mod xla;

use std::ops::Index;
use std::sync::Arc;

use crate::ids::id;
use crate::{InstrId, Shape};

id! {
    /// Dense over one [`Buffers`].
    ValueId
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationKind {
    /// Holds an argument of the entry computation, and if that is donated, later values too.
    Parameter(usize),
    /// Holds a constant, and nothing writes it.
    Constant,
    /// Holds a result.
    Output,
    Temp,
    /// XLA's scratch for reducers and comparators. No value is assigned to it, so it needs no
    /// memory.
    ThreadLocal,
}

/// Allocation indices are the same as XLA's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub size: usize,
    pub kind: AllocationKind,
}

/// An array or a token that one instruction defines.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    /// The defining instruction's name, with its tuple index as in `fusion.1{0}`.
    pub name: Arc<str>,
    pub defined_by: InstrId,
    /// An array or a token, as defined. A bitcast sees the same value under its own shape.
    pub shape: Shape,
    pub allocation: usize,
    pub offset: usize,
    /// At least the shape's bytes, and within the allocation.
    pub size: usize,
    /// The alias group. Values of a group must share bytes, and so have one allocation and offset:
    /// a loop's carry, the results of branches, an in-place update, declared aliasing. Other values
    /// share bytes only if the assignment reuses them.
    pub group: u32,
}

/// A checked buffer assignment. Index it with a [`ValueId`].
#[derive(Clone, Debug, PartialEq)]
pub struct Buffers {
    allocations: Vec<Allocation>,
    values: Vec<Value>,
    leaves: Vec<Vec<ValueId>>,
}

impl Buffers {
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// The values at an instruction's leaves, as in `shape.leaves()`, tokens included. Empty for an
    /// instruction that is not in a sequenced computation.
    pub fn leaf_ids(&self, id: InstrId) -> &[ValueId] {
        &self.leaves[id.index()]
    }

    pub fn leaves(&self, id: InstrId) -> impl ExactSizeIterator<Item = &Value> {
        self.leaf_ids(id).iter().map(|&value| &self[value])
    }
}

impl Index<ValueId> for Buffers {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.index()]
    }
}
