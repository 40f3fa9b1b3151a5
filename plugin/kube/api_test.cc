// What the plugin reads from the API server and posts to it.
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <deque>
#include <nlohmann/json.hpp>
#include <sstream>

#include "plugin/kube/event_recorder.h"
#include "plugin/kube/pod_cache.h"
#include "plugin/kube/quantity.h"
#include "plugin/kube/retry_after.h"
#include "plugin/testing/fakes.h"

namespace gpuslice::plugin {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct FakeApiServer : ApiServer {
  absl::Status Get(const std::string& path, const std::stop_token&,
                   const LineHandler& on_line) override {
    requests.push_back(path);
    if (answers.empty()) return absl::UnavailableError("down");
    absl::Status status;
    for (const std::string& line : answers.front()) status.Update(on_line(line));
    answers.pop_front();
    return status;
  }

  absl::Status Post(const std::string& path, const std::string& json,
                    const std::stop_token&) override {
    if (post_error.ok()) requests.push_back(path + " " + json);
    return post_error;
  }

  absl::StatusOr<std::string> Apply(const std::string&, const std::string& json, bool,
                                    const std::stop_token&) override {
    return json;
  }

  absl::Status Patch(const std::string&, const std::string&, const std::stop_token&) override {
    return absl::UnimplementedError("nothing here patches");
  }

  std::deque<std::vector<std::string>> answers;
  std::vector<std::string> requests;
  absl::Status post_error;
};

std::string PodJson(const std::string& uid, int version, const std::string& annotations = "") {
  return absl::StrCat(R"({"metadata": {"name": "p", "namespace": "ns", "uid": ")", uid,
                      R"(", "resourceVersion": ")", version, R"(", "annotations": {)", annotations,
                      R"(}}, "spec": {"containers": [{"name": "main"}], "initContainers": [)",
                      R"({"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}]}})");
}

std::string ListJson(const std::string& items) {
  return R"({"metadata": {"resourceVersion": "5"}, "items": [)" + items + "]}";
}

std::string WatchJson(const std::string& type, const std::string& object) {
  return absl::StrCat(R"({"type": ")", type, R"(", "object": )", object, "}");
}

class PodCacheTest : public testing::Test {
 protected:
  absl::Status Follow(std::deque<std::vector<std::string>> answers) {
    api_.answers = std::move(answers);
    return cache_.Follow(
        {}, [&](const Pod& pod) { changes_.push_back(pod.uid + (pod.ending ? " ends" : "")); });
  }
  std::optional<Pod> Find(const std::string& uid) { return cache_.Find(uid, absl::ZeroDuration()); }

  FakeApiServer api_;
  PodCache cache_{api_, "node", ResourceName(kDomain)};
  std::vector<std::string> changes_;
};

TEST_F(PodCacheTest, FollowsChangesThatMatter) {
  const absl::Status status = Follow({{ListJson(PodJson("a", 1) + "," + PodJson("b", 2))},
                                      {WatchJson("MODIFIED", PodJson("a", 6)),
                                       WatchJson("MODIFIED", PodJson("a", 7, R"("k": "v")")),
                                       WatchJson("DELETED", PodJson("b", 8))}});
  EXPECT_EQ(status, absl::OkStatus());
  EXPECT_EQ(Find("a"), (Pod{"a", "ns", "p", {{"k", "v"}}, {"init", "main", "sidecar"}, {"init"}}));
  EXPECT_EQ(Find("b"), std::nullopt);
  EXPECT_THAT(changes_, ElementsAre("a", "b", "a", "b ends"));
}

TEST_F(PodCacheTest, ResumesAfterAnOutageAndListsAgainWhenTooOld) {
  const std::string bookmark = WatchJson("BOOKMARK", R"({"metadata": {"resourceVersion": "9"}})");
  EXPECT_TRUE(Follow({{ListJson(PodJson("a", 1))}, {bookmark}}).ok());
  EXPECT_THAT(Follow({}), FailsWith("down"));
  EXPECT_TRUE(Find("a"));
  EXPECT_THAT(Follow({{WatchJson("ERROR", R"({"message": "too old"})")}}), FailsWith("too old"));
  EXPECT_THAT(Follow({{"<html>"}}), FailsWith("unreadable"));
  EXPECT_TRUE(Follow({{ListJson("")}, {}}).ok());
  EXPECT_FALSE(Find("a"));
  auto from = [](const char* version) {
    return HasSubstr(absl::StrCat("nodeName%3Dnode&resourceVersion=", version));
  };
  EXPECT_THAT(api_.requests, ElementsAre(from("0"), from("5&watch"), from("9&watch"),
                                         from("9&watch"), from("0"), from("0"), from("5&watch")));
}

