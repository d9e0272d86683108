//! Thunk programs: thunks over slices of preassigned buffers, and the order among them.
//!
//! [`Parts`] is a program as plain data, lowered from HLO, built by hand or read from a file.
//! [`Program::new`] verifies it and derives its graph. Nothing here runs anything.

mod custom;
mod describe;
mod graph;
mod lower;
mod parts;
mod program;
mod resource;
mod saved;
mod thunk;
mod thunk_sequence;
mod verify;

pub use custom::{Custom, CustomCall, CustomError, CustomThunk, Registry, ThunkRequirements};
pub use lower::lower_module;
pub use parts::{Parts, Sequence, Value};
pub use program::Program;
pub use resource::{Access, ConflictSet, Resource, ResourceUse};
pub use saved::{FORMAT_VERSION, is_saved_program};
pub use thunk::{Action, Thunk};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("thunk {thunk} is of kind `{kind}`, which is not registered")]
    UnknownKind { thunk: String, kind: String },
    #[error("thunk {thunk} of kind `{kind}` could not be loaded: {cause}")]
    Custom {
        thunk: String,
        kind: String,
        cause: CustomError,
    },
    #[error(
        "the program was saved in format {0} by a newer thunkscope; this one reads up to format {FORMAT_VERSION}"
    )]
    NewerFormat(u64),
    #[error("invalid or truncated saved program: {0}")]
    Syntax(serde_json::Error),
    #[error(transparent)]
    Hlo(#[from] thunkscope_hlo::Error),
}
