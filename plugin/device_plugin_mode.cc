#include <spdlog/spdlog.h>

#include <atomic>

#include "absl/time/clock.h"
#include "common/daemon.h"
#include "common/http_server.h"
#include "common/kubelet_dirs.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "common/worker.h"
#include "control/agent_client.h"
#include "plugin/deviceplugin/preparer.h"
#include "plugin/deviceplugin/promise_writer.h"
#include "plugin/deviceplugin/reconciler.h"
#include "plugin/deviceplugin/registrar.h"
#include "plugin/kube/event_recorder.h"
#include "plugin/kube/pod_cache.h"
#include "plugin/modes.h"
#include "plugin/node_files.h"
#include "plugin/scheduling/node_controller.h"
#include "plugin/slices/annotations.h"
#include "plugin/slices/event_relay.h"

namespace gpuslice::plugin {
namespace {

constexpr char kStateFile[] = "plugin.json";  // In the state directory.

int CountWaitingPods(const WaitingLine& line) {
  std::set<std::string> uids;
  for (const Waiter& waiter : line.Waiters()) uids.insert(waiter.spec.group());
  return static_cast<int>(uids.size());
}

}  // namespace

absl::Status RunDevicePlugin(const Options& options, ApiServer* api) {
  const fs::path& state_dir = options.paths.state_dir;
  std::optional<PodCache> pods;
  if (api != nullptr) pods.emplace(*api, options.node_name, ResourceName(options.domain));
  ASSIGN_OR_RETURN(const std::unique_ptr<NodeFiles> files, NodeFiles::Open(options));

  AgentClient agent(state_dir, AgentClient::IfAbsent::kWait);
  const std::unique_ptr<Kubelet> kubelet = ConnectToKubelet(options.kubelet_dir, options.domain);
  EventRecorder events(api, options.node_name, absl::Now);
  WaitingLine line(absl::Now);
  const Node node{
      {options.domain, agent, pods ? &*pods : nullptr, events, line, options.max_factor},
      *kubelet,
      files->specs};
  OfferBoard offers;
  std::optional<QuotaBook> quotas;
  if (api != nullptr && !options.burst && options.max_factor > 1)
    quotas.emplace(*api, options.domain, options.node_name);
  PromiseWriter promise_writer(node, files->promises);
  Reconciler reconciler(node, offers, state_dir / kStateFile, &promise_writer,
                        quotas ? &*quotas : nullptr);

  std::atomic<bool> in_step = false;
  std::atomic<bool> news = false;
  std::optional<NodeController> controller;
  std::optional<Worker> controlling, charging;
  if (api != nullptr) {
    controller.emplace(node, *api, options.node_name, absl::Seconds(options.evict_after_seconds));
    controlling.emplace(absl::Seconds(2), [&](const std::stop_token& stop) {
      return controller->SyncIfDue(absl::Now(), stop);
    });
  }
  if (quotas) {
    charging.emplace(absl::Seconds(2),
                     [&](const std::stop_token& stop) { return quotas->Sync(absl::Now(), stop); });
  }
  Worker reconciling(absl::Seconds(1), [&](const std::stop_token&) {
    const bool answered = quotas && quotas->TakeNews();
    const bool fresh = news.exchange(false) || answered;
    absl::Status status = fresh ? reconciler.Sync(absl::Now()) : reconciler.SyncIfDue(absl::Now());
    in_step = status.ok();
    if (controlling && (fresh || !line.Waiters().empty())) {
      controller->MarkChanged();
      controlling->Wake();
    }
    if (quotas && quotas->HasUnanswered()) charging->Wake();
    return status;
  });
  auto reconcile = [&](absl::Duration patience = absl::ZeroDuration()) {
    news = true;
    reconciling.WakeAndWait(patience);
  };
  const Preparer preparer(node, options.paths, files->shims, [&] {
    reconcile(absl::Seconds(3));
    // A program should find its annotated size when it starts, which takes the quotas' answer.
    if (!quotas || !quotas->HasUnanswered()) return;
    charging->WakeAndWait(absl::Seconds(3));
    reconcile(absl::Seconds(3));
  });
  Metrics metrics;
  auto promise = [&](const std::string& id, const Tokens& tokens) {
    const absl::Status status = promise_writer.Add(absl::Now(), id, tokens);
    if (!status.ok()) spdlog::warn("cannot promise slice {} yet: {}", id, Message(status));
  };
  const Backend backend{options.domain, offers, metrics, promise,
                        std::bind_front(&Preparer::Prepare, &preparer)};
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Registrar> registrar,
      Registrar::Start(DevicePluginDir(options.kubelet_dir), options.domain + "_",
                       [&](const fs::path& socket) { return Endpoint::Open(socket, backend); }));

  const Worker relaying(absl::Milliseconds(100), [&](const std::stop_token& stop) {
    agent.WatchEvents(stop, [&](const v1::Event& event) {
      RelayEvent(node, event, node.OwnerFinder());
      if (ChangesFreeMemory(event)) reconcile();
    });
    reconcile();  // The agent has gone, and what it says next may go unheard.
    return absl::OkStatus();
  });
  std::optional<Worker> watching, posting;
  if (api != nullptr) {
    watching.emplace(absl::Milliseconds(500), [&](const std::stop_token& stop) {
      return pods->Follow(stop, [&](const Pod& pod) {
        ReportMisspeltAnnotations(pod, options.domain, events);  // Even if it never gets a slice.
        controller->OnPodChanged(pod, absl::Now());
        reconcile();
      });
    });
    posting.emplace(absl::Milliseconds(250),
                    [&](const std::stop_token& stop) { return events.Flush(stop); });
  }
  std::unique_ptr<HttpServer> http;
  if (!options.health_address.empty()) {
    auto ready = [&]() -> absl::StatusOr<std::string> {
      if (!registrar->registered()) return absl::UnavailableError("not registered");
      if (!in_step) return absl::UnavailableError("out of step with the agent or the kubelet");
      return "ok";
    };
    auto scrape = [&] {
      return metrics.Render({registrar->registered(), CountWaitingPods(line),
                             controller ? controller->evictions() : 0, offers.Count()});
    };
    const HttpServer::Pages pages = {
        {"/healthz", [] { return "ok"; }}, {"/readyz", ready}, {"/metrics", scrape}};
    ASSIGN_OR_RETURN(http, HttpServer::Start(options.health_address, pages));
  }

  spdlog::info("{} {} offers {}{}", kProgram, Version(), ResourceName(options.domain),
               api != nullptr ? "" : "; with no API server, pods' annotations aren't read");
  WaitForStopSignal();
  return absl::OkStatus();
}

}  // namespace gpuslice::plugin
