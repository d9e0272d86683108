//! The shapes of the arrays that a thunk transfers.

use thunkscope_hlo::ArrayShape;
use thunkscope_model::ValueId;
use thunkscope_thunks::Program;

pub(crate) fn get_array_shapes(program: &Program, values: &[ValueId]) -> Vec<ArrayShape> {
    program
        .filter_arrays(values)
        .filter_map(|value| value.shape.clone())
        .collect()
}
