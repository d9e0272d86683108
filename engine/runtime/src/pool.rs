//! The worker threads. They run tasks, which yield their worker whenever they wait. Idle workers
//! run chunks of another worker's large kernel.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use async_task::Runnable;
use thunkscope_library::Workers;
use thunkscope_recorder::affinity::{CpuAffinity, get_current_core};

use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use crate::sync::{Condvar, Mutex};

/// How long an idle worker spins before it sleeps. Waking a thread costs about as much.
const SPIN_DURATION: Duration = if cfg!(feature = "loom") {
    Duration::ZERO
} else {
    Duration::from_micros(100)
};

/// One iteration of a spin wait. It spins first, because a system call outlasts most waits between
/// kernel chunks; then it yields, because the collector or a feeder may need this core.
fn spin_or_yield(since: Instant) {
    if since.elapsed() < SPIN_DURATION / 20 {
        std::hint::spin_loop();
    } else {
        crate::sync::yield_now();
    }
}

/// The chunks of one kernel, on the stack of the worker that runs it.
struct ParallelJob<'a> {
    run_chunk: &'a (dyn Fn(usize) + Sync),
    chunk_count: usize,
    next_chunk: AtomicUsize,
    helper_count: AtomicUsize,
    panicked: AtomicBool,
}

impl ParallelJob<'_> {
    fn run_chunks(&self) -> std::thread::Result<()> {
        catch_unwind(AssertUnwindSafe(|| {
            loop {
                let chunk = self.next_chunk.fetch_add(1, Ordering::Relaxed);
                if chunk >= self.chunk_count {
                    break;
                }
                (self.run_chunk)(chunk);
            }
        }))
    }
}

enum WorkItem {
    Task(Runnable),
    Job(&'static ParallelJob<'static>),
}

#[derive(Default)]
struct PoolState {
    ready: VecDeque<Runnable>,
    jobs: Vec<&'static ParallelJob<'static>>,
    /// Tasks that a worker is polling now.
    running_count: usize,
    /// Tasks that were spawned and have not finished.
    live_task_count: usize,
    sleeper_count: usize,
    closed: bool,
    /// The thread that last called `update_and_notify`, and its core.
    last_notifier: Option<(ThreadId, Option<usize>)>,
}

pub(crate) struct WorkerPool {
    worker_count: usize,
    state: Mutex<PoolState>,
    changed: Condvar,
    /// Incremented on every state update, so that spinning workers need no lock.
    epoch: AtomicU64,
}

impl WorkerPool {
    pub(crate) fn new(workers: usize) -> Self {
        Self {
            worker_count: workers,
            state: Mutex::default(),
            changed: Condvar::default(),
            epoch: AtomicU64::new(0),
        }
    }

    pub(crate) fn spawn(self: &Arc<Self>, future: impl Future<Output = ()> + Send + 'static) {
        self.state.lock().live_task_count += 1;
        let (pool, scheduler) = (Arc::clone(self), Arc::clone(self));
        let tracked_future = async move {
            future.await;
            pool.state.lock().live_task_count -= 1;
        };
        let (runnable, task) = async_task::spawn(tracked_future, move |runnable| {
            scheduler.update_and_notify(false, |state| state.ready.push_back(runnable));
        });
        task.detach();
        runnable.schedule();
    }

    fn update_and_notify(&self, notify_all: bool, update: impl FnOnce(&mut PoolState)) {
        let mut state = self.state.lock();
        update(&mut state);
        state.last_notifier = Some((std::thread::current().id(), get_current_core()));
        self.epoch.fetch_add(1, Ordering::SeqCst);
        let sleepers = state.sleeper_count;
        drop(state);
        match (sleepers, notify_all) {
            (0, _) => {}
            (_, true) => self.changed.notify_all(),
            (_, false) => self.changed.notify_one(),
        }
    }

    /// Runs work items until the pool is closed.
    pub(crate) fn run_worker(&self) {
        self.work_until(Some(CpuAffinity::default()), |state| state.closed);
    }

    /// Runs work items until every task has finished.
    pub(crate) fn run_until_tasks_finish(&self) {
        self.work_until(None, |state| {
            state.live_task_count == 0 && state.running_count == 0
        });
    }

