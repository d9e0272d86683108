//! Transitive reduction of a graph whose edges all go from a lower index to a higher one.
//!
//! Two linear-time tests resolve nearly every edge of a real program. The rest get exact
//! reachability, a block of sources at a time and only as far as their edges reach.

const BLOCK_WORDS: usize = 8;
const BLOCK_NODES: usize = 64 * BLOCK_WORDS;

#[derive(Clone, Copy, PartialEq)]
enum EdgeStatus {
    Keep,
    Drop,
    Unknown,
}

/// For each of a node's predecessors, given in ascending order, whether no longer path implies the edge.
pub(super) fn find_required_edges(predecessors: &[Vec<u32>]) -> Vec<Vec<bool>> {
    let mut statuses = keep_by_level(predecessors);
    drop_by_tree(predecessors, &mut statuses);
    resolve_by_reachability(predecessors, &mut statuses);
    statuses
        .into_iter()
        .map(|edges| {
            edges
                .into_iter()
                .map(|status| status == EdgeStatus::Keep)
                .collect()
        })
        .collect()
}

/// An indirect path has at least two edges, so it would put the endpoints at least two levels
/// apart, in both depth and height.
fn keep_by_level(predecessors: &[Vec<u32>]) -> Vec<Vec<EdgeStatus>> {
    let mut depth = vec![0_u32; predecessors.len()];
    let mut height = depth.clone();
    for (node, from) in predecessors.iter().enumerate() {
        depth[node] = from
            .iter()
            .map(|&p| depth[p as usize] + 1)
            .max()
            .unwrap_or(0);
    }
    for (node, from) in predecessors.iter().enumerate().rev() {
        for &p in from {
            height[p as usize] = height[p as usize].max(height[node] + 1);
        }
    }
    let classify_edge = |node: usize, from: &[u32], p: u32| {
        let adjacent =
            depth[node] == depth[p as usize] + 1 || height[p as usize] == height[node] + 1;
        if adjacent || from.last() == Some(&p) {
            EdgeStatus::Keep
        } else {
            EdgeStatus::Unknown
        }
    };
    predecessors
        .iter()
        .enumerate()
        .map(|(node, from)| from.iter().map(|&p| classify_edge(node, from, p)).collect())
        .collect()
}

/// In the forest of each node's latest predecessor, an ancestor of another predecessor is implied.
fn drop_by_tree(predecessors: &[Vec<u32>], statuses: &mut [Vec<EdgeStatus>]) {
    let mut size = vec![1_u32; predecessors.len()];
    for (node, from) in predecessors.iter().enumerate().rev() {
        if let Some(&parent) = from.last() {
            size[parent as usize] += size[node];
        }
    }
    let (mut entry, mut next_free, mut next_root) = (vec![0; size.len()], vec![0; size.len()], 0);
    for (node, from) in predecessors.iter().enumerate() {
        let free = from
            .last()
            .map_or(&mut next_root, |&parent| &mut next_free[parent as usize]);
        entry[node] = std::mem::replace(free, *free + size[node]);
        next_free[node] = entry[node] + 1;
    }
    let mut in_tree_order = Vec::new();
    for (from, statuses) in predecessors.iter().zip(statuses) {
        in_tree_order.clear();
        in_tree_order.extend(
            from.iter()
                .enumerate()
                .map(|(edge, &p)| (entry[p as usize], size[p as usize], edge)),
        );
        in_tree_order.sort_unstable();
        for [(first, size, edge), (next, ..)] in in_tree_order.array_windows() {
            if *next < first + size {
                statuses[*edge] = EdgeStatus::Drop;
            }
        }
    }
}

fn resolve_by_reachability(predecessors: &[Vec<u32>], statuses: &mut [Vec<EdgeStatus>]) {
    let mut farthest = vec![None; predecessors.len().div_ceil(BLOCK_NODES)];
    for (node, (from, statuses)) in predecessors.iter().zip(&*statuses).enumerate() {
        for (&p, _) in from
            .iter()
            .zip(statuses)
            .filter(|(_, status)| **status == EdgeStatus::Unknown)
        {
            farthest[p as usize / BLOCK_NODES] = Some(node);
        }
    }
    let mut ancestors: Vec<[u64; BLOCK_WORDS]> = Vec::new();
    for (block, last) in farthest.into_iter().enumerate() {
        let Some(last) = last else { continue };
        let first = block * BLOCK_NODES;
        ancestors.clear();
        for node in first..=last {
            let mut reached = [0; BLOCK_WORDS];
            // Latest first, so that a predecessor is classified after all those that could imply
            // it.
            for (&p, status) in predecessors[node].iter().zip(&mut statuses[node]).rev() {
                let Some(source) = (p as usize).checked_sub(first) else {
                    break;
                };
                if source < BLOCK_NODES {
                    let (word, bit) = (&mut reached[source / 64], 1 << (source % 64));
                    *status = if *word & bit == 0 {
                        EdgeStatus::Keep
                    } else {
                        EdgeStatus::Drop
                    };
                    *word |= bit;
                }
                reached
                    .iter_mut()
                    .zip(ancestors[source])
                    .for_each(|(word, ancestor_bits)| *word |= ancestor_bits);
            }
            ancestors.push(reached);
        }
    }
}
