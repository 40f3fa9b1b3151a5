// Making and ending slices: placement and IMEX channels.

#include "agent/api/metrics.h"
#include "agent/testing/test_node.h"
#include "base/layout.h"

namespace gpuslice {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

Links AllLinked(size_t count, Link link) { return {count, std::vector(count, link)}; }

TEST(PlanPlacement, TakesTheTightestFitAndTheLowestIndex) {
  const std::vector<GpuSpace> gpus = {{9_GiB}, {3_GiB}, {5_GiB}, {5_GiB}};
  const Links links = AllLinked(4, Link::kNone);
  EXPECT_THAT(PlanPlacement({1, 4_GiB, gpus}, links), Optional(ElementsAre(2)));
  EXPECT_THAT(PlanPlacement({1, 9_GiB, gpus}, links), Optional(ElementsAre(0)));
  EXPECT_EQ(PlanPlacement({1, 9_GiB + kPage, gpus}, links), std::nullopt);
}

TEST(PlanPlacement, PrefersNvlinkThenSiblingsThenOneNumaNode) {
  std::vector<GpuSpace> gpus = {{1_GiB, 0}, {5_GiB, 0}, {1_GiB, 1}, {9_GiB, 1}};
  Links links = AllLinked(4, Link::kPcie);
  EXPECT_THAT(PlanPlacement({2, 1_GiB, gpus}, links), Optional(ElementsAre(0, 1)));
  gpus[0].has_sibling = gpus[2].has_sibling = true;
  EXPECT_THAT(PlanPlacement({2, 1_GiB, gpus}, links), Optional(ElementsAre(0, 2)));
  links[1][3] = links[3][1] = Link::kNvlink;
  EXPECT_THAT(PlanPlacement({2, 1_GiB, gpus}, links), Optional(ElementsAre(1, 3)));
}

TEST(PlanPlacement, NeedsPeerAccessBothWays) {
  Links links = AllLinked(2, Link::kNvlink);
  links[1][0] = Link::kNone;
  EXPECT_EQ(PlanPlacement({2, 1_GiB, {{1_GiB}, {1_GiB}}}, links), std::nullopt);
}

class PlacementTest : public NodeTest {
 protected:
  // GPU 0 is full, and GPU 1 is the tightest fit.
  std::vector<int> PlaceOn(const std::string& topology, int gpus) {
    options_.cards.hold_unsold = false;
    Boot("8x2Gi,topology=" + topology);
    Create(Spec("full", 1536_MiB));
    Create(Spec("half", 768_MiB));
    Create(Spec("wide", gpus * 512_MiB, "", gpus));
    return GpusOf("wide");
  }
};

TEST_F(PlacementTest, OnASwitchTakesTheTightestGpusOfOneNumaNode) {
  EXPECT_THAT(PlaceOn("nvswitch", 2), ElementsAre(1, 2));
  EXPECT_THAT(PlaceOn("nvswitch", 4), ElementsAre(4, 5, 6, 7));
}

TEST_F(PlacementTest, WithPairsTakesWholePairs) {
  EXPECT_THAT(PlaceOn("pairs", 2), ElementsAre(2, 3));
  EXPECT_THAT(PlaceOn("pairs", 6), ElementsAre(2, 3, 4, 5, 6, 7));
}

TEST_F(PlacementTest, OnPcieStaysInOneNumaNode) {
  EXPECT_THAT(PlaceOn("pcie", 3), ElementsAre(1, 2, 3));
  EXPECT_THAT(PlaceOn("pcie", 4), ElementsAre(4, 5, 6, 7));
}

TEST_F(PlacementTest, WithoutPeersOnlySingleGpusAreSold) {
  EXPECT_THAT(PlaceOn("none", 1), ElementsAre(1));
  EXPECT_THAT(node_->CreateSlice(Spec("two", 1_GiB, "", 2)),
              FailsWith(Code::kOutOfRange, "no 2 GPUs that can all reach each other"));
}

TEST_F(PlacementTest, SiblingsShareAGpuWhereTheyFit) {
  Boot("2x4Gi");
  Create(Spec("other", 3_GiB));
  Create(Spec("a", 1_GiB, "pod"));
  Create(Spec("b", 256_MiB, "pod"));
  Create(Spec("c", 256_MiB));
  EXPECT_THAT(GpusOf("b"), ElementsAre(1));
  EXPECT_THAT(GpusOf("c"), ElementsAre(0));
}

TEST_F(PlacementTest, TellsNeverFromNotNow) {
  Boot("2x4Gi");
  Create(Spec("a", 6_GiB, "", 2));
  EXPECT_THAT(node_->CreateSlice(Spec("b", 1_GiB)),
              FailsWith(Code::kResourceExhausted, "the most that is free is 636 MiB"));
  EXPECT_THAT(node_->CreateSlice(Spec("b", 4_GiB)), FailsWith(Code::kOutOfRange, "more GPUs"));
}

TEST_F(NodeTest, HoldsAllButTheHeadroomOrOnlyItsSlices) {
  Boot();
  EXPECT_EQ(DriverFree(), options_.cards.headroom);
  Create(Spec("a", 1_GiB + kPage));
  EXPECT_EQ(DriverFree(), options_.cards.headroom);

  options_.cards.hold_unsold = false;
  Boot();
  const Bytes free = DriverFree();
  Create(Spec("a", 1_GiB));
  EXPECT_EQ(DriverFree(), free - 1_GiB);
  Release("a");
  EXPECT_EQ(DriverFree(), free);
}

TEST_F(NodeTest, AnySizeIsSoldWhileAStrangerHasTheHeadroom) {
  Boot();
  const Chunk taken = CarveChunk(machine_->hardware->devices[0], DriverFree()).value();
  ASSERT_THAT(node_->CreateSlice(Spec("a", 1_GiB + kPage)), IsOk());
  ASSERT_THAT(Resize("a", 2_GiB + 10_MiB), IsOk());
  const Bytes rest = node_->Status().gpus(0).capacity_bytes() - Describe("a").bytes();
  ASSERT_THAT(node_->CreateSlice(Spec("b", rest)), IsOk());
  EXPECT_EQ(DriverFree(), 0);
}

TEST_F(NodeTest, ARepeatedRequestGivesTheSameSliceAndANameIsTakenOnce) {
  Boot();
  Create(Spec("a", 1_GiB));
  const std::string before = Books();
  EXPECT_EQ(Create(Spec("a", 2_GiB)).bytes(), 1_GiB);
  v1::SliceSpec namesake = Spec("b", 1_GiB);
  namesake.set_name("a");
  EXPECT_THAT(node_->CreateSlice(namesake), FailsWith(Code::kAlreadyExists, "another name"));
  EXPECT_TRUE(node_->ReleaseSlice("a").value());  // A name is not an id.
  EXPECT_EQ(Books(), before);
}

TEST_F(NodeTest, RefusesMalformedSpecs) {
  Boot();
  const std::string before = Books();
  auto expect_refusal = [&](const char* why, auto change) {
    v1::SliceSpec spec = Spec("a", 1_GiB);
    change(spec);
    EXPECT_THAT(node_->CreateSlice(spec), FailsWith(Code::kInvalidArgument, why));
  };
  expect_refusal("slice id", [](auto& spec) { spec.set_id("../../escape"); });
  expect_refusal("slice id", [](auto& spec) { spec.set_id("short"); });
  expect_refusal("control characters", [](auto& spec) { spec.set_name("two\nlines"); });
  expect_refusal("can't be", [](auto& spec) { spec.set_bytes(-1_GiB); });
  expect_refusal("can't be", [](auto& spec) { spec.set_bytes(INT64_MAX); });
  expect_refusal("maximum", [](auto& spec) { spec.set_max_bytes(-1); });
  expect_refusal("at most 16", [](auto& spec) { spec.set_gpu_count(~0U); });
  expect_refusal("upgrade", [](auto& spec) { spec.set_allocator(static_cast<v1::Allocator>(3)); });
  expect_refusal("can't see process", [](auto& spec) { spec.set_owner_pid(77); });
  EXPECT_EQ(Books(), before);
}

TEST_F(NodeTest, AReleasedSliceEndsWithItsLastProcess) {
  Boot();
  const std::string empty = Books();
  Create(Spec("a", 7_GiB));
  FakeProcess& process = Join("a");
  EXPECT_FALSE(node_->ReleaseSlice(IdOf("a")).value());
  RunFor(2s);
  EXPECT_TRUE(Describe("a").ending());
  EXPECT_EQ(process.Take(1_GiB), Result::kOk);
  EXPECT_THAT(node_->CreateSlice(Spec("b", 7_GiB)), FailsWith(Code::kResourceExhausted, "now"));
  End(process, "a");
  RunFor(200ms);
  EXPECT_EQ(Books(), empty);
}

TEST_F(NodeTest, ASliceEndsWithItsOwnerEvenIfThePidIsUsedAgain) {
  Boot();
  host().Start(50);
  v1::SliceSpec spec = Spec("a", 1_GiB);
  spec.set_owner_pid(50);
  Create(spec);
  RunFor(100ms);
  EXPECT_TRUE(Describe("a").has_spec());
  host().Start(50);
  RunFor(100ms);
  EXPECT_FALSE(Describe("a").has_spec());
}

TEST_F(NodeTest, MemoryThatIsStillMappedIsNotSoldAgain) {
  Boot("1x4Gi");
  Create(Spec("a", 3_GiB));
  FakeProcess& process = Join("a");
  ASSERT_EQ(process.Take(3_GiB), Result::kOk);
  auto inherited_by_a_child = std::move(process.mapped);
  End(process, "a");
  Release("a");
  EXPECT_THAT(node_->CreateSlice(Spec("b", 3_GiB)), FailsWith(Code::kResourceExhausted, "held"));
  inherited_by_a_child.clear();
  EXPECT_THAT(node_->CreateSlice(Spec("b", 3_GiB)), IsOk());
}

TEST_F(NodeTest, EndingSlicesOfOneNameHaveSeriesOfTheirOwn) {
  Boot();
  for (const char* name : {"a", "b"}) {
    v1::SliceSpec spec = Spec(name, 1_GiB);
    spec.set_name("same");
    Create(spec);
    Join(name);
    ASSERT_FALSE(node_->ReleaseSlice(IdOf(name)).value());
  }
  std::istringstream lines(RenderMetrics(node_->Status()));
  std::set<std::string> seen;
  for (std::string line; std::getline(lines, line);) EXPECT_TRUE(seen.insert(line).second) << line;
}

// A group is a pod, named as NAMESPACE/POD where that matters.
class ImexTest : public NodeTest {
 protected:
  absl::StatusOr<v1::Slice> Ask(const std::string& name, const std::string& group,
                                v1::HandleType type = v1::HANDLE_TYPE_AUTO) {
    v1::SliceSpec spec = Spec(name, 128_MiB, group);
    spec.set_handle_type(type);
    spec.mutable_tenant()->set_namespace_(group.substr(0, group.find('/')));
    return node_->CreateSlice(spec);
  }

