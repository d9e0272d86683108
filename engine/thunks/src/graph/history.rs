//! The last writer of each segment of an address space, and its readers since.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use thunkscope_model::{AllocationId, Slice, ValueId};

use crate::{Access, Resource};

/// A thunk's position in its sequence, and the value that it accesses at the address.
pub(super) type AccessSite = (u32, Option<ValueId>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum AddressSpace {
    Allocation(AllocationId),
    Resource(Resource),
}

/// A range that overlaps another exactly when XLA says that the two conflict.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    space: AddressSpace,
    start: u64,
    end: u64,
}

impl Extent {
    /// Offsets are doubled so that an empty slice occupies a point between two bytes. It then
    /// overlaps equal slices and the slices that span that point.
    pub(super) fn from_slice(slice: Slice) -> Self {
        let (start, end) = match slice.size {
            0 => (2 * slice.offset, 2 * slice.offset + 1),
            _ => (2 * slice.offset + 1, 2 * slice.end()),
        };
        Self {
            space: AddressSpace::Allocation(slice.allocation),
            start,
            end,
        }
    }

    pub(super) fn from_resource(resource: Resource) -> Self {
        Self {
            space: AddressSpace::Resource(resource),
            start: 0,
            end: 1,
        }
    }
}

/// The accesses to one location that a later access may depend on.
#[derive(Clone, Default)]
pub(super) struct Accessors {
    pub(super) writer: Option<AccessSite>,
    readers: Vec<AccessSite>,
}

impl Accessors {
    /// A write needs no edge from the last writer if it has edges from that writer's readers.
    pub(super) fn get_conflicts(&self, access: Access) -> &[AccessSite] {
        match access {
            Access::Write if !self.readers.is_empty() => &self.readers,
            _ => self.writer.as_slice(),
        }
    }

    pub(super) fn add_access(&mut self, site: AccessSite, access: Access) {
        match access {
            Access::Read if self.readers.last().is_some_and(|last| last.0 == site.0) => {}
            Access::Read => self.readers.push(site),
            Access::Write => {
                self.writer = Some(site);
                self.readers.clear();
            }
        }
    }
}

/// The disjoint segments of one address space, keyed by start, each with its end.
type Segments = BTreeMap<u64, (u64, Accessors)>;

#[derive(Default)]
pub(super) struct AccessHistory(FxHashMap<AddressSpace, Segments>);

impl AccessHistory {
    /// The earlier accesses that a new one directly depends on. It follows all other conflicting
    /// accesses transitively.
    pub(super) fn find_conflicts(
        &self,
        extent: Extent,
        access: Access,
    ) -> impl Iterator<Item = AccessSite> + '_ {
        let before_end = self
            .0
            .get(&extent.space)
            .into_iter()
            .flat_map(move |segments| segments.range(..extent.end).rev());
        let overlapping = before_end.take_while(move |(_, (end, _))| *end > extent.start);
        overlapping
            .flat_map(move |(_, (_, accessors))| accessors.get_conflicts(access).iter().copied())
    }

    pub(super) fn add_access(&mut self, extent: Extent, site: AccessSite, access: Access) {
        let Extent { space, start, end } = extent;
        let segments = self.0.entry(space).or_default();
        if let Some((segment_end, accessors)) = segments.get_mut(&start)
            && *segment_end == end
        {
            return accessors.add_access(site, access);
        }
        split_segment(segments, start);
        split_segment(segments, end);
        let mut gaps = Vec::new();
        let mut covered_end = start;
        if access == Access::Write {
            segments.extract_if(start..end, |_, _| true).for_each(drop);
        } else {
            for (&segment_start, (segment_end, accessors)) in segments.range_mut(start..end) {
                gaps.push((covered_end, segment_start));
                accessors.add_access(site, access);
                covered_end = *segment_end;
            }
        }
        for (gap_start, gap_end) in gaps
            .into_iter()
            .chain([(covered_end, end)])
            .filter(|(from, to)| from < to)
        {
            let mut accessors = Accessors::default();
            accessors.add_access(site, access);
            segments.insert(gap_start, (gap_end, accessors));
        }
    }
}

fn split_segment(segments: &mut Segments, offset: u64) {
    if let Some((_, (end, accessors))) = segments.range_mut(..offset).next_back()
        && *end > offset
    {
        let tail = (std::mem::replace(end, offset), accessors.clone());
        segments.insert(offset, tail);
    }
}
