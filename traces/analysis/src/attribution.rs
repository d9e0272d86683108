//! Time by Python line and by `jax.named_scope`.

use rustc_hash::{FxHashMap, FxHashSet};
use thunkscope_model::{FrameId, IndexSlice, ProgramInfo, ThunkId, ThunkInfo};
use thunkscope_text as text;

use super::{LineTime, ScopeTime, divide_or_zero};

/// Scope names that JAX itself inserts.
const JAX_SCOPES: [&str; 15] = [
    "while",
    "body",
    "body_pred",
    "cond",
    "scan",
    "shard_map",
    "closed_call",
    "core_call",
    "checkpoint",
    "remat",
    "remat2",
    "rematted_computation",
    "custom_jvp_call",
    "custom_vjp_call",
    "custom_vjp_call_jaxpr",
];

/// Wrappers whose brackets hold the name of a function, not of a scope.
const CALL_WRAPPERS: [&str; 4] = ["jit", "pjit", "pmap", "xla_pmap"];

/// The time of one thunk on one Python line.
pub(super) struct LinePart<'a> {
    pub source: Option<FrameId>,
    pub op_name: &'a str,
    pub ns: f64,
    pub is_estimate: bool,
}

/// Divides `ns` among the lines of `thunk`, which are several only for a fusion.
pub(super) fn divide_time(thunk: &ThunkInfo, ns: f64) -> impl Iterator<Item = LinePart<'_>> {
    let undivided = thunk.source_shares.is_empty().then_some(LinePart {
        source: thunk.source,
        op_name: &thunk.op_name,
        ns,
        is_estimate: false,
    });
    let parts = thunk.source_shares.iter().map(move |part| LinePart {
        source: part.source,
        op_name: &part.op_name,
        ns: ns * part.share,
        is_estimate: thunk.source_shares.len() > 1,
    });
    undivided.into_iter().chain(parts)
}

fn divide_times<'a>(
    program: &'a ProgramInfo,
    own_ns: &'a IndexSlice<ThunkId, [f64]>,
) -> impl Iterator<Item = (ThunkId, LinePart<'a>)> {
    (program.thunks.iter_enumerated().zip(own_ns))
        .flat_map(|((id, thunk), &ns)| divide_time(thunk, ns).map(move |part| (id, part)))
        .filter(|(_, part)| part.ns > 0.0)
}

/// `own_ns` is each thunk's self time, excluding nested thunks.
pub(super) fn attribute_to_lines(
    program: &ProgramInfo,
    own_ns: &IndexSlice<ThunkId, [f64]>,
) -> Vec<LineTime> {
    let total_ns: f64 = own_ns.iter().sum();
    let mut lines = FxHashMap::default();
    for (id, part) in divide_times(program, own_ns) {
        let frame = part.source.map(|frame| &program.frames[frame]);
        let (line, costliest_ns) = lines
            .entry(frame.map(|frame| (&frame.file, frame.line)))
            .or_insert_with(|| {
                let line = LineTime {
                    frame: part.source,
                    source: frame.map_or("no source".into(), text::format_short_location),
                    ns: 0.0,
                    share: 0.0,
                    thunks: 0,
                    costliest: id,
                    is_estimate: false,
                };
                (line, 0.0)
            });
        line.ns += part.ns;
        line.share = divide_or_zero(line.ns, total_ns).min(1.0);
        line.thunks += 1;
        line.is_estimate |= part.is_estimate;
        if part.ns > *costliest_ns {
            (line.costliest, *costliest_ns) = (id, part.ns);
        }
    }
    let mut lines: Vec<LineTime> = lines.into_values().map(|(line, _)| line).collect();
    lines.sort_by(|a, b| {
        let get_key = |line: &LineTime| (line.costliest, line.frame);
        b.ns.total_cmp(&a.ns).then(get_key(a).cmp(&get_key(b)))
    });
    lines
}

