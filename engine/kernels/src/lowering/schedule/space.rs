//! Rectangular iteration spaces, and the loops that traverse them.

use crate::build::{AccessStep, AxisProfile, BodySize, Builder, Index};

/// One loop: it moves a coordinate by `step`, `extent` times.
#[derive(Clone, Debug)]
pub(crate) struct LoopDim {
    pub dimension: usize,
    pub step: i64,
    pub extent: i64,
    /// The extent before outer loops were merged into this one.
    pub unmerged_extent: i64,
    pub profile: AxisProfile,
}

/// The points `origin + Σ step × index`, with `loops` ordered from the outermost.
#[derive(Clone, Debug)]
pub(crate) struct IterationSpace {
    pub origin: Vec<i64>,
    pub loops: Vec<LoopDim>,
    /// The size of the body that the loops' profiles were last taken from.
    pub body_size: BodySize,
}

impl LoopDim {
    fn resized(&self, step: i64, extent: i64) -> Self {
        Self {
            step,
            extent,
            unmerged_extent: extent,
            ..self.clone()
        }
    }

    /// Whether every access continues along `self` where it ends along `inner`.
    fn is_contiguous_with(&self, inner: &Self) -> bool {
        let mut steps = self.profile.steps.iter().zip(&inner.profile.steps);
        !self.profile.is_used_as_value
            && !inner.profile.is_used_as_value
            && steps.all(|pair| matches!(pair, (&AccessStep::Stride(outer), &AccessStep::Stride(step)) if outer == step * inner.extent))
    }
}

impl IterationSpace {
    /// All the points of an array of `sizes`, with its dimensions traversed in `order`.
    pub fn new(sizes: &[i64], order: &[usize]) -> Self {
        let loops = order.iter().map(|&dimension| LoopDim {
            dimension,
            step: 1,
            extent: sizes[dimension],
            unmerged_extent: sizes[dimension],
            profile: AxisProfile::default(),
        });
        Self {
            origin: vec![0; sizes.len()],
            loops: loops.filter(|loop_dim| loop_dim.extent > 1).collect(),
            body_size: BodySize::default(),
        }
    }

    /// The space of this one's loop indices, traversed in `order`. It can be partitioned and split
    /// again without invalidating this space's profiles.
    pub fn to_index_space(&self, order: &[usize]) -> Self {
        Self::new(&self.get_extents(), order)
    }

    /// A copy that is cheap to copy again, even for a concatenation of thousands.
    pub fn without_profiles(&self) -> Self {
        let mut unprofiled = self.clone();
        unprofiled
            .loops
            .iter_mut()
            .for_each(|loop_dim| loop_dim.profile = AxisProfile::default());
        unprofiled
    }

    pub fn get_extents(&self) -> Vec<i64> {
        self.loops.iter().map(|loop_dim| loop_dim.extent).collect()
    }

    /// The point at `indices`, one for each loop.
    pub fn compute_point(&self, b: &Builder, indices: &[Index]) -> Vec<Index> {
        let mut point: Vec<Index> = self.origin.iter().map(|&start| start.into()).collect();
        for (loop_dim, index) in self.loops.iter().zip(indices) {
            let index = match loop_dim.extent == loop_dim.unmerged_extent {
                true => index.clone(),
                false => b.create_placeholder(index.clone(), loop_dim.unmerged_extent - 1),
            };
            let coordinate = &mut point[loop_dim.dimension];
            *coordinate = coordinate.clone().add_scaled(&index, loop_dim.step);
        }
        point
    }

    /// The subspace in which loop `loop_index` covers `start..end`.
    pub fn slice_loop(&self, loop_index: usize, start: i64, end: i64) -> Self {
        let mut part = self.clone();
        let old = &self.loops[loop_index];
        part.origin[old.dimension] += start * old.step;
        part.loops[loop_index] = old.resized(old.step, end - start);
        part
    }

    /// Splits loop `loop_index` into two. The second has the extent `inner`, which must divide the
    /// original extent.
    pub fn split_loop(&mut self, loop_index: usize, inner: i64) {
        let old = self.loops[loop_index].clone();
        self.loops[loop_index] = old.resized(old.step * inner, old.extent / inner);
        self.loops
            .insert(loop_index + 1, old.resized(old.step, inner));
    }

    /// The full tiles of loop `loop_index`, split into two loops, then the remainder as one short
    /// tile.
    pub fn tile_loop(&self, loop_index: usize, tile: i64) -> Vec<Self> {
        let extent = self.loops[loop_index].extent;
        let tiled_extent = extent - extent % tile;
        let parts = [
            (0, tiled_extent, tile),
            (tiled_extent, extent, extent - tiled_extent),
        ]
        .into_iter();
        let parts = parts
            .filter(|(start, end, _)| start < end)
            .map(|(start, end, tile)| {
                let mut part = self.slice_loop(loop_index, start, end);
                part.split_loop(loop_index, tile);
                part
            });
        parts.collect()
    }

    /// Merges each pair of loops (outer first) that `can_merge` accepts and along which all
    /// accesses are contiguous.
    pub fn merge_loops(&mut self, can_merge: impl Fn(&Self, usize, usize) -> bool) {
        let pairs =
            |count| (0..count).flat_map(move |outer| (0..count).map(move |inner| (outer, inner)));
        while let Some((outer, inner)) = pairs(self.loops.len()).find(|&(outer, inner)| {
            outer != inner
                && can_merge(self, outer, inner)
                && self.loops[outer].is_contiguous_with(&self.loops[inner])
        }) {
            self.loops[inner].extent *= self.loops[outer].extent;
            self.loops.remove(outer);
        }
    }

    /// Estimates the cost of one point if `loop_index` is the vector loop, adding `exit_cost` each
    /// time that loop ends.
    pub fn estimate_vector_cost(&self, loop_index: usize, exit_cost: i64) -> f64 {
        const LANES: i64 = 8;
        const LOOP_COST: i64 = 4;
        const MASKED_LOAD_COST: i64 = 8;
        let LoopDim {
            extent, profile, ..
        } = &self.loops[loop_index];
        let accesses = profile
            .steps
            .iter()
            .enumerate()
            .map(|(access, step)| match step {
                AccessStep::Stride(0 | 1) => 0,
                AccessStep::Stride(-1 | 2) => 3,
                _ if access < self.body_size.store_count => 3 * LANES,
                _ => 2 * LANES,
            });
        let vector_count = (extent + LANES - 1) / LANES;
        let iteration_cost = self.body_size.variant_count
            + MASKED_LOAD_COST * self.body_size.guarded_load_count
            + accesses.sum::<i64>();
        (vector_count as f64 * iteration_cost as f64 + (LOOP_COST + exit_cost) as f64)
            / *extent as f64
    }

    /// The loop with the lowest `cost`, among those that have one; the innermost on a tie.
    pub fn find_cheapest_loop(&self, cost: impl Fn(usize) -> Option<f64>) -> Option<usize> {
        let costs = (0..self.loops.len())
            .rev()
            .filter_map(|loop_index| Some((loop_index, cost(loop_index)?)));
        costs
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(loop_index, _)| loop_index)
    }
}

/// Opens an axis for each extent.
pub(crate) fn open_axes(b: &Builder, extents: &[i64]) -> Vec<Index> {
    extents.iter().map(|&extent| b.open_axis(extent)).collect()
}
