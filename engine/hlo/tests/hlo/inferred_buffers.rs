//! `Buffers::assign` preserves a module's semantics, and adds few copies and temporaries.

use std::fmt::Write;

use thunkscope_hlo::{Buffers, Module, Op};

use crate::symbolic::{evaluate_reference, evaluate_with_buffers};
use crate::{load_fixtures, parse_module};

fn assign_and_verify(text: &str) -> (Module, Buffers) {
    let original = parse_module(text);
    let (rewritten, buffers) =
        Buffers::assign(&original).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(
        evaluate_with_buffers(&rewritten, &buffers),
        evaluate_reference(&original),
        "{text}\n{rewritten}"
    );
    (rewritten, buffers)
}

fn count_copies(module: &Module, computation: &str) -> usize {
    let copies = module
        .instruction_ids()
        .filter(|&id| module[id].op == Op::Copy);
    copies
        .filter(|&id| &*module[module[id].parent].name == computation)
        .count()
}

const ARRAY: &str = "f32[16,16]";
const STATE: &str = "(f32[16,16], f32[16,16], f32[16,16])";

/// Generates computations from `STATE` to `STATE` that swap, duplicate, update and forward their
/// values.
struct ProgramGenerator {
    rng: fastrand::Rng,
    text: String,
    computation_count: usize,
}

impl ProgramGenerator {
    fn generate_computation(&mut self, depth: usize) -> String {
        let mut body = format!(
            "p = {STATE} parameter(0)\ni = s32[] constant(1)\nk = {ARRAY} constant({{...}})\n"
        );
        let mut arrays: Vec<String> = ["p#0", "p#1", "p#2", "k"].map(String::from).into();
        let mut pending = Vec::new();
        for n in 0..self.rng.usize(0..7) {
            let [a, b, c] = self.pick_arrays(&arrays);
            let layout = if self.rng.u8(..10) == 0 { "{0,1}" } else { "" };
            let kind = self.rng.usize(..if depth == 0 { 5 } else { 10 });
            let line = match kind {
                0 => format!("{ARRAY}{layout} add({a}, {b})"),
                1 => format!("{ARRAY}{layout} reverse({a}), dimensions={{0}}"),
                2 | 3 => format!("{ARRAY}{layout} dynamic-update-slice({a}, {b}, i, i)"),
                4 => format!(
                    "{ARRAY} custom-call({a}, {b}), custom_call_target=\"f\", output_to_operand_aliasing={{{{}}: (1, {{}})}}"
                ),
                5 => format!(
                    "{STATE} while(t{n}), condition=test, body={}",
                    self.generate_computation(depth - 1)
                ),
                6 | 7 => {
                    let [x, y, z] = self.pick_arrays(&arrays);
                    writeln!(body, "u{n} = {STATE} tuple({x}, {y}, {z})").unwrap();
                    writeln!(
                        body,
                        "w{n} = s32[] custom-call({x}), custom_call_target=\"choose\""
                    )
                    .unwrap();
                    let branches = [
                        self.generate_computation(depth - 1),
                        self.generate_computation(depth - 1),
                    ]
                    .join(", ");
                    format!(
                        "{STATE} conditional(w{n}, t{n}, u{n}), branch_computations={{{branches}}}"
                    )
                }
                8 => format!(
                    "{STATE} call(t{n}), to_apply={}",
                    self.generate_computation(depth - 1)
                ),
                _ => format!(
                    "(({STATE}), {STATE}) async-start(t{n}), calls={}",
                    self.generate_computation(depth - 1)
                ),
            };
            writeln!(body, "t{n} = {STATE} tuple({a}, {b}, {c})\nv{n} = {line}").unwrap();
            let mut states = Vec::new();
            if let Some(start) = pending.pop() {
                writeln!(body, "d{n} = {STATE} async-done(v{start})").unwrap();
                states.push(format!("d{n}"));
            }
            match kind {
                0..5 => arrays.push(format!("v{n}")),
                9 => pending.push(n),
                _ => states.push(format!("v{n}")),
            }
            arrays.extend(
                states
                    .iter()
                    .flat_map(|state| (0..3).map(move |leaf| format!("{state}#{leaf}"))),
            );
        }
        for start in pending {
            writeln!(body, "d = {STATE} async-done(v{start})").unwrap();
        }
        let root = self.pick_arrays(&arrays).join(", ");
        self.computation_count += 1;
        writeln!(
            self.text,
            "c{} {{\n{body}ROOT r = {STATE} tuple({root})\n}}",
            self.computation_count
        )
        .unwrap();
        format!("c{}", self.computation_count)
    }

