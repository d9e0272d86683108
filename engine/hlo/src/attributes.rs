//! The structured attributes of operations. Names are XLA's.

use crate::{ComputationId, Dims};

keywords! {
    Direction { Eq = "EQ", Ne = "NE", Lt = "LT", Le = "LE", Gt = "GT", Ge = "GE", }
}

keywords! {
    /// The kind does not affect semantics: a fusion evaluates its computation.
    FusionKind { Loop = "kLoop", Input = "kInput", Output = "kOutput", Custom = "kCustom", }
}

keywords! {
    FftType { Fft = "FFT", Ifft = "IFFT", Rfft = "RFFT", Irfft = "IRFFT", }
}

keywords! {
    RngAlgorithm { Default = "rng_default", ThreeFry = "rng_three_fry", Philox = "rng_philox", }
}

keywords! {
    RngDistribution { Uniform = "rng_uniform", Normal = "rng_normal", }
}

keywords! {
    Transpose { No = "NO_TRANSPOSE", Yes = "TRANSPOSE", Adjoint = "ADJOINT", }
}

/// One dimension of a slice: `start <= limit <= size` and `stride >= 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceDim {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

/// One dimension of a pad. A negative `low` or `high` removes elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PadDim {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// One dimension of a window. `stride` and the dilations are at least 1; so is `size`, except in a
/// convolution with an empty kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: usize,
    pub stride: usize,
    pub pad_low: i64,
    pub pad_high: i64,
    /// `lhs_dilate`
    pub base_dilation: usize,
    /// `rhs_dilate`
    pub window_dilation: usize,
    pub reversed: bool,
}

impl Default for WindowDim {
    fn default() -> Self {
        Self {
            size: 1,
            stride: 1,
            pad_low: 0,
            pad_high: 0,
            base_dilation: 1,
            window_dilation: 1,
            reversed: false,
        }
    }
}

/// The result's dimensions are the batch dimensions, then the free dimensions of each operand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDims {
    pub lhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_batch: Dims,
    pub rhs_contracting: Dims,
}

/// `dim_labels`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConvDims {
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Dims,
    pub kernel_input_feature: usize,
    pub kernel_output_feature: usize,
    pub kernel_spatial: Dims,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Dims,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// One per spatial dimension.
    pub window: Vec<WindowDim>,
    pub dims: ConvDims,
    pub feature_group_count: usize,
    pub batch_group_count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    pub offset_dims: Dims,
    pub collapsed_slice_dims: Dims,
    pub start_index_map: Dims,
    pub operand_batching_dims: Dims,
    pub start_indices_batching_dims: Dims,
    /// May equal the rank of the indices, which then have a last dimension of size 1.
    pub index_vector_dim: usize,
    pub slice_sizes: Dims,
    pub indices_are_sorted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub update_window_dims: Dims,
    pub inserted_window_dims: Dims,
    pub scatter_dims_to_operand_dims: Dims,
    pub input_batching_dims: Dims,
    pub scatter_indices_batching_dims: Dims,
    pub index_vector_dim: usize,
    pub indices_are_sorted: bool,
    pub unique_indices: bool,
    pub to_apply: ComputationId,
}

/// Operands are the inputs, then the initial carries; results are the outputs, then the final
/// carries. `to_apply` takes and returns the same lists, with `dimension` removed from inputs and
/// outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub dimension: usize,
    pub num_carries: usize,
    pub is_reverse: bool,
    pub is_associative: bool,
    pub to_apply: ComputationId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose_a: Transpose,
}

/// A result subshape that must alias an operand subshape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutputAlias {
    /// Tuple indices into the result.
    pub output: Dims,
    pub operand: usize,
    /// Tuple indices into the operand.
    pub operand_index: Dims,
}

/// The `backend_config` is stored on the instruction. The verifier does not check the shapes of any
/// target.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub target: String,
    pub has_side_effect: bool,
    pub aliasing: Vec<OutputAlias>,
    /// `to_apply` or `called_computations`.
    pub computations: Vec<ComputationId>,
    /// The window and labels that `__cudnn$conv*` carries.
    pub convolution: Option<Convolution>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CollectiveKind {
    AllReduce {
        to_apply: ComputationId,
    },
    AllGather {
        dimension: usize,
    },
    ReduceScatter {
        dimension: usize,
        to_apply: ComputationId,
    },
    /// With no dimension, operand `i` goes to member `i` and result `i` comes from it.
    AllToAll {
        dimension: Option<usize>,
    },
    RaggedAllToAll,
    /// From each group's first member.
    Broadcast,
    /// Sources and targets, in the same ids as `replica_groups`.
    Permute {
        pairs: Vec<(usize, usize)>,
    },
}

/// With several operands the result is a tuple with an element for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// The groups as written, in any notation; empty means one group of all ids.
    /// [`Collective::resolve_device_groups`] maps them to devices.
    pub replica_groups: Vec<Vec<usize>>,
    pub channel_id: Option<u64>,
    pub use_global_device_ids: bool,
}

/// What the ids in a collective's groups refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupMode {
    /// Replica ids, grouped separately for each partition.
    Replicas,
    /// Partition ids, grouped separately for each replica.
    Partitions,
    /// Replicas, each with all of its partitions.
    ReplicasWithPartitions,
    Devices,
}

impl Collective {
    pub fn get_group_mode(&self) -> GroupMode {
        use CollectiveKind::*;
        match self.kind {
            _ if self.channel_id.is_none() => GroupMode::Replicas,
            _ if self.use_global_device_ids => GroupMode::Devices,
            AllReduce { .. } | AllGather { .. } | ReduceScatter { .. } => {
                GroupMode::ReplicasWithPartitions
            }
            _ => GroupMode::Partitions,
        }
    }

    /// Returns the groups as device indices (`replica * partition_count + partition`), in member
    /// order. A permute's groups contain all devices that it can move data among, and its pairs
    /// index them.
    pub fn resolve_device_groups(
        &self,
        replica_count: usize,
        partition_count: usize,
    ) -> Vec<Vec<usize>> {
        let mode = self.get_group_mode();
        let default_groups = [(0..mode.count_ids(replica_count, partition_count)).collect()];
        let groups = if self.replica_groups.is_empty() {
            &default_groups[..]
        } else {
            &self.replica_groups
        };
        let device = |replica: usize, partition: usize| replica * partition_count + partition;
        let mut devices = Vec::new();
        for ids in groups {
            match mode {
                GroupMode::Devices => devices.push(ids.clone()),
                GroupMode::Replicas => devices.extend(
                    (0..partition_count).map(|p| ids.iter().map(|&r| device(r, p)).collect()),
                ),
                GroupMode::Partitions => devices.extend(
                    (0..replica_count).map(|r| ids.iter().map(|&p| device(r, p)).collect()),
                ),
                GroupMode::ReplicasWithPartitions => {
                    devices.push(
                        ids.iter()
                            .flat_map(|&r| device(r, 0)..device(r + 1, 0))
                            .collect(),
                    );
                }
            }
        }
        devices
    }
}

impl GroupMode {
    pub(crate) fn count_ids(self, replica_count: usize, partition_count: usize) -> usize {
        match self {
            Self::Replicas | Self::ReplicasWithPartitions => replica_count,
            Self::Partitions => partition_count,
            Self::Devices => replica_count * partition_count,
        }
    }
}

/// The channel of a send or a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    pub id: Option<u64>,
    pub is_host_transfer: bool,
}
