//! Combines the analyses of a script's modules, weighting each by the device time of all its calls.

use std::collections::BTreeMap;

use serde::Serialize;
use thunkscope_model::{ModuleUsage, ProgramId, ProgramInfo, ThunkKind};
use thunkscope_store::{Snapshot, TimeOrigin, Trace};
use thunkscope_text as text;

use crate::{Analysis, Finding, FindingKind, TimeSource, divide_or_zero, get_analysis};

/// The fraction of the script's device time that a cause must affect to be reported.
const MIN_FINDING_SHARE: f64 = 0.2;
/// The threshold for a module that was called once, as initialization is.
const MIN_SINGLE_CALL_SHARE: f64 = 0.5;
/// Less time is not worth a change to the script, whatever its share.
const MIN_AFFECTED_NS: f64 = 20e6;
/// A smaller fraction of the device time gets no note on where its times come from.
const MIN_NOTE_SHARE: f64 = 0.01;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModuleSummary {
    /// Hangs first, then by share.
    pub findings: Vec<ModuleFinding>,
    /// Hottest first.
    pub lines: Vec<ScriptLine>,
    pub branches: Vec<ScriptBranch>,
    /// The number of calls that the engine replayed to their end.
    pub sampled_call_count: u64,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ModuleFinding {
    pub kind: FindingKind,
    pub message: String,
    /// `path/to/file.py:12`.
    pub source: Option<String>,
    /// The affected fraction of the script's device time.
    pub share: f64,
    /// The affected device time.
    pub affected_ns: f64,
    #[serde(rename = "basis")]
    pub time_source: TimeSource,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScriptLine {
    /// `path/to/file.py:12`.
    pub source: String,
    /// The fraction of the script's device time.
    pub share: f64,
    /// The source of the largest contribution to `share`.
    #[serde(rename = "basis")]
    pub time_source: TimeSource,
    /// `share` includes part of a fusion that was divided among its lines by estimated cost.
    pub is_estimate: bool,
}

/// A conditional of one module, over its replayed calls.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScriptBranch {
    pub name: String,
    pub function: String,
    pub source: Option<String>,
    pub counts: Vec<u64>,
}

struct WeightedModule<'a> {
    program: &'a ProgramInfo,
    usage: &'a ModuleUsage,
    analysis: &'a Analysis,
    /// The fraction of the script's device time.
    share: f64,
}

/// Reads only `trace`, so a recording gives the same result as the live trace.
pub fn summarize_modules(trace: &Trace) -> ModuleSummary {
    let snapshots = select_snapshots(trace);
    let iter_usages =
        || (snapshots.iter()).filter_map(|it| Some((it, it.totals().module_usage.as_deref()?)));
    let loaded_ns: f64 = iter_usages().map(|(_, usage)| usage.get_total_ns()).sum();
    let script_ns = iter_usages().fold(loaded_ns, |ns, (_, usage)| ns.max(usage.script_device_ns));
    let mut modules: Vec<WeightedModule> = iter_usages()
        .map(|(snapshot, usage)| WeightedModule {
            program: snapshot.program(),
            usage,
            analysis: get_analysis(snapshot),
            share: divide_or_zero(usage.get_total_ns(), script_ns),
        })
        .collect();
    modules.sort_by(|a, b| b.share.total_cmp(&a.share));
    ModuleSummary {
        findings: merge_findings(&modules, script_ns),
        lines: merge_lines(&modules),
        branches: modules.iter().flat_map(list_branches).collect(),
        sampled_call_count: modules.iter().map(|it| it.usage.replayed_call_count).sum(),
        notes: describe_fallbacks(&modules, divide_or_zero(script_ns - loaded_ns, script_ns)),
    }
}

/// One snapshot for each module: that of its replays if it has one, since it also has XLA's times.
fn select_snapshots(trace: &Trace) -> Vec<Snapshot> {
    let mut snapshots: BTreeMap<ProgramId, Snapshot> = BTreeMap::new();
    for store in trace.get_stores() {
        let snapshot = store.fresh_snapshot();
        let Some(key) = (snapshot.totals().module_usage.as_ref()).map(|it| it.profile_store) else {
            continue;
        };
        if store.time_origin() == TimeOrigin::Engine || !snapshots.contains_key(&key) {
            snapshots.insert(key, snapshot);
        }
    }
    snapshots.into_values().collect()
}

