//! Lowers small HLO programs and runs them on the reference interpreter.

mod accuracy;
mod aliasing;
mod collectives;
mod gpu;
mod loops;
mod operations;

use std::ops::Range;

use thunkscope_hlo::{ArrayShape, Literal, Module};
use thunkscope_kernels::ir::Buffer;
use thunkscope_kernels::reference::{Memory, run_nest};
use thunkscope_kernels::{
    Aliasing, Kernel, RngStateUpdate, Stage, Target, Unsupported, lower_kernel,
};
use thunkscope_library::{HostCall, SerialWorkers};

/// A module whose root is `root`, with a parameter `p0`, `p1`, ... of each shape.
fn build_module(callees: &str, parameters: &[&str], root: &str) -> Module {
    let parameters = parameters.iter().enumerate();
    let parameters: String = parameters
        .map(|(n, shape)| format!("p{n} = {shape} parameter({n})\n"))
        .collect();
    let text = format!("{callees}\nENTRY main {{\n{parameters}ROOT root = {root}\n}}");
    thunkscope_hlo::parse(&text, "test").unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A module whose root is a fusion with this body, in which the parameters are `x0`, `x1`, ...
fn build_fusion(callees: &str, parameters: &[&str], result: &str, body: &str) -> Module {
    let numbered = parameters.iter().enumerate();
    let inner: String = numbered
        .map(|(n, shape)| format!("x{n} = {shape} parameter({n})\n"))
        .collect();
    let operands: Vec<_> = (0..parameters.len()).map(|n| format!("p{n}")).collect();
    let root = format!(
        "{result} fusion({}), kind=kLoop, calls=fused",
        operands.join(", ")
    );
    build_module(
        &format!("{callees}\nfused {{\n{inner}{body}\n}}"),
        parameters,
        &root,
    )
}

const ADD: &str =
    "sum { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b) }";

fn lower_root(module: &Module) -> Result<Kernel, Unsupported> {
    lower_kernel(module, module.root(), &Aliasing::default(), Target::Cpu)
}

/// The root's operands, then its results.
fn get_argument_shapes(module: &Module) -> Vec<&ArrayShape> {
    let root = &module[module.root()];
    let operands = root.operands.iter().map(|&operand| module[operand].array());
    operands.chain(root.shape.arrays()).collect()
}

struct DeviceMemory {
    bytes: Vec<u8>,
    arguments: Vec<Range<usize>>,
    scratch: Vec<u8>,
    constants: Vec<u8>,
}

impl Memory for DeviceMemory {
    fn get_bytes(&mut self, buffer: Buffer) -> &mut [u8] {
        match buffer {
            Buffer::Argument(number) => &mut self.bytes[self.arguments[number as usize].clone()],
            Buffer::Scratch => &mut self.scratch,
            Buffer::Constants => &mut self.constants,
        }
    }
}

/// Runs the root on each device's `inputs`, with the arguments at `offsets` in one allocation.
fn run_devices(
    module: &Module,
    inputs: &[Vec<Literal>],
    offsets: &[usize],
    target: Target,
) -> (Kernel, Vec<Vec<Literal>>) {
    let shapes = get_argument_shapes(module);
    let arguments: Vec<_> = shapes
        .iter()
        .zip(offsets)
        .map(|(shape, &start)| start..start + shape.byte_size())
        .collect();
    let aliasing = Aliasing::from_slices(
        arguments
            .iter()
            .map(|range| (0, range.start as u64..range.end as u64)),
    );
    let kernel = lower_kernel(module, module.root(), &aliasing, target).unwrap();
    let memories = inputs.iter().map(|inputs| {
        let mut memory = DeviceMemory {
            bytes: vec![0xab; arguments.iter().map(|range| range.end).max().unwrap_or(0)],
            arguments: arguments.clone(),
            scratch: vec![0xcd; kernel.scratch_bytes as usize],
            constants: kernel.constants.clone(),
        };
        for ((input, shape), number) in inputs.iter().zip(&shapes).zip(0..) {
            input.write_physical(shape, memory.get_bytes(Buffer::Argument(number)));
        }
        memory
    });
    let mut memories: Vec<_> = memories.collect();
    for stage in &kernel.stages {
        for device in 0..memories.len() {
            run_stage(stage, &mut memories, device);
        }
    }
    let results = memories.iter_mut().map(|memory| {
        let results = shapes.iter().zip(0..).skip(inputs[0].len());
        results
            .map(|(shape, number)| {
                Literal::from_physical(shape, memory.get_bytes(Buffer::Argument(number)))
            })
            .collect()
    });
    (kernel, results.collect())
}

fn run_stage(stage: &Stage, memories: &mut [DeviceMemory], device: usize) {
    let write_scratch = |memory: &mut DeviceMemory, offset: u64, bytes: &[u8]| {
        memory.scratch[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    };
    match stage {
        Stage::Loops(nest) => run_nest(nest, &mut memories[device]),
        Stage::RngStateUpdate(update) => write_scratch(
            &mut memories[device],
            update.offset,
            &RngStateUpdate::INITIAL_STATE.to_le_bytes(),
        ),
        Stage::Exchange(exchange) => {
            let (send, mut received) = (exchange.send, Vec::new());
            for &source in &exchange.devices[device].sources {
                let bytes = memories[source as usize].get_bytes(send.buffer);
                received.extend_from_slice(&bytes[send.offset as usize..][..send.bytes as usize]);
            }
            write_scratch(&mut memories[device], exchange.receive_offset, &received);
            write_scratch(
                &mut memories[device],
                exchange.device_offset,
                &(device as u32).to_le_bytes(),
            );
        }
        Stage::Library(library) => {
            let slices = library.operands.iter().chain(&library.results);
            let pointers = slices.map(|slice| {
                let bytes = &mut memories[device].get_bytes(slice.buffer)[slice.offset as usize..];
                bytes[..slice.bytes as usize].as_mut_ptr()
            });
            // SAFETY: each slice is inside its buffer, and `compute_disjoint_offsets` keeps the
            // buffers aligned.
            unsafe {
                HostCall::new(&library.call).run(&pointers.collect::<Vec<_>>(), &SerialWorkers)
            };
        }
    }
}

fn run_at_offsets(
    module: &Module,
    inputs: &[Literal],
    offsets: &[usize],
) -> (Kernel, Vec<Literal>) {
    let (kernel, mut results) = run_devices(module, &[inputs.to_vec()], offsets, Target::Cpu);
    (kernel, results.remove(0))
}

/// Returns argument offsets at which no two arguments overlap.
fn compute_disjoint_offsets(module: &Module) -> Vec<usize> {
    let sizes = get_argument_shapes(module)
        .into_iter()
        .map(|shape| shape.byte_size().next_multiple_of(16) + 64);
    sizes
        .scan(0, |end, size| Some(std::mem::replace(end, *end + size)))
        .collect()
}

fn make_literals(module: &Module, inputs: &[&[f64]]) -> Vec<Literal> {
    let pairs = get_argument_shapes(module).into_iter().zip(inputs);
    pairs
        .map(|(shape, values)| Literal::from_f64s(shape.ty, &shape.dims, values.iter().copied()))
        .collect()
}

fn to_f64s(literal: &Literal) -> Vec<f64> {
    (0..literal.element_count())
        .map(|index| literal.get_f64(index))
        .collect()
}

fn run_module(module: &Module, inputs: &[&[f64]]) -> Vec<Vec<f64>> {
    let (_, results) = run_at_offsets(
        module,
        &make_literals(module, inputs),
        &compute_disjoint_offsets(module),
    );
    results.iter().map(to_f64s).collect()
}
