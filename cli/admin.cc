// The commands that look at or change running slices.

#include <google/protobuf/util/json_util.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/layout.h"
#include "cli/commands.h"
#include "cli/find_agent.h"
#include "cli/private_agent.h"
#include "cli/status_text.h"
#include "common/daemon.h"
#include "common/printable.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/agent_client.h"

namespace gpuslice::cli {
namespace {

constexpr int kWatchMilliseconds = 1000;

struct Found {
  AgentClient agent;
  v1::Status status;
};

// A private agent may end at any time, as it does with its last slice.
bool HasEnded(AgentClient& agent, const absl::Status& failure) {
  return absl::IsUnavailable(failure) && absl::IsNotFound(ProbeAgent(agent.state_dir()));
}

// The library escapes only some of what a terminal would obey.
std::string PrintableJson(const std::string& json) {
  return absl::StrJoin(absl::StrSplit(json, '\n'), "\n",
                       [](std::string* out, absl::string_view line) {
                         out->append(Printable({line.data(), line.size()}));
                       });
}

// Returns at least one agent. Only those that have ended, or are another user's, are left out.
absl::StatusOr<std::vector<Found>> FindAgents(const std::optional<fs::path>& state_dir) {
  std::vector<fs::path> directories;
  if (!state_dir) {
    ASSIGN_OR_RETURN(directories, PrivateStateDirs());
  }
  directories.insert(directories.begin(), state_dir.value_or(layout::kDefaultStateDir));
  std::vector<Found> found;
  absl::Status first_error;
  for (const fs::path& directory : directories) {
    AgentClient agent(directory);
    const absl::Status probe = ProbeAgent(agent.state_dir());
    absl::StatusOr<v1::Status> status = probe.ok() ? agent.GetStatus() : probe;
    first_error.Update(status.status());
    if (status.ok()) {
      found.push_back({std::move(agent), *std::move(status)});
    } else if (!absl::IsNotFound(probe) && !absl::IsPermissionDenied(probe) &&
               !HasEnded(agent, status.status())) {
      return status.status();
    }
  }
  if (found.empty()) return first_error;
  return found;
}

absl::StatusOr<std::string> Report(const StatusOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<Found> agents, FindAgents(options.state_dir));
  std::string report;
  for (const auto& [agent, status] : agents) {
    std::string text;
    if (options.json) {
      google::protobuf::util::JsonPrintOptions format;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
      format.always_print_fields_with_no_presence = true;
#else
      format.always_print_primitive_fields = true;
#endif
      format.preserve_proto_field_names = true;
      format.add_whitespace = !options.watch;
      if (!google::protobuf::util::MessageToJsonString(status, &text, format).ok()) {
        return absl::InternalError("cannot write the status as JSON");
      }
      text = PrintableJson(text) + (options.watch ? "\n" : "");
    } else {
      text = StatusText(status);
      if (agents.size() > 1)
        text = absl::StrCat("== ", Printable(agent.state_dir().string()), "\n", text, "\n");
    }
    report += text;
  }
  return report;
}

absl::Status Write(const std::string& text) {
  if (fputs(text.c_str(), stdout) != EOF && fflush(stdout) == 0) return absl::OkStatus();
  return FileError("write to", "standard output");
}

// Shows each change, and outlasts the agent. A terminal is drawn over; anything else is added to.
absl::Status Watch(const StatusOptions& options, absl::StatusOr<std::string> report) {
  const bool redraw = !options.json && isatty(STDOUT_FILENO) != 0;
  for (absl::StatusOr<std::string> shown;; report = Report(options)) {
    if (report != shown) {
      if (redraw) RETURN_IF_ERROR(Write("\033[H\033[2J"));
      if (report.ok()) RETURN_IF_ERROR(Write(*report + (redraw || options.json ? "" : "\n")));
      ExitStatus("gpuslice", report.status());
      shown = report;
    }
    // Sleeps, and ends with whatever reads the output.
    pollfd output{.fd = STDOUT_FILENO};
    if (poll(&output, 1, kWatchMilliseconds) > 0) return absl::OkStatus();
  }
}

}  // namespace

absl::Status Status(const StatusOptions& options) {
  ASSIGN_OR_RETURN(const std::string report, Report(options));
  return options.watch ? Watch(options, report) : Write(report);
}

absl::Status Resize(const std::optional<fs::path>& state_dir, const std::string& name, Bytes size) {
  ASSIGN_OR_RETURN(std::vector<Found> agents, FindAgents(state_dir));
  auto has_it = [&](const Found& found) {
    return std::any_of(found.status.slices().begin(), found.status.slices().end(),
                       [&](const v1::Slice& slice) {
                         return slice.spec().name() == name || slice.spec().id() == name;
                       });
  };
  if (std::ranges::count_if(agents, has_it) > 1) {
    return absl::InvalidArgumentError(absl::StrCat("several agents have a slice named ",
                                                   Quote(name), "; choose one with --state-dir"));
  }
  const auto holder = std::ranges::find_if(agents, has_it);
  v1::ResizeSliceRequest request;
  request.set_slice(name);
  request.set_bytes(size);
  ASSIGN_OR_RETURN(const v1::Slice slice,
                   (holder != agents.end() ? *holder : agents[0]).agent.ResizeSlice(request));
  printf("%s is now %s\n", Printable(slice.spec().name()).c_str(),
         FormatSize(slice.bytes()).c_str());
  return absl::OkStatus();
}

}  // namespace gpuslice::cli
