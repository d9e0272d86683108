//! The header against the computations that follow it, and the device counts that it omits.

use thunkscope_hlo::parse;

use crate::{load_fixtures, parse_module};

#[test]
fn every_truncation_of_a_dump_is_rejected() {
    let smallest_size = load_fixtures()
        .map(|fixture| fixture.text.len())
        .min()
        .unwrap();
    for fixture in load_fixtures() {
        let text = fixture.text.trim_end();
        // Every byte of the smallest dump, and the last computation boundaries of the others.
        let lengths: Vec<usize> = if fixture.text.len() == smallest_size {
            text.char_indices().map(|(index, _)| index).collect()
        } else {
            text.rmatch_indices("\n}\n")
                .take(3)
                .map(|(index, _)| index + 3)
                .collect()
        };
        for length in lengths {
            let error = parse(&text[..length], "cut.hlo").err();
            let error = error.unwrap_or_else(|| panic!("{:?} at {length}", fixture.path));
            assert!(error.to_string().contains("cut.hlo:"), "{error}");
        }
    }
}

const NEGATE: &str = "{ x = f32[2] parameter(0)  ROOT y = f32[2] negate(x) }";
const LAYOUT: &str = "entry_computation_layout={(f32[2]{0})->f32[2]{0}}";

#[test]
fn a_callee_with_the_signature_of_the_entry_is_not_the_entry() {
    for start in [
        format!("HloModule m, is_scheduled=true, {LAYOUT}\nfused"),
        format!("HloModule m, {LAYOUT}\ninner.3"),
        "HloModule m, is_scheduled=true\n%fused".into(),
        "HloModule jit_f.7\ninner.3".into(),
    ] {
        let error = parse(&format!("{start} {NEGATE}"), "cut.hlo")
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("cut.hlo:2:") && error.contains("truncated"),
            "{error}"
        );
    }
}

#[test]
fn handwritten_text_needs_no_entry() {
    for start in [
        "main".into(),
        "HloModule m\n%main.1".into(),
        "HloModule m, is_scheduled=true\nmain".into(),
        format!("HloModule m, {LAYOUT}\nmain"),
    ] {
        assert_eq!(
            parse_module(&format!("{start} {NEGATE}"))
                .parameters()
                .len(),
            1
        );
    }
}

#[test]
fn the_entry_must_match_its_declared_layout() {
    for (layout, expected) in [
        ("()->f32[2]", "a parameter count of 0"),
        ("(s32[2])->f32[2]", "parameter 0 as s32[2]"),
        ("(f32[2])->f32[3]", "the result as f32[3]"),
    ] {
        let text = format!("HloModule m, entry_computation_layout={{{layout}}}\nENTRY e {NEGATE}");
        let error = parse(&text, "m.hlo").unwrap_err().to_string();
        assert!(
            error.contains("m.hlo:1:") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn shapes_of_collectives_imply_the_device_counts() {
    let gather = "f32[4,16] all-gather(x), dimensions={1}";
    for (header, root, expected) in [
        ("", gather.into(), (8, 1)),
        ("", format!("{gather}, channel_id=1"), (1, 8)),
        (
            "",
            format!("{gather}, channel_id=1, replica_groups={{{{0,1}}}}"),
            (2, 4),
        ),
        (
            ", num_partitions=2",
            format!("{gather}, channel_id=1"),
            (4, 2),
        ),
        (
            "",
            "f32[1,2] reduce-scatter(x), dimensions={0}, to_apply=add".into(),
            (4, 1),
        ),
        ("", "(f32[4,2], f32[4,2]) all-to-all(x, x)".into(), (2, 1)),
        (
            "",
            "(f32[4,2], f32[4,6]) all-gather-start(x), dimensions={1}".into(),
            (3, 1),
        ),
    ] {
        let module = parse_module(&format!(
            "HloModule m{header}
             add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }}
             ENTRY e {{ x = f32[4,2] parameter(0)  y = {root} }}"
        ));
        assert_eq!(
            (module.replica_count(), module.partition_count()),
            expected,
            "{root}"
        );
    }
}
