//! Chooses each sequence's execution mode: serial, a graph on the workers, or multiple streams.

use thunkscope_backend::Capabilities;
use thunkscope_model::{IndexSlice, IndexVec, ProgramInfo, SequenceId, ThunkId, index_vec};
use thunkscope_thunks::{Action, Program, ThunkRequirements};

use super::{PlanItem, ThunkPlan, ThunkWork};
use crate::Error;

/// The cost of handing work to another worker. Shorter work is not worth moving.
const HANDOFF_NS: f64 = 10_000.0;

/// Below this, a loop gains more from splitting each thunk over the workers, which keeps caches warm.
const MIN_OVERLAP_NS: f64 = 10.0 * HANDOFF_NS;

/// The per-thunk overhead of running a sequence as a graph.
const GRAPH_NS_PER_THUNK: f64 = 300.0;

/// Approximate throughput of one core, for distinguishing cheap thunks from expensive ones.
const BYTES_PER_NS: f64 = 20.0;
const FLOPS_PER_NS: f64 = 30.0;
const DISPATCH_NS: f64 = 10.0;
const ASSUMED_TRIPS: u64 = 100;

/// The maximum number of streams for one sequence, its own included.
const MAX_TRACKS: usize = 4;

pub(crate) struct GraphNode {
    pub(crate) thunk: ThunkId,
    pub(crate) item: PlanItem,
    pub(crate) predecessor_count: u32,
    pub(crate) successors: Vec<u32>,
    /// Whether it runs long enough that other ready thunks should move to another worker meanwhile.
    pub(crate) is_expensive: bool,
}

pub(crate) struct GraphPlan {
    pub(crate) nodes: Vec<GraphNode>,
}

pub(crate) struct MultiStreamNode {
    pub(crate) thunk: ThunkId,
    pub(crate) track: usize,
    /// Predecessors on other tracks, whose events it waits for.
    pub(crate) awaited_thunks: Vec<ThunkId>,
    pub(crate) records_event: bool,
}

pub(crate) struct MultiStreamPlan {
    pub(crate) nodes: Vec<MultiStreamNode>,
    /// The last thunk of each track after the first, which is the sequence's own stream.
    pub(crate) tails: Vec<ThunkId>,
}

pub(super) enum ExecutionMode {
    Serial,
    Graph(GraphPlan),
    SerialUnlessWaiting {
        graph: GraphPlan,
        infeed: bool,
        outfeed: bool,
    },
    MultiStream(MultiStreamPlan),
}

pub(super) struct ExecutionModes {
    pub(super) by_sequence: IndexVec<SequenceId, ExecutionMode>,
    /// By thunk: the estimated time of one execution, nested thunks included.
    pub(super) cost_ns: IndexVec<ThunkId, f64>,
}

#[derive(Clone, Copy, Default)]
struct CostEstimate {
    ns: f64,
    has_infeed: bool,
    has_outfeed: bool,
}

impl CostEstimate {
    fn combine_with(self, other: Self, combine: fn(f64, f64) -> f64) -> Self {
        Self {
            ns: combine(self.ns, other.ns),
            has_infeed: self.has_infeed | other.has_infeed,
            has_outfeed: self.has_outfeed | other.has_outfeed,
        }
    }
}

pub(super) fn choose_modes(
    program: &Program,
    info: &ProgramInfo,
    thunk_plans: &IndexSlice<ThunkId, [ThunkPlan]>,
    threads: usize,
    capabilities: Capabilities,
) -> Result<ExecutionModes, Error> {
    let costs = estimate_costs(program, info, thunk_plans)?;
    let choose = |(id, sequence): (SequenceId, &thunkscope_recorder::SequenceInfo)| {
        let graph = || build_graph_plan(info, id, &costs);
        let total = sum_costs(&sequence.thunks, &costs);
        let is_chain = sequence
            .thunks
            .array_windows()
            .all(|&[a, b]| info.thunks[b].after.iter().any(|edge| edge.from == a));
        let in_small_loop = sequence
            .thunks
            .first()
            .is_some_and(|&first| info.thunks[first].in_small_loop);
        let overlap_ns = total.ns - compute_critical_path_ns(info, &sequence.thunks, &costs);
        let is_profitable =
            overlap_ns > 2.0 * HANDOFF_NS + GRAPH_NS_PER_THUNK * sequence.thunks.len() as f64;
        if is_chain || in_small_loop {
            ExecutionMode::Serial
        } else if capabilities.has_asynchronous_streams {
            // Inside a loop, the events between small kernels cost the host more than they save.
            if is_profitable || sequence.parent.is_none() {
                ExecutionMode::MultiStream(build_multi_stream_plan(info, &sequence.thunks))
            } else {
                ExecutionMode::Serial
            }
        } else if threads > 1
            && is_profitable
            && (sequence.parent.is_none() || overlap_ns > MIN_OVERLAP_NS)
        {
            ExecutionMode::Graph(graph())
        } else if total.has_infeed || total.has_outfeed {
            ExecutionMode::SerialUnlessWaiting {
                graph: graph(),
                infeed: total.has_infeed,
                outfeed: total.has_outfeed,
            }
        } else {
            ExecutionMode::Serial
        }
    };
    let by_sequence = info.sequences.iter_enumerated().map(choose).collect();
    Ok(ExecutionModes {
        by_sequence,
        cost_ns: costs.iter().map(|cost| cost.ns).collect(),
    })
}

fn sum_costs(thunks: &[ThunkId], costs: &IndexSlice<ThunkId, [CostEstimate]>) -> CostEstimate {
    thunks.iter().fold(CostEstimate::default(), |sum, &thunk| {
        sum.combine_with(costs[thunk], |a, b| a + b)
    })
}

