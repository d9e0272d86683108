//! Plans HLO's convolution and cuDNN's three, which are the same sum with the arrays in different
//! roles.

use thunkscope_hlo::{self as hlo, WindowDim};

use super::{
    OperandLayout, Plan, PlanError, PlanRequest, Result, epilogue, is_inexact, require_distinct,
};
use crate::{Axis, Call, Convolution, ScalarType, SpatialDimension, StridedDimension};

/// With fewer output features than this, building a matrix costs more than multiplying it saves.
const MIN_OUTPUT_FEATURES: usize = 4;

/// The dimensions of one array: the spatial ones, and two others of which one is divided into
/// groups.
struct DimensionRoles<'a> {
    /// Batch and input features of `lhs`, input and output features of `rhs`, or batch and output
    /// features of the result.
    pair: [usize; 2],
    /// The index in `pair` of the dimension that is divided into groups.
    grouped_index: usize,
    spatial: &'a [usize],
}

struct ConvolutionSpec<'a> {
    roles: [DimensionRoles<'a>; 3],
    group_count: usize,
    window: Vec<WindowDim>,
}

pub fn plan_convolution(
    request: &PlanRequest,
    convolution: &hlo::Convolution,
) -> Result<Option<Plan>> {
    if !is_inexact(request.get_result(0)?) {
        return Ok(None);
    }
    let plan = ConvolutionSpec::from_forward(convolution)?.build_plan(request)?;
    let is_narrow = matches!(&plan.call, Call::Convolution(call)
        if call.output_features.size < MIN_OUTPUT_FEATURES && (call.groups.size > 1 || call.input_features.size == 1));
    Ok((!is_narrow).then_some(plan))
}

/// `forward` describes the forward convolution, even in a call for one of its gradients.
pub fn plan_cudnn(
    request: &PlanRequest,
    kind: &str,
    forward: Option<&hlo::Convolution>,
) -> Result<Option<Plan>> {
    let forward = forward.ok_or_else(|| PlanError("dim_labels is missing".into()))?;
    let spec = ConvolutionSpec::from_forward(forward)?;
    let (spec, bias_dimension) = match kind {
        "Forward" => (spec, None),
        "BiasActivationForward" => (spec, Some(forward.dims.output_feature)),
        "BackwardInput" => (spec.into_input_gradient()?, None),
        "BackwardFilter" => (spec.into_filter_gradient()?, None),
        _ => return Ok(None),
    };
    let plan = spec.build_plan(request)?;
    Ok(Some(Plan {
        epilogue: epilogue::parse_cudnn(request, bias_dimension)?,
        ..plan
    }))
}

impl DimensionRoles<'_> {
    fn swap_pair(self) -> Self {
        Self {
            pair: [self.pair[1], self.pair[0]],
            grouped_index: 1 - self.grouped_index,
            ..self
        }
    }

    fn iter_dimensions(&self) -> impl DoubleEndedIterator<Item = usize> {
        [self.pair[0]]
            .into_iter()
            .chain(self.spatial.iter().copied())
            .chain([self.pair[1]])
    }

    /// Returns the two dimensions of `pair` within one group, and the stride between groups.
    fn split_groups(
        &self,
        layout: &OperandLayout,
        groups: usize,
    ) -> Result<([StridedDimension; 2], usize)> {
        let mut pair = self.pair.map(|dimension| get_dimension(layout, dimension));
        let grouped = &mut pair[self.grouped_index];
        require!(
            grouped.size.is_multiple_of(groups),
            "{} is not divisible into {groups} groups",
            grouped.size
        );
        grouped.size /= groups;
        let stride = grouped.size * grouped.stride;
        Ok((pair, stride))
    }
}

fn get_dimension(layout: &OperandLayout, dimension: usize) -> StridedDimension {
    StridedDimension {
        size: layout.dimensions[dimension],
        stride: layout.strides[dimension],
    }
}

impl<'a> ConvolutionSpec<'a> {
    fn from_forward(convolution: &'a hlo::Convolution) -> Result<Self> {
        let &hlo::Convolution {
            ref window,
            ref dims,
            feature_group_count,
            batch_group_count,
        } = convolution;
        require!(
            feature_group_count.min(batch_group_count) == 1,
            "one of the two group counts must be 1"
        );
        let roles = |pair, grouped, spatial| DimensionRoles {
            pair,
            grouped_index: grouped,
            spatial,
        };
        let roles = [
            roles(
                [dims.input_batch, dims.input_feature],
                usize::from(batch_group_count == 1),
                &dims.input_spatial[..],
            ),
            roles(
                [dims.kernel_input_feature, dims.kernel_output_feature],
                1,
                &dims.kernel_spatial,
            ),
            roles(
                [dims.output_batch, dims.output_feature],
                1,
                &dims.output_spatial,
            ),
        ];
        Ok(Self {
            roles,
            group_count: feature_group_count * batch_group_count,
            window: window.clone(),
        })
    }

    /// The convolution that computes the input's gradient from the output's gradient and the
    /// filter.
    fn into_input_gradient(self) -> Result<Self> {
        let [input, filter, output] = self.roles;
        let window = self.window.iter().map(|&w| {
            let max_offset =
                i64::try_from(w.size.saturating_sub(1).checked_mul(w.window_dilation)?).ok()?;
            let pad_low = max_offset.checked_sub(w.pad_low)?;
            Some(WindowDim {
                stride: w.base_dilation,
                base_dilation: w.stride,
                pad_low,
                reversed: !w.reversed,
                ..w
            })
        });
        let window = window
            .collect::<Option<_>>()
            .ok_or_else(|| PlanError("the window is too large".into()))?;
        Ok(Self {
            roles: [output, filter.swap_pair(), input],
            window,
            ..self
        })
    }

