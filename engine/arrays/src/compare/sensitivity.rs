//! Measures how much rounding affects a result, from reruns on arguments that are changed by one ulp.

use thunkscope_hlo::{ElementType, Literal};

use super::tolerance::get_error;

/// An error is explained by rounding if it is at most this multiple of the change in a rerun.
const MAX_ERROR_RATIO: f64 = 16.0;

/// Moves floats of 16 bits or more up or down by one ulp.
///
/// The direction is a function of the magnitude and `seed`, which preserves ties and symmetry.
/// Integral, subnormal and non-finite values are unchanged, since programs test them exactly.
pub(super) fn perturb_array(array: &Literal, seed: u64) -> Literal {
    let ty = array.ty().component_type();
    let Some(format) = ty.float_format().filter(|_| ty.bits() >= 16) else {
        return array.clone();
    };
    let mut bytes = array.bytes().to_vec();
    for component in bytes.chunks_mut(ty.bytes()) {
        let mut code = [0; 8];
        code[..component.len()].copy_from_slice(component);
        let code = u64::from_le_bytes(code);
        let magnitude = code & (u64::MAX >> (65 - ty.bits()));
        if magnitude >> format.mantissa_bits > 1 && format.decode(magnitude).fract() > 0.0 {
            let is_increased = fastrand::Rng::with_seed(magnitude ^ seed.rotate_right(8)).bool();
            let code = if is_increased { code + 1 } else { code - 1 };
            component.copy_from_slice(&code.to_le_bytes()[..ty.bytes()]);
        }
    }
    Literal::new(array.ty(), array.dims(), bytes)
}

/// Whether `reruns` differ from `actual` at the `mismatches` by about as much as `expected` does.
///
/// An element can repeat its value by chance. So half of the elements must change enough, and the
/// largest of their changes must cover the errors of the others.
pub(super) fn is_explained_by_rounding(
    actual: &Literal,
    expected: &Literal,
    reruns: &[&Literal],
    mismatches: &[usize],
) -> bool {
    let is_discrete = actual.ty() == ElementType::Pred || actual.ty().is_integer();
    let (mut sensitive_count, mut max_change, mut max_error) = (0, 0.0_f64, 0.0_f64);
    for &index in mismatches {
        let error = get_error(actual, expected, index);
        let changes = reruns.iter().map(|rerun| get_error(actual, rerun, index));
        let change = changes.fold(0.0, f64::max);
        if error <= MAX_ERROR_RATIO * change || (is_discrete && change > 0.0) {
            sensitive_count += 1;
            max_change = max_change.max(change);
        } else {
            max_error = max_error.max(error);
        }
    }
    2 * sensitive_count >= mismatches.len() && max_error <= MAX_ERROR_RATIO * max_change
}
