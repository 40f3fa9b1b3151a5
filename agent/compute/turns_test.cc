#include "agent/compute/turns.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <vector>

namespace gpuslice::turns {
namespace {

constexpr double kTick = 0.0002;

// A program whose processes each run kernels of one length, with a gate before each.
struct Program {
  Settings settings;
  Gpus gpus = 1;
  double kernel = 0.001;
  uint16_t processes = 1;
  double period = 0;  // If set, it has one kernel to run in each period. Otherwise it always has.
  bool stuck = false;

  Contender contender;
  double left = 0;
  bool ran = false;  // In this tick.
  double next_request = 0;
  double done = 0;  // In whole ticks.
  int kernels = 0;
  double longest_answer = 0;
};

// GPUs that divide their time evenly among the processes that run, as the driver does.
class Model {
 public:
  Program& Add(const Program& program) { return programs_.emplace_back(program); }

  void Run(double seconds) {
    std::vector<Contender*> contenders;
    contenders.reserve(programs_.size());
    for (Program& program : programs_) contenders.push_back(&program.contender);
    for (const double end = now_ + seconds; now_ < end; now_ += kTick) {
      for (Program& program : programs_) Observe(program);
      Decide(contenders);
      for (Program& program : programs_) {
        if (program.left <= 0 && HasWork(program) && program.contender.open)
          program.left = program.kernel;
        program.ran = program.left > 0;
        Observe(program);
      }
      for (Program& program : programs_) Advance(program);
      Account(contenders, kTick);
    }
  }

 private:
  bool HasWork(const Program& program) const { return now_ >= program.next_request; }

  void Observe(Program& program) const {
    Activity& activity = program.contender.activity;
    program.contender.settings = program.settings;
    activity.gpus = program.gpus;
    activity.has_work = HasWork(program);
    activity.at_gate = activity.has_work && program.left <= 0;
    for (size_t gpu = 0; gpu < program.gpus.size(); ++gpu)
      activity.running[gpu] = program.gpus[gpu] && program.left > 0 ? program.processes : 0;
  }

  void Advance(Program& program) {
    const bool moves = program.left > 0 && !program.stuck;
    double& unchanged_for = program.contender.activity.unchanged_for;
    unchanged_for = program.stuck ? unchanged_for + kTick : 0;
    if (!moves) return;
    double running = 0;
    for (const Program& other : programs_) {
      if ((other.gpus & program.gpus).any() && !other.stuck && other.ran)
        running += other.processes;
    }
    const double time = kTick * program.processes / running;
    program.done += time;
    program.kernels += time >= program.left - 1e-12 ? 1 : 0;
    program.left -= time + 1e-12;
    if (program.left > 0 || program.period == 0) return;
    program.longest_answer = std::max(program.longest_answer, now_ + kTick - program.next_request);
    program.next_request += program.period;
  }

  std::deque<Program> programs_;
  double now_ = 0;
};

class TurnsProperty : public testing::TestWithParam<int> {
 protected:
  double Between(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }
  Program Hog() {
    return {.settings = {.weight = Between(1, 40)},
            .kernel = Between(0.0001, 0.004),
            .processes = static_cast<uint16_t>(Between(1, 5))};
  }
  std::vector<Program*> AddHogs() {
    std::vector<Program*> hogs(static_cast<size_t>(Between(2, 7)));
    for (Program*& hog : hogs) hog = &model_.Add(Hog());
    return hogs;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
  Model model_;
};

TEST_P(TurnsProperty, BusySlicesGetTimeInProportionToTheirMemory) {
  const std::vector<Program*> hogs = AddHogs();
  model_.Run(2);
  double weight = 0;
  for (const Program* hog : hogs) weight += hog->settings.weight;
  for (const Program* hog : hogs) {
    EXPECT_NEAR(hog->done / 2, hog->settings.weight / weight, 0.015);
    EXPECT_NEAR(hog->contender.used, hog->done, 0.001);
  }
}

TEST_P(TurnsProperty, TimeThatOneLeavesGoesToTheOthers) {
  const Program& light = model_.Add({.settings = {.weight = 500}, .period = Between(0.01, 0.05)});
  double done = 0;
  const std::vector<Program*> hogs = AddHogs();
  model_.Run(2);
  for (const Program* hog : hogs) done += hog->done;
  EXPECT_GT(done + light.done, 0.96 * 2);
  EXPECT_NEAR(light.kernels, 2 / light.period, 2);
}

TEST_P(TurnsProperty, ALimitHoldsOnAnIdleGpu) {
  Program& hog = model_.Add(Hog());
  hog.settings.limit = Between(0.05, 0.95);
  model_.Run(2);
  EXPECT_NEAR(hog.done / 2, hog.settings.limit, 0.012);
  EXPECT_NEAR(hog.contender.waited, 2 - hog.done, 0.01);
}

TEST_P(TurnsProperty, HighPriorityWaitsOnlyForKernelsThatHaveStarted) {
  const Program& server =
      model_.Add({.settings = {.weight = 200, .priority = Priority::kHigh}, .period = 0.01});
  const std::vector<Program*> hogs = AddHogs();
  for (Program* hog : hogs) hog->kernel = 0.001;
  model_.Run(1);
  // One hog may be finishing as another starts.
  EXPECT_LT(server.longest_answer, server.kernel + 2 * 0.001 + 3 * kTick);
}

TEST_P(TurnsProperty, HighPriorityBuysNoTime) {
  Program& first = model_.Add(Hog());
  const Program& second = model_.Add(Hog());
  first.settings.priority = Priority::kHigh;
  model_.Run(4);
  const double share = first.settings.weight / (first.settings.weight + second.settings.weight);
  EXPECT_NEAR(first.done, 4 * share, kBurst + 0.02);
}

TEST_P(TurnsProperty, ASliceOfTwoGpusKeepsItsShareOfBoth) {
  Program both = Hog();
  both.gpus = 3;
  both.settings.weight = 10;
  const Program& wide = model_.Add(both);
  for (const unsigned gpu : {1, 2})
    model_.Add({.settings = {.weight = 10}, .gpus = gpu, .kernel = Between(0.0001, 0.001)});
  model_.Run(2);
  EXPECT_NEAR(wide.done / 2, 0.5, 0.08);
}

TEST_P(TurnsProperty, GpusWithoutARivalEarnNoTimeOnAContestedOne) {
  Program several = Hog();
  several.gpus = (1U << (2 + GetParam() % 7)) - 1;
  const Program& wide = model_.Add(several);
  const Program& narrow = model_.Add(Hog());
  model_.Run(2);
  const double weight = wide.settings.weight + narrow.settings.weight;
  EXPECT_NEAR(narrow.done / 2, narrow.settings.weight / weight, 0.015);
}

INSTANTIATE_TEST_SUITE_P(Seeds, TurnsProperty, testing::Range(0, 12));

TEST(Turns, LowPriorityGetsATrickleBesideABusySliceAndEverythingAfterIt) {
  Model model;
  const Program& low = model.Add({.settings = {.priority = Priority::kLow}});
  Program& normal = model.Add({});
  model.Run(4);
  EXPECT_GT(low.done, 0);
  EXPECT_LT(low.done, 0.02 * 4);
  normal.next_request = 100;
  model.Run(1);
  EXPECT_GT(low.done, 0.99);
}

TEST(Turns, ASliceThatMakesNoProgressHoldsUpNobody) {
  Model model;
  model.Add({.settings = {.weight = 100}, .stuck = true});
  const Program& other = model.Add({});
  model.Run(1);
  EXPECT_GT(other.done, 1 - 2 * kStall);
}

TEST(Turns, ALimitRestsASliceOnlySoLongAfterAKernelThatWaitedForPeers) {
  Model model;
  Program& rank = model.Add({.settings = {.limit = 0.3}, .kernel = 60});
  model.Run(1);
  rank.kernel = 0.001;
  model.Run(59 + kLongestRest - 1);
  EXPECT_EQ(rank.kernels, 1);
  model.Run(2);
  EXPECT_GT(rank.kernels, 100);
}

// Two processes of `last` still run when it loses its turn to `next`.
struct Handover {
  Contender last{.activity = {.gpus = 1, .has_work = true, .running = {2}},
                 .balance = -3 * kQuantum,
                 .idle_for = 0};
  Contender next{.activity = {.gpus = 1, .has_work = true, .at_gate = true},
                 .open = false,
                 .idle_for = 0,
                 .closed_for = 0.01};

