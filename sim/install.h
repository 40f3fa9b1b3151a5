#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

// Sets up a simulated machine, and lets tests steer it. See docs/simulator.md.
namespace gpuslice::sim {

// Makes `dir` a simulated driver: copies of both libraries from `library_dir`, machine/ and dev/.
// `spec` is COUNTxSIZE[,option...], such as "2x80Gi,topology=pairs". The same spec again leaves
// memory and UUIDs as they are; another spec is refused while any memory is in use.
// Returns "" or a one-line error.
std::string Install(const std::filesystem::path& dir, std::string_view spec,
                    const std::filesystem::path& library_dir);

// Makes calls fail, with no other effect.
struct Fault {
  // Any "_v2" or "_ptsz" is ignored: all forms of a function count as one. Empty means every CUDA
  // function but cuGetErrorName and cuGetErrorString.
  std::string function;
  int result = 999;     // A CUresult, or an nvmlReturn_t for an NVML function. 999 is "unknown".
  int64_t nth = 1;      // The first call to fail; 1 is the next.
  int64_t times = 1;    // How many calls in a row fail.
  int pid = 0;          // Only in this process, by its id in its own namespace.
  std::string program;  // Only in processes whose argv[0] has this base name.
};

class Machine;
class MemoryTable;

// Steers an installed machine, for all processes that use it. GPUs are named by minor number.
// Meant for tests: misuse throws std::runtime_error. Not thread-safe; make one per thread.
class Control {
 public:
  explicit Control(const std::filesystem::path& dir);
  ~Control();

  void Fail(const Fault& fault);
  // The number of faults that still have calls to fail.
  int PendingFaults() const;
  void ClearFaults();

  // Calls since the machine was made, failed ones too. `function` is as in Fault.
  uint64_t Calls(std::string_view function) const;

  int GpuCount() const;
  std::string Uuid(int gpu) const;
  int64_t FreeMemory(int gpu);
  // How much of the memory in use was created RDMA-capable, which an importer can't see.
  int64_t RdmaMemory(int gpu);

  void RaiseXid(int gpu, int xid);
  // Raises XID 79. Until RestoreGpu, NVML calls and new work on the GPU fail.
  void LoseGpu(int gpu);
  void RestoreGpu(int gpu);

 private:
  void CheckGpu(int gpu) const;

  std::unique_ptr<Machine> machine_;
  std::unique_ptr<MemoryTable> memory_;
};

inline constexpr std::string_view kModulePrefix = "gpuslice-sim-module ";

// An image for cuModuleLoadData that takes `bytes` of device memory.
inline std::string ModuleImage(int64_t bytes) {
  return std::string(kModulePrefix) + std::to_string(bytes);
}

// An extra export of the simulated libcuda, which returns a CUresult. It makes the current context
// take `bytes` more, as lazy module loading does; a negative number gives them back.
inline constexpr char kGrowContext[] = "gpusliceSimGrowContext";
using GrowContextFunction = int (*)(int64_t bytes);

}  // namespace gpuslice::sim
