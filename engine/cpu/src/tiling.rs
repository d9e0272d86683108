//! Chooses a nest's vector width, interleave count and parallel split.

use thunkscope_kernels::ir::{Access, Block, LoopNest, Statement, Type, Value};

use crate::loop_analysis::visit_statements;
use crate::{Target, loop_analysis};

/// The number of independent dependency chains that saturates the arithmetic units: their count
/// times their latency.
const DEPENDENCY_CHAINS: u32 = 8;

/// Slightly more than the register count, since a spill costs less than an idle unit.
const MAX_LIVE_VECTORS: u32 = 20;

/// The maximum statement count of a loop body after interleaving.
const MAX_INTERLEAVED_SIZE: u32 = 384;

/// The corresponding limit for a transpose, which gains far more.
const MAX_TRANSPOSED_SIZE: u32 = 768;

/// The amount of work at which a nest's arrays no longer fit the L1 cache.
const OUT_OF_CACHE_WORK: u64 = 32_000;

/// The minimum duration of a chunk for another worker. Dispatching one takes about a microsecond.
const MIN_CHUNK_NS: u64 = 4_000;

/// An axis with this many units divides evenly enough among any usual number of workers.
const SUFFICIENT_UNITS: u64 = 32;

/// The shape of one iteration of a vector loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VectorShape {
    /// The lane count: 1 if the target cannot vectorize the loop.
    pub lanes: u8,
    /// The type of a mask that does not come from a comparison.
    pub mask_type: Type,
    /// How many vectors are interleaved.
    pub interleave_count: u8,
}

impl VectorShape {
    pub(crate) const SCALAR: Self = Self {
        lanes: 1,
        mask_type: Type::I32,
        interleave_count: 1,
    };

    /// Chooses the shape for a loop of `extent` iterations with the loop-carried values `carried`.
    pub(crate) fn choose(
        target: Target,
        nest: &LoopNest,
        counter: Value,
        extent: u64,
        body: &Block,
        carried: &[Value],
    ) -> Self {
        let types = loop_analysis::collect_vector_types(nest, counter, body, carried);
        let [has_narrow, has_wide] = [32, 64].map(|bits| types.iter().any(|ty| ty.bits() == bits));
        if has_narrow && has_wide && !target.has_partial_vectors() {
            return Self::SCALAR;
        }
        let lanes = target.vector_bytes() / if has_wide { 8 } else { 4 };
        let lanes = if extent <= 4 { lanes.min(4) } else { lanes };
        let preferred_count = choose_interleave_count(nest, body, carried.len() as u32).min(4);
        let count = u64::from(preferred_count)
            .min(extent.div_ceil(lanes.into()))
            .max(1);
        Self {
            lanes: lanes as u8,
            mask_type: if has_wide { Type::I64 } else { Type::I32 },
            interleave_count: count as u8,
        }
    }

    pub(crate) fn get_step(self) -> u64 {
        u64::from(self.lanes) * u64::from(self.interleave_count)
    }
}

/// Returns how many copies of `body` fit the registers and the code size limit.
fn choose_interleave_count(nest: &LoopNest, body: &Block, carried_count: u32) -> u32 {
    let (mut size, mut accumulator_count) = (0, carried_count);
    visit_statements(body, false, &mut |statement| {
        size += 1;
        if let Statement::Loop(inner) = statement {
            accumulator_count = accumulator_count.max(inner.carried.len() as u32);
        }
    });
    let register_limit = match accumulator_count {
        0 => MAX_LIVE_VECTORS / loop_analysis::compute_register_pressure(nest, body),
        _ => DEPENDENCY_CHAINS / accumulator_count,
    };
    1 << register_limit
        .min(MAX_INTERLEAVED_SIZE / size.max(1))
        .max(1)
        .ilog2()
}

/// How a nest is divided among workers: each call runs a subrange of `0..unit_count` along `axis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ParallelSplit {
    pub axis: usize,
    pub unit_count: u64,
    /// With more chunks than this, the dispatch overhead would outweigh the gain.
    pub max_chunks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    /// The vector shape of the innermost axis.
    pub(crate) vector_shape: VectorShape,
    /// The number of points of the second-innermost axis in one tile.
    pub(crate) row_count: u8,
    /// Whether a tile consists of `lanes` × `lanes` squares that are transposed in registers.
    pub(crate) is_transposed: bool,
    pub split: Option<ParallelSplit>,
}

