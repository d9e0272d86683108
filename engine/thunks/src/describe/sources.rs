//! The Python lines of each thunk. Most copies have none, and get their operand's, else their
//! user's, else that of the loop around them. A computation without one gets that of the operation
//! that XLA rewrote into it, else that of the loop.

use rustc_hash::FxHashMap;
use thunkscope_hlo::{InstrId, Module, Op};
use thunkscope_model::{Frame, FrameId, IndexSlice, IndexVec, ProgramInfo, SourceShare, ThunkId};

use super::rewrites::{OriginFinder, find_main_operation, get_origin_primitives};
use crate::Thunk;

/// By instruction, the instruction whose location it has.
type Locations = Vec<Option<InstrId>>;

pub(super) fn fill_source_locations(
    module: &Module,
    thunks: &IndexSlice<ThunkId, [Thunk]>,
    info: &mut ProgramInfo,
) {
    let direct_locations = find_direct_locations(module);
    let origins = OriginFinder::new(module);
    let (mut known, mut inherits) = (
        direct_locations.clone(),
        vec![false; direct_locations.len()],
    );
    for id in module
        .instruction_ids()
        .filter(|id| direct_locations[id.index()].is_none())
    {
        match find_main_operation(module, id) {
            Some(operation) => known[id.index()] = origins.find_origin(operation),
            None => inherits[id.index()] = true,
        }
    }
    let from_operands = propagate_from_operands(module, &known, &inherits);
    let from_users = propagate_from_users(module, &known, &inherits);
    let mut frames = FrameInterner::default();
    let mut locations: IndexVec<ThunkId, _> = IndexVec::with_capacity(thunks.len());
    for (id, thunk) in thunks.iter_enumerated() {
        let get_location = |locations: &Locations| {
            thunk
                .instruction
                .and_then(|instruction| locations[instruction.index()])
        };
        let parent_location = info.get_parent(id).and_then(|parent| locations[parent]);
        let location = get_location(&known)
            .or(get_location(&from_operands))
            .or(get_location(&from_users))
            .or(parent_location);
        locations.push(location);
        let thunk_info = &mut info.thunks[id];
        let op_name = [thunk.instruction, location]
            .into_iter()
            .flatten()
            .find_map(|id| module[id].metadata.op_name.as_deref());
        thunk_info.op_name = op_name.unwrap_or_default().to_owned();
        if let Some(location) = location {
            thunk_info.source_inherited = get_location(&direct_locations).is_none();
            thunk_info.source = module
                .find_user_frame(location)
                .map(|frame| frames.intern(frame));
            thunk_info.stack = module
                .get_stack(location)
                .map(|frame| frames.intern(frame))
                .collect();
        }
        if let Some(instruction) = thunk.instruction {
            thunk_info.source_shares = divide_fusion(
                module,
                instruction,
                location,
                parent_location,
                &origins,
                &mut frames,
            );
        }
    }
    info.frames = frames.frames;
}

/// The lines of a fusion's instructions, or nothing if all its cost is on the line of `location`.
fn divide_fusion<'a>(
    module: &'a Module,
    fusion: InstrId,
    location: Option<InstrId>,
    enclosing: Option<InstrId>,
    origins: &OriginFinder,
    frames: &mut FrameInterner<'a>,
) -> Vec<SourceShare> {
    if module.frames().is_empty() {
        return Vec::new();
    }
    let get_frame = |location: Option<InstrId>| module.find_user_frame(location?);
    let get_line = |location| get_frame(location).map(|frame| (&frame.file, frame.line));
    let mut costs = thunkscope_kernels::estimate_fused_costs(module, fusion);
    costs.sort_by(|a, b| b.1.total_cmp(&a.1));
    // If no instruction has a location, the fusion's cannot be that of an unrelated one.
    let has_located = costs
        .iter()
        .any(|&(id, _)| module[id].metadata.frame.is_some());
    let has_own_location = module[fusion].metadata.frame.is_some() && !has_located;
    let fallback = if has_own_location {
        location
    } else {
        enclosing
    };
    // Each line's costliest instruction and its total cost.
    let mut lines: Vec<(Option<InstrId>, f64)> = Vec::new();
    let mut indexes = FxHashMap::default();
    for (id, cost) in costs {
        let located = match (
            module[id].metadata.frame,
            get_origin_primitives(&module[id].op),
        ) {
            (Some(_), _) => Some(id),
            (None, Some(_)) => origins.find_origin(id).or(fallback),
            (None, None) => location,
        };
        let index = *indexes.entry(get_line(located)).or_insert_with(|| {
            lines.push((located, 0.0));
            lines.len() - 1
        });
        lines[index].1 += cost;
    }
    if lines
        .iter()
        .all(|line| get_line(line.0) == get_line(location))
    {
        return Vec::new();
    }
    lines.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total: f64 = lines.iter().map(|line| line.1).sum();
    let make_share = |(located, cost): (Option<InstrId>, f64)| SourceShare {
        source: get_frame(located).map(|frame| frames.intern(frame)),
        op_name: (located.and_then(|id| module[id].metadata.op_name.as_deref()))
            .unwrap_or_default()
            .to_owned(),
        share: cost / total,
    };
    lines.into_iter().map(make_share).collect()
}

/// A fusion or a wrapper with no location has that of the last instruction inside it with one.
fn find_direct_locations(module: &Module) -> Locations {
    let mut direct_locations: Locations = vec![None; module.instruction_ids().len()];
    for computation in module.computation_ids() {
        for &id in &module[computation].instructions {
            let nested_instructions = match module[id].op {
                Op::Fusion { computation, .. }
                | Op::Call { computation, .. }
                | Op::AsyncStart { computation } => &module[computation].instructions[..],
                _ => &[],
            };
            let direct = module[id].metadata.frame.map(|_| id);
            direct_locations[id.index()] = direct.or_else(|| {
                nested_instructions
                    .iter()
                    .rev()
                    .find_map(|inner| direct_locations[inner.index()])
            });
        }
    }
    direct_locations
}

fn propagate_from_operands(
    module: &Module,
    direct_locations: &Locations,
    inherits: &[bool],
) -> Locations {
    let mut found = direct_locations.clone();
    for id in module.instruction_ids().filter(|id| inherits[id.index()]) {
        found[id.index()] = module[id]
            .operands
            .iter()
            .find_map(|operand| found[operand.index()]);
    }
    found
}

fn propagate_from_users(
    module: &Module,
    direct_locations: &Locations,
    inherits: &[bool],
) -> Locations {
    let mut found = direct_locations.clone();
    // In reverse, so that the first user's location takes precedence.
    for id in module.instruction_ids().rev() {
        for operand in module[id]
            .operands
            .iter()
            .filter(|operand| inherits[operand.index()])
        {
            found[operand.index()] = found[id.index()].or(found[operand.index()]);
        }
    }
    found
}

#[derive(Default)]
struct FrameInterner<'a> {
    frames: IndexVec<FrameId, Frame>,
    ids: FxHashMap<(&'a str, u32, &'a str), FrameId>,
}

impl<'a> FrameInterner<'a> {
    fn intern(&mut self, frame: &'a thunkscope_hlo::Frame) -> FrameId {
        *self
            .ids
            .entry((&frame.file, frame.line, &frame.function))
            .or_insert_with(|| {
                self.frames.push(Frame {
                    file: frame.file.to_string(),
                    line: frame.line,
                    function: frame.function.to_string(),
                    text: None,
                });
                FrameId::new(self.frames.len() - 1)
            })
    }
}
