// The driver's modules and launches.
#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "grid.h"
#include "state.h"

namespace {

constexpr Elf64_Half kCudaMachine = 190;

// The file stays open, because the loader takes a second library of the same name for the first.
void* open_library(const MockImage* image) {
  const int file = memfd_create("kernels", MFD_CLOEXEC);
  if (write(file, image + 1, image->bytes) != ssize_t(image->bytes)) return nullptr;
  return dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
}

// A parameter that points into any allocation must point into one that the kernel may use.
CUresult check_addresses(CUcontext context, const std::vector<std::string>& parameters) {
  for (const std::string& parameter : parameters) {
    CUdeviceptr address = 0;
    if (parameter.size() == sizeof address) std::memcpy(&address, parameter.data(), sizeof address);
    auto found = state.find_allocation(address);
    REQUIRE(!found || (!found->second.freed && found->second.context == context), CUDA_ERROR_ILLEGAL_ADDRESS,
            "a kernel uses freed memory, or another GPU's");
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  ENTER;
  if (!std::memcmp(data, ELFMAG, SELFMAG) && static_cast<const Elf64_Ehdr*>(data)->e_machine == kCudaMachine)
    return create_handle(module, {current, nullptr});
  auto image = static_cast<const MockImage*>(data);
  REQUIRE(!std::strcmp(image->magic, MOCK_MAGIC), CUDA_ERROR_INVALID_IMAGE, "the image is not a cubin");
  REQUIRE(image->architecture == 90, CUDA_ERROR_NO_BINARY_FOR_GPU, "the cubin is for another architecture");
  void* library = open_library(image);
  REQUIRE(library, CUDA_ERROR_INVALID_IMAGE, "the cubin is corrupt");
  *static_cast<MockThread**>(dlsym(library, "mock_thread")) = &running_thread;
  return create_handle(module, {current, library});
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  REQUIRE_IN_CONTEXT(module);
  state.handles.erase(module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ENTER;
  REQUIRE_IN_CONTEXT(module);
  if (!module->library) return create_handle(function, {module, nullptr});
  auto kernel = static_cast<const MockKernel*>(dlsym(module->library, (name + std::string("_mock")).c_str()));
  return kernel ? create_handle(function, {module, kernel}) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  ENTER;
  REQUIRE_IN_CONTEXT(stream);
  REQUIRE_LIVE(function);
  REQUIRE_IN_CONTEXT(function->module);
  if (!function->kernel) return CUDA_ERROR_NOT_SUPPORTED;
  const unsigned long long threads = 1ull * block_x * block_y * block_z;
  REQUIRE(grid_x - 1 < 0x7fffffff && grid_y - 1 < 65535 && grid_z - 1 < 65535, CUDA_ERROR_INVALID_VALUE,
          "the grid is empty or too large");
  REQUIRE(threads - 1 < 1024 && block_z <= 64, CUDA_ERROR_INVALID_VALUE, "the block is empty or too large");
  REQUIRE(threads <= function->kernel->max_threads, CUDA_ERROR_INVALID_VALUE, "the block is over its launch bounds");
  REQUIRE(!shared_bytes && !extra, CUDA_ERROR_NOT_SUPPORTED, "dynamic shared memory and `extra` are not modelled");
  std::vector<std::string> values;
  for (const unsigned* size = function->kernel->parameter_sizes; *size; ++size)
    values.emplace_back(static_cast<const char*>(*parameters++), *size);
  auto run = [=]() mutable {
    REQUIRE(state.handles.count(function->module), CUDA_ERROR_LAUNCH_FAILED, "a module was unloaded before its kernel ran");
    if (int code = get_injected_failure("kernel")) return CUresult(code);
    if (CUresult fault = check_addresses(stream->context, values)) return fault;
    std::vector<void*> starts;
    for (std::string& value : values) starts.push_back(value.data());
    const bool ended = run_grid(*function->kernel, starts.data(), {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, state.random);
    REQUIRE(ended, CUDA_ERROR_LAUNCH_FAILED, "not every thread reached a barrier");
    return CUDA_SUCCESS;
  };
  state.enqueue(stream, {std::move(run), {}, Work::kKernel});
  return CUDA_SUCCESS;
}
