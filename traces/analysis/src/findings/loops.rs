//! Loops dominated by dispatch, copies or host synchronisation, and constant predicates.

use thunkscope_model::{IndexSlice, IndexVec, Platform, ThunkId, ThunkInfo, ThunkKind};
use thunkscope_text as text;

use super::{FindingContext, MIN_SHARE};
use crate::counts::{is_copy, sum_by_sequence, sum_nested};
use crate::{Finding, FindingKind, TimeSource, divide_or_zero};

/// A shorter loop is not worth rewriting, whatever its iterations do.
const MIN_ITERATIONS: f64 = 8.0;
const MIN_DISPATCHES: f64 = 100.0;
/// Copies of scalars and short vectors cost their dispatch, not their bytes.
const MIN_COPIED_BYTES: f64 = 4096.0;
/// A loop is bound by a cost that takes this fraction of its time. One copy plus one kernel stays
/// below it.
const MIN_DOMINANT_SHARE: f64 = 0.55;
/// The executions in one run above which always taking the same branch is significant.
const MIN_BRANCH_EXECUTIONS: f64 = 20.0;

pub(super) fn add_findings(context: &FindingContext, findings: &mut Vec<Finding>) {
    let (program, self_costs) = (context.program, &context.counts.self_costs);
    let dispatch_ns: IndexVec<ThunkId, f64> = self_costs
        .iter()
        .map(|self_costs| self_costs.dispatches * context.cost_model.dispatch_ns)
        .collect();
    let sync_ns: IndexVec<ThunkId, f64> = self_costs
        .iter()
        .map(|self_costs| self_costs.syncs * context.cost_model.sync_ns)
        .collect();
    let select_work_ns = |predicate: fn(&ThunkInfo) -> bool| -> IndexVec<ThunkId, f64> {
        let thunks = program.thunks.iter().zip(&context.work_ns);
        thunks
            .map(|(thunk, &ns)| if predicate(thunk) { ns } else { 0.0 })
            .collect()
    };
    let copy_ns = select_work_ns(is_copy);
    let work = sum_by_sequence(program, &context.work_ns);
    let get_nested_work_ns = |id| sum_nested(context.get_thunk(id), &work);

    findings.extend(
        find_costly_loops(context, &dispatch_ns, |id, ns| {
            let has_enough_dispatches = context.counts.sum_nested_costs(program, id).dispatches
                >= MIN_DISPATCHES
                || !is_trip_count_known(context, id);
            (has_enough_dispatches && ns >= MIN_DOMINANT_SHARE * (ns + get_nested_work_ns(id)))
                .then_some(ns)
        })
        .map(|(id, share)| report_dispatch_bound(context, id, share)),
    );

    findings.extend(
        find_costly_loops(context, &copy_ns, |id, ns| {
            let nested_costs = context.counts.sum_nested_costs(program, id);
            let has_large_copies = divide_or_zero(
                nested_costs.copied_bytes,
                context.counts.get_iteration_count(context.get_thunk(id)),
            ) >= MIN_COPIED_BYTES;
            let part = divide_or_zero(ns, get_nested_work_ns(id));
            // Removing a copy also removes its dispatch.
            (has_large_copies && part >= MIN_DOMINANT_SHARE).then(|| {
                part * (context.get_inclusive_ns(id)
                    - nested_costs.syncs * context.cost_model.sync_ns)
            })
        })
        .map(|(id, share)| report_copy_bound(context, id, share)),
    );

    findings.extend(
        find_costly_loops(context, &sync_ns, |_, ns| Some(ns))
            .map(|(id, share)| report_host_sync(context, id, share)),
    );
    // On a GPU a callback is one more cause of host synchronisation.
    if program.compiled_for == Platform::Cpu {
        let callback_ns = select_work_ns(|thunk| thunk.kind == ThunkKind::HostCallback);
        let loops = find_costly_loops(context, &callback_ns, |id, ns| {
            (ns >= MIN_DOMINANT_SHARE * get_nested_work_ns(id)).then_some(ns)
        });
        findings.extend(loops.filter_map(|(id, share)| report_host_callback(context, id, share)));
    }
    findings.extend(
        program
            .iter_thunks_of_kind(ThunkKind::Conditional)
            .filter_map(|(id, _)| check_constant_predicate(context, id)),
    );
}

