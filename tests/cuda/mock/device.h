// CUDA C's keywords and built-in functions, for a host compiler. It includes no system header, so a
// kernel that uses anything else fails to compile, as it might under NVRTC.
#pragma once
#include "thread.h"

extern "C" {
MockThread* mock_thread;
}

#define __global__
#define __device__
// Blocks run one at a time.
#define __shared__ static
#define __launch_bounds__(threads)
#define threadIdx (mock_thread->thread)
#define blockIdx (mock_thread->block)
#define blockDim (mock_thread->block_size)
#define gridDim (mock_thread->grid_size)
#define __syncthreads() mock_thread->sync_block()
#define __syncwarp() mock_thread->sync_warp()

extern "C" {
float sqrtf(float), floorf(float), ceilf(float), truncf(float), rintf(float), fmaf(float, float, float);
double sqrt(double), floor(double), ceil(double), trunc(double), rint(double), fma(double, double, double);
}

#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __umulhi(a, b) ((unsigned)((unsigned long long)(a) * (b) >> 32))

// A GPU saturates.
template <typename Integer> Integer mock_truncate(double x) {
  const Integer minimum = Integer(1ull << (8 * sizeof(Integer) - 1));
  return x != x ? 0 : x <= double(minimum) ? minimum : x >= -double(minimum) ? ~minimum : Integer(x);
}
#define __float2int_rz mock_truncate<int>
#define __double2int_rz mock_truncate<int>
#define __float2ll_rz mock_truncate<long long>
#define __double2ll_rz mock_truncate<long long>

template <typename T> T __shfl_sync(unsigned mask, T value, unsigned lane) {
  if (mask != 0xffffffff) __builtin_trap();
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = mock_thread->shuffle(bits, lane % 32);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned step) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane + step < 32 ? lane + step : lane);
}

template <auto Function> struct MockEntry;

template <typename... Parameters, void (*Function)(Parameters...)> struct MockEntry<Function> {
  static constexpr unsigned sizes[] = {sizeof(Parameters)..., 0};
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's parameters are limited to 4 KiB");

  // A braced list is evaluated from left to right, and a call's arguments are not.
  struct Call {
    Call(Parameters... values) { Function(values...); }
  };
  static void run([[maybe_unused]] void** next) { Call{*static_cast<Parameters*>(*next++)...}; }
};
