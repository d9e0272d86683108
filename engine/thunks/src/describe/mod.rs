//! Builds the `ProgramInfo` that observers of a program receive.

mod kinds;
mod lifetimes;
mod rewrites;
mod sources;
mod trip_bounds;

use std::panic::resume_unwind;

use thunkscope_model::{
    CommandBufferOrigin, Direction, INFEED, IndexSlice, IndexVec, OUTFEED, ProgramInfo, QueueInfo,
    SequenceId, SequenceInfo, ThunkId, ThunkInfo, ThunkKind, ValueId, ValueInfo,
};

use crate::{Action, Parts, Thunk, graph};

pub(crate) fn describe_program(
    parts: &Parts,
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    sequences: &IndexSlice<SequenceId, [SequenceInfo]>,
) -> ProgramInfo {
    let (mut info, graph) = std::thread::scope(|scope| {
        let graph = scope.spawn(|| graph::build_graph(thunks, &parts.values, sequences));
        let info = describe_without_edges(parts, thunks, sequences.to_vec());
        (
            info,
            graph.join().unwrap_or_else(|panic| resume_unwind(panic)),
        )
    });
    for ((thunk, after), needs) in info.thunks.iter_mut().zip(graph.after).zip(graph.needs) {
        (thunk.after, thunk.needs) = (after, needs);
    }
    for (sequence, reason) in info.sequences.iter_mut().zip(graph.serial_in_xla) {
        sequence.serial_in_xla = reason;
    }
    info
}

fn describe_without_edges(
    parts: &Parts,
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    sequences: IndexVec<SequenceId, SequenceInfo>,
) -> ProgramInfo {
    let value = |value: &crate::Value| ValueInfo {
        name: value.name.clone(),
        shape: value
            .shape
            .as_ref()
            .map_or_else(|| "token[]".to_owned(), ToString::to_string),
        slice: value.slice,
        group: value.group,
        live: Default::default(),
    };
    let mut info = ProgramInfo {
        name: parts.name.clone(),
        compiled_for: parts.compiled_for,
        schedule_is_inferred: parts.schedule_is_inferred,
        no_reuse: parts.no_reuse,
        devices: u32::from(parts.replicas * parts.partitions),
        thunks: thunks
            .iter()
            .map(|thunk| describe_thunk(parts, thunk))
            .collect(),
        sequences,
        allocations: parts.allocations.clone(),
        values: parts.values.iter().map(value).collect(),
        frames: IndexVec::new(),
        queues: [Direction::Infeed, Direction::Outfeed]
            .map(|direction| QueueInfo {
                direction,
                users: Vec::new(),
            })
            .into_iter()
            .collect(),
        counters: 0,
        command_buffer_origin: None,
    };
    for (id, sequence) in info.sequences.iter_enumerated() {
        let parent = sequence.parent.map(|parent| &info.thunks[parent]);
        let in_small_loop = parent
            .is_some_and(|parent| parent.in_small_loop || parent.kind == ThunkKind::SmallLoop);
        for &thunk in &sequence.thunks {
            (
                info.thunks[thunk].sequence,
                info.thunks[thunk].in_small_loop,
            ) = (id, in_small_loop);
        }
    }
    for (id, thunk) in thunks.iter_enumerated() {
        add_counters_and_queues(&mut info, parts, id, thunk);
    }
    lifetimes::fill_live_ranges(parts, &mut info);
    if let Some(module) = &parts.module {
        sources::fill_source_locations(module, thunks, &mut info);
    }
    trip_bounds::fill_trip_bounds(parts.module.as_deref(), thunks, &mut info);
    fill_command_buffers(parts, thunks, &mut info);
    info
}

fn fill_command_buffers(
    parts: &Parts,
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    info: &mut ProgramInfo,
) {
    if !parts.has_dumped_command_buffers {
        return info.infer_command_buffers();
    }
    let get_buffer = |id: ThunkId| thunks[id].command_buffer;
    let is_outermost = |it: &&SequenceInfo| it.parent.and_then(get_buffer).is_none();
    let groups = (info.sequences.iter().filter(is_outermost))
        .flat_map(|it| it.thunks.chunk_by(|&a, &b| get_buffer(a) == get_buffer(b)))
        .filter(|group| get_buffer(group[0]).is_some())
        .map(<[ThunkId]>::to_vec)
        .collect();
    info.set_command_buffers(groups, CommandBufferOrigin::Dump);
}

/// The fields of a thunk's description that do not depend on other thunks.
fn describe_thunk(parts: &Parts, thunk: &Thunk) -> ThunkInfo {
    let instruction = parts.module.as_deref().zip(thunk.instruction);
    let bytes = |ids: &[ValueId]| {
        ids.iter()
            .map(|&id| parts.values[id].byte_size())
            .fold(0, u64::saturating_add)
    };
    let (bytes_read, bytes_written, flops) = match (&thunk.action, instruction) {
        (Action::Kernel, Some((module, id))) => {
            let cost = thunkscope_kernels::estimate_cost(module, id);
            (cost.bytes_read, cost.bytes_written, cost.flops)
        }
        (Action::While { .. } | Action::AsyncStart { .. } | Action::AsyncDone { .. }, _) => {
            (0, 0, 0)
        }
        _ => (bytes(&thunk.operands), bytes(&thunk.results), 0),
    };
    let kind = kinds::classify_thunk(thunk, instruction);
    ThunkInfo {
        name: thunk.name.clone(),
        kind,
        children: thunk.action.nested_sequences(),
        operation: kinds::get_operation_name(thunk, instruction)
            .unwrap_or(kind.name())
            .to_owned(),
        reads: thunk.operands.clone(),
        writes: thunk.results.clone(),
        bytes_read,
        bytes_written,
        flops,
        trip_count: if let Action::While { trip_count, .. } = thunk.action {
            trip_count
        } else {
            None
        },
        ..ThunkInfo::default()
    }
}

fn add_counters_and_queues(info: &mut ProgramInfo, parts: &Parts, id: ThunkId, thunk: &Thunk) {
    let counters = match &thunk.action {
        Action::Conditional { branches } => branches.len() as u32 + 1,
        Action::While { .. } => 2,
        _ => 0,
    };
    info.thunks[id].counters = (counters > 0).then_some(info.counters);
    info.counters += counters;

    let shapes = |ids: &[ValueId]| {
        ids.iter()
            .filter_map(|&id| Some(parts.values[id].shape.as_ref()?.to_string()))
            .collect::<Vec<_>>()
    };
    let transfers = match thunk.action {
        Action::Infeed => vec![(INFEED, shapes(&thunk.results))],
        Action::Outfeed => vec![(OUTFEED, shapes(&thunk.operands))],
        Action::HostCallback => {
            let reply =
                Some((INFEED, shapes(&thunk.results))).filter(|(_, shapes)| !shapes.is_empty());
            [(OUTFEED, shapes(&thunk.operands))]
                .into_iter()
                .chain(reply)
                .collect()
        }
        _ => Vec::new(),
    };
    for (queue, shapes) in transfers {
        info.thunks[id].queues.push(queue);
        info.queues[queue]
            .users
            .push((id, format!("({})", shapes.join(", "))));
    }
}
