//! One thread's ring of records, written with no lock and no allocation.

use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use memmap2::{MmapMut, MmapRaw};

use crate::Record;

/// Records in a ring: a millisecond of the fastest loops.
const RING_CAPACITY: usize = 1 << 17;

/// The number of records that a writer may add between two checks of the read position.
const WINDOW_CAPACITY: usize = 1 << 12;

/// The first rings of a recorder are made resident in full when they are created. The others, of
/// which a large machine has hundreds, become resident one window at a time.
const RESIDENT_RING_COUNT: usize = 4;

/// Records in the smallest page of any supported system.
const RECORDS_PER_PAGE: usize = 4096 / size_of::<Record>();

/// The number of records that may be written at and past [`WriteCursor::limit`] before
/// [`ThreadBuffer::advance_limit`] is called.
pub const MAX_OVERRUN_RECORDS: usize = 256;

/// The part of a thread buffer that generated code uses. It writes a record at `next`, then stores
/// `next` plus one with release ordering; within [`MAX_OVERRUN_RECORDS`] records of passing `limit`
/// it has the limit advanced.
#[repr(C, align(128))]
pub struct WriteCursor {
    pub next: AtomicPtr<Record>,
    pub limit: AtomicPtr<Record>,
}

/// The reader's position, on a cache line of its own.
#[repr(align(128))]
pub(crate) struct ReadPosition {
    next: AtomicPtr<Record>,
    /// The write position at which the writer wrapped around to the start.
    wrapped_at: AtomicPtr<Record>,
}

pub(crate) struct RingBuffer {
    pub(crate) id: LaneId,
    pub(crate) name: String,
    pub(crate) cursor: WriteCursor,
    read: ReadPosition,
    memory: MmapRaw,
    /// The number of records, from the start of `memory`, whose pages have been touched.
    resident_len: AtomicUsize,
    /// Records written in completed passes over the ring.
    wrapped_record_count: AtomicU64,
}

impl RingBuffer {
    pub(crate) fn new(id: LaneId, name: &str) -> std::io::Result<Self> {
        let memory = MmapRaw::from(MmapMut::map_anon(RING_CAPACITY * size_of::<Record>())?);
        let is_resident = id.index() < RESIDENT_RING_COUNT;
        #[cfg(target_os = "linux")]
        if is_resident {
            // A hint: without huge pages the ring only takes longer to create.
            let _ = memory.advise(memmap2::Advice::HugePage);
        }
        let start = memory.as_mut_ptr().cast::<Record>();
        let ring = Self {
            id,
            name: name.to_owned(),
            cursor: WriteCursor {
                next: start.into(),
                limit: start.wrapping_add(WINDOW_CAPACITY).into(),
            },
            read: ReadPosition {
                next: start.into(),
                wrapped_at: start.into(),
            },
            memory,
            resident_len: AtomicUsize::new(0),
            wrapped_record_count: AtomicU64::new(0),
        };
        ring.prefault(if is_resident {
            RING_CAPACITY
        } else {
            WINDOW_CAPACITY + MAX_OVERRUN_RECORDS
        });
        Ok(ring)
    }

    /// Touches the pages of the first `len` records, so that writing a record causes no page fault.
    /// Only the writer calls this.
    fn prefault(&self, len: usize) {
        let len = len.next_multiple_of(RECORDS_PER_PAGE).min(RING_CAPACITY);
        let resident_len = self.resident_len.fetch_max(len, Ordering::Relaxed);
        for index in (resident_len..len).step_by(RECORDS_PER_PAGE) {
            // SAFETY: `index` is inside the ring, and past every record that has been written.
            unsafe { self.base_ptr().add(index).write_volatile(Record::default()) };
        }
    }

    fn index_of(&self, position: *mut Record) -> usize {
        (position.addr() - self.base_ptr().addr()) / size_of::<Record>()
    }

    /// The number of records written, from the writer's cursor alone. It may be too low while the
    /// writer wraps around, and is never too high.
    pub(crate) fn count_written(&self) -> u64 {
        let wrapped = self.wrapped_record_count.load(Ordering::Acquire);
        wrapped + self.index_of(self.cursor.next.load(Ordering::Acquire)) as u64
    }

    fn base_ptr(&self) -> *mut Record {
        self.memory.as_mut_ptr().cast()
    }

    /// The unread records that ended by `cutoff`, oldest first, in at most two slices.
    ///
    /// # Safety
    /// There must be one reader at a time, and it must drop the slices before it calls
    /// [`Self::release`].
    pub(crate) unsafe fn get_unread(&self, cutoff: u64) -> [&[Record]; 2] {
        let read = self.read.next.load(Ordering::Relaxed);
        let written = self.cursor.next.load(Ordering::Acquire);
        let bounds = if read <= written {
            [(read, read), (read, written)]
        } else {
            [
                (read, self.read.wrapped_at.load(Ordering::Relaxed)),
                (self.base_ptr(), written),
            ]
        };
        // SAFETY: the writer published these records, and does not overwrite them until they are
        // released.
        let [older, newer] = bounds.map(|(from, to)| unsafe {
            std::slice::from_raw_parts(from.cast_const(), to.offset_from_unsigned(from))
        });
        let count_ended = |records: &[Record]| {
            records
                .iter()
                .rposition(|r| r.end <= cutoff)
                .map_or(0, |last| last + 1)
        };
        match count_ended(newer) {
            0 => [&older[..count_ended(older)], &[]],
            count => [older, &newer[..count]],
        }
    }

    /// Releases everything up to the end of `records` to the writer.
    pub(crate) fn release(&self, records: &[Record]) {
        self.read
            .next
            .store(records.as_ptr_range().end.cast_mut(), Ordering::Release);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.read.next.load(Ordering::Relaxed) == self.cursor.next.load(Ordering::Acquire)
    }

    /// Opens the next write window, if the reader has released enough space for it.
    pub(crate) fn open_window(&self) -> bool {
        let required = WINDOW_CAPACITY + MAX_OVERRUN_RECORDS + 1;
        let mut next = self.cursor.next.load(Ordering::Relaxed);
        let read = self.read.next.load(Ordering::Acquire);
        if read > next {
            if next.wrapping_add(required) >= read {
                return false;
            }
        } else if next.wrapping_add(required) > self.base_ptr().wrapping_add(RING_CAPACITY) {
            if self.base_ptr().wrapping_add(required) >= read {
                return false;
            }
            self.read.wrapped_at.store(next, Ordering::Relaxed);
            let pass_len = self.index_of(next) as u64;
            next = self.base_ptr();
            self.cursor.next.store(next, Ordering::Release);
            self.wrapped_record_count
                .fetch_add(pass_len, Ordering::Release);
        }
        self.prefault(self.index_of(next) + required);
        self.cursor
            .limit
            .store(next.wrapping_add(WINDOW_CAPACITY), Ordering::Relaxed);
        true
    }
}

thunkscope_model::define_id! {
    /// Identifies one thread's buffer of records. The dashboards draw a lane for each.
    #[derive(serde::Serialize, serde::Deserialize, ts_rs::TS)]
    LaneId
}
