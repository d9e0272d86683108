//! The `xplane.pb` file that XLA's profiler writes.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;

/// A line's timestamp is a Unix time from this value on, and otherwise relative to the profile's start.
const MIN_UNIX_TIME_NS: i64 = 1_000_000_000_000_000_000;

/// A module's name and its `program_id`.
pub(super) type ModuleKey = (String, u64);

/// The events of one module, from the host's planes or from the devices'.
#[derive(Default)]
pub(super) struct ModuleEvents {
    pub is_on_device: bool,
    /// The names that [`ThunkEvent::instruction`] indexes.
    pub instructions: Vec<String>,
    pub events: Vec<ThunkEvent>,
    /// The names that [`ThunkEvent::line`] indexes: threads, or a GPU's streams.
    pub line_names: Vec<String>,
}

/// One execution of a thunk on the host, or one kernel launch on a GPU.
pub(super) struct ThunkEvent {
    pub instruction: usize,
    /// The event's own name, which on a GPU is the kernel's.
    pub name_id: i64,
    /// The plane's index and the `device_ordinal`.
    pub device: (usize, u64),
    pub run_id: Option<u64>,
    pub line: usize,
    /// Relative to the start of the profile.
    pub start_ns: f64,
    pub duration_ns: f64,
    /// The time from its start to its `end:` event, or 0 without one.
    pub until_marker_ns: f64,
    /// The profile ended before the `end:` event that this event links to.
    pub is_cut_off: bool,
}

/// The modules by key, each with the index of its instruction names.
type ModuleTable = BTreeMap<(Bytes, u64), (ModuleEvents, FxHashMap<Bytes, usize>)>;

pub(super) fn parse_modules(
    file: Bytes,
) -> Result<BTreeMap<ModuleKey, ModuleEvents>, prost::DecodeError> {
    let planes = XSpace::decode(file)?.planes;
    // On a GPU the host's events of the same name are launches; the device's replace them.
    let (mut host, mut device) = (ModuleTable::new(), ModuleTable::new());
    // Relative times keep their precision as floats.
    let lines = planes.iter().flat_map(|plane| &plane.lines);
    let timestamps = lines.map(|line| line.timestamp_ns);
    let origin_ns = timestamps
        .filter(|&ns| ns >= MIN_UNIX_TIME_NS)
        .min()
        .unwrap_or(0);
    for (index, plane) in planes.iter().enumerate() {
        let on_device = plane.name.starts_with("/device:");
        read_plane(
            index,
            plane,
            origin_ns,
            if on_device { &mut device } else { &mut host },
        )?;
    }
    device.values_mut().for_each(|it| it.0.is_on_device = true);
    host.append(&mut device);
    let modules = host.into_iter().map(|((name, program_id), (events, _))| {
        ((String::from_utf8_lossy(&name).into(), program_id), events)
    });
    Ok(modules.collect())
}

