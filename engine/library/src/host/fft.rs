//! Fourier transforms of any rank, one dimension at a time.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use thunkscope_linalg::{Complex, ComplexTransform, FftScalar, RealTransform, Workers};

use super::scalar::Scalar;
use super::scratch::Scratch;
use super::{CallRunner, SharedBuffers, run_parallel};
use crate::Fft;

/// How many neighbouring columns are gathered into rows at once: a cache line or two.
const COLUMN_BLOCK: usize = 8;

enum RowTransform<R> {
    Complex(Box<dyn ComplexTransform<R>>),
    Real(Box<dyn RealTransform<R>>),
    Empty,
}

/// A transform along `length` of a spectrum seen as `[_, length, inner]`.
struct ColumnTransform<R> {
    transform: Box<dyn ComplexTransform<R>>,
    length: usize,
    inner: usize,
}

pub struct FftRunner<R> {
    is_inverse: bool,
    row_count: usize,
    length: usize,
    /// The length of a row of the spectrum.
    spectrum_width: usize,
    row_transform: RowTransform<R>,
    column_transforms: Vec<ColumnTransform<R>>,
    scale: R,
    pass_ns: u64,
}

impl<R: Scalar + FftScalar> FftRunner<R> {
    pub fn new(fft: &Fft, work_ns: u64) -> Self {
        let (&length, leading) = fft.lengths.split_last().expect("a plan has a dimension");
        let row_count = fft.batch * leading.iter().product::<usize>();
        let width = if fft.is_real && length > 0 {
            length / 2 + 1
        } else {
            length
        };
        let mut column_transforms = Vec::new();
        let row_transform = if row_count * length == 0 {
            RowTransform::Empty
        } else {
            let mut inner = width;
            for &length in leading.iter().rev() {
                column_transforms.push(ColumnTransform {
                    transform: R::plan_complex_transform(length, fft.is_inverse),
                    length,
                    inner,
                });
                inner *= length;
            }
            if fft.is_real {
                RowTransform::Real(R::plan_real_transform(length, fft.is_inverse))
            } else {
                RowTransform::Complex(R::plan_complex_transform(length, fft.is_inverse))
            }
        };
        Self {
            is_inverse: fft.is_inverse,
            row_count,
            length,
            spectrum_width: width,
            row_transform,
            column_transforms,
            scale: R::from_real(1.0 / fft.lengths.iter().product::<usize>() as f64),
            pass_ns: work_ns / fft.lengths.len() as u64,
        }
    }

    /// # Safety
    /// The two buffers must each hold a spectrum, and be identical or disjoint.
    unsafe fn transform_complex_rows(
        &self,
        transform: &dyn ComplexTransform<R>,
        buffers: SharedBuffers,
        workers: &dyn Workers,
    ) {
        run_parallel(workers, self.row_count, self.pass_ns, |rows, _| {
            let mut scratch = Scratch::new(transform.scratch_len());
            for first in rows.map(|row| row * self.length) {
                // SAFETY: this task has exclusive access to this row of both buffers.
                let row = unsafe {
                    let target = buffers.get_pointer::<Complex<R>>(1, first);
                    target.copy_from(buffers.get_pointer(0, first), self.length);
                    from_raw_parts_mut(target, self.length)
                };
                transform.apply(row, &mut scratch);
                if self.is_inverse {
                    row.iter_mut()
                        .for_each(|z| *z = Complex::new(z.re * self.scale, z.im * self.scale));
                }
            }
        });
    }

