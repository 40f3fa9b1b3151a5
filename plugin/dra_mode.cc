#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/daemon.h"
#include "common/http_server.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/agent_client.h"
#include "plugin/dra/claim_reconciler.h"
#include "plugin/dra/claim_restorer.h"
#include "plugin/dra/publisher.h"
#include "plugin/dra/service.h"
#include "plugin/dra/templates.h"
#include "plugin/kube/event_recorder.h"
#include "plugin/kube/pod_cache.h"
#include "plugin/modes.h"
#include "plugin/node_files.h"
#include "plugin/scheduling/metadata_writer.h"
#include "plugin/slices/annotations.h"
#include "plugin/slices/metrics.h"

namespace gpuslice::plugin {
namespace {

constexpr char kClaimStateFile[] = "dra.json";  // In the state directory.

// Writes the labels and annotations. The devices carry the taints, so the node has none.
//
// A kubelet can fail to read a claim that is very new, and tries again only after a minute or when
// the pod changes. Marking the pod as waiting is such a change.
absl::Status UpdateMetadata(const DraNode& node, const std::string& node_name,
                            const Promises& unmade, MetadataWriter& writer,
                            const std::stop_token& stop) {
  NodeSnapshot snapshot{node.domain, node_name, node.api, node.events, stop, absl::Now()};
  ASSIGN_OR_RETURN(snapshot.status, node.agent.GetStatus());
  snapshot.pods = node.pods->All().value_or(Pods());
  std::set<std::string> waiting;
  for (const v1::SliceSpec& spec : unmade) {
    if (FindLiveSlice(snapshot.status, spec.id()) != nullptr) continue;
    node.line.Join(spec, absl::UnavailableError("it has yet to be prepared"));
    waiting.insert(spec.id());
  }
  for (const Waiter& waiter : node.line.Waiters()) {
    if (!waiting.contains(waiter.spec.id())) node.line.Leave(waiter.spec.id());
  }
  snapshot.waiters = node.line.Waiters();
  NodeMetadata metadata = PlanNodeMetadata(snapshot, /*rescheduling=*/false);
  metadata.taints.clear();
  absl::Status result = writer.UpdateNode(snapshot, metadata);
  result.Update(writer.UpdatePods(snapshot));
  return result;
}

}  // namespace

absl::Status RunDraDriver(const Options& options, ApiServer& api) {
  const fs::path& state_dir = options.paths.state_dir;
  ASSIGN_OR_RETURN(const std::unique_ptr<NodeFiles> files, NodeFiles::Open(options));
  PodCache pods(api, options.node_name, ResourceName(options.domain));
  AgentClient agent(state_dir, AgentClient::IfAbsent::kWait);
  EventRecorder events(&api, options.node_name, absl::Now);
  WaitingLine line(absl::Now);
  QuotaBook quotas(api, options.domain, options.node_name);
  const DraNode node{
      {options.domain, agent, &pods, events, line, options.max_factor}, api, files->specs, quotas};

  std::optional<Worker> reconciling;
  Worker charging(absl::Seconds(2),
                  [&](const std::stop_token& stop) { return quotas.Sync(absl::Now(), stop); });
  ClaimPromises promises(node, files->promises);
  GrowthNotices notices(absl::Now);
  ClaimPreparer preparer(node, options.paths, files->shims, [&](const std::string& slice_id) {
    const absl::Time deadline = absl::Now() + absl::Seconds(6);
    reconciling->WakeAndWait(deadline - absl::Now());
    charging.WakeAndWait(deadline - absl::Now());
    reconciling->WakeAndWait(deadline - absl::Now());
    notices.AwaitEnd(slice_id, deadline - absl::Now());
  });

  Publisher publisher(api, options.node_name, {options.domain, options.placement == "spread"}, [&] {
    absl::StatusOr<v1::Status> status = notices.CountIn([&] { return agent.GetStatus(); });
    if (status.ok()) OfferAgain(preparer.OverQuota(promises.Unmade()), *status);
    return status;
  });
  std::atomic<bool> published = false;
  Worker publishing(absl::Seconds(2), [&](const std::stop_token& stop) {
    absl::Status result = publisher.Publish(stop);
    published = result.ok();
    if (absl::IsFailedPrecondition(result))
      events.Record({.reason = "NotPublished", .message = Message(result), .warning = true});
    return result;
  });
  MetadataWriter metadata_writer;
  Worker marking(absl::Seconds(5), [&](const std::stop_token& stop) {
    return UpdateMetadata(node, options.node_name, promises.Unmade(), metadata_writer, stop);
  });

  ClaimReconciler reconciler(node, state_dir / kClaimStateFile, promises, options.burst, notices,
                             publisher);
  auto rest = [&] {
    return std::clamp(notices.TimeLeft(), absl::Milliseconds(50), absl::Seconds(2));
  };
  reconciling.emplace(rest, [&](const std::stop_token& stop) {
    absl::Status status = reconciler.Sync(absl::Now(), preparer.Pending(), stop);
    if (quotas.HasUnanswered()) charging.Wake();
    return status;
  });
  const absl::Cleanup stop_reconciling = [&] { reconciling.reset(); };
  ClaimRestorer restorer(node, preparer);
  const Worker restoring(absl::Seconds(2), [&](const std::stop_token& stop) {
    return restorer.Sync(absl::Now(), promises.Unmade(), stop);
  });
  auto react = [&] {
    reconciling->Wake();
    publishing.Wake();
    marking.Wake();
  };

  Metrics metrics;
  auto on_prepared = [&](absl::Duration took) {
    metrics.Observe(Metrics::Operation::kPrepare, took);
    react();
  };
  ASSIGN_OR_RETURN(const std::unique_ptr<DraService> service,
                   DraService::Open(options.kubelet_dir / "plugins_registry",
                                    {options.domain, options.node_name, preparer, on_prepared}));
  const Worker relaying(absl::Milliseconds(100), [&](const std::stop_token& stop) {
    agent.WatchEvents(stop, [&](const v1::Event& event) {
      RelayEvent(node, event, [](const std::string&) { return std::nullopt; });
      if (ChangesFreeMemory(event)) react();
    });
    reconciling->Wake();  // The agent has gone, and what it says next may go unheard.
    return absl::OkStatus();
  });
  const Worker watching_pods(absl::Milliseconds(500), [&](const std::stop_token& stop) {
    return pods.Follow(stop, [&](const Pod& pod) {
      ReportMisspeltAnnotations(pod, options.domain, events);
      if (!pod.claims.empty() && pod.started.empty() && !pod.ending) notices.NoteArrival();
      reconciling->Wake();
    });
  });
  const Worker watching_slice(absl::Milliseconds(500), [&](const std::stop_token& stop) {
    return publisher.Follow(stop, [&] { publishing.Wake(); });
  });
  const Worker posting(absl::Milliseconds(250),
                       [&](const std::stop_token& stop) { return events.Flush(stop); });

  std::unique_ptr<HttpServer> http;
  if (!options.health_address.empty()) {
    auto ready = [&]() -> absl::StatusOr<std::string> {
      if (!service->registered()) return absl::UnavailableError("not registered");
      if (!published)
        return absl::UnavailableError("the ResourceSlice isn't published; see the log");
      return "ok";
    };
    auto scrape = [&] {
      return metrics.Render({service->registered(), static_cast<int>(preparer.Pending().size())});
    };
    const HttpServer::Pages pages = {
        {"/healthz", [] { return "ok"; }}, {"/readyz", ready}, {"/metrics", scrape}};
    ASSIGN_OR_RETURN(http, HttpServer::Start(options.health_address, pages));
  }

  spdlog::info("{} {} is the DRA driver {}", kProgram, Version(), options.domain);
  WaitForStopSignal();
  return absl::OkStatus();
}

absl::Status RunTemplateKeeper(const Options& options, ApiServer& api) {
  TemplateKeeper keeper(api, options.domain);
  Worker syncing(absl::Seconds(5), [&](const std::stop_token& stop) { return keeper.Sync(stop); });
  const std::function<void()> wake = [&] { syncing.Wake(); };
  const Worker namespaces(absl::Seconds(1), [&](const std::stop_token& stop) {
    return keeper.FollowNamespaces(stop, wake);
  });
  const Worker templates(absl::Seconds(1), [&](const std::stop_token& stop) {
    return keeper.FollowTemplates(stop, wake);
  });
  spdlog::info("{} {} keeps the ResourceClaimTemplate {}", kProgram, Version(), options.domain);
  WaitForStopSignal();
  return absl::OkStatus();
}

}  // namespace gpuslice::plugin
