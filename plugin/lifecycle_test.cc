// The Preparer and the Reconciler together, from a container's start to its pod's end.
#include "plugin/event_relay.h"
#include "plugin/fakes.h"
#include "plugin/preparer.h"
#include "plugin/reconciler.h"
#include "tests/temp_dir.h"

namespace gpuslice::plugin {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr char kTarget[] = "gpuslice.io/target-memory";

class LifecycleTest : public testing::Test {
 protected:
  enum Kind { kApp, kInit };

  LifecycleTest() {
    MakeInstallation(dir_.path() / "lib");
    shims_ = ShimStore::Create(dir_.path() / "lib", dir_.path() / "shims").value();
    RestartPlugin();
  }

  void RestartPlugin() {
    offers_.emplace();
    seen_ = 0;
    reconciler_.emplace(node_, *offers_, dir_.path() / "plugin.json", 2);
  }

  // Does what the scheduler and the kubelet do. A pod's name is its UID, up to any dot.
  Grant Admit(const std::string& uid, const std::string& container, const Tokens& tokens,
              Kind kind = kApp) {
    Pod& pod = pods_.pods[uid];
    pod.uid = uid;
    pod.name_space = "ns";
    pod.name = uid.substr(0, uid.find('.'));
    pod.containers.insert(container);
    if (kind == kInit) pod.plain_init.insert(container);
    if (kind == kApp) kubelet_.listed.push_back({"ns", pod.name, {{container, tokens}}});
    return kubelet_.grants.emplace_back(Grant{NewGrantId(), uid, container, tokens});
  }

  absl::Status Start(const Grant& grant) {
    const Preparer preparer(
        node_, {.state_dir = dir_.path()}, *shims_, [&] { Pass(); },
        [&](absl::Duration) { on_sleep_(); });
    return preparer.Prepare(grant.tokens);
  }

  Grant Run(const std::string& uid, const Tokens& tokens) {
    Grant grant = Admit(uid, "main", tokens);
    EXPECT_EQ(Start(grant), absl::OkStatus());
    return grant;
  }

  void Pass(absl::Duration later = absl::Seconds(1)) {
    now_ += later;
    EXPECT_EQ(reconciler_->Pass(now_), absl::OkStatus());
  }

  void Annotate(const std::string& uid, const std::string& key, const std::string& value) {
    pods_.pods[uid].annotations[key] = value;
    Pass();
  }

  std::vector<std::string> Slices() const {
    std::vector<std::string> slices;
    for (const v1::Slice& slice : agent_.status.slices()) {
      slices.push_back(absl::StrCat(slice.spec().name(), " ", slice.bytes() / 1_GiB));
    }
    return slices;
  }

  // Returns the id of the slice that the grant's CDI spec mounts; empty if it has no spec.
  std::string MountedBy(const Grant& grant) const {
    const std::string spec =
        ReadFile(dir_.path() / absl::StrCat(kDomain, "_", grant.id, ".json")).value_or("");
    const size_t at = spec.find("/slices/");
    return at == std::string::npos ? "" : spec.substr(at + 8, grant.id.size());
  }

  int Healthy() {
    uint64_t seen = 0;
    const Offer offer = offers_->Next(seen, absl::ZeroDuration()).value();
    return static_cast<int>(std::ranges::count(offer, true, &Offer::value_type::second));
  }

  bool Resent() { return offers_->Next(seen_, absl::ZeroDuration()).has_value(); }

