#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "client/shim/agent/charge.h"
#include "client/shim/support/range_set.h"

namespace gpuslice::shim {

// A pointer of the driver's that the slice is charged for.
struct LentPointer {
  // What the LoanCache may have of it once it is freed.
  enum class Reuse { kNothing, kMemory, kCredit };

  CUdeviceptr address = 0;
  Bytes size = 0;  // As asked for.
  CUcontext context = nullptr;
  std::shared_ptr<Charge> charge;
  Reuse reuse = Reuse::kNothing;
  // Set if it came from the LoanCache. The driver then knows it by the size of its charge.
  uint64_t buffer_id = 0;
  bool shares_page = false;  // Its charge is for its page, and the others there have it too.
};

// Thread-safe.
class LentPointers {
 public:
  void Add(const LentPointer& pointer) {
    const Lock lock(mutex_);
    pointers_.insert_or_assign(pointer.address, pointer);
  }

  // Finds the one that has `address` anywhere in what the driver allocated.
  std::optional<LentPointer> Find(CUdeviceptr address) {
    const Lock lock(mutex_);
    const auto at = Covering(pointers_, address, Extent);
    return at == pointers_.end() ? std::nullopt : std::optional(at->second);
  }

  // Returns the charge of the small pointers in the page that has `address`, if there are any.
  std::shared_ptr<Charge> ChargeOfPage(CUdeviceptr address) {
    const Lock lock(mutex_);
    const auto at = pointers_.lower_bound(address / kPage * kPage);
    const bool found =
        at != pointers_.end() && at->first / kPage == address / kPage && at->second.shares_page;
    return found ? at->second.charge : nullptr;
  }

  // Call it when that one is shared, or is changed in a way that its next user would see.
  void NeverReuse(CUdeviceptr address) {
    const Lock lock(mutex_);
    if (const auto at = Covering(pointers_, address, Extent); at != pointers_.end())
      at->second.reuse = LentPointer::Reuse::kNothing;
  }

  // Removes the one that starts at `address`.
  std::optional<LentPointer> Take(CUdeviceptr address) {
    const Lock lock(mutex_);
    auto node = pointers_.extract(address);
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  std::vector<LentPointer> TakeAllOf(CUcontext context) {
    const Lock lock(mutex_);
    std::vector<LentPointer> taken;
    std::erase_if(pointers_, [&](const auto& entry) {
      if (entry.second.context == context) taken.push_back(entry.second);
      return entry.second.context == context;
    });
    return taken;
  }

 private:
  static Bytes Extent(const LentPointer& pointer) {
    return pointer.buffer_id != 0 ? pointer.charge->size() : pointer.size;
  }

  Mutex mutex_;
  std::map<CUdeviceptr, LentPointer> pointers_ GPUSLICE_GUARDED_BY(mutex_);
};

}  // namespace gpuslice::shim
