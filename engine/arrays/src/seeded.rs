//! Deterministic synthetic values, for a program without real inputs.

use std::ops::ControlFlow;

use thunkscope_hlo::{ArrayShape, ElementType, Literal, Module, Op};

/// Integers are often counts of steps, so they stay small even where no index bounds them.
const MAX_INTEGER: usize = 64;

/// An array with more values is generated in bulk, without a conversion from `f64` for each.
const MAX_CONVERTED_VALUES: usize = 1 << 14;
/// The number of encoded values from which a large array of a narrow type is sampled.
const TABLE_LEN: usize = 1 << 12;
/// Progress is reported after this many bytes.
const CHUNK_BYTES: usize = 256 << 10;

/// Receives the number of bytes generated so far, and may cancel the seeding.
pub type SeedingObserver<'a> = &'a mut dyn FnMut(u64) -> ControlFlow<()>;

#[derive(Debug, thiserror::Error)]
#[error("seeding the inputs was cancelled")]
pub struct SeedingCancelled;

pub struct SeededGenerator<'a> {
    rng: fastrand::Rng,
    /// The exclusive upper bound of generated integers.
    integer_bound: usize,
    observer: SeedingObserver<'a>,
    generated_bytes: u64,
}

impl<'a> SeededGenerator<'a> {
    /// Integers will be in range for every gather and scatter of the module.
    pub fn for_module(module: Option<&Module>, observer: SeedingObserver<'a>) -> Self {
        let indexed_sizes = module.into_iter().flat_map(|module| {
            module.instruction_ids().flat_map(move |id| {
                let dimensions: &[usize] = match &module[id].op {
                    Op::Gather(gather) => &gather.start_index_map,
                    Op::Scatter(scatter) => &scatter.scatter_dims_to_operand_dims,
                    _ => &[],
                };
                dimensions
                    .iter()
                    .map(move |&dimension| module.get_operand(id, 0).array().dims[dimension])
            })
        });
        let bound = indexed_sizes
            .filter(|&size| size > 1)
            .fold(MAX_INTEGER, usize::min);
        Self {
            rng: fastrand::Rng::with_seed(0x5eed),
            integer_bound: bound,
            observer,
            generated_bytes: 0,
        }
    }

    /// Generates an argument or a constant. A matrix is scaled by its fan-in, so that long products
    /// stay finite.
    pub fn generate_weights(&mut self, shape: &ArrayShape) -> Result<Literal, SeedingCancelled> {
        let fan_in: usize = shape.dims.iter().rev().skip(1).take(1).product();
        self.generate_array(shape, 1.0 / (fan_in.max(1) as f64).sqrt())
    }

    /// Generates a leaf of a transfer.
    pub fn generate_data(&mut self, shape: &ArrayShape) -> Result<Literal, SeedingCancelled> {
        self.generate_array(shape, 1.0)
    }

    fn generate_array(
        &mut self,
        shape: &ArrayShape,
        scale: f64,
    ) -> Result<Literal, SeedingCancelled> {
        let component = shape.ty.component_type();
        let mut bytes = vec![0; shape.element_count() * shape.ty.bytes()];
        if bytes.len() / component.bytes() <= MAX_CONVERTED_VALUES {
            self.add_progress(bytes.len())?;
            return Ok(self.convert_values(shape, scale));
        }
        let table = self.create_table(component, scale);
        let amplitude = 6_f64.sqrt() * scale;
        for chunk in bytes.chunks_mut(CHUNK_BYTES) {
            let rng = &mut self.rng;
            match (component, component.bytes()) {
                (ElementType::F32, _) => fill_chunk(chunk, rng, |bits| {
                    (sample_triangular(bits) * amplitude as f32).to_le_bytes()
                }),
                (ElementType::F64, _) => fill_chunk(chunk, rng, |bits| {
                    (f64::from(sample_triangular(bits)) * amplitude).to_le_bytes()
                }),
                (_, 1) => sample_table::<1>(chunk, rng, &table),
                (_, 2) => sample_table::<2>(chunk, rng, &table),
                (_, 4) => sample_table::<4>(chunk, rng, &table),
                _ => sample_table::<8>(chunk, rng, &table),
            }
            self.add_progress(chunk.len())?;
        }
        Ok(Literal::new(shape.ty, &shape.dims, bytes))
    }

    /// Calls the observer each time that `generated_bytes` passes a multiple of `CHUNK_BYTES`.
    fn add_progress(&mut self, byte_count: usize) -> Result<(), SeedingCancelled> {
        let chunk_index = self.generated_bytes / CHUNK_BYTES as u64;
        self.generated_bytes += byte_count as u64;
        let is_due = self.generated_bytes / CHUNK_BYTES as u64 > chunk_index;
        match is_due && (self.observer)(self.generated_bytes).is_break() {
            true => Err(SeedingCancelled),
            false => Ok(()),
        }
    }

