// One slice's budget: accounts, recalls, resizes and malformed requests.

#include <sys/socket.h>

#include "agent/testing/test_node.h"

namespace gpuslice {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr Bytes kContext = FakeProcess::kContext;

TEST(Account, OverheadIsWhatNvmlShowsBeyondKnownAllocations) {
  const Account account{.loans = {.lent = 1_GiB, .unlisted = 2_GiB}, .stranded_bytes = 256_MiB};
  EXPECT_EQ(account.OverheadFor(1_GiB + 256_MiB + 512_MiB), 520_MiB);
  EXPECT_EQ(account.OverheadFor(100_MiB), 0);
}

TEST(Account, AnOpenLoanIsNotChargedTwice) {
  const Account account{.loans = {.open = 1_GiB}, .overhead = 520_MiB};
  EXPECT_EQ(account.OverheadFor(512_MiB), 520_MiB);
  EXPECT_EQ(account.OverheadFor(512_MiB + 1_GiB), 520_MiB);
  EXPECT_EQ(account.OverheadFor(612_MiB + 1_GiB), 620_MiB);
}

TEST(Account, AFreeThatNvmlShowsFirstIsNotCreditedTwice) {
  const Time now;
  Account account{.loans = {.lent = 256_MiB, .open = 1_GiB}, .overhead = 520_MiB};
  account.SetOverhead(account.OverheadFor(512_MiB), now);  // The 256 MiB have been freed.
  account.Restate({.open = 1_GiB}, now);
  account.SetOverhead(account.OverheadFor(512_MiB), now);
  EXPECT_EQ(account.Charge(), 520_MiB + 1_GiB);
}

TEST(Account, AProcessThatNvmlNeverListsIsChargedAGuess) {
  Account account{.loans = {.contexts = 2}};
  EXPECT_GT(account.OverheadFor(std::nullopt), 2 * kContext);
  account.ever_listed = true;
  EXPECT_EQ(account.OverheadFor(std::nullopt), 0);
}

class SliceTest : public NodeTest {
 protected:
  SliceTest() {
    Boot();
    Create(Spec("a", 2_GiB));
  }

  FakeProcess& JoinGrowing(Bytes bytes, Bytes ceiling) {
    v1::SliceSpec spec = Spec("g", bytes);
    spec.set_max_bytes(ceiling);
    Create(spec);
    return Join("g");
  }
};

TEST_F(SliceTest, ProcessesChunksAndLoansShareOneBudget) {
  FakeProcess& first = Join("a");
  FakeProcess& second = Join("a");
  ASSERT_EQ(first.MakeContext(), Result::kOk);
  ASSERT_EQ(first.Lend(512_MiB), Result::kOk);
  const Bytes rest = 2_GiB - kContext - 512_MiB - Share::kSlack;
  EXPECT_EQ(second.Take(rest + 1), Result::kOutOfMemory);
  EXPECT_EQ(second.Take(rest), Result::kOk);
  EXPECT_EQ(first.Borrow(kPage), Result::kOutOfMemory);
  EXPECT_EQ(first.Take(kPage, 0, wire::kTrial), Result::kOutOfMemory);
  EXPECT_EQ(Describe("a").refusals(), 2);
  EXPECT_EQ(Describe("a").shares(0).lent_bytes(), kContext + 512_MiB);

  first.Repay();
  EXPECT_EQ(second.Take(512_MiB), Result::kOk);
  EXPECT_EQ(DriverFree(), options_.cards.headroom);
}

TEST_F(SliceTest, AFloodOfRequestsIsRefusedForAMomentAndCostsNoNeighbour) {
  Create(Spec("b", 1_GiB));
  FakeProcess& flood = Join("a");
  int64_t served = 0;
  while (flood.Ask({.op = Op::kUnexport}) == Result::kOk)
    ASSERT_LT(++served, limits::kRequestBurst);
  EXPECT_EQ(served, limits::kRequestBurst - 2);  // The connection and its hello count too.
  EXPECT_EQ(flood.Take(kPage), Result::kBusy);
  EXPECT_EQ(Join("b").Take(kPage), Result::kOk);
  EXPECT_THAT(EventsWith("Throttled"), ElementsAre(HasSubstr("requests a second")));
  host().Advance(1ms);
  EXPECT_EQ(flood.Take(kPage), Result::kOk);
}

TEST_F(SliceTest, AGuessIsLentAsFarAsItFits) {
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.Borrow(3_GiB, 0, wire::kUpTo), Result::kOk);
  EXPECT_EQ(process.answer.head.bytes, 2_GiB);
  ASSERT_TRUE(process.Allocate(2_GiB + 100_MiB));
  EXPECT_EQ(process.Settle(), wire::kOverLimit);
}

