//! Plans instructions, runs them on the host and checks them against their definitions.

mod factorisations;
mod products;
mod sorting;

use thunkscope_hlo::{ElementType, Literal};
use thunkscope_library::{HostCall, OperandLayout, Plan, Workers, plan_call};
use thunkscope_linalg::C64;

const TYPES: [(&str, f64); 4] = [
    ("f32", 2e-4),
    ("f64", 1e-11),
    ("c64", 2e-4),
    ("c128", 1e-11),
];

/// Reports three workers, and runs the tasks serially in reverse order.
struct ReverseOrderWorkers;

impl Workers for ReverseOrderWorkers {
    fn count(&self) -> usize {
        3
    }

    fn for_each(&self, n: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..n).rev().for_each(task);
    }
}

/// A row-major array.
#[derive(Clone, Debug)]
struct Array {
    dimensions: Vec<usize>,
    values: Vec<C64>,
}

fn iter_indices(dimensions: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..dimensions.iter().product()).map(move |mut flat: usize| {
        let mut index = vec![0; dimensions.len()];
        for (i, size) in index.iter_mut().zip(dimensions).rev() {
            (*i, flat) = (flat % size, flat / size);
        }
        index
    })
}

impl Array {
    fn new(dimensions: &[usize], mut value: impl FnMut(&[usize]) -> C64) -> Self {
        Self {
            dimensions: dimensions.to_vec(),
            values: iter_indices(dimensions).map(|i| value(&i)).collect(),
        }
    }

    /// Seeded by its size, and exact in `f32`.
    fn random(ty: &str, dimensions: &[usize]) -> Self {
        let mut rng =
            fastrand::Rng::with_seed(dimensions.iter().fold(7, |seed, &d| 31 * seed + d as u64));
        let mut random_component = || f64::from(rng.f32() - 0.5);
        Self::new(dimensions, |_| {
            C64::new(
                random_component(),
                if ty.starts_with('c') {
                    random_component()
                } else {
                    0.0
                },
            )
        })
    }

    fn from_reals(values: &[f64]) -> Self {
        Self::new(&[values.len()], |i| values[i[0]].into())
    }

    fn get(&self, index: &[usize]) -> C64 {
        self.values[index
            .iter()
            .zip(&self.dimensions)
            .fold(0, |flat, (i, size)| flat * size + i)]
    }

    fn to_reals(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.re).collect()
    }

    #[track_caller]
    fn assert_near(&self, expected: &Self, tolerance: f64) {
        assert_eq!(self.dimensions, expected.dimensions);
        let scale = expected
            .values
            .iter()
            .fold(1.0, |scale, value| value.norm().max(scale));
        for (i, (a, b)) in self.values.iter().zip(&expected.values).enumerate() {
            assert!(
                (a - b).norm() <= tolerance * scale,
                "{a} is not {b} at {i} of {:?}",
                self.dimensions
            );
        }
    }
}

fn join_with_commas(numbers: &[usize]) -> String {
    numbers
        .iter()
        .map(usize::to_string)
        .collect::<Vec<_>>()
        .join(",")
}

/// Plans the instruction `root`, in which `$` stands for parameters of `shapes`. `computations`
/// precedes the entry computation.
fn try_plan(computations: &str, shapes: &[String], root: &str) -> Result<Option<Plan>, String> {
    let parameters = shapes
        .iter()
        .enumerate()
        .map(|(i, shape)| format!("p{i} = {shape} parameter({i})\n"));
    let names: Vec<_> = (0..shapes.len()).map(|i| format!("p{i}")).collect();
    let root = root.replacen("($)", &format!("({})", names.join(", ")), 1);
    let text = format!(
        "{computations}\nENTRY main {{\n{}ROOT r = {root}\n}}",
        parameters.collect::<String>()
    );
    let module = thunkscope_hlo::parse(&text, "test").unwrap_or_else(|error| panic!("{error}"));
    plan_call(&module, module.root()).map_err(|error| error.to_string())
}

fn iter_offsets(layout: &OperandLayout) -> impl Iterator<Item = usize> {
    iter_indices(&layout.dimensions).map(|index| {
        index
            .iter()
            .zip(&layout.strides)
            .map(|(i, stride)| i * stride)
            .sum()
    })
}

