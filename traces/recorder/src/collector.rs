//! The thread that drains the buffers of any number of recorders.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::LaneId;
use crate::affinity::{CpuAffinity, get_current_core};
use crate::reader::RecorderState;

/// The longest time for which a record stays in its buffer when few are written.
const IDLE_POLL_PERIOD: Duration = Duration::from_millis(10);
/// The period of [`crate::Event::Live`].
const LIVE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct CollectorState {
    recorders: Mutex<Vec<Weak<RecorderState>>>,
    thread: OnceLock<Thread>,
    /// The core of the writer that last woke the thread.
    waker_core: Mutex<Option<usize>>,
    lane_count: AtomicU32,
    is_closed: AtomicBool,
}

impl CollectorState {
    pub fn add_recorder(&self, recorder: &Arc<RecorderState>) {
        self.recorders.lock().push(Arc::downgrade(recorder));
    }

    /// Ids are unique among the recorders of one collector, so a buffer can move between them.
    pub fn allocate_lane_id(&self) -> LaneId {
        LaneId::from_raw(self.lane_count.fetch_add(1, Ordering::Relaxed))
    }

    pub fn wake_thread(&self) {
        if let Some(thread) = self.thread.get() {
            *self.waker_core.lock() = get_current_core();
            thread.unpark();
        }
    }

    fn run_until_closed(&self) {
        let (mut last_live, mut affinity) = (Instant::now(), CpuAffinity::default());
        let mut recorders = Vec::new();
        while !self.is_closed.load(Ordering::Acquire) {
            std::thread::park_timeout(IDLE_POLL_PERIOD);
            let waker_core = self.waker_core.lock().take();
            affinity.exclude_core(waker_core);
            let is_live_due = last_live.elapsed() >= LIVE_PERIOD;
            if is_live_due {
                last_live = Instant::now();
            }
            self.recorders.lock().retain(|recorder| {
                recorders.extend(recorder.upgrade());
                recorder.strong_count() > 0
            });
            for recorder in recorders.drain(..) {
                recorder.poll_buffers(is_live_due);
            }
        }
    }
}

/// Owns the thread, and joins it when dropped.
pub(crate) struct Collector {
    pub state: Arc<CollectorState>,
    thread: Option<JoinHandle<()>>,
}

impl Collector {
    pub fn start() -> std::io::Result<Self> {
        let state = Arc::<CollectorState>::default();
        let thread_state = Arc::clone(&state);
        let thread = std::thread::Builder::new()
            .name("collector".into())
            .spawn(move || thread_state.run_until_closed())?;
        state.thread.get_or_init(|| thread.thread().clone());
        Ok(Self {
            state,
            thread: Some(thread),
        })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Ordering::Release);
        self.state.wake_thread();
        if let Some(thread) = self.thread.take() {
            // A panic in a sink has already been reported on that thread.
            let _ = thread.join();
        }
    }
}
