//! The arrays of a transfer, and their shapes.

use std::sync::Arc;

use thunkscope_hlo::{ArrayShape, ElementType, Literal};
use thunkscope_model::{INFEED, QueueId, ThunkId};
use thunkscope_thunks::Program;

/// One array of a transfer, in logical order.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    pub ty: ElementType,
    pub dims: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> From<&'a Literal> for Leaf<'a> {
    fn from(literal: &'a Literal) -> Self {
        Self {
            ty: literal.ty(),
            dims: literal.dims(),
            bytes: literal.bytes(),
        }
    }
}

/// A transfer whose arrays are immutable for its lifetime.
pub trait Lent: Send {
    fn leaves(&self) -> Vec<Leaf<'_>>;
}

impl Lent for Arc<[Literal]> {
    fn leaves(&self) -> Vec<Leaf<'_>> {
        self.iter().map(Leaf::from).collect()
    }
}

/// The shapes that a thunk moves through a queue.
pub(crate) fn get_transfer_shapes(
    program: &Program,
    thunk: ThunkId,
    queue: QueueId,
) -> impl Iterator<Item = &ArrayShape> + Clone {
    let thunk = &program.thunks()[thunk];
    program
        .filter_arrays(if queue == INFEED {
            &thunk.results
        } else {
            &thunk.operands
        })
        .filter_map(|value| value.shape.as_ref())
}

pub(crate) fn format_tuple(shapes: impl Iterator<Item = impl ToString>) -> String {
    format!(
        "({})",
        shapes
            .map(|shape| shape.to_string())
            .collect::<Vec<_>>()
            .join(", ")
    )
}