  const TempDir dir_;
  FakeAgent agent_{dir_.path(), 20_GiB};
  FakeKubelet kubelet_;
  FakePods pods_;
  FakeEvents events_;
  const CdiSpecs specs_{dir_.path(), kDomain};
  Node node_{kDomain, agent_, kubelet_, &pods_, events_, specs_};
  std::optional<ShimStore> shims_;
  std::optional<OfferBoard> offers_;
  std::optional<Reconciler> reconciler_;
  std::function<void()> on_sleep_ = [] {};
  uint64_t seen_ = 0;
  absl::Time now_;
};

TEST_F(LifecycleTest, AContainerKeepsItsSliceUntilItsGrantGoes) {
  const Grant grant = Run("a", TokenRange(0, 8));
  EXPECT_EQ(agent_.At(grant.id).spec().group(), "a");
  pods_.pods.clear();  // A restart needs no API server.
  EXPECT_EQ(Start(grant), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 8"));
  EXPECT_EQ(MountedBy(grant), grant.id);

  kubelet_.grants.clear();
  Pass();
  EXPECT_THAT(Slices(), IsEmpty());
  EXPECT_THAT(specs_.List(), IsEmpty());
  EXPECT_THAT(events_.lines, IsEmpty());
}

TEST_F(LifecycleTest, AnEmptyPodListOnlyAsksForANewCheckpoint) {
  Run("a", TokenRange(0, 8));
  Resent();
  Pass();
  EXPECT_FALSE(Resent());
  kubelet_.listed.clear();
  Pass();
  EXPECT_TRUE(Resent());
  Pass(absl::Minutes(1));
  EXPECT_TRUE(Resent());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 8"));
}

TEST_F(LifecycleTest, NothingIsReleasedWithoutACheckpointOrIfItIsNoPods) {
  const Grant grant = Run("a", TokenRange(0, 8));
  kubelet_.checkpoint_error = absl::NotFoundError("no checkpoint");
  EXPECT_THAT(reconciler_->Pass(now_), FailsWith("no checkpoint"));
  EXPECT_EQ(MountedBy(grant), grant.id);
  kubelet_ = {};
  agent_.At(grant.id).mutable_spec()->set_id("from-the-cli");
  Pass();
  EXPECT_EQ(Slices().size(), 1);
}

TEST_F(LifecycleTest, ARestartedPluginOffersItsTokensWithoutTheAgent) {
  Run("a", TokenRange(0, 8));
  Annotate("a", kTarget, "11Gi");
  agent_.down = true;
  RestartPlugin();
  EXPECT_EQ(Healthy(), 17);

  MakeFile(dir_.path() / "plugin.json", "{\"version\": 1, \"supply\": [");
  RestartPlugin();
  agent_.down = false;
  Pass();
  EXPECT_EQ(Healthy(), 17);
}

TEST_F(LifecycleTest, AnInitContainersSliceEndsBeforeTheNextBegins) {
  const Grant init = Admit("a", "init", TokenRange(0, 16), kInit);
  const Grant sidecar = Admit("a", "sidecar", TokenRange(0, 4));
  const Grant main = Admit("a", "main", TokenRange(4, 8));
  EXPECT_EQ(Start(init), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/init 16"));
  EXPECT_EQ(Start(sidecar), absl::OkStatus());
  EXPECT_EQ(Start(main), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/sidecar 4", "ns/a/main 8"));
}

TEST_F(LifecycleTest, AnInitContainersSliceStaysUntilItCanBeReplaced) {
  const Grant init = Admit("a", "init", TokenRange(0, 16), kInit);
  const Grant main = Admit("a", "main", TokenRange(0, 8));
  EXPECT_EQ(Start(init), absl::OkStatus());
  agent_.At(init.id).add_pids(42);
  EXPECT_THAT(Start(main), FailsWith("it has a process"));
  EXPECT_FALSE(agent_.At(init.id).ending());
  EXPECT_THAT(events_.lines, ElementsAre("a WaitingForMemory: it has a process"));

  on_sleep_ = [&] { agent_.At(init.id).clear_pids(); };
  EXPECT_EQ(Start(main), absl::OkStatus());
  EXPECT_THAT(agent_.At(main.id).spec().replaces(), ElementsAre(init.id));
}

TEST_F(LifecycleTest, ASidecarThatRestartsLeavesARunningInitContainerAlone) {
  const Grant sidecar = Admit("a", "sidecar", TokenRange(0, 4));
  const Grant init = Admit("a", "init", TokenRange(4, 8), kInit);
  for (const Grant& grant : {sidecar, init, sidecar}) EXPECT_EQ(Start(grant), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/sidecar 4", "ns/a/init 8"));
}

TEST_F(LifecycleTest, AnInitContainerWithTheSameTokensSharesTheLaterSlice) {
  const Grant first = Admit("a", "first", TokenRange(0, 12), kInit);
  const Grant second = Admit("a", "second", TokenRange(0, 16), kInit);
  const Grant main = Admit("a", "main", TokenRange(0, 12));
  EXPECT_EQ(Start(first), absl::OkStatus());
  EXPECT_EQ(MountedBy(first), main.id);
  EXPECT_EQ(Start(second), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/second 16"));
  EXPECT_EQ(Start(main), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 12"));
}

TEST_F(LifecycleTest, DuplicatedTokensGiveSeparateSlices) {
  const std::vector<Grant> grants = {Admit("a", "main", TokenRange(0, 4)),
                                     Admit("a", "other", TokenRange(0, 4)),
                                     Admit("b", "main", TokenRange(0, 4))};
  EXPECT_EQ(Start(grants[0]), absl::OkStatus());
  EXPECT_THAT(Slices(), UnorderedElementsAre("ns/a/main 4", "ns/a/other 4", "ns/b/main 4"));
  for (const Grant& grant : grants) EXPECT_EQ(MountedBy(grant), grant.id);
}

TEST_F(LifecycleTest, AForceDeletedPodKeepsItsNameAndMemoryWhileItLives) {
  const Grant old = Run("a.1", TokenRange(0, 8));
  agent_.At(old.id).add_pids(42);
  kubelet_ = {};
  const Grant fresh = Run("a.2", TokenRange(0, 8));
  EXPECT_TRUE(agent_.At(old.id).ending());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 8", "ns/a/main/" + fresh.id + " 8"));

  const Grant waiting = Admit("b", "main", TokenRange(8, 8));
  EXPECT_THAT(Start(waiting), FailsWith("no room"));
  EXPECT_EQ(MountedBy(waiting), "");
  EXPECT_THAT(events_.lines, ElementsAre("b WaitingForMemory: no room"));
  on_sleep_ = [&] { agent_.End(old.id); };
  EXPECT_EQ(Start(waiting), absl::OkStatus());
}

TEST_F(LifecycleTest, AStandaloneKubeletNamesThePod) {
  node_.pods = nullptr;
  RestartPlugin();
  const Grant init = Admit("a.1", "init", TokenRange(0, 8), kInit);
  const Grant main = Admit("a.1", "main", TokenRange(0, 4));
  const Grant unlisted = Admit("b.1", "init", TokenRange(8, 2), kInit);
  for (const Grant& grant : {init, main, unlisted}) EXPECT_EQ(Start(grant), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 4", "/b.1/init 2"));
}

TEST_F(LifecycleTest, ADoubtfulContainerDoesNotStart) {
  EXPECT_THAT(Start({.tokens = TokenRange(0, 1)}), FailsWith("checkpoint has no record"));
  const Grant grant = Admit("a", "main", TokenRange(0, 4));
  Annotate("a", "gpuslice.io/gpus", "two");
  EXPECT_THAT(Start(grant), FailsWith("not a number of GPUs"));
  Annotate("a", "gpuslice.io/gpus", "2");
  EXPECT_THAT(Start(grant), FailsWith("the node has 1 GPU"));
  EXPECT_THAT(events_.lines,
              ElementsAre(HasSubstr("a InvalidAnnotation"), HasSubstr("a SliceImpossible")));
  pods_.pods.clear();
  EXPECT_THAT(Start(grant), FailsWith("cannot read the pod's annotations"));
  agent_.down = true;
  EXPECT_THAT(Start(grant), FailsWith("the agent is down"));
  EXPECT_THAT(specs_.List(), IsEmpty());
}

TEST_F(LifecycleTest, SizeAnnotationsHoldFromTheStartAndAfterAReboot) {
  const Grant grant = Admit("a", "main", TokenRange(0, 4));
  pods_.pods["a"].annotations = {{kTarget, "6Gi"}, {"gpuslice.io/max-memory", "8Gi"}};
  EXPECT_EQ(Start(grant), absl::OkStatus());
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 6"));
  EXPECT_EQ(agent_.At(grant.id).spec().max_bytes(), 8_GiB);

  v1::SliceSpec as_made = agent_.At(grant.id).spec();
  as_made.clear_max_bytes();
  agent_.End(grant.id);
  ASSERT_TRUE(agent_.CreateSlice(as_made).ok());
  RestartPlugin();
  Pass();
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 6"));
}

TEST_F(LifecycleTest, GrowthIsWithdrawnAndAShrinkReturnsIt) {
  Run("a", TokenRange(0, 8));
  Annotate("a", kTarget, "14Gi");
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 14"));
  EXPECT_EQ(Healthy(), 14);
  pods_.pods["a"].annotations.clear();
  Pass();
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 8"));
  EXPECT_EQ(Healthy(), 20);
}

TEST_F(LifecycleTest, AnUnchangedAnnotationDoesNotUndoOtherResizes) {
  const Grant grant = Run("a", TokenRange(0, 8));
  Annotate("a", kTarget, "10Gi");
  agent_.At(grant.id).set_bytes(12_GiB);
  RestartPlugin();
  Pass();
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 12"));
  EXPECT_EQ(Healthy(), 16);
}

TEST_F(LifecycleTest, ABadAnnotationGetsAnEventAndChangesNothing) {
  Run("a", TokenRange(0, 8));
  Annotate("a", kTarget, "10Gi");
  Admit("starting", "main", TokenRange(8, 8));
  for (const char* value : {"lots", "17Gi", "13Gi"}) Annotate("a", kTarget, value);
  Annotate("a", "gpuslice.io/max-memroy", "12Gi");
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 10"));
  EXPECT_THAT(
      events_.lines,
      UnorderedElementsAre(HasSubstr("is not a size"), HasSubstr("too large"),
                           HasSubstr("a ResizeRefused: cannot grow"), HasSubstr("did you mean")));
}

TEST_F(LifecycleTest, ARefusedResizeIsTriedAgainLater) {
  const Grant grant = Run("a", TokenRange(0, 8));
  agent_.At(grant.id).mutable_shares(0)->set_used_bytes(6_GiB);
  Annotate("a", kTarget, "4Gi");
  Pass();
  EXPECT_EQ(agent_.resize_calls, 1);
  EXPECT_THAT(events_.lines, ElementsAre("a ResizeRefused: in use"));
  agent_.At(grant.id).mutable_shares(0)->set_used_bytes(0);
  Pass(absl::Seconds(10));
  EXPECT_THAT(Slices(), ElementsAre("ns/a/main 4"));
}

TEST_F(LifecycleTest, TheAgentsEventsReachThePodOrTheNode) {
  const Grant grant = Run("a", TokenRange(0, 8));
  for (const auto& [id, reason] :
       std::vector<std::pair<std::string, std::string>>{{grant.id, "KilledOverLimit"},
                                                        {grant.id, "SliceEnded"},
                                                        {"from-the-cli", "Resized"},
                                                        {"", "ProcessWithoutSlice"}}) {
    v1::Event event;
    event.set_slice_id(id);
    event.set_reason(reason);
    event.set_message("why");
    RelayEvent(node_, event);
  }
  EXPECT_THAT(events_.lines, ElementsAre(" ProcessWithoutSlice: why", "a KilledOverLimit: why"));
}

// The answer to Allocate in this entry names gpuslice.io/slice=pod-0123456789abcdef.
constexpr char kCheckpoint[] = R"({"Data": {"PodDeviceEntries": [
  {"PodUID": "u", "ContainerName": "c", "ResourceName": "gpuslice.io/memory-gib",
   "DeviceIDs": {"-1": ["gib-1", "gib-0"]},
   "AllocResp": "KigKJmdwdXNsaWNlLmlvL3NsaWNlPXBvZC0wMTIzNDU2Nzg5YWJjZGVm"},
  {"PodUID": "u", "ContainerName": "c", "ResourceName": "example.com/nic",
   "DeviceIDs": {"0": ["eth1"]}, "AllocResp": ""}]}, "Checksum": 1})";

TEST(Checkpoint, GivesOurGrants) {
  EXPECT_THAT(ParseCheckpoint(kCheckpoint, kDomain).value(),
              ElementsAre(Grant{"pod-0123456789abcdef", "u", "c", TokenRange(0, 2)}));
  EXPECT_THAT(ParseCheckpoint(R"({"Data": {"PodDeviceEntries": null}})", kDomain).value(),
              IsEmpty());
}

TEST(Checkpoint, ADamagedOneIsNotTakenForAnEmptyOne) {
  for (const char* text : {"", "{}", "[]", R"({"Data": {"PodDeviceEntries": [{}]}})"}) {
    EXPECT_THAT(ParseCheckpoint(text, kDomain), FailsWith("unknown format")) << text;
  }
}

}  // namespace
}  // namespace gpuslice::plugin
