// The input is an image's /etc/ld.so.cache.

#include "loader/ld_cache.h"
#include "tests/fuzz/fuzzer.h"

namespace gpuslice {

void Fuzz(std::string_view input) {
  const std::string shim = "/usr/lib64/libcuda.so.1";
  const std::optional<std::string> cache = loader::AddToLdCache(input, {shim});
  if (!cache) return;
  Require(cache->find(shim) != std::string::npos, "the shim is in the cache");
  Require(loader::AddToLdCache(*cache, {}) == cache, "what was written reads back the same");
}

}  // namespace gpuslice
