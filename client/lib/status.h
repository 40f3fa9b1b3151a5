#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include "gpuslice/gpuslice.h"

namespace gpuslice::lib {

// Joins strings and integers.
template <typename... Parts>
std::string Concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<typename Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

struct [[nodiscard]] Status {
  bool ok() const { return code == GPUSLICE_OK; }

  gpuslice_status code = GPUSLICE_OK;
  std::string message;
};

template <typename... Parts>
Status Failure(gpuslice_status code, const Parts&... parts) {
  return {code, Concat(parts...)};
}

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return Failure(GPUSLICE_INVALID_ARGUMENT, parts...);
}

#define GPUSLICE_TRY(expression)                                     \
  do {                                                               \
    if (::gpuslice::lib::Status tried = (expression); !tried.ok()) { \
      return tried;                                                  \
    }                                                                \
  } while (false)

}  // namespace gpuslice::lib
