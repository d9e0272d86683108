//! The track on which each span of a program is drawn.

use thunkscope_model::{IndexVec, ProgramInfo, ThunkId, ThunkKind};
use thunkscope_recorder::{BorrowInfo, LaneId, NO_THUNK, Record, SpanKind, Transfer};

use crate::summary::{SummaryBin, Track, TrackKind};

/// Rows of a device's track group; spans that are still open come after these.
pub const RUN_ROW: u32 = 0;
const PAUSE_ROW: u32 = 1;

/// The row of a stream's track group that holds its borrows.
pub const BORROW_ROW: u32 = 0;

#[derive(Clone, Copy)]
struct ThunkLayout {
    depth: u32,
    /// Like `depth`, plus one row for the iterations of each enclosing loop.
    row: u32,
    /// Zero unless the thunk is a conditional.
    branch_count: u32,
    is_loop: bool,
}

pub struct TimelineLayout {
    thunks: IndexVec<ThunkId, ThunkLayout>,
    queue_count: u32,
    device_count: u32,
}

impl TimelineLayout {
    pub fn new(program: &ProgramInfo) -> Self {
        let mut thunks: IndexVec<ThunkId, ThunkLayout> =
            IndexVec::with_capacity(program.thunks.len());
        for (id, thunk) in program.thunks.iter_enumerated() {
            let (depth, row) = program.get_parent(id).map_or((0, 0), |outer| {
                let outer = thunks[outer];
                (outer.depth + 1, outer.row + 1 + u32::from(outer.is_loop))
            });
            let branch_count = match thunk.kind {
                ThunkKind::Conditional => thunk.children.len() as u32,
                _ => 0,
            };
            thunks.push(ThunkLayout {
                depth,
                row,
                branch_count,
                is_loop: thunk.kind == ThunkKind::While,
            });
        }
        Self {
            thunks,
            queue_count: program.queues.len() as u32,
            device_count: program.devices,
        }
    }

    /// The number of thunks that enclose `thunk`.
    pub fn get_depth(&self, thunk: ThunkId) -> u32 {
        self.thunks[thunk].depth
    }

    /// The track of a thunk that has not ended; its worker is not known until it does.
    pub fn get_open_span_track(&self, thunk: ThunkId, device: u16) -> Track {
        Track::new(
            TrackKind::Device,
            device,
            0,
            PAUSE_ROW + 1 + self.get_depth(thunk),
        )
    }

    /// Whether every id in `record` exists. The other methods require such a record.
    #[inline]
    pub fn is_valid_record(&self, record: &Record) -> bool {
        use SpanKind::*;
        let is_thunk = |id: u64| id < self.thunks.len() as u64;
        let has_thunk = is_thunk(record.subject.into());
        let are_ids_valid = match record.kind() {
            None => false,
            Some(Run | Paused) => true,
            Some(Iteration) => has_thunk && self.thunks[record.subject as usize].is_loop,
            Some(Blocked) => has_thunk && is_thunk(record.arg),
            Some(QueueWait) => has_thunk && record.arg < self.queue_count.into(),
            Some(RankWait) => has_thunk && record.arg < self.device_count.into(),
            Some(Enqueue | Dequeue | HostWait) => record.subject < self.queue_count,
            Some(StreamBorrow | StreamWait) => {
                (has_thunk || record.thunk_id() == NO_THUNK)
                    && BorrowInfo::unpack(record.arg).is_some()
            }
            Some(_) => has_thunk,
        };
        are_ids_valid && u32::from(record.device) < self.device_count
    }

    /// The row, in a worker's track group, of a thunk's span or of a span directly inside it.
    #[inline]
    pub fn get_worker_row(&self, record: &Record) -> u32 {
        self.thunks[record.subject as usize].row + u32::from(record.kind != SpanKind::Thunk as u8)
    }

    /// The track that counts the branch that `record` took, if it is a completed conditional.
    #[inline]
    pub fn get_branch_track(&self, record: &Record) -> Option<Track> {
        let branch_count = self.thunks[record.subject as usize].branch_count;
        (branch_count > 0 && record.kind == SpanKind::Thunk as u8 && record.flags == 0).then(|| {
            Track::for_branch(record.thunk_id(), (record.arg as u32).min(branch_count - 1))
        })
    }

    /// The track on which the span itself is drawn, if it is.
    #[inline]
    pub fn get_span_track(&self, thread_id: LaneId, record: &Record) -> Option<Track> {
        use SpanKind::*;
        let make_track = |kind, id, row| Some(Track::new(kind, record.device, id, row));
        let stream = || BorrowInfo::unpack(record.arg).map(|borrow| borrow.stream);
        match record.kind()? {
            Thunk | Iteration | RankWait | RankTransfer | HostCopy | HostSync => {
                Some(Track::for_worker(thread_id, self.get_worker_row(record)))
            }
            Run => make_track(TrackKind::Device, 0, RUN_ROW),
            Paused => make_track(TrackKind::Device, 0, PAUSE_ROW),
            StreamBorrow => make_track(TrackKind::Stream, stream()?, BORROW_ROW),
            DeviceExecution => make_track(TrackKind::Stream, record.arg as u32, BORROW_ROW + 1),
            StreamWait => make_track(TrackKind::Stream, stream()?, BORROW_ROW + 2),
            Enqueue => make_track(TrackKind::Queue, record.subject, 0),
            Dequeue => make_track(TrackKind::Queue, record.subject, 1),
            QueueWait => make_track(TrackKind::Queue, record.arg as u32, 2),
            HostWait => make_track(TrackKind::Queue, record.subject, 3),
            Blocked | Ready => None,
        }
    }

    /// Emits every bin that `record` contributes: the span itself, and its branch or its depth
    /// change.
    #[inline]
    pub fn emit_bins(
        &self,
        thread_id: LaneId,
        record: &Record,
        mut emit: impl FnMut(Track, SummaryBin),
    ) {
        if let Some(track) = self.get_span_track(thread_id, record) {
            emit(track, SummaryBin::from_span(record));
        }
        match record.kind() {
            Some(SpanKind::Thunk) => {
                if let Some(track) = self.get_branch_track(record) {
                    emit(track, SummaryBin::from_span(record));
                }
            }
            Some(SpanKind::Enqueue | SpanKind::Dequeue) => emit(
                Track::new(TrackKind::QueueDepth, record.device, record.subject, 0),
                SummaryBin::from_depth(record.end, Transfer::unpack(record.arg).depth),
            ),
            Some(SpanKind::Ready) => emit(
                Track::new(TrackKind::ReadyDepth, record.device, 0, 0),
                SummaryBin::from_depth_span(record, record.arg as u32),
            ),
            _ => {}
        }
    }
}
