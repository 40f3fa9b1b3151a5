#include "sim/spec.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <stdexcept>
#include <string>

#include "sim/text.h"

namespace gpuslice::sim {
namespace {

constexpr int kMaxImexChannels = 2048;
constexpr Bytes kMinMemory = 8_MiB;
constexpr Bytes kMaxMemory = 4096_GiB;

[[noreturn]] void Refuse(const std::string& why) { throw std::runtime_error(why); }

// Digits with at most one point. Unlike strtod, this doesn't depend on the locale.
std::optional<double> ParseDecimal(std::string_view text) {
  const size_t point = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(std::min(point + 1, text.size()));
  const auto digits = ParseNumber<int64_t>(std::string(text.substr(0, point)).append(fraction));
  if (!digits) return std::nullopt;
  return static_cast<double>(*digits) / std::pow(10, fraction.size());
}

Bytes ParseMemory(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> number = ParseDecimal(text.substr(0, digits));
  if (!number) Refuse("write COUNTxSIZE, such as 2x80Gi");
  if (digits == text.size()) {
    Refuse("the size needs a unit; did you mean " + std::string(text) + "Gi?");
  }
  const size_t power = std::string_view("kmgt").find(text[digits]);
  const std::string_view rest = text.substr(digits + 1);
  if (power == std::string_view::npos ||
      !(rest.empty() || rest == "i" || rest == "b" || rest == "ib")) {
    Refuse("the unit must be Mi, Gi or Ti, such as 2x80Gi");
  }
  const double bytes = std::ldexp(*number, 10 * static_cast<int>(power + 1));
  if (bytes < kMinMemory || bytes > kMaxMemory) Refuse("the size must be from 8Mi to 4Ti");
  return RoundDown(static_cast<Bytes>(bytes), kPage);
}

Topology ParseTopology(std::string_view name) {
  if (name == "nvswitch") return Topology::kNvSwitch;
  if (name == "pairs") return Topology::kPairs;
  if (name == "pcie") return Topology::kPcie;
  if (name == "none") return Topology::kNone;
  Refuse("the topology must be nvswitch, pairs, pcie or none");
}

void ApplyOption(std::string_view option, Spec& spec) {
  if (ConsumePrefix(option, "topology=")) {
    spec.topology = ParseTopology(option);
  } else if (ConsumePrefix(option, "imex=")) {
    spec.imex_channels = ParseNumber<int>(option).value_or(-1);
    if (spec.imex_channels < 0 || spec.imex_channels > kMaxImexChannels) {
      Refuse("imex must be a number of channels, from 0 to 2048");
    }
  } else if (option == "mig") {
    spec.mig = true;
  } else if (option == "integrated") {
    spec.integrated = true;
  } else if (option == "exclusive") {
    spec.exclusive = true;
  } else if (option == "numa") {
    spec.numa_memory = true;
  } else if (option == "novmm") {
    spec.vmm = false;
  } else if (option == "nordma") {
    spec.rdma = false;
  } else if (option == "nodriver") {
    spec.driver_loaded = false;
  } else {
    Refuse(
        "the options are topology=NAME, imex=N, mig, integrated, exclusive, numa, novmm, nordma "
        "and nodriver");
  }
}

}  // namespace

Spec ParseSpec(std::string_view text) {
  std::string lower;
  std::string shown;
  for (const unsigned char c : text) {
    if (std::isspace(c) == 0) lower += static_cast<char>(std::tolower(c));
    shown += std::isprint(c) != 0 ? static_cast<char>(c) : '?';
  }
  try {
    const std::vector<std::string_view> parts = Split(lower, ',');
    const std::vector<std::string_view> shape = Split(parts[0], 'x');
    const std::optional<int> count = ParseNumber<int>(shape[0]);
    if (shape.size() != 2 || !count) Refuse("write COUNTxSIZE, such as 2x80Gi");
    if (*count < 0 || *count > kMaxGpus) Refuse("the count must be from 0 to 16");
    Spec spec{.gpus = *count, .memory = ParseMemory(shape[1])};
    for (size_t i = 1; i < parts.size(); ++i) ApplyOption(parts[i], spec);
    return spec;
  } catch (const std::runtime_error& error) {
    Refuse("can't simulate \"" + shown + "\": " + error.what());
  }
}

}  // namespace gpuslice::sim
