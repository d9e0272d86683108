//! The singular values of an upper bidiagonal matrix, by Demmel and Kahan's QR iteration.

use super::rotation::{Rotation, RotationAccumulator};

/// Leaves the singular values, unsorted and with any sign, in `diagonal`, and returns whether it
/// converged. `bases` are the left and right vectors.
pub fn diagonalize(
    diagonal: &mut [f64],
    off_diagonal: &mut [f64],
    roundoff: f64,
    bases: [&mut dyn RotationAccumulator; 2],
) -> bool {
    let order = diagonal.len();
    let tolerance = roundoff.powf(-0.125).clamp(10.0, 100.0) * roundoff;
    let min_bound = estimate_lower_bounds(diagonal, off_diagonal).fold(f64::INFINITY, f64::min)
        / (order as f64).sqrt();
    let negligible = (tolerance * min_bound).max(6.0 * (order * order) as f64 * f64::MIN_POSITIVE);
    let mut steps_left = 6 * order * order;
    let (mut end, mut previous, mut is_reversed) = (order, 0..0, false);
    while end > 1 {
        let last = end - 1;
        let first = (0..last)
            .rfind(|&i| off_diagonal[i].abs() <= negligible)
            .map_or(0, |i| i + 1);
        if first > 0 {
            off_diagonal[first - 1] = 0.0;
        }
        if first + 1 == last {
            let rotations;
            (diagonal[first], diagonal[last], rotations) =
                compute_svd_2x2(diagonal[first], off_diagonal[first], diagonal[last]);
            bases[0].rotate([first, last], rotations[0]);
            bases[1].rotate([first, last], rotations[1]);
        }
        if first + 1 >= last {
            end = first;
            continue;
        }
        let (d, e) = (&mut diagonal[first..end], &mut off_diagonal[first..last]);
        // The bulge is chased from a new block's large end, on its reversed transpose if necessary.
        if first >= previous.end || last < previous.start {
            is_reversed = d[0].abs() < d[e.len()].abs();
        }
        let reverse_block = |d: &mut [f64], e: &mut [f64]| {
            if is_reversed {
                d.reverse();
                e.reverse();
            }
        };
        reverse_block(d, e);
        if !deflate(d, e, tolerance) {
            if steps_left < e.len() {
                return false;
            }
            steps_left -= e.len();
            previous = first..end;
            let rotate = |side: usize, i: usize, rotation| match is_reversed {
                false => bases[side].rotate([first + i, first + i + 1], rotation),
                true => bases[1 - side].rotate([last - i, last - i - 1], rotation),
            };
            match choose_shift(d, e, order as f64 * tolerance, roundoff) {
                Some(shift) => run_shifted_sweep(d, e, shift, rotate),
                None => run_unshifted_sweep(d, e, rotate),
            }
        }
        reverse_block(d, e);
    }
    true
}

/// Estimates the smallest singular value of each leading block.
fn estimate_lower_bounds(d: &[f64], e: &[f64]) -> impl Iterator<Item = f64> {
    (0..d.len()).scan(0.0, move |bound: &mut f64, i| {
        let ratio = if i == 0 || e[i - 1] == 0.0 {
            1.0
        } else {
            *bound / (*bound + e[i - 1].abs())
        };
        *bound = d[i].abs() * ratio;
        Some(*bound)
    })
}

/// Zeroes an off-diagonal element that is negligible for every singular value. Returns whether
/// there was one.
fn deflate(d: &[f64], e: &mut [f64], tolerance: f64) -> bool {
    let last = e.len() - 1;
    let negligible_index = match e[last].abs() <= tolerance * d[last + 1].abs() {
        true => Some(last),
        false => estimate_lower_bounds(d, e)
            .zip(&*e)
            .position(|(bound, e)| e.abs() <= tolerance * bound),
    };
    negligible_index.inspect(|&i| e[i] = 0.0).is_some()
}

