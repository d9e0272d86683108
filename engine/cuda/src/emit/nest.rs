//! Maps a loop nest to a grid.
//!
//! Each point of the axes maps to one thread, the last axis fastest, so that accesses coalesce. A
//! nest with a long vector loop assigns each point a warp or a block instead. Those lanes divide
//! the vector loops' iterations and all compute everything else redundantly, which keeps their
//! control flow uniform. Barriers surround any code that stores.

use std::fmt::Write;

use thunkscope_kernels::ir::{
    Address, Axis, Block, Buffer, Expr, Loop, LoopNest, SlowPath, Statement, Value,
};

use super::expression::{
    format_binary, format_compare, format_constant, format_math_call, format_signed, format_unary,
    get_element_name, get_type_name,
};
use super::{Grid, KernelSource, choose_index_type};

/// A loop with fewer iterations than this runs on a single thread.
const MIN_PARALLEL_TRIPS: u64 = 16;

/// Returns the kernel and the buffers that it takes.
pub fn emit_nest(nest: &LoopNest) -> (KernelSource, Vec<Buffer>) {
    let blocks = || {
        [&nest.prologue]
            .into_iter()
            .chain(nest.axes.iter().map(|axis| &axis.body))
    };
    // A thread for each point would repeat a long loop that sits outside the last axis.
    let is_long = |block: &Block| {
        collect_loops(block)
            .iter()
            .any(|inner_loop| estimate_trip_count(nest, inner_loop) >= MIN_PARALLEL_TRIPS)
    };
    let grid_depth = blocks()
        .enumerate()
        .filter(|(_, block)| is_long(block))
        .last()
        .map_or(nest.axes.len(), |(depth, _)| depth);
    let (outer, inner) = nest.axes.split_at(grid_depth);
    let vector_trips = blocks()
        .take(grid_depth + 1)
        .flat_map(collect_loops)
        .filter(|inner_loop| inner_loop.is_vector)
        .map(|inner_loop| estimate_trip_count(nest, inner_loop));
    let lanes = match vector_trips.fold(count_points(inner), u64::max) {
        ..MIN_PARALLEL_TRIPS => 1,
        MIN_PARALLEL_TRIPS..1024 => 32,
        16384.. if count_points(outer) < 256 => 1024,
        _ => 256,
    };
    let grid = Grid::new(count_points(outer), lanes);
    let mut writer = NestWriter {
        nest,
        buffers: Vec::new(),
        text: String::new(),
        lanes,
    };
    if lanes > 1 {
        writer.write_line(format_args!("const u32 lane = threadIdx.x % {lanes};"));
    }
    writer.text += &grid.format_loop_header();
    writer.write_block(&nest.prologue);
    writer.write_axes(outer, "point");
    if !inner.is_empty() {
        let (count, first) = (count_points(inner), if lanes > 1 { "lane" } else { "0" });
        writer.write_divergent(true, |writer| {
            writer.write_line(format_args!(
                "for ({} rest = {first}; rest < {count}u; rest += {lanes}) {{",
                choose_index_type(count)
            ));
            writer.write_axes(inner, "rest");
            writer.write_line(format_args!("}}"));
        });
    }
    writer.write_line(format_args!("}}"));
    (
        KernelSource {
            buffer_count: writer.buffers.len(),
            grid,
            body: writer.text,
        },
        writer.buffers,
    )
}

fn count_points(axes: &[Axis]) -> u64 {
    axes.iter().map(|axis| axis.extent).product()
}

/// Returns the trip count if it is a constant, otherwise a default estimate.
fn estimate_trip_count(nest: &LoopNest, inner_loop: &Loop) -> u64 {
    nest.get_constant(inner_loop.trip_count).unwrap_or(32)
}

/// Returns the loops of `block` at any depth, excluding those in slow paths.
fn collect_loops(block: &Block) -> Vec<&Loop> {
    let mut found = Vec::new();
    for statement in block {
        if let Statement::Loop(inner_loop) = statement {
            found.push(&**inner_loop);
            found.extend(collect_loops(&inner_loop.body));
        }
    }
    found
}

fn has_stores(block: &Block) -> bool {
    let has_direct_store = |block: &Block| {
        block
            .iter()
            .any(|statement| matches!(statement, Statement::Store { .. }))
    };
    has_direct_store(block)
        || collect_loops(block)
            .iter()
            .any(|inner_loop| has_direct_store(&inner_loop.body))
}

struct NestWriter<'a> {
    nest: &'a LoopNest,
    buffers: Vec<Buffer>,
    text: String,
    /// The number of threads that run the current code in lockstep, on the same values.
    lanes: u32,
}

