#pragma once

#include <CLI/CLI.hpp>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gpuslice {

// Returns whether the program should go on, which it shouldn't once this has printed its help or
// version.
inline absl::StatusOr<bool> ParseCommandLine(CLI::App& app, int argc, char** argv) try {
  app.parse(argc, argv);
  return true;
} catch (const CLI::Success& done) {
  app.exit(done);
  return false;
} catch (const CLI::ParseError& error) {
  return absl::InvalidArgumentError(absl::StrCat(error.what(), "; see --help"));
}

}  // namespace gpuslice
