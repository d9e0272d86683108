//! The payload of a span chunk: records and events in arrival order.
//!
//! The fastest loops leave no time for a general compressor, so the common record is delta-encoded
//! against the previous one in one or two 16-bit words. Any other record is escaped.

use std::hint::select_unpredictable;

use thunkscope_recorder::{LaneId, Record, SpanKind};

use crate::container::varint;
use crate::intervals::Interval;

/// The maximum number of spans in a chunk, and of words.
pub(crate) const MAX_CHUNK_SPANS: usize = 1 << 14;
const MAX_CHUNK_WORDS: usize = 2 * MAX_CHUNK_SPANS;

/// The opcodes, which give the type of the next entry.
const OP_SPANS: u8 = 0;
const OP_END_OF_BATCH: u8 = 1;
const OP_EVENT: u8 = 2;

/// A first word holds, from its low bits up: whether a second word follows, the kind, the biased
/// delta of the subject, and the ticks since the previous record's end.
const SUBJECT_DELTA_BIAS: u32 = 32;
const SUBJECT_DELTA_LIMIT: u32 = 64;
/// Replaces the end delta to mark an escaped record; the word's low byte is then the kind.
const ESCAPE: u64 = 255;
/// A second word holds the difference in `arg`, then the duration.
const ARG_DELTA_LIMIT: u64 = 16;
const DURATION_LIMIT: u64 = (1 << 16) / ARG_DELTA_LIMIT;

/// The previous record's fields: the base for delta encoding.
#[derive(Clone, Copy, Default)]
struct DeltaBase {
    end: u64,
    subject: u32,
    flags_and_device: u32,
    iteration: u64,
}

/// A record's flags and device, above a zero byte.
fn get_flags_and_device(record: &Record) -> u32 {
    get_kind_flags_and_device(record) & !0xFF
}

/// The latest `arg` of each kind of span that is always escaped.
type EscapedArgs = [u64; 256];

impl DeltaBase {
    fn get_base_arg(&self, kind: u8, escaped: &EscapedArgs) -> u64 {
        match kind {
            0 => 0,
            1 => self.iteration,
            _ => escaped[usize::from(kind)],
        }
    }

    fn update_from(&mut self, record: &Record, escaped: &mut EscapedArgs) {
        (self.end, self.subject, self.flags_and_device) =
            (record.end, record.subject, get_flags_and_device(record));
        escaped[usize::from(record.kind)] = record.arg;
        if record.kind == SpanKind::Iteration as u8 {
            self.iteration = record.arg;
        }
    }
}

pub(crate) struct SpanEncoder {
    words: Box<[u16; MAX_CHUNK_WORDS + 1]>,
    escaped_args: Box<EscapedArgs>,
    state: EncoderState,
}

#[derive(Default)]
struct EncoderState {
    opcodes: Vec<u8>,
    escapes: Vec<u8>,
    span_count: usize,
    word_count: usize,
    base: DeltaBase,
    /// The end times of packed records never decrease, so only escaped records and the last record
    /// can widen this.
    ends: Interval,
}

