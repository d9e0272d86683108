//! Small programs with exact times, built thunk by thunk.

use thunkscope_model::{ModuleUsage, SampledProfile, SequenceId, ThunkId, XlaProfile, index_vec};
use thunkscope_recorder::clock::Timebase;
use thunkscope_recorder::*;
use thunkscope_store::{ConditionalTotals, LoopTotals, ThunkTotals, Totals};

use crate::{Analysis, ModuleSamples, RunData};

pub const MS: f64 = 1e6;

pub struct ProgramBuilder {
    pub program: ProgramInfo,
    pub totals: Totals,
    pub setup: RunSetup,
    pub profile: Option<XlaProfile>,
    sequence: SequenceId,
    /// The execution count of the sequence that is being built.
    executions: u64,
}

impl ProgramBuilder {
    pub fn new() -> Self {
        let mut totals = Totals::default();
        (totals.runs.started, totals.runs.finished) = (1, 1);
        Self {
            program: ProgramInfo {
                devices: 1,
                sequences: index_vec![SequenceInfo::default()],
                ..ProgramInfo::default()
            },
            totals,
            setup: RunSetup {
                timebase: Timebase {
                    origin_ticks: 0,
                    origin_unix_ns: 0,
                    ns_per_tick: 1.0,
                },
                device: "cpu".into(),
                device_timed: false,
                workers: 2,
                inputs: InputOrigin::default(),
                open_loops: false,
                traced: true,
                queue_capacity: None,
                max_streams: None,
                load_s: 0.0,
            },
            profile: None,
            sequence: SequenceId::ENTRY,
            executions: 1,
        }
    }

    /// Adds a thunk that takes `ns` in each execution.
    pub fn add_thunk(&mut self, ns: f64, after: &[(ThunkId, EdgeReason)]) -> ThunkId {
        let id = ThunkId::new(self.program.thunks.len());
        self.program.thunks.push(ThunkInfo {
            name: format!("t{id}"),
            kind: ThunkKind::Custom,
            sequence: self.sequence,
            after: after
                .iter()
                .map(|&(from, reason)| Edge {
                    from,
                    reason,
                    bytes: None,
                    values: None,
                })
                .collect(),
            needs: after
                .iter()
                .filter(|edge| edge.1 != EdgeReason::Reuse)
                .map(|edge| edge.0)
                .collect(),
            ..ThunkInfo::default()
        });
        self.program.sequences[self.sequence].thunks.push(id);
        let mut totals = ThunkTotals {
            count: self.executions,
            ..ThunkTotals::default()
        };
        (0..self.executions).for_each(|_| totals.time.add_span(ns as u64, 1.0));
        self.totals.thunks.push(totals);
        id
    }

    /// Adds a while with `trips` iterations in total, whose condition never runs.
    pub fn add_loop(
        &mut self,
        trips: u64,
        after: &[(ThunkId, EdgeReason)],
        body: impl FnOnce(&mut Self),
    ) -> ThunkId {
        let id = self.add_control_thunk(ThunkKind::While, 2, after);
        self.program.thunks[id].trip_count = Some(trips / self.executions);
        self.totals.thunks[id].loop_totals = Some(Box::new(LoopTotals {
            trips,
            ..LoopTotals::default()
        }));
        self.add_child_sequence(id, 0, |_| {});
        self.add_child_sequence(id, trips, body);
        id
    }

    /// Adds a conditional. Each of `branches` is an execution count and the time of the branch's
    /// one thunk.
    pub fn add_conditional(
        &mut self,
        branches: &[(u64, f64)],
        after: &[(ThunkId, EdgeReason)],
    ) -> ThunkId {
        let id = self.add_control_thunk(ThunkKind::Conditional, branches.len() as u32 + 1, after);
        let counts = branches.iter().map(|branch| branch.0).collect();
        self.totals.thunks[id].conditional = Some(Box::new(ConditionalTotals {
            counts,
            ..ConditionalTotals::default()
        }));
        for &(count, ns) in branches {
            self.add_child_sequence(id, count, |builder| _ = builder.add_thunk(ns, &[]));
        }
        id
    }

    fn add_control_thunk(
        &mut self,
        kind: ThunkKind,
        counters: u32,
        after: &[(ThunkId, EdgeReason)],
    ) -> ThunkId {
        let id = self.add_thunk(1.0, after);
        let thunk = &mut self.program.thunks[id];
        (thunk.kind, thunk.counters) = (kind, Some(self.program.counters));
        self.program.counters += counters;
        id
    }

    fn add_child_sequence(
        &mut self,
        parent: ThunkId,
        executions: u64,
        build_body: impl FnOnce(&mut Self),
    ) {
        let outer = (self.sequence, self.executions);
        (self.sequence, self.executions) =
            (SequenceId::new(self.program.sequences.len()), executions);
        self.program.sequences.push(SequenceInfo {
            parent: Some(parent),
            ..SequenceInfo::default()
        });
        self.program.thunks[parent].children.push(self.sequence);
        build_body(self);
        (self.sequence, self.executions) = outer;
    }

    /// The analysis as a module of a watched script that has not been replayed.
    pub fn analyse_samples(&self, usage: &ModuleUsage, profile: &SampledProfile) -> Analysis {
        let profile = Some(profile);
        Analysis::new(&self.program, None, Some(ModuleSamples { usage, profile }))
    }

    pub fn analyse(&self) -> Analysis {
        let run = RunData {
            setup: &self.setup,
            totals: &self.totals,
            profile: self.profile.as_ref(),
        };
        Analysis::new(&self.program, Some(run), None)
    }
}

impl Default for ProgramBuilder {
    fn default() -> Self {
        Self::new()
    }
}
