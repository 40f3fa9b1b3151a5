#pragma once

#include <istream>
#include <string>

namespace gpuslice::plugin {

// Whether an image's forward-compatible libcuda should be used in place of the node's own, as
// NVIDIA's container toolkit decides it. The versions are such as "580.95.05". `library` is
// untrusted.
bool PrefersCompat(std::istream& library, const std::string& compat_version,
                   const std::string& driver_version);

}  // namespace gpuslice::plugin