impl SpanEncoder {
    pub fn new() -> Self {
        Self {
            words: Box::new([0; MAX_CHUNK_WORDS + 1]),
            escaped_args: Box::new([0; 256]),
            state: EncoderState::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.opcodes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.state.span_count == MAX_CHUNK_SPANS || self.state.opcodes.len() >= 16 * MAX_CHUNK_SPANS
    }

    pub fn end_batch(&mut self) {
        self.state.opcodes.push(OP_END_OF_BATCH);
    }

    pub fn encode_event(&mut self, json: &[u8]) {
        self.state.opcodes.push(OP_EVENT);
        varint::write_bytes(&mut self.state.opcodes, json);
    }

    /// Encodes as many of `records` as fit in the chunk, and returns the rest.
    pub fn encode_records<'a>(&mut self, thread_id: LaneId, records: &'a [Record]) -> &'a [Record] {
        let (mut fitting, rest) =
            records.split_at(records.len().min(MAX_CHUNK_SPANS - self.state.span_count));
        let opcodes = &mut self.state.opcodes;
        opcodes.push(OP_SPANS);
        varint::write_u64(opcodes, thread_id.raw().into());
        varint::write_u64(opcodes, fitting.len() as u64);
        loop {
            if self.state.span_count > 0 {
                fitting = &fitting[self.pack_records(fitting)..];
                self.state.ends.include(self.state.base.end);
            }
            match fitting.split_off_first() {
                Some(unpackable) => self.encode_escaped(unpackable),
                None => return rest,
            }
        }
    }

    /// Packs records until one must be escaped. Returns how many.
    #[inline(never)]
    fn pack_records(&mut self, records: &[Record]) -> usize {
        let (words, state) = (&mut *self.words, &mut self.state);
        let (mut base, mut word_count) = (state.base, state.word_count);
        let mut rest = records;
        while let [record, others @ ..] = rest {
            let kind = u64::from(get_kind_flags_and_device(record) ^ base.flags_and_device);
            let subject_delta =
                (record.subject.wrapping_sub(base.subject)).wrapping_add(SUBJECT_DELTA_BIAS);
            let end_delta = record.end.wrapping_sub(base.end);
            if subject_delta >= SUBJECT_DELTA_LIMIT || end_delta >= ESCAPE {
                break;
            }
            let (first, word_index) = (
                (end_delta << 8) + u64::from(subject_delta) * 4,
                word_count % MAX_CHUNK_WORDS,
            );
            // Most spans are of a plain thunk, and start where the one before ended.
            if (record.start ^ base.end) | record.arg | kind == 0 {
                words[word_index] = first as u16;
                word_count = word_index + 1;
            } else {
                let duration = record.end.wrapping_sub(record.start);
                let arg = record.arg.wrapping_sub(base.iteration.wrapping_mul(kind));
                if kind > 1 || duration >= DURATION_LIMIT || arg >= ARG_DELTA_LIMIT {
                    break;
                }
                words[word_index] = (first + kind * 2 + 1) as u16;
                words[word_index + 1] = (duration * ARG_DELTA_LIMIT + arg) as u16;
                word_count = word_index + 2;
                base.iteration = select_unpredictable(kind == 1, record.arg, base.iteration);
            }
            (base.end, base.subject, rest) = (record.end, record.subject, others);
        }
        let packed = records.len() - rest.len();
        (state.base, state.word_count) = (base, word_count);
        state.span_count += packed;
        packed
    }

    fn encode_escaped(&mut self, record: &Record) {
        let EncoderState { escapes, base, .. } = &mut self.state;
        varint::write_delta(escapes, record.subject.into(), base.subject.into());
        varint::write_u64(escapes, (get_flags_and_device(record) >> 8).into());
        varint::write_delta(escapes, record.end, base.end);
        varint::write_delta(escapes, record.start, base.end);
        varint::write_delta(
            escapes,
            record.arg,
            base.get_base_arg(record.kind, &self.escaped_args),
        );
        base.update_from(record, &mut self.escaped_args);
        self.words[self.state.word_count] = u16::from_le_bytes([record.kind, ESCAPE as u8]);
        self.state.word_count += 1;
        self.state.span_count += 1;
        self.state.ends.include(record.end);
    }

    /// Appends the chunk to `payload` and resets the encoder. Returns the number of spans, and the
    /// range of their end times.
    pub fn finish(&mut self, payload: &mut Vec<u8>) -> (usize, Interval) {
        let state = std::mem::take(&mut self.state);
        self.escaped_args.fill(0);
        let words = bytemuck::cast_slice(&self.words[..state.word_count]);
        for section in [&state.opcodes, words, &state.escapes] {
            varint::write_bytes(payload, section);
        }
        (state.span_count, state.ends)
    }
}

