#include "common/daemon.h"
#include "common/status_macros.h"
#include "plugin/modes.h"
#include "plugin/scheduling/metadata_writer.h"

namespace gpuslice::plugin {
namespace {

absl::Status Unmark(const Options& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiServer> api, ConnectInCluster());
  return UnmarkNodes(*api, options.domain);
}

absl::Status Main(int argc, char** argv) {
  ASSIGN_OR_RETURN(const std::optional<Options> options, ParseOptions(argc, argv));
  if (!options) return absl::OkStatus();
  if (options->unmark_nodes) return Unmark(*options);
  InitDaemon();
  const bool dra = options->mode == "dra";
  if (options->node_name.empty() && !options->keep_templates) {
    return dra ? absl::InvalidArgumentError("DRA needs an API server; give --node-name")
               : RunDevicePlugin(*options, nullptr);
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<ApiServer> api, ConnectInCluster());
  if (options->keep_templates) return RunTemplateKeeper(*options, *api);
  RETURN_IF_ERROR(dra ? RunDraDriver(*options, *api) : RunDevicePlugin(*options, api.get()));
  // An upgrade must leave the marks, but nothing else would take them off a node that has opted
  // out.
  return UnmarkIfDeselected(*api, options->domain, options->node_name, options->node_selector, {});
}

}  // namespace
}  // namespace gpuslice::plugin

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only from our own bugs.
  return gpuslice::ExitStatus(gpuslice::plugin::kProgram, gpuslice::plugin::Main(argc, argv));
}
