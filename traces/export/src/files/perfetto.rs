//! A Perfetto trace: a track for each thread and stream, counters, and flows between spans.

use std::cmp::Reverse;
use std::io;
use std::io::Write;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use prost::Message;
use rustc_hash::FxHashMap;
use thunkscope_model::QueueId;
use thunkscope_recorder::{BorrowInfo, Event, FAILED, LaneId, Record, Sink, SpanKind, Transfer};
use thunkscope_traces::{Snapshot, Store, get_thread_name, text};

use super::perfetto_wire::*;
use crate::attributes::Attributes;
use crate::trace::{SpanDescriber, SpanKey, ThreadRecord, get_transfer_key};
use crate::{Error, ExportStats};

/// Spans arrive in order of end time and must be written in order of start time, so they are sorted
/// in batches of this size.
const SORT_BATCH_SIZE: usize = 1 << 20;
const ROOT_TRACK: u64 = 1;

pub fn write_trace(store: &Store, output: impl Write + Send) -> Result<ExportStats, Error> {
    let snapshot = store.snapshot();
    let mut writer = PerfettoWriter {
        snapshot: &snapshot,
        describer: SpanDescriber::from_snapshot(&snapshot),
        packets: PacketWriter {
            output,
            encoded: Vec::new(),
            result: Ok(()),
            last_track_uuid: 0,
        },
        pending: Vec::new(),
        track_groups: FxHashMap::default(),
        counters: FxHashMap::default(),
        written_count: 0,
    };
    writer
        .packets
        .add_track(writer.describer.get_key_name(SpanKey::RUN), false);
    store.replay(&mut writer)?;
    writer.write_pending();
    writer.write_findings();
    writer.packets.result?;
    let recorded = snapshot.totals().spans.max(writer.written_count);
    let mut stats = ExportStats {
        recorded,
        folded: recorded - writer.written_count,
        ..ExportStats::default()
    };
    stats.delivery.sent = writer.written_count;
    Ok(stats)
}

struct PacketWriter<W> {
    output: W,
    encoded: Vec<u8>,
    result: io::Result<()>,
    last_track_uuid: u64,
}

impl<W: Write> PacketWriter<W> {
    fn write_packet(&mut self, packet: TracePacket) {
        let packet = Some(TracePacket {
            trusted_packet_sequence_id: 1,
            ..packet
        });
        if self.result.is_ok() {
            self.encoded.clear();
            Trace { packet }
                .encode(&mut self.encoded)
                .expect("encoding into a Vec cannot fail");
            self.result = self.output.write_all(&self.encoded);
        }
    }

    /// Declares a track and returns its UUID. The first track is the parent of all the others.
    fn add_track(&mut self, name: String, is_counter: bool) -> u64 {
        self.last_track_uuid += 1;
        self.write_packet(TracePacket {
            track_descriptor: Some(TrackDescriptor {
                uuid: self.last_track_uuid,
                name,
                parent_uuid: (self.last_track_uuid != ROOT_TRACK).then_some(ROOT_TRACK),
                counter: is_counter.then_some(CounterDescriptor {}),
            }),
            ..TracePacket::default()
        });
        self.last_track_uuid
    }

    fn write_event(&mut self, ns: u64, track_uuid: u64, kind: i32, event: TrackEvent) {
        self.write_packet(TracePacket {
            timestamp: Some(ns),
            track_event: Some(TrackEvent {
                track_uuid,
                r#type: kind,
                ..event
            }),
            ..TracePacket::default()
        });
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum TrackGroupKey {
    Thread(LaneId),
    Stream(u16, u64),
    /// Thunks that have not started belong to no thread.
    Waiting(u16),
}

/// Slices on one track must nest. A track group whose spans do not nest gets additional tracks of
/// the same name, which Perfetto draws as one.
struct Track {
    uuid: u64,
    /// The end times of the open slices, outermost first.
    open_slice_ends: Vec<u64>,
    /// The end time of the last slice closed.
    last_end_ns: u64,
}

impl Track {
    fn close_until(&mut self, ns: u64, packets: &mut PacketWriter<impl Write>) {
        while let Some(end) = self.open_slice_ends.pop_if(|end| *end <= ns) {
            packets.write_event(end, self.uuid, SLICE_END, TrackEvent::default());
            self.last_end_ns = end;
        }
    }
}

struct PerfettoWriter<'a, W> {
    snapshot: &'a Snapshot,
    describer: SpanDescriber<'a>,
    packets: PacketWriter<W>,
    pending: Vec<ThreadRecord>,
    track_groups: FxHashMap<TrackGroupKey, Vec<Track>>,
    counters: FxHashMap<(String, u16), u64>,
    written_count: u64,
}

impl<W: Write + Send> Sink for PerfettoWriter<'_, W> {
    fn records(&mut self, batch: &[(LaneId, &[Record])]) {
        for &(thread_id, records) in batch {
            self.pending.extend(records.iter().map(|&r| (thread_id, r)));
        }
        if self.pending.len() >= SORT_BATCH_SIZE {
            self.write_pending();
        }
    }

