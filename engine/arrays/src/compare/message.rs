//! The text of a comparison for the report.

use thunkscope_recorder::{
    ComparisonOutcome, MismatchReason, MismatchStatus, ResultComparison, ResultMismatch,
};

/// The number of results that one sentence names.
const MAX_NAMED_RESULTS: usize = 3;

/// Describes `comparison` in one paragraph.
pub fn format_comparison(comparison: &ResultComparison) -> String {
    let count_status = |status| {
        let mismatches = comparison.mismatches.iter();
        mismatches.filter(|it| it.status == status).count()
    };
    let total = comparison.result_count;
    let mut message = match comparison.outcome {
        ComparisonOutcome::NotCompared if total == 0 => {
            "Nothing was compared with XLA: the program returns no array elements.".into()
        }
        ComparisonOutcome::NotCompared if comparison.mismatches.is_empty() => {
            "Nothing was compared with XLA: its results were not recorded.".into()
        }
        ComparisonOutcome::NotCompared => "No result could be compared with XLA's.".into(),
        ComparisonOutcome::Agree if !comparison.mismatches.is_empty() => {
            "The results agree with XLA's, up to choices that the program leaves unspecified."
                .into()
        }
        ComparisonOutcome::Agree if comparison.max_error == 0.0 => {
            "The results agree with XLA's exactly.".into()
        }
        ComparisonOutcome::Agree => format!(
            "The results agree with XLA's in every element; the largest error is {:.1e}.",
            comparison.max_error
        ),
        ComparisonOutcome::Partial => format!(
            "Only {} of {total} results could be compared, and those agree with XLA's.",
            total - count_status(MismatchStatus::NotComparable)
        ),
        ComparisonOutcome::Differ => {
            let differing = comparison.mismatches.iter();
            let differing = differing.filter(|it| it.status == MismatchStatus::Differs);
            format!(
                "{} of {total} results differ from XLA's: {}.",
                count_status(MismatchStatus::Differs),
                join_truncated(differing.map(format_difference).collect(), "; ")
            )
        }
    };
    let reasons = comparison.mismatches.iter().filter_map(|it| it.reason);
    let mut described = Vec::new();
    for reason in reasons {
        if !described.contains(&reason) {
            described.push(reason);
            let mismatches = comparison.mismatches.iter();
            let names = mismatches
                .filter(|it| it.reason == Some(reason))
                .map(format_name);
            let names = join_truncated(names.collect(), ", ");
            message += &format!(" {}: {names}.", describe_reason(reason));
        }
    }
    message
}

fn describe_reason(reason: MismatchReason) -> &'static str {
    match reason {
        MismatchReason::VectorSigns => {
            "Equal except for the sign or phase of eigenvectors or singular vectors"
        }
        MismatchReason::EigenvalueOrder => "Equal except for the order of eigenvalues",
        MismatchReason::SortTies => "Equal except for the order of ties in an unstable sort",
        MismatchReason::StatefulRandom => {
            "Not comparable, as computed from stateful random numbers"
        }
        MismatchReason::RoundingNoise => {
            "Not comparable, as only rounding noise, which changes as much when the arguments change by one ulp"
        }
        MismatchReason::AmplifiedRounding => {
            "Not comparable, as the program amplifies rounding, and changes as much when the arguments change by one ulp"
        }
    }
}

fn describe_dependency(reason: MismatchReason) -> &'static str {
    match reason {
        MismatchReason::VectorSigns => "the arbitrary signs of eigenvectors or singular vectors",
        MismatchReason::EigenvalueOrder => "the arbitrary order of eigenvalues",
        MismatchReason::SortTies => "the arbitrary order of ties in an unstable sort",
        MismatchReason::StatefulRandom => "stateful random numbers",
        MismatchReason::RoundingNoise | MismatchReason::AmplifiedRounding => "rounding",
    }
}

fn format_name(mismatch: &ResultMismatch) -> String {
    match &mismatch.path {
        Some(path) => format!("{path} ({})", mismatch.key),
        None => mismatch.key.clone(),
    }
}

fn format_difference(mismatch: &ResultMismatch) -> String {
    let first = &mismatch.first_mismatch;
    let mut text = format!(
        "{} in {} of {} values, first at {:?} with {} instead of {}",
        format_name(mismatch),
        mismatch.mismatch_count,
        mismatch.element_count,
        first.index,
        first.actual,
        first.expected
    );
    if !mismatch.depends_on.is_empty() {
        let dependencies = mismatch.depends_on.iter().copied().map(describe_dependency);
        text += &format!(
            " (it depends on {}, which the values do not confirm as the cause)",
            Vec::from_iter(dependencies).join(" and ")
        );
    }
    text
}

fn join_truncated(mut items: Vec<String>, separator: &str) -> String {
    if let omitted_count @ 1.. = items.len().saturating_sub(MAX_NAMED_RESULTS) {
        items.truncate(MAX_NAMED_RESULTS);
        items.push(format!("and {omitted_count} more"));
    }
    items.join(separator)
}
