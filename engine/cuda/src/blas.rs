//! Matrix products through cuBLAS.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::sys;
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cublasStatus_t, cudaDataType,
};
use thunkscope_backend::{DeviceError, DeviceResult};
use thunkscope_library::{Dot, ScalarType};

use crate::driver::{Context, DeviceAddress, Handle, Stream};

/// A matrix's memory layout, in the terms of column-major BLAS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct MatrixLayout {
    is_row_major: bool,
    leading_dimension: i32,
}

impl MatrixLayout {
    /// `rows` and `columns` are each (size, stride).
    fn new(rows: (usize, usize), columns: (usize, usize)) -> Option<Self> {
        let leading = |(size, stride): (usize, usize), (outer, leading): (usize, usize)| {
            let leading = if outer == 1 { size } else { leading };
            i32::try_from(leading)
                .ok()
                .filter(|_| (size == 1 || stride == 1) && leading >= size)
        };
        let column_major = leading(rows, columns).map(|leading| Self {
            is_row_major: false,
            leading_dimension: leading,
        });
        column_major.or_else(|| {
            Some(Self {
                is_row_major: true,
                leading_dimension: leading(columns, rows)?,
            })
        })
    }
}

/// A [`Dot`] as cuBLAS calls, each batched over its innermost batch axis.
pub struct BatchedGemm {
    dot: Dot,
    layouts: [MatrixLayout; 3],
    /// Rows, columns, depth and the batch count of one call.
    sizes: [i32; 4],
    batch_strides: [i64; 3],
    call_count: usize,
}

impl BatchedGemm {
    /// `None` if a size is 0 or too large for cuBLAS.
    pub fn new(dot: &Dot) -> Option<Self> {
        let Dot {
            rows,
            columns,
            depth,
            ..
        } = *dot;
        let inner = dot.batch.last();
        let batch_count = inner.map_or(1, |axis| axis.size);
        let size = |size: usize| i32::try_from(size).ok().filter(|&size| size > 0);
        Some(Self {
            sizes: [
                size(rows.size)?,
                size(columns.size)?,
                size(depth.size)?,
                size(batch_count)?,
            ],
            layouts: [
                MatrixLayout::new((rows.size, rows.lhs), (depth.size, depth.lhs))?,
                MatrixLayout::new((depth.size, depth.rhs), (columns.size, columns.rhs))?,
                MatrixLayout::new((rows.size, rows.out), (columns.size, columns.out))?,
            ],
            batch_strides: inner.map_or([0; 3], |axis| {
                [axis.lhs, axis.rhs, axis.out].map(|step| step as i64)
            }),
            call_count: dot.batch.iter().map(|axis| axis.size).product::<usize>() / batch_count,
            dot: dot.clone(),
        })
    }
}

fn check_status(function: &str, status: cublasStatus_t) -> DeviceResult {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Err(DeviceError::Other(format!(
            "cuBLAS: out of memory in {function}; `nvidia-smi` shows what else uses the GPU"
        ))),
        _ => Err(DeviceError::Other(format!(
            "cuBLAS: {status:?} in {function}"
        ))),
    }
}

pub struct Blas {
    context: Arc<Context>,
    handle: Handle<sys::cublasHandle_t>,
}

impl Blas {
    /// The cuBLAS library must already be loaded.
    pub fn new(context: &Arc<Context>) -> DeviceResult<Self> {
        let mut handle = null_mut();
        // SAFETY: cuBLAS writes one handle.
        check_status("cublasCreate", unsafe { sys::cublasCreate_v2(&mut handle) })?;
        Ok(Self {
            context: Arc::clone(context),
            handle: Handle(handle),
        })
    }

    /// `buffers` are the operands and the result. `f32` is computed in full precision, not as TF32.
    pub fn multiply(
        &mut self,
        stream: &Stream,
        gemm: &BatchedGemm,
        buffers: [DeviceAddress; 3],
    ) -> DeviceResult {
        let &BatchedGemm {
            ref dot,
            layouts,
            sizes: [rows, columns, depth, batch_count],
            batch_strides,
            call_count,
        } = gemm;
        // cuBLAS writes column-major results, and the transpose of a product swaps its operands.
        let is_swapped = layouts[2].is_row_major;
        let ([a, b], [m, n]) = if is_swapped {
            ([1, 0], [columns, rows])
        } else {
            ([0, 1], [rows, columns])
        };
        let operation = |operand: usize| match layouts[operand].is_row_major == is_swapped {
            true => cublasOperation_t::CUBLAS_OP_N,
            false => cublasOperation_t::CUBLAS_OP_T,
        };
        // Complex constants, of which a real type reads the first half.
        #[repr(C, align(16))]
        struct Constants([f64; 2], [f64; 2], [f32; 2]);
        static CONSTANTS: Constants = Constants([0.0; 2], [1.0, 0.0], [1.0, 0.0]);
        let single = (
            cublasComputeType_t::CUBLAS_COMPUTE_32F,
            CONSTANTS.2.as_ptr().cast(),
        );
        let double = (
            cublasComputeType_t::CUBLAS_COMPUTE_64F,
            CONSTANTS.1.as_ptr().cast(),
        );
        let (ty, (precision, one)) = match dot.scalar_type {
            ScalarType::F32 => (cudaDataType::CUDA_R_32F, single),
            ScalarType::F64 => (cudaDataType::CUDA_R_64F, double),
            ScalarType::C64 => (cudaDataType::CUDA_C_32F, single),
            ScalarType::C128 => (cudaDataType::CUDA_C_64F, double),
        };
        // SAFETY: both handles are alive.
        check_status("cublasSetStream", unsafe {
            sys::cublasSetStream_v2(self.handle.0, stream.handle.0.cast())
        })?;
        for call in 0..call_count {
            let offsets = dot.compute_batch_offsets(call * batch_count as usize);
            let start = |array: usize| {
                (buffers[array]
                    + (offsets[array] * dot.scalar_type.to_element_type().bytes()) as DeviceAddress)
                    as *mut c_void
            };
            // SAFETY: the only host memory that it reads is the two constants.
            let status = unsafe {
                sys::cublasGemmStridedBatchedEx(
                    self.handle.0,
                    operation(a),
                    operation(b),
                    m,
                    n,
                    depth,
                    one,
                    start(a),
                    ty,
                    layouts[a].leading_dimension,
                    batch_strides[a],
                    start(b),
                    ty,
                    layouts[b].leading_dimension,
                    batch_strides[b],
                    CONSTANTS.0.as_ptr().cast(),
                    start(2),
                    ty,
                    layouts[2].leading_dimension,
                    batch_strides[2],
                    batch_count,
                    precision,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
                )
            };
            check_status("cublasGemmStridedBatchedEx", status)?;
        }
        Ok(())
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: this value is the handle's only owner.
        self.context
            .release(|| unsafe { sys::cublasDestroy_v2(self.handle.0) });
    }
}
