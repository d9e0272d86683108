//! Plans sorts and top-k.

use thunkscope_hlo::{ComputationId, ElementType, SpecialValues};

use super::{OperandLayout, Plan, PlanError, PlanRequest, Result, comparator, require_dimensions};
use crate::{Call, KeyOrder, Sort, SortKey, TopK};

/// Positions in a row are 32 bits, and top-k returns them signed.
const MAX_ROW_LENGTH: usize = i32::MAX as usize;

pub const TOTAL_ORDER: KeyOrder = KeyOrder::Float {
    merge_zeros: false,
    flush_below: 0,
    merge_nans_above: None,
};

/// The order of a type's own comparison, total for floats, if its elements are whole bytes.
pub fn get_natural_order(ty: ElementType) -> Option<KeyOrder> {
    match ty {
        _ if !ty.bits().is_multiple_of(8) || ty.is_complex() => None,
        _ if ty.is_signed() => Some(KeyOrder::Signed),
        _ if ty.is_float() => {
            (ty.float_format()?.specials == SpecialValues::Ieee).then_some(TOTAL_ORDER)
        }
        _ => Some(KeyOrder::Unsigned),
    }
}

pub fn plan_sort(
    request: &PlanRequest,
    dimension: usize,
    comparator: ComputationId,
) -> Option<Plan> {
    let keys = comparator::recognize_keys(request.module, comparator)?;
    let is_byte_sized = request
        .operands
        .iter()
        .all(|layout| layout.element.bits().is_multiple_of(8));
    let first = request.results.first()?;
    let mut order: Vec<_> = (0..first.rank()).collect();
    order.sort_by_key(|&axis| std::cmp::Reverse(first.strides[axis]));
    let position = order.iter().position(|&axis| axis == dimension)?;
    let size = |axes: &[usize]| axes.iter().map(|&axis| first.dimensions[axis]).product();
    let sizes = [
        size(&order[..position]),
        first.dimensions[dimension],
        size(&order[position + 1..]),
    ];
    let lay_out = |layout: &OperandLayout| layout.with_dimension_order(order.iter().copied());
    (is_byte_sized && sizes[1] <= MAX_ROW_LENGTH)
        .then(|| build_sort_plan(request, sizes, keys, lay_out))
}

fn build_sort_plan(
    request: &PlanRequest,
    [outer, length, inner]: [usize; 3],
    keys: Vec<SortKey>,
    lay_out: impl Fn(&OperandLayout) -> OperandLayout,
) -> Plan {
    let operands: Vec<_> = request.operands.iter().map(&lay_out).collect();
    let results = request.results[..operands.len()]
        .iter()
        .map(|layout| lay_out(layout).with_alias(layout.index));
    let results = results.collect();
    let element_bytes = operands
        .iter()
        .map(|layout| layout.element.bytes())
        .collect();
    Plan::new(
        Call::Sort(Sort {
            outer,
            length,
            inner,
            keys,
            element_bytes,
        }),
        operands,
        results,
    )
}

fn get_key_order(layout: &OperandLayout) -> Result<KeyOrder> {
    get_natural_order(layout.element)
        .ok_or_else(|| PlanError(format!("keys of type {} are not supported", layout.element)))
}

/// The number of rows and their length.
fn get_row_shape(layout: &OperandLayout) -> Result<(usize, usize)> {
    let Some((&length, leading)) = layout.dimensions.split_last() else {
        return Err(PlanError("a scalar cannot be sorted".into()));
    };
    require!(
        length <= MAX_ROW_LENGTH,
        "a row of {length} elements is over the limit of {MAX_ROW_LENGTH}"
    );
    Ok((leading.iter().product(), length))
}

/// CUB sorts the rows of its first operand, and treats -0 as equal to +0.
pub fn plan_cub_sort(request: &PlanRequest) -> Result<Plan> {
    let keys = request.get_operand(0)?;
    for operand in &request.operands {
        let result = request.get_result(operand.index)?;
        require_dimensions("operand", operand, &keys.dimensions)?;
        require_dimensions("result", result, &keys.dimensions)?;
        require!(
            result.element == operand.element && result.element.bits().is_multiple_of(8),
            "array {} cannot be sorted from {} to {}",
            operand.index,
            operand.element,
            result.element
        );
    }
    let order = match get_key_order(keys)? {
        TOTAL_ORDER => KeyOrder::Float {
            merge_zeros: true,
            flush_below: 0,
            merge_nans_above: None,
        },
        order => order,
    };
    let descending = request.config.get_bool(&["descending"]).unwrap_or(false);
    let (rows, length) = get_row_shape(keys)?;
    Ok(build_sort_plan(
        request,
        [rows, length, 1],
        vec![SortKey {
            operand: 0,
            order,
            descending,
        }],
        OperandLayout::to_row_major,
    ))
}

pub fn plan_top_k(request: &PlanRequest, largest: bool) -> Result<Plan> {
    let (operand, values, positions) = (
        request.get_operand(0)?,
        request.get_result(0)?,
        request.get_result(1)?,
    );
    let ((rows, length), (_, count)) = (get_row_shape(operand)?, get_row_shape(values)?);
    let mut expected = operand.dimensions.clone();
    expected[operand.rank() - 1] = count.min(length);
    require_dimensions("result", values, &expected)?;
    require_dimensions("result", positions, &expected)?;
    // Every narrow type is exact in `f32`.
    let element = match get_natural_order(operand.element) {
        None if operand.element.bits() <= 8 => ElementType::F32,
        _ => operand.element,
    };
    let operand = operand.with_element_type(element).to_row_major();
    let key = SortKey {
        operand: 0,
        order: get_key_order(&operand)?,
        descending: largest,
    };
    let call = Call::TopK(TopK {
        rows,
        length,
        count,
        element_bytes: element.bytes(),
        key,
    });
    let results = vec![
        values.with_element_type(element).to_row_major(),
        positions.with_element_type(ElementType::S32).to_row_major(),
    ];
    Ok(Plan::new(call, vec![operand], results))
}
