//! The element-wise test of whether two arrays differ by more than rounding.

use thunkscope_hlo::{ElementType, Literal};

/// The number of binary exponents of `f64`.
const EXPONENT_COUNT: usize = 2048;
/// This many consecutive unused exponents separate two clusters of magnitudes.
const CLUSTER_GAP: usize = 10;
/// The absolute tolerance is at most this fraction of the typical magnitude of the unequal elements.
const MAX_ABSOLUTE_FRACTION: f64 = 0.25;

/// The precision in which a value was computed, from highest to lowest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Precision {
    #[default]
    Double,
    Single,
    /// 16-bit and narrower floats, and TF32.
    Reduced,
}

impl Precision {
    /// `None` for integers and booleans.
    pub(super) fn from_type(ty: ElementType) -> Option<Self> {
        match ty.component_type() {
            ElementType::F64 => Some(Self::Double),
            ElementType::F32 => Some(Self::Single),
            other => other.is_float().then_some(Self::Reduced),
        }
    }

    pub(super) fn get_relative_tolerance(self) -> f64 {
        match self {
            Self::Double => 1e-6,
            Self::Single => 1e-3,
            Self::Reduced => 3e-2,
        }
    }

    /// The quantile of a cluster's magnitudes that scales its absolute tolerance.
    fn get_scale_quantile(self) -> f64 {
        match self {
            Self::Double | Self::Single => 0.1,
            Self::Reduced => 0.5,
        }
    }
}

/// The larger finite component of an element, or 0.
pub(super) fn get_magnitude(array: &Literal, index: usize) -> f64 {
    let components = <[f64; 2]>::from(array.get_complex(index)).map(f64::abs);
    let finite = components.into_iter().filter(|value| value.is_finite());
    finite.fold(0.0, f64::max)
}

/// The absolute error of an element: 0 between NaNs, and infinite if only one side is NaN.
pub(super) fn get_error(actual: &Literal, expected: &Literal, index: usize) -> f64 {
    if actual.element(index) == expected.element(index) {
        return 0.0;
    }
    if let (Some(a), Some(b)) = (actual.get_integer(index), expected.get_integer(index)) {
        return a.abs_diff(b) as f64;
    }
    let get_distance = |a: f64, b: f64| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance if distance.is_nan() => f64::INFINITY,
        distance => distance,
    };
    let (a, b) = (actual.get_complex(index), expected.get_complex(index));
    get_distance(a.0, b.0).max(get_distance(a.1, b.1))
}

fn get_exponent(magnitude: f64) -> usize {
    (magnitude.to_bits() >> 52) as usize
}

/// Counts of non-zero magnitudes by binary exponent.
struct Histogram(Vec<usize>);

impl Histogram {
    fn new() -> Self {
        Self(vec![0; EXPONENT_COUNT])
    }

    fn add(&mut self, magnitude: f64) {
        self.0[get_exponent(magnitude)] += usize::from(magnitude > 0.0);
    }

    /// A quantile of the magnitudes within `exponents`, to within a factor of 1.5; 0 if there are none.
    fn get_quantile(&self, exponents: std::ops::Range<usize>, quantile: f64) -> f64 {
        let total: usize = self.0[exponents.clone()].iter().sum();
        let mut count = 0;
        let exponent = exponents.into_iter().find(|&exponent| {
            count += self.0[exponent];
            count > 0 && count as f64 >= quantile * total as f64
        });
        exponent.map_or(0.0, |exponent| {
            1.5 * f64::from_bits((exponent as u64) << 52)
        })
    }
}

/// The approximate median of the finite non-zero magnitudes of `array`.
pub(super) fn get_median_magnitude(array: &Literal) -> f64 {
    let mut histogram = Histogram::new();
    (0..array.element_count()).for_each(|index| histogram.add(get_magnitude(array, index)));
    histogram.get_quantile(0..EXPONENT_COUNT, 0.5)
}

/// The absolute tolerance for each exponent of an element's magnitude.
///
/// A sum whose terms cancel has the absolute error of its larger neighbors. Only neighbors in the
/// same cluster of magnitudes count, through a low quantile, so that neither an outlier nor a
/// majority of mask values raises the tolerance of the other elements.
fn compute_absolute_tolerances(
    actual: &Literal,
    expected: &Literal,
    precision: Precision,
) -> Vec<f64> {
    let (mut all, mut unequal) = (Histogram::new(), Histogram::new());
    for index in 0..expected.element_count() {
        let magnitude = get_magnitude(actual, index).max(get_magnitude(expected, index));
        all.add(magnitude);
        if actual.element(index) != expected.element(index) {
            unequal.add(magnitude);
        }
    }
    let used: Vec<usize> = (0..EXPONENT_COUNT).filter(|&it| all.0[it] > 0).collect();
    let mut tolerances = vec![0.0; EXPONENT_COUNT];
    for cluster in used.chunk_by(|low, high| high - low <= CLUSTER_GAP) {
        let exponents = cluster[0]..cluster[cluster.len() - 1] + 1;
        let [scale, unequal_scale] = [&all, &unequal]
            .map(|it| it.get_quantile(exponents.clone(), precision.get_scale_quantile()));
        let tolerance = precision.get_relative_tolerance() * scale;
        tolerances[exponents].fill(tolerance.min(MAX_ABSOLUTE_FRACTION * unequal_scale));
    }
    tolerances
}

#[derive(Default)]
pub(super) struct ElementErrors {
    /// The row-major indices of the elements outside the tolerance.
    pub mismatches: Vec<usize>,
    /// The largest absolute error of any element.
    pub max_error: f64,
}

/// Compares arrays of equal shape. With no `precision`, elements must be equal.
pub(super) fn compare_elements(
    actual: &Literal,
    expected: &Literal,
    precision: Option<Precision>,
) -> ElementErrors {
    let tolerances = precision.map(|precision| {
        let absolute = compute_absolute_tolerances(actual, expected, precision);
        (precision.get_relative_tolerance(), absolute)
    });
    let mut errors = ElementErrors::default();
    for index in 0..expected.element_count() {
        let error = get_error(actual, expected, index);
        if error == 0.0 {
            continue;
        }
        errors.max_error = errors.max_error.max(error);
        let is_within_tolerance = tolerances.as_ref().is_some_and(|(relative, absolute)| {
            let magnitude = get_magnitude(actual, index).max(get_magnitude(expected, index));
            error <= (relative * magnitude).max(absolute[get_exponent(magnitude)])
        });
        if !is_within_tolerance {
            errors.mismatches.push(index);
        }
    }
    errors
}