    fn event(&mut self, _: &Event) {}
}

/// The flow id of a transfer has the top bit set; other flows use their span's index as id.
fn get_transfer_flow_id(record: &Record) -> Option<u64> {
    let (queue, device, number) = get_transfer_key(record)?;
    Some(1 << 63 | u64::from(device) << 44 | u64::from(queue & 15) << 40 | number)
}

/// Returns index pairs of a thunk's last blocker and the thunk. `spans` must be sorted by start
/// time.
fn find_blocker_flows(spans: &[ThreadRecord]) -> Vec<(usize, usize)> {
    let mut executions = FxHashMap::<_, Vec<usize>>::default();
    let of_kind = |kind| (0..).zip(spans).filter(move |s| s.1.1.kind() == Some(kind));
    for (index, (_, thunk)) in of_kind(SpanKind::Thunk) {
        let key = (thunk.device, u64::from(thunk.subject));
        executions.entry(key).or_default().push(index);
    }
    // The first execution that starts during the wait, or after it.
    let find_first_execution = |blocked: &Record, thunk: u64| {
        let indices = executions.get(&(blocked.device, thunk))?;
        let earlier = indices.partition_point(|&index| spans[index].1.start < blocked.start);
        indices.get(earlier).copied()
    };
    of_kind(SpanKind::Blocked)
        .filter_map(|(_, (_, blocked))| {
            let from = find_first_execution(blocked, blocked.arg)?;
            let to = find_first_execution(blocked, blocked.subject.into())?;
            (from < to).then_some((from, to))
        })
        .collect()
}

fn convert_annotations(attributes: Attributes) -> Vec<DebugAnnotation> {
    let annotation = |name: &str, value| {
        let mut annotation = DebugAnnotation {
            name: name.trim_prefix("thunkscope.").replace('.', "_"),
            ..DebugAnnotation::default()
        };
        match value {
            Value::StringValue(text) => annotation.string_value = Some(text),
            Value::IntValue(number) => annotation.int_value = Some(number),
            Value::BoolValue(set) => annotation.bool_value = Some(set),
            _ => return None,
        }
        Some(annotation)
    };
    let pairs = attributes.0.into_iter();
    pairs
        .filter_map(|pair| annotation(&pair.key, pair.value?.value?))
        .collect()
}

