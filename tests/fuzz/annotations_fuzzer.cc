// The input is lines of KEY:VALUE, in which '|' stands for a line break.

#include <algorithm>
#include <sstream>

#include "plugin/slices/annotations.h"
#include "tests/fuzz/fuzzer.h"

namespace gpuslice {

void Fuzz(std::string_view input) {
  constexpr char kDomain[] = "gpuslice.io";
  plugin::Pod pod{.containers = {"trainer", "eval"}};
  std::istringstream lines{std::string(input)};
  for (std::string key, value; std::getline(lines, key, ':') && std::getline(lines, value);) {
    std::ranges::replace(value, '|', '\n');
    std::erase(key, '\n');  // The API server allows none in a key.
    pod.annotations[key] = value;
  }

  const absl::StatusOr<plugin::Shape> shape = plugin::ReadShape(pod, "trainer", kDomain);
  if (shape.ok()) {
    Require(shape->gpus >= 1, "a slice has a GPU");
  } else {
    RequireOneLine(shape.status());
  }
  const plugin::Sizes sizes = plugin::ReadSizes(pod, "trainer", kDomain, 8_GiB, 2);
  for (const absl::StatusOr<Bytes>& size : {sizes.target, sizes.ceiling}) {
    if (size.ok()) {
      Require(*size >= 0 && *size <= 16_GiB, "growth stays within the operator's bound");
    } else {
      RequireOneLine(size.status());
    }
  }
  const plugin::ComputeSettings compute = plugin::ReadCompute(pod, "trainer", kDomain);
  Require(compute.limit_percent.value_or(0) < 100, "a limit is a percentage");
  for (const absl::Status& status : {compute.limit_percent.status(), compute.priority.status()}) {
    if (!status.ok()) RequireOneLine(status);
  }
  for (const std::string& line : plugin::FindMisspeltAnnotations(pod, kDomain)) {
    RequireOneLine(absl::InvalidArgumentError(line));
  }
}

}  // namespace gpuslice
