use fastrand::Rng;
use thunkscope_backend::{CompilationUnit, FlushDenormals, KernelId};
use thunkscope_cpu::{KernelCall, Target, compile_for_target};
use thunkscope_kernels::ir::{Binary, Conversion, Element, Expr, NativeConversion, Type, Unary};
use thunkscope_kernels::{Kernel, Stage};

use crate::arena::{Arena, ReverseOrderWorkers, get_seed_range};
use crate::random_nest::NestGenerator;

fn compile_and_run(target: Target, kernel: &Kernel, args: &[usize], arena: &mut Arena) {
    let unit = CompilationUnit {
        kernels: std::slice::from_ref(kernel).into(),
        standalone: &[KernelId::new(0)],
        ..CompilationUnit::default()
    };
    let code = compile_for_target(target, &unit, 1).unwrap();
    let call = KernelCall {
        base: arena.as_bytes_mut().as_mut_ptr(),
        args,
        scratch: std::ptr::null_mut(),
        workers: &ReverseOrderWorkers,
    };
    // SAFETY: the arguments are disjoint in the arena, and the kernel has no scratch.
    unsafe { code.run_kernel(KernelId::new(0), &call) };
}

/// Returns an arena of consecutive random arguments, and their offsets.
fn generate_arguments(rng: &mut Rng, kernel: &Kernel, elements: &[Element]) -> (Arena, Vec<usize>) {
    let (mut bytes, mut args) = (Vec::new(), Vec::new());
    for (argument, &element) in kernel.arguments.iter().zip(elements) {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        args.push(bytes.len());
        for _ in 0..argument.bytes / element.bytes() {
            let small = rng.i32(-40..40);
            let bits = match element {
                Element::F32 => (small as f32 / 6.0).to_bits().into(),
                Element::F64 => (f64::from(small) / 6.0).to_bits(),
                _ if rng.bool() => small as u64,
                _ => rng.u64(..),
            };
            bytes.extend(&bits.to_le_bytes()[..element.bytes() as usize]);
        }
    }
    (Arena::from_bytes(&bytes), args)
}

#[test]
fn random_nests_match_the_reference() {
    use Type::{F32, F64, I32, I64};
    let type_sets: [&[Type]; 5] = [
        &[I32, F32],
        &[I32, F32],
        &[I64, F64],
        &[I32, F32, I64, F64],
        &[I32],
    ];
    let _flush = FlushDenormals::new();
    for seed in get_seed_range(300) {
        let mut rng = Rng::with_seed(seed);
        let mut extents: Vec<u64> = (0..rng.usize(..4))
            .map(|_| rng.choice([2, 3, 4, 7, 8, 9, 16, 21, 27, 70]).unwrap())
            .collect();
        while extents.iter().product::<u64>() > 600 {
            extents.remove(0);
        }
        let (types, size) = (
            rng.choice(type_sets).unwrap(),
            rng.choice([0, 1, 3, 8, 20, 60]).unwrap(),
        );
        let (kernel, elements) =
            NestGenerator::new(&mut rng, types).generate_kernel(&extents, size, 2);
        let (initial, args) = generate_arguments(&mut rng, &kernel, &elements);
        let mut expected = initial.clone();
        expected.interpret_kernel(&kernel, &args);
        for &target in Target::list_available() {
            let mut actual = initial.clone();
            compile_and_run(target, &kernel, &args, &mut actual);
            let mismatch = actual
                .find_first_difference(&mut expected)
                .map(|offset| (args.partition_point(|&start| start <= offset) - 1, offset));
            assert_eq!(
                mismatch, None,
                "(argument, byte) for seed {seed} on {target:?}"
            );
        }
    }
}

#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn denormals_are_flushed_only_inside_a_kernel() {
    let mut rng = Rng::with_seed(0);
    let mut generator = NestGenerator::new(&mut rng, &[]);
    let address = generator.add_argument(Element::F32, &[], false);
    let value = generator.emit_expr(
        Type::F32,
        Expr::Load {
            address,
            guard: None,
        },
    );
    let (half, address) = (
        generator.binary_imm(Binary::Div, value, 2),
        generator.add_argument(Element::F32, &[], true),
    );
    generator.store(address, half, None);
    let (kernel, _) = generator.finish(Vec::new(), false, 1);
    for &target in Target::list_available() {
        let mut arena = Arena::from_bytes(bytemuck::cast_slice(&[f32::MIN_POSITIVE, 1.0]));
        compile_and_run(target, &kernel, &[0, 4], &mut arena);
        assert_eq!(arena.as_bytes_mut()[4..8], [0; 4]);
        assert!((std::hint::black_box(f32::MIN_POSITIVE) / 2.0).is_subnormal());
    }
}

#[test]
fn parallel_copy_handles_large_and_overlapping_ranges() {
    let mut rng = Rng::with_seed(0);
    let bytes: Vec<u8> = std::iter::repeat_with(|| rng.u8(..))
        .take(1 << 20)
        .collect();
    for (from, to, length) in [
        (3, 500_001, 400_007),
        (0, 5, 900_000),
        (5, 0, 900_000),
        (7, 9, 0),
    ] {
        let (mut actual, mut expected) = (bytes.clone(), bytes.clone());
        expected.copy_within(from..from + length, to);
        let base = actual.as_mut_ptr();
        // SAFETY: both ranges lie in `actual`.
        unsafe {
            thunkscope_cpu::copy_parallel(
                base.add(from),
                base.add(to),
                length,
                &ReverseOrderWorkers,
            )
        };
        assert!(actual == expected, "{length} bytes from {from} to {to}");
    }
}

#[test]
fn avx2_uses_native_half_float_conversions() {
    let mut rng = Rng::with_seed(0);
    let mut generator = NestGenerator::new(&mut rng, &[]);
    let address = generator.add_argument(Element::F32, &[], false);
    let input = generator.emit_expr(
        Type::F32,
        Expr::Load {
            address,
            guard: None,
        },
    );
    // Placeholders for the software conversions. They do not round.
    let half = generator.emit_expr(Type::I32, Expr::Unary(Unary::Bitcast, input));
    let result = generator.emit_expr(Type::F32, Expr::Unary(Unary::Bitcast, half));
    let address = generator.add_argument(Element::F32, &[], true);
    generator.store(address, result, None);
    let (copy, address) = (
        generator.binary_imm(Binary::And, half, 0xffff),
        generator.add_argument(Element::F32, &[], true),
    );
    let widened = generator.emit_expr(Type::F32, Expr::Unary(Unary::Convert, copy));
    generator.store(address, widened, None);
    let (mut kernel, _) = generator.finish(Vec::new(), false, 1);
    let Stage::Loops(nest) = &mut kernel.stages[0] else {
        unreachable!()
    };
    nest.native_conversions = vec![
        NativeConversion {
            result: half,
            conversion: Conversion::ToHalf,
            input,
        },
        NativeConversion {
            result,
            conversion: Conversion::FromHalf,
            input: half,
        },
        NativeConversion {
            result: widened,
            conversion: Conversion::FromHalf,
            input: copy,
        },
    ];
    for &target in Target::list_available() {
        let mut arena = Arena::from_bytes(bytemuck::cast_slice(&[-2051f32, 0.0, 0.0]));
        compile_and_run(target, &kernel, &[0, 4, 8], &mut arena);
        let expected: [f32; 2] = if target == Target::Avx2 {
            [-2052.0; 2]
        } else {
            [-2051.0, 12288.0]
        };
        assert_eq!(
            arena.as_bytes_mut()[4..12],
            expected.map(f32::to_le_bytes).concat()
        );
    }
}
