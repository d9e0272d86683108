//! Generates CUDA C.

mod expression;
mod nest;

use std::collections::HashMap;
use std::fmt::Write;

pub use nest::emit_nest;

/// More addresses than this are passed in a table, since a kernel's parameters must fit in 4 KiB.
pub const MAX_PARAMETERS: usize = 256;

/// Enough to saturate the largest GPU many times over. Beyond it, each block processes several
/// points.
const MAX_BLOCKS: u64 = 1 << 20;

/// One kernel. Its body names its buffers `b0`, `b1` and so on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelSource {
    pub buffer_count: usize,
    pub grid: Grid,
    body: String,
}

/// The mapping of independent points to threads.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Grid {
    pub block_count: u32,
    pub threads_per_block: u32,
    point_count: u64,
    /// The threads that share one point: 1, a warp or the whole block.
    threads_per_point: u32,
}

impl Grid {
    fn new(points: u64, lanes: u32) -> Self {
        let threads = points
            .saturating_mul(lanes.into())
            .min(256)
            .next_multiple_of(32)
            .max(lanes.into());
        let blocks = points.div_ceil(threads / u64::from(lanes)).min(MAX_BLOCKS);
        Self {
            block_count: blocks as u32,
            threads_per_block: threads as u32,
            point_count: points,
            threads_per_point: lanes,
        }
    }

    /// Returns the header of the grid-stride loop over `point`.
    fn format_loop_header(&self) -> String {
        let Self {
            block_count: blocks,
            threads_per_block: threads,
            point_count: points,
            threads_per_point: lanes,
        } = *self;
        let (points_per_block, ty) = (u64::from(threads / lanes), choose_index_type(points));
        let step = points_per_block * u64::from(blocks);
        format!(
            "for ({ty} point = ({ty})blockIdx.x * {points_per_block} + threadIdx.x / {lanes}; point < {points}u; point += {step}u) {{\n"
        )
    }
}

/// Returns the narrowest type that does not overflow when any step used here is added to `count`.
fn choose_index_type(count: u64) -> &'static str {
    if count < 1 << 31 { "u32" } else { "u64" }
}

/// The distinct kernels of a program.
#[derive(Default)]
pub struct TranslationUnit {
    function_indices: HashMap<KernelSource, usize>,
    text: String,
}

impl TranslationUnit {
    pub fn format_function_name(function_index: usize) -> String {
        format!("kernel_{function_index}")
    }

    /// Returns the index of `function`. Equal functions share an index.
    pub fn add_function(&mut self, function: KernelSource) -> usize {
        let (next, text) = (self.function_indices.len(), &mut self.text);
        *self.function_indices.entry(function).or_insert_with_key(|KernelSource { buffer_count: buffers, grid, body }| {
            let names = (0..*buffers).map(|buffer| format!("u8* b{buffer}"));
            let (parameters, locals) = if *buffers <= MAX_PARAMETERS {
                (names.collect::<Vec<_>>().join(", "), String::new())
            } else {
                ("u8* const* table".into(), names.enumerate().map(|(i, name)| format!("{name} = table[{i}];\n")).collect())
            };
            let (threads, name) = (grid.threads_per_block, Self::format_function_name(next));
            let _ = write!(text, "\nextern \"C\" __global__ void __launch_bounds__({threads}) {name}({parameters}) {{\n{locals}{body}}}\n");
            next
        })
    }

    /// Returns the source and its function count.
    pub fn finish(self) -> (String, usize) {
        (
            include_str!("prelude.cu").to_owned() + &self.text,
            self.function_indices.len(),
        )
    }
}