fn read_plane(
    plane_index: usize,
    plane: &XPlane,
    origin_ns: i64,
    modules: &mut ModuleTable,
) -> Result<(), prost::DecodeError> {
    let stat_name = |id: i64| plane.stat_metadata.get(&id).map(|stat| &stat.name);
    let stat = |event: &XEvent, name: &str| {
        let named = |stat: &&XStat| stat_name(stat.metadata_id).is_some_and(|n| n == name);
        event.stats.iter().find(named).cloned()
    };
    let number = |stat: XStat| stat.uint64.or(stat.int64.map(i64::cast_unsigned));
    let string = |stat: XStat| match stat.reference {
        Some(id) => stat_name(id.cast_signed()).cloned(),
        None => stat.string,
    };
    // Tools add lines to a GPU's plane that repeat the events of its streams.
    let has_streams = plane.lines.iter().any(XLine::is_stream);
    let events = || {
        let lines = plane
            .lines
            .iter()
            .filter(|line| !has_streams || line.is_stream());
        lines.flat_map(|line| {
            line.events.iter().map(move |event| {
                let event = XEvent::decode(event.clone())?;
                Ok::<_, prost::DecodeError>((
                    i128::from(line.timestamp_ns) * 1000 + i128::from(event.offset_ps),
                    event,
                    &line.name,
                ))
            })
        })
    };

    // A CPU thunk that hands its work to other threads ends at a second event.
    let mut ends = FxHashMap::default();
    for event in events() {
        let (start_ps, event, _) = event?;
        let name = plane.event_metadata.get(&event.metadata_id);
        if name.is_some_and(|metadata| metadata.name.starts_with(b"end: "))
            && let Some(link) = stat(&event, "_c").and_then(number)
        {
            ends.insert(link, start_ps);
        }
    }

    let origin_ps = i128::from(origin_ns) * 1000;
    for event in events() {
        let (start_ps, event, line_name) = event?;
        let names = ["hlo_op", "hlo_module"].map(|name| stat(&event, name).and_then(string));
        let [Some(instruction), Some(module)] = names else {
            continue;
        };
        let link = stat(&event, "_p").and_then(number);
        let end_ps = link.and_then(|link| ends.get(&link));
        let until_end_ps = end_ps.map_or(0, |end_ps| end_ps - start_ps);
        let get_number = |name| stat(&event, name).and_then(number);
        let key = (module, get_number("program_id").unwrap_or(0));
        let (module, indexes) = modules.entry(key).or_default();
        let instruction = *indexes.entry(instruction).or_insert_with_key(|name| {
            module
                .instructions
                .push(String::from_utf8_lossy(name).into());
            module.instructions.len() - 1
        });
        // The events of one line are consecutive.
        let line_name = String::from_utf8_lossy(line_name);
        if module
            .line_names
            .last()
            .is_none_or(|last| *last != line_name)
        {
            module.line_names.push(line_name.into());
        }
        module.events.push(ThunkEvent {
            line: module.line_names.len() - 1,
            is_cut_off: link.is_some() && end_ps.is_none(),
            instruction,
            name_id: event.metadata_id,
            device: (plane_index, get_number("device_ordinal").unwrap_or(0)),
            run_id: get_number("run_id"),
            start_ns: (start_ps - origin_ps) as f64 / 1000.0,
            duration_ns: event.duration_ps.max(0) as f64 / 1000.0,
            until_marker_ns: until_end_ps.max(0) as f64 / 1000.0,
        });
    }
    Ok(())
}

#[derive(Message)]
struct XSpace {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<XPlane>,
}

#[derive(Message)]
struct XPlane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<XLine>,
    #[prost(map = "int64, message", tag = "4")]
    event_metadata: HashMap<i64, XMetadata>,
    #[prost(map = "int64, message", tag = "5")]
    stat_metadata: HashMap<i64, XMetadata>,
}

#[derive(Message, PartialEq)]
struct XMetadata {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
}

#[derive(Message)]
struct XLine {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    /// Decoded one at a time: a million decoded events would take ten times the file's size.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    events: Vec<Bytes>,
}

impl XLine {
    fn is_stream(&self) -> bool {
        self.name.starts_with(b"Stream #")
    }
}

#[derive(Message)]
struct XEvent {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(int64, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<XStat>,
}

#[derive(Clone, Message)]
struct XStat {
    #[prost(int64, tag = "1")]
    metadata_id: i64,
    #[prost(uint64, optional, tag = "3")]
    uint64: Option<u64>,
    #[prost(int64, optional, tag = "4")]
    int64: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    string: Option<Bytes>,
    /// The id of a stat whose name is the value.
    #[prost(uint64, optional, tag = "7")]
    reference: Option<u64>,
}

#[cfg(test)]
mod tests {
    use thunkscope_model::{EdgeReason, ProgramInfo, SampledProfile, ThunkId};

    use super::*;
    use crate::ProfiledModule;
    use crate::profile_times::summarize_events;
    use thunkscope_analysis::testing::ProgramBuilder;

    /// Each line is a name and its events: name, start and length in ns, and stats by name.
    type Event = (&'static str, i64, i64, Vec<(&'static str, XStat)>);

