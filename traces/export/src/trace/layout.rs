//! Assigns time intervals to aggregate spans: consecutively inside their parent, each as long as
//! its total duration.

use thunkscope_recorder::SpanKind;

use super::forest::{NodeBody, NodeId, SpanForest};

/// Start and end, in ticks.
pub type Interval = (u64, u64);

fn merge_intervals(a: Option<Interval>, b: Interval) -> Interval {
    a.map_or(b, |a| (a.0.min(b.0), a.1.max(b.1)))
}

/// Returns the interval of each node. Roots are laid out within `segment_interval`.
pub fn compute_intervals(
    forest: &SpanForest,
    segment_interval: Interval,
    ns_per_tick: f64,
) -> Vec<Interval> {
    let order = forest.list_top_down();
    // For each node, the interval that it must cover, and whether its subtree has aggregated spans.
    let mut extents = vec![None; forest.nodes.len()];
    let mut has_aggregates = vec![false; forest.nodes.len()];
    for &id in order.iter().rev() {
        let node = &forest.nodes[id];
        match node.body {
            NodeBody::Single((_, r)) => extents[id] = Some((r.start, r.end.max(r.start))),
            NodeBody::Aggregate(sum) => has_aggregates[id] |= sum.count > 0,
        }
        if let Some(parent) = node.parent {
            has_aggregates[parent] |= has_aggregates[id];
            extents[parent] = extents[id]
                .map(|c| merge_intervals(extents[parent], c))
                .or(extents[parent]);
        }
    }
    let mut intervals = vec![segment_interval; forest.nodes.len()];
    let parents = order
        .iter()
        .map(|&id| (Some(id), &forest.nodes[id].children));
    for (parent, children) in [(None, &forest.roots)].into_iter().chain(parents) {
        let (from, to) = parent.map_or(segment_interval, |parent| intervals[parent]);
        let mut cursor = find_leading_iterations_end(forest, children).unwrap_or(from);
        for &id in children {
            let node = &forest.nodes[id];
            intervals[id] = match (node.body, extents[id]) {
                (NodeBody::Aggregate(sum), extent) if sum.count > 0 => {
                    let length = ((sum.ns / ns_per_tick) as u64).min(to - from);
                    let start = extent.map_or(cursor, |c| c.0).clamp(from, to - length);
                    // Waits and borrows overlap the work, so they do not advance `cursor`.
                    if matches!(node.site.kind, SpanKind::Thunk | SpanKind::Iteration) {
                        cursor = start + length;
                    }
                    merge_intervals(extent, (start, start + length))
                }
                (NodeBody::Aggregate(_), extent) if has_aggregates[id] => {
                    merge_intervals(extent, (from, to))
                }
                (_, extent) => extent.unwrap_or((from, to)),
            };
        }
    }
    intervals
}

fn find_leading_iterations_end(forest: &SpanForest, children: &[NodeId]) -> Option<u64> {
    let nodes = children.iter().map(|&id| &forest.nodes[id]);
    let iterations = nodes.filter(|node| node.site.kind == SpanKind::Iteration);
    (0..)
        .zip(iterations.filter_map(|node| node.record()))
        .take_while(|(number, record)| record.arg == *number)
        .last()
        .map(|(_, record)| record.end)
}
