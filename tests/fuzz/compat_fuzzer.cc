// The input is an image's compat library, and also the version in its name.

#include <sstream>

#include "plugin/ldcache/compat.h"
#include "tests/fuzz/fuzzer.h"

namespace gpuslice {

void Fuzz(std::string_view input) {
  const std::string text(input);
  std::istringstream library(text);
  Require(!plugin::PrefersCompat(library, text, text), "it is never newer than itself");
}

}  // namespace gpuslice