TEST_F(SliceTest, ADeadProcessGivesEverythingBack) {
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.MakeContext(), Result::kOk);
  ASSERT_EQ(process.Take(512_MiB), Result::kOk);
  ASSERT_EQ(process.Borrow(512_MiB), Result::kOk);
  End(process, "a");
  EXPECT_EQ(Used("a"), 0);
  EXPECT_EQ(DriverFree(), options_.cards.headroom);
}

TEST_F(SliceTest, AProcessMayDieWithARequestUnderWay) {
  for (const Op op : {Op::kBorrow, Op::kTake, Op::kCreateNamed}) {
    FakeProcess& process = Join("a");
    ASSERT_EQ(process.Take(2_GiB), Result::kOk);
    process.DieUnnoticed();
    process.Ask({.op = op, .token = 1, .bytes = 1_GiB}, "name");
    End(process, "a");
    RunFor(100ms);
    ASSERT_EQ(Used("a"), 0);
  }
}

TEST_F(SliceTest, LentMemoryThatAStrangerTookIsMadeUpFromThePool) {
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.Borrow(1_GiB), Result::kOk);
  ASSERT_TRUE(Spawn("a").Allocate(DriverFree()));
  EXPECT_EQ(process.Settle(), wire::kContended);
  EXPECT_EQ(process.Take(2_GiB), Result::kOk);
}

TEST_F(SliceTest, AnOpenLoanIsSafeFromThePoolAndFromOtherSlices) {
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.Borrow(2_GiB), Result::kOk);
  Create(Spec("b", 1_GiB + kPage));
  ASSERT_EQ(Join("b").Take(3 * kPage), Result::kOk);
  RunFor(1s);
  EXPECT_TRUE(process.Allocate(2_GiB));
}

TEST_F(SliceTest, CachedChunksAreRecalledForASibling) {
  FakeProcess& hoarder = Join("a");
  FakeProcess& sibling = Join("a");
  ASSERT_EQ(hoarder.Take(2_GiB), Result::kOk);
  const std::vector<wire::Entry> chunks = hoarder.answer.entries;
  hoarder.ShowCached(1_GiB);
  EXPECT_EQ(Used("a"), 1_GiB);
  EXPECT_EQ(sibling.Take(1_GiB + kPage), Result::kOutOfMemory);
  EXPECT_FALSE(hoarder.Recalled());
  EXPECT_EQ(sibling.Take(1_GiB), Result::kRetry);
  EXPECT_TRUE(hoarder.Recalled());
  hoarder.ShowCached(0);
  ASSERT_EQ(hoarder.Return({chunks.begin(), chunks.begin() + 8}), Result::kOk);
  EXPECT_EQ(sibling.Take(1_GiB), Result::kOk);
}

TEST_F(SliceTest, ASiblingWaitsForTheSparesOfABatchThatIsArriving) {
  FakeProcess& taker = Join("a");
  FakeProcess& sibling = Join("a");
  taker.Show({.arriving = {1_GiB - kPage}});
  ASSERT_EQ(taker.Take(1_GiB), Result::kOk);
  EXPECT_EQ(sibling.Take(1536_MiB), Result::kRetry);
  taker.Show({});
  EXPECT_EQ(sibling.Take(1536_MiB), Result::kOutOfMemory);
}

