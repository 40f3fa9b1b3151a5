#include "plugin/options.h"

#include "absl/strings/str_cat.h"
#include "common/command_line.h"
#include "common/daemon.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {
namespace {

std::string CheckLabel(const std::string& text) {
  return text.find('=') != text.npos ? "" : Quote(text) + " is not KEY=VALUE";
}

std::string CheckDomain(const std::string& text) {
  const bool valid =
      text.size() <= 60 && text.find('.') != std::string::npos &&
      text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-") == text.npos &&
      isalpha(text.front()) != 0 && isalnum(text.back()) != 0;
  return valid ? "" : Quote(text) + " is not a short, lower-case domain such as gpuslice.io";
}

std::string CheckAbsolute(const std::string& text) {
  return text.starts_with('/') ? "" : Quote(text) + " is not an absolute path";
}

void Describe(CLI::App& app, Options& options) {
  app.set_version_flag("--version", absl::StrCat(kProgram, " ", Version()));
  app.footer("Example:\n  gpuslice-plugin --node-name \"$NODE_NAME\" --health-address :9411");
  app.option_defaults()->always_capture_default();
  auto add_path = [&](const char* name, fs::path& path, const char* help) {
    app.add_option(name, path, help)->type_name("DIR")->check(CheckAbsolute, "");
  };
  add_path("--state-dir", options.paths.state_dir, "The agent's; the same path on the host");
  add_path("--kubelet-dir", options.kubelet_dir, "The kubelet's --root-dir");
  add_path("--cdi-dir", options.cdi_dir, "Where the container runtime reads CDI specs");
  add_path("--driver-root", options.paths.driver_root, "Where NVIDIA's driver is on the host");
  add_path("--host-root", options.paths.host_root,
           "Under which this program sees the host's driver root and /dev");
  app.add_option("--domain", options.domain, "Of the resource and the annotations")
      ->check(CheckDomain, "");
  app.add_option("--node-name", options.node_name,
                 "This node in the API server; leave it out for a standalone kubelet");
  app.add_option("--mode", options.mode, "How the memory is offered to Kubernetes")
      ->transform(CLI::IsMember({"deviceplugin", "dra"}, CLI::ignore_case));
  app.add_option("--placement", options.placement,
                 "With DRA: offer the fullest GPU first, or the emptiest")
      ->transform(CLI::IsMember({"binpack", "spread"}, CLI::ignore_case));
  app.add_option("--max-factor", options.max_factor, "How many times its request a slice may be")
      ->check(CLI::Range(1.0, 1000.0));
  app.add_flag("--burst", options.burst, "Let growth take a namespace past its ResourceQuota");
  app.add_option("--evict-after-seconds", options.evict_after_seconds,
                 "Evict a pod that has waited this long for memory, if a controller will replace "
                 "it; with 0, no pod is evicted for any reason")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()).description(""));
  auto select = [&](const std::vector<std::string>& labels) {
    for (const std::string& label : labels)
      options.node_selector[label.substr(0, label.find('='))] = label.substr(label.find('=') + 1);
  };
  app.add_option_function<std::vector<std::string>>(
         "--node-selector", select,
         "If the node lacks one of these labels when this stops, remove our labels and taints")
      ->type_name("KEY=VALUE")
      ->delimiter(',')
      ->check(CheckLabel, "");
  app.add_flag("--keep-templates", options.keep_templates,
               "Serve no node, but keep the ResourceClaimTemplate in every namespace");
  app.add_flag("--unmark-nodes", options.unmark_nodes,
               "Only remove our labels and taints from every node, as after an uninstall");
  app.add_option("--health-address", options.health_address,
                 "Serve /healthz, /readyz and /metrics here")
      ->type_name("HOST:PORT");
}

}  // namespace

absl::StatusOr<std::optional<Options>> ParseOptions(int argc, char** argv) {
  Options options;
  CLI::App app("Offers the agent's GPU memory to the kubelet.", kProgram);
  Describe(app, options);
  ASSIGN_OR_RETURN(const bool go_on, ParseCommandLine(app, argc, argv));
  return go_on ? std::optional(options) : std::nullopt;
}

}  // namespace gpuslice::plugin
