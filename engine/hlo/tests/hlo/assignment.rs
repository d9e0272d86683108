//! XLA's own buffer assignments.

use thunkscope_hlo::Buffers;

use crate::symbolic::{evaluate_reference, evaluate_with_buffers};
use crate::{load_fixture, load_fixtures, parse_module};

#[test]
fn xla_assignments_preserve_module_semantics() {
    for fixture in load_fixtures() {
        let module = parse_module(&fixture.text);
        let buffers = Buffers::from_xla(&module, &fixture.assignment, "buffers").unwrap();
        assert_eq!(
            evaluate_with_buffers(&module, &buffers),
            evaluate_reference(&module),
            "{:?}",
            fixture.path
        );
    }
}

#[test]
fn alias_groups_contain_only_required_aliases() {
    let fixture = load_fixture("collatz-h100-jax0.12");
    let buffers =
        Buffers::from_xla(&parse_module(&fixture.text), &fixture.assignment, "buffers").unwrap();
    let value = |name: &str| {
        buffers
            .values()
            .iter()
            .find(|value| &*value.name == name)
            .unwrap()
    };
    assert_eq!(
        value("wrapped_dynamic_update_slice.1").group,
        value("loop_broadcast_fusion").group
    );
    let (a, b) = (value("loop_compare_fusion.1"), value("loop_select_fusion"));
    assert!((a.allocation, a.offset) == (b.allocation, b.offset) && a.group != b.group);
}

#[test]
fn ignores_line_endings_and_byte_order_mark() {
    let fixture = load_fixture("gated_rnn-jax0.6");
    let read =
        |text: &str| Buffers::from_xla(&parse_module(&fixture.text), text, "buffers").unwrap();
    assert_eq!(
        read(&format!(
            "\u{feff}{}",
            fixture.assignment.replace('\n', "\r\n")
        )),
        read(&fixture.assignment)
    );
}

#[test]
fn rejects_invalid_assignment() {
    let valid = load_fixture("debug_print-jax0.12");
    let edited = |from: &str, to: &str| valid.assignment.replace(from, to);
    let cases = [
        (
            load_fixture("collatz-jax0.12").assignment,
            "it has no value",
        ),
        (String::new(), "it has no value"),
        (
            edited("(size=64,offset=2048)", "(size=64,offset=2500)"),
            "ends past",
        ),
        (
            edited("(size=64,offset=2048)", "(size=60,offset=2048)"),
            "does not fit",
        ),
        (
            edited("(size=64,offset=2048)", "(size=64,offset=2049)"),
            "does not fit",
        ),
        (
            edited(
                "(size=64,offset=2048)",
                "(size=64,offset=99999999999999999999)",
            ),
            "too large",
        ),
        (
            edited("offset=2048): f32[16]", "offset=2048): f32[15]"),
            "not f32[15]",
        ),
        (
            edited(
                "copy.4 @0> (size=4,offset=2304)",
                "copy.4 @0> (size=4,offset=2308)",
            ),
            "differs from that of its alias group",
        ),
        (
            edited(
                "wrapped_reduce @0> (size=4,offset=2240)",
                "wrapped_reduce @0> (size=4,offset=2052)",
            ),
            "overlaps a part",
        ),
        (
            edited("preallocated-temp", "constant"),
            "cannot be assigned to",
        ),
        (
            edited("parameter 1,", "parameter 7,"),
            "cannot be assigned to",
        ),
    ];
    for (text, expected_message) in cases {
        let error = Buffers::from_xla(&parse_module(&valid.text), &text, "buffers").unwrap_err();
        assert!(
            error.message().contains(expected_message),
            "{expected_message}: {error}"
        );
    }
}

#[test]
fn resolves_results_of_legacy_async_forms() {
    let module = parse_module(
        "HloModule m, is_scheduled=true
         sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = f32[] add(a, b) }
         main {
           x = f32[2] parameter(0)
           s1 = f32[2] all-reduce-start(x), to_apply=sum
           d1 = f32[2] all-reduce-done(s1)
           s2 = (f32[2], f32[2], u32[]) copy-start(d1)
           d2 = f32[2] copy-done(s2)
           s3 = (f32[2], f32[2]) all-gather-start(d2), dimensions={0}
           d3 = f32[2] all-gather-done(s3)
         }",
    );
    let assignment = "allocation 0: size 8, parameter 0, shape |f32[2]| at ShapeIndex {}:
         value: <0 x @0> (size=8,offset=0): f32[2]{0}
        allocation 1: size 64, preallocated-temp:
         value: <1 s1 @0> (size=8,offset=8): f32[2]{0}
         value: <2 s2{0} @0> (size=8,offset=16): f32[2]{0}
         value: <3 s3{1} @0> (size=8,offset=24): f32[2]{0}";
    let buffers = Buffers::from_xla(&module, assignment, "buffers").unwrap();
    let offsets = ["d1", "d2", "d3"].map(|name| {
        buffers
            .leaves(module.find_instruction(name).unwrap())
            .next()
            .unwrap()
            .offset
    });
    assert_eq!(offsets, [8, 16, 24]);
}
