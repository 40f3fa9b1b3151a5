#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpuslice::loader {

// Returns glibc's /etc/ld.so.cache with `paths` as the only libraries of their file names for this
// architecture. `cache` is untrusted, and may be empty; nullopt if it isn't a cache.
std::optional<std::string> AddToLdCache(std::string_view cache,
                                        const std::vector<std::string>& paths);

// Returns the paths of the libraries in `cache` for this architecture; none if it isn't a cache.
std::vector<std::string> ListLdCache(std::string_view cache);

}  // namespace gpuslice::loader