  int ChannelFor(const std::string& name, const std::string& group) {
    const v1::Slice slice = Ask(name, group).value();
    return slice.has_imex_channel() ? static_cast<int>(slice.imex_channel()) : -1;
  }
};

TEST_F(ImexTest, NoChannelIsGivenThatAnotherNodeMayGiveToo) {
  Boot("1x4Gi,imex=3");
  EXPECT_EQ(ChannelFor("a", "a"), -1);
  EXPECT_THAT(Describe("a").handle_note(), HasSubstr("--imex-channels"));
  EXPECT_THAT(Ask("b", "b", v1::HANDLE_TYPE_FABRIC), FailsWith(Code::kOutOfRange, "set aside"));
}

TEST_F(ImexTest, ANamespacesChannelIsForAllItsPodsAndNoOthers) {
  options_.imex = {.own_channels = {{0, 1}}, .namespaces = {{"job", 0}, {"far", 7}}};
  Boot("1x4Gi,imex=3");
  EXPECT_EQ(ChannelFor("a", "other/a"), 1);
  EXPECT_EQ(ChannelFor("b", "other/b"), -1);
  EXPECT_EQ(ChannelFor("rank-0", "job/rank-0"), 0);
  EXPECT_EQ(ChannelFor("rank-1", "job/rank-1"), 0);
  EXPECT_FALSE(Ask("rank-2", "job/rank-2", v1::HANDLE_TYPE_POSIX)->has_imex_channel());
  EXPECT_THAT(Ask("c", "far/c", v1::HANDLE_TYPE_FABRIC), FailsWith(Code::kOutOfRange, "channel 7"));
}

TEST_F(ImexTest, ANamespaceWaitsForItsChannelWhileAnEarlierPodHasIt) {
  options_.imex.own_channels = {0, 2};
  Boot("1x4Gi,imex=3");
  EXPECT_EQ(ChannelFor("early", "other/early"), 0);
  options_.imex = {.namespaces = {{"job", 0}}};
  Restart();
  EXPECT_THAT(Ask("a", "job/a", v1::HANDLE_TYPE_FABRIC),
              FailsWith(Code::kResourceExhausted, "another pod"));
  Release("early");
  EXPECT_EQ(ChannelFor("a", "job/a"), 0);
}

TEST_F(ImexTest, ChannelsThatCannotBeListedAreNotTakenForNone) {
  options_.imex.namespaces = {{"job", 0}};
  Boot("1x4Gi,imex=3");
  const fs::path channels = machine_->hardware->dev_dirs[0] / layout::kImexDir;
  fs::remove_all(channels);
  fs::create_symlink(channels, channels);
  EXPECT_THAT(Ask("a", "job/a"), FailsWith(Code::kInternal, "cannot list"));
  EXPECT_THAT(Ask("b", "job/b", v1::HANDLE_TYPE_POSIX), IsOk());
  EXPECT_THAT(Ask("c", "other/c"), IsOk());
}

TEST_F(ImexTest, AChannelBelongsToOneGroupUntilItsLastSliceEnds) {
  options_.imex.own_channels = {0, 63};
  Boot("1x4Gi,imex=3");
  EXPECT_EQ(ChannelFor("a1", "a"), 0);
  EXPECT_EQ(ChannelFor("alone", ""), 1);
  EXPECT_EQ(ChannelFor("a2", "a"), 0);
  EXPECT_EQ(ChannelFor("also-alone", ""), 2);
  Restart();
  Release("a1");
  EXPECT_EQ(ChannelFor("b", "b"), -1);
  EXPECT_THAT(Describe("b").handle_note(), HasSubstr("belongs to another pod"));
  EXPECT_THAT(Ask("c", "c", v1::HANDLE_TYPE_FABRIC), FailsWith(Code::kResourceExhausted, "posix"));
  Release("a2");
  EXPECT_EQ(ChannelFor("c", "c"), 0);
}

TEST_F(ImexTest, OnlyAllowedChannelsAreGivenAndOnlyIfWanted) {
  options_.imex.own_channels = {2, 2};
  Boot("1x4Gi,imex=4");
  EXPECT_FALSE(Ask("a", "a", v1::HANDLE_TYPE_POSIX)->has_imex_channel());
  EXPECT_EQ(ChannelFor("b", "b"), 2);
  EXPECT_EQ(ChannelFor("c", "c"), -1);
}

TEST_F(ImexTest, WithNoChannelAutoSaysWhyAndFabricIsAnError) {
  Boot();
  const std::string before = Books();
  EXPECT_THAT(Ask("a", "", v1::HANDLE_TYPE_FABRIC),
              FailsWith(Code::kOutOfRange, "no IMEX channel"));
  EXPECT_EQ(Books(), before);
  const v1::Slice slice = Ask("a", "").value();
  EXPECT_EQ(slice.spec().handle_type(), v1::HANDLE_TYPE_POSIX);
  EXPECT_THAT(slice.handle_note(), HasSubstr("no IMEX channel"));
}

}  // namespace
}  // namespace gpuslice