pub(super) fn attribute_to_scopes(
    program: &ProgramInfo,
    own_ns: &IndexSlice<ThunkId, [f64]>,
) -> Vec<ScopeTime> {
    let total_ns: f64 = own_ns.iter().sum();
    let functions = program
        .frames
        .iter()
        .map(|frame| &*frame.function)
        .collect();
    // Cached because thunks far outnumber distinct name stacks.
    let mut scopes_by_stack: FxHashMap<&str, Vec<String>> = FxHashMap::default();
    // Each scope's time and its latest thunk, so that a fusion counts once.
    let mut sums: FxHashMap<String, (ScopeTime, Option<ThunkId>)> = FxHashMap::default();
    for (id, part) in divide_times(program, own_ns) {
        let stack = split_op_name(part.op_name).0;
        let scopes = scopes_by_stack.entry(stack).or_insert_with(|| {
            let names = parse_named_scopes(stack, &functions);
            (1..=names.len())
                .map(|depth| names[..depth].join("/"))
                .collect()
        });
        for scope in scopes.iter() {
            let (time, latest_thunk) = sums.entry(scope.clone()).or_default();
            time.ns += part.ns;
            time.thunks += u32::from(latest_thunk.replace(id) != Some(id));
            time.is_estimate |= part.is_estimate;
        }
    }
    let complete_time = |(scope, (time, _)): (String, (ScopeTime, _))| ScopeTime {
        scope,
        share: divide_or_zero(time.ns, total_ns).min(1.0),
        ..time
    };
    let mut scopes: Vec<ScopeTime> = sums.into_iter().map(complete_time).collect();
    scopes.sort_by(|a, b| b.ns.total_cmp(&a.ns).then_with(|| a.scope.cmp(&b.scope)));
    scopes
}

/// The stack of names and the JAX primitive, which is empty if the name is not JAX's. XLA joins
/// the names of instructions that it merges with `;`, and old releases add `[parameters]`.
pub(super) fn split_op_name(op_name: &str) -> (&str, &str) {
    let first = op_name.split(';').next().unwrap_or_default();
    let bare = match first.split_once('[') {
        Some((bare, _)) if first.ends_with(']') => bare,
        _ => first,
    };
    bare.rsplit_once('/').unwrap_or_default()
}

/// `jit(f)/transpose(jvp(encoder))/while/body/attention` gives `encoder` and `attention`.
fn parse_named_scopes<'a>(stack: &'a str, functions: &FxHashSet<&str>) -> Vec<&'a str> {
    let mut scopes = Vec::new();
    let mut wrappers = Vec::new();
    let mut in_private_call = false;
    for segment in stack.split_inclusive(['/', '(', ')']) {
        if let Some(wrapper) = segment.strip_suffix('(') {
            wrappers.push(wrapper);
            continue;
        }
        let name = segment.trim_end_matches(['/', ')']);
        let is_callee = wrappers.last().is_some_and(|it| CALL_WRAPPERS.contains(it));
        in_private_call |= is_callee && name.starts_with('_');
        // Some of JAX's own functions repeat the name of the Python function that called them.
        let is_jax_internal = is_callee
            || (in_private_call && functions.contains(name))
            || JAX_SCOPES.contains(&name)
            || (name.starts_with("branch_") && name.ends_with("_fun"))
            || name.contains("->")
            || name.contains("<locals>");
        if !name.is_empty() && !is_jax_internal {
            // A backward pass repeats the scopes of its forward pass: `a/b/transpose(a)/b`.
            if wrappers.contains(&"transpose")
                && let Some(repeated) = scopes.iter().position(|&scope| scope == name)
            {
                scopes.truncate(repeated);
            }
            scopes.push(name);
        }
        if segment.ends_with(')') {
            wrappers.pop();
        }
    }
    scopes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_user_scopes() {
        for (op_name, expected) in [
            ("jit(f)/jit(main)/while/body/cond/branch_1_fun/sin", ""),
            (
                "jit(f)/transpose(jvp(encoder))/while/body/attention/tanh",
                "encoder/attention",
            ),
            (
                "jit(f)/jvp(a/b)/vmap(jit(_var))/bqhd,bkhd->bhqk/dot_general",
                "a/b",
            ),
            ("jit(f)/layer[0]/add;jit(f)/other/add", "layer[0]"),
            ("jit(f)/a/b/transpose(a)/b/mul", "a/b"),
            ("params['a/b']", ""),
            ("jit(f)/step/jit(_threefry_split)/step/while/add", "step"),
        ] {
            assert_eq!(
                parse_named_scopes(split_op_name(op_name).0, &["step"].into_iter().collect())
                    .join("/"),
                expected,
                "{op_name}"
            );
        }
    }
}