  bool Opens() {
    Decide(std::array{&last, &next});
    EXPECT_FALSE(last.open);
    return next.open;
  }
};

TEST(Turns, ATurnWaitsUntilOnlyOneProcessOfTheLastStillRuns) {
  Handover handover;
  EXPECT_FALSE(handover.Opens());
  handover.last.activity.running[0] = 1;
  EXPECT_TRUE(handover.Opens());
}

TEST(Turns, ATurnDoesNotWaitForLongWorkOrATeamOrWhenItIsUrgent) {
  std::array<Handover, 4> handovers;
  handovers[0].last.closed_for = 1.1 * kQuantum;
  handovers[1].last.settings.team = 7;
  handovers[2].next.settings.priority = Priority::kHigh;
  handovers[3].next.idle_for = 0.03;
  for (Handover& handover : handovers) EXPECT_TRUE(handover.Opens());
}

TEST(Turns, ASliceThatWasBlockedKeepsItsNewTurnUntilItCanHaveMoved) {
  Contender slice{.activity = {.gpus = 1, .has_work = true, .unchanged_for = 2 * kStall},
                  .open_for = kTick};
  Decide(std::array{&slice});
  EXPECT_TRUE(slice.has_turn);
  slice.open_for = kStall;
  Decide(std::array{&slice});
  EXPECT_FALSE(slice.has_turn);
}

TEST(Turns, WorkThatMayBeWaitingForItsGateIsCountedAtOnceAndPaidForOnceProved) {
  Contender slice{
      .settings = {.limit = 0.5},
      .activity = {.gpus = 1, .has_work = true, .at_gate = true, .running = {1}, .oldest_run = 0.1},
      .open = false};
  Contender busy{.activity = {.gpus = 1, .has_work = true, .running = {1}}};
  const std::array slices{&slice, &busy};
  Account(slices, 0.1);
  EXPECT_DOUBLE_EQ(slice.used, 0.05);
  EXPECT_DOUBLE_EQ(busy.used, 0.05);
  EXPECT_DOUBLE_EQ(slice.allowance, 0.05);

  slice.activity.proved = 0.1;
  Account(slices, 0);
  EXPECT_DOUBLE_EQ(slice.allowance, 0);
}

TEST(Turns, ATeamRunsTogetherAndKeepsOthersOut) {
  Model model;
  const Program& first = model.Add({.settings = {.team = 7}});
  const Program& second = model.Add({.settings = {.team = 7}});
  const Program& outsider = model.Add({.settings = {.weight = 2}});
  int together = 0;
  for (int i = 0; i < 1000; ++i) {
    model.Run(0.001);
    together += first.contender.open && second.contender.open ? 1 : 0;
    EXPECT_FALSE(first.contender.open && outsider.contender.open);
  }
  EXPECT_GT(together, 400);
  EXPECT_NEAR(outsider.done, first.done + second.done, 0.05);
}

}  // namespace
}  // namespace gpuslice::turns
