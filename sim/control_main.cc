// sim-control: the functions of sim/install.h, for tests that aren't written in C++.

#include <iostream>
#include <span>
#include <stdexcept>
#include <vector>

#include "sim/install.h"
#include "sim/text.h"

namespace gpuslice::sim {
namespace {

using Args = std::span<const std::string>;

constexpr char kUsage[] = R"(usage: sim-control DIR COMMAND
  install SPEC LIBRARY_DIR
  fail FUNCTION|any RESULT [nth=N] [times=N] [pid=N] [program=NAME]
  pending | clear
  calls FUNCTION|any
  free [GPU] | uuid [GPU]
  xid GPU XID | lose GPU | restore GPU)";

template <typename T = int>
T Number(std::string_view text) {
  if (const std::optional<T> number = ParseNumber<T>(text)) return *number;
  throw std::runtime_error("not a number: " + std::string(text));
}

std::string Function(const std::string& name) { return name == "any" ? "" : name; }

Fault ParseFault(Args args) {
  Fault fault{.function = Function(args[0]), .result = Number(args[1])};
  for (std::string_view option : args.subspan(2)) {
    if (ConsumePrefix(option, "nth=")) {
      fault.nth = Number<int64_t>(option);
    } else if (ConsumePrefix(option, "times=")) {
      fault.times = Number<int64_t>(option);
    } else if (ConsumePrefix(option, "pid=")) {
      fault.pid = Number(option);
    } else if (ConsumePrefix(option, "program=")) {
      fault.program = option;
    } else {
      throw std::runtime_error("unknown option: " + std::string(option));
    }
  }
  return fault;
}

// Prints a line for the GPU that `args` names, or for each.
template <typename Query>
void PrintForGpus(const Control& control, Args args, const Query& query) {
  if (!args.empty()) {
    std::cout << query(Number(args[0])) << '\n';
    return;
  }
  for (int gpu = 0; gpu < control.GpuCount(); ++gpu) std::cout << query(gpu) << '\n';
}

// Returns false if the command is malformed.
bool Run(const std::string& dir, const std::string& command, Args args) {
  if (command == "install" && args.size() == 2) {
    const std::string error = Install(dir, args[0], args[1]);
    if (!error.empty()) throw std::runtime_error(error);
    return true;
  }
  Control control(dir);
  if (command == "fail" && args.size() >= 2) {
    control.Fail(ParseFault(args));
  } else if (command == "pending" && args.empty()) {
    std::cout << control.PendingFaults() << '\n';
  } else if (command == "clear" && args.empty()) {
    control.ClearFaults();
  } else if (command == "calls" && args.size() == 1) {
    std::cout << control.Calls(Function(args[0])) << '\n';
  } else if (command == "free" && args.size() <= 1) {
    PrintForGpus(control, args, [&](int gpu) { return control.FreeMemory(gpu); });
  } else if (command == "uuid" && args.size() <= 1) {
    PrintForGpus(control, args, [&](int gpu) { return control.Uuid(gpu); });
  } else if (command == "xid" && args.size() == 2) {
    control.RaiseXid(Number(args[0]), Number(args[1]));
  } else if (command == "lose" && args.size() == 1) {
    control.LoseGpu(Number(args[0]));
  } else if (command == "restore" && args.size() == 1) {
    control.RestoreGpu(Number(args[0]));
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace gpuslice::sim

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> args(argv, argv + argc);
    if (argc >= 3 && gpuslice::sim::Run(args[1], args[2], std::span(args).subspan(3))) return 0;
    std::cerr << gpuslice::sim::kUsage << '\n';
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "sim-control: " << error.what() << '\n';
    return 1;
  }
}
