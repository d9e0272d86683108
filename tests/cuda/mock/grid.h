// Runs a kernel's threads on the calling one.
#pragma once
#include <random>

#include "thread.h"

extern MockThread running_thread;

// Blocks, and threads between barriers, go in an order drawn from `random`. Returns false if some
// threads wait at a barrier that the others never reach.
bool run_grid(const MockKernel& kernel, void** parameters, MockIndex grid, MockIndex block, std::mt19937& random);