TEST_F(SliceTest, AnAnswerThatMakesProgressIsWaitedFor) {
  FakeProcess& slow = Join("a");
  FakeProcess& sibling = Join("a");
  ASSERT_EQ(slow.Lend(2_GiB), Result::kOk);
  for (Bytes left = 2_GiB; left > 1_GiB; left -= 256_MiB) {
    slow.Show({.freed = {{.cached = left}}});
    ASSERT_EQ(sibling.Take(1_GiB), Result::kRetry);
    host().Advance(600ms);
    slow.loans[0].lent -= 256_MiB;
    slow.Settle();
  }
}

TEST_F(SliceTest, ACallThatOnlyCachedMemoryCoversIsToldToWaitForIt) {
  FakeProcess& hoarder = Join("a");
  FakeProcess& caller = Join("a");
  ASSERT_EQ(hoarder.Take(2_GiB), Result::kOk);
  hoarder.ShowCached(1_GiB);
  ASSERT_TRUE(caller.Allocate(100_MiB));
  EXPECT_EQ(caller.Settle(), wire::kRecalling);
  hoarder.ShowCached(0);  // Its program has used the memory again.
  EXPECT_EQ(caller.Settle(), wire::kOverLimit);
}

TEST_F(SliceTest, ASliceGrowsOnlyByWhatItsCachesLack) {
  FakeProcess& hoarder = JoinGrowing(1_GiB, 3_GiB);
  FakeProcess& sibling = Join("g");
  ASSERT_EQ(hoarder.Take(1_GiB), Result::kOk);
  const std::vector<wire::Entry> chunks = hoarder.answer.entries;
  hoarder.ShowCached(1_GiB);
  EXPECT_EQ(sibling.Take(1_GiB + kPage), Result::kRetry);
  hoarder.ShowCached(0);
  ASSERT_EQ(hoarder.Return(chunks), Result::kOk);
  EXPECT_EQ(sibling.Take(1_GiB + kPage), Result::kOk);
  EXPECT_EQ(Describe("g").bytes(), 1_GiB + 256_MiB);
}

TEST_F(SliceTest, AStoppedProcessIsNotWaitedForOrRobbed) {
  FakeProcess& stopped = Join("a");
  FakeProcess& sibling = Join("a");
  ASSERT_EQ(stopped.Take(1_GiB), Result::kOk);
  stopped.ShowCached(1_GiB);
  ASSERT_EQ(stopped.Borrow(512_MiB), Result::kOk);
  EXPECT_EQ(sibling.Take(1_GiB), Result::kRetry);
  EXPECT_EQ(sibling.Take(1_GiB, 0, wire::kLastTry), Result::kOutOfMemory);
  RunFor(6s);
  EXPECT_EQ(sibling.Take(1_GiB), Result::kOutOfMemory);
  EXPECT_EQ(sibling.Take(512_MiB), Result::kOk);
  EXPECT_TRUE(stopped.Allocate(512_MiB));
}

TEST_F(SliceTest, GrowsAndShrinksAsFarAsItsUse) {
  FakeProcess& process = Join("a");
  ASSERT_THAT(Resize("a", 4_GiB), IsOk());
  ASSERT_EQ(process.Take(3_GiB), Result::kOk);
  EXPECT_THAT(Resize("a", 2_GiB), FailsWith(Code::kFailedPrecondition, "3 GiB is in use"));
  EXPECT_THAT(Resize("a", 8_GiB), FailsWith(Code::kResourceExhausted, "no slice has reserved"));
  EXPECT_THAT(Describe("a").last_resize_error(), HasSubstr("from 4 GiB to 8 GiB"));
  EXPECT_THAT(Resize("a", 0), FailsWith(Code::kInvalidArgument, "can't be"));
  EXPECT_THAT(Resize("b", 1_GiB), FailsWith(Code::kNotFound, "no slice"));

  ASSERT_THAT(Resize("a", 3_GiB), IsOk());
  EXPECT_EQ(process.Take(kPage), Result::kOutOfMemory);
  EXPECT_EQ(Describe("a").last_resize_error(), "");
  EXPECT_THAT(EventsWith("Resized"), ElementsAre("resized from 2 GiB to 4 GiB", testing::_));
  EXPECT_THAT(EventsWith("ResizeRefused"), SizeIs(2));
  EXPECT_EQ(DriverFree(), options_.cards.headroom);
}

