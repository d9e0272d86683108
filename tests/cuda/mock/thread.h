// Types shared by the driver and by kernels compiled for the host.
#pragma once

struct MockIndex {
  unsigned x, y, z;
};

// The thread that is running, and its synchronization primitives.
struct MockThread {
  MockIndex thread, block, block_size, grid_size;
  void (*sync_block)();
  void (*sync_warp)();
  // Publishes `value` to the warp and returns the value that `lane` published.
  unsigned long long (*shuffle)(unsigned long long value, unsigned lane);
};

// Exported as NAME_mock for each kernel.
struct MockKernel {
  void (*run)(void** parameters);
  // Ends with 0.
  const unsigned* parameter_sizes;
  unsigned max_threads;
};

// The header of a mock cubin, which is followed by a shared library.
struct MockImage {
  char magic[8];
  int architecture;
  unsigned long long bytes;
};
#define MOCK_MAGIC "MOCK"
