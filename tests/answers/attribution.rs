//! Attribution of time to Python lines and to thunks.

use serde_json::Value;

use crate::commands::*;

fn find_thunk<'a>(report: &'a Value, name: &str) -> &'a Value {
    iter_array(&report["thunks"])
        .find(|thunk| thunk["name"] == name)
        .unwrap()
}

fn format_metadata(primitive: &str, line: u32) -> String {
    format!(r#"metadata={{op_name="jit(f)/{primitive}" source_file="f.py" source_line={line}}}"#)
}

/// A library fusion that is named after line 2, with the product of line 1 in a nested fusion.
fn make_fused_product() -> String {
    let product = format_metadata("scores/dot_general", 1);
    let exponential = format_metadata("softmax/exp", 2);
    format!(
        "HloModule fused, is_scheduled=true
        inner {{
          a = f32[64,512] parameter(0)
          ROOT product = f32[64,64] dot(a, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}, {product}
        }}
        outer {{
          b = f32[64,512] parameter(0)
          nested = f32[64,64] fusion(b), kind=kCustom, calls=inner
          ROOT result = f32[64,64] exponential(nested), {exponential}
        }}
        ENTRY main {{
          x = f32[64,512] parameter(0)
          ROOT whole = f32[64,64] fusion(x), kind=kCustom, calls=outer, {exponential}
        }}"
    )
}

#[test]
fn a_fusion_is_divided_among_its_lines_as_an_estimate() {
    let scratch = TestDirectory::new();
    let program = scratch.write_file("fused.hlo", &make_fused_product());
    let recording = scratch.get_path("run.tsr");
    let report = run_json(&["run", &program, "--record", &recording]);
    let lines: Vec<_> = iter_array(&report["lines"]).collect();
    assert_eq!(lines.len(), 2);
    for (line, (source, shares)) in lines
        .iter()
        .zip([("f.py:1", 0.85..0.97), ("f.py:2", 0.03..0.15)])
    {
        assert_eq!(
            (&line["source"], &line["is_estimate"]),
            (&source.into(), &true.into())
        );
        assert!(shares.contains(&line["share"].as_f64().unwrap()), "{line}");
    }
    assert_eq!(report["scopes"][0]["scope"], "scores");
    assert_eq!(report["scopes"][0]["share"], lines[0]["share"]);
    assert!(run_text(&["report", &recording]).contains("estimate"));

    let diff = run_json(&["diff", &recording, &recording]);
    let row = iter_array(&diff["rows"])
        .find(|row| row["source"] == "f.py:1")
        .unwrap();
    assert_eq!(row["what"], "dot_general");
    assert_eq!(row["changes"][0]["basis"], "estimate");
    assert_eq!(row["changes"][0]["after"], lines[0]["ns"]);
}

#[test]
fn a_convolution_without_metadata_takes_only_the_line_that_it_was_rewritten_from() {
    let find_source = |user_primitive: &str| {
        let (operand, user) = (
            format_metadata("conv_general_dilated", 1),
            format_metadata(user_primitive, 2),
        );
        let window = "window={size=3 pad=1_1}, dim_labels=b0f_0io->b0f";
        let hlo = format!(
            "HloModule rewritten, is_scheduled=true
            ENTRY main {{
              x = f32[2,8,4] parameter(0)
              k = f32[3,4,4] parameter(1)
              before = f32[2,8,4] convolution(x, k), {window}, {operand}
              rewritten = f32[2,8,4] convolution(before, k), {window}
              moved = f32[8,2,4] transpose(rewritten), dimensions={{1,0,2}}
              ROOT after = f32[8,2,4] reverse(moved), dimensions={{0}}, {user}
            }}"
        );
        let scratch = TestDirectory::new();
        let report = run_json(&["graph", &scratch.write_file("rewritten.hlo", &hlo)]);
        find_thunk(&report, "rewritten")["source"].clone()
    };
    assert_eq!(find_source("conv_general_dilated"), "f.py:2");
    assert_eq!(find_source("rev"), Value::Null);
}

#[test]
fn a_late_end_marker_does_not_extend_a_thunk() {
    let report = run_json(&["run", &get_fixture_path("late_end_marker")]);
    let get_microseconds =
        |name| (find_thunk(&report, name)["xla_mean_ns"].as_f64().unwrap() / 1e3).round();
    assert_eq!(get_microseconds("wrapped_negate"), 141.0);
    // These two continue on another thread until their successor starts.
    assert_eq!(get_microseconds("wrapped_iota"), 1542.0);
    assert_eq!(get_microseconds("sort.0"), 70_360.0);
}

#[test]
fn a_rewritten_reduction_in_a_loop_has_a_line() {
    for fixture in ["switch_machine-jax0.12", "adaptive_ode-jax0.12"] {
        let report = graph_fixture(fixture);
        let sources: Vec<_> = iter_array(&report["lines"])
            .map(|line| line["source"].as_str().unwrap())
            .collect();
        assert!(
            sources
                .iter()
                .all(|source| source.starts_with("programs.py:")),
            "{sources:?}"
        );
    }
}