    /// Encodes `TABLE_LEN` values. Floats come in pairs of opposite sign, so that their mean is zero.
    fn create_table(&mut self, ty: ElementType, scale: f64) -> Vec<u8> {
        if ty.float_format().is_none() {
            let shape = ArrayShape::new(ty, &[TABLE_LEN]);
            return self.convert_values(&shape, scale).into_bytes();
        }
        let shape = ArrayShape::new(ElementType::F64, &[TABLE_LEN / 2]);
        let values = self.convert_values(&shape, scale).to_vec::<f64>();
        let pairs = values.into_iter().flat_map(|value| [value, -value]);
        Literal::from_f64s(ty, &[TABLE_LEN], pairs).into_bytes()
    }

    fn convert_values(&mut self, shape: &ArrayShape, scale: f64) -> Literal {
        let Self {
            rng,
            integer_bound: bound,
            ..
        } = self;
        let ty = shape.ty;
        let integers = ty
            .integer_range()
            .map(|(_, max_value)| max_value.min(*bound as i128 - 1) as u64);
        let value = || match integers {
            _ if ty == ElementType::Pred => f64::from(u8::from(rng.bool())),
            // Avoids zero where possible, since divisions and loops fail on it.
            Some(max_value) => rng.u64(u64::from(max_value > 1)..=max_value) as f64,
            // A scalar is most often a rate, a step or a tolerance.
            None if shape.rank() == 0 => 0.25 + 0.75 * rng.f64(),
            // The sum of two uniform values, with a variance of one.
            None => (rng.f64() - rng.f64()) * 6_f64.sqrt() * scale,
        };
        let count = shape.element_count() * if ty.is_complex() { 2 } else { 1 };
        Literal::from_f64s(ty, &shape.dims, std::iter::repeat_with(value).take(count))
    }
}

/// The difference of two uniform values in [0, 1), one from each half of `bits`.
#[inline]
fn sample_triangular(bits: u64) -> f32 {
    let difference = (bits >> 33) as i32 - (bits as u32 >> 1) as i32;
    difference as f32 / (1_u32 << 31) as f32
}

/// Fills `chunk` with elements of `WIDTH` bytes, each made from 64 random bits.
#[inline]
fn fill_chunk<const WIDTH: usize>(
    chunk: &mut [u8],
    rng: &mut fastrand::Rng,
    encode: impl Fn(u64) -> [u8; WIDTH],
) {
    let mut rng = rng.fork();
    for element in chunk.as_chunks_mut().0 {
        *element = encode(rng.u64(..));
    }
}

/// Fills `chunk` with random entries of `table`, which has `TABLE_LEN` of `WIDTH` bytes each.
fn sample_table<const WIDTH: usize>(chunk: &mut [u8], rng: &mut fastrand::Rng, table: &[u8]) {
    let table = &table.as_chunks::<WIDTH>().0[..TABLE_LEN];
    let mut rng = rng.fork();
    let mut fill_group = |group: &mut [[u8; WIDTH]]| {
        let bits = rng.u64(..);
        for (index, element) in group.iter_mut().enumerate() {
            *element = table[(bits >> (16 * index)) as usize % TABLE_LEN];
        }
    };
    let (groups, remainder) = chunk.as_chunks_mut().0.as_chunks_mut::<4>();
    groups.iter_mut().for_each(|group| fill_group(group));
    fill_group(remainder);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_mean_and_deviation(array: &Literal) -> (f64, f64) {
        let values = (0..array.element_count()).map(|index| array.get_f64(index));
        let values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (mean, (squares / values.len() as f64).sqrt())
    }

    #[test]
    fn large_and_small_arrays_of_every_type_have_the_same_distribution() {
        for &ty in ElementType::ALL.iter() {
            let generate = |len: usize| {
                let mut observer = |_| ControlFlow::Continue(());
                let shape = ArrayShape::new(ty, &[len]);
                SeededGenerator::for_module(None, &mut observer)
                    .generate_data(&shape)
                    .unwrap()
            };
            let large = generate(4 * MAX_CONVERTED_VALUES + 3);
            assert!(large == generate(large.element_count()), "{ty}");
            let (mean, deviation) = compute_mean_and_deviation(&large);
            let expected = compute_mean_and_deviation(&generate(MAX_CONVERTED_VALUES / 2));
            assert!((mean - expected.0).abs() <= 0.1 * expected.1, "{ty}");
            assert!((deviation - expected.1).abs() <= 0.1 * expected.1, "{ty}");
        }
    }

    #[test]
    fn the_observer_sees_progress_and_cancels_inside_an_array() {
        let mut reported = Vec::new();
        let mut observer = |byte_count| {
            reported.push(byte_count);
            match reported.len() {
                ..3 => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        };
        let shape = ArrayShape::new(ElementType::BF16, &[4096, 4096]);
        let result = SeededGenerator::for_module(None, &mut observer).generate_weights(&shape);
        assert!(result.is_err());
        assert_eq!(reported, [1, 2, 3].map(|count| count * CHUNK_BYTES as u64));
    }
}
