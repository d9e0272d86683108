// The driver's GPUs, contexts and errors.
#include <algorithm>
#include <fstream>

#include "state.h"

// Never destroyed, since other threads may still call while the process exits.
State& state = *new State;
thread_local CUcontext current;

namespace {

__attribute__((destructor)) void write_counts() {
  const char* path = std::getenv("MOCK_COUNTS");
  if (!path) return;
  std::lock_guard lock(state.mutex);
  std::ofstream file(path);
  for (auto& [name, count] : state.counts) file << name << ' ' << count << '\n';
}

struct Error {
  CUresult code;
  const char *name, *text;
};
#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}
constexpr Error kErrors[] = {
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
};

CUresult describe_error(CUresult code, const char* Error::* part, const char** text) {
  auto found = std::ranges::find(kErrors, code, &Error::code);
  *text = found == std::end(kErrors) ? nullptr : found->*part;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

#define ENTER_FOR(gpu) \
  ENTER_WITHOUT_CONTEXT; \
  REQUIRE(state.initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called"); \
  REQUIRE(size_t(gpu) < state.gpus.size(), CUDA_ERROR_INVALID_DEVICE, "no such GPU")

CUresult cuGetErrorName(CUresult code, const char** text) { return describe_error(code, &Error::name, text); }

CUresult cuGetErrorString(CUresult code, const char** text) { return describe_error(code, &Error::text, text); }

// The real NVRTC asks for the driver's private cache, and works without it.
CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuDriverGetVersion(int* version) {
  ENTER_WITHOUT_CONTEXT;
  *version = get_setting("MOCK_DRIVER", 13000);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  ENTER_WITHOUT_CONTEXT;
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  state.initialized = !state.gpus.empty();
  return state.initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int* count) {
  ENTER_FOR(0);
  *count = state.gpus.size();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* gpu, int ordinal) {
  ENTER_FOR(ordinal);
  *gpu = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice gpu) {
  ENTER_FOR(gpu);
  std::snprintf(name, length, "Mock GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  ENTER_FOR(gpu);
  const bool major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  REQUIRE(major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not modelled");
  *value = major ? 9 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice gpu) {
  ENTER_FOR(gpu);
  *bytes = state.gpu_memory_bytes;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  ENTER_FOR(gpu);
  *context = &state.gpus[gpu];
  if ((*context)->ref_count++ == 0) ++state.counts["gpus_used"];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  ENTER_FOR(gpu);
  REQUIRE(state.gpus[gpu].ref_count > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
  --state.gpus[gpu].ref_count;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER_FOR(0);
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  ENTER_FOR(0);
  *context = current;
  return CUDA_SUCCESS;
}
