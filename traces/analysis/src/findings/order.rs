//! Independent work that is serialized.

use thunkscope_model::{
    Edge, EdgeReason, IndexVec, Platform, SequenceId, SequenceInfo, SerialReason, ThunkId,
    index_vec,
};
use thunkscope_text as text;

use super::FindingContext;
use crate::conflicts::{CONFLICT_REASONS, compute_delay_ns, describe_shared_resource};
use crate::model::MIN_GAIN_NS;
use crate::path::{LongestPaths, compute_earliest_ends, compute_serial_length, is_in_small_loop};
use crate::what_if::{OverlapModel, Scheduler};
use crate::{Finding, FindingKind, divide_or_zero};

/// Nearly every large program loses a little to ordering; only a path 1.5 times as long is
/// reported.
const MIN_SHARE: f64 = 1.0 / 3.0;
/// XLA:CPU spreads the thunks of one sequence over about this many threads.
const XLA_WORKERS: u32 = 4;

/// The predicted time of one run, with and without a cause of serial order.
#[derive(Clone, Copy)]
struct Gain {
    baseline_ns: f64,
    improved_ns: f64,
    /// Absent for a critical path, which does not depend on the workers.
    worker_count: Option<u32>,
}

impl Gain {
    fn compute_share(self) -> f64 {
        divide_or_zero(self.baseline_ns - self.improved_ns, self.baseline_ns)
    }

    /// `2.0 times as long (predicted: 20.0 ms against 10.0 ms, on 4 workers)`.
    fn describe(self) -> String {
        format!(
            "{:.1} times as long (predicted: {} against {}{})",
            1.0 / (1.0 - self.compute_share()).max(1e-3),
            text::format_duration(self.baseline_ns),
            text::format_duration(self.improved_ns),
            (self.worker_count).map_or_default(|count| format!(", on {count} workers")),
        )
    }
}

pub(super) fn add_findings(context: &FindingContext, findings: &mut Vec<Finding>) {
    let program = context.program;
    let paths = LongestPaths::new(program, &context.cost_ns, None);
    let mut on_path: IndexVec<SequenceId, _> = index_vec![false; program.sequences.len()];
    for step in paths.collect_steps(program) {
        on_path[context.get_thunk(step.thunk).sequence] = true;
    }
    // XLA:GPU launches kernels on one stream in any case; only collectives leave it.
    let on_cpu = program.compiled_for == Platform::Cpu;
    let worker_count = (context.core_count).map_or(XLA_WORKERS, |core_count| {
        (core_count / program.devices.max(1)).clamp(1, XLA_WORKERS)
    });
    let model = OverlapModel::new(program, context.counts, &context.cost_ns, worker_count);
    let mut with_reuse = Scheduler::new(program, None);
    let mut without_reuse = Scheduler::new(program, Some(EdgeReason::Reuse));
    let mut ends: IndexVec<ThunkId, _> = index_vec![0.0; program.thunks.len()];
    for (id, sequence) in program.sequences.iter_enumerated() {
        if !on_path[id] || is_in_small_loop(program, sequence) {
            continue;
        }
        let length = paths.lengths[id];
        let find_gain = |before_ns: f64, after_ns: f64, worker_count| {
            let rest_ns = paths.get_critical_length() - length;
            let gain = Gain {
                baseline_ns: rest_ns + before_ns,
                improved_ns: rest_ns + after_ns,
                worker_count,
            };
            let is_significant = before_ns - after_ns >= MIN_GAIN_NS * context.counts.sequences[id];
            (is_significant && gain.compute_share() >= MIN_SHARE).then_some(gain)
        };
        let concurrent_ns = model.predict_length(&mut with_reuse, id, &paths.weights, worker_count);
        // XLA:CPU runs such a sequence serially whatever its edges are.
        let is_always_serial = on_cpu
            && match sequence.serial_in_xla {
                Some(SerialReason::Chain) => sequence.thunks.len() <= SerialReason::MAX_FEW_THUNKS,
                reason => reason.is_some(),
            };
        for reason in CONFLICT_REASONS.into_iter().filter(|_| !is_always_serial) {
            let mut edges = sequence
                .thunks
                .iter()
                .flat_map(|&id| &context.get_thunk(id).after);
            if !edges.any(|edge| edge.reason == reason) {
                continue;
            }
            let gain = match reason {
                EdgeReason::Reuse | EdgeReason::Token if !on_cpu => None,
                // XLA would assign other buffers than this engine did.
                EdgeReason::Reuse if program.schedule_is_inferred => None,
                EdgeReason::Reuse => {
                    let improved_ns =
                        model.predict_length(&mut without_reuse, id, &paths.weights, worker_count);
                    find_gain(concurrent_ns, improved_ns, Some(worker_count))
                }
                _ => {
                    let improved_ns = compute_earliest_ends(
                        program,
                        sequence,
                        &paths.weights,
                        Some(reason),
                        &mut ends,
                    );
                    find_gain(length, improved_ns, None)
                }
            };
            findings.extend(
                gain.and_then(|it| report_forced_order(context, &paths, sequence, reason, it)),
            );
        }
        let serial_ns = compute_serial_length(sequence, &paths.weights);
        if on_cpu && let Some(gain) = find_gain(serial_ns, concurrent_ns, Some(worker_count)) {
            findings.extend(report_serial_in_xla(context, &paths, sequence, gain));
        }
    }
}