pub(crate) enum ChunkEntry<'a> {
    Spans(LaneId, &'a [Record]),
    EndOfBatch,
    /// In JSON.
    Event(&'a [u8]),
}

/// Calls `visit` for each entry. Returns `None` if `payload` is malformed.
pub(crate) fn decode_chunk(mut payload: &[u8], mut visit: impl FnMut(ChunkEntry)) -> Option<()> {
    let mut opcodes = varint::read_bytes(&mut payload)?;
    let records = decode_records(payload)?;
    let mut records = records.as_slice();
    while let Some(&next) = opcodes.split_off_first() {
        visit(match next {
            OP_SPANS => {
                let (thread_id, count) = (
                    varint::read_int(&mut opcodes)?,
                    varint::read_int(&mut opcodes)?,
                );
                ChunkEntry::Spans(LaneId::from_raw(thread_id), records.split_off(..count)?)
            }
            OP_END_OF_BATCH => ChunkEntry::EndOfBatch,
            OP_EVENT => ChunkEntry::Event(varint::read_bytes(&mut opcodes)?),
            _ => return None,
        });
    }
    Some(())
}

fn decode_records(mut payload: &[u8]) -> Option<Vec<Record>> {
    let (words, _) = varint::read_bytes(&mut payload)?.as_chunks();
    let mut escapes = varint::read_bytes(&mut payload)?;
    if words.len() > MAX_CHUNK_WORDS {
        return None;
    }
    let mut records = Vec::with_capacity(words.len().min(MAX_CHUNK_SPANS));
    let (mut base, mut escaped_args, mut word_index) = (DeltaBase::default(), [0; 256], 0);
    while let Some(&[code, end_delta]) = words.get(word_index) {
        word_index += 1;
        if u64::from(end_delta) == ESCAPE {
            let record = decode_escaped(code, &mut escapes, &base, &escaped_args)?;
            base.update_from(&record, &mut escaped_args);
            records.push(record);
            continue;
        }
        let (is_long, kind, subject_delta) = (code & 1 == 1, code >> 1 & 1, u32::from(code >> 2));
        let second = words
            .get(word_index)
            .map_or(0, |&bytes| u16::from_le_bytes(bytes));
        let second = select_unpredictable(
            is_long,
            second.into(),
            u64::from(end_delta) * ARG_DELTA_LIMIT,
        );
        word_index += usize::from(is_long);
        let arg = (second % ARG_DELTA_LIMIT).wrapping_add(base.iteration * u64::from(kind));
        base.iteration = select_unpredictable(kind == 1, arg, base.iteration);
        base.end = base.end.wrapping_add(end_delta.into());
        base.subject = base
            .subject
            .wrapping_add(subject_delta)
            .wrapping_sub(SUBJECT_DELTA_BIAS);
        records.push(Record {
            start: base.end.wrapping_sub(second / ARG_DELTA_LIMIT),
            end: base.end,
            arg,
            subject: base.subject,
            kind,
            flags: (base.flags_and_device >> 8) as u8,
            device: (base.flags_and_device >> 16) as u16,
        });
    }
    (word_index == words.len()).then_some(records)
}

fn decode_escaped(
    kind: u8,
    escapes: &mut &[u8],
    base: &DeltaBase,
    args: &EscapedArgs,
) -> Option<Record> {
    let subject = varint::read_delta(escapes, base.subject.into())? as u32;
    let flags_and_device: u32 = varint::read_int(escapes)?;
    let end = varint::read_delta(escapes, base.end)?;
    Some(Record {
        start: varint::read_delta(escapes, base.end)?,
        end,
        arg: varint::read_delta(escapes, base.get_base_arg(kind, args))?,
        subject,
        kind,
        flags: flags_and_device as u8,
        device: (flags_and_device >> 8) as u16,
    })
}

/// A record's kind, flags and device, from the low byte up, so that one comparison tests them all.
#[inline(always)]
pub(crate) fn get_kind_flags_and_device(record: &Record) -> u32 {
    bytemuck::cast_ref::<Record, [u32; 8]>(record)[7]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generates mostly packable records, with each field occasionally at or past its packing
    /// limit.
    fn generate_records(rng: &mut fastrand::Rng, count: usize) -> Vec<Record> {
        let mut record = Record::default();
        let mut sample_near_limit = |usual: u64, limit: u64| match rng.u32(0..40) {
            0 => rng.u64(..),
            1..4 => limit - 1 + rng.u64(0..3),
            _ => rng.u64(0..usual),
        };
        let next = |_| {
            let end_delta = sample_near_limit(3, ESCAPE);
            record.end = record.end.wrapping_add(end_delta);
            record.start = record
                .end
                .wrapping_sub(sample_near_limit(3, DURATION_LIMIT));
            record.subject = record
                .subject
                .wrapping_add(sample_near_limit(64, 64) as u32)
                .wrapping_sub(SUBJECT_DELTA_BIAS);
            (record.kind, record.arg) = (
                sample_near_limit(2, 2) as u8,
                sample_near_limit(3, ARG_DELTA_LIMIT),
            );
            (record.flags, record.device) = (
                sample_near_limit(1, 1) as u8,
                sample_near_limit(1, 1) as u16,
            );
            record
        };
        (0..count).map(next).collect()
    }

    #[test]
    fn arbitrary_records_round_trip() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut encoder = SpanEncoder::new();
        for count in [0, 1, 300, MAX_CHUNK_SPANS, MAX_CHUNK_SPANS + 5] {
            let records = generate_records(&mut rng, count);
            let (first, second) = records.split_at(count / 3);
            assert!(encoder.encode_records(LaneId::new(7), first).is_empty());
            let encoded_count = count - encoder.encode_records(LaneId::new(8), second).len();
            assert_eq!(encoded_count, count.min(MAX_CHUNK_SPANS));
            let mut payload = Vec::new();
            let (spans, ends) = encoder.finish(&mut payload);
            let mut decoded = Vec::new();
            decode_chunk(&payload, |entry| match entry {
                ChunkEntry::Spans(thread_id, records) => {
                    decoded.push((thread_id, records.to_vec()))
                }
                _ => panic!("only spans were packed"),
            })
            .unwrap();
            assert_eq!(
                decoded,
                [
                    (LaneId::new(7), first.to_vec()),
                    (LaneId::new(8), records[count / 3..encoded_count].to_vec())
                ]
            );
            assert_eq!(spans, encoded_count);
            assert!(
                records[..encoded_count]
                    .iter()
                    .all(|record| ends.contains(record.end))
            );
        }
    }
}
