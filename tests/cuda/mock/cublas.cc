// A mock of cuBLAS that queues a plain triple loop on the mock driver.
#include <cuda.h>
#include <library_types.h>

#include <algorithm>
#include <complex>
#include <functional>
#include <memory>

#include "settings.h"

// cuBLAS's header comes only in a package of 400 MB, so its few constants are repeated here.
enum Status { kSuccess = 0, kNotInitialized = 1, kInvalidValue = 7, kExecutionFailed = 13, kNotSupported = 15 };
enum Operation { kPlain = 0, kTransposed = 1 };
enum Precision { kCompute32F = 68, kCompute64F = 70 };

struct Handle {
  CUcontext context;
  CUstream stream;
};

#define ENTER \
  if (int code = get_injected_failure(__func__)) return Status(code)

namespace {

// A batch of column-major matrices, with its sizes after `operation`.
struct Matrices {
  const void* start;
  Operation operation;
  long rows, columns, leading, stride;

  long offset(long batch_index, long row, long column) const {
    return batch_index * stride + (operation == kPlain ? row + column * leading : column + row * leading);
  }

  Status check(long batch_size, size_t element) const {
    REQUIRE(operation == kPlain || operation == kTransposed, kNotSupported, "conjugation is not modelled");
    REQUIRE(leading >= std::max(1l, operation == kPlain ? rows : columns), kInvalidValue, "a leading dimension is too small");
    CUdeviceptr address = CUdeviceptr(start), first = 0;
    size_t bytes = 0;
    if (cuMemGetAddressRange(&first, &bytes, address) > CUDA_ERROR_NOT_FOUND) return kExecutionFailed;
    const size_t span = (offset(batch_size - 1, rows - 1, columns - 1) + 1) * element;
    REQUIRE(address % element == 0 && address + span <= first + bytes, kInvalidValue, "a matrix is misaligned or outside live memory");
    return kSuccess;
  }
};

template <typename T> Status multiply(Handle* handle, const void* alpha, const void* beta, Matrices a, Matrices b, Matrices c, long batch_size) {
  for (const Matrices& matrices : {a, b, c})
    if (Status status = matrices.check(batch_size, sizeof(T))) return status;
  using Task = std::function<void()>;
  auto task = new Task([=, alpha = *static_cast<const T*>(alpha), beta = *static_cast<const T*>(beta)] {
    auto at = [](const Matrices& m, long batch_index, long row, long column) -> T& { return ((T*)m.start)[m.offset(batch_index, row, column)]; };
    for (long batch_index = 0; batch_index < batch_size; ++batch_index)
      for (long j = 0; j < c.columns; ++j)
        for (long i = 0; i < c.rows; ++i) {
          T sum = 0, &out = at(c, batch_index, i, j);
          for (long k = 0; k < a.columns; ++k) sum += at(a, batch_index, i, k) * at(b, batch_index, k, j);
          out = beta == T(0) ? alpha * sum : alpha * sum + beta * out;
        }
  });
  auto run = [](void* task) { (*std::unique_ptr<Task>(static_cast<Task*>(task)))(); };
  return cuLaunchHostFunc(handle->stream, run, task) ? kExecutionFailed : kSuccess;
}

}  // namespace

extern "C" {

Status cublasGetProperty(libraryPropertyType property, int* value) {
  *value = property == MAJOR_VERSION ? get_setting("MOCK_CUBLAS", 13) : 99;
  return kSuccess;
}

Status cublasCreate_v2(Handle** handle) {
  ENTER;
  CUcontext context = nullptr;
  REQUIRE(!cuCtxGetCurrent(&context) && context, kNotInitialized, "no context is current");
  *handle = new Handle{context, nullptr};
  return kSuccess;
}

Status cublasDestroy_v2(Handle* handle) {
  delete handle;
  return kSuccess;
}

Status cublasSetStream_v2(Handle* handle, CUstream stream) {
  ENTER;
  handle->stream = stream;
  return kSuccess;
}

Status cublasGemmStridedBatchedEx(Handle* handle, Operation op_a, Operation op_b, int m, int n, int k, const void* alpha,
                                  const void* a, cudaDataType a_type, int lda, long long a_stride, const void* b,
                                  cudaDataType b_type, int ldb, long long b_stride, const void* beta, void* c,
                                  cudaDataType c_type, int ldc, long long c_stride, int batch_size, Precision precision, int) {
  ENTER;
  CUcontext context = nullptr;
  REQUIRE(!cuCtxGetCurrent(&context) && context == handle->context, kNotInitialized, "the handle belongs to another context");
  REQUIRE(m > 0 && n > 0 && k > 0 && batch_size > 0, kInvalidValue, "empty products are not modelled");
  REQUIRE(a_type == c_type && b_type == c_type, kNotSupported, "mixed types are not modelled");
  const bool single = c_type == CUDA_R_32F || c_type == CUDA_C_32F;
  REQUIRE(precision == (single ? kCompute32F : kCompute64F), kNotSupported, "the precision does not fit the type");
  auto typed = c_type == CUDA_R_32F   ? multiply<float>
               : c_type == CUDA_R_64F ? multiply<double>
               : c_type == CUDA_C_32F ? multiply<std::complex<float>>
               : c_type == CUDA_C_64F ? multiply<std::complex<double>>
                                      : nullptr;
  REQUIRE(typed, kNotSupported, "this type is not modelled");
  return typed(handle, alpha, beta, {a, op_a, m, k, lda, a_stride}, {b, op_b, k, n, ldb, b_stride}, {c, kPlain, m, n, ldc, c_stride}, batch_size);
}

}  // extern "C"