    fn make_plane(name: &str, lines: Vec<(&'static str, Vec<Event>)>) -> XPlane {
        fn intern_name(table: &mut HashMap<i64, XMetadata>, name: &'static str) -> i64 {
            let known = table.iter().find(|(_, entry)| entry.name == name);
            let id = known.map_or(table.len() as i64 + 1, |(&id, _)| id);
            table.insert(id, XMetadata { name: name.into() });
            id
        }
        let mut plane = XPlane {
            name: name.into(),
            ..XPlane::default()
        };
        for (name, events) in lines {
            let encode = |(name, start, length, stats): Event| {
                let named = |(name, stat)| XStat {
                    metadata_id: intern_name(&mut plane.stat_metadata, name),
                    ..stat
                };
                let event = XEvent {
                    metadata_id: intern_name(&mut plane.event_metadata, name),
                    offset_ps: start * 1000,
                    duration_ps: length * 1000,
                    stats: stats.into_iter().map(named).collect(),
                };
                event.encode_to_vec().into()
            };
            let events = events.into_iter().map(encode).collect();
            plane.lines.push(XLine {
                name: name.into(),
                timestamp_ns: 5,
                events,
            });
        }
        plane
    }

    fn make_stats(instruction: &'static str, link: u64) -> Vec<(&'static str, XStat)> {
        let string = |value: &'static str| XStat {
            string: Some(value.into()),
            ..XStat::default()
        };
        vec![
            ("hlo_op", string(instruction)),
            ("hlo_module", string("m")),
            ("_p", make_number_stat(link)),
        ]
    }

    fn make_dot_stats(link: u64) -> Vec<(&'static str, XStat)> {
        make_stats("t0", link)
    }

    fn make_number_stat(value: u64) -> XStat {
        XStat {
            uint64: Some(value),
            ..XStat::default()
        }
    }

    /// The count and the total time of `instruction`.
    fn read_time(planes: Vec<XPlane>, program: &ProgramInfo, instruction: &str) -> (u64, f64) {
        let mut modules = parse_modules(XSpace { planes }.encode_to_vec().into()).unwrap();
        let events = modules.remove(&("m".into(), 0)).unwrap();
        let time = summarize_events(program, events).thunks[instruction];
        (time.count, time.total_ns)
    }

    fn read_dot_time(planes: Vec<XPlane>) -> (u64, f64) {
        let mut builder = ProgramBuilder::new();
        builder.add_thunk(1.0, &[]);
        read_time(planes, &builder.program, "t0")
    }

    /// A GPU plane on which each of `launches`, a kernel and its instruction, takes 10 ns.
    fn make_gpu_plane(launches: &[(&'static str, &'static str)]) -> Vec<XPlane> {
        let events = (0..).zip(launches).map(|(index, &(kernel, instruction))| {
            (kernel, 10 * index, 10, make_stats(instruction, 0))
        });
        vec![make_plane(
            "/device:GPU:0",
            vec![("Stream #13", events.collect())],
        )]
    }

    #[test]
    fn repeated_launches_of_one_kernel_are_one_execution() {
        let mut builder = ProgramBuilder::new();
        builder.add_thunk(1.0, &[]);
        builder.add_thunk(1.0, &[]);
        builder.add_loop(5, &[], |body| _ = body.add_thunk(1.0, &[]));
        builder.add_conditional(&[(1, 1.0), (0, 1.0)], &[]);
        let run = [
            &[("histogram", "t0")][..],
            &[("sweep", "t0"); 4],
            &[("sweep", "t1"); 4],
            &[("step", "t3"); 10],
            &[("sweep", "t5"); 4],
        ]
        .concat();
        let launches = [&run[..], &run, &run[..run.len() - 4]].concat();
        let times = ["t0", "t1", "t3", "t5"]
            .map(|name| read_time(make_gpu_plane(&launches), &builder.program, name));
        assert_eq!(times, [(3, 150.0), (3, 120.0), (15, 300.0), (2, 80.0)]);
    }

    #[test]
    fn run_ids_count_the_executions_of_a_modules_only_thunk() {
        let events = (0..8).map(|index| {
            let stats = [
                make_dot_stats(0),
                vec![("run_id", make_number_stat(index / 4))],
            ]
            .concat();
            ("sweep", 10 * index.cast_signed(), 10, stats)
        });
        let device = make_plane("/device:GPU:0", vec![("Stream #13", events.collect())]);
        assert_eq!(read_dot_time(vec![device]), (2, 80.0));
    }

    #[test]
    fn a_cpu_thunk_ends_before_its_successor_starts() {
        let read_first_time = |after: &[_]| {
            let mut builder = ProgramBuilder::new();
            builder.add_thunk(1.0, &[]);
            builder.add_thunk(1.0, after);
            let worker = vec![
                ("t1", 500_000, 400_000, make_stats("t1", 8)),
                ("end: t0", 900_000, 1, vec![("_c", make_number_stat(7))]),
            ];
            let lines = vec![
                ("worker", worker),
                ("main", vec![("t0", 0, 10, make_dot_stats(7))]),
            ];
            read_time(vec![make_plane("/host:CPU", lines)], &builder.program, "t0").1
        };
        assert_eq!(
            read_first_time(&[(ThunkId::new(0), EdgeReason::Data)]),
            500_000.0
        );
        assert_eq!(read_first_time(&[]), 900_000.0);
    }

