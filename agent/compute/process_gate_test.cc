#include "agent/compute/process_gate.h"

#include <gtest/gtest.h>

#include "agent/testing/test_page.h"

namespace gpuslice {
namespace {

using wire::MarkOf;
using wire::Phase;

class ProcessGateTest : public testing::Test {
 protected:
  ProcessGateTest() {
    page_->streams_used = 1;
    gates_.push_back(page_.MapGate());
  }

  turns::Activity After(double elapsed) {
    slice_.closed_for = slice_.open ? 0 : slice_.closed_for + elapsed;
    ObserveSlice(gates_, elapsed, std::array<size_t, 2>{0, 1}, slice_);
    return slice_.activity;
  }
  turns::Activity After(double elapsed, uint32_t reached, uint32_t queued) {
    page_->streams[0].reached = reached;
    page_->streams[0].queued = queued;
    return After(elapsed);
  }
  bool Asks(bool open = false) {
    const uint32_t before = page_->asked;
    gates_.front()->Set(open, /*gap=*/0);
    return page_->asked != before;
  }
  // Puts a stream that has much work, on the GPU of the same index, at a mark.
  void Move(size_t stream, uint32_t operations, Phase phase) {
    page_->streams_used = 2;
    page_->streams[stream].gpu = stream;
    page_->streams[stream].reached = MarkOf(operations, phase);
    page_->streams[stream].queued = MarkOf(100, Phase::kIdle);
  }

  const TestPage page_;
  ProcessGates gates_;
  turns::Contender slice_;
};

TEST_F(ProcessGateTest, WorkBehindALongCopyIsPendingUntilItRuns) {
  const uint32_t end = MarkOf(1, Phase::kIdle);
  After(0.001, 0, end);
  const turns::Activity waiting = After(0.05, 0, end);
  EXPECT_FALSE(waiting.has_work);
  EXPECT_EQ(waiting.pending_for, 0.05);

  const turns::Activity running = After(0.001, MarkOf(0, Phase::kRunning), end);
  EXPECT_EQ(running.running[0], 1);
  EXPECT_EQ(running.ended_after, std::nullopt);

  const turns::Activity done = After(0.001, end, end);
  EXPECT_EQ(done.ended_after, 0.001);
  EXPECT_EQ(done.pending_for, std::nullopt);
}

TEST_F(ProcessGateTest, WorkUnderAnEarlierAgentDoesNotMakeOperationsSeemShort) {
  const uint32_t reached = MarkOf(1'000'000, Phase::kRunning);
  const uint32_t queued = MarkOf(1'000'001, Phase::kRunning);
  After(0, reached, queued);
  gates_.front() = page_.MapGate();
  for (int step = 0; step < 3; ++step) After(0.005, reached, queued);
  gates_.front()->Set(/*open=*/true, /*gap=*/0.0001);
  EXPECT_EQ(page_->stride, 1);
}

TEST_F(ProcessGateTest, WorkThatEndsBehindTheClosedGateShowsItsLength) {
  Move(0, 0, Phase::kRunning);
  After(0);
  slice_.open = false;
  EXPECT_EQ(After(0.05).as_usual[0], 0);
  Move(0, 1, Phase::kRunning);
  After(0.001);
  EXPECT_EQ(After(0.05).as_usual[0], 1);
  EXPECT_EQ(After(0.05).as_usual[0], 0);
}

TEST_F(ProcessGateTest, UnmarkedWorkRunsUntilItsProcessSaysThatItHasEnded) {
  const uint32_t unmarked = MarkOf(0, Phase::kRunning);
  After(0, unmarked, unmarked);
  EXPECT_FALSE(Asks(/*open=*/true));
  for (int look = 0; look < 10; ++look) {
    EXPECT_EQ(After(0.01).running[0], 1);
    EXPECT_TRUE(Asks(/*open=*/true));
    page_->answered = page_->asked.load();
  }
  page_->streams[0].ended = unmarked;
  const turns::Activity done = After(0.001);
  EXPECT_FALSE(done.has_work);
  EXPECT_EQ(done.pending_for, std::nullopt);
  EXPECT_FALSE(Asks());
}

TEST_F(ProcessGateTest, WorkWhoseMarkIsBehindAnotherStreamsGateEndsWhenItsProcessSaysSo) {
  Move(0, 5, Phase::kRunning);
  Move(1, 0, Phase::kAtGate);
  page_->streams[0].ended = MarkOf(4, Phase::kRunning);
  EXPECT_EQ(After(0).running[0], 1);
  EXPECT_TRUE(Asks());
  page_->streams[0].ended = MarkOf(5, Phase::kRunning);
  const turns::Activity done = After(0.001);
  EXPECT_EQ(done.running[0], 0);
  EXPECT_TRUE(done.has_work);
}

TEST_F(ProcessGateTest, ALateAnswerIsNoProofThatWorkRan) {
  Move(0, 0, Phase::kRunning);
  slice_.open = false;
  After(0);
  ASSERT_TRUE(Asks());
  After(0.03);
  page_->streams[0].ended = MarkOf(0, Phase::kRunning);
  page_->answered = page_->asked.load();
  const turns::Activity done = After(0.001);
  EXPECT_EQ(done.running[0], 0);
  EXPECT_EQ(done.proved, 0);
}

TEST_F(ProcessGateTest, OldWorkIsAskedAboutSeldom) {
  Move(0, 0, Phase::kRunning);
  After(0);
  After(1);
  EXPECT_TRUE(Asks());
  After(0.001);
  EXPECT_FALSE(Asks());
}

TEST_F(ProcessGateTest, IdleTimeAfterUnmarkedWorkIsNotTakenForItsLength) {
  const uint32_t unmarked = MarkOf(0, Phase::kRunning);
  After(0, unmarked, unmarked);
  ASSERT_TRUE(Asks());  // And it gets no answer.
  slice_.open = false;
  After(0.3);
  Move(0, 1, Phase::kRunning);
  After(0.001);
  EXPECT_EQ(After(0.01).as_usual[0], 0);
}

// As a collective does, when the other GPU's part of it has been kept at the gate.
TEST_F(ProcessGateTest, WorkThatWaitedForAPeerIsTakenToBeNoLongerThanThePeers) {
  Move(0, 0, Phase::kRunning);
  Move(1, 0, Phase::kAtGate);
  After(0);
  After(0.1);
  Move(1, 0, Phase::kRunning);
  After(0.001);
  slice_.open = false;
  After(0.009);
  Move(0, 1, Phase::kRunning);
  Move(1, 1, Phase::kAtGate);
  After(0.001);
  EXPECT_EQ(After(0.01).as_usual[0], 1);
  EXPECT_EQ(After(0.01).as_usual[0], 0);
}

}  // namespace
}  // namespace gpuslice
