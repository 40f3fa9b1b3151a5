#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gpuslice::loader {

// Where the loader looks by default: in Debian and Ubuntu, and in the Red Hat and SUSE families.
inline constexpr const char* kDefaultDirs[] = {"/usr/lib/" GPUSLICE_MULTIARCH, "/usr/lib64"};

// A file that a program could load in place of `library`.
struct Copy {
  std::filesystem::path path;
  std::filesystem::path library;
};

// Finds other files with the names of `libraries`, wherever the loader may be told to look: in
// `library_path`, its own configuration, and the usual places of CUDA's compat package. A name that
// ends in ".so" stands for all its versions. What can't be read is passed over.
std::vector<Copy> FindCopies(const std::vector<std::filesystem::path>& libraries,
                             const std::string& library_path);

// Returns the paths that match a shell pattern.
std::vector<std::filesystem::path> Expand(const std::filesystem::path& pattern);

// Mounts `source` over `target`, read-only. Sets errno on failure.
bool BindReadOnly(const std::filesystem::path& source, const std::filesystem::path& target);

}  // namespace gpuslice::loader
