//! Infers the device counts that a module's header omits.

use crate::{CollectiveKind, GroupMode, Instruction, Module, Op};

/// Returns the counts of replicas and partitions. A count that is `None` becomes the minimum that
/// the groups and shapes of the collectives require.
pub(super) fn infer_device_counts(
    module: &Module,
    replicas: Option<usize>,
    partitions: Option<usize>,
) -> (usize, usize) {
    let (mut min_replicas, mut min_partitions, mut min_devices) = (1, 1, 1);
    for instruction in &module.instructions {
        let Op::Collective(collective) = &instruction.op else {
            continue;
        };
        let groups = &collective.replica_groups;
        let max_id = match &collective.kind {
            CollectiveKind::Permute { pairs } => pairs
                .iter()
                .map(|&(source, target)| source.max(target))
                .max(),
            _ => groups.iter().flatten().copied().max(),
        };
        let group_size = infer_group_size(module, instruction, &collective.kind).unwrap_or(1);
        let id_count = max_id.map_or(group_size, |id| id + 1);
        match collective.get_group_mode() {
            GroupMode::Replicas => min_replicas = id_count.max(min_replicas),
            GroupMode::Partitions => min_partitions = id_count.max(min_partitions),
            GroupMode::Devices => min_devices = id_count.max(min_devices),
            GroupMode::ReplicasWithPartitions => match groups.first() {
                Some(group) => {
                    min_replicas = id_count.max(min_replicas);
                    min_partitions = (group_size / group.len().max(1)).max(min_partitions);
                }
                None => min_devices = group_size.max(min_devices),
            },
        }
    }
    let implied_replicas = partitions.map_or(1, |count| min_devices.div_ceil(count.max(1)));
    let replicas = replicas.unwrap_or(min_replicas.max(implied_replicas));
    let implied_partitions = min_devices.div_ceil(replicas.max(1));
    (
        replicas,
        partitions.unwrap_or(min_partitions.max(implied_partitions)),
    )
}

/// The number of devices in a group, if the shapes determine it. They are not yet verified.
fn infer_group_size(
    module: &Module,
    instruction: &Instruction,
    kind: &CollectiveKind,
) -> Option<usize> {
    let operand = module[*instruction.operands.first()?].shape.as_array()?;
    let result = instruction.shape.arrays().next()?;
    let (gathered, shard, dimension) = match *kind {
        CollectiveKind::AllGather { dimension } => (result, operand, dimension),
        CollectiveKind::ReduceScatter { dimension, .. } => (operand, result, dimension),
        CollectiveKind::AllToAll { dimension: None } => return Some(instruction.operands.len()),
        _ => return None,
    };
    (gathered.dims.get(dimension)?).checked_div(*shard.dims.get(dimension)?)
}