TEST_F(SliceTest, AShrinkRecallsCachesAndGivesUpOnAStoppedProcess) {
  FakeProcess& stopped = Join("a");
  ASSERT_EQ(stopped.Take(2_GiB), Result::kOk);
  stopped.ShowCached(2_GiB);
  host().TickOnRead(50ms);
  EXPECT_THAT(Resize("a", 1_GiB), FailsWith(Code::kFailedPrecondition, "2 GiB is in use"));
  EXPECT_TRUE(stopped.Recalled());
}

TEST_F(SliceTest, GrowsOnDemandInStepsUpToTheCeiling) {
  FakeProcess& process = JoinGrowing(1_GiB, 2_GiB);
  EXPECT_EQ(process.Take(1_GiB + kPage, 0, wire::kTrial), Result::kOutOfMemory);
  EXPECT_EQ(process.Take(1_GiB + kPage), Result::kOk);
  EXPECT_EQ(Describe("g").bytes(), 1_GiB + 256_MiB);
  EXPECT_EQ(process.Take(1_GiB), Result::kOutOfMemory);
  EXPECT_EQ(Describe("g").bytes(), 1_GiB + 256_MiB);
  EXPECT_EQ(process.Borrow(1_GiB - kPage), Result::kOk);
  EXPECT_EQ(Describe("g").bytes(), 2_GiB);
}

TEST_F(SliceTest, AGuessPastTheCeilingStillGrowsTheSlice) {
  FakeProcess& process = JoinGrowing(256_MiB, 600_MiB);
  ASSERT_EQ(process.Borrow(640_MiB, 0, wire::kUpTo), Result::kOk);
  EXPECT_EQ(process.answer.head.bytes, 600_MiB);
}

TEST_F(SliceTest, ACallThatEndsJustBelowTheCeilingIsNotUndone) {
  FakeProcess& process = JoinGrowing(1_GiB, 1_GiB + 128_MiB);
  ASSERT_EQ(process.Borrow(1_GiB), Result::kOk);
  ASSERT_TRUE(process.Allocate(1_GiB + 100_MiB));
  EXPECT_EQ(process.Settle(), 0);
  EXPECT_EQ(Describe("g").bytes(), 1_GiB + 128_MiB);
}

TEST_F(SliceTest, GrowthOnDemandOnAFullGpuIsRefusedWithOneEvent) {
  FakeProcess& process = JoinGrowing(5_GiB, 8_GiB);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(process.Take(6_GiB), Result::kOutOfMemory);
  EXPECT_THAT(EventsWith("ResizeRefused"), ElementsAre(HasSubstr("cannot grow on demand")));
  EXPECT_EQ(process.Take(5_GiB + 600_MiB), Result::kOk) << "less than a whole step fits";
}

TEST_F(SliceTest, OnlyGrowthTakesTheReserveAndAShrinkSellsNothingTwice) {
  options_.cards.growth_reserve = 2_GiB;
  Boot();
  Create(Spec("a", 5_GiB));
  EXPECT_THAT(node_->CreateSlice(Spec("b", 1_GiB)), FailsWith(Code::kResourceExhausted, "636"));
  ASSERT_THAT(Resize("a", 7_GiB), IsOk());
  EXPECT_THAT(node_->CreateSlice(Spec("b", 636_MiB)), IsOk());
  ASSERT_THAT(Resize("a", 1_GiB), IsOk());
  EXPECT_THAT(node_->CreateSlice(Spec("c", kPage)), FailsWith(Code::kResourceExhausted, "now"));
}

