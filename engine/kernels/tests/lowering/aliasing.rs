//! Results are correct however they overlap their operands.

use thunkscope_hlo::{Literal, Module};

use crate::{ADD, build_fusion, compute_disjoint_offsets, get_argument_shapes, run_at_offsets};

fn generate_inputs(module: &Module) -> Vec<Literal> {
    let mut rng = fastrand::Rng::with_seed(3);
    let shapes = get_argument_shapes(module)
        .into_iter()
        .take(module.parameters().len());
    let random = |shape: &thunkscope_hlo::ArrayShape| {
        Literal::from_f64s(
            shape.ty,
            &shape.dims,
            (0..shape.element_count()).map(|_| rng.u8(1..5).into()),
        )
    };
    shapes.map(random).collect()
}

/// Overlaps each result with each operand and checks the results. Returns the scratch bytes needed
/// when the first result aliases the first operand.
fn check_aliasing(parameters: &[&str], result: &str, body: &str) -> u64 {
    let module = build_fusion(ADD, parameters, result, body);
    let inputs = generate_inputs(&module);
    let argument_count = get_argument_shapes(&module).len();
    let disjoint_offsets: Vec<_> = (1..=argument_count).map(|number| number << 12).collect();
    let (_, expected) = run_at_offsets(&module, &inputs, &compute_disjoint_offsets(&module));
    let mut scratch = Vec::new();
    for result in inputs.len()..argument_count {
        for operand in 0..inputs.len() {
            for shift in [0, 4, -4] {
                let mut offsets = disjoint_offsets.clone();
                offsets[result] = offsets[operand].strict_add_signed(shift);
                let (kernel, actual) = run_at_offsets(&module, &inputs, &offsets);
                assert_eq!(
                    actual, expected,
                    "argument {result} at {shift} from {operand}:\n{kernel}"
                );
                scratch.push(kernel.scratch_bytes);
            }
        }
    }
    scratch[0]
}

#[test]
fn elementwise_results_replace_operands_directly() {
    let body = "a = f32[6,5] add(x0, x1)\n b = f32[6,5] multiply(x0, x1)\n t = (f32[6,5], f32[6,5]) tuple(a, b)";
    assert_eq!(
        check_aliasing(&["f32[6,5]"; 2], "(f32[6,5], f32[6,5])", body),
        0
    );
}

#[test]
fn results_that_move_elements_are_staged_in_scratch() {
    for body in [
        "r = f32[6,6] transpose(x0), dimensions={1,0}",
        "r = f32[6,6] reverse(x0), dimensions={0}",
        "r = f32[6,6] dot(x0, x0), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "a = f32[6,1] slice(x0), slice={[0:6],[5:6]}
        b = f32[6,5] slice(x0), slice={[0:6],[0:5]}
        r = f32[6,6] concatenate(a, b), dimensions={1}",
    ] {
        assert!(
            check_aliasing(&["f32[6,6]"], "f32[6,6]", body) >= 144,
            "{body}"
        );
    }
}

#[test]
fn a_reduction_is_read_before_its_operand_is_replaced() {
    let body = "z = f32[] constant(0)\n s = f32[9] reduce(x0, z), dimensions={1}, to_apply=sum
        b = f32[9,20] broadcast(s), dimensions={0}\n d = f32[9,20] subtract(x0, b)
        t = (f32[9,20], f32[9]) tuple(d, s)";
    assert_eq!(
        check_aliasing(&["f32[9,20]"], "(f32[9,20], f32[9])", body),
        0
    );
}

#[test]
fn an_update_in_place_needs_no_more_scratch_than_its_window() {
    let update = |from: &str| {
        let body = format!(
            "one = s32[] constant(1)\n next = s32[] add(x1, one)
            w = f32[8] dynamic-slice(x0, {from}), dynamic_slice_sizes={{8}}\n u = f32[8] add(w, w)
            r = f32[500] dynamic-update-slice(x0, u, next)\n t = (f32[500], s32[]) tuple(r, next)"
        );
        check_aliasing(&["f32[500]", "s32[]"], "(f32[500], s32[])", &body)
    };
    assert_eq!(update("next"), 0);
    assert!((32..200).contains(&update("x1")));
}

#[test]
fn updates_may_be_chained_and_their_operand_read_elsewhere() {
    let body = "a = f32[40] dynamic-update-slice(x0, x1, x2)\n w = f32[8] slice(a), slice={[0:8]}
        k = s32[] constant(5)\n b = f32[40] dynamic-update-slice(a, w, k)\n n = f32[40] negate(x0)
        t = (f32[40], f32[40], f32[40]) tuple(b, n, a)";
    check_aliasing(
        &["f32[40]", "f32[8]", "s32[]"],
        "(f32[40], f32[40], f32[40])",
        body,
    );
}

#[test]
fn a_scatter_updates_in_place() {
    let body = "r = f32[5,9] scatter(x0, x1, x2), update_window_dims={1}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum";
    assert_eq!(
        check_aliasing(&["f32[5,9]", "s32[7]", "f32[7,9]"], "f32[5,9]", body),
        0
    );
}
