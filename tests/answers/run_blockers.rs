//! `graph` first lists what `run` will reject.

use crate::commands::*;

#[test]
fn graph_starts_with_each_kind_of_rejection() {
    let scratch = TestDirectory::new();
    for (instructions, phrase) in [
        (
            r#"x = f32[4] parameter(0)  y = f32[4] custom-call(x), custom_call_target="VendorTransfer""#,
            "unknown target `VendorTransfer`",
        ),
        (
            "x = f32[<=4] parameter(0)  y = f32[<=4] negate(x)",
            "dynamic dimension",
        ),
        (
            r#"x = f32[4] parameter(0)  y = f32[4] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback""#,
            "no recorded results",
        ),
        (
            "x = f32[] parameter(0)  y = f32[1000000,1000000] broadcast(x), dimensions={}",
            "of memory",
        ),
    ] {
        let program =
            scratch.write_file("rejected.hlo", &format!("ENTRY main {{ {instructions} }}"));
        assert_eq!(
            run_cli(&["run", &program]).status.code(),
            Some(1),
            "{phrase}"
        );
        let listing = run_text(&["graph", &program]);
        assert!(listing.starts_with("`run` will reject:\n"), "{listing}");
        let report = run_json(&["graph", &program]);
        let message = report["run_blockers"][0]["message"].as_str().unwrap();
        assert!(message.contains(phrase), "{message}");
    }
}

#[test]
fn too_little_memory_does_not_hide_an_unknown_target() {
    let scratch = TestDirectory::new();
    let hlo =
        r#"ENTRY main { y = f32[1000000,1000000] custom-call(), custom_call_target="Vendor" }"#;
    let report = run_json(&["graph", &scratch.write_file("both.hlo", hlo)]);
    let thunks: Vec<_> = iter_array(&report["run_blockers"])
        .map(|it| it["thunk"].as_u64())
        .collect();
    assert_eq!(thunks, [None, Some(0)]);
}

#[test]
fn graph_reports_captured_inputs_that_cannot_be_used() {
    let scratch = TestDirectory::new();
    let hlo = "ENTRY main { x = f32[16] parameter(0)  c = f32[16] constant({...})  y = f32[16] add(x, c) }";
    let program = scratch.write_file("module_0001.jit_f.cpu_after_optimizations.txt", hlo);
    assert_eq!(
        iter_array(&run_json(&["graph", &program])["run_blockers"]).count(),
        0
    );
    scratch.write_npz("module_0001.jit_f.inputs.npz", &[make_zeros("arg0", &[16])]);
    let report = run_json(&["graph", &program]);
    let message = report["run_blockers"][0]["message"].as_str().unwrap();
    assert!(message.contains("--xla_dump_large_constants"), "{message}");
}
