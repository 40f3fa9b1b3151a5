// A small CUDA program for tests and the demo. It needs no CUDA runtime.
//
// Each argument is a command, and a last argument of "-" reads more from standard input. For each
// it prints "COMMAND: RESULT", where the result of a failed call is the error's name.
//
//   info              total=BYTES free=BYTES      nvml             total=BYTES used=BYTES
//   devices           how many GPUs it sees       device N         use that one from now on
//   alloc NAME MIB    cuMemAlloc                  free NAME
//   fill NAME BYTE    set every byte              check NAME BYTE  ok or differs
//   bypass MIB        allocate behind the shim's back, in steps, trying again when refused
//   publish NAME MIB  make a named buffer         commit NAME
//   open NAME         map one, or say NOT_FOUND   hold             sleep for ever
//   queue N           launch N kernels of 1 ms    sync             wait for them
//   long MS           launch one kernel of that length
//   replay N          the same, as a graph that is captured and launched N times
// Those kernels exist only on the simulator.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <map>
#include <sstream>
#include <vector>

#include "base/bytes.h"
#include "base/layout.h"
#include "gpu/driver.h"
#include "gpu/nvml.h"
#include "protocol/named_buffer_api.h"

namespace gpuslice {
namespace {

// Calls a function that isn't in the driver's table.
#define CALL(function, ...) \
  Check(reinterpret_cast<decltype(&::function)>(driver_.Find(#function))(__VA_ARGS__))

class Tenant {
 public:
  std::string Do(const std::string& line) {
    std::istringstream words(line);
    std::string verb;
    std::string name;
    int64_t number = 0;
    words >> verb;
    if (verb != "device" && verb != "bypass" && verb != "queue" && verb != "replay" &&
        verb != "long")
      words >> name;
    words >> number;
    try {
      return Do(verb, name, number);
    } catch (const std::exception& error) {
      return error.what();
    }
  }

 private:
  struct Buffer {
    CUdeviceptr address;
    Bytes size;
  };

  void Check(CUresult result) const {
    if (result != CUDA_SUCCESS) throw std::runtime_error(driver_.ErrorName(result));
  }

  static void Check(NamedResult result) {
    if (result == NamedResult::kNotFound) throw std::runtime_error("NOT_FOUND");
    if (result != NamedResult::kOk)
      throw std::runtime_error("named buffer error " + std::to_string(static_cast<int>(result)));
  }

  const NamedBufferApi& Named() const {
    void* api = nullptr;
    CALL(cuGetProcAddress_v2, kNamedBufferSymbol, &api, 12000, 0, nullptr);
    if (api == nullptr) throw std::runtime_error("not in a slice");
    return *static_cast<const NamedBufferApi*>(api);
  }

  std::string Do(const std::string& verb, const std::string& name, int64_t number) {
    while (verb == "hold") pause();
    if (verb == "nvml") return NvmlMemory();
    if (std::string error = driver_.Load(layout::kCuda); !error.empty()) return error;
    Check(driver_.cuInit(0));
    if (verb == "devices") {
      int count = 0;
      Check(driver_.cuDeviceGetCount(&count));
      return std::to_string(count);
    }
    if (verb == "device" || context_ == nullptr) {
      CALL(cuDevicePrimaryCtxRetain, &context_,
           verb == "device" ? static_cast<CUdevice>(number) : 0);
      CALL(cuCtxSetCurrent, context_);
    }
    if (verb == "info") {
      size_t free = 0;
      size_t total = 0;
      CALL(cuMemGetInfo_v2, &free, &total);
      return "total=" + std::to_string(total) + " free=" + std::to_string(free);
    }
    if (verb == "check")
      return Holds(buffers_.at(name), static_cast<char>(number)) ? "ok" : "differs";
    if (verb == "alloc") {
      Buffer buffer{0, number * 1_MiB};
      Check(driver_.cuMemAlloc_v2(&buffer.address, buffer.size));
      buffers_[name] = buffer;
    } else if (verb == "free") {
      Check(driver_.cuMemFree_v2(buffers_.at(name).address));
    } else if (verb == "fill") {
      CALL(cuMemsetD8_v2, buffers_.at(name).address, number, buffers_.at(name).size);
      Check(driver_.cuCtxSynchronize());
    } else if (verb == "publish" || verb == "open") {
      NamedView view{};
      Check(verb == "open" ? Named().open(name.c_str(), false, &view)
                           : Named().create(name.c_str(), 0, number * 1_MiB, &view));
      buffers_[name] = {view.address, static_cast<Bytes>(view.size)};
    } else if (verb == "commit") {
      Check(Named().commit(buffers_.at(name).address));
    } else if (verb == "queue") {
      while (number-- > 0) LaunchKernel(nullptr);
    } else if (verb == "long") {
      LaunchKernel(nullptr, number);
    } else if (verb == "replay") {
      Replay(number);
    } else if (verb == "sync") {
      Check(driver_.cuCtxSynchronize());
    } else if (verb == "bypass") {
      Bypass(number * 1_MiB);
    } else if (verb != "device") {
      return "unknown command";
    }
    return "ok";
  }

  bool Holds(const Buffer& buffer, char byte) const {
    std::vector<char> part(std::min(buffer.size, 16_MiB));
    const std::vector<char> expected(part.size(), byte);
    for (Bytes at = 0; at < buffer.size; at += std::ssize(part)) {
      const Bytes size = std::min(buffer.size - at, std::ssize(part));
      CALL(cuMemcpyDtoH_v2, part.data(), buffer.address + at, size);
      if (!std::equal(part.begin(), part.begin() + size, expected.begin())) return false;
    }
    return true;
  }

  // The simulator takes any function, and the grid's width for its microseconds.
  void LaunchKernel(CUstream stream, int64_t ms = 1) {
    CALL(cuLaunchKernel, reinterpret_cast<CUfunction>(this), 1000 * ms, 1, 1, 1, 1, 1, 0, stream,
         nullptr, nullptr);
  }

  void Replay(int64_t times) {
    CUstream stream = nullptr;
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CALL(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    LaunchKernel(stream);
    CALL(cuStreamEndCapture, stream, &graph);
    CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);
    while (times-- > 0) CALL(cuGraphLaunch, executable, stream);
  }

  static void Bypass(Bytes size) {
    Driver real;
    if (const std::string error = real.Load(layout::kRealCuda); !error.empty())
      throw std::runtime_error(error);
    for (Bytes taken = 0; taken < size;) {
      CUdeviceptr address = 0;
      if (real.cuMemAlloc_v2(&address, 64_MiB) == CUDA_SUCCESS) {
        taken += 64_MiB;
      } else {
        usleep(1000);
      }
    }
  }

  static std::string NvmlMemory() {
    Nvml nvml;
    if (std::string error = nvml.Load(layout::kNvml); !error.empty()) return error;
    nvmlDevice_t device = nullptr;
    nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
    nvmlReturn_t result = nvml.nvmlInit_v2();
    if (result == NVML_SUCCESS) result = nvml.nvmlDeviceGetHandleByIndex_v2(0, &device);
    if (result == NVML_SUCCESS) result = nvml.nvmlDeviceGetMemoryInfo_v2(device, &memory);
    if (result != NVML_SUCCESS) return nvml.nvmlErrorString(result);
    return "total=" + std::to_string(memory.total) + " used=" + std::to_string(memory.used);
  }

  Driver driver_;
  CUcontext context_ = nullptr;
  std::map<std::string, Buffer> buffers_;
};

}  // namespace
}  // namespace gpuslice

int main(int argc, char** argv) {
  // A container's first process ignores a signal that it has no handler for.
  if (getpid() == 1) std::signal(SIGTERM, [](int number) { _exit(128 + number); });
  gpuslice::Tenant tenant;
  auto run = [&](const std::string& command) {
    const std::string result = tenant.Do(command);
    std::cout << command << ": " << result << std::endl;
  };
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument != "-") run(argument);
    for (std::string line; argument == "-" && std::getline(std::cin, line);) run(line);
  }
  return 0;
}
