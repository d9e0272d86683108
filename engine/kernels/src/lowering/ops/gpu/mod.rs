//! GPU lowerings that do more total work, but use one thread per element.

mod convolution;
mod scatter;
mod sort;

use thunkscope_library::Call;

use crate::lowering::Lowering;
use crate::view::StridedView;

/// Returns a view of the memory of `base` with `dimensions`, each a size and a stride.
fn make_view(
    base: &StridedView,
    dimensions: impl IntoIterator<Item = (usize, usize)>,
) -> StridedView {
    let signed = |(size, stride)| (size as i64, stride as i64);
    let (sizes, strides) = dimensions.into_iter().map(signed).unzip();
    StridedView {
        sizes,
        strides,
        ..*base
    }
}

impl Lowering<'_> {
    /// Adds stages that implement `call` if the GPU has no library for it. Returns whether it did.
    pub(super) fn expand_library_call(
        &mut self,
        call: &Call,
        operands: &[StridedView],
        results: &[StridedView],
    ) -> bool {
        match call {
            Call::Convolution(call) => self.lower_convolution_as_dot(call, operands, &results[0]),
            Call::Sort(call) => self.lower_sort_by_keys(call, operands, results),
            Call::TopK(call) => self.lower_top_k(call, &operands[0], results),
            Call::Dot(_) | Call::SparseProduct(_) | Call::Fft(_) | Call::Lapack(_) => return false,
        }
        true
    }
}
