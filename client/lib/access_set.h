#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "client/lib/runtime.h"

namespace gpuslice::lib {

struct PeerUpdate {
  gpuslice_peer_change change;
  std::span<const CUdevice> devices;
  gpuslice_access access;
};

// Who may use some memory: its owner, whose access is fixed, and a set of peers. It mirrors what
// the driver has been told, so that an update sends only the difference.
class AccessSet {
 public:
  struct Owner {
    CUdevice device = 0;
    CUmemLocation memory{};  // Host memory gives the CPU the owner's access too.
    CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CUmemAccess_flags most_for_peers = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  };
  // Makes one driver call.
  using Apply = std::function<CUresult(std::span<const CUmemAccessDesc>)>;

  AccessSet(const Runtime& runtime, const Owner& owner) : runtime_(&runtime), owner_(owner) {}

  // Calls `apply` once if anything changes, and after a failure once more to undo it.
  Status Update(const PeerUpdate& update, const Apply& apply);

  // Gives a newly mapped range the access that the rest has.
  Status Cover(CUdeviceptr address, size_t size) const;

  // Fails if `device` doesn't exist or has no path to the memory.
  Status CheckReach(CUdevice device) const;

  // Waits for every GPU that may be using the memory.
  Status Wait() const;

  const Owner& owner() const { return owner_; }

 private:
  using Peers = std::map<CUdevice, CUmemAccess_flags>;  // Without those that have no access.

  const Runtime* runtime_;
  Owner owner_;
  Peers peers_;
};

}  // namespace gpuslice::lib
