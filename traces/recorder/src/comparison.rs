//! The outcome of comparing a run's results with XLA's.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultComparison {
    pub outcome: ComparisonOutcome,
    /// Non-empty result arrays, counted once per device.
    pub result_count: usize,
    /// Results that are within the tolerance, and so are not listed in `mismatches`.
    pub agreeing_count: usize,
    /// The largest absolute error among the agreeing results.
    pub max_error: f64,
    pub mismatches: Vec<ResultMismatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComparisonOutcome {
    /// Every result agrees or is [`MismatchStatus::Equivalent`].
    Agree,
    /// Some results agree, and the others are [`MismatchStatus::NotComparable`].
    Partial,
    /// At least one result has [`MismatchStatus::Differs`].
    Differ,
    /// No result could be compared.
    NotCompared,
}

/// A result with elements outside the tolerance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResultMismatch {
    /// The key in an `.npz` file, such as `out2` or `out2@1`.
    pub key: String,
    /// The pytree path, such as `result['grads']['bias']`, if the capture recorded it.
    pub path: Option<String>,
    pub status: MismatchStatus,
    /// Absent when `status` is [`MismatchStatus::Differs`].
    pub reason: Option<MismatchReason>,
    /// Unspecified behavior that the result depends on, but that was not shown to be the reason.
    pub depends_on: Vec<MismatchReason>,
    pub element_count: usize,
    pub mismatch_count: usize,
    /// The largest absolute error among the mismatching elements; absent if it is not finite.
    pub max_error: Option<f64>,
    pub first_mismatch: ElementMismatch,
}

/// The values are text, since JSON has no NaN, infinity or complex numbers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementMismatch {
    pub index: Vec<usize>,
    pub actual: String,
    pub expected: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MismatchStatus {
    /// Verified to agree except for a choice that the program leaves unspecified.
    Equivalent,
    /// The arguments do not determine the values closely enough to compare them.
    NotComparable,
    Differs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MismatchReason {
    /// The sign or complex phase of eigenvectors or singular vectors.
    VectorSigns,
    /// The order of the eigenvalues of a non-symmetric matrix.
    EigenvalueOrder,
    /// The order of equal keys in an unstable sort.
    SortTies,
    StatefulRandom,
    /// Values near zero that change as much when the arguments change by one ulp.
    RoundingNoise,
    /// Larger values that change as much when the arguments change by one ulp.
    AmplifiedRounding,
}
