#pragma once

#include "client/shim/support/private_fd.h"
#include "protocol/compute_page.h"

namespace gpuslice::shim {

// This process's wire::ComputePage and its doorbell. They outlast any one agent, since the GPU has
// the page's address in its queues. Thread-safe once made.
class ComputeLink {
 public:
  ComputeLink() = default;
  ComputeLink(const ComputeLink&) = delete;
  ~ComputeLink() { Unmap(page_); }

  // Call it first. Sets errno on failure.
  bool Make();

  int page_fd() const { return page_fd_.get(); }
  int doorbell_fd() const { return doorbell_.get(); }
  wire::ComputePage& page() const { return *page_; }

  // Maps the page at another address. Returns null on failure.
  wire::ComputePage* Map() const;
  static void Unmap(wire::ComputePage* page);
  static size_t MappedSize();

  // Has the agent look at the page now.
  void Ring() const;
  // The same, if it has asked to hear of new work.
  void RingIfListening() const {
    if (page_->listening != 0 && page_->listening.exchange(0) != 0) Ring();
  }

  // Waits until the agent asks whose work has ended. Pass the result to Answer.
  uint32_t AwaitQuestion() const;
  void Answer(uint32_t question) const;

 private:
  PrivateFd page_fd_;
  PrivateFd doorbell_;
  wire::ComputePage* page_ = nullptr;
};

}  // namespace gpuslice::shim
