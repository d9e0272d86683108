//! The order among the thunks of each sequence, from their buffer and resource conflicts.
//!
//! XLA tests every pair of thunks. Here each use is tested only against the last writer and the
//! readers since, which gives the same reachability in about linear time.

mod history;
mod reduce;

use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::{
    Edge, EdgeReason, IndexSlice, IndexVec, SequenceId, SequenceInfo, SerialReason, Slice, ThunkId,
    ValueId, index_vec,
};

use self::history::{AccessHistory, Accessors, Extent};
use crate::{Access, Action, ConflictSet, Resource, Thunk, Value};

/// The bound under which XLA:CPU does not bother with its graph.
const SMALL_BUFFER_BYTES: u64 = 512;

/// The values and resources that a thunk accesses, nested thunks included.
#[derive(Clone, Default)]
struct ThunkAccesses {
    values: Vec<(ValueId, Access)>,
    resources: ConflictSet,
}

/// The dependency fields of `ProgramInfo`, under the same names.
pub(crate) struct DependencyGraph {
    /// By thunk.
    pub after: IndexVec<ThunkId, Vec<Edge>>,
    pub needs: IndexVec<ThunkId, Vec<ThunkId>>,
    /// By sequence.
    pub serial_in_xla: IndexVec<SequenceId, Option<SerialReason>>,
}

struct GraphBuilder<'a> {
    thunks: &'a IndexSlice<ThunkId, [Thunk]>,
    values: &'a IndexSlice<ValueId, [Value]>,
    sequences: &'a IndexSlice<SequenceId, [SequenceInfo]>,
    graph: DependencyGraph,
    /// The buffers of each async body, which stay in use until its done.
    in_flight: FxHashMap<u32, Vec<(ValueId, Access)>>,
}

pub(crate) fn build_graph(
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    values: &IndexSlice<ValueId, [Value]>,
    sequences: &IndexSlice<SequenceId, [SequenceInfo]>,
) -> DependencyGraph {
    let mut builder = GraphBuilder {
        thunks,
        values,
        sequences,
        graph: DependencyGraph {
            after: index_vec![Vec::new(); thunks.len()],
            needs: index_vec![Vec::new(); thunks.len()],
            serial_in_xla: index_vec![None; sequences.len()],
        },
        in_flight: FxHashMap::default(),
    };
    builder.connect_sequence(SequenceId::ENTRY);
    builder.graph
}

impl GraphBuilder<'_> {
    /// Connects a sequence and those nested in it, and returns the uses of each of its thunks.
    fn connect_sequence(&mut self, id: SequenceId) -> Vec<ThunkAccesses> {
        let members = &self.sequences[id].thunks;
        let uses: Vec<ThunkAccesses> = members
            .iter()
            .map(|&thunk| self.collect_accesses(thunk))
            .collect();
        let mut history = SequenceHistory {
            values: self.values,
            bytes: AccessHistory::default(),
            groups: FxHashMap::default(),
        };
        let mut candidates = Vec::with_capacity(members.len());
        let (mut edges, mut needs) = (Vec::new(), Vec::new());
        for (position, (&thunk, uses)) in members.iter().zip(&uses).enumerate() {
            history.find_conflicts(uses, &mut edges, &mut needs);
            let needs = needs.drain(..).map(|earlier| members[earlier as usize]);
            self.graph.needs[thunk] = needs.collect();
            candidates.push(edges.clone());
            edges.clear();
            history.add_accesses(position as u32, uses);
        }
        let predecessors: Vec<Vec<u32>> = candidates
            .iter()
            .map(|edges| edges.iter().map(|edge| edge.from.raw()).collect())
            .collect();
        for ((&thunk, edges), is_required) in members
            .iter()
            .zip(candidates)
            .zip(reduce::find_required_edges(&predecessors))
        {
            let retained = edges
                .into_iter()
                .zip(is_required)
                .filter(|&(_, is_required)| is_required);
            self.graph.after[thunk] = retained
                .map(|(edge, _)| Edge {
                    from: members[edge.from.index()],
                    ..edge
                })
                .collect();
        }
        self.graph.serial_in_xla[id] = self.find_serial_reason(&predecessors, &uses);
        uses
    }

    fn collect_accesses(&mut self, id: ThunkId) -> ThunkAccesses {
        let thunk = &self.thunks[id];
        let reads = thunk.operands.iter().map(|&value| (value, Access::Read));
        let writes = thunk.results.iter().map(|&value| (value, Access::Write));
        let mut uses = ThunkAccesses {
            values: reads.chain(writes).collect(),
            resources: thunk.resources.iter().copied().collect(),
        };
        let direct_count = uses.values.len();
        for child in thunk.action.nested_sequences() {
            for nested in self.connect_sequence(child) {
                uses.values.extend(nested.values);
                nested
                    .resources
                    .iter()
                    .for_each(|used| uses.resources.insert(used));
            }
        }
        if let Action::AsyncDone { label } = thunk.action {
            uses.values
                .extend(self.in_flight.get(&label).into_iter().flatten());
        }
        if uses.values.len() > direct_count {
            let mut seen = FxHashSet::default();
            uses.values.retain(|&(value, access)| {
                let value = &self.values[value];
                seen.insert((value.slice, value.group, value.shape.is_some(), access))
            });
        }
        if let Action::AsyncStart { label, .. } = thunk.action {
            self.in_flight.insert(label, uses.values.clone());
        }
        uses
    }

    fn find_serial_reason(
        &self,
        predecessors: &[Vec<u32>],
        uses: &[ThunkAccesses],
    ) -> Option<SerialReason> {
        let mut sizes = uses
            .iter()
            .flat_map(|uses| &uses.values)
            .map(|&(value, _)| self.values[value].slice.size);
        if predecessors
            .iter()
            .skip(1)
            .zip(0..)
            .all(|(from, previous)| from.last() == Some(&previous))
        {
            Some(SerialReason::Chain)
        } else if predecessors.len() <= SerialReason::MAX_FEW_THUNKS {
            Some(SerialReason::FewThunks)
        } else {
            sizes
                .all(|size| size <= SMALL_BUFFER_BYTES)
                .then_some(SerialReason::SmallBuffers)
        }
    }
}

