//! The shape of the loops, on which the back ends' speed depends.

use insta::assert_snapshot;
use thunkscope_hlo::Module;
use thunkscope_kernels::ir::Type;
use thunkscope_kernels::{Cost, Stage, estimate_cost};

use crate::{ADD, build_fusion, build_module, lower_root};

fn format_kernel(module: &Module) -> String {
    lower_root(module).unwrap().to_string()
}

#[test]
fn contiguous_loops_merge_and_invariants_leave_them() {
    let body = "s = f32[7] sqrt(x1)\n b = f32[7,4,8] broadcast(s), dimensions={0}
        m = f32[7,4,8] multiply(x0, b)\n r = f32[7,4,8] add(m, x0)";
    assert_snapshot!(format_kernel(&build_fusion(
        "",
        &["f32[7,4,8]", "f32[7]"],
        "f32[7,4,8]",
        body
    )));
}

#[test]
fn reshapes_split_loops_instead_of_dividing() {
    let body = "b = f32[19,16] broadcast(x0), dimensions={0}\n f = f32[304] reshape(b)
        r = f32[300] slice(f), slice={[0:300]}";
    assert_snapshot!(format_kernel(&build_fusion(
        "",
        &["f32[19]"],
        "f32[300]",
        body
    )));
}

#[test]
fn a_large_pad_has_no_guards() {
    assert_snapshot!(format_kernel(&build_module(
        "",
        &["f32[100,100]", "f32[]"],
        "f32[101,102] pad(p0, p1), padding=1_0x0_2"
    )));
}

#[test]
fn a_transpose_is_tiled() {
    assert_snapshot!(format_kernel(&build_module(
        "",
        &["f32[100,256]"],
        "f32[256,100] transpose(p0), dimensions={1,0}"
    )));
}

#[test]
fn reductions_follow_the_layout() {
    let reduce = |result, dimension| {
        let root = format!("{result} reduce(p0, p1), dimensions={{{dimension}}}, to_apply=sum");
        format_kernel(&build_module(ADD, &["f32[512,768]", "f32[]"], &root))
    };
    assert_snapshot!(reduce("f32[512]", 1) + &reduce("f32[768]", 0));
}

#[test]
fn code_size_is_linear_in_stencil_chain_length() {
    let count_lines = |steps: usize| -> usize {
        let step = |n: usize| {
            format!(
            "s{n} = f32[999] slice(x{n}), slice={{[1:1000]}}\n p{n} = f32[1000] pad(s{n}, z), padding=0_1
            r{n} = f32[1000] reverse(p{n}), dimensions={{0}}\n x{} = f32[1000] add(r{n}, x{n})\n", n + 1)
        };
        let body = "z = f32[] constant(0)\n".to_owned() + &(0..steps).map(step).collect::<String>();
        format_kernel(&build_fusion("", &["f32[1000]"], "f32[1000]", &body))
            .lines()
            .count()
    };
    assert!(count_lines(60) < 4 * count_lines(20));
}

#[test]
fn only_huge_arrays_have_wide_indices() {
    for (size, ty) in [(1u64 << 29, Type::I32), (1 << 33, Type::I64)] {
        let shape = format!("u8[{size}]");
        let kernel = lower_root(&build_module("", &[&shape], &format!("{shape} not(p0)"))).unwrap();
        let [Stage::Loops(nest)] = &kernel.stages[..] else {
            panic!("{kernel}")
        };
        assert_eq!(
            (nest.get_type(nest.axes[0].counter), nest.axes[0].extent),
            (ty, size)
        );
    }
}

#[test]
fn kernel_equality_ignores_instruction_names() {
    let named = |name: &str| {
        build_fusion(
            "",
            &["f32[9]"],
            "f32[9]",
            &format!("{name} = f32[9] sine(x0)"),
        )
    };
    assert_eq!(lower_root(&named("a")), lower_root(&named("b")));
}

#[test]
fn costs_count_only_windows() {
    let body = "w = f32[8] dynamic-slice(x1, x2), dynamic_slice_sizes={8}\n u = f32[8] add(w, w)
        r = f32[500] dynamic-update-slice(x0, u, x2)";
    let module = build_fusion("", &["f32[500]", "f32[900]", "s32[]"], "f32[500]", body);
    let cost = Cost {
        bytes_read: 36,
        bytes_written: 32,
        flops: 8,
    };
    assert_eq!(
        (
            estimate_cost(&module, module.root()),
            lower_root(&module).unwrap().cost
        ),
        (cost, cost)
    );
}