/// The loops with enough impact, each with its share of the run. `own_ns` is one kind of cost, and
/// `get_impact_ns` receives a loop and its sum of that cost. Of nested loops only one is returned:
/// the inner if most of the cost is there, else the outer.
fn find_costly_loops(
    context: &FindingContext,
    own_ns: &IndexSlice<ThunkId, [f64]>,
    get_impact_ns: impl Fn(ThunkId, f64) -> Option<f64>,
) -> impl Iterator<Item = (ThunkId, f64)> {
    let sums = sum_by_sequence(context.program, own_ns);
    let mut found: Vec<(ThunkId, f64)> = Vec::new();
    for (id, thunk) in context.program.iter_thunks_of_kind(ThunkKind::While) {
        if context.counts.get_iteration_count(thunk) < MIN_ITERATIONS {
            continue;
        }
        let impact_ns = get_impact_ns(id, own_ns[id] + sum_nested(thunk, &sums));
        let Some(share) = impact_ns
            .map(|ns| context.compute_share(ns))
            .filter(|&share| share >= MIN_SHARE)
        else {
            continue;
        };
        match found.last_mut() {
            Some(outer) if context.program.get_nested_range(outer.0).contains(&id) => {
                if share > 0.75 * outer.1 {
                    *outer = (id, share);
                }
            }
            _ => found.push((id, share)),
        }
    }
    found.into_iter()
}

fn is_trip_count_known(context: &FindingContext, id: ThunkId) -> bool {
    let mut loops = std::iter::successors(Some(id), |&inner| {
        context.program.find_enclosing_loop(inner)
    });
    context.run.is_some() || loops.all(|id| context.get_thunk(id).trip_count.is_some())
}

/// `loop at f.py:3`; a scan and its gradient are two loops on one line.
fn format_loop_name(context: &FindingContext, id: ThunkId) -> String {
    let backward = context.get_thunk(id).op_name.contains("transpose(");
    context.format_thunk_name(
        if backward {
            "backward pass of the loop"
        } else {
            "loop"
        },
        id,
    )
}

/// `each of its 20 iterations`, counted over one run.
fn format_each_iteration(context: &FindingContext, id: ThunkId) -> String {
    if is_trip_count_known(context, id) {
        format!(
            "each of its {} iterations",
            text::format_mean(context.counts.get_iteration_count(context.get_thunk(id)))
        )
    } else {
        "each iteration".into()
    }
}

fn report_dispatch_bound(context: &FindingContext, id: ThunkId, share: f64) -> Finding {
    let nested_costs = context.counts.sum_nested_costs(context.program, id);
    let iterations = context.counts.get_iteration_count(context.get_thunk(id));
    let dispatch_count = divide_or_zero(nested_costs.dispatches, iterations);
    let thunks = text::format_plural(dispatch_count, "thunk");
    let has_command_buffer = context
        .program
        .iter_nested(id)
        .any(|inner| context.get_thunk(inner).command_buffer.is_some());
    let (thunks, overhead) = match context.program.compiled_for {
        Platform::Cpu => (thunks, "dispatch"),
        Platform::Gpu if has_command_buffer => (
            format!(
                "{} in {}",
                text::format_plural(divide_or_zero(nested_costs.thunks, iterations), "thunk"),
                text::format_plural(dispatch_count, "launch"),
            ),
            "launching command buffers",
        ),
        Platform::Gpu => (thunks, "launching kernels"),
    };
    let message = format!(
        "The {} runs {thunks} that move only {} in {}, so XLA's time goes to {overhead}, not arithmetic. \
         Give each thunk more to do: stack small values into one array, batch with jax.vmap, or unroll the loop.",
        format_loop_name(context, id),
        text::format_bytes(divide_or_zero(nested_costs.bytes, iterations)),
        format_each_iteration(context, id),
    );
    context.create_finding(
        FindingKind::DispatchBound,
        Some(id),
        share,
        TimeSource::Structure,
        message,
    )
}

