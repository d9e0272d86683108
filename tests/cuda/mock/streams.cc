// The driver's streams and events.
#include <algorithm>
#include <chrono>

#include "state.h"

namespace {

// A GPU's queue is finite too, and blocks the host when it is full.
constexpr size_t kMaxQueueLength = 1024;

double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool can_run(CUstream stream) {
  return !stream->queue.empty() && (!stream->queue.front().after || stream->queue.front().after->completed);
}

bool has_kernel_before(CUstream stream, long number) {
  return std::ranges::any_of(stream->queue, [&](Work& work) { return work.kind == Work::kKernel && work.number < number; });
}

}  // namespace

void State::enqueue(CUstream stream, Work work) {
  work.number = ++queued;
  stream->queue.push_back(std::move(work));
  run_until([&] { return stream->queue.size() <= kMaxQueueLength; });
}

// The stream of highest rank runs for as long as it can, and ranks are redrawn occasionally. That lets
// one stream get far ahead of another, which a fresh draw at each step almost never does.
bool State::step() {
  if (random() % 16 == 0)
    for (CUstream stream : streams) stream->rank = random();
  CUstream chosen = nullptr;
  for (CUstream stream : streams)
    if (can_run(stream) && (!chosen || stream->rank > chosen->rank)) chosen = stream;
  if (!chosen) return false;
  Work work = std::move(chosen->queue.front());
  chosen->queue.pop_front();
  if (work.kind == Work::kHostCopy && std::ranges::any_of(streams, [&](CUstream s) { return has_kernel_before(s, work.number); }))
    ++counts["copies_ahead_of_kernels"];
  // Event records still complete after a fault, so that no wait blocks forever.
  if (work.kind == Work::kOther || !chosen->context->fault)
    if (CUresult fault = work.run()) chosen->context->fault = fault;
  return true;
}

void State::run_until(const std::function<bool()>& done) {
  while (!done() && step()) {
  }
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER;
  *least = 0;
  *greatest = -5;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  ENTER;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_NOT_SUPPORTED, "the default stream's ordering is not modelled");
  ++state.counts["streams_of_priority_" + std::to_string(priority)];
  create_handle(stream, {.context = current, .rank = unsigned(state.random())});
  state.streams.push_back(*stream);
  return CUDA_SUCCESS;
}

// Its queued work still runs.
CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  REQUIRE_LIVE(stream);
  state.handles.erase(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  REQUIRE_LIVE(stream);
  state.run_until([&] { return stream->queue.empty(); });
  return stream->context->fault;
}

CUresult cuCtxSynchronize() {
  ENTER;
  auto is_idle = [](CUstream stream) { return stream->context != current || stream->queue.empty(); };
  state.run_until([&] { return std::ranges::all_of(state.streams, is_idle); });
  return current->fault;
}

// MOCK_DROP_WAITS leaves out every wait, to show that the tests would notice.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER;
  REQUIRE_IN_CONTEXT(stream);
  REQUIRE_LIVE(event);
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  if (!get_setting("MOCK_DROP_WAITS", 0)) state.enqueue(stream, {[] { return CUDA_SUCCESS; }, event->record});
  return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  ENTER;
  REQUIRE_IN_CONTEXT(stream);
  state.enqueue(stream, {[=] { return function(data), CUDA_SUCCESS; }, {}, Work::kKernel});
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER;
  return create_handle(event, {current, !(flags & CU_EVENT_DISABLE_TIMING)});
}

CUresult cuEventDestroy(CUevent event) {
  ENTER;
  REQUIRE_LIVE(event);
  state.handles.erase(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  REQUIRE_IN_CONTEXT(stream);
  REQUIRE_IN_CONTEXT(event);
  auto record = event->record = std::make_shared<EventRecord>();
  state.enqueue(stream, {[=] { return *record = {true, now_ms()}, CUDA_SUCCESS; }});
  return CUDA_SUCCESS;
}

// A host that only polls must still see progress.
CUresult cuEventQuery(CUevent event) {
  ENTER;
  REQUIRE_LIVE(event);
  if (state.random() % 4 == 0) state.step();
  return !event->record || event->record->completed ? event->context->fault : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  REQUIRE_LIVE(event);
  state.run_until([&] { return !event->record || event->record->completed; });
  return event->context->fault;
}

CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  ENTER;
  for (CUevent event : {start, end}) {
    REQUIRE_IN_CONTEXT(event);
    REQUIRE(event->timed && event->record, CUDA_ERROR_INVALID_HANDLE, "an event is untimed or was never recorded");
    REQUIRE(event->record->completed, CUDA_ERROR_NOT_READY, "an event has not been reached");
  }
  *ms = end->record->ms - start->record->ms;
  return CUDA_SUCCESS;
}