TEST_F(PodCacheTest, FindsAStaticPodByTheKubeletsUid) {
  EXPECT_EQ(cache_.All(), std::nullopt);
  const std::string mirror = PodJson("a", 1, R"("kubernetes.io/config.mirror": "hash")");
  EXPECT_TRUE(Follow({{ListJson(mirror)}, {}}).ok());
  EXPECT_EQ(Find("hash").value().uid, "a");
  EXPECT_TRUE(cache_.All().value().at("hash").mirror);
}

TEST_F(PodCacheTest, KnowsWhoMadeAPodAndWhetherItIsEnding) {
  auto with = [&](const char* patch) {
    nlohmann::json pod = nlohmann::json::parse(PodJson("a", 1));
    pod.merge_patch(nlohmann::json::parse(patch));
    PodCache cache(api_, "node", ResourceName(kDomain));
    api_.answers = {{ListJson(pod.dump())}, {}};
    EXPECT_TRUE(cache.Follow({}, [](const Pod&) {}).ok());
    return cache.Find("a", absl::ZeroDuration()).value();
  };
  EXPECT_EQ(with(R"({"metadata": {"ownerReferences": [{"kind": "ConfigMap"},
      {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u", "controller": true}]}})")
                .controller,
            (Controller{"batch/Job", "j", "u"}));
  EXPECT_TRUE(
      with(R"({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}})")
          .pinned);
  EXPECT_FALSE(with(R"({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {}}}]}})").pinned);
  EXPECT_TRUE(with(R"({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})").ending);
  EXPECT_TRUE(with(R"({"status": {"phase": "Failed"}})").ending);
  EXPECT_FALSE(with(R"({"status": {"phase": "Pending"}})").ending);

  const Pod pod = with(R"({"metadata": {"creationTimestamp": "1970-01-01T00:01:00Z"},
      "spec": {"priority": -7, "preemptionPolicy": "Never", "containers": [
        {"name": "main", "resources": {"limits": {"gpuslice.io/memory-gib": "1k"}}}]},
      "status": {"conditions": [{"reason": "PreemptionByScheduler", "status": "True"}],
        "initContainerStatuses": [{"name": "init", "containerID": "x"}],
        "containerStatuses": [{"name": "main", "state": {"waiting":
          {"reason": "CreateContainerConfigError", "message": "no"}}}]}})");
  EXPECT_EQ(pod.created, absl::FromUnixSeconds(60));
  EXPECT_EQ(pod.priority, -7);
  EXPECT_TRUE(!pod.may_preempt && pod.preempted);
  EXPECT_THAT(pod.requests, ElementsAre(testing::Pair("main", 1000)));
  EXPECT_THAT(pod.started, ElementsAre("init"));
  EXPECT_THAT(pod.start_errors, ElementsAre(testing::Pair("main", "no")));
}

TEST(ParseQuantity, ReadsCountsAsTheApiServerWritesThem) {
  for (const auto& [text, count] : std::map<std::string, int64_t>{{"0", 0},
                                                                  {"20", 20},
                                                                  {"2k", 2000},
                                                                  {"1e3", 1000},
                                                                  {"1Ki", 1024},
                                                                  {"1500m", 1},
                                                                  {"10Gi", 10_GiB},
                                                                  {"7Ei", 1'000'000'000'000}}) {
    EXPECT_EQ(ParseQuantity(text).value(), count) << text;
  }
  for (const char* text : {"", "i", "k", "-1", "nan", "ten"})
    EXPECT_THAT(ParseQuantity(text), FailsWith("not a count"));
}

class EventRecorderTest : public testing::Test {
 protected:
  size_t Posted() {
    recorder_.Flush({}).IgnoreError();
    return api_.requests.size();
  }

  FakeApiServer api_;
  absl::Time now_;
  EventRecorder recorder_{&api_, "node", [this] { return now_; }};
  const Event warning_ = Event::Warning({"uid", "ns", "pod"}, "main", "Why", "a \"quote\"\n\xff");
};

