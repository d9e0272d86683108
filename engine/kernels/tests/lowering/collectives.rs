//! The collectives that XLA:CPU lacks or that JAX does not emit, on three replicas.

use thunkscope_kernels::Target;

use crate::{ADD, build_module, compute_disjoint_offsets, make_literals, run_devices, to_f64s};

/// Returns each device's results, concatenated.
fn run_collective(
    callees: &str,
    parameters: &[&str],
    root: &str,
    inputs: [&[&[f64]]; 3],
) -> Vec<Vec<f64>> {
    let header = format!("HloModule test, replica_count=3\n{ADD}\n{callees}");
    let module = build_module(&header, parameters, root);
    let inputs = inputs.map(|inputs| make_literals(&module, inputs));
    let (_, results) = run_devices(
        &module,
        &inputs,
        &compute_disjoint_offsets(&module),
        Target::Cpu,
    );
    results
        .iter()
        .map(|results| results.iter().flat_map(to_f64s).collect())
        .collect()
}

const DEVICE_INPUTS: [&[&[f64]]; 3] = [&[&[1., 2.]], &[&[10., 20.]], &[&[100., 200.]]];

#[test]
fn groups_may_differ_in_size() {
    let root = "f32[2] all-reduce(p0), replica_groups={{2,0},{1}}, to_apply=sum";
    assert_eq!(
        run_collective("", &["f32[2]"], root, DEVICE_INPUTS),
        [[101., 202.], [10., 20.], [101., 202.]]
    );
}

#[test]
fn a_broadcast_comes_from_the_first_member() {
    let root = "f32[2] collective-broadcast(p0), replica_groups={{2,0}}";
    assert_eq!(
        run_collective("", &["f32[2]"], root, DEVICE_INPUTS),
        [[100., 200.], [0., 0.], [100., 200.]]
    );
}

#[test]
fn a_scalar_operand_only_orders_collectives() {
    let inputs: [&[&[f64]]; 3] = [
        &[&[1., 2., 3.], &[7.]],
        &[&[4., 5., 6.], &[8.]],
        &[&[0.; 3], &[9.]],
    ];
    for (root, expected) in [
        (
            "(f32[9], f32[]) all-gather(p0, p1), dimensions={0}",
            &[1., 2., 3., 4., 5., 6., 0., 0., 0., 8.][..],
        ),
        (
            "(f32[3], f32[]) all-to-all(p0, p1), dimensions={0}",
            &[2., 5., 0., 8.],
        ),
        (
            "(f32[1], f32[]) reduce-scatter(p0, p1), dimensions={0}, to_apply=sum",
            &[7., 24.],
        ),
    ] {
        assert_eq!(
            run_collective("", &["f32[3]", "f32[]"], root, inputs)[1],
            expected,
            "{root}"
        );
    }
}

#[test]
fn a_fusion_may_hold_collectives_and_ids() {
    let fused = "fused { x = f32[2] parameter(0)\n id = u32[] replica-id()\n f = f32[] convert(id)
        b = f32[2] broadcast(f), dimensions={}\n m = f32[2] multiply(x, b)
        s = f32[2] all-reduce(m), replica_groups={}, to_apply=sum\n ROOT r = f32[2] add(s, b) }";
    let actual = run_collective(
        fused,
        &["f32[2]"],
        "f32[2] fusion(p0), kind=kCustom, calls=fused",
        DEVICE_INPUTS,
    );
    assert_eq!(actual, [[210., 420.], [211., 421.], [212., 422.]]);
}

#[test]
fn exchanges_operands_of_different_types() {
    let root = "(s8[3], f64[3]) all-gather(p0, p1), replica_groups={{2,1,0}}, dimensions={0}";
    let inputs: [&[&[f64]]; 3] = [&[&[1.], &[0.1]], &[&[2.], &[0.2]], &[&[3.], &[0.3]]];
    assert_eq!(
        run_collective("", &["s8[1]", "f64[1]"], root, inputs),
        [[3., 2., 1., 0.3, 0.2, 0.1]; 3]
    );
}

#[test]
fn ragged_all_to_all_writes_at_sender_offsets() {
    let parameters = ["f32[3]", "f32[4]", "s32[3]", "s32[3]", "s32[3]", "s32[3]"];
    let root = "f32[4] ragged-all-to-all(p0, p1, p2, p3, p4, p5), replica_groups={{0,1,2}}";
    let inputs: [&[&[f64]]; 3] = [
        &[
            &[1., 2., 3.],
            &[-1.; 4],
            &[0., 1., 3.],
            &[1., 2., 0.],
            &[0., 0., 0.],
            &[1., 1., 0.],
        ],
        &[
            &[4., 5., 6.],
            &[-2.; 4],
            &[0., 1., 2.],
            &[1., 1., 1.],
            &[1., 2., 0.],
            &[2., 1., 1.],
        ],
        &[
            &[7., 8., 9.],
            &[-3.; 4],
            &[0., 0., 1.],
            &[0., 1., 2.],
            &[2., 3., 1.],
            &[0., 1., 2.],
        ],
    ];
    assert_eq!(
        run_collective("", &parameters, root, inputs),
        [[1., 4., -1., -1.], [2., 3., 5., 7.], [6., 8., 9., -3.]]
    );
}
