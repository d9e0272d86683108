//! The JSON of a program's description in a recording. Released files depend on every name here: a
//! field may be added with `#[serde(default)]`, and none may be renamed or removed.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use thunkscope_model::{
    AllocationId, AllocationInfo, CommandBufferOrigin, Edge, Frame, FrameId, IndexVec, Platform,
    ProgramInfo, QueueId, QueueInfo, SequenceId, SequenceInfo, SerialReason, SourceShare, ThunkId,
    ThunkInfo, ThunkKind, TripBound, ValueId, ValueInfo, XlaProfile,
};
use thunkscope_recorder::RunSetup;

use crate::script::TimeOrigin;

/// The first chunk of each program.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    #[serde(
        serialize_with = "serialize_program",
        deserialize_with = "deserialize_program"
    )]
    pub program: Arc<ProgramInfo>,
    pub setup: RunSetup,
    pub xla_profile: Option<Arc<XlaProfile>>,
    /// Whether it was saved from a live store, and holds only the spans that the store had
    /// retained.
    #[serde(rename = "partial")]
    pub is_partial: bool,
    #[serde(default)]
    pub origin: TimeOrigin,
}

fn serialize_program<S: Serializer>(
    program: &Arc<ProgramInfo>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    StoredProgram::serialize(program, serializer)
}

fn deserialize_program<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Arc<ProgramInfo>, D::Error> {
    StoredProgram::deserialize(deserializer).map(Arc::new)
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ProgramInfo")]
struct StoredProgram {
    name: String,
    compiled_for: Platform,
    #[serde(rename = "own_schedule")]
    schedule_is_inferred: bool,
    no_reuse: bool,
    devices: u32,
    #[serde(with = "thunk_table")]
    thunks: IndexVec<ThunkId, ThunkInfo>,
    #[serde(with = "sequence_table")]
    sequences: IndexVec<SequenceId, SequenceInfo>,
    allocations: IndexVec<AllocationId, AllocationInfo>,
    values: IndexVec<ValueId, ValueInfo>,
    frames: IndexVec<FrameId, Frame>,
    queues: IndexVec<QueueId, QueueInfo>,
    counters: u32,
    #[serde(default)]
    command_buffer_origin: Option<CommandBufferOrigin>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ThunkInfo")]
struct StoredThunk {
    name: String,
    kind: ThunkKind,
    sequence: SequenceId,
    children: Vec<SequenceId>,
    after: Vec<Edge>,
    needs: Vec<ThunkId>,
    operation: String,
    op_name: String,
    source: Option<FrameId>,
    source_inherited: bool,
    stack: Vec<FrameId>,
    hlo: String,
    reads: Vec<ValueId>,
    writes: Vec<ValueId>,
    bytes_read: u64,
    bytes_written: u64,
    flops: u64,
    trip_count: Option<u64>,
    in_small_loop: bool,
    counters: Option<u32>,
    queues: Vec<QueueId>,
    #[serde(default)]
    command_buffer: Option<u32>,
    #[serde(default)]
    source_shares: Vec<SourceShare>,
    #[serde(default)]
    trip_bound: Option<TripBound>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SequenceInfo")]
struct StoredSequence {
    name: String,
    parent: Option<ThunkId>,
    thunks: Vec<ThunkId>,
    serial_in_xla: Option<SerialReason>,
}

/// Defines a module for `#[serde(with)]` that stores each row of a table through `$schema`.
macro_rules! define_table {
    ($module:ident, $id:ty, $row:ty, $schema:literal) => {
        mod $module {
            use super::*;

            #[derive(Serialize)]
            struct RowRef<'a>(#[serde(with = $schema)] &'a $row);

            #[derive(Deserialize)]
            struct Row(#[serde(with = $schema)] $row);

            pub fn serialize<S: Serializer>(
                table: &IndexVec<$id, $row>,
                serializer: S,
            ) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(table.iter().map(RowRef))
            }

            pub fn deserialize<'de, D: Deserializer<'de>>(
                deserializer: D,
            ) -> Result<IndexVec<$id, $row>, D::Error> {
                let rows = Vec::<Row>::deserialize(deserializer)?;
                Ok(rows.into_iter().map(|row| row.0).collect())
            }
        }
    };
}

define_table!(thunk_table, ThunkId, ThunkInfo, "StoredThunk");
define_table!(sequence_table, SequenceId, SequenceInfo, "StoredSequence");
