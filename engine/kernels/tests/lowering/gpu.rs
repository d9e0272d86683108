//! The GPU lowerings produce exactly the same results as the CPU lowerings.

use thunkscope_hlo::{Literal, Module};
use thunkscope_kernels::{Stage, Target};
use thunkscope_library::Call;

use crate::{build_module, compute_disjoint_offsets, get_argument_shapes, run_devices};

/// Small integers keep sums exact in any order, and produce many duplicate keys and targets.
fn assert_gpu_matches_cpu(module: &Module, values: std::ops::Range<i32>) {
    let mut rng = fastrand::Rng::with_seed(3);
    let operand_count = module[module.root()].operands.len();
    let inputs = get_argument_shapes(module)
        .into_iter()
        .take(operand_count)
        .map(|shape| {
            let values = (0..shape.element_count()).map(|_| rng.i32(values.clone()).into());
            Literal::from_f64s(shape.ty, &shape.dims, values)
        });
    let inputs = [inputs.collect()];
    let [(_, cpu), (kernel, gpu)] = [Target::Cpu, Target::Gpu]
        .map(|target| run_devices(module, &inputs, &compute_disjoint_offsets(module), target));
    assert_eq!(gpu, cpu);
    for stage in &kernel.stages {
        if let Stage::Library(library) = stage {
            assert!(matches!(library.call, Call::Dot(_)), "{library:?}");
        }
    }
}

#[test]
fn sorts_are_stable_at_any_length() {
    let less = "less { a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = s32[] parameter(2)
        d = s32[] parameter(3)\n ROOT e = pred[] compare(a, b), direction=GT }";
    for length in [1, 2, 3, 8, 9, 37, 300] {
        let [keys, payload] = ["f32", "s32"].map(|ty| format!("{ty}[2,{length},3]"));
        let root = format!("({keys}, {payload}) sort(p0, p1), dimensions={{1}}, to_apply=less");
        assert_gpu_matches_cpu(&build_module(less, &[&keys, &payload], &root), -9..9);
    }
}

#[test]
fn top_k_takes_the_first_of_equal_elements() {
    for (length, count) in [
        (1, 1),
        (5, 5),
        (70, 1),
        (70, 3),
        (70, 16),
        (70, 33),
        (257, 7),
    ] {
        for largest in [true, false] {
            let root =
                format!("(f32[3,{count}], s32[3,{count}]) topk(p0), k={count}, largest={largest}");
            assert_gpu_matches_cpu(
                &build_module("", &[&format!("f32[3,{length}]")], &root),
                -20..20,
            );
        }
    }
}

#[test]
fn scatters_apply_their_updates_in_order() {
    // This combiner's result depends on the order of the updates.
    let mix = "mix { a = s32[] parameter(0)\n b = s32[] parameter(1)\n three = s32[] constant(3)
        c = s32[] multiply(a, three)\n ROOT d = s32[] add(c, b) }";
    let cases = [
        (
            ["s32[9]", "s32[200,1]", "s32[200]"],
            "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1",
        ),
        (
            ["s32[5,7]", "s32[70,1]", "s32[5,70]"],
            "update_window_dims={0}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=1",
        ),
        (
            ["s32[9,8,2]", "s32[9,11,2]", "s32[9,11,3,2,2]"],
            "update_window_dims={2,3,4}, inserted_window_dims={}, scatter_dims_to_operand_dims={1,0}, index_vector_dim=2",
        ),
        (
            ["s32[3,6]", "s32[80,3]", "s32[80,3]"],
            "update_window_dims={}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=2,
                input_batching_dims={0}, scatter_indices_batching_dims={1}",
        ),
    ];
    for (parameters, dimensions) in cases {
        let root = format!(
            "{} scatter(p0, p1, p2), {dimensions}, to_apply=mix",
            parameters[0]
        );
        assert_gpu_matches_cpu(&build_module(mix, &parameters, &root), -2..10);
    }
}

#[test]
fn convolutions_match_cpu_lowering() {
    let cases = [
        ("2,6,5,3", "3,3,3,8", "2,6,5,8", "{size=3x3 pad=1_1x1_1}"),
        ("2,6,5,3", "3,2,3,2", "2,2,4,2", "{size=3x2 stride=2x1}"),
        (
            "1,4,5,4",
            "2,2,2,16",
            "1,7,3,16",
            "{size=2x2 pad=2_-1x0_0 lhs_dilate=2x1 rhs_dilate=1x2 rhs_reversal=1x0}, feature_group_count=2",
        ),
        (
            "2,5,5,4",
            "3,3,1,4",
            "2,3,3,4",
            "{size=3x3}, feature_group_count=4",
        ),
        (
            "4,5,5,2",
            "4,4,2,16",
            "2,2,2,16",
            "{size=4x4}, batch_group_count=2",
        ),
    ];
    for (input, filter, result, window) in cases {
        let [input, filter] = [input, filter].map(|sizes| format!("f32[{sizes}]"));
        let root = format!(
            "f32[{result}] convolution(p0, p1), dim_labels=b01f_01io->b01f, window={window}"
        );
        assert_gpu_matches_cpu(&build_module("", &[&input, &filter], &root), -4..5);
    }
}

#[test]
fn long_ordered_reduction_preserves_order() {
    let later = "later { a = s32[] parameter(0)\n b = s32[] parameter(1)\n zero = s32[] constant(0)
        c = pred[] compare(b, zero), direction=GT\n ROOT d = s32[] select(c, b, a) }";
    let root = "s32[9] reduce(p0, p1), dimensions={1}, to_apply=later";
    assert_gpu_matches_cpu(
        &build_module(later, &["s32[9,700]", "s32[]"], root),
        -9000..90,
    );
}