    pub(crate) fn close(&self) {
        self.update_and_notify(true, |state| state.closed = true);
    }

    /// If every task is waiting, an epoch that changes as soon as one is woken.
    pub(crate) fn get_idle_epoch(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.live_task_count > 0 && state.running_count == 0 && state.ready.is_empty())
            .then(|| self.epoch.load(Ordering::SeqCst))
    }

    /// `affinity` is `None` for the caller's own thread, whose CPU affinity is left unchanged.
    fn work_until(&self, mut affinity: Option<CpuAffinity>, is_done: impl Fn(&PoolState) -> bool) {
        while let Some(work) = self.next_work(affinity.as_mut(), &is_done) {
            match work {
                WorkItem::Task(runnable) => {
                    runnable.run();
                    let mut state = self.state.lock();
                    state.running_count -= 1;
                    let finished = state.live_task_count == 0 && state.running_count == 0;
                    drop(state);
                    if finished {
                        self.update_and_notify(true, |_| {});
                    }
                }
                WorkItem::Job(job) => {
                    if job.run_chunks().is_err() {
                        job.panicked.store(true, Ordering::Relaxed);
                    }
                    job.helper_count.fetch_sub(1, Ordering::Release);
                }
            }
        }
    }

    fn next_work(
        &self,
        mut affinity: Option<&mut CpuAffinity>,
        is_done: &impl Fn(&PoolState) -> bool,
    ) -> Option<WorkItem> {
        let mut idle_since = None;
        let mut state = self.state.lock();
        loop {
            if is_done(&state) {
                return None;
            }
            if let Some(affinity) = &mut affinity
                && let Some((thread, core)) = state
                    .last_notifier
                    .take_if(|(_, core)| *core == get_current_core())
                && thread != std::thread::current().id()
            {
                drop(state);
                affinity.exclude_core(core);
                state = self.state.lock();
                continue;
            }
            if let Some(runnable) = state.ready.pop_front() {
                state.running_count += 1;
                return Some(WorkItem::Task(runnable));
            }
            if let Some(&job) = state
                .jobs
                .iter()
                .find(|job| job.next_chunk.load(Ordering::Relaxed) < job.chunk_count)
            {
                job.helper_count.fetch_add(1, Ordering::Relaxed);
                return Some(WorkItem::Job(job));
            }
            let since = *idle_since.get_or_insert_with(Instant::now);
            if since.elapsed() < SPIN_DURATION {
                let observed_epoch = self.epoch.load(Ordering::Relaxed);
                drop(state);
                while self.epoch.load(Ordering::Relaxed) == observed_epoch
                    && since.elapsed() < SPIN_DURATION
                {
                    spin_or_yield(since);
                }
                state = self.state.lock();
            } else {
                state.sleeper_count += 1;
                state = self.changed.wait(state);
                state.sleeper_count -= 1;
                idle_since = None;
            }
        }
    }
}

impl Workers for WorkerPool {
    fn count(&self) -> usize {
        self.worker_count
    }

    fn for_each(&self, chunk_count: usize, run_chunk: &(dyn Fn(usize) + Sync)) {
        if chunk_count <= 1 || self.worker_count == 1 {
            return (0..chunk_count).for_each(run_chunk);
        }
        let job = ParallelJob {
            run_chunk,
            chunk_count,
            next_chunk: AtomicUsize::new(0),
            helper_count: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
        };
        // SAFETY: helpers join under the lock while the job is listed, and this function neither
        // returns nor unwinds before it has removed the job from the list and `helper_count` is
        // zero.
        let shared =
            unsafe { std::mem::transmute::<&ParallelJob<'_>, &'static ParallelJob<'static>>(&job) };
        self.update_and_notify(true, |state| state.jobs.push(shared));
        let local_result = job.run_chunks();
        self.state
            .lock()
            .jobs
            .retain(|&listed| !std::ptr::eq(listed, shared));
        let since = Instant::now();
        while job.helper_count.load(Ordering::Acquire) > 0 {
            spin_or_yield(since);
        }
        if let Err(panic) = local_result {
            resume_unwind(panic);
        }
        assert!(
            !job.panicked.load(Ordering::Relaxed),
            "a chunk of a kernel panicked on another worker"
        );
    }
}