TEST_F(SliceTest, RequestsNeedAProperHello) {
  FakeProcess& process = Spawn("a");
  EXPECT_EQ(process.Take(kPage), Result::kInvalid);
  EXPECT_EQ(process.Ask({.op = Op::kHello, .token = 1}), Result::kInvalid) << "no gauges";
  EXPECT_EQ(process.Hello(0), Result::kInvalid);
  EXPECT_EQ(process.Ask({.op = Op::kQuery}), Result::kOk);
  EXPECT_EQ(process.answer.head.bytes, 2_GiB);
  EXPECT_THAT(Describe("a").pids(), IsEmpty());
  EXPECT_EQ(process.Hello(), Result::kOk);
  EXPECT_EQ(process.Hello(), Result::kInvalid);
}

TEST_F(SliceTest, BadRequestsAreAnsweredAndChangeNothing) {
  FakeProcess& owner = Join("a");
  ASSERT_EQ(owner.Take(128_MiB), Result::kOk);
  const std::vector<wire::Entry> others = owner.answer.entries;
  FakeProcess& process = Join("a");
  const std::string before = Books();
  EXPECT_EQ(process.Ask({.version = 2, .op = Op::kTake}), Result::kUnsupported);
  EXPECT_EQ(process.Ask({.op = static_cast<Op>(200)}), Result::kUnsupported);
  EXPECT_EQ(process.Ask({.op = Op::kQuery, .gpu = 1}), Result::kNotFound);
  EXPECT_EQ(process.Take(kPage, 255), Result::kWrongGpu);
  EXPECT_EQ(process.Take(0), Result::kInvalid);
  EXPECT_EQ(process.Take(kMaxBytes, 0, wire::kTrial), Result::kOutOfMemory);
  EXPECT_EQ(process.Ask({.op = Op::kFetch}, "", others), Result::kNotFound);
  EXPECT_EQ(process.Ask({.op = Op::kExport, .token = 1}, "", others), Result::kNotFound);
  EXPECT_EQ(process.Return(others), Result::kOk);
  EXPECT_EQ(process.Ask({.op = Op::kClaim}, "", {{1, kMaxBytes}}), Result::kInvalid);
  EXPECT_EQ(process.Publish("", kPage), Result::kInvalid);
  EXPECT_EQ(process.Publish(std::string(256, 'x'), kPage), Result::kInvalid);
  EXPECT_EQ(Books(), before);
}

TEST_F(SliceTest, AMalformedMessageEndsOnlyItsConnection) {
  const std::string whole = wire::Encode({.head = {.op = Op::kTake, .bytes = kPage}, .text = "x"});
  for (const std::string& bytes :
       {whole.substr(0, 10), whole.substr(0, whole.size() - 1), whole + "x",
        whole + std::string(wire::kMaxMessage, 'x'),
        wire::Encode({.head = {.op = Op::kTake, .bytes = -kPage}}),
        wire::Encode({.head = {.op = Op::kSettle, .loans = {.lent = -1_GiB}}})}) {
    const int socket = Join("a").socket();
    ASSERT_EQ(send(socket, bytes.data(), bytes.size(), 0), bytes.size());
    char byte = 0;
    EXPECT_EQ(recv(socket, &byte, 1, 0), 0);
  }
  EXPECT_EQ(Join("a").Take(2_GiB), Result::kOk);
}

TEST_F(SliceTest, AnAbsurdOpenLoanDoesNotStopNeighboursFromCarving) {
  options_.cards.hold_unsold = false;
  Boot();
  Create(Spec("a", 1_GiB));
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.Borrow(kPage), Result::kOk);
  ASSERT_EQ(process.Ask({.op = Op::kSettle, .loans = {.open = kMaxBytes}}), Result::kOk);
  EXPECT_THAT(node_->CreateSlice(Spec("b", 4_GiB)), IsOk());
}

}  // namespace
}  // namespace gpuslice
