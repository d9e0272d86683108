//! Starved or backed-up queues, rejected transfers, and stream starvation.

use thunkscope_model::{Direction, QueueId, ThunkId};
use thunkscope_store::{DurationSum, QueueTotals};
use thunkscope_text as text;

use super::{FindingContext, MIN_SHARE};
use crate::{Finding, FindingKind, RunData, TimeSource, divide_or_zero};

/// The mean depth from which an unbounded queue counts as backed up.
const MIN_BACKLOG_DEPTH: u32 = 1_000;

/// Whether `waits` exceed what host thread startup or scheduling on a busy machine explains.
fn is_persistent(waits: DurationSum, runs: u64) -> bool {
    let (count, ns) = (waits.count as f64 / runs as f64, waits.ns / runs as f64);
    let typical_ns = divide_or_zero(ns, count);
    ns >= 100e6 && typical_ns >= 20e3 || (count >= 5.0 && ns >= 10e6 && typical_ns >= 100e3)
}

pub(super) fn add_findings(context: &FindingContext, run: RunData, findings: &mut Vec<Finding>) {
    let elapsed_ns = run.compute_elapsed_ns(context.program);
    let entry_count = run.count_entry_executions(context.program) as u64;
    let get_notable_share = |waits: DurationSum| {
        Some(divide_or_zero(waits.ns, elapsed_ns))
            .filter(|&share| share >= MIN_SHARE && is_persistent(waits, entry_count))
    };
    let find_costliest = |ns: &dyn Fn(ThunkId) -> f64, ids: &mut dyn Iterator<Item = ThunkId>| {
        ids.max_by(|&a, &b| ns(a).total_cmp(&ns(b)))
    };

    for (id, info) in context.program.queues.iter_enumerated() {
        let queues: Vec<&QueueTotals> = run
            .totals
            .queues
            .iter()
            .filter(|queue| queue.queue == id as QueueId)
            .collect();
        let get_wait_ns = |thunk: ThunkId| {
            run.totals
                .thunks
                .get(thunk)
                .map_or(0.0, |t| t.wait_totals().queue_wait.ns)
        };
        let Some(user) = find_costliest(&get_wait_ns, &mut info.users.iter().map(|user| user.0))
        else {
            continue;
        };
        let (kind, noun) = match info.direction {
            Direction::Infeed => (FindingKind::QueueStarved, "infeed"),
            Direction::Outfeed => (FindingKind::QueueBackedUp, "outfeed"),
        };
        let name = context.format_thunk_name(noun, user);
        // A rejected transfer is listed before the wait that it caused.
        findings.splice(..0, check_rejected_transfers(context, &queues, user, &name));
        if findings.iter().any(|finding| finding.kind == kind) {
            continue;
        }
        let waits: DurationSum = queues.iter().map(|queue| queue.thunk_wait).sum();
        let transfers = queues
            .iter()
            .map(|queue| queue.dequeued.max(queue.enqueued) as f64)
            .sum::<f64>();
        if let Some(share) = get_notable_share(waits) {
            let (state, advice) = match info.direction {
                Direction::Infeed => (
                    "empty",
                    "The producer is the bottleneck: make it faster, or prefetch in parallel.",
                ),
                Direction::Outfeed => (
                    "full",
                    "The consumer is the bottleneck: make it faster, or send less often.",
                ),
            };
            let message = format!(
                "The {name} found its queue {state} {} in {} and waited {}, {} of the run. {advice}",
                text::format_plural(waits.count as f64, "time"),
                text::format_plural(transfers, "transfer"),
                text::format_duration(waits.ns),
                text::format_percent(share.min(1.0)),
            );
            findings.push(context.create_finding(
                kind,
                Some(user),
                share,
                TimeSource::Clock,
                message,
            ));
        } else {
            findings.extend(
                queues
                    .iter()
                    .find_map(|queue| check_backlog(context, queue, user, &name)),
            );
        }
    }

    let waits: DurationSum = run.totals.streams.iter().map(|stream| stream.waited).sum();
    if let (Some(share), Some(cap)) = (get_notable_share(waits), run.setup.max_streams) {
        let get_wait_ns = |thunk: ThunkId| run.totals.thunks[thunk].wait_totals().stream_wait.ns;
        let user = find_costliest(
            &get_wait_ns,
            &mut context
                .program
                .thunks
                .indices()
                .filter(|&id| get_wait_ns(id) > 0.0),
        );
        let message = format!(
            "{} waited {} for a stream at the cap of {cap}, {} of the run. Raise --max-streams.",
            user.map_or("A feeder or drainer".into(), |user| text::format_thunk(
                context.program,
                user
            )),
            text::format_duration(waits.ns),
            text::format_percent(share.min(1.0)),
        );
        findings.push(context.create_finding(
            FindingKind::StreamStarved,
            user,
            share,
            TimeSource::Clock,
            message,
        ));
    }
}

/// An unbounded queue whose producer is faster than its consumer costs memory instead of time.
fn check_backlog(
    context: &FindingContext,
    queue: &QueueTotals,
    user: ThunkId,
    name: &str,
) -> Option<Finding> {
    let waited_ns = queue.in_queue.mean_ns()?;
    if context.run?.setup.queue_capacity.is_some()
        || queue.mean_depth < MIN_BACKLOG_DEPTH.into()
        || waited_ns < 100e6
    {
        return None;
    }
    let message = format!(
        "The queue of the {name} grew to {}, and each stayed {} in it. Its producer outruns its consumer: \
         bound it with --queue-capacity, or make the consumer faster.",
        text::format_plural(queue.max_depth.into(), "transfer"),
        text::format_duration(waited_ns),
    );
    Some(context.create_finding(
        FindingKind::QueueBackedUp,
        Some(user),
        0.0,
        TimeSource::Clock,
        message,
    ))
}

fn check_rejected_transfers(
    context: &FindingContext,
    queues: &[&QueueTotals],
    user: ThunkId,
    name: &str,
) -> Option<Finding> {
    let first = queues.iter().find_map(|queue| queue.rejected.first())?;
    let count: f64 = queues.iter().map(|queue| queue.rejected_count as f64).sum();
    let message = format!(
        "The {name} refused {}: {}. The queue stayed usable; send what the program expects.",
        text::format_plural(count, "transfer"),
        first.message.trim_end_matches('.'),
    );
    let sent: f64 = queues.iter().map(|queue| queue.enqueued as f64).sum();
    Some(context.create_finding(
        FindingKind::RejectedTransfer,
        Some(user),
        divide_or_zero(count, sent.max(count)),
        TimeSource::Structure,
        message,
    ))
}
