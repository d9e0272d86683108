// A mock of NVRTC that compiles CUDA C for the host. MOCK_SOURCES is this directory.
#include <nvrtc.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "settings.h"
#include "thread.h"

struct _nvrtcProgram {
  std::string source, log = {}, cubin = {};
};

#define ENTER \
  if (int code = get_injected_failure(__func__)) return nvrtcResult(code)

namespace {

std::string read_file(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

// Generates the MockKernel descriptor of each kernel in `source`.
std::string generate_entry_points(const std::string& source) {
  std::istringstream lines(source);
  std::ostringstream text;
  for (std::string line; std::getline(lines, line);) {
    unsigned threads = 1024;
    char name[128];
    if (std::sscanf(line.c_str(), "extern \"C\" __global__ void __launch_bounds__(%u) %127[^(]", &threads, name) == 2)
      text << "\nextern \"C\" const MockKernel " << name << "_mock = {MockEntry<" << name
           << ">::run, MockEntry<" << name << ">::sizes, " << threads << "};";
  }
  return text.str();
}

// Unoptimized, since compiling takes longer than running.
constexpr const char* kCompile =
    "cd \"$MOCK_BUILD\" && g++ -std=c++17 -O0 -pipe -shared -fPIC -nostdinc -nostdlib -fno-exceptions "
    "-fno-asynchronous-unwind-tables -fno-strict-aliasing -ffp-contract=off -Wl,-Bsymbolic "
    "-include '" MOCK_SOURCES "/device.h' kernels.cc -o kernels.so -lm -lc > log 2>&1";

nvrtcResult copy_out(const std::string& bytes, char* to) {
  bytes.copy(to, bytes.size());
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  // No real release has this minor version, so its output is never taken from a cache for real code.
  *major = get_setting("MOCK_NVRTC", 13);
  *minor = 99;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers, const char* const*,
                               const char* const*) {
  ENTER;
  REQUIRE(headers == 0, NVRTC_ERROR_INVALID_INPUT, "headers are not modelled");
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  ENTER;
  MockImage image{MOCK_MAGIC, 0, 0};
  for (int i = 0; i < count; ++i)
    REQUIRE(std::sscanf(options[i], "--gpu-architecture=sm_%d", &image.architecture) == 1 || !std::strcmp(options[i], "--fmad=false"),
            NVRTC_ERROR_INVALID_OPTION, options[i]);
  std::string name = std::filesystem::temp_directory_path() / "mock-XXXXXX";
  REQUIRE(mkdtemp(name.data()), NVRTC_ERROR_INTERNAL_ERROR, "no temporary directory");
  const std::filesystem::path directory = name;
  std::ofstream(directory / "kernels.cc") << program->source << generate_entry_points(program->source);
  const bool compiled = std::system(("MOCK_BUILD='" + name + "'; " + kCompile).c_str()) == 0;
  const std::string library = read_file(directory / "kernels.so");
  program->log = read_file(directory / "log");
  std::filesystem::remove_all(directory);
  image.bytes = library.size();
  program->cubin = std::string(reinterpret_cast<char*>(&image), sizeof image) + library;
  return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return copy_out(program->log + '\0', log); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->cubin.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) { return copy_out(program->cubin, cubin); }