fn report_copy_bound(context: &FindingContext, id: ThunkId, share: f64) -> Finding {
    let (program, counts) = (context.program, context.counts);
    let nested_costs = counts.sum_nested_costs(program, id);
    let iterations = counts.get_iteration_count(context.get_thunk(id));
    let conditionals = program
        .iter_nested(id)
        .filter(|&inner| context.get_thunk(inner).kind == ThunkKind::Conditional);
    let branches = conditionals.flat_map(|inner| {
        (0..)
            .zip(&context.get_thunk(inner).children)
            .map(move |(n, &s)| (inner, n, s.index()))
    });
    let copied =
        |&(.., sequence): &(ThunkId, u32, usize)| counts.sequence_costs[sequence].copied_bytes;
    let worst = branches
        .max_by(|a, b| copied(a).total_cmp(&copied(b)))
        .filter(|b| copied(b) >= 0.2 * nested_costs.copied_bytes);
    let (branch_detail, advice) = match worst {
        Some(worst @ (conditional, branch, sequence)) => {
            let runs = counts.sequences[sequence];
            let frequency = match context.run {
                Some(_) => format!(
                    " and runs {} of the time",
                    text::format_percent(divide_or_zero(runs, counts.thunks[conditional]))
                ),
                None => " when it runs".into(),
            };
            let branch_detail = format!(
                "; branch {branch} of the {} copies {}{frequency}",
                context.format_thunk_name("cond", conditional),
                text::format_bytes(divide_or_zero(copied(&worst), runs)),
            );
            (
                branch_detail,
                "Keep large arrays out of the cond: let it choose a small value or the new slice, and apply that outside.",
            )
        }
        None => (
            String::new(),
            "Let the carry be updated in place: read the old value before writing it, and do not swap, shift or transpose it.",
        ),
    };
    let message = format!(
        "The {} copies {} in {}, {} of all that it moves{branch_detail}. {advice}",
        format_loop_name(context, id),
        text::format_bytes(divide_or_zero(nested_costs.copied_bytes, iterations)),
        format_each_iteration(context, id),
        // A copied byte is read once and written once.
        text::format_percent(
            divide_or_zero(2.0 * nested_costs.copied_bytes, nested_costs.bytes).min(1.0)
        ),
    );
    context.create_finding(
        FindingKind::CopyBound,
        Some(id),
        share,
        TimeSource::Structure,
        message,
    )
}

fn report_host_sync(context: &FindingContext, id: ThunkId, share: f64) -> Finding {
    let syncs = |inner: &ThunkId| context.counts.self_costs[*inner].syncs;
    let mut causes: Vec<ThunkId> = context
        .program
        .iter_nested(id)
        .chain([id])
        .filter(|inner| syncs(inner) > 0.0)
        .collect();
    causes.sort_by(|a, b| syncs(b).total_cmp(&syncs(a)));
    let purposes = causes
        .iter()
        .take(2)
        .map(|&cause| match context.get_thunk(cause).kind {
            ThunkKind::Conditional => {
                format!(
                    "to read the predicate of the {}",
                    context.format_thunk_name("cond", cause)
                )
            }
            ThunkKind::While if cause == id => "to test its condition".into(),
            ThunkKind::While => format!("to test the {}", context.format_thunk_name("loop", cause)),
            _ => format!(
                "to run the {}",
                context.format_thunk_name("callback", cause)
            ),
        });
    let mut purposes: Vec<String> = purposes.collect();
    purposes.dedup();
    let advice = match causes.first().map(|&cause| context.get_thunk(cause).kind) {
        Some(ThunkKind::Conditional) => {
            "If the branches are cheap, compute them all and choose with jnp.where or lax.select_n."
        }
        Some(ThunkKind::While) => {
            "Use a trip count that is known at compile time, or do several steps between tests."
        }
        _ => "Return the values from the loop and hand them to Python afterwards.",
    };
    let per_iteration = divide_or_zero(
        context.counts.sum_nested_costs(context.program, id).syncs,
        context.counts.get_iteration_count(context.get_thunk(id)),
    );
    let message = format!(
        "The {} has {} in {}: the host waits for the GPU {}. {advice}",
        format_loop_name(context, id),
        text::format_plural(per_iteration, "host synchronisation"),
        format_each_iteration(context, id),
        text::format_list(purposes),
    );
    context.create_finding(
        FindingKind::HostSync,
        Some(id),
        share,
        TimeSource::Structure,
        message,
    )
}

