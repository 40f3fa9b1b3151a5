#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace gpuslice::sim {

inline constexpr int kMaxGpus = 16;
inline constexpr char kGpuName[] = "gpuslice simulated GPU";
inline constexpr int kCudaVersion = 13000;

enum class Topology : uint8_t { kNvSwitch, kPairs, kPcie, kNone };

// The hardware of a simulated machine. GPUs are named by minor number.
struct Spec {
  int gpus = 0;
  Bytes memory = 0;  // Of each GPU.
  Topology topology = Topology::kNvSwitch;
  int imex_channels = 0;
  bool mig = false;
  bool vmm = true;
  bool rdma = true;
  bool driver_loaded = true;
  bool integrated = false;
  bool exclusive = false;    // The compute mode. Nothing enforces it.
  bool numa_memory = false;  // Its memory is a NUMA node.

  bool operator==(const Spec&) const = default;

  bool ArePeers(int a, int b) const { return a != b && topology != Topology::kNone; }
  bool HaveNvLink(int a, int b) const {
    return a != b &&
           (topology == Topology::kNvSwitch || (topology == Topology::kPairs && a / 2 == b / 2));
  }
  int NumaNode(int gpu) const { return gpu < (gpus + 1) / 2 ? 0 : 1; }
  static int PciBus(int gpu) { return 0x10 + gpu; }
};

// Throws std::runtime_error, with a line that says what to write instead.
Spec ParseSpec(std::string_view text);

}  // namespace gpuslice::sim