TEST_F(EventRecorderTest, PostsOnThePodOrTheNode) {
  recorder_.Record(warning_);
  recorder_.Record({.reason = "Other"});
  ASSERT_EQ(Posted(), 2);
  EXPECT_THAT(api_.requests[0],
              AllOf(HasSubstr("/namespaces/ns/events"), HasSubstr(R"("uid":"uid")"),
                    HasSubstr(R"("type":"Warning")"), HasSubstr(R"(a \"quote\"\n)")));
  EXPECT_THAT(api_.requests[1],
              AllOf(HasSubstr("/namespaces/default/events"), HasSubstr(R"("kind":"Node")")));
}

TEST_F(EventRecorderTest, RepeatsAWarningOnlyAfterAWhile) {
  for (int minute = 0; minute < 15; ++minute, now_ += absl::Minutes(1)) recorder_.Record(warning_);
  EXPECT_EQ(Posted(), 2);
}

TEST_F(EventRecorderTest, AFaultThatRecursAfterARecoveryIsNews) {
  const Event fault{.reason = "GpuUnhealthy", .warning = true};
  const Event recovery{.reason = "GpuRecovered", .ends = "GpuUnhealthy"};
  for (int i = 0; i < 100; ++i) recorder_.Record({.reason = "Noise"});
  for (const Event& event : {fault, fault, recovery, fault}) recorder_.Record(event);
  EXPECT_EQ(Posted(), 25 + 3);
}

TEST_F(EventRecorderTest, NamesStayText) {
  const std::string odd = "../a?b\"\n\x1b{}%s";
  std::ostringstream log;
  auto& sinks = spdlog::default_logger()->sinks();
  sinks.push_back(std::make_shared<spdlog::sinks::ostream_sink_mt>(log));
  recorder_.Record(Event::Warning({"uid", odd, odd}, odd, "Why", odd));
  sinks.pop_back();
  EXPECT_THAT(log.str(), testing::EndsWith(": Why: ../a?b\"??{}%s\n"));
  EXPECT_EQ(std::ranges::count(log.str(), '\n'), 1);

  ASSERT_EQ(Posted(), 1);
  const std::string path = "/api/v1/namespaces/%2e%2e%2fa%3fb%22%0a%1b%7b%7d%25s/events ";
  ASSERT_THAT(api_.requests[0], testing::StartsWith(path));
  const auto body = nlohmann::json::parse(api_.requests[0].substr(path.size()));
  EXPECT_TRUE(body["message"] == odd && body["involvedObject"]["name"] == odd) << body.dump();
}

TEST_F(EventRecorderTest, OnePodsFloodSilencesNoOther) {
  for (int i = 0; i < 1000; ++i) recorder_.Record({.pod_uid = "noisy"});
  EXPECT_EQ(Posted(), 25);
  recorder_.Record(warning_);
  now_ += absl::Seconds(10);
  recorder_.Record({.pod_uid = "noisy"});
  EXPECT_EQ(Posted(), 27);
}

TEST_F(EventRecorderTest, KeepsEventsThroughAnOutageButNotARefusal) {
  api_.post_error = absl::FailedPreconditionError("forbidden");
  recorder_.Record({.reason = "Refused"});
  EXPECT_THAT(recorder_.Flush({}), FailsWith("forbidden"));
  api_.post_error = absl::UnavailableError("down");
  recorder_.Record(warning_);
  EXPECT_EQ(Posted(), 0);
  api_.post_error = absl::ErrnoToStatus(EMFILE, "cannot open the token");
  EXPECT_EQ(Posted(), 0);
  api_.post_error = absl::OkStatus();
  EXPECT_EQ(Posted(), 1);
}

TEST(RetryAfter, HoldsBackOnlyThatResourceForThatLong) {
  RetryAfter pauses;
  const absl::Time start = absl::UnixEpoch();
  pauses.Note("/api/v1/pods?watch=1", start, absl::Seconds(8));
  EXPECT_TRUE(absl::IsUnavailable(pauses.Check("/api/v1/pods?limit=5", start + absl::Seconds(7))));
  EXPECT_TRUE(pauses.Check("/api/v1/nodes/n", start).ok());
  EXPECT_TRUE(pauses.Check("/api/v1/pods", start + absl::Seconds(8)).ok());
  pauses.Note("/api/v1/pods", start, absl::Hours(9));
  EXPECT_TRUE(pauses.Check("/api/v1/pods", start + absl::Minutes(2)).ok());
}

}  // namespace
}  // namespace gpuslice::plugin
