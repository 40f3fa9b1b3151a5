#pragma once

#include <atomic>

#include "client/shim/agent/connection.h"

namespace gpuslice::shim {

// Memory that the driver has allocated for this process. The slice is repaid when this ends, so
// whatever keeps the memory alive shares it. Thread-safe.
class Charge {
 public:
  // Takes over `loans`, which have been settled.
  Charge(Connection& connection, size_t gpu, const wire::Loans& loans)
      : connection_(connection), gpu_(gpu), size_(loans.lent + loans.unlisted), lent_(loans.lent) {}
  Charge(const Charge&) = delete;
  ~Charge() {
    if (size_ > 0) connection_.Settle(gpu_, {.lent = -lent_, .unlisted = lent_ - size_});
  }

  size_t gpu() const { return gpu_; }
  Bytes size() const { return size_; }
  wire::Loans loans() const { return {.lent = lent_, .unlisted = size_ - lent_}; }

  // Leaves the repayment to the caller, which must be the only owner.
  void HandOver() { size_ = 0; }

  // Notes that only fds keep the memory now, so that NVML charges it to nobody.
  void Unlist() {
    if (const Bytes lent = lent_.exchange(0); lent > 0)
      connection_.Settle(gpu_, {.lent = -lent, .unlisted = lent});
  }

 private:
  Connection& connection_;
  const size_t gpu_;
  Bytes size_;
  std::atomic<Bytes> lent_;
};

}  // namespace gpuslice::shim