    #[test]
    fn a_cpu_thunk_lasts_until_its_end_event_on_another_thread() {
        let lines = vec![
            (
                "worker",
                vec![("end: dot", 900, 1, vec![("_c", make_number_stat(7))])],
            ),
            (
                "main",
                vec![
                    ("dot", 100, 10, make_dot_stats(7)),
                    ("dot", 1000, 10, make_dot_stats(8)),
                ],
            ),
        ];
        assert_eq!(
            read_dot_time(vec![make_plane("/host:CPU", lines)]),
            (2, 810.0)
        );
    }

    #[test]
    fn a_gpu_thunk_is_the_sum_of_its_kernels_on_the_device() {
        let kernels = vec![
            ("split_k", 0, 30, make_dot_stats(0)),
            ("reduce", 30, 5, make_dot_stats(0)),
        ];
        let repeated = vec![("dot", 0, 35, make_dot_stats(0))];
        let device = make_plane(
            "/device:GPU:0",
            vec![("Stream #13", kernels), ("XLA Ops", repeated)],
        );
        let host = make_plane(
            "/host:CPU",
            vec![("main", vec![("launch", 0, 999, make_dot_stats(0))])],
        );
        assert_eq!(read_dot_time(vec![device, host]), (1, 35.0));
    }

    #[test]
    fn window_drops_cut_off_thunks_and_counts_complete_calls() {
        let mut builder = ProgramBuilder::new();
        builder.program.name = "m".into();
        builder.add_thunk(1.0, &[]);
        builder.add_thunk(1.0, &[]);
        // The window starts after t0 of run 1, and ends during the asynchronous t0 of run 3.
        let executions = [
            ("t1", 1, true),
            ("t0", 2, true),
            ("t1", 2, true),
            ("t0", 3, false),
        ];
        let mut events = Vec::new();
        for (index, (name, run_id, has_ended)) in (0..).zip(executions) {
            let mut stats = make_stats(name, index as u64);
            stats.push(("run_id", make_number_stat(run_id)));
            events.push((name, 1000 * index, if has_ended { 100 } else { 1 }, stats));
            if has_ended {
                let link = vec![("_c", make_number_stat(index as u64))];
                events.push(("end: thunk", 1000 * index + 90, 1, link));
            }
        }
        let planes = vec![make_plane("/host:CPU", vec![("thread", events)])];
        let profile = summarize_window(planes, &builder.program);
        let get_time = |name: &str| {
            (
                profile.times.thunks[name].count,
                profile.times.thunks[name].total_ns,
            )
        };
        assert_eq!([get_time("t0"), get_time("t1")], [(1, 100.0), (2, 200.0)]);
        assert_eq!(profile.complete_call_count, 1);
        assert_eq!(profile.complete_call_times.thunks["t1"].count, 1);
    }

    #[test]
    fn window_merges_the_kernel_launches_of_one_gpu_execution() {
        let mut builder = ProgramBuilder::new();
        builder.program.name = "m".into();
        builder.add_thunk(1.0, &[]);
        let create_launch = |index: i64| {
            let mut stats = make_stats("t0", 0);
            stats.push(("run_id", make_number_stat(index as u64 / 3)));
            ("sort_pass", 1000 * index, 100, stats)
        };
        let launches = (0..6).map(create_launch).collect();
        let planes = vec![make_plane("/device:GPU:0", vec![("Stream #1", launches)])];
        let profile = summarize_window(planes, &builder.program);
        let time = profile.times.thunks["t0"];
        assert_eq!(
            (time.count, time.total_ns, profile.complete_call_count),
            (2, 600.0, 2)
        );
    }

    fn summarize_window(planes: Vec<XPlane>, program: &ProgramInfo) -> SampledProfile {
        let mut modules = parse_modules(XSpace { planes }.encode_to_vec().into()).unwrap();
        let module = ProfiledModule::from_entry(modules.pop_first().unwrap());
        module.match_program(program).unwrap().summarize_times()
    }
}
