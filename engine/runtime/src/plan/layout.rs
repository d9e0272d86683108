//! The offset of each allocation in a device's arena.

use thunkscope_model::{AllocationId, IndexVec, Slice};
use thunkscope_thunks::Program;

use crate::Error;

/// An allocation of at least this size is aligned for CUDA's libraries and followed by padding, so
/// that arrays of one power-of-two size do not all map to the same cache sets.
const LARGE_ALLOCATION_BYTES: usize = 4096;

pub(crate) struct ArenaLayout {
    allocation_offsets: IndexVec<AllocationId, usize>,
    pub(crate) total_bytes: usize,
}

impl ArenaLayout {
    pub(super) fn new(program: &Program) -> Result<Self, Error> {
        let mut layout = Self {
            allocation_offsets: IndexVec::new(),
            total_bytes: 0,
        };
        for allocation in program.allocations() {
            let start = layout.allocate(allocation.size)?;
            layout.allocation_offsets.push(start);
        }
        Ok(layout)
    }

    pub(super) fn allocate(&mut self, bytes: u64) -> Result<usize, Error> {
        let compute_range = || {
            let bytes = usize::try_from(bytes).ok()?;
            let (alignment, gap) = if bytes >= LARGE_ALLOCATION_BYTES {
                (256, 256)
            } else {
                (64, 0)
            };
            let start = self.total_bytes.checked_next_multiple_of(alignment)?;
            Some((start, start.checked_add(bytes)?.checked_add(gap)?))
        };
        let (start, end) = compute_range().ok_or(Error::TooLarge)?;
        self.total_bytes = end;
        Ok(start)
    }

    pub(crate) fn get_offset(&self, slice: Slice) -> usize {
        self.allocation_offsets[slice.allocation] + slice.offset as usize
    }
}