fn encode_value(element: ElementType, value: C64) -> Vec<u8> {
    let parts = [value.re, value.im]
        .into_iter()
        .take(1 + usize::from(element.is_complex()));
    Literal::from_f64s(element, &[], parts).into_bytes()
}

/// Runs `plan` on buffers prefilled with NaN, and returns its result arrays.
fn execute_plan(plan: &Plan, operands: &[&Array]) -> Vec<Array> {
    let layouts: Vec<_> = plan.operands.iter().chain(&plan.results).collect();
    let mut buffers: Vec<_> = layouts
        .iter()
        .map(|layout| vec![u64::MAX; (layout.compute_span() * layout.element.bytes()).div_ceil(8)])
        .collect();
    for (layout, buffer) in plan.operands.iter().zip(&mut buffers) {
        let (bytes, width) = (
            bytemuck::cast_slice_mut::<_, u8>(buffer),
            layout.element.bytes(),
        );
        for (offset, &value) in iter_offsets(layout).zip(&operands[layout.index].values) {
            bytes[offset * width..][..width].copy_from_slice(&encode_value(layout.element, value));
        }
    }
    let pointers: Vec<_> = buffers
        .iter_mut()
        .map(|buffer| buffer.as_mut_ptr().cast())
        .collect();
    // SAFETY: each operand and result has its own buffer, as long as its span.
    unsafe { HostCall::new(&plan.call).run(&pointers, &ReverseOrderWorkers) };
    let read = |(layout, buffer): (&OperandLayout, &Vec<u64>)| {
        let bytes =
            bytemuck::cast_slice(buffer)[..layout.compute_span() * layout.element.bytes()].to_vec();
        let memory = Literal::new(layout.element, &[layout.compute_span()], bytes);
        let values = iter_offsets(layout)
            .map(|offset| memory.get_complex(offset))
            .map(|(re, im)| C64::new(re, im));
        Array {
            dimensions: layout.dimensions.clone(),
            values: values.collect(),
        }
    };
    plan.results
        .iter()
        .zip(&buffers[plan.operands.len()..])
        .map(read)
        .collect()
}

/// Runs `root` on row-major operands of one type.
fn plan_and_execute(ty: &str, operands: &[&Array], root: &str) -> Vec<Array> {
    let shapes: Vec<_> = operands
        .iter()
        .map(|array| format!("{ty}[{}]", join_with_commas(&array.dimensions)))
        .collect();
    execute_plan(
        &try_plan("", &shapes, root)
            .unwrap()
            .expect("a library call"),
        operands,
    )
}

#[test]
fn rejects_mismatched_shapes() {
    let get_error = |shapes: &[&str], root: &str| {
        let shapes: Vec<_> = shapes.iter().map(|shape| shape.to_string()).collect();
        try_plan("", &shapes, root).unwrap_err()
    };
    let lu = r#"(f32[3,3], s32[2], s32[]) custom-call($), custom_call_target="lapack_sgetrf_ffi""#;
    assert_eq!(
        get_error(&["f32[3,3]"], lu),
        "lapack_sgetrf_ffi: result 1 has dimensions [2] where [3] are expected"
    );
    assert_eq!(
        get_error(&["f32[3]"], lu),
        "lapack_sgetrf_ffi: operand 0 is not a matrix"
    );
    let top = r#"(f32[5], s32[5]) custom-call($), custom_call_target="TopK""#;
    assert_eq!(
        get_error(&["f32[4]"], top),
        "TopK: result 0 has dimensions [5] where [4] are expected"
    );
    let gemm = r#"f32[2,2] custom-call($), custom_call_target="__cublas$gemm", backend_config={"gemm_backend_config":
        {"dot_dimension_numbers":{"lhs_contracting_dimensions":["1"],"rhs_contracting_dimensions":["0"]}}}"#;
    assert!(
        get_error(&["f32[2,3]", "f32[4,2]"], gemm)
            .ends_with("batch and contracting dimensions differ")
    );
    assert!(get_error(&["f32[2]", "f32[4,2]"], gemm).contains("are not distinct dimensions"));
}
