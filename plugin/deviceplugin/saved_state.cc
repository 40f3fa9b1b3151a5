#include "plugin/deviceplugin/saved_state.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "plugin/kube/json_text.h"
#include "plugin/slices/saved_json.h"

namespace gpuslice::plugin {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Supply, total, sellable)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SavedState, supply, applied)

namespace {

constexpr int kVersion = 1;
constexpr int kMostTokens = 100'000;  // Keeps a device list below gRPC's 4 MiB.

}  // namespace

absl::StatusOr<SavedState> LoadState(const fs::path& file) {
  const absl::StatusOr<std::string> text = ReadFile(file);
  if (absl::IsNotFound(text.status())) return SavedState{};
  if (!text.ok()) return text.status();
  auto refuse = [&](const char* why) {
    return absl::DataLossError(absl::StrCat(file.string(), " ", why));
  };
  try {
    const auto json = ParseJson(*text);
    if (json.at("version") != kVersion) return refuse("is from another version of gpuslice");
    auto state = json.get<SavedState>();
    state.traces = json.value("traces", EventTotals{});
    state.offer = json.value("tokens", Offer{});
    const auto [total, sellable] = state.supply;
    if (sellable < 0 || sellable > total || total > kMostTokens) return refuse("is damaged");
    return state;
  } catch (const nlohmann::json::exception&) {
    return refuse("is damaged");
  }
}

absl::Status SaveState(const fs::path& file, const SavedState& state) {
  nlohmann::json json = state;
  json["version"] = kVersion;
  json["traces"] = state.traces;
  json["tokens"] = state.offer;
  return ReplaceFile(file, JsonText(json), 0600);
}

}  // namespace gpuslice::plugin
