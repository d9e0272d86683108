//! The report of a watched script. It is serialized as the object that `--json` prints.

use serde::Serialize;
use thunkscope_analysis::script::{
    ModuleFinding, ScriptBranch, ScriptLine, ScriptSummary, summarize_modules, summarize_script,
};
use thunkscope_store::{TimeOrigin, Trace};

#[derive(Serialize)]
pub struct ScriptReport {
    #[serde(flatten)]
    pub(crate) script: ScriptSummary,
    /// What measured the times of `script`. Each finding and line has its own basis.
    basis: TimeOrigin,
    pub(crate) findings: Vec<ModuleFinding>,
    pub(crate) lines: Vec<ScriptLine>,
    pub(crate) branches: Vec<ScriptBranch>,
    pub(crate) sampled_call_count: u64,
    pub(crate) notes: Vec<String>,
}

impl ScriptReport {
    pub fn from_trace(trace: &Trace) -> Self {
        let (mut script, modules) = (summarize_script(trace), summarize_modules(trace));
        let damage_note = trace.is_damaged().then(|| {
            "This recording is truncated or damaged, so the counts and times may be too low.".into()
        });
        let script_notes = std::mem::take(&mut script.notes);
        Self {
            script,
            basis: TimeOrigin::Hook,
            findings: modules.findings,
            lines: modules.lines,
            branches: modules.branches,
            sampled_call_count: modules.sampled_call_count,
            notes: (damage_note
                .into_iter()
                .chain(script_notes)
                .chain(modules.notes))
            .collect(),
        }
    }
}