/// This engine only enqueues a callback's operands, so its measured time does not reflect the cost.
fn report_host_callback(context: &FindingContext, id: ThunkId, share: f64) -> Option<Finding> {
    let calls = |inner: &ThunkId| context.counts.thunks[*inner];
    let callback = context
        .program
        .iter_nested(id)
        .filter(|&inner| context.get_thunk(inner).kind == ThunkKind::HostCallback)
        .max_by(|a, b| calls(a).total_cmp(&calls(b)))?;
    // A callback inside a branch handles a rare case.
    let every_iteration =
        calls(&callback) >= context.counts.get_iteration_count(context.get_thunk(id));
    let message = format!(
        "The {} stops for the {} in {}, and under XLA a call into Python outweighs the rest. \
         Return the values from the loop, or call back only now and then under lax.cond.",
        format_loop_name(context, id),
        context.format_thunk_name("host callback", callback),
        format_each_iteration(context, id),
    );
    every_iteration.then(|| {
        context.create_finding(
            FindingKind::HostCallback,
            Some(callback),
            share,
            TimeSource::Structure,
            message,
        )
    })
}

fn check_constant_predicate(context: &FindingContext, id: ThunkId) -> Option<Finding> {
    let (run, thunk) = (context.run?, context.get_thunk(id));
    let totals = run.totals.thunks[id].conditional.as_deref()?;
    let mut taken = (0..).zip(&totals.counts).filter(|(_, count)| **count > 0);
    let (Some((branch, _)), None) = (taken.next(), taken.next()) else {
        return None;
    };
    let execution_count = context.counts.sequences[*thunk.children.get(branch)?];
    // XLA's profile can show other branches, in calls that were not replayed.
    if execution_count < context.counts.thunks[id] * (1.0 - 1e-9) {
        return None;
    }
    let outer = context.program.find_enclosing_loop(id)?;
    if execution_count < MIN_BRANCH_EXECUTIONS
        || thunk.children.len() < 2
        || context.compute_share(context.get_inclusive_ns(outer)) < MIN_SHARE
    {
        return None;
    }
    // A check that reports an error to Python is meant never to fire, and on the CPU it is cheap.
    let is_unused_callback = |inner: ThunkId| {
        context.get_thunk(inner).kind == ThunkKind::HostCallback
            && context.counts.thunks[inner] == 0.0
    };
    if context.program.compiled_for == Platform::Cpu
        && context.program.iter_nested(id).any(is_unused_callback)
    {
        return None;
    }
    let message = format!(
        "The predicate of the {} never changed: it took branch {branch} all {} times{}{}. If that always \
         holds, decide once outside the loop, or in Python, so that XLA can fuse across it.",
        context.format_thunk_name("cond", id),
        text::format_mean(execution_count),
        if totals.out_of_range > 0 {
            ", with an index out of range"
        } else {
            ""
        },
        if run.setup.inputs.is_synthetic {
            " on made-up inputs"
        } else {
            ""
        },
    );
    let copies_ns = context
        .program
        .iter_nested(id)
        .filter(|&inner| is_copy(context.get_thunk(inner)))
        .map(|inner| context.cost_ns[inner]);
    let share = context.compute_share(context.cost_ns[id] + copies_ns.sum::<f64>());
    Some(context.create_finding(
        FindingKind::ConstantPredicate,
        Some(id),
        share,
        TimeSource::Structure,
        message,
    ))
}