/// Findings of one kind at one line add up, as those of a function's recompilations do.
fn merge_findings(modules: &[WeightedModule], script_ns: f64) -> Vec<ModuleFinding> {
    let mut merged: Vec<(ModuleFinding, u64)> = Vec::new();
    for module in modules {
        let is_hang = |finding: &Finding| finding.kind == FindingKind::Hang;
        // The time of a stuck call is explained by its hang.
        let module_ns = match module.analysis.findings.iter().any(is_hang) {
            true => module.usage.device_ns,
            false => module.usage.get_total_ns(),
        };
        for finding in &module.analysis.findings {
            let affected_ns = match is_hang(finding) {
                true => module.usage.get_total_ns() - module.usage.device_ns,
                false => finding.share * module_ns,
            };
            let share = divide_or_zero(affected_ns, script_ns);
            let duplicate = merged.iter_mut().find(|(other, _)| {
                other.kind == finding.kind
                    && other.source == finding.source
                    && finding.source.is_some()
                    && !is_hang(finding)
            });
            if let Some((other, call_count)) = duplicate {
                other.share = (other.share + share).min(1.0);
                other.affected_ns += affected_ns;
                *call_count = module.usage.call_count.saturating_add(*call_count);
                continue;
            }
            let weighted = ModuleFinding {
                kind: finding.kind,
                message: finding.message.clone(),
                source: finding.source.clone(),
                share,
                affected_ns,
                time_source: finding.time_source,
            };
            merged.push((weighted, module.usage.call_count));
        }
    }
    let is_significant = |(finding, call_count): &(ModuleFinding, u64)| {
        let min_share = match call_count {
            0 | 1 => MIN_SINGLE_CALL_SHARE,
            _ => MIN_FINDING_SHARE,
        };
        finding.kind == FindingKind::Hang
            || (finding.share >= min_share && finding.affected_ns >= MIN_AFFECTED_NS)
    };
    let mut findings: Vec<_> = (merged.into_iter().filter(is_significant))
        .map(|(finding, _)| finding)
        .collect();
    findings.sort_by(|a, b| {
        let is_hang = |finding: &ModuleFinding| finding.kind == FindingKind::Hang;
        is_hang(b)
            .cmp(&is_hang(a))
            .then(b.share.total_cmp(&a.share))
    });
    findings
}

/// Thunks without a location are left out, so the shares can add up to less than 1.
fn merge_lines(modules: &[WeightedModule]) -> Vec<ScriptLine> {
    // Each line, with the largest contribution to it so far.
    let mut lines: BTreeMap<String, (ScriptLine, f64)> = BTreeMap::new();
    for module in modules.iter().filter(|module| module.share > 0.0) {
        let analysis = module.analysis;
        for line in &analysis.lines {
            let Some(frame) = line.frame.map(|frame| &module.program.frames[frame]) else {
                continue;
            };
            let is_profiled = analysis.thunks[line.costliest].xla_mean_ns.is_some();
            let time_source = match analysis.time_source {
                TimeSource::XlaProfile if !is_profiled => TimeSource::Prediction,
                time_source => time_source,
            };
            let source = format!("{}:{}", frame.file, frame.line);
            let (merged, largest_share) = lines.entry(source).or_insert_with_key(|source| {
                let empty = ScriptLine {
                    source: source.clone(),
                    share: 0.0,
                    time_source,
                    is_estimate: false,
                };
                (empty, 0.0)
            });
            let share = line.share * module.share;
            merged.share = (merged.share + share).min(1.0);
            merged.is_estimate |= line.is_estimate;
            if share > *largest_share {
                (merged.time_source, *largest_share) = (time_source, share);
            }
        }
    }
    let mut lines: Vec<_> = lines.into_values().map(|(line, _)| line).collect();
    lines.sort_by(|a, b| b.share.total_cmp(&a.share));
    lines
}

fn list_branches<'a>(module: &'a WeightedModule) -> impl Iterator<Item = ScriptBranch> + 'a {
    let conditionals = module.program.iter_thunks_of_kind(ThunkKind::Conditional);
    conditionals.filter_map(|(id, thunk)| {
        let counters = thunk.get_counters(&module.usage.replay_counters)?;
        Some(ScriptBranch {
            name: thunk.name.clone(),
            function: module.usage.function_name.clone(),
            source: text::format_full_location(module.program, id),
            counts: counters[..thunk.children.len()].to_vec(),
        })
    })
}

fn describe_fallbacks(modules: &[WeightedModule], unloaded_share: f64) -> Vec<String> {
    let fallbacks = [
        (TimeSource::Clock, "the engine's clock"),
        (TimeSource::Prediction, "the cost model"),
    ];
    let mut notes = Vec::new();
    for (time_source, label) in fallbacks {
        let matching = (modules.iter()).filter(|it| it.analysis.time_source == time_source);
        let share: f64 = matching.map(|module| module.share).sum();
        if share >= MIN_NOTE_SHARE {
            notes.push(format!(
                "{} of the device time is in modules that XLA's profile windows missed, and is divided among lines by {label}.",
                text::format_percent(share.min(1.0)),
            ));
        }
    }
    if unloaded_share >= MIN_NOTE_SHARE {
        notes.push(format!(
            "{} of the device time is in modules that were not loaded, and is attributed to no line.",
            text::format_percent(unloaded_share),
        ));
    }
    notes
}
