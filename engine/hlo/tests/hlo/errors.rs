//! Text that must be rejected, with its error message and location.

use thunkscope_hlo::parse;

/// Each line is an invalid instruction and, after `//`, a substring of the expected error.
const CASES: &str = "
    f32[4] add(v, nobody)                                      // no instruction `nobody`
    f32[4] add(v)                                              // takes 2 operands
    f32[4] add(v, m)                                           // same type and dimensions
    f32[5] add(v, v)                                           // inferred shape is f32[4], not f32[5]
    f32[4] xor(v, v)                                           // not defined for f32
    f32[4] negate(t)                                           // not an array
    f32[4] negate(t#2)                                         // no element 2
    f33[4] negate(v)                                           // expected a shape
    f32[4]{1} negate(v)                                        // layout
    f32[99999999,99999999] iota(), iota_dimension=0            // over the limit
    f32[0,99999999,99999999] iota(), iota_dimension=0          // over the limit
    f32[?] parameter(1)                                        // no bound
    f32[] parameter(2)                                         // numbered from 0
    f32[3] constant({1, 2})                                    // has 2 items
    u8[] constant(256)                                         // a value of type u8
    f32[4] iota(), iota_dimension=1                            // no dimension 1
    f32[5] bitcast(v)                                          // differ in size
    f32[5] reshape(v)                                          // differ in size
    f32[4,5] broadcast(v), dimensions={1}                      // does not fit
    f32[4,4] transpose(m), dimensions={0,0}                    // named twice
    f32[4] slice(v), slice={[1:5]}                             // does not fit
    f32[4] slice(v), slice={[0:4:0]}                           // does not fit
    f32[4] slice(v)                                            // needs the attribute `slice`
    f32[5] dynamic-slice(v, i)                                 // does not fit
    f32[4,4] dynamic-update-slice(m, m, i)                     // needs 2 start indices
    f32[9] concatenate(v, v), dimensions={0}                   // inferred shape is f32[8]
    f32[0] pad(v, s), padding=-5_0                             // padded to -1
    f32[4] pad(v, s), padding=0_0_70000000000000               // too large
    f32[5] gather(v, i), offset_dims={0}, start_index_map={0}, index_vector_dim=0, slice_sizes={5} // does not fit
    f32[2] gather(v, i), offset_dims={0}, start_index_map={1}, index_vector_dim=0, slice_sizes={2} // no dimension 1
    f32[4] scatter(v, i, m), update_window_dims={0,1}, scatter_dims_to_operand_dims={0}, index_vector_dim=0, to_apply=sum // window dimensions
    f32[] reduce(v, i), dimensions={0}, to_apply=sum           // expected f32[]
    f32[] reduce(v, s), dimensions={0}, to_apply=main          // no computation `main`
    f32[4] reduce-window(v, s), window={size=1 stride=0}, to_apply=sum // at least 1
    f32[4] sort(v), dimensions={0}, to_apply=sum               // not pred[]
    (f32[5], s32[5]) topk(v), k=5                              // do not have 5
    f32[4] dot(m, v), lhs_contracting_dims={2}, rhs_contracting_dims={0} // no dimension 2
    f32[4,4] convolution(m, m), dim_labels=bf_io->bf, feature_group_count=2 // feature groups
    c64[4] fft(v), fft_type=RFFT, fft_length={4}               // inferred shape is c64[3]
    f32[] call(s), to_apply=sum                                // has 2 parameters
    f32[] fusion(s, v), kind=kLoop, calls=sum                  // parameter 1 of `sum`
    f32[] conditional(s, s), branch_computations={sum}         // cannot choose
    f32[4] async-done(t)                                       // not an async start
    f32[4] all-reduce(v), to_apply=sum, replica_groups={{0,0}} // names an id twice
    f32[4] custom-call(m), custom_call_target=\"f\", output_to_operand_aliasing={{}: (0, {})} // differs in size
    (f64[], u32[], token[]) send(s, k)                         // does not begin with its data
    token[] outfeed(v, v)                                      // takes a token
";

fn build_module_text(instruction: &str) -> String {
    format!(
        "sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
         main {{ v = f32[4] parameter(0)  s = f32[] constant(0)  i = s32[] constant(0)
         m = f32[4,4] broadcast(s), dimensions={{}}  t = (f32[], f32[]) tuple(s, s)  k = token[] after-all()\n  x = {instruction}\n}}"
    )
}

#[test]
fn reports_each_error_on_its_line() {
    for (instruction, expected_message) in CASES.lines().filter_map(|line| line.split_once(" // "))
    {
        let error = parse(&build_module_text(instruction), "test.hlo").expect_err(instruction);
        assert!(
            error.message().contains(expected_message) && error.position().unwrap().0 == 4,
            "{expected_message}: {error}"
        );
    }
}

#[test]
fn an_error_underlines_its_text() {
    let error = parse(&build_module_text("f32[4] add(v, nobody)"), "test.hlo")
        .unwrap_err()
        .to_string();
    let expected =
        "test.hlo:4:21: no instruction `nobody` is defined before this in its computation
  |
4 |   x = f32[4] add(v, nobody)
  |                     ^^^^^^";
    assert_eq!(error, expected);
}

#[test]
fn lines_and_comments_end_at_any_line_end() {
    let text = format!("// pasted\n{}", build_module_text("f32[4] add(v, nobody)"));
    for line_end in ["\n", "\r\n", "\r"] {
        let error = parse(&text.replace('\n', line_end), "test.hlo").unwrap_err();
        assert_eq!(error.position(), Some((5, 21)), "{error}");
    }
}

#[test]
fn rejects_input_over_limits() {
    let chain = |levels: usize, calls: &str| {
        let level = |n: usize| {
            format!(
                "c{} {{ {} }}\n",
                n + 1,
                calls.replace("CALLEE", &format!("c{n}"))
            )
        };
        format!(
            "c0 {{ r = () tuple() }}\n{}",
            (0..levels).map(level).collect::<String>()
        )
    };
    let cases = [
        (
            build_module_text(&format!(
                "{}{} tuple()",
                "(".repeat(100_000),
                ")".repeat(100_000)
            )),
            "tuples nest",
        ),
        (
            build_module_text(&format!("f32[{}] parameter(1)", "1,".repeat(65))),
            "rank 65",
        ),
        (chain(200, "a = () call(), to_apply=CALLEE"), "calls nest"),
        (
            chain(
                60,
                "a = () call(), to_apply=CALLEE  b = () call(), to_apply=CALLEE",
            ),
            "calls inlined",
        ),
        (
            format!("HloModule m, num_partitions=9999999\n{}", chain(0, "")),
            "replicas times partitions",
        ),
        (String::new(), "expected HLO text"),
        ("HloModule m".into(), "expected a computation"),
        (
            "module @jit_f { func.func public @main() { stablehlo.return } }".into(),
            "thunkscope capture",
        ),
    ];
    for (text, expected_message) in cases {
        let error = parse(&text, "test.hlo").unwrap_err();
        assert!(
            error.message().contains(expected_message) && error.to_string().len() < 1000,
            "{expected_message}: {error}"
        );
    }
}
