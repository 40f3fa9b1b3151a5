#include <unistd.h>

#include <cstdio>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/layout.h"
#include "cli/commands.h"
#include "cli/find_agent.h"
#include "cli/private_agent.h"
#include "cli/slice_view.h"
#include "cli/spawn.h"
#include "common/daemon.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "control/agent_client.h"

namespace gpuslice::cli {
namespace {

void Say(const std::string& line) { fprintf(stderr, "gpuslice: %s\n", Printable(line).c_str()); }

v1::SliceSpec SpecFor(const RunOptions& options) {
  v1::SliceSpec spec;
  spec.set_id(RandomId(24));
  spec.set_name(options.name.empty() ? absl::StrCat("run-", getpid()) : options.name);
  spec.set_bytes(options.memory);
  spec.set_max_bytes(options.max_memory);
  spec.set_gpu_count(options.gpus);
  spec.set_owner_pid(getpid());
  *spec.mutable_compute() = options.compute;
  spec.set_concurrent(options.concurrent);
  if (v1::Allocator allocator{};
      v1::Allocator_Parse("ALLOCATOR_" + absl::AsciiStrToUpper(options.allocator), &allocator))
    spec.set_allocator(allocator);
  if (v1::HandleType type{};
      v1::HandleType_Parse("HANDLE_TYPE_" + absl::AsciiStrToUpper(options.handle_type), &type))
    spec.set_handle_type(type);
  return spec;
}

// Returns a client of the agent to use, which is `own` if it had to be started.
absl::StatusOr<AgentClient> FindAgent(const RunOptions& options, std::optional<PrivateAgent>& own) {
  AgentClient agent(options.state_dir.value_or(layout::kDefaultStateDir));
  const absl::Status probe = ProbeAgent(agent.state_dir());
  // The node's agent is no use to a command that asks for simulated GPUs, unless its own are.
  const bool any_will_do = !options.state_dir && !options.simulate.empty();
  if (probe.ok()) {
    if (options.simulate.empty()) return agent;
    ASSIGN_OR_RETURN(const v1::Status status, agent.GetStatus());
    if (status.simulated()) return agent;
    if (!any_will_do) {
      return absl::FailedPreconditionError(
          absl::StrCat("the agent at ", agent.state_dir().string(),
                       " has real GPUs; leave out --simulate, or choose another --state-dir"));
    }
  } else if (!any_will_do) {
    // A private agent would load the driver during a drain, or take the memory, and perhaps the
    // state directory, of one that is only restarting.
    RETURN_IF_ERROR(absl::IsNotFound(probe) ? CheckNoAgentIsDue(agent.state_dir()) : probe);
  }
  RETURN_IF_ERROR(own.emplace(options.state_dir, options.simulate).Start());
  if (options.concurrent && options.simulate.empty()) RETURN_IF_ERROR(own->StartMps());
  return AgentClient(own->state_dir());
}

// Passes events to `on_event`, also those of a restarted agent. Returns once none can be missed.
std::jthread FollowEvents(const fs::path& state_dir,
                          std::function<void(const v1::Event&)> on_event) {
  const auto started = std::make_shared<absl::Notification>();
  std::jthread thread([=, on_event = std::move(on_event)](const std::stop_token& stop) {
    AgentClient(state_dir).WatchEvents(stop, on_event, [&] { started->Notify(); });
    if (stop.stop_requested()) return;
    for (AgentClient agent(state_dir, AgentClient::IfAbsent::kWait); !stop.stop_requested();) {
      absl::SleepFor(absl::Milliseconds(10));
      agent.WatchEvents(stop, on_event);
    }
  });
  started->WaitForNotificationWithTimeout(absl::Seconds(30));
  return thread;
}

absl::StatusOr<int> RunInSlice(const RunOptions& options, AgentClient& agent,
                               const v1::Slice& slice, Foreground& foreground,
                               std::optional<PrivateAgent>& own) {
  const std::string& id = slice.spec().id();
  absl::Notification ended;
  const std::jthread watch = FollowEvents(agent.state_dir(), [&](const v1::Event& event) {
    if (event.slice_id() != id) return;
    if (event.warning()) Say(event.message());
    if (event.reason() == "SliceEnded" && !ended.HasBeenNotified()) ended.Notify();
  });
  bool failed = false;
  const absl::Cleanup release = [&] {
    // If this fails, the agent ends the slice when it sees this process gone.
    agent.ReleaseSlice(id).IgnoreError();
    if (failed)
      ended.WaitForNotificationWithTimeout(absl::Milliseconds(500));  // The agent may know why.
  };

  ASSIGN_OR_RETURN(const v1::Status status, agent.GetStatus());
  ASSIGN_OR_RETURN(const View view, MakeView(agent.state_dir(), status, slice));
  auto mount_view = [&] {
    const absl::Status mounted = MountView(view);
    if (!mounted.ok() && !absl::IsPermissionDenied(mounted))
      Say(Message(mounted) + "; only a program that keeps its LD_LIBRARY_PATH will see the slice");
  };
  if (status.simulated()) Say("the GPUs are simulated; no kernel will run");
  const absl::StatusOr<int> exit =
      foreground.Run(options.command, EnvironmentFor(view, slice.shares_size()), mount_view,
                     [&](pid_t pid, int wait_status) {
                       if (own) own->Reaped(pid, wait_status);
                     });
  if (!exit.ok()) {
    ExitStatus("gpuslice", exit.status());
    return absl::IsNotFound(exit.status()) ? 127 : 126;  // As a shell would.
  }
  failed = *exit != 0;
  return *exit;
}

}  // namespace

absl::StatusOr<int> Run(const RunOptions& options) {
  Foreground foreground;
  RETURN_IF_ERROR(LeaveEnclosingSlices());
  // The agent may be restarting, and another command's private one may end just as it is found.
  for (const absl::Time give_up = absl::Now() + kLongestAgentRestart;;) {
    std::optional<PrivateAgent> own;
    absl::StatusOr<AgentClient> agent = FindAgent(options, own);
    const absl::StatusOr<v1::Slice> slice =
        agent.ok() ? agent->CreateSlice(SpecFor(options)) : agent.status();
    if (slice.ok()) return RunInSlice(options, *agent, *slice, foreground, own);
    if (!absl::IsUnavailable(slice.status()) || absl::Now() >= give_up) return slice.status();
    absl::SleepFor(absl::Milliseconds(100));
  }
}

}  // namespace gpuslice::cli
