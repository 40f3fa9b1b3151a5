#include "agent/flags.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/layout.h"
#include "common/command_line.h"
#include "common/daemon.h"
#include "common/size.h"
#include "common/state_dir.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice {
namespace {

absl::Status ReadSize(const char* flag, const std::string& text, Bytes& size) {
  const absl::StatusOr<Bytes> parsed = ParseSize(text);
  size = parsed.value_or(0);
  return Annotate(parsed.status(), flag);
}

absl::Status ReadChannels(const std::string& text, ImexOptions& imex) {
  if (Trim(text).empty()) return absl::OkStatus();
  std::pair<unsigned, unsigned> range;
  const std::vector<std::string> ends = absl::StrSplit(text, '-');
  if (ends.size() <= 2 && absl::SimpleAtoi(ends.front(), &range.first) &&
      absl::SimpleAtoi(ends.back(), &range.second) && range.first <= range.second) {
    imex.own_channels = range;
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("--imex-channels: ", Quote(text),
                                                 " is not a range; write FIRST-LAST, as in 1-63"));
}

absl::Status ReadNamespaces(const std::string& text, ImexOptions& imex) {
  for (const auto part : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    const std::string entry(part);
    const std::vector<std::string> sides = absl::StrSplit(entry, '=');
    const std::string name = absl::AsciiStrToLower(Trim(sides.front()));
    unsigned channel = 0;
    if (sides.size() != 2 || name.empty() ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string::npos ||
        !absl::SimpleAtoi(sides.back(), &channel)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--imex-namespaces: ", Quote(entry), " is not NAMESPACE=CHANNEL, as in training=5"));
    }
    if (imex.namespaces.emplace(name, channel).first->second == channel) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("--imex-namespaces: ", Quote(name), " has two channels; give it one"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<AgentFlags>> ParseAgentFlags(int argc, char** argv) {
  AgentFlags flags;
  std::string state_dir = layout::kDefaultStateDir;
  std::string driver_root;
  std::string headroom = FormatSize(flags.node.cards.headroom);
  std::string growth_reserve = "0";
  std::string over_limit = "kill";
  std::string without_slice = "report";
  std::string channels;
  std::string namespaces;
  std::string placement = "binpack";
  std::vector<unsigned> ignored_xids;
  unsigned recovery = flags.node.health.recovery.count();
  bool on_demand = false;
  bool no_fair_compute = false;

  CLI::App app("Owns this machine's GPU memory, and hands it out as slices.", "gpuslice-agent");
  app.footer("Example:\n  gpuslice-agent --metrics-address :9410");
  app.set_version_flag("--version", absl::StrCat("gpuslice-agent ", Version()));
  const auto policy = CLI::IsMember({"kill", "report"}, CLI::ignore_case);
  app.add_option("--state-dir", state_dir, "Where its sockets and ledger are")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--simulate", flags.simulate, "Use simulated GPUs, such as 2x80Gi")
      ->type_name("SPEC");
  app.add_option("--metrics-address", flags.metrics_address,
                 "Serve /metrics, /healthz and /readyz here")
      ->type_name("HOST:PORT");
  app.add_option("--driver-root", driver_root,
                 "The directory under which NVIDIA's driver is installed")
      ->type_name("DIR");
  app.add_option("--only-gpus", flags.hardware.only_gpus, "Slice only these GPUs, by UUID or index")
      ->type_name("LIST")
      ->delimiter(',');
  app.add_option("--headroom", headroom, "Memory of each GPU to leave to the driver")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_option("--growth-reserve", growth_reserve,
                 "Memory of each GPU that only growing slices may take")
      ->type_name("SIZE")
      ->capture_default_str();
  app.add_flag("--on-demand", on_demand,
               "Take memory only as slices are made, not all at the start");
  app.add_flag("--no-fair-compute", no_fair_compute,
               "Leave a GPU's time to the driver, unless a slice there has a limit or a priority");
  app.add_option("--over-limit", over_limit, "What to do about a process that stays over its slice")
      ->transform(policy)
      ->capture_default_str();
  app.add_option("--without-slice", without_slice,
                 "What to do about a pod's process that has no slice")
      ->transform(policy)
      ->capture_default_str();
  app.add_option("--imex-channels", channels,
                 "IMEX channels that no other node has, to give to one pod each")
      ->type_name("FIRST-LAST");
  app.add_option("--imex-namespaces", namespaces,
                 "The IMEX channel that a namespace's pods share, as in training=5,serving=6")
      ->type_name("LIST");
  app.add_option("--placement", placement, "Fill one GPU after another, or use the emptiest")
      ->transform(CLI::IsMember({"binpack", "spread"}, CLI::ignore_case))
      ->capture_default_str();
  app.add_option("--ignore-xids", ignored_xids, "More XIDs that leave a GPU healthy")
      ->type_name("LIST")
      ->delimiter(',');
  app.add_option("--recovery-seconds", recovery,
                 "How long a GPU must go without a fault to be healthy again")
      ->type_name("N")
      ->check(CLI::Range(1U, 31'536'000U))
      ->capture_default_str();
  // These two are for `gpuslice run`.
  app.add_flag("--exit-when-idle", flags.exit_when_idle)->group("");
  app.add_flag("--remove-state-dir", flags.remove_state_dir)->group("");
  ASSIGN_OR_RETURN(const bool go_on, ParseCommandLine(app, argc, argv));
  if (!go_on) return std::nullopt;

  ASSIGN_OR_RETURN(flags.node.state_dir, StateDirFrom(state_dir));
  flags.node.placement = placement == "spread" ? Placement::kSpread : Placement::kBinpack;
  flags.node.health.harmless_xids.insert(ignored_xids.begin(), ignored_xids.end());
  flags.node.health.recovery = std::chrono::seconds(recovery);
  flags.node.cards.hold_unsold = !on_demand;
  flags.node.fair_compute = !no_fair_compute;
  flags.node.kill_over_limit = over_limit == "kill";
  flags.node.kill_without_slice = without_slice == "kill";
  if (!driver_root.empty()) flags.hardware.driver_root = driver_root;
  if (!flags.simulate.empty())
    flags.hardware.simulator_dir = flags.node.state_dir / layout::kSimDir;
  RETURN_IF_ERROR(ReadSize("--headroom", headroom, flags.node.cards.headroom));
  RETURN_IF_ERROR(ReadSize("--growth-reserve", growth_reserve, flags.node.cards.growth_reserve));
  // A private agent serves one user's commands, from which no channel is hidden anyway.
  if (flags.exit_when_idle) flags.node.imex.own_channels = {0, ~0U};
  RETURN_IF_ERROR(ReadChannels(channels, flags.node.imex));
  RETURN_IF_ERROR(ReadNamespaces(namespaces, flags.node.imex));
  return flags;
}

}  // namespace gpuslice