    /// # Safety
    /// The buffers must be disjoint and hold the source and the target of the transform.
    unsafe fn transform_real_rows(
        &self,
        transform: &dyn RealTransform<R>,
        buffers: SharedBuffers,
        workers: &dyn Workers,
    ) {
        let (length, width) = (self.length, self.spectrum_width);
        run_parallel(workers, self.row_count, self.pass_ns, |rows, _| {
            let mut scratch = Scratch::new(transform.scratch_len());
            for row in rows {
                // SAFETY: this task has exclusive access to this row of both buffers.
                unsafe {
                    if self.is_inverse {
                        let mut spectrum = Scratch::from_slice(from_raw_parts(
                            buffers.get_pointer(0, row * width),
                            width,
                        ));
                        let signal =
                            from_raw_parts_mut(buffers.get_pointer(1, row * length), length);
                        transform.apply(signal, &mut spectrum, &mut scratch);
                        signal.iter_mut().for_each(|x| *x *= self.scale);
                    } else {
                        let mut signal = Scratch::from_slice(from_raw_parts(
                            buffers.get_pointer(0, row * length),
                            length,
                        ));
                        let spectrum =
                            from_raw_parts_mut(buffers.get_pointer(1, row * width), width);
                        transform.apply(&mut signal, spectrum, &mut scratch);
                    }
                }
            }
        });
    }

    /// # Safety
    /// `source` and `target` must each hold a spectrum, and be identical or disjoint.
    unsafe fn transform_columns(
        &self,
        mut source: *mut u8,
        target: *mut u8,
        workers: &dyn Workers,
    ) {
        for &ColumnTransform {
            ref transform,
            length,
            inner,
        } in &self.column_transforms
        {
            let buffers = [source, target];
            let buffers = SharedBuffers(&buffers);
            let block_count = inner.div_ceil(COLUMN_BLOCK);
            let outer = self.row_count * self.spectrum_width / (length * inner);
            run_parallel(workers, outer * block_count, self.pass_ns, |tasks, _| {
                let mut scratch = Scratch::new(transform.scratch_len());
                let mut gathered = Scratch::<Complex<R>>::new(length * COLUMN_BLOCK.min(inner));
                for task in tasks {
                    let column = task % block_count * COLUMN_BLOCK;
                    let count = COLUMN_BLOCK.min(inner - column);
                    let first = task / block_count * length * inner + column;
                    for i in 0..length {
                        // SAFETY: this task has exclusive access to these columns.
                        let run = unsafe {
                            from_raw_parts(buffers.get_pointer(0, first + i * inner), count)
                        };
                        run.iter()
                            .enumerate()
                            .for_each(|(j, &z)| gathered[j * length + i] = z);
                    }
                    transform.apply(&mut gathered[..count * length], &mut scratch);
                    for i in 0..length {
                        // SAFETY: as above.
                        let run = unsafe {
                            from_raw_parts_mut(buffers.get_pointer(1, first + i * inner), count)
                        };
                        run.iter_mut()
                            .enumerate()
                            .for_each(|(j, z)| *z = gathered[j * length + i]);
                    }
                }
            });
            source = target;
        }
    }
}

impl<R: Scalar + FftScalar> CallRunner for FftRunner<R> {
    unsafe fn run(&self, buffers: &[*mut u8], workers: &dyn Workers) {
        let (source, target) = (buffers[0], buffers[1]);
        // SAFETY: the plan's buffers are the source and the target, and the scratch holds a
        // spectrum.
        unsafe {
            match &self.row_transform {
                RowTransform::Empty => {}
                RowTransform::Complex(transform) => {
                    self.transform_complex_rows(&**transform, SharedBuffers(buffers), workers);
                    self.transform_columns(target, target, workers);
                }
                RowTransform::Real(transform)
                    if self.is_inverse && !self.column_transforms.is_empty() =>
                {
                    let mut spectrum =
                        Scratch::<Complex<R>>::new(self.row_count * self.spectrum_width);
                    let spectrum = spectrum.as_mut_ptr().cast();
                    self.transform_columns(source, spectrum, workers);
                    self.transform_real_rows(
                        &**transform,
                        SharedBuffers(&[spectrum, target]),
                        workers,
                    );
                }
                RowTransform::Real(transform) => {
                    self.transform_real_rows(&**transform, SharedBuffers(buffers), workers);
                    self.transform_columns(target, target, workers);
                }
            }
        }
    }
}