fn report_forced_order(
    context: &FindingContext,
    paths: &LongestPaths,
    sequence: &SequenceInfo,
    reason: EdgeReason,
    gain: Gain,
) -> Option<Finding> {
    let program = context.program;
    let chain = paths.trace_longest_path(program, sequence);
    let edge_between = |&[(id, edge_reason), (before, _)]: &[(ThunkId, Option<EdgeReason>); 2]| {
        let mut edges = context.get_thunk(id).after.iter();
        let edge = edges.find(|edge| edge_reason == Some(reason) && edge.from == before)?;
        Some((id, edge))
    };
    let edges: Vec<_> = chain.array_windows().filter_map(edge_between).collect();
    let delay = |&(id, edge): &(ThunkId, &Edge)| compute_delay_ns(program, paths, id, edge);
    let &(id, edge) = edges.iter().max_by(|a, b| delay(a).total_cmp(&delay(b)))?;
    let (kind, subject, advice) = match reason {
        EdgeReason::Communicator => (
            FindingKind::CommunicatorOrder,
            "The communicator",
            "Merge them, as with one psum over a pytree or a concatenated array.",
        ),
        EdgeReason::Token => (
            FindingKind::TokenOrder,
            "A token",
            "Drop ordered=True, or use separate tokens, where their order does not matter.",
        ),
        _ => (
            FindingKind::BufferReuse,
            "Buffer reuse",
            "--no-reuse measures the gain; in JAX, stack the independent pieces and jax.vmap over them.",
        ),
    };
    let message = format!(
        "{subject}, not data, orders {} on the critical path and makes a run {}; {} waits for {} only because {}. {advice}",
        text::format_plural(edges.len() as f64, "step"),
        gain.describe(),
        text::format_thunk(program, id),
        text::format_thunk(program, edge.from),
        describe_shared_resource(program, edge),
    );
    Some(context.create_finding(
        kind,
        Some(id),
        gain.compute_share(),
        context.time_source,
        message,
    ))
}

fn report_serial_in_xla(
    context: &FindingContext,
    paths: &LongestPaths,
    sequence: &SequenceInfo,
    gain: Gain,
) -> Option<Finding> {
    let explanation = match sequence.serial_in_xla? {
        SerialReason::Chain => return None,
        SerialReason::FewThunks => format!("has only {} thunks", sequence.thunks.len()),
        SerialReason::SmallBuffers => "touches no buffer over 512 bytes".into(),
    };
    let weight = |id: &ThunkId| paths.weights[*id];
    let mut chain: Vec<ThunkId> = paths
        .trace_longest_path(context.program, sequence)
        .iter()
        .map(|step| step.0)
        .collect();
    chain.reverse();
    let off_path = sequence
        .thunks
        .iter()
        .filter(|id| chain.binary_search(id).is_err());
    let &off_path = off_path.max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
    let &on_path = chain
        .iter()
        .max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
    let message = format!(
        "{} could run beside other work such as {}, but XLA:CPU runs their sequence one thunk after another \
         because it {explanation}, which takes {}. Stack the independent pieces and jax.vmap over them.",
        text::format_thunk(context.program, off_path),
        text::format_thunk(context.program, on_path),
        gain.describe(),
    );
    Some(context.create_finding(
        FindingKind::SerialInXla,
        Some(off_path),
        gain.compute_share(),
        context.time_source,
        message,
    ))
}