impl Tiling {
    pub(crate) fn choose(target: Target, nest: &LoopNest) -> Self {
        let mut tiling = Self {
            vector_shape: VectorShape::SCALAR,
            row_count: 1,
            is_transposed: false,
            split: None,
        };
        if let Some(last) = nest.axes.last().filter(|_| nest.is_vector) {
            tiling.vector_shape =
                VectorShape::choose(target, nest, last.counter, last.extent, &last.body, &[]);
            tiling.choose_row_count(nest);
        }
        tiling.split = tiling.choose_split(nest);
        tiling
    }

    /// Tiles several rows to transpose them in registers, or to give a serial loop enough
    /// dependency chains, which in a matrix product also share their loads.
    fn choose_row_count(&mut self, nest: &LoopNest) {
        let [.., rows, last] = &nest.axes[..] else {
            return;
        };
        let (mut size, mut is_transposed, mut has_loops, mut has_constant_trips) =
            (0, false, false, true);
        visit_statements(&last.body, false, &mut |statement| {
            size += 1;
            if let Statement::Loop(inner) = statement {
                has_loops = true;
                has_constant_trips &= nest.get_constant(inner.trip_count).is_some();
            }
            if let Some(address) = loop_analysis::get_address(nest, statement)
                && let Access::Strided(2..) = nest.classify_access(address, last.counter)
            {
                is_transposed |= address.terms.contains(&(rows.counter, 1));
            }
        });
        let lanes = self.vector_shape.lanes;
        if !has_constant_trips || lanes == 1 {
            return;
        }
        if is_transposed
            && rows.extent >= lanes.into()
            && size * u32::from(lanes) <= MAX_TRANSPOSED_SIZE
        {
            // With a power-of-two stride, a cache line is evicted before its second use, so the
            // tile covers the whole line.
            let side = 2 * u32::from(lanes);
            let is_doubled = nest.estimated_work >= OUT_OF_CACHE_WORK
                && rows.extent.min(last.extent) >= side.into()
                && size * side * 2 <= MAX_TRANSPOSED_SIZE;
            let square_count = 1 + u8::from(is_doubled);
            (
                self.row_count,
                self.vector_shape.interleave_count,
                self.is_transposed,
            ) = (square_count * lanes, square_count, true);
        } else if has_loops {
            let preferred_count = choose_interleave_count(nest, &last.body, 0)
                / u32::from(self.vector_shape.interleave_count);
            self.row_count = rows.extent.min(preferred_count.max(1).into()) as u8;
        }
    }

    /// How many times the innermost block is repeated in one iteration.
    pub(crate) fn count_body_copies(&self) -> usize {
        usize::from(self.row_count) * usize::from(self.vector_shape.interleave_count)
    }

    /// Returns the counter increment per iteration of `axis`.
    pub(crate) fn get_step(&self, nest: &LoopNest, axis: usize) -> u64 {
        match nest.axes.len() - axis {
            1 => self.vector_shape.get_step(),
            2 => self.row_count.into(),
            _ => 1,
        }
    }

    fn choose_split(&self, nest: &LoopNest) -> Option<ParallelSplit> {
        let mut is_vectorized = self.vector_shape.lanes > 1;
        for block in loop_analysis::iter_blocks(nest) {
            visit_statements(block, false, &mut |statement| {
                is_vectorized |= matches!(statement, Statement::Loop(inner) if inner.is_vector);
            });
        }
        let primitives_per_ns = if is_vectorized { 32 } else { 6 };
        let max_chunks = nest.estimated_work / primitives_per_ns / MIN_CHUNK_NS;
        let splits = nest
            .axes
            .iter()
            .enumerate()
            .map(|(axis, loop_axis)| ParallelSplit {
                axis,
                unit_count: loop_axis.extent.div_ceil(self.get_step(nest, axis)),
                max_chunks,
            });
        // Ties go to the outermost axis, whose chunks are the most contiguous.
        let best = splits
            .rev()
            .max_by_key(|split| split.unit_count.min(SUFFICIENT_UNITS))?;
        (best.unit_count.min(max_chunks) >= 2).then_some(best)
    }
}
