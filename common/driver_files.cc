#include "common/driver_files.h"

#include <deque>
#include <initializer_list>

#include "common/lookup.h"
#include "common/status_macros.h"
#include "loader/ld_cache.h"

namespace gpuslice {
namespace {

using Found = absl::StatusOr<std::optional<fs::path>>;

Found ResolveUnder(const fs::path& root, const fs::path& path) {
  std::deque<fs::path> pending(path.begin(), path.end());
  fs::path resolved;
  std::error_code error;
  for (int links = 0; !pending.empty();) {
    const fs::path part = std::move(pending.front());
    pending.pop_front();
    if (part == "/") {
      resolved.clear();
    } else if (part == "..") {
      resolved = resolved.parent_path();
    } else if (const fs::path target = fs::read_symlink(root / resolved / part, error); !error) {
      if (++links > 40) return std::nullopt;
      pending.insert(pending.begin(), target.begin(), target.end());
    } else if (error != std::errc::invalid_argument && !MeansAbsent(error)) {
      return FileError("look at", root / resolved / part, error);
    } else if (!part.empty() && part != ".") {
      resolved /= part;
    }
  }
  if (fs::is_regular_file(root / resolved, error)) return root / resolved;
  if (error && !MeansAbsent(error)) return FileError("look at", root / resolved, error);
  return std::nullopt;
}

Found Find(const fs::path& root, std::initializer_list<const char*> directories,
           const std::string& name) {
  Found none = std::nullopt;
  for (const char* directory : directories) {
    Found found = ResolveUnder(root, fs::path(directory) / name);
    if (absl::IsPermissionDenied(found.status())) {
      none = std::move(found);
    } else if (!found.ok() || found->has_value()) {
      return found;
    }
  }
  return none;
}

Found FindInLdCache(const fs::path& root, const std::string& name) {
  Found file = ResolveUnder(root, "etc/ld.so.cache");
  if (!file.ok() || !file->has_value()) return file;
  ASSIGN_OR_RETURN(const std::string cache, ReadFile(file->value_or("")));
  for (const fs::path path : loader::ListLdCache(cache)) {
    if (path.filename() == name) return ResolveUnder(root, path);
  }
  return std::nullopt;
}

}  // namespace

Found FindDriverLibrary(const fs::path& root, const std::string& name) {
  // The 64-bit directories come first: plain lib/ has the 32-bit driver on some systems.
  Found found =
      Find(root,
           {"", "usr/lib/" GPUSLICE_MULTIARCH, "usr/lib64", "lib64", "lib/" GPUSLICE_MULTIARCH,
            "usr/lib/" GPUSLICE_MULTIARCH "/nvidia/current",
            "lib/" GPUSLICE_MULTIARCH "/nvidia/current", "usr/lib/nvidia/tesla",
            "usr/local/nvidia/lib64", "usr/local/lib", "usr/local/glibc/usr/lib", "usr/lib", "lib"},
           name);
  if (found.ok() ? found->has_value() : !absl::IsPermissionDenied(found.status())) return found;
  Found cached = FindInLdCache(root, name);
  const bool decides =
      cached.ok() ? cached->has_value() : !absl::IsPermissionDenied(cached.status());
  return decides ? cached : found;
}

Found FindDriverProgram(const fs::path& root, const std::string& name) {
  // Where the driver has a directory of its own, usr/bin may have only a script that leads there.
  return Find(root,
              {"", "usr/local/nvidia/bin", "usr/libexec/nvidia/tesla/bin", "usr/bin", "bin",
               "usr/local/bin", "usr/sbin"},
              name);
}

}  // namespace gpuslice
