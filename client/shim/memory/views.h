#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/shim/agent/grant.h"
#include "client/shim/memory/allocation.h"
#include "client/shim/support/pausable_mutex.h"

namespace gpuslice::shim {

// Memory mapped outside the arena: another process's allocation, or a named buffer.
struct View {
  Allocation allocation;  // Its `ipc_token` is set for an import.
  int opens = 1;
  std::string name;     // Of a named buffer.
  uint64_t writer = 0;  // The token that commits it, until then.
  std::vector<CUdevice> devices;
  CUmemAccess_flags access{};
  Reservation addresses;
  std::vector<Piece> pieces;
};

// This process's views. Thread-safe.
class Views {
 public:
  Views(const Driver& driver, Connection& connection) : driver_(driver), connection_(connection) {}

  // Maps `grant` for `devices`, and keeps it as `view`, whose address is `offset` into it.
  CUresult Add(View view, Grant& grant, Bytes offset, std::span<const CUdevice> devices,
               CUmemAccess_flags access, CUdeviceptr& address);

  // Opens once more what `context` has imported by `ipc_token`. Returns 0 if it hasn't.
  CUdeviceptr Reopen(uint64_t ipc_token, CUcontext context);

  // Finds the view that has `address` anywhere in it.
  std::optional<Allocation> Find(CUdeviceptr address);
  // Has `change` change that view's flags, if there is one.
  void Update(CUdeviceptr address, const std::function<void(Allocation&)>& change);
  // Returns the chunks of the view that starts at `address`, if there is one.
  std::vector<wire::Entry> ChunksOf(CUdeviceptr address);

  // Lists the pieces, and leaves them alone until Resume.
  void Pause(std::vector<MappedPiece>& pieces);
  void Resume() { mutex_.Resume(); }

  // Returns the name and token of the uncommitted named buffer at `address`, and forgets the token.
  std::optional<std::pair<std::string, uint64_t>> TakeWriter(CUdeviceptr address);

  // Nothing on the GPU may still be using the memory.
  bool Close(CUdeviceptr address);
  void CloseAllOf(CUcontext context);

 private:
  const Driver& driver_;
  Connection& connection_;
  PausableMutex mutex_;
  std::map<CUdeviceptr, View> views_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