    /// Biased towards recent values, and towards keeping a parameter at its tuple index.
    fn pick_arrays(&mut self, arrays: &[String]) -> [String; 3] {
        std::array::from_fn(|leaf| {
            let index = if self.rng.u8(..4) == 0 {
                leaf
            } else {
                self.rng
                    .usize(..arrays.len())
                    .max(self.rng.usize(..arrays.len()))
            };
            arrays[index].clone()
        })
    }
}

#[test]
fn preserves_semantics_of_random_programs() {
    for seed in 0..600 {
        let donation = if seed % 3 == 0 {
            ", input_output_alias={ {0}: (0, {1}) }"
        } else {
            ""
        };
        let text = format!(
            "HloModule m, is_scheduled={}{donation}\ntest {{ p = {STATE} parameter(0)\n r = pred[] custom-call(p), custom_call_target=\"t\" }}\n",
            seed % 2 == 0
        );
        let mut generator = ProgramGenerator {
            rng: fastrand::Rng::with_seed(seed),
            text,
            computation_count: 0,
        };
        generator.generate_computation(2);
        assign_and_verify(&generator.text);
    }
}

#[test]
fn preserves_semantics_of_scheduled_and_unscheduled_fixtures() {
    for fixture in load_fixtures() {
        assign_and_verify(&fixture.text);
        assign_and_verify(
            &fixture
                .text
                .replace("is_scheduled=true", "is_scheduled=false"),
        );
    }
}

#[test]
fn a_loop_updates_in_place_even_through_a_conditional() {
    let (module, _) = assign_and_verify(
        "keep { p = (s32[], f32[999]) parameter(0)\n r = f32[999] get-tuple-element(p), index=1 }
         change {
           p = (s32[], f32[999]) parameter(0)
           one = f32[1] constant({1})
           r = f32[999] dynamic-update-slice(p#1, one, p#0)
         }
         test { p = (s32[], f32[999]) parameter(0)\n r = pred[] compare(p#0, p#0), direction=LT }
         body {
           p = (s32[], f32[999]) parameter(0)
           rare = f32[999] conditional(p#0, p, p), branch_computations={keep, change}
           one = f32[1] constant({1})
           new = f32[999] dynamic-update-slice(rare, one, p#0)
           old = f32[1] slice(rare), slice={[0:1]}
           step = s32[1] convert(old)
           next = s32[] reshape(step)
           r = (s32[], f32[999]) tuple(next, new)
         }
         main { p = (s32[], f32[999]) parameter(0)\n r = (s32[], f32[999]) while(p), condition=test, body=body }",
    );
    let large = module
        .instruction_ids()
        .filter(|&id| module[id].op == Op::Copy && module[id].shape.byte_size() > 4);
    assert_eq!(large.count(), 1, "{module}");
    assert_eq!(
        count_copies(&module, "main"),
        2,
        "arguments that are not donated must not be modified"
    );
}

#[test]
fn a_chain_needs_two_temporaries() {
    let mut text = String::from("main { v0 = f32[64,64] parameter(0)\n");
    for n in 1..50 {
        writeln!(text, "v{n} = f32[64,64] dot(v{0}, v{0}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}", n - 1).unwrap();
    }
    let (_, buffers) = assign_and_verify(&(text + "}"));
    assert_eq!(
        buffers
            .allocations()
            .iter()
            .map(|allocation| allocation.size)
            .sum::<usize>(),
        4 * 64 * 64 * 4
    );
}

#[test]
fn unoptimized_arithmetic_becomes_one_kernel() {
    let (module, _) = assign_and_verify(
        "main {
           x = f32[8,8] parameter(0)
           two = f32[] constant(2)
           twos = f32[8,8] broadcast(two), dimensions={}
           scaled = f32[8,8] multiply(x, twos)
           unused = f32[8,8] sine(scaled)
           wave = f32[8,8] cosine(scaled)
           sum = f32[8,8] add(scaled, wave)
         }",
    );
    let thunks: Vec<_> = module[module.entry()]
        .instructions
        .iter()
        .map(|&id| module[id].op.name())
        .collect();
    assert_eq!(thunks, ["parameter", "fusion"]);
}