impl NestWriter<'_> {
    fn write_line(&mut self, line: std::fmt::Arguments) {
        let _ = writeln!(self.text, "{line}");
    }

    fn format_value(&self, value: Value) -> String {
        match self.nest.get_constant(value) {
            Some(bits) => format_constant(self.nest.get_type(value), bits),
            None => format!("v{}", value.0),
        }
    }

    fn write_definition(&mut self, value: Value, expression: &str) {
        self.write_line(format_args!(
            "{} v{} = {expression};",
            get_type_name(self.nest.get_type(value)),
            value.0
        ));
    }

    /// Writes code in which the lanes diverge, between barriers if `has_stores`.
    fn write_divergent(&mut self, has_stores: bool, write: impl FnOnce(&mut Self)) {
        let lanes = std::mem::replace(&mut self.lanes, 1);
        let barrier = if has_stores && lanes > 1 {
            format!("meet<{lanes}>();\n")
        } else {
            String::new()
        };
        self.text += &barrier;
        write(self);
        self.text += &barrier;
        self.lanes = lanes;
    }

    /// Writes the axes' counters, derived from the flat `index`, and their bodies.
    fn write_axes(&mut self, axes: &[Axis], index: &str) {
        for (depth, axis) in axes.iter().enumerate() {
            let wrap = if depth == 0 {
                String::new()
            } else {
                format!(" % {}u", axis.extent)
            };
            self.write_definition(
                axis.counter,
                &format!("{index} / {}u{wrap}", count_points(&axes[depth + 1..])),
            );
            self.write_block(&axis.body);
        }
    }

    fn write_block(&mut self, block: &Block) {
        for statement in block {
            match statement {
                &Statement::Let(value) => {
                    let expression = self.format_expression(value);
                    self.write_definition(value, &expression);
                }
                Statement::Store {
                    address,
                    value,
                    guard,
                } => {
                    let conditions = (self.lanes > 1)
                        .then(|| "lane == 0".to_owned())
                        .into_iter()
                        .chain(guard.map(|guard| self.format_value(guard)));
                    let conditions: String = conditions
                        .map(|condition| format!("if ({condition}) "))
                        .collect();
                    let (element, value) =
                        (self.format_element(address), self.format_value(*value));
                    self.write_divergent(true, |writer| {
                        writer.write_line(format_args!("{conditions}{element} = {value};"))
                    });
                }
                Statement::Loop(inner_loop) => self.write_loop(inner_loop),
                Statement::SlowPath(rare) => self.write_slow_path(rare),
            }
        }
    }

    fn write_loop(&mut self, inner_loop: &Loop) {
        for carried in &inner_loop.carried {
            self.write_definition(carried.result, &self.format_value(carried.initial));
        }
        let lanes = if inner_loop.is_vector { self.lanes } else { 1 };
        if lanes > 1 {
            self.write_divergent(has_stores(&inner_loop.body), |writer| {
                writer.write_iterations(inner_loop, "lane", lanes)
            });
        } else {
            self.write_iterations(inner_loop, "0", 1);
        }
        for carried in inner_loop.carried.iter().filter(|_| lanes > 1) {
            let (ty, result) = (
                self.nest.get_type(carried.result),
                self.format_value(carried.result),
            );
            let merged = format_binary(
                carried
                    .merge
                    .expect("a vector loop's carried value has a merge operation"),
                ty,
                "a",
                "b",
            );
            let ty = get_type_name(ty);
            self.write_line(format_args!("{result} = merge_lanes<{lanes}>({result}, []({ty} a, {ty} b) -> {ty} {{ return {merged}; }});"));
        }
    }

    fn write_iterations(&mut self, inner_loop: &Loop, first: &str, step: u32) {
        let (ty, counter) = (
            self.nest.get_type(inner_loop.counter),
            self.format_value(inner_loop.counter),
        );
        let trips = format_signed(ty, &self.format_value(inner_loop.trip_count));
        // The comparison is unsigned, so that a final step past the largest count still ends the
        // loop.
        self.write_line(format_args!(
            "if ({trips} > 0) for ({0} {counter} = {first}; {counter} < ({0}){trips}; {counter} += {step}) {{",
            get_type_name(ty)
        ));
        for carried in &inner_loop.carried {
            self.write_definition(carried.current, &self.format_value(carried.result));
        }
        self.write_block(&inner_loop.body);
        for carried in &inner_loop.carried {
            let (result, next) = (
                self.format_value(carried.result),
                self.format_value(carried.next),
            );
            self.write_line(format_args!("{result} = {next};"));
        }
        self.write_line(format_args!("}}"));
    }

    fn write_slow_path(&mut self, rare: &SlowPath) {
        for choice in &rare.results {
            self.write_definition(choice.result, &self.format_value(choice.fast));
        }
        let condition = self.format_value(rare.condition);
        self.write_line(format_args!("if ({condition}) {{"));
        self.write_block(&rare.body);
        for choice in &rare.results {
            let (result, rare) = (
                self.format_value(choice.result),
                self.format_value(choice.slow),
            );
            self.write_line(format_args!("{result} = {rare};"));
        }
        self.write_line(format_args!("}}"));
    }

    fn format_element(&mut self, address: &Address) -> String {
        let buffer = self
            .buffers
            .iter()
            .position(|&buffer| buffer == address.buffer)
            .unwrap_or_else(|| {
                self.buffers.push(address.buffer);
                self.buffers.len() - 1
            });
        let term = |&(value, stride): &(Value, i64)| {
            format!(
                " + {} * {stride}ll",
                format_signed(self.nest.get_type(value), &self.format_value(value))
            )
        };
        let terms: String = address.terms.iter().map(term).collect();
        format!(
            "(({}*)b{buffer})[{}ll{terms}]",
            get_element_name(address.element),
            address.offset
        )
    }

    fn format_expression(&mut self, value: Value) -> String {
        let nest = self.nest;
        let (ty, name) = (nest.get_type(value), |value| self.format_value(value));
        match nest.get_definition(value).expr {
            Expr::Const(_) | Expr::Bound => {
                unreachable!("a constant or bound value has no statement")
            }
            Expr::Unary(op, a) => format_unary(op, nest.get_type(a), ty, &name(a)),
            Expr::Binary(op, a, b) => format_binary(op, ty, &name(a), &name(b)),
            Expr::Compare(op, a, b) => format_compare(op, nest.get_type(a), &name(a), &name(b)),
            Expr::Fma(a, b, c) => format_math_call("fma", ty, &[a, b, c].map(name).join(", ")),
            Expr::Select(condition, a, b) => {
                format!("{} ? {} : {}", name(condition), name(a), name(b))
            }
            Expr::Load {
                ref address,
                guard: None,
            } => self.format_element(address),
            Expr::Load {
                ref address,
                guard: Some(guard),
            } => format!("{} ? {} : 0", name(guard), self.format_element(address)),
        }
    }
}
