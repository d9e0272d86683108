//! The threads that sessions share: the workers, the monitor and the recorder's collector.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use thunkscope_library::Workers;
use thunkscope_recorder::{BufferHandle, Recorder, Sink};

use crate::Error;
use crate::exec::Worker;
use crate::monitor::Monitor;
use crate::pool::WorkerPool;

const STACK_BYTES: usize = 8 << 20;

/// Runs the sessions that were created on it, one run at a time, as a device runs its programs.
/// Sessions that must run simultaneously need separate runtimes.
pub struct Runtime {
    pub(crate) pool: Arc<WorkerPool>,
    pub(crate) monitor: Arc<Monitor>,
    /// The state of the thread that calls [`crate::Session::run`], which holds this lock meanwhile.
    caller: Mutex<Worker>,
    /// Discards the workers' records during untraced runs. Absent if the workers have no buffers.
    null_recorder: Option<Recorder>,
    worker_buffers: Vec<BufferHandle>,
    threads: Vec<JoinHandle<()>>,
}

impl Runtime {
    /// Starts `worker_count` workers, of which the caller of each run is one.
    pub fn new(worker_count: usize) -> Result<Arc<Self>, Error> {
        Self::start(worker_count, Some(Recorder::new(Box::new(Vec::new()))?))
    }

    /// Without a `null_recorder` the runtime can run only untraced executables.
    pub(crate) fn start(
        worker_count: usize,
        null_recorder: Option<Recorder>,
    ) -> Result<Arc<Self>, Error> {
        let worker_count = worker_count.max(1);
        let workers = (0..worker_count).map(|index| Worker::new(null_recorder.as_ref(), index));
        let mut workers = workers.collect::<Result<Vec<_>, _>>()?;
        let mut runtime = Self {
            pool: Arc::new(WorkerPool::new(worker_count)),
            monitor: Arc::default(),
            worker_buffers: workers
                .iter()
                .filter_map(Worker::create_buffer_handle)
                .collect(),
            caller: Mutex::new(workers.remove(0)),
            null_recorder,
            threads: Vec::new(),
        };
        for (index, mut worker) in (1..).zip(workers) {
            let pool = Arc::clone(&runtime.pool);
            runtime.spawn_thread(format!("worker {index}"), move || {
                worker.run_as_current(|| pool.run_worker())
            })?;
        }
        let monitor = Arc::clone(&runtime.monitor);
        runtime.spawn_thread("monitor".into(), move || monitor.run_loop())?;
        Ok(Arc::new(runtime))
    }

    fn spawn_thread(
        &mut self,
        name: String,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let builder = std::thread::Builder::new()
            .name(name)
            .stack_size(STACK_BYTES);
        self.threads.push(builder.spawn(work)?);
        Ok(())
    }

    pub fn worker_count(&self) -> usize {
        self.pool.count()
    }

    /// A recorder for one session of this runtime, on the collector thread that they share.
    pub fn create_recorder(&self, sink: Box<dyn Sink>) -> Result<Arc<Recorder>, Error> {
        Ok(Arc::new(match &self.null_recorder {
            Some(recorder) => recorder.create_sibling(sink),
            None => Recorder::new(sink)?,
        }))
    }

    /// Whether the workers' records can be routed to `recorder`.
    pub(crate) fn is_compatible_with(&self, recorder: &Recorder) -> bool {
        (self.null_recorder.as_ref()).is_some_and(|own| own.is_sibling_of(recorder))
    }

    /// Waits until no other run is in progress, and routes the workers' records to `recorder`.
    pub(crate) fn acquire_workers(&self, recorder: Option<&Recorder>) -> MutexGuard<'_, Worker> {
        let caller = self.caller.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(recorder) = recorder.or(self.null_recorder.as_ref()) {
            for buffer in &self.worker_buffers {
                recorder.adopt_buffer(buffer);
            }
        }
        caller
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.pool.close();
        self.monitor.close();
        for thread in self.threads.drain(..) {
            // A panic there has already been reported on its own thread.
            let _ = thread.join();
        }
    }
}
