//! Typed ids and the description of a program, which the engine writes and every observer reads.
//!
//! [`ProgramInfo`], [`ThunkInfo`] and [`SequenceInfo`] have no serialized form here: the recording
//! file and the JSON API each define their own. Ids, enums and plain values serialize as they are.

mod command_buffers;
mod ids;
mod profile;
mod program;
mod tree;
mod usage;

pub use ids::*;
pub use index_vec::{Idx, IndexSlice, IndexVec, index_vec};
pub use profile::{SampledProfile, XlaProfile, XlaTime};
pub use program::*;
pub use usage::*;
