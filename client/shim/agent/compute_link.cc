#include "client/shim/agent/compute_link.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/futex.h"

namespace gpuslice::shim {

size_t ComputeLink::MappedSize() { return getpagesize(); }

bool ComputeLink::Make() {
  page_fd_ = PrivateFd::Open(
      [] { return UniqueFd(memfd_create("gpuslice-compute", MFD_CLOEXEC | MFD_ALLOW_SEALING)); });
  doorbell_ = PrivateFd::Open([] { return UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)); });
  if (page_fd_.valid() && doorbell_.valid() &&
      ftruncate(page_fd(), static_cast<off_t>(MappedSize())) == 0 &&
      fcntl(page_fd(), F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
    page_ = Map();
  }
  return page_ != nullptr;
}

wire::ComputePage* ComputeLink::Map() const {
  void* page = mmap(nullptr, MappedSize(), PROT_READ | PROT_WRITE, MAP_SHARED, page_fd(), 0);
  return page != MAP_FAILED ? static_cast<wire::ComputePage*>(page) : nullptr;
}

void ComputeLink::Unmap(wire::ComputePage* page) {
  if (page != nullptr) munmap(page, MappedSize());
}

void ComputeLink::Ring() const { eventfd_write(doorbell_.get(), 1); }

uint32_t ComputeLink::AwaitQuestion() const {
  while (page_->asked == page_->answered) FutexWait(page_->asked, page_->answered);
  return page_->asked;
}

void ComputeLink::Answer(uint32_t question) const {
  page_->answered = question;
  RingIfListening();
}

}  // namespace gpuslice::shim
