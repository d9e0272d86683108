//! What changed between two programs or recordings. XLA renames and renumbers fusions from one
//! compilation to the next, so things are matched by their Python line and operation.

mod lines;
mod metrics;

use serde::Serialize;
use thunkscope_model::ProgramInfo;
use thunkscope_store::Snapshot;
use ts_rs::TS;

use super::{RunData, TimeSource};
use lines::LineMapping;
use metrics::{Metrics, RowKey, compute_row_metrics};

/// One of the two programs or recordings to compare.
#[derive(Clone, Copy)]
pub struct DiffSide<'a> {
    program: &'a ProgramInfo,
    run: Option<RunData<'a>>,
}

impl<'a> DiffSide<'a> {
    pub fn from_snapshot(snapshot: &'a Snapshot) -> Self {
        // XLA's profile is excluded, so that both sides are timed by the same clock.
        let run = RunData::from_snapshot(snapshot).map(|run| RunData {
            profile: None,
            ..run
        });
        Self {
            program: snapshot.program(),
            run,
        }
    }

    pub fn from_program(program: &'a ProgramInfo) -> Self {
        Self { program, run: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Diff {
    /// The programs' names.
    pub before: String,
    pub after: String,
    /// Caveats, such as that the inputs were synthetic.
    pub notes: Vec<String>,
    /// By scope, and in each the largest change first. Rows with no change are here too.
    pub rows: Vec<DiffRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum DiffScope {
    Program,
    Loop,
    Branch,
    Operation,
}

#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct DiffRow {
    pub scope: DiffScope,
    /// `train.py:12`; empty for the program, and for thunks with no location.
    pub source: String,
    /// `loop`, `loop 2` for the second on its line, `cond`, or JAX's name for the operation.
    #[serde(rename = "what")]
    pub label: String,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Count,
    Bytes,
    Ns,
    Share,
}

/// A side that lacks the row has no value.
#[derive(Clone, Debug, PartialEq, Serialize, TS)]
pub struct Change {
    pub metric: String,
    pub unit: Unit,
    #[serde(rename = "basis")]
    pub time_source: TimeSource,
    pub before: Option<f64>,
    pub after: Option<f64>,
}

impl Change {
    /// `after / before - 1`; infinite for growth from zero.
    pub fn compute_growth(&self) -> f64 {
        match (self.before.unwrap_or(0.0), self.after.unwrap_or(0.0)) {
            (before, after) if (after - before).abs() <= 1e-9 * before => 0.0,
            (before, after) if self.unit == Unit::Share => after - before,
            (before, after) => after / before - 1.0,
        }
    }
}

impl Diff {
    /// Each cost of the program, and of one iteration of each loop that both sides have, that grew
    /// by more than `percent`.
    pub fn find_regressions(&self, percent: f64, include_time: bool) -> Vec<(&DiffRow, &Change)> {
        let rows = self.rows.iter().filter(|row| row.scope <= DiffScope::Loop);
        let changes = rows.flat_map(|row| row.changes.iter().map(move |change| (row, change)));
        let regressions = changes.filter(|(_, change)| {
            let is_cost =
                change.metric != metrics::ITERATIONS && (include_time || change.unit != Unit::Ns);
            is_cost && change.before.is_some() && change.compute_growth() * 100.0 > percent
        });
        regressions.collect()
    }

    pub fn new(before: &DiffSide, after: &DiffSide) -> Self {
        let mut notes = Vec::new();
        let mut sides = [*before, *after];
        if sides.iter().any(|side| side.run.is_none()) {
            sides.iter_mut().for_each(|side| side.run = None);
            notes.push("Structure only: unknown trip counts are taken as 20, and branches as equally likely.".into());
        }
        for (side, name) in sides.iter().zip(["first", "second"]) {
            if side.run.is_some_and(|run| run.setup.inputs.is_synthetic) {
                notes.push(format!("The {name} recording ran on made-up inputs."));
            }
        }
        let is_timed = sides
            .iter()
            .all(|side| side.run.is_some_and(|run| run.setup.traced));
        let old = compute_row_metrics(
            sides[0],
            &LineMapping::from_programs(before.program, after.program),
            is_timed,
        );
        let mut new = compute_row_metrics(sides[1], &LineMapping::default(), is_timed);

        let mut rows = Vec::new();
        for (key, entry) in old {
            let counterpart = new.remove(&key).unwrap_or_default();
            rows.push(build_row(key, entry, counterpart));
        }
        rows.extend(
            new.into_iter()
                .map(|(key, entry)| build_row(key, Metrics::new(), entry)),
        );
        let size = |row: &DiffRow| {
            let get_abs_delta = |change: &Change| {
                (change.after.unwrap_or(0.0) - change.before.unwrap_or(0.0)).abs()
            };
            let bytes = row
                .changes
                .iter()
                .filter(|change| change.unit == Unit::Bytes);
            // Bytes rank rows the same way on every machine; counts and shares break ties.
            let first = row.changes.first().filter(|change| change.unit != Unit::Ns);
            bytes.chain(first).map(get_abs_delta).sum::<f64>()
        };
        rows.sort_by(|a, b| a.scope.cmp(&b.scope).then(size(b).total_cmp(&size(a))));
        Self {
            before: before.program.name.clone(),
            after: after.program.name.clone(),
            notes,
            rows,
        }
    }
}

fn build_row((scope, source, label): RowKey, before: Metrics, after: Metrics) -> DiffRow {
    let on_both_sides = !before.is_empty() && !after.is_empty();
    let mut changes: Vec<Change> = Vec::new();
    for (is_after, metrics) in [(false, before), (true, after)] {
        for (metric, unit, time_source, value) in metrics {
            let change = match changes.iter().position(|change| change.metric == metric) {
                Some(index) => &mut changes[index],
                None => changes.push_mut(Change {
                    metric,
                    unit,
                    time_source,
                    before: None,
                    after: None,
                }),
            };
            if time_source == TimeSource::Estimate {
                change.time_source = time_source;
            }
            match is_after {
                true => change.after = Some(value),
                false => change.before = Some(value),
            }
        }
    }
    // A time that only one side could measure is neither added nor removed.
    changes.retain(|change| {
        !on_both_sides || change.unit != Unit::Ns || change.before.and(change.after).is_some()
    });
    DiffRow {
        scope,
        source,
        label,
        changes,
    }
}
