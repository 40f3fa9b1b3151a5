// `gpuslice doctor`: asks the agent, runs the other checks, and prints the report.

#include <sys/statvfs.h>

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "base/layout.h"
#include "cli/commands.h"
#include "cli/doctor/cdi_check.h"
#include "cli/doctor/gpu_checks.h"
#include "cli/doctor/host_checks.h"
#include "cli/doctor/kubelet_checks.h"
#include "cli/find_agent.h"
#include "cli/status_text.h"
#include "common/daemon.h"
#include "common/printable.h"
#include "common/probe.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/agent_client.h"

namespace gpuslice::cli {
namespace {

// Where the chart's containers have the node's files.
constexpr char kPodsHostRoot[] = "/host";

// Replaces what was concluded while the machine couldn't be seen by the cause of that.
void DiscardIfBlind(const Machine& machine, std::initializer_list<Findings*> checks) {
  const absl::Status why = machine.TakeFailure();
  if (why.ok()) return;
  for (Findings* findings : checks) {
    *findings = {absl::IsPermissionDenied(why)
                     ? Skip(Message(why), "run this as root")
                     : Fail(Message(why), "mend that, and run this again")};
  }
}

Finding CheckAbsentAgent(const Machine& machine, const absl::Status& why, AgentClient& agent,
                         bool is_node) {
  const fs::path& state_dir = agent.state_dir();
  if (absl::IsPermissionDenied(why))
    return Skip("this user may not reach the agent", "run this as the agent's user");
  if (!absl::IsNotFound(why)) return Fail(Message(why), "see its log, and restart it");
  const std::string text = "none is running at " + state_dir.string();
  if (is_node) {
    return Fail(text,
                "see why with 'kubectl logs -n gpuslice POD -c agent'; if the node has no such "
                "pod, install the chart and label the node");
  }
  if (machine.Has(state_dir / layout::kAgentSocket))
    return Fail(text + ", and the last one didn't stop cleanly", "see its log, and start it again");
  if (const absl::Status due = CheckNoAgentIsDue(agent.state_dir()); !due.ok())
    return FromMessage(Finding::Verdict::kFail, Message(due));
  return Skip(text + ", so 'gpuslice run' starts its own");
}

Findings CheckAgent(const v1::Status& status, const fs::path& state_dir, bool is_node) {
  Findings findings = {Ok(absl::StrCat("version ", status.version(), " answers, and has ",
                                       Counted(status.slices_size(), "slice")))};
  if (status.version() != Version()) {
    findings.push_back(Warn(absl::StrCat("this command is version ", Version()),
                            "restart the agent to finish the upgrade"));
  }
  if (status.drain() != v1::DRAIN_OFF) {
    findings.push_back(Warn(status.drain() == v1::DRAIN_DONE ? "it is drained" : "it is draining",
                            "it makes no slices until 'gpuslice undrain'"));
  }
  for (const v1::Gpu& gpu : status.gpus()) {
    if (gpu.fault().empty()) continue;
    const std::string reset = absl::StrCat("'nvidia-smi --gpu-reset -i ", gpu.uuid(), "'");
    findings.push_back(
        Fail(absl::StrCat(gpu.uuid(), " is unhealthy: ", gpu.fault()),
             status.drain() == v1::DRAIN_DONE
                 ? absl::StrCat("mend the driver or run ", reset, ", and then 'gpuslice undrain'")
                 : absl::StrCat("if it doesn't recover by itself, run 'gpuslice drain', ", reset,
                                " and 'gpuslice undrain'")));
  }
  if (!status.ledger_error().empty()) {
    findings.push_back(
        Fail("its ledger: " + status.ledger_error(),
             "see that the disk of " + state_dir.string() + " is sound and has room"));
  }
  if (struct statvfs mount{};
      is_node && statvfs(state_dir.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0) {
    findings.push_back(Fail(state_dir.string() + " is mounted noexec, and pods load the shim there",
                            "choose another with the chart's host.stateDir"));
  }
  return findings;
}

Finding CheckKeeper(const Machine& machine, const absl::StatusOr<v1::Status>& agent,
                    const fs::path& state_dir) {
  if (agent.ok() && agent->keeper()) return Ok("it holds the slices' memory");
  if (machine.Known(KeeperListens(state_dir))) {
    if (!agent.ok() || agent->drain() == v1::DRAIN_DONE) return Ok("it is running");
    return Warn("it is running, but doesn't have the slices' memory",
                "if that lasts, the agent's log says why");
  }
  if (!agent.ok()) return Skip("it needs the agent");
  return Warn("none is running, so idle memory and named buffers would end with the agent",
              "start gpuslice-keeper with the agent's --state-dir");
}

GpuFindings CheckSomeGpus(const DoctorOptions& options, const Machine& machine,
                          const absl::StatusOr<v1::Status>& agent) {
  if (!options.simulate.empty()) return CheckSimulatedGpus(machine, options.simulate);
  if (agent.ok()) {
    AgentsGpus gpus{agent->drain() == v1::DRAIN_DONE,
                    agent->simulated(),
                    agent->driver_version(),
                    agent->cuda_library(),
                    {agent->warnings().begin(), agent->warnings().end()}};
    for (const v1::Gpu& gpu : agent->gpus()) {
      if (!IsLost(gpu)) gpus.names.push_back(gpu.name());
    }
    return CheckAgentsGpus(machine, gpus);
  }
  // The plugin's container may not open the GPUs, and would blame the driver.
  if (machine.in_pod() && !machine.Has("/dev/nvidiactl") &&
      machine.Has(machine.File("/dev/nvidiactl"))) {
    const Finding skipped = Skip("with no agent, this container can't reach the GPUs");
    return {{skipped}, {skipped}, {skipped}};
  }
  return CheckGpus(machine, options.driver_root);
}

// Returns how many failed.
int Print(const char* check, const Findings& findings) {
  constexpr const char* kVerdicts[] = {"ok", "skip", "warn", "FAIL"};
  int failures = 0;
  for (const Finding& finding : findings) {
    printf("%-4s  %-7s  %s\n", kVerdicts[static_cast<int>(finding.verdict)], check,
           Printable(finding.text).c_str());
    if (!finding.remedy.empty()) printf("%15s-> %s\n", "", Printable(finding.remedy).c_str());
    failures += finding.verdict == Finding::Verdict::kFail;
  }
  return failures;
}

}  // namespace

absl::Status Doctor(const DoctorOptions& options) {
  ASSIGN_OR_RETURN(const bool in_pod, InNodesPod());
  ASSIGN_OR_RETURN(const bool has_host_root, in_pod ? IsThere(kPodsHostRoot) : false);
  const Machine machine(options.host_root.value_or(has_host_root ? kPodsHostRoot : "/"), in_pod);
  const fs::path state_dir =
      options.state_dir ? *options.state_dir : machine.Mounted(layout::kDefaultStateDir);
  RETURN_IF_ERROR(machine.TakeFailure());

  AgentClient client(state_dir);
  const absl::Status probe = ProbeAgent(client.state_dir());
  const absl::StatusOr<v1::Status> agent = probe.ok() ? client.GetStatus() : probe;
  GpuFindings gpus = CheckSomeGpus(options, machine, agent);
  DiscardIfBlind(machine, {&gpus.driver, &gpus.vmm, &gpus.imex});
  const bool takes_every_gpu =
      agent.ok() ? !agent->simulated() &&
                       agent->gpus_size() >= machine.Known(CountGpus(machine.File("/dev")))
                 : options.simulate.empty();
  KubeletFindings node = CheckKubelet(machine, options.kubelet_dir, takes_every_gpu);
  DiscardIfBlind(machine, {&node.kubelet, &node.plugin, &node.rivals});
  auto if_seen = [&](Findings findings) {
    DiscardIfBlind(machine, {&findings});
    return findings;
  };

  const std::pair<const char*, Findings> report[] = {
      {"host", if_seen(CheckHost(machine, node.is_node))},
      {"driver", gpus.driver},
      {"vmm", gpus.vmm},
      {"imex", gpus.imex},
      {"agent", agent.ok()
                    ? CheckAgent(*agent, state_dir, node.is_node)
                    : if_seen({CheckAbsentAgent(machine, agent.status(), client, node.is_node)})},
      {"keeper", if_seen({CheckKeeper(machine, agent, state_dir)})},
      {"kubelet", node.kubelet},
      {"plugin", node.plugin},
      {"rivals", node.rivals},
      {"cdi", node.is_node ? if_seen(CheckCdi(machine, options.cdi_dir))
                           : Findings{Skip("it needs the kubelet's directory")}}};
  int failures = 0;
  for (const auto& [check, findings] : report) failures += Print(check, findings);
  fflush(stdout);
  if (failures == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(Counted(failures, "check") + " failed");
}

}  // namespace gpuslice::cli
