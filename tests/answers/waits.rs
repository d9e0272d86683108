//! Findings about waits and deadlocks.

use serde_json::Value;
use thunkscope_engine::hlo::{ElementType, Literal};

use crate::commands::*;

const TRAINING: &str = "infeed_training-jax0.5";

fn run_training(status: i32, transfer_count: usize, width: usize, options: &[&str]) -> Value {
    let (scratch, directory) = (TestDirectory::new(), get_fixture_path(TRAINING));
    let infeed = scratch.write_npz(
        "infeed.npz",
        &[
            make_zeros("leaf0", &[transfer_count, 16, width]),
            make_zeros("leaf1", &[transfer_count, 16]),
        ],
    );
    run_json_with_status(
        status,
        &[
            &[
                "run",
                &directory,
                "--inputs",
                &format!("{directory}/inputs.npz"),
                "--infeed",
                &infeed,
            ],
            options,
        ]
        .concat(),
    )
}

#[test]
fn an_underfed_infeed_reports_that_no_producer_is_left() {
    let report = run_training(1, 10, 24, &[]);
    assert_eq!(report["outcome"]["kind"], "deadlocked");
    assert_finding(
        &report,
        "queue-starved",
        &[
            "has waited",
            "empty infeed queue",
            "no producer is left after 10 transfers",
        ],
    );
    let infeed = format!("{}/infeed.npz", get_fixture_path(TRAINING));
    assert!(
        !get_finding_kinds(&run_fixture(TRAINING, &["--infeed", &infeed]))
            .iter()
            .any(|kind| kind.starts_with("queue"))
    );
}

#[test]
fn an_infeed_that_is_fed_slowly_is_starved() {
    assert_finding(
        &run_training(0, 25, 24, &["--infeed-rate", "100"]),
        "queue-starved",
        &["in 25 transfers", "The producer is the bottleneck"],
    );
    let report = run_training(1, 25, 24, &["--infeed-rate", "0.1", "--timeout", "1"]);
    assert_finding(
        &report,
        "queue-starved",
        &["its producer is still there and has sent 1 transfer"],
    );
    assert_eq!(report["stalls"][0]["hopeless"], false);
}

#[test]
fn rejects_a_transfer_of_the_wrong_shape_with_both_shapes() {
    assert_finding(
        &run_training(1, 25, 23, &[]),
        "refused-transfer",
        &["transfer 0", "f32[16,23]", "f32[16,24]"],
    );
}

/// Runs a program of four ranks that each get one number and an array of zeros.
fn run_on_ranks(status: i32, program: &str, numbers: [i32; 4], width: usize) -> Value {
    let scratch = TestDirectory::new();
    let number = |(rank, number)| {
        (
            format!("arg0@{rank}"),
            Literal::from_slice(ElementType::S32, &[1], &[number]),
        )
    };
    let arrays: Vec<_> = numbers
        .into_iter()
        .enumerate()
        .map(number)
        .chain([make_zeros("arg1", &[1, width])])
        .collect();
    run_json_with_status(
        status,
        &[
            "run",
            &get_fixture_path(program),
            "--inputs",
            &scratch.write_npz("in.npz", &arrays),
        ],
    )
}

#[test]
fn reports_each_rank_in_mismatched_collectives() {
    let report = run_on_ranks(1, "ordered_by_flag", [1, 1, 1, 0], 8);
    assert_eq!(report["outcome"]["kind"], "deadlocked");
    assert_finding(
        &report,
        "hang",
        &["ranks 0, 1 and 2 arrived, but rank 3 is in pmax"],
    );
    assert_no_findings(&run_on_ranks(0, "ordered_by_flag", [1; 4], 8));
}

#[test]
fn the_rank_with_the_longest_loop_is_the_straggler() {
    let report = run_on_ranks(0, "trips_by_rank", [10, 10, 90, 10], 4096);
    assert_finding(
        &report,
        "straggler",
        &[
            "Rank 2 runs 900 iterations",
            "runs 100",
            "for the slowest in psum",
            "of transfer",
        ],
    );
    assert_no_findings(&run_on_ranks(0, "trips_by_rank", [30; 4], 4096));
}
