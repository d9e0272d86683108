//! Assigns each alias group an allocation and an offset. Temporaries with disjoint live ranges
//! share bytes of one allocation.

use std::collections::{BTreeMap, BTreeSet};

use crate::buffers::dataflow::{BufferLocation, Dataflow};
use crate::buffers::{Allocation, AllocationKind, Buffers};
use crate::limits::MAX_ARRAY_BYTES;
use crate::verify::ensure;
use crate::{ComputationId, InstrId, Module, Op};

const ALIGNMENT: usize = 64;
/// Reusing fewer bytes than this is not worth the dependencies that it adds between thunks.
const MIN_REUSED_BYTES: usize = 1024;

#[derive(Clone, Default)]
struct GroupAllocation {
    size: usize,
    /// Set if the group needs its own allocation.
    kind: Option<AllocationKind>,
    live_range: Option<(usize, usize)>,
}

pub(super) fn allocate_buffers(module: &Module, mut dataflow: Dataflow) -> Result<Buffers, String> {
    let representatives: Vec<usize> = dataflow
        .value_ids()
        .map(|id| dataflow.find_group(id).index())
        .collect();
    let mut liveness = LivenessAnalysis {
        module,
        dataflow: &dataflow,
        representatives: &representatives,
        groups: vec![GroupAllocation::default(); representatives.len()],
        current_time: 0,
    };
    liveness.visit_sequence(module.entry);
    let mut groups = liveness.groups;
    for value in dataflow.get_values(module.root()) {
        groups[representatives[value.index()]].kind = Some(AllocationKind::Output);
    }
    for (value, &representative) in dataflow.values.iter().zip(&representatives) {
        let (group, definition) = (&mut groups[representative], &module[value.defined_by]);
        group.size = group.size.max(value.size);
        match definition.op {
            Op::Constant(_) => group.kind = Some(AllocationKind::Constant),
            Op::Parameter(number) if definition.parent == module.entry => {
                group.kind = Some(AllocationKind::Parameter(number))
            }
            // Equal empty slices conflict, which would chain unrelated tokens.
            _ if value.size == 0 => group.kind = group.kind.or(Some(AllocationKind::Temp)),
            _ => {}
        }
    }

    let mut allocations = vec![Allocation {
        size: 0,
        kind: AllocationKind::Temp,
    }];
    let mut locations: Vec<BufferLocation> = vec![(0, 0); groups.len()];
    let mut events = Vec::new();
    for (representative, group) in groups
        .iter()
        .enumerate()
        .filter(|&(value, _)| representatives[value] == value)
    {
        let (start, end) = group.live_range.unwrap_or_default();
        match group.kind {
            Some(kind) => {
                locations[representative] = (allocations.len(), 0);
                allocations.push(Allocation {
                    size: group.size,
                    kind,
                });
            }
            None if group.size < MIN_REUSED_BYTES => {
                events.push((0, HeapEvent::Allocate, representative))
            }
            None => events.extend([
                (start, HeapEvent::Allocate, representative),
                (end, HeapEvent::Free, representative),
            ]),
        }
    }
    events.sort_unstable();
    let mut heap = Heap::default();
    for (_, event, representative) in events {
        let size = groups[representative].size.next_multiple_of(ALIGNMENT);
        match event {
            HeapEvent::Allocate => locations[representative].1 = heap.allocate(size),
            HeapEvent::Free => heap.free(locations[representative].1, size),
        }
        ensure!(
            heap.size <= MAX_ARRAY_BYTES,
            "its temporaries are over the limit of {} TiB",
            MAX_ARRAY_BYTES >> 40
        );
    }
    allocations[0].size = heap.size;
    Ok(dataflow.into_buffers(allocations, &locations))
}

/// At equal times, results are allocated before operands are freed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HeapEvent {
    Allocate,
    Free,
}

/// Computes live ranges on one linear timeline, with callees nested inside their callers.
struct LivenessAnalysis<'a> {
    module: &'a Module,
    dataflow: &'a Dataflow,
    /// The first value of each value's alias group.
    representatives: &'a [usize],
    groups: Vec<GroupAllocation>,
    current_time: usize,
}

impl LivenessAnalysis<'_> {
    fn visit_sequence(&mut self, id: ComputationId) {
        let module = self.module;
        for &id in module[id]
            .instructions
            .iter()
            .filter(|&&id| module[id].op.is_thunk())
        {
            self.current_time += 1;
            module[id]
                .op
                .sequenced_computations()
                .into_iter()
                .for_each(|callee| self.visit_sequence(callee));
            // This follows the callees, so a loop's operands stay live through every iteration.
            module[id]
                .operands
                .iter()
                .chain([&id])
                .for_each(|&id| self.mark_live(id));
            if module[id].op == Op::AsyncDone {
                self.mark_callees_live(module.find_async_start(id));
            }
        }
        self.current_time += 1;
        self.mark_live(module[id].root);
    }

    fn mark_live(&mut self, id: InstrId) {
        for value in self.dataflow.get_values(id) {
            let live_range = &mut self.groups[self.representatives[value.index()]].live_range;
            *live_range = Some((
                live_range.map_or(self.current_time, |(start, _)| start),
                self.current_time,
            ));
        }
    }

    /// Marks every value in the callees of instruction `id` as live.
    fn mark_callees_live(&mut self, id: InstrId) {
        let module = self.module;
        for &inner in module[id]
            .op
            .sequenced_computations()
            .iter()
            .flat_map(|&callee| &module[callee].instructions)
        {
            self.mark_live(inner);
            self.mark_callees_live(inner);
        }
    }
}

/// A best-fit allocator of offsets.
#[derive(Default)]
struct Heap {
    size: usize,
    /// Free ranges, as offset to size and as (size, offset).
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Heap {
    fn allocate(&mut self, size: usize) -> usize {
        // If no free range is large enough, the heap grows, starting in its last range if that is
        // free.
        let best_fit = self
            .by_size
            .range((size, 0)..)
            .next()
            .map(|&(_, offset)| offset);
        let offset = best_fit
            .or_else(|| self.find_range_ending_at(self.size))
            .unwrap_or(self.size);
        let range_size = self.remove_range(offset);
        if range_size > size {
            self.free(offset + size, range_size - size);
        }
        self.size = self.size.max(offset + size);
        offset
    }

    fn free(&mut self, offset: usize, size: usize) {
        let start = self.find_range_ending_at(offset).unwrap_or(offset);
        let size = self.remove_range(start) + size + self.remove_range(offset + size);
        self.by_offset.insert(start, size);
        self.by_size.insert((size, start));
    }

    fn find_range_ending_at(&self, end: usize) -> Option<usize> {
        let (&offset, &size) = self.by_offset.range(..end).next_back()?;
        (offset + size == end).then_some(offset)
    }

    /// Removes the free range at `offset` and returns its size, or 0 if there is none.
    fn remove_range(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }
}
