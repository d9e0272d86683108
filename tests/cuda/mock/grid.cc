// A thread runs on a fiber until it ends or waits. A fiber whose thread has ended takes the next
// one, so a kernel with no barrier needs a single fiber. Fibers are switched by longjmp, since
// swapcontext makes a system call each time.
#include "grid.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <numeric>
#include <utility>
#include <vector>

namespace {

constexpr size_t kStackBytes = 1 << 20;
constexpr unsigned kWarp = 32;

struct Fiber {
  jmp_buf continuation;
  bool started = false;
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  unsigned thread = 0;
};

struct Block {
  const MockKernel& kernel;
  void** parameters;
  std::mt19937& random;
  unsigned threads;
  std::vector<unsigned> unstarted = {};
  unsigned ended = 0;
  std::vector<Fiber*> ready = {}, at_block_barrier = {}, at_warp_barrier[32] = {};
  unsigned long long shuffle_values[1024] = {};
  Fiber* current = nullptr;
  jmp_buf scheduler = {};
};

Block* block;
std::vector<Fiber*>& idle_fibers = *new std::vector<Fiber*>;

MockIndex unflatten(unsigned long long index, MockIndex size) {
  return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

void set_current_thread(unsigned thread) {
  block->current->thread = thread;
  running_thread.thread = unflatten(thread, running_thread.block_size);
}

void yield_fiber() {
  if (!_setjmp(block->current->continuation)) _longjmp(block->scheduler, 1);
}

void run_threads() {
  for (;;) {
    while (!block->unstarted.empty()) {
      set_current_thread(block->unstarted.back());
      block->unstarted.pop_back();
      block->kernel.run(block->parameters);
      ++block->ended;
    }
    idle_fibers.push_back(block->current);
    yield_fiber();
  }
}

// Returns when the fiber yields.
void resume_current() {
  if (_setjmp(block->scheduler)) return;
  if (std::exchange(block->current->started, true)) _longjmp(block->current->continuation, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = block->current->stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, run_threads, 0);
  setcontext(&context);
}

void wait_at(std::vector<Fiber*>& barrier, unsigned expected) {
  barrier.push_back(block->current);
  if (barrier.size() == expected) {
    std::shuffle(barrier.begin(), barrier.end(), block->random);
    block->ready.insert(block->ready.end(), barrier.begin(), barrier.end());
    barrier.clear();
  }
  yield_fiber();
}

void sync_block() { wait_at(block->at_block_barrier, block->threads); }

void sync_warp() { wait_at(block->at_warp_barrier[block->current->thread / kWarp], kWarp); }

unsigned long long shuffle(unsigned long long value, unsigned lane) {
  const unsigned thread = block->current->thread;
  block->shuffle_values[thread] = value;
  sync_warp();
  value = block->shuffle_values[thread / kWarp * kWarp + lane];
  sync_warp();
  return value;
}

Fiber* acquire_fiber() {
  if (idle_fibers.empty()) idle_fibers.push_back(new Fiber);
  Fiber* fiber = idle_fibers.back();
  idle_fibers.pop_back();
  return fiber;
}

bool run_block() {
  block->unstarted.resize(block->threads);
  std::iota(block->unstarted.begin(), block->unstarted.end(), 0);
  std::shuffle(block->unstarted.begin(), block->unstarted.end(), block->random);
  block->ended = 0;
  while (!block->ready.empty() || !block->unstarted.empty()) {
    if (block->ready.empty()) {
      block->current = acquire_fiber();
    } else {
      block->current = block->ready.back();
      block->ready.pop_back();
      set_current_thread(block->current->thread);
    }
    resume_current();
  }
  return block->ended == block->threads;
}

}  // namespace

MockThread running_thread = {{}, {}, {}, {}, sync_block, sync_warp, shuffle};

bool run_grid(const MockKernel& kernel, void** parameters, MockIndex grid, MockIndex size, std::mt19937& random) {
  Block state{kernel, parameters, random, size.x * size.y * size.z};
  block = &state;
  running_thread.grid_size = grid;
  running_thread.block_size = size;
  const unsigned long long blocks = 1ull * grid.x * grid.y * grid.z, first = random() % blocks;
  const bool backwards = random() % 2;
  bool ended = true;
  for (unsigned long long i = 0; i < blocks && ended; ++i) {
    running_thread.block = unflatten((first + (backwards ? blocks - i : i)) % blocks, grid);
    ended = run_block();
  }
  block = nullptr;
  return ended;
}
