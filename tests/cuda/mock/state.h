// The mock driver's GPUs, memory and streams. One lock guards all of it.
//
// Queued work runs as late as it can: when the host waits for it, or polls it. Streams are
// then interleaved in a seeded random order, so work that lacks an event wait runs too early.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "settings.h"
#include "thread.h"

struct CUctx_st {
  int ref_count = 0;
  size_t used_bytes = 0;
  // As on a GPU, a fault in queued work fails every later call.
  CUresult fault = CUDA_SUCCESS;
};

// One recording of an event.
struct EventRecord {
  bool completed = false;
  double ms = 0;
};

struct CUevent_st {
  CUcontext context;
  bool timed;
  std::shared_ptr<EventRecord> record = {};
};

struct Work {
  std::function<CUresult()> run;
  std::shared_ptr<EventRecord> after = {};
  enum { kOther, kKernel, kHostCopy } kind = kOther;
  long number = 0;
};

struct CUstream_st {
  CUcontext context;
  std::deque<Work> queue = {};
  unsigned rank = 0;
};

struct CUmod_st {
  CUcontext context;
  // Null for a real cubin, which can be loaded but not run.
  void* library;
};

struct CUfunc_st {
  CUmodule module;
  const MockKernel* kernel;
};

struct Allocation {
  size_t bytes;
  CUcontext context;
  bool pinned;
  bool freed = false;
};

struct State {
  std::recursive_mutex mutex;
  std::mt19937 random{unsigned(get_setting("MOCK_SEED", 1))};
  bool initialized = false;
  std::vector<CUctx_st> gpus{size_t(get_setting("MOCK_GPUS", 1))};
  size_t gpu_memory_bytes = get_setting("MOCK_MEMORY", 80l << 30);
  // Neither addresses nor handles are ever reused, so a stale one is always noticed.
  std::map<CUdeviceptr, Allocation> allocations;
  std::set<const void*> handles;
  std::vector<CUstream> streams;
  long queued = 0;
  // Written to the file MOCK_COUNTS at exit.
  std::map<std::string, long> counts;

  // The allocation in which, or at whose end, an address lies.
  std::pair<const CUdeviceptr, Allocation>* find_allocation(CUdeviceptr address);
  // Whether a range lies in live memory of this kind and of this context.
  bool is_valid_range(CUcontext context, CUdeviceptr start, size_t bytes, bool pinned);
  void enqueue(CUstream stream, Work work);
  // Runs one work item, if any is ready.
  bool step();
  void run_until(const std::function<bool()>& done);
};

extern State& state;
extern thread_local CUcontext current;

// The prologue of a call that needs no context.
#define ENTER_WITHOUT_CONTEXT \
  std::lock_guard lock(state.mutex); \
  ++state.counts[__func__]; \
  if (int code = get_injected_failure(__func__)) return CUresult(code)

#define ENTER \
  ENTER_WITHOUT_CONTEXT; \
  REQUIRE(current && current->ref_count, CUDA_ERROR_INVALID_CONTEXT, "no context is current"); \
  if (current->fault) return current->fault

#define REQUIRE_LIVE(handle) REQUIRE(state.handles.count(handle), CUDA_ERROR_INVALID_HANDLE, #handle " is not alive")

#define REQUIRE_IN_CONTEXT(handle) \
  REQUIRE_LIVE(handle); \
  REQUIRE(handle->context == current, CUDA_ERROR_INVALID_HANDLE, #handle " belongs to another context")

template <typename T> CUresult create_handle(T** handle, T value) {
  state.handles.insert(*handle = new T(std::move(value)));
  return CUDA_SUCCESS;
}
