//! XLA's HLO: its text format, shapes, literals and buffer assignments.
//!
//! [`parse`] is the only way to get a [`Module`], and it verifies its input, so every module is
//! well formed. [`Buffers`] gives the same guarantee for slices of allocations.

#[macro_use]
mod keywords;

mod ids;
mod metadata;

mod attributes;
mod buffers;
mod config;
mod element;
mod error;
pub mod limits;
mod literal;
mod module;
mod op;
mod parse;
mod print;
mod shape;
mod source;
mod verify;

pub use attributes::*;
pub use buffers::*;
pub use config::BackendConfig;
pub use element::{ElementType, FloatFormat, SpecialValues};
pub use error::Error;
pub use ids::FrameId;
pub use ids::{ComputationId, InstrId};
pub use literal::Literal;
pub use metadata::{Frame, LIBRARIES, Metadata};
pub use module::{Computation, InputOutputAlias, Instruction, Module};
pub use op::{BinaryOp, Op, UnaryOp};
pub use parse::{parse, parse_shape, read_text};
pub use shape::{ArrayShape, Dims, Layout, Shape};