/// Also runs the prepare phase of custom thunks, in which they report their cost.
fn estimate_costs(
    program: &Program,
    info: &ProgramInfo,
    thunk_plans: &IndexSlice<ThunkId, [ThunkPlan]>,
) -> Result<IndexVec<ThunkId, CostEstimate>, Error> {
    let mut costs: IndexVec<ThunkId, _> = index_vec![CostEstimate::default(); thunk_plans.len()];
    for (id, (thunk, thunk_info)) in program.thunks().iter().zip(&info.thunks).enumerate().rev() {
        let nested = || {
            thunk_info
                .children
                .iter()
                .map(|&child| sum_costs(&info.sequences[child].thunks, &costs))
        };
        let memory_ns = thunk_info
            .bytes_read
            .saturating_add(thunk_info.bytes_written) as f64
            / BYTES_PER_NS;
        let self_cost = CostEstimate {
            ns: DISPATCH_NS + memory_ns + thunk_info.flops as f64 / FLOPS_PER_NS,
            ..CostEstimate::default()
        };
        costs[id] = match &thunk.action {
            Action::Infeed => CostEstimate {
                has_infeed: true,
                ..self_cost
            },

            Action::Outfeed => CostEstimate {
                has_outfeed: true,
                ..self_cost
            },
            Action::Conditional { .. } => nested().fold(self_cost, |max_cost, branch| {
                max_cost.combine_with(branch, f64::max)
            }),
            Action::While { trip_count, .. } => {
                let iteration_cost =
                    nested().fold(self_cost, |sum, part| sum.combine_with(part, |a, b| a + b));
                CostEstimate {
                    ns: iteration_cost.ns * trip_count.unwrap_or(ASSUMED_TRIPS) as f64,
                    ..iteration_cost
                }
            }
            Action::Call { .. } => {
                nested().fold(self_cost, |sum, body| sum.combine_with(body, |a, b| a + b))
            }
            Action::Custom(custom) => {
                let mut requirements = ThunkRequirements::default();
                custom
                    .prepare(&mut requirements)
                    .map_err(|error| Error::Thunk {
                        thunk: thunk.name.clone(),
                        phase: "prepare",
                        message: error.to_string(),
                    })?;
                CostEstimate {
                    ns: requirements.expected_time.as_nanos() as f64,
                    ..self_cost
                }
            }
            _ if matches!(thunk_plans[id].work, ThunkWork::Unsupported(_)) => {
                CostEstimate::default()
            }
            _ => self_cost,
        };
    }
    Ok(costs)
}

fn find_position(thunks: &[ThunkId], thunk: ThunkId) -> usize {
    thunks.partition_point(|&other| other < thunk)
}

fn compute_critical_path_ns(
    info: &ProgramInfo,
    thunks: &[ThunkId],
    costs: &IndexSlice<ThunkId, [CostEstimate]>,
) -> f64 {
    let mut ends: Vec<f64> = Vec::with_capacity(thunks.len());
    for &thunk in thunks {
        let after = info.thunks[thunk].after.iter();
        ends.push(
            after
                .map(|edge| ends[find_position(thunks, edge.from)])
                .fold(0.0, f64::max)
                + costs[thunk].ns,
        );
    }
    ends.into_iter().fold(0.0, f64::max)
}

fn build_graph_plan(
    info: &ProgramInfo,
    sequence: SequenceId,
    costs: &IndexSlice<ThunkId, [CostEstimate]>,
) -> GraphPlan {
    let thunks = &info.sequences[sequence].thunks;
    let mut nodes: Vec<GraphNode> = Vec::with_capacity(thunks.len());
    for (index, &thunk) in thunks.iter().enumerate() {
        let after = &info.thunks[thunk].after;
        for edge in after {
            nodes[find_position(thunks, edge.from)]
                .successors
                .push(index as u32);
        }
        let is_expensive = costs[thunk].ns >= HANDOFF_NS;
        nodes.push(GraphNode {
            thunk,
            item: PlanItem::Thunk(thunk),
            predecessor_count: after.len() as u32,
            successors: Vec::new(),
            is_expensive,
        });
    }
    GraphPlan { nodes }
}

/// A thunk continues a track that ends in one of its predecessors; otherwise it opens a new one, or
/// joins the least recently used.
fn build_multi_stream_plan(info: &ProgramInfo, thunks: &[ThunkId]) -> MultiStreamPlan {
    let mut nodes: Vec<MultiStreamNode> = Vec::with_capacity(thunks.len());
    let mut tails: Vec<ThunkId> = Vec::new();
    for &thunk in thunks {
        let after = || info.thunks[thunk].after.iter().map(|edge| edge.from);
        let continued = tails
            .iter()
            .position(|&tail| after().any(|from| from == tail));
        let track = continued.unwrap_or_else(|| {
            if tails.len() < MAX_TRACKS {
                tails.push(thunk);
                return tails.len() - 1;
            }
            (0..tails.len())
                .min_by_key(|&track| tails[track])
                .unwrap_or(0)
        });
        tails[track] = thunk;
        let waits: Vec<_> = after()
            .filter(|&from| nodes[find_position(thunks, from)].track != track)
            .collect();
        for &from in &waits {
            nodes[find_position(thunks, from)].records_event = true;
        }
        nodes.push(MultiStreamNode {
            thunk,
            track,
            awaited_thunks: waits,
            records_event: false,
        });
    }
    let tails = tails.split_off(1);
    for &tail in &tails {
        nodes[find_position(thunks, tail)].records_event = true;
    }
    MultiStreamPlan { nodes, tails }
}
