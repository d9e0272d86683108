//! Span keys and their static parent relation.

use thunkscope_model::{ProgramInfo, ThunkId, ThunkInfo, ThunkKind};
use thunkscope_recorder::{NO_THUNK, Record, SpanKind, SubjectId};
use thunkscope_traces::labels::SpanFormat;

/// Identifies all spans of one kind and one subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanKey {
    pub kind: SpanKind,
    pub subject: u32,
}

impl SpanKey {
    pub const RUN: Self = Self {
        kind: SpanKind::Run,
        subject: NO_THUNK.raw(),
    };

    pub fn new(kind: SpanKind, subject: impl SubjectId) -> Self {
        match kind {
            SpanKind::Run => Self::RUN,
            _ => Self {
                kind,
                subject: subject.to_subject(),
            },
        }
    }

    pub fn thunk_id(self) -> ThunkId {
        ThunkId::from_raw(self.subject)
    }

    pub fn from_record(record: &Record) -> Option<Self> {
        Some(Self::new(record.kind()?, record.subject))
    }

    pub fn has_queue_subject(self) -> bool {
        SpanFormat::for_kind(self.kind).has_queue_subject
    }

    pub fn get_thunk(self, program: &ProgramInfo) -> Option<&ThunkInfo> {
        let thunk = program.thunks.get(self.subject as usize);
        thunk.filter(|_| !self.has_queue_subject())
    }

    /// The key of the spans that enclose this key's spans.
    pub fn get_parent(self, program: &ProgramInfo) -> Option<Self> {
        use SpanKind::*;
        let Some(thunk) = self.get_thunk(program) else {
            return (self.kind != Run).then_some(Self::RUN);
        };
        if let Iteration | QueueWait | RankWait | RankTransfer | DeviceExecution | HostCopy
        | HostSync = self.kind
        {
            return Some(Self::new(Thunk, self.subject));
        }
        let sequence = program.sequences.get(thunk.sequence);
        // Thunks are in pre-order; enforcing that prevents a corrupt file from creating a cycle.
        let parent_thunk =
            sequence.and_then(|sequence| sequence.parent.filter(|&id| id < self.thunk_id()));
        Some(
            parent_thunk.map_or(Self::RUN, |id| match program.thunks[id].kind {
                ThunkKind::While => Self::new(Iteration, id),
                _ => Self::new(Thunk, id),
            }),
        )
    }
}
