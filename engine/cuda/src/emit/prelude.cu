typedef unsigned char u8;
typedef signed char s8;
typedef unsigned short u16;
typedef short s16;
typedef unsigned int u32;
typedef int s32;
typedef unsigned long long u64;
typedef long long s64;
typedef float f32;
typedef double f64;

// Waits for the LANES threads that share a point: one warp, or the whole block.
template <int LANES> __device__ inline void meet() {
  if (LANES == 32) __syncwarp(); else __syncthreads();
}

// Merges the values of a warp. Every lane gets lane 0's result, since a merge need not commute.
template <typename T, typename Merge> __device__ inline T merge_warp(T value, Merge merge) {
  for (int step = 16; step > 0; step /= 2)
    value = merge(value, (T)__shfl_down_sync(0xffffffffu, value, step));
  return (T)__shfl_sync(0xffffffffu, value, 0);
}

// Merges the values of the LANES threads that share a point, and gives each the result.
template <int LANES, typename T, typename Merge> __device__ inline T merge_lanes(T value, Merge merge) {
  value = merge_warp(value, merge);
  if (LANES > 32) {
    __shared__ T of_warp[32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < LANES / 32; ++warp) value = merge(value, of_warp[warp]);
    __syncthreads();
  }
  return value;
}
