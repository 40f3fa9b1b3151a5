#include "plugin/node_files.h"

#include "common/daemon.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::plugin {

// A full disk must not keep the plugin from registering, which running pods depend on.
NodeFiles::NodeFiles(const Options& options, ShimStore store, const std::string& boot_id)
    : specs(options.cdi_dir, options.domain),
      shims(std::move(store)),
      promises(options.paths.state_dir, boot_id),
      installing_(absl::Minutes(1), [this](const std::stop_token&) {
        shims.Prune([&](const fs::path& version) { return specs.MayMention(version); });
        return shims.Install();
      }) {}

absl::StatusOr<std::unique_ptr<NodeFiles>> NodeFiles::Open(const Options& options) {
  if (std::error_code ignored; !fs::is_directory(options.cdi_dir, ignored)) {
    RETURN_IF_ERROR(MakeDirectory(options.cdi_dir, 0755));
  }
  ASSIGN_OR_RETURN(ShimStore shims, ShimStore::Create(ProgramDir().parent_path() / "lib",
                                                      options.paths.state_dir / "shims"));
  ASSIGN_OR_RETURN(const std::string boot_id, ReadFile("/proc/sys/kernel/random/boot_id"));
  return std::unique_ptr<NodeFiles>(new NodeFiles(options, std::move(shims), Trim(boot_id)));
}

}  // namespace gpuslice::plugin