impl<W: Write> PerfettoWriter<'_, W> {
    fn ticks_to_ns(&self, ticks: u64) -> u64 {
        self.describer.setup.timebase.relative_ns(ticks) as u64
    }

    fn format_track_name(&self, name: &str, device: u16) -> String {
        match self.describer.program.devices {
            0 | 1 => name.into(),
            _ => format!("device {device}: {name}"),
        }
    }

    fn write_pending(&mut self) {
        let mut spans = std::mem::take(&mut self.pending);
        // Of two spans with the same times, the one recorded later is the parent.
        spans.reverse();
        spans.sort_by_key(|(_, record)| (record.start, Reverse(record.end)));
        let mut flows = FxHashMap::<usize, [Vec<u64>; 2]>::default();
        for (from, to) in find_blocker_flows(&spans) {
            let id = self.written_count + to as u64;
            flows.entry(from).or_default()[0].push(id);
            flows.entry(to).or_default()[1].push(id);
        }
        for (index, (thread, record)) in spans.into_iter().enumerate() {
            let Some(site) = SpanKey::from_record(&record) else {
                continue;
            };
            let [mut flow_ids, mut terminating_flow_ids] = flows.remove(&index).unwrap_or_default();
            match site.kind {
                SpanKind::Enqueue => flow_ids.extend(get_transfer_flow_id(&record)),
                _ => terminating_flow_ids.extend(get_transfer_flow_id(&record)),
            }
            let event = TrackEvent {
                name: Some(self.describer.get_span_name(site, &record)),
                debug_annotations: convert_annotations(self.build_attributes(site, &record)),
                flow_ids,
                terminating_flow_ids,
                ..TrackEvent::default()
            };
            self.write_slice(get_track_group_key(site, thread, &record), &record, event);
            self.write_counter(site, &record);
            self.written_count += 1;
        }
        for track in self.track_groups.values_mut().flatten() {
            track.close_until(u64::MAX, &mut self.packets);
        }
    }

    /// Returns fewer attributes than an OTLP span has, since a file may hold millions of slices.
    fn build_attributes(&self, site: SpanKey, record: &Record) -> Attributes {
        let SpanDescriber {
            program, analysis, ..
        } = self.describer;
        let mut attributes = Attributes::default();
        match site.kind {
            SpanKind::Run => self.describer.add_key_attributes(site, &mut attributes),
            SpanKind::Thunk => {
                let source = text::format_full_location(program, site.thunk_id());
                let thunk_analysis = analysis.thunks.get(site.subject as usize);
                attributes
                    .add_text("source", &source.unwrap_or_default())
                    .add_flag(
                        "critical_path",
                        thunk_analysis.is_some_and(|a| a.on_critical_path),
                    );
            }
            _ => {}
        }
        self.describer
            .add_record_attributes(site, record, &mut attributes);
        attributes.add_flag("failed", record.flags & FAILED != 0);
        attributes
    }

    fn write_slice(&mut self, group_key: TrackGroupKey, record: &Record, event: TrackEvent) {
        let (start, end) = (
            self.ticks_to_ns(record.start),
            self.ticks_to_ns(record.end.max(record.start)),
        );
        let mut tracks = self.track_groups.remove(&group_key).unwrap_or_default();
        let reusable_index = tracks.iter_mut().position(|track| {
            track.close_until(start, &mut self.packets);
            track.last_end_ns <= start
                && track
                    .open_slice_ends
                    .last()
                    .is_none_or(|&outer| end <= outer)
        });
        let index = reusable_index.unwrap_or_else(|| {
            let name = match group_key {
                TrackGroupKey::Thread(thread) => get_thread_name(self.snapshot, thread),
                TrackGroupKey::Stream(device, stream) => {
                    self.format_track_name(&format!("stream {stream}"), device)
                }
                TrackGroupKey::Waiting(device) => {
                    self.format_track_name("waiting to start", device)
                }
            };
            tracks.push(Track {
                uuid: self.packets.add_track(name, false),
                open_slice_ends: Vec::new(),
                last_end_ns: 0,
            });
            tracks.len() - 1
        });
        tracks[index].open_slice_ends.push(end);
        self.packets
            .write_event(start, tracks[index].uuid, SLICE_BEGIN, event);
        self.track_groups.insert(group_key, tracks);
    }

    fn write_counter(&mut self, site: SpanKey, record: &Record) {
        let describer = self.describer;
        let (name, ticks, value) = match (site.kind, describer.get_branch(site, record)) {
            (_, Some(branch)) => (
                describer.get_key_name(site) + " branch",
                record.start,
                branch,
            ),
            (SpanKind::Enqueue | SpanKind::Dequeue, _) => {
                let depth = Transfer::unpack(record.arg).depth.into();
                (
                    describer.get_queue_name(QueueId::from_raw(site.subject)) + " depth",
                    record.end,
                    depth,
                )
            }
            _ => return,
        };
        let title = self.format_track_name(&name, record.device);
        let entry = self.counters.entry((name, record.device));
        let track = *entry.or_insert_with(|| self.packets.add_track(title, true));
        let event = TrackEvent {
            counter_value: Some(value as i64),
            ..TrackEvent::default()
        };
        self.packets
            .write_event(self.ticks_to_ns(ticks), track, COUNTER, event);
    }

    fn write_findings(&mut self) {
        let findings = &self.describer.analysis.findings;
        if findings.is_empty() {
            return;
        }
        let track = self.packets.add_track("findings".into(), false);
        for finding in findings {
            let mut attributes = Attributes::default();
            attributes.add_text("message", &finding.message);
            let event = TrackEvent {
                name: Some(finding.kind.name().into()),
                debug_annotations: convert_annotations(attributes),
                ..TrackEvent::default()
            };
            let ns = self.snapshot.totals().now_ns as u64;
            self.packets.write_event(ns, track, INSTANT, event);
        }
    }
}

fn get_track_group_key(site: SpanKey, thread: LaneId, record: &Record) -> TrackGroupKey {
    match (site.kind, BorrowInfo::unpack(record.arg)) {
        (SpanKind::StreamBorrow, Some(borrow)) => {
            TrackGroupKey::Stream(record.device, borrow.stream.into())
        }
        (SpanKind::DeviceExecution, _) => TrackGroupKey::Stream(record.device, record.arg),
        (SpanKind::Blocked | SpanKind::Ready | SpanKind::StreamWait, _) => {
            TrackGroupKey::Waiting(record.device)
        }
        _ => TrackGroupKey::Thread(thread),
    }
}
