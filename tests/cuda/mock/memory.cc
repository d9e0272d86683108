// The driver's memory and copies. A GPU's addresses are the host's, with a guard page on each side.
#include <sys/mman.h>

#include "state.h"

namespace {

constexpr size_t kPage = 4096, kAlignment = 256;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

CUresult allocate(CUdeviceptr* address, size_t bytes, bool pinned) {
  REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
  if (!pinned && bytes > state.gpu_memory_bytes - current->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t mapped_bytes = round_up(bytes, kPage);
  char* pages = static_cast<char*>(mmap(nullptr, mapped_bytes + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (pages == MAP_FAILED || mprotect(pages + kPage, mapped_bytes, PROT_READ | PROT_WRITE)) return CUDA_ERROR_OUT_OF_MEMORY;
  // New memory is not zeroed.
  std::memset(pages + kPage, 0xd7, mapped_bytes);
  *address = CUdeviceptr(pages + kPage + mapped_bytes - round_up(bytes, kAlignment));
  state.allocations[*address] = {bytes, current, pinned};
  if (!pinned) current->used_bytes += bytes;
  return CUDA_SUCCESS;
}

// The documentation does not promise that freeing waits for queued work, so this does not.
CUresult release(CUdeviceptr address, bool pinned) {
  auto found = state.allocations.find(address);
  REQUIRE(found != state.allocations.end() && state.is_valid_range(current, address, 1, pinned), CUDA_ERROR_INVALID_VALUE,
          "this is not the start of live memory");
  Allocation& allocation = found->second;
  allocation.freed = true;
  if (!pinned) current->used_bytes -= allocation.bytes;
  mmap(reinterpret_cast<void*>(address / kPage * kPage), round_up(allocation.bytes, kPage), PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  return CUDA_SUCCESS;
}

// The source is read only when the copy runs, so reusing it early gives wrong bytes.
CUresult enqueue_copy(CUdeviceptr to, bool to_host, CUdeviceptr from, bool from_host, size_t bytes, CUstream stream) {
  REQUIRE_IN_CONTEXT(stream);
  auto is_valid = [=, context = current] {
    return state.is_valid_range(context, to, bytes, to_host) && state.is_valid_range(context, from, bytes, from_host);
  };
  REQUIRE(is_valid(), CUDA_ERROR_INVALID_VALUE, "a range is outside live memory, or the host's is not pinned");
  REQUIRE(to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE, "the ranges overlap");
  auto run = [=] {
    if (!is_valid()) return report_misuse(CUDA_ERROR_ILLEGAL_ADDRESS, "copy", "memory was freed before its copy ran");
    std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
    return CUDA_SUCCESS;
  };
  state.enqueue(stream, {run, {}, to_host || from_host ? Work::kHostCopy : Work::kOther});
  return CUDA_SUCCESS;
}

// The blocking calls use the default stream, which other streams do not wait for. Those that write
// to the GPU may return before the bytes are there.
CUstream get_default_stream() {
  static auto& streams = *new std::map<CUcontext, CUstream>;
  CUstream& stream = streams[current];
  if (!stream) state.streams.push_back(stream = new CUstream_st{current});
  return stream;
}

CUresult enqueue_write(CUdeviceptr to, std::string bytes) {
  REQUIRE(state.is_valid_range(current, to, bytes.size(), false), CUDA_ERROR_INVALID_VALUE, "the range is outside live memory");
  auto run = [to, bytes = std::move(bytes)] { return bytes.copy(reinterpret_cast<char*>(to), bytes.size()), CUDA_SUCCESS; };
  state.enqueue(get_default_stream(), {std::move(run)});
  return CUDA_SUCCESS;
}

}  // namespace

std::pair<const CUdeviceptr, Allocation>* State::find_allocation(CUdeviceptr address) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  return address - found->first <= found->second.bytes ? &*found : nullptr;
}

bool State::is_valid_range(CUcontext context, CUdeviceptr start, size_t bytes, bool pinned) {
  auto found = find_allocation(start);
  if (!found) return false;
  const Allocation& allocation = found->second;
  return !allocation.freed && allocation.pinned == pinned && allocation.context == context &&
         bytes <= found->first + allocation.bytes - start;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER;
  *free = state.gpu_memory_bytes - current->used_bytes;
  *total = state.gpu_memory_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  ENTER;
  if (!state.is_valid_range(current, address, 1, false)) return CUDA_ERROR_NOT_FOUND;
  *start = state.find_allocation(address)->first;
  *bytes = state.find_allocation(address)->second.bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  ENTER;
  return allocate(address, bytes, false);
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  ENTER;
  REQUIRE(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "only plain pinned memory is modelled");
  return allocate(reinterpret_cast<CUdeviceptr*>(address), bytes, true);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER;
  return release(address, false);
}

CUresult cuMemFreeHost(void* address) {
  ENTER;
  return release(CUdeviceptr(address), true);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
  ENTER;
  return enqueue_write(to, std::string(bytes, value));
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  ENTER;
  return enqueue_write(to, std::string(static_cast<const char*>(from), bytes));
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  ENTER;
  REQUIRE(state.is_valid_range(current, from, bytes, false), CUDA_ERROR_INVALID_VALUE, "the range is outside live memory");
  state.run_until([stream = get_default_stream()] { return stream->queue.empty(); });
  std::memcpy(to, reinterpret_cast<void*>(from), bytes);
  return current->fault;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  ENTER;
  return enqueue_copy(to, false, CUdeviceptr(from), true, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  return enqueue_copy(CUdeviceptr(to), true, from, false, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER;
  return enqueue_copy(to, false, from, false, bytes, stream);
}
