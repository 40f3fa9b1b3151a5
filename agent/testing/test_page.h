#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <stdexcept>

#include "agent/compute/process_gate.h"
#include "base/unique_fd.h"

namespace gpuslice {

// A process's side of its wire::ComputePage.
class TestPage {
 public:
  TestPage() {
    if (ftruncate(file_.get(), sizeof(*page_)) != 0 ||
        fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
      throw std::runtime_error("cannot make a page");
    page_ = static_cast<wire::ComputePage*>(
        mmap(nullptr, sizeof(*page_), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0));
  }
  TestPage(const TestPage&) = delete;
  ~TestPage() { munmap(page_, sizeof(*page_)); }

  wire::ComputePage* operator->() const { return page_; }
  std::unique_ptr<ProcessGate> MapGate() const { return ProcessGate::Map(file_.get()); }

 private:
  const UniqueFd file_{memfd_create("page", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  wire::ComputePage* page_;
};

}  // namespace gpuslice
