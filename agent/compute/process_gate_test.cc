#include "agent/compute/process_gate.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "base/unique_fd.h"

namespace gpuslice {
namespace {

using wire::MarkOf;
using wire::Phase;

class ProcessGateTest : public testing::Test {
 protected:
  ProcessGateTest() {
    EXPECT_EQ(ftruncate(file_.get(), sizeof(*page_)), 0);
    EXPECT_EQ(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
    page_ = static_cast<wire::ComputePage*>(
        mmap(nullptr, sizeof(*page_), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0));
    page_->streams_used = 1;
    gate_ = ProcessGate::Map(file_.get());
  }
  ~ProcessGateTest() override { munmap(page_, sizeof(*page_)); }

  turns::Activity After(double elapsed, uint32_t reached, uint32_t queued) {
    page_->streams[0].reached = reached;
    page_->streams[0].queued = queued;
    turns::Activity activity;
    gate_->Observe(elapsed, std::array<size_t, 1>{}, activity);
    return activity;
  }

  const UniqueFd file_{memfd_create("page", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  wire::ComputePage* page_;
  std::unique_ptr<ProcessGate> gate_;
};

TEST_F(ProcessGateTest, WorkBehindALongCopyIsPendingUntilItRuns) {
  const uint32_t end = MarkOf(1, Phase::kIdle);
  After(0.001, 0, end);
  const turns::Activity waiting = After(0.05, 0, end);
  EXPECT_FALSE(waiting.has_work);
  EXPECT_EQ(waiting.pending_for, 0.05);

  const turns::Activity running = After(0.001, MarkOf(0, Phase::kRunning), end);
  EXPECT_EQ(running.running[0], 1);
  EXPECT_FALSE(running.finished);

  const turns::Activity done = After(0.001, end, end);
  EXPECT_TRUE(done.finished);
  EXPECT_EQ(done.pending_for, std::nullopt);
}

TEST_F(ProcessGateTest, WorkUnderAnEarlierAgentDoesNotMakeOperationsSeemShort) {
  const uint32_t reached = MarkOf(1'000'000, Phase::kRunning);
  const uint32_t queued = MarkOf(1'000'001, Phase::kRunning);
  After(0, reached, queued);
  gate_ = ProcessGate::Map(file_.get());
  for (int step = 0; step < 3; ++step) After(0.005, reached, queued);
  gate_->Set(/*open=*/true, /*gap=*/0.0001);
  EXPECT_EQ(page_->stride, 1);
}

}  // namespace
}  // namespace gpuslice