/// The accesses of a sequence's thunks so far. Thunks are identified by their position in it.
struct SequenceHistory<'a> {
    values: &'a IndexSlice<ValueId, [Value]>,
    bytes: AccessHistory,
    /// The same accesses, as if no two groups of arrays shared memory.
    groups: FxHashMap<u32, Accessors>,
}

impl SequenceHistory<'_> {
    fn iter_extents<'a>(
        values: &'a IndexSlice<ValueId, [Value]>,
        uses: &'a ThunkAccesses,
    ) -> impl Iterator<Item = (Extent, Option<ValueId>, Access, EdgeReason)> {
        let value_extent = |&(id, access): &(ValueId, Access)| match &values[id] {
            Value {
                shape: Some(_),
                slice,
                ..
            } => (
                Extent::from_slice(*slice),
                Some(id),
                access,
                EdgeReason::Reuse,
            ),
            token => (
                Extent::from_resource(Resource::Token(token.slice)),
                Some(id),
                access,
                EdgeReason::Token,
            ),
        };
        let resources = uses.resources.iter().map(|used| {
            let reason = if used.resource == Resource::Communicator {
                EdgeReason::Communicator
            } else {
                EdgeReason::Token
            };
            (
                Extent::from_resource(used.resource),
                None,
                used.access,
                reason,
            )
        });
        uses.values.iter().map(value_extent).chain(resources)
    }

    fn make_edge(
        &self,
        (from, earlier): history::AccessSite,
        later: Option<ValueId>,
        reason: EdgeReason,
    ) -> Edge {
        let values = earlier.zip(later);
        let shared = |(a, b): (ValueId, ValueId)| {
            let (a, b) = (self.values[a].slice, self.values[b].slice);
            let offset = a.offset.max(b.offset);
            Slice {
                allocation: a.allocation,
                offset,
                size: a.end().min(b.end()).saturating_sub(offset),
            }
        };
        Edge {
            // A position in the sequence, until the reduced edges are stored.
            from: ThunkId::from_raw(from),
            reason,
            values,
            bytes: values
                .filter(|_| matches!(reason, EdgeReason::Data | EdgeReason::Reuse))
                .map(shared),
        }
    }

    /// Fills two empty lists: `edges` with one edge from each thunk that conflicts with `uses`,
    /// under its strongest reason, and `needs` with the thunks that would precede it even without
    /// buffer reuse.
    fn find_conflicts(&self, uses: &ThunkAccesses, edges: &mut Vec<Edge>, needs: &mut Vec<u32>) {
        for (extent, value, access, reason) in Self::iter_extents(self.values, uses) {
            for site in self.bytes.find_conflicts(extent, access) {
                edges.push(self.make_edge(site, value, reason));
                needs.extend((reason != EdgeReason::Reuse).then_some(site.0));
            }
            let array = value
                .filter(|_| reason == EdgeReason::Reuse)
                .map(|id| &self.values[id]);
            let Some((array, accessors)) =
                array.and_then(|array| Some((array, self.groups.get(&array.group)?)))
            else {
                continue;
            };
            let is_overlapping = |site: &&history::AccessSite| {
                site.1
                    .is_some_and(|id| self.values[id].slice.conflicts_with(&array.slice))
            };
            needs.extend(
                accessors
                    .get_conflicts(access)
                    .iter()
                    .filter(is_overlapping)
                    .map(|site| site.0),
            );
            if access == Access::Read {
                edges.extend(
                    accessors
                        .writer
                        .iter()
                        .filter(is_overlapping)
                        .map(|&writer| self.make_edge(writer, value, EdgeReason::Data)),
                );
            }
        }
        edges.sort_by_key(|edge| {
            (
                edge.from,
                edge.reason,
                std::cmp::Reverse(edge.bytes.map(|bytes| bytes.size)),
            )
        });
        edges.dedup_by_key(|edge| edge.from);
        needs.sort_unstable();
        needs.dedup();
    }

    /// Reads are added first, so that a thunk that both reads and writes is recorded as the writer.
    fn add_accesses(&mut self, position: u32, uses: &ThunkAccesses) {
        for pass_access in [Access::Read, Access::Write] {
            for (extent, value, access, reason) in
                Self::iter_extents(self.values, uses).filter(|used| used.2 == pass_access)
            {
                self.bytes.add_access(extent, (position, value), access);
                if let (Some(id), EdgeReason::Reuse) = (value, reason) {
                    self.groups
                        .entry(self.values[id].group)
                        .or_default()
                        .add_access((position, value), access);
                }
            }
        }
    }
}
