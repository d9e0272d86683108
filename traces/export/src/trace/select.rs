//! Selects which spans of a long segment are sent individually.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::ProgramInfo;
use thunkscope_recorder::{Record, SpanKind};

use super::forest::{NodeBody, NodeId, SpanForest, ThreadRecord};
use super::get_transfer_key;

/// Of the spans with one key under one parent, at most this many each of the first, last and
/// slowest are selected.
const MAX_SAMPLES_PER_CATEGORY: usize = 3;

/// Selects about `budget` of `candidates`: the first, last and slowest of each repeated span, each
/// with its full subtree if the budget allows.
pub fn select_spans(
    program: &ProgramInfo,
    candidates: Vec<ThreadRecord>,
    budget: usize,
) -> Vec<ThreadRecord> {
    let forest = SpanForest::new(program, candidates, &[]);
    let mut subtree_sizes = vec![1; forest.nodes.len()];
    for id in forest.list_top_down().into_iter().rev() {
        if let Some(parent) = forest.nodes[id].parent {
            subtree_sizes[parent] += subtree_sizes[id];
        }
    }
    let mut selector = SpanSelector {
        forest: &forest,
        subtree_sizes,
        is_selected: vec![false; forest.nodes.len()],
    };
    selector.select_siblings(&forest.roots, budget, false);
    selector.finish()
}

struct SpanSelector<'a> {
    forest: &'a SpanForest<'a>,
    subtree_sizes: Vec<usize>,
    is_selected: Vec<bool>,
}

impl SpanSelector<'_> {
    fn get_record(&self, id: NodeId) -> Option<&Record> {
        self.forest.nodes[id].record()
    }

    /// Sort key: failed spans first, then aggregates, which may contain anything, then longer
    /// spans.
    fn get_priority(&self, id: NodeId) -> Reverse<(bool, u64)> {
        let key = |record: &Record| (record.flags != 0, record.ticks());
        Reverse(self.get_record(id).map_or((false, u64::MAX), key))
    }

    /// Distributes `budget` over `siblings`, smallest subtree first, and returns how much was used.
    /// Inside a selected iteration, repeats are sampled only if they exceed the budget.
    fn select_siblings(
        &mut self,
        siblings: &[NodeId],
        budget: usize,
        is_in_selected_iteration: bool,
    ) -> usize {
        let fits_budget = is_in_selected_iteration
            && siblings
                .iter()
                .map(|&id| self.subtree_sizes[id])
                .sum::<usize>()
                <= budget;
        let mut selected = match fits_budget {
            true => siblings.to_vec(),
            false => self.sample_repeats(&self.drop_partial_iterations(siblings), budget),
        };
        if selected.len() > budget {
            selected.sort_by_key(|&id| self.get_priority(id));
            selected.truncate(budget / 2);
        }
        selected.sort_by_key(|&id| self.subtree_sizes[id]);
        let mut used = 0;
        for (index, &id) in selected.iter().enumerate() {
            let node = &self.forest.nodes[id];
            let subtree_budget = (budget - used) / (selected.len() - index);
            let is_iteration = node.site.kind == SpanKind::Iteration;
            let is_in_selected_iteration =
                node.record().is_some() && (is_in_selected_iteration || is_iteration);
            self.is_selected[id] = true;
            used += 1 + self.select_siblings(
                &node.children,
                subtree_budget - 1,
                is_in_selected_iteration,
            );
        }
        used
    }

    /// A loop's children include spans from iterations that are not candidates themselves. Of
    /// those, only an inner loop's slowest iteration is retained.
    fn drop_partial_iterations(&self, siblings: &[NodeId]) -> Vec<NodeId> {
        let nodes = &self.forest.nodes;
        let is_iteration = |id: &NodeId| nodes[*id].site.kind == SpanKind::Iteration;
        let last = siblings.iter().copied().rfind(is_iteration);
        let in_ended_loop =
            |&id: &NodeId| nodes[id].parent.and_then(|p| self.get_record(p)).is_some();
        let Some(last) = last
            .filter(in_ended_loop)
            .and_then(|id| self.get_record(id))
        else {
            return siblings.to_vec();
        };
        let filter_node = |&id: &NodeId| match self.get_record(id) {
            Some(record) => (is_iteration(&id) || record.start >= last.start).then_some(id),
            None => {
                let iterations = nodes[id].children.iter().copied().filter(is_iteration);
                iterations.min_by_key(|&id| self.get_priority(id))
            }
        };
        siblings.iter().filter_map(filter_node).collect()
    }

    fn sample_repeats(&self, siblings: &[NodeId], budget: usize) -> Vec<NodeId> {
        let mut repeats = FxHashMap::<_, Vec<NodeId>>::default();
        for &id in siblings {
            let device = self.get_record(id).map(|record| record.device);
            let key = (self.forest.nodes[id].site, device);
            repeats.entry(key).or_default().push(id);
        }
        let mut selected = Vec::new();
        for by_start in repeats.into_values() {
            let mut slowest = by_start.clone();
            slowest.sort_by_key(|&id| self.get_priority(id));
            let mut samples = Vec::new();
            for rank in 0..MAX_SAMPLES_PER_CATEGORY.min(by_start.len()) {
                let previous_count = samples.len();
                for id in [
                    by_start[rank],
                    by_start[by_start.len() - 1 - rank],
                    slowest[rank],
                ] {
                    if !samples.contains(&id) {
                        samples.push(id);
                    }
                }
                if rank > 0
                    && samples
                        .iter()
                        .map(|&id| self.subtree_sizes[id])
                        .sum::<usize>()
                        > budget / 2
                {
                    samples.truncate(previous_count);
                    break;
                }
            }
            selected.extend(samples);
        }
        selected.sort_unstable();
        selected
    }

    /// Returns the selected spans, and the matching enqueue or dequeue of each selected transfer.
    fn finish(self) -> Vec<ThreadRecord> {
        let singles = || {
            let nodes = self.forest.nodes.iter().zip(&self.is_selected);
            nodes.filter_map(|(node, &is_selected)| match node.body {
                NodeBody::Single(span) => Some((span, is_selected, node.parent)),
                NodeBody::Aggregate(_) => None,
            })
        };
        let transfers: FxHashSet<_> = singles()
            .filter(|&(_, is_selected, _)| is_selected)
            .filter_map(|((_, record), ..)| get_transfer_key(&record))
            .collect();
        let is_partner = |record: &Record, parent: Option<NodeId>| {
            parent.is_none_or(|parent| self.is_selected[parent])
                && get_transfer_key(record).is_some_and(|key| transfers.contains(&key))
        };
        singles()
            .filter(|((_, record), is_selected, parent)| {
                *is_selected || is_partner(record, *parent)
            })
            .map(|(span, ..)| span)
            .collect()
    }
}
