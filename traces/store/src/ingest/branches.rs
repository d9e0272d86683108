//! The branches that a conditional took on one device: their counts, durations and order.

use thunkscope_recorder::OUT_OF_RANGE;

use crate::BranchRun;

/// The number of branch runs retained from the start, and one more than those retained from the
/// end.
const MAX_BRANCH_RUNS: usize = 64;

#[derive(Clone, Copy, Default)]
struct BranchRunEnd {
    branch: u32,
    /// The number of executions up to the end of the run.
    execution_count: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct BranchCounter {
    pub count: u64,
    pub ticks: u64,
    /// The part of `count` that has been added to the summary.
    pub summarized_count: u64,
}

#[derive(Clone)]
pub(super) struct BranchTracker {
    pub branches: Box<[BranchCounter]>,
    execution_count: u64,
    current_branch: u32,
    /// The number of branch changes, which is also the index of the current run.
    pub transition_count: u64,
    pub out_of_range: u64,
    first_run_ends: [BranchRunEnd; MAX_BRANCH_RUNS],
    /// A ring buffer, indexed by run.
    latest_run_ends: [BranchRunEnd; MAX_BRANCH_RUNS],
}

impl BranchTracker {
    /// `branch_count` must be at least one.
    pub fn new(branch_count: usize, first_arg: u64) -> Self {
        Self {
            branches: vec![BranchCounter::default(); branch_count].into(),
            execution_count: 0,
            current_branch: (first_arg as u32).min(branch_count as u32 - 1),
            transition_count: 0,
            out_of_range: 0,
            first_run_ends: [BranchRunEnd::default(); MAX_BRANCH_RUNS],
            latest_run_ends: [BranchRunEnd::default(); MAX_BRANCH_RUNS],
        }
    }

    /// Counts an execution from a conditional's `arg`, without branching on it, and returns that
    /// branch's counter.
    #[inline]
    pub fn add_execution(&mut self, mut arg: u64, ticks: u64) -> &mut BranchCounter {
        if arg >= self.branches.len() as u64 {
            std::hint::cold_path();
            self.out_of_range += u64::from(arg & OUT_OF_RANGE != 0);
            arg = u64::from(arg as u32).min(self.branches.len() as u64 - 1);
        }
        self.transition_count += u64::from(arg as u32 != self.current_branch);
        self.execution_count += 1;
        self.current_branch = arg as u32;
        let end = BranchRunEnd {
            branch: self.current_branch,
            execution_count: self.execution_count,
        };
        self.latest_run_ends[self.transition_count as usize % MAX_BRANCH_RUNS] = end;
        if let Some(first_run_end) = self.first_run_ends.get_mut(self.transition_count as usize) {
            *first_run_end = end;
        }
        let branch = &mut self.branches[arg as usize];
        branch.count += 1;
        branch.ticks = branch.ticks.wrapping_add(ticks);
        branch
    }

    pub fn get_first_runs(&self) -> Vec<BranchRun> {
        let count = MAX_BRANCH_RUNS.min(self.transition_count as usize + 1);
        collect_branch_runs(0, self.first_run_ends[..count].iter().copied())
    }

    pub fn get_latest_runs(&self) -> Vec<BranchRun> {
        let end = |run_index: u64| self.latest_run_ends[run_index as usize % MAX_BRANCH_RUNS];
        let oldest = (self.transition_count + 2).saturating_sub(MAX_BRANCH_RUNS as u64);
        let previous_count = oldest
            .checked_sub(1)
            .map_or(0, |run_index| end(run_index).execution_count);
        collect_branch_runs(previous_count, (oldest..=self.transition_count).map(end))
    }
}

fn collect_branch_runs(
    mut previous_count: u64,
    ends: impl Iterator<Item = BranchRunEnd>,
) -> Vec<BranchRun> {
    ends.map(|end| BranchRun {
        branch: end.branch,
        length: end.execution_count - std::mem::replace(&mut previous_count, end.execution_count),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_and_latest_runs_match_full_sequence() {
        let mut rng = fastrand::Rng::with_seed(3);
        for length in [1, 2, 90, 127, 128, 129, 5000] {
            let taken_branches: Vec<u32> = (0..length).map(|_| rng.u32(0..2)).collect();
            let mut tracker = BranchTracker::new(2, taken_branches[0].into());
            for &branch in &taken_branches {
                tracker.add_execution(branch.into(), 1);
            }
            let expected: Vec<BranchRun> = (taken_branches.chunk_by(|a, b| a == b))
                .map(|run| BranchRun {
                    branch: run[0],
                    length: run.len() as u64,
                })
                .collect();
            assert_eq!(tracker.transition_count as usize, expected.len() - 1);
            assert_eq!(
                tracker.get_first_runs(),
                expected[..expected.len().min(MAX_BRANCH_RUNS)]
            );
            assert_eq!(
                tracker.get_latest_runs(),
                expected[expected.len().saturating_sub(MAX_BRANCH_RUNS - 1)..]
            );
        }
    }
}
