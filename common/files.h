#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace gpuslice {

namespace fs = std::filesystem;

// Returns the error in errno as "cannot `action` `path`: reason".
absl::Status FileError(const std::string& action, const fs::path& path);

// False also if that can't be told.
bool Exists(const fs::path& path);

// NotFound if there is no such file.
absl::StatusOr<std::string> ReadFile(const fs::path& path);

// Replaces `path` so that a reader, even after a crash, finds the old contents or the new. With
// Sync::kNo that doesn't hold after a power cut.
enum class Sync { kYes, kNo };
absl::Status ReplaceFile(const fs::path& path, std::string_view contents, mode_t mode,
                         Sync sync = Sync::kYes);

// Makes `path` and its parents, and gives `path` exactly `mode`.
absl::Status MakeDirectory(const fs::path& path, mode_t mode);

// Returns 0 if something listens on the unix socket, and otherwise errno. It sends nothing.
int ConnectError(const fs::path& socket_path, int type);

// Returns lib/gpuslice/`folder` of the installation or build tree that this program is part of.
fs::path InstalledLibraryDir(const std::string& folder);

// Returns the directory of this program.
fs::path ProgramDir();

}  // namespace gpuslice
