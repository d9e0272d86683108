//! Concurrency limits for blocking work, which runs off the sockets' thread.

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::error::ApiError;

/// Runs a limited number of jobs at once, in order of arrival. A queued job occupies no thread.
#[derive(Clone)]
pub(crate) struct WorkerPool {
    permits: Arc<Semaphore>,
    runtime: Handle,
}

impl WorkerPool {
    /// Uses the blocking threads of the current runtime.
    pub(crate) fn new(max_jobs: usize) -> Self {
        Self::with_runtime(max_jobs, Handle::current())
    }

    pub(crate) fn with_runtime(max_jobs: usize, runtime: Handle) -> Self {
        let permits = Arc::new(Semaphore::new(max_jobs));
        Self { permits, runtime }
    }

    /// Dropping the future cancels `job` if it has not started.
    pub(crate) async fn run<T: Send + 'static>(
        self,
        job: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.run_with_deadline(None, job).await
    }

    /// As [`Self::run`], but fails if `job` is still queued at `start_deadline`.
    pub(crate) async fn run_with_deadline<T: Send + 'static>(
        self,
        start_deadline: Option<Instant>,
        job: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        // The permit is acquired in a separate task. A connection that is blocked on a write stops
        // polling this future, which would then keep its permit from every other client.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let acquire = self.permits.acquire_owned();
            let permit = match start_deadline {
                Some(deadline) => tokio::time::timeout_at(deadline.into(), acquire)
                    .await
                    .map_err(|_| ApiError::QueueTimeout)?,
                None => acquire.await,
            };
            let permit = permit.map_err(ApiError::internal)?;
            // The job owns the permit, because it keeps running after a cancellation.
            let result = self.runtime.spawn_blocking(move || {
                let _permit = permit;
                job()
            });
            result.await.map_err(ApiError::internal)?
        });
        let result = task.join_next().await.expect("one task was spawned");
        result.map_err(ApiError::internal)?
    }
}

/// One pool for each class of request, so that a backlog in one class does not delay the others.
pub(crate) struct WorkerPools {
    commands: WorkerPool,
    states: WorkerPool,
    queries: WorkerPool,
    recordings: WorkerPool,
    file_io: WorkerPool,
}

impl WorkerPools {
    /// At least the sum of the pools' limits, so that no pool waits for another's thread.
    pub(crate) const MAX_THREADS: usize = 12;

    pub(crate) fn new() -> Self {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            commands: WorkerPool::new(2),
            states: WorkerPool::new(2),
            queries: WorkerPool::new((core_count / 2).clamp(2, 4)),
            // Saving a live store copies all of its retained spans.
            recordings: WorkerPool::new(1),
            file_io: WorkerPool::new(2),
        }
    }

    pub(crate) fn commands(&self) -> WorkerPool {
        self.commands.clone()
    }

    pub(crate) fn states(&self) -> WorkerPool {
        self.states.clone()
    }

    pub(crate) fn queries(&self) -> WorkerPool {
        self.queries.clone()
    }

    /// For saving a recording and for opening an upload.
    pub(crate) fn recordings(&self) -> WorkerPool {
        self.recordings.clone()
    }

    /// For reading or writing one chunk of a temporary file.
    pub(crate) fn file_io(&self) -> WorkerPool {
        self.file_io.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_cancelled_job_counts_until_it_returns() {
        let pool = WorkerPool::new(1);
        let (report_start, started) = oneshot::channel();
        let (unblock, blocker) = mpsc::channel::<()>();
        let request = tokio::spawn(pool.clone().run(move || {
            report_start.send(()).unwrap();
            Ok(blocker.recv())
        }));
        started.await.unwrap();
        request.abort();
        assert!(request.await.unwrap_err().is_cancelled());

        let queued = pool
            .clone()
            .run_with_deadline(Some(Instant::now()), || Ok(()));
        assert!(matches!(queued.await, Err(ApiError::QueueTimeout)));
        drop(unblock);
        assert_eq!(pool.run(|| Ok(7)).await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_future_that_is_no_longer_polled_does_not_block_the_pool() {
        let pool = WorkerPool::new(1);
        let mut stalled = [1, 2].map(|value| Box::pin(pool.clone().run(move || Ok(value))));
        for future in &mut stalled {
            assert!(future.now_or_never().is_none());
        }
        assert_eq!(pool.run(|| Ok(3)).await.unwrap(), 3);
    }
}
