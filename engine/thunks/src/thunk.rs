//! One step of a program.

use serde::{Deserialize, Serialize};
use thunkscope_hlo::InstrId;
use thunkscope_model::{SequenceId, ValueId};
use thunkscope_recorder::Priority;

use crate::{Custom, ResourceUse};

/// Its serialized form is part of the format of saved programs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thunk {
    pub name: String,
    /// What a kernel computes, and where any thunk's source location comes from.
    #[serde(skip)]
    pub instruction: Option<InstrId>,
    pub action: Action,
    /// The arrays and tokens that the thunk reads, excluding those of nested thunks.
    pub operands: Vec<ValueId>,
    /// The arrays and tokens that the thunk writes.
    pub results: Vec<ValueId>,
    /// The resources that the thunk uses in addition to those tokens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceUse>,
    /// Adjacent thunks with equal values share an XLA:GPU command buffer. Used only with
    /// [`Parts::has_dumped_command_buffers`](crate::Parts::has_dumped_command_buffers).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_buffer: Option<u32>,
}

impl Thunk {
    pub fn new(
        name: impl Into<String>,
        action: Action,
        operands: &[ValueId],
        results: &[ValueId],
    ) -> Self {
        Self {
            name: name.into(),
            instruction: None,
            action,
            operands: operands.to_vec(),
            results: results.to_vec(),
            resources: Vec::new(),
            command_buffer: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Computes the thunk's instruction: a fusion, a dot, a library call, a collective.
    Kernel,
    /// Copies the bytes of its one operand to its one result.
    Copy,
    PartitionId,
    ReplicaId,
    /// Fills its result arrays from one transfer of the infeed.
    Infeed,
    /// Sends its operand arrays to the outfeed as one transfer.
    Outfeed,
    /// An outfeed of its operand arrays, then an infeed of its result arrays if it has any.
    HostCallback,
    /// With `small`, XLA compiles the body into one kernel.
    Call {
        body: SequenceId,
        small: bool,
    },
    /// Its one operand selects the branch: a true `pred` the first, an out-of-range `s32` the last.
    Conditional {
        branches: Vec<SequenceId>,
    },
    /// Its one result is the predicate that the condition writes. With `trip_count`, the condition
    /// never runs.
    While {
        condition: SequenceId,
        body: SequenceId,
        trip_count: Option<u64>,
    },
    /// Runs the body on a borrowed stream, until the done with the same label.
    AsyncStart {
        body: SequenceId,
        label: u32,
        priority: Priority,
    },
    AsyncDone {
        label: u32,
    },
    Custom(Custom),
}

impl Action {
    /// The nested sequences, in the order of [`thunkscope_recorder::ThunkInfo::children`].
    pub fn nested_sequences(&self) -> Vec<SequenceId> {
        self.clone()
            .nested_sequences_mut()
            .into_iter()
            .map(|id| *id)
            .collect()
    }

    pub(crate) fn nested_sequences_mut(&mut self) -> Vec<&mut SequenceId> {
        match self {
            Self::Call { body, .. } | Self::AsyncStart { body, .. } => vec![body],
            Self::Conditional { branches } => branches.iter_mut().collect(),
            Self::While {
                condition, body, ..
            } => vec![condition, body],
            _ => Vec::new(),
        }
    }
}