    /// The convolution that computes the filter's gradient from the input and the output's
    /// gradient.
    fn into_filter_gradient(self) -> Result<Self> {
        require!(
            !self.window.iter().any(|w| w.reversed),
            "a reversed window is not supported"
        );
        let [input, filter, output] = self.roles;
        let window = self.window.iter().map(|&w| WindowDim {
            stride: w.window_dilation,
            window_dilation: w.stride,
            ..w
        });
        Ok(Self {
            roles: [input.swap_pair(), output, filter],
            window: window.collect(),
            ..self
        })
    }

    fn build_plan(&self, request: &PlanRequest) -> Result<Plan> {
        let preferred = [
            request.get_operand(0)?,
            request.get_operand(1)?,
            request.get_result(0)?,
        ];
        for (layout, roles) in preferred.iter().zip(&self.roles) {
            require_distinct(layout, &roles.iter_dimensions().collect::<Vec<_>>())?;
            require!(
                roles.spatial.len() == self.window.len() && layout.rank() == self.window.len() + 2,
                "the window, the labels and the arrays differ in rank"
            );
        }
        let scalar_type = ScalarType::find_common(&preferred);
        let [lhs, rhs, out] = self.choose_layouts(
            preferred.map(|layout| layout.with_element_type(scalar_type.to_element_type())),
        );
        let [lhs_roles, rhs_roles, out_roles] = &self.roles;
        let ([lhs_batch, lhs_inputs], lhs_group) =
            lhs_roles.split_groups(&lhs, self.group_count)?;
        let ([rhs_inputs, rhs_outputs], rhs_group) =
            rhs_roles.split_groups(&rhs, self.group_count)?;
        let ([out_batch, out_outputs], out_group) =
            out_roles.split_groups(&out, self.group_count)?;
        require!(
            [lhs_batch.size, lhs_inputs.size, rhs_outputs.size]
                == [out_batch.size, rhs_inputs.size, out_outputs.size],
            "the arrays differ in their batch or feature dimensions"
        );
        let axis = |size, lhs, rhs, out| Axis {
            size,
            lhs,
            rhs,
            out,
        };
        let mut spatial = Vec::new();
        for (i, window) in self.window.iter().enumerate() {
            let (lhs, rhs) = (
                get_dimension(&lhs, lhs_roles.spatial[i]),
                get_dimension(&rhs, rhs_roles.spatial[i]),
            );
            spatial.push(build_spatial_dimension(
                window,
                lhs,
                rhs,
                get_dimension(&out, out_roles.spatial[i]),
            )?);
        }
        if spatial.is_empty() {
            let one = StridedDimension {
                size: 1,
                stride: out_batch.stride,
            };
            spatial.push(build_spatial_dimension(
                &WindowDim::default(),
                one,
                one,
                one,
            )?);
        }
        let call = Call::Convolution(Convolution {
            scalar_type,
            groups: axis(self.group_count, lhs_group, rhs_group, out_group),
            batch: axis(lhs_batch.size, lhs_batch.stride, 0, out_batch.stride),
            input_features: axis(lhs_inputs.size, lhs_inputs.stride, rhs_inputs.stride, 0),
            output_features: axis(rhs_outputs.size, 0, rhs_outputs.stride, out_outputs.stride),
            spatial,
        });
        Ok(Plan::new(call, vec![lhs, rhs], vec![out]))
    }

    /// Puts features innermost. A filter with its output features outermost is kept, since it is
    /// also a valid matrix.
    fn choose_layouts(&self, [lhs, rhs, out]: [OperandLayout; 3]) -> [OperandLayout; 3] {
        let filter = &self.roles[1];
        let [inputs, outputs] = filter.pair;
        let depth = filter.spatial.iter().copied().chain([inputs]);
        let outputs_first = rhs.with_dimension_order([outputs].into_iter().chain(depth.clone()));
        let rhs = if outputs_first == rhs {
            rhs
        } else {
            rhs.with_dimension_order(depth.chain([outputs]))
        };
        [
            lhs.with_dimension_order(self.roles[0].iter_dimensions()),
            rhs,
            out.with_dimension_order(self.roles[2].iter_dimensions()),
        ]
    }
}

fn build_spatial_dimension(
    window: &WindowDim,
    lhs: StridedDimension,
    rhs: StridedDimension,
    out: StridedDimension,
) -> Result<SpatialDimension> {
    let max_offset =
        out.size as f64 * window.stride as f64 + rhs.size as f64 * window.window_dilation as f64;
    require!(
        window.base_dilation > 0
            && max_offset + (window.pad_low as f64).abs() < (1u64 << 62) as f64,
        "the window's stride, dilation or padding is out of range"
    );
    Ok(SpatialDimension {
        lhs,
        rhs,
        out,
        stride: window.stride,
        padding_low: window.pad_low,
        lhs_dilation: window.base_dilation,
        rhs_dilation: window.window_dilation,
        reversed: window.reversed,
    })
}
