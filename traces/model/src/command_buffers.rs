//! Infers which thunks XLA:GPU groups into command buffers (CUDA graphs) under its default flags.

use crate::{
    CommandBufferOrigin, IndexSlice, IndexVec, Platform, ProgramInfo, SequenceId, ThunkId,
    ThunkInfo, ThunkKind, index_vec,
};

/// The default of `--xla_gpu_graph_min_graph_size`.
const MIN_THUNK_COUNT: usize = 5;
/// XLA emits a radix sort as a histogram, a prefix sum and one pass for each byte of a 32-bit key.
const RADIX_SORT_THUNK_COUNT: usize = 6;
const RADIX_SORT_TARGET: &str = "xla.gpu.ext.cub_sort";
/// Prefixes of the custom-call targets that XLA records into a command buffer.
const CONVERTIBLE_TARGETS: [&str; 5] = [
    "__cublas$",
    "__cudnn$fmha",
    "__gpu$",
    "AllocateBuffer",
    RADIX_SORT_TARGET,
];

impl ProgramInfo {
    /// Sets [`ThunkInfo::command_buffer`] in a GPU program that has no `command_buffer_origin` yet.
    pub fn infer_command_buffers(&mut self) {
        if self.compiled_for != Platform::Gpu || self.command_buffer_origin.is_some() {
            return;
        }
        let outlined = find_outlined_groups(self);
        match outlined.is_empty() {
            true => self.set_command_buffers(find_groups(self), CommandBufferOrigin::DefaultRule),
            false => self.set_command_buffers(outlined, CommandBufferOrigin::Dump),
        }
    }

    /// Each of `groups` lists consecutive thunks of one sequence. Nested thunks join their parent.
    pub fn set_command_buffers(
        &mut self,
        mut groups: Vec<Vec<ThunkId>>,
        origin: CommandBufferOrigin,
    ) {
        groups.sort_unstable();
        for (index, group) in (0..).zip(groups) {
            for id in group {
                self.thunks[id].command_buffer = Some(index);
            }
        }
        for id in self.thunks.indices() {
            let parent = self.get_parent(id);
            let inherited = parent.and_then(|parent| self.thunks[parent].command_buffer);
            self.thunks[id].command_buffer = inherited.or(self.thunks[id].command_buffer);
        }
        self.command_buffer_origin = Some(origin);
    }

    /// Whether the host starts `thunk` itself: it is in no command buffer, or is the first of one.
    pub fn is_launched_by_host(&self, thunk: ThunkId) -> bool {
        let get_buffer = |id: ThunkId| self.thunks[id].command_buffer;
        let previous = thunk.index().checked_sub(1).map(ThunkId::new);
        get_buffer(thunk).is_none() || previous.and_then(get_buffer) != get_buffer(thunk)
    }
}

/// Older XLA releases outline each command buffer into a called computation of the HLO.
fn find_outlined_groups(program: &ProgramInfo) -> Vec<Vec<ThunkId>> {
    (program.sequences.iter())
        .filter(|sequence| sequence.name.starts_with("command_buffer"))
        .filter_map(|sequence| sequence.parent)
        .filter(|&parent| program.thunks[parent].kind == ThunkKind::Call)
        .map(|parent| vec![parent])
        .collect()
}

fn find_groups(program: &ProgramInfo) -> Vec<Vec<ThunkId>> {
    let convertible = find_convertible_thunks(program);
    let mut groups = Vec::new();
    let mut pending: Vec<SequenceId> = vec![SequenceId::ENTRY];
    while let Some(sequence) = pending.pop() {
        let mut remaining = &program.sequences[sequence].thunks[..];
        while !remaining.is_empty() {
            let length = count_convertible_prefix(program, &convertible, remaining);
            let (group, rest) = remaining.split_at(length);
            let thunks = group.iter().map(|&id| &program.thunks[id]);
            if thunks.map(count_xla_thunks).sum::<usize>() >= MIN_THUNK_COUNT {
                groups.push(group.to_vec());
            }
            let Some((&unconvertible, rest)) = rest.split_first() else {
                break;
            };
            let thunk = &program.thunks[unconvertible];
            match thunk.kind {
                // XLA converts a loop's body, but not its condition.
                ThunkKind::While => pending.extend(thunk.children.last()),
                ThunkKind::Conditional | ThunkKind::Call => pending.extend(&thunk.children),
                _ => {}
            }
            remaining = rest;
        }
    }
    groups
}

/// By thunk, whether a command buffer can contain it with all that is nested in it.
fn find_convertible_thunks(program: &ProgramInfo) -> IndexVec<ThunkId, bool> {
    use ThunkKind::*;
    let mut convertible = index_vec![false; program.thunks.len()];
    for (id, thunk) in program.thunks.iter_enumerated().rev() {
        convertible[id] = match thunk.kind {
            Kernel => !matches!(&*thunk.operation, "cholesky" | "triangular-solve"),
            Copy | Dot | Sort | Topk | LibraryFusion | PartitionId | ReplicaId | AsyncDone => true,
            CustomCall => (CONVERTIBLE_TARGETS.iter()).any(|it| thunk.operation.starts_with(it)),
            Conditional | Call | AsyncStart => thunk.children.iter().all(|&child| {
                let nested = &program.sequences[child].thunks;
                count_convertible_prefix(program, &convertible, nested) == nested.len()
            }),
            While | SmallLoop | Convolution | Fft | Collective | Infeed | Outfeed
            | HostCallback | Custom => false,
        };
    }
    convertible
}

/// The length of the longest prefix of `thunks` that is convertible and separates no async-start
/// from its async-done.
fn count_convertible_prefix(
    program: &ProgramInfo,
    convertible: &IndexSlice<ThunkId, [bool]>,
    thunks: &[ThunkId],
) -> usize {
    let mut unpaired_results = Vec::new();
    let mut length = 0;
    for (index, &id) in thunks.iter().enumerate() {
        if !convertible[id] {
            break;
        }
        let thunk = &program.thunks[id];
        // An async-start and its async-done write the same slices.
        let get_results = || -> Vec<_> {
            let values = thunk.writes.iter().map(|&it| &program.values[it]);
            values.map(|value| value.slice).collect()
        };
        if thunk.kind == ThunkKind::AsyncStart {
            unpaired_results.push(get_results());
        } else if thunk.kind == ThunkKind::AsyncDone {
            let results = get_results();
            let Some(start) = unpaired_results.iter().position(|it| *it == results) else {
                break;
            };
            unpaired_results.swap_remove(start);
        }
        if unpaired_results.is_empty() {
            length = index + 1;
        }
    }
    length
}

/// The number of thunks that XLA emits for `thunk`, without nested ones.
fn count_xla_thunks(thunk: &ThunkInfo) -> usize {
    match thunk.operation.as_str() {
        "AllocateBuffer" => 0,
        target if target.starts_with(RADIX_SORT_TARGET) => RADIX_SORT_THUNK_COUNT,
        _ => 1,
    }
}
