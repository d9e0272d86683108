//! The threads that a large operation may be split over.

/// The runtime's worker threads. No library here spawns its own.
pub trait Workers: Sync {
    /// How many tasks can run at once, the caller included.
    fn count(&self) -> usize;

    /// Calls `task` once for each index in `0..task_count`, in any order, and returns when all
    /// calls have finished.
    fn for_each(&self, task_count: usize, task: &(dyn Fn(usize) + Sync));
}

/// Runs every task on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct SerialWorkers;

impl Workers for SerialWorkers {
    fn count(&self) -> usize {
        1
    }

    fn for_each(&self, task_count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..task_count).for_each(task);
    }
}
