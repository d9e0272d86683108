// A test configures the mocks through environment variables that start with MOCK_:
//   SEED                    the order in which streams, blocks and threads run
//   GPUS, MEMORY            the number of GPUs, and the memory of each in bytes
//   DRIVER, NVRTC, CUBLAS   versions: 12020 for the driver, a major number for the others
//   FAIL=FUNCTION:N:CODE    the Nth call returns CODE; the function `kernel` fails as a kernel runs
//   DROP_WAITS              if 1, streams ignore waits for events
//   COUNTS, MISUSES         files that receive counts of calls, and each call that CUDA forbids
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

inline long get_setting(const char* name, long default_value) {
  const char* text = std::getenv(name);
  return text ? std::atol(text) : default_value;
}

// The code with which this call is to fail, or 0.
inline int get_injected_failure(const char* function) {
  static const char* const failure_spec = std::getenv("MOCK_FAIL");
  static std::mutex mutex;
  static long call_count = 0;
  const size_t length = std::strlen(function);
  long failing_call = 0;
  int code = 0;
  if (!failure_spec || std::strncmp(failure_spec, function, length) || std::sscanf(failure_spec + length, ":%ld:%d", &failing_call, &code) != 2) return 0;
  std::lock_guard lock(mutex);
  return ++call_count == failing_call ? code : 0;
}

// Tests fail on any such line, whatever the caller makes of the error.
template <typename Code> Code report_misuse(Code code, const char* function, const char* rule) {
  const char* path = std::getenv("MOCK_MISUSES");
  if (FILE* file = std::fopen(path ? path : "/dev/stderr", "a")) {
    std::fprintf(file, "%s: %s\n", function, rule);
    std::fclose(file);
  }
  return code;
}

#define REQUIRE(condition, code, rule) \
  if (!(condition)) return report_misuse(code, __func__, rule)