/// Returns `None` if a shift would reduce the accuracy of the small singular values, or be lost in
/// rounding.
fn choose_shift(d: &[f64], e: &[f64], tolerance: f64, roundoff: f64) -> Option<f64> {
    let min_bound = estimate_lower_bounds(d, e).fold(f64::INFINITY, f64::min);
    let largest = d
        .iter()
        .chain(e)
        .fold(0.0, |largest, x| x.abs().max(largest));
    let last = e.len() - 1;
    let shift = compute_svd_2x2(d[last], e[last], d[last + 1]).1.abs();
    (tolerance * min_bound / largest > roundoff && (shift / d[0]).powi(2) >= roundoff)
        .then_some(shift)
}

fn run_shifted_sweep(
    d: &mut [f64],
    e: &mut [f64],
    shift: f64,
    mut rotate: impl FnMut(usize, usize, Rotation),
) {
    let (mut pivot, mut bulge) = ((d[0].abs() - shift) * (d[0].signum() + shift / d[0]), e[0]);
    for i in 0..e.len() {
        let (right, length) = Rotation::givens(pivot, bulge);
        if i > 0 {
            e[i - 1] = length;
        }
        (pivot, e[i]) = right.apply(d[i], e[i]);
        (bulge, d[i + 1]) = right.apply(0.0, d[i + 1]);
        let left;
        (left, d[i]) = Rotation::givens(pivot, bulge);
        (pivot, d[i + 1]) = left.apply(e[i], d[i + 1]);
        if let Some(next) = e.get_mut(i + 1) {
            (bulge, *next) = left.apply(0.0, *next);
        }
        rotate(0, i, left);
        rotate(1, i, right);
    }
    e[e.len() - 1] = pivot;
}

fn run_unshifted_sweep(
    d: &mut [f64],
    e: &mut [f64],
    mut rotate: impl FnMut(usize, usize, Rotation),
) {
    let mut left = Rotation { cos: 1.0, sin: 0.0 };
    let mut right = left;
    for i in 0..e.len() {
        let length;
        (right, length) = Rotation::givens(d[i] * right.cos, e[i]);
        if i > 0 {
            e[i - 1] = left.sin * length;
        }
        (left, d[i]) = Rotation::givens(left.cos * length, d[i + 1] * right.sin);
        rotate(0, i, left);
        rotate(1, i, right);
    }
    let last = e.len();
    (e[last - 1], d[last]) = left.apply(0.0, d[last] * right.cos);
}

/// The signed singular values of `[[f, g], [0, h]]` with `g` not 0, the larger first, and the left
/// and right rotations that make it diagonal.
fn compute_svd_2x2(f: f64, g: f64, h: f64) -> (f64, f64, [Rotation; 2]) {
    if h.abs() > f.abs() {
        let (large, small, [left, right]) = compute_svd_2x2(h, g, f);
        return (
            large,
            small,
            [right, left].map(|r| Rotation {
                cos: r.sin,
                sin: r.cos,
            }),
        );
    }
    if f.abs() <= g.abs() * f64::EPSILON {
        let rotations = [
            Rotation {
                cos: 1.0,
                sin: h / g,
            },
            Rotation {
                cos: f / g,
                sin: 1.0,
            },
        ];
        return (g, f / g * h, rotations);
    }
    // In units of f, with no subtraction that could cancel.
    let (gap, slope) = ((f.abs() - h.abs()) / f.abs(), g / f);
    let (sum, difference) = ((2.0 - gap).hypot(slope), gap.hypot(slope));
    let growth = 0.5 * (sum + difference);
    let tangent = 0.5 * (slope / (sum + 2.0 - gap) + slope / (difference + gap)) * (1.0 + growth);
    let (right, _) = Rotation::givens(1.0, tangent);
    let left = Rotation {
        cos: (right.cos + right.sin * slope) / growth,
        sin: h / f * right.sin / growth,
    };
    (f * growth, h / growth, [left, right])
}
