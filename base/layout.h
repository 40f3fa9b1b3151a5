#pragma once

// File names that several programs must agree on. Header-only, so code in pods can use it.
namespace gpuslice::layout {

// The state directory.
inline constexpr char kDefaultStateDir[] = "/var/lib/gpuslice";
inline constexpr char kAgentSocket[] = "agent.sock";  // gRPC, for the plugin and the CLI.
inline constexpr char kKeeperSocket[] = "keeper.sock";
inline constexpr char kKeeperLock[] = "keeper.lock";
inline constexpr char kLedger[] = "ledger";
inline constexpr char kLedgerBoot[] = "ledger.boot";  // The boot in which the ledger was written.
inline constexpr char kDamagedLedger[] = "ledger.damaged";
inline constexpr char kDrain[] = "drain";       // Exists from `gpuslice drain` until it is undone.
inline constexpr char kSlicesDir[] = "slices";  // One directory per slice id, with kSliceSocket.
inline constexpr char kMpsDir[] = "mps";  // Has kMpsSocket, and a directory for each MPS server.
inline constexpr char kMpsSocket[] = "socket";
inline constexpr char kSimDir[] = "sim";  // The simulated driver, when it is asked for.

// What a program in a slice sees. The shim looks for these in kBesideShim, next to its own file,
// and then in kContainerDir.
inline constexpr char kBesideShim[] = "gpuslice";
inline constexpr char kContainerDir[] = "/run/gpuslice";
inline constexpr char kSliceDir[] = "slice";  // The slice's directory from kSlicesDir.
inline constexpr char kSliceSocket[] = "socket";
inline constexpr char kDriverDir[] = "driver";  // Has the real libraries, under these names:
inline constexpr char kRealCuda[] = "libgpuslice-real-cuda.so";
inline constexpr char kRealNvml[] = "libgpuslice-real-nvml.so";

// The name of the shim's thread, which answers the agent's orders.
inline constexpr char kShimThread[] = "gpuslice";

// The program that runs NVIDIA's MPS servers.
inline constexpr char kMpsProgram[] = "gpuslice-mps";

// The driver's own names, which the shim and the simulated driver have too.
inline constexpr char kCuda[] = "libcuda.so.1";
inline constexpr char kNvml[] = "libnvidia-ml.so.1";

// The simulated driver looks for these next to the name that it was loaded by.
inline constexpr char kSimMachineDir[] = "machine";  // Shared by all processes; writable.
inline constexpr char kSimDevDir[] = "dev";  // Stands for /dev: nvidiaN makes GPU N visible.

// Under /dev: has a node channelN for each IMEX channel.
inline constexpr char kImexDir[] = "nvidia-caps-imex-channels";

// Folders of an installation, under lib/gpuslice/.
inline constexpr char kInstalledShim[] = "shim";
inline constexpr char kInstalledSim[] = "sim";

}  // namespace gpuslice::layout
