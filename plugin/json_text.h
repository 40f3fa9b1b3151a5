#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace gpuslice::plugin {

// Returns `json` as text, on one line unless it is to be indented. Bytes that aren't UTF-8, which a
// user's names may have, are replaced.
inline std::string JsonText(const nlohmann::json& json, int indent = -1) {
  return json.dump(indent, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace gpuslice::plugin
