#include "absl/strings/str_cat.h"
#include "base/layout.h"
#include "cli/commands.h"
#include "cli/timeout.h"
#include "common/command_line.h"
#include "common/daemon.h"
#include "common/printable.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "control/compute_settings.h"

namespace gpuslice::cli {
namespace {

// What `run` exits with when gpuslice fails, as opposed to the command.
constexpr int kRunFailed = 125;

// Returns the index of the first word after the options of `run`. The rest is the command's, and
// is kept from CLI11, which would split a word such as "[a,b]".
int EndOfOptions(const CLI::App& run, int argc, char** argv) {
  int at = 2;
  while (at < argc && argv[at][0] == '-' && argv[at] != std::string_view("--")) {
    const CLI::Option* option = run.get_option_no_throw(argv[at]);
    at += option != nullptr && option->get_items_expected_min() > 0 ? 2 : 1;
  }
  return std::min(at, argc);
}

absl::StatusOr<int> RunWithSizes(RunOptions options, const std::string& memory,
                                 const std::string& max_memory) {
  const absl::StatusOr<Bytes> size = ParseSize(memory);
  const absl::StatusOr<Bytes> ceiling = ParseSize(max_memory);
  RETURN_IF_ERROR(Annotate(size.status(), "--memory"));
  RETURN_IF_ERROR(Annotate(ceiling.status(), "--max-memory"));
  if (*ceiling != 0 && *ceiling < *size) {
    return absl::InvalidArgumentError(absl::StrCat("--max-memory (", FormatSize(*ceiling),
                                                   ") is less than --memory (", FormatSize(*size),
                                                   "); raise it, or leave it out"));
  }
  if (options.command.empty()) {
    return absl::InvalidArgumentError(
        "there is no command to run; write it last, as in: gpuslice run --memory 8Gi -- python "
        "train.py");
  }
  options.memory = *size;
  options.max_memory = *ceiling;
  return Run(options);
}

// Adds an option whose value is kept as an absolute path.
template <typename Path>
CLI::Option* AddDirectory(CLI::App& command, const char* flag, Path& path,
                          const std::string& help) {
  auto keep = [&path, flag](const std::string& text) {
    // An unset shell variable must not lead to the node's own agent.
    if (text.empty()) throw CLI::ValidationError(flag, "it is empty, and must be a directory");
    std::error_code error;
    path = fs::absolute(text, error).lexically_normal();
    if (error) throw CLI::ValidationError(flag, "the working directory: " + error.message());
  };
  return command.add_option_function<std::string>(flag, keep, help)->type_name("DIR");
}

template <typename Path>
CLI::App& AddCommand(CLI::App& app, const char* name, const char* purpose, const char* example,
                     Path& state_dir) {
  CLI::App& command = *app.add_subcommand(name, purpose);
  command.footer(absl::StrCat("Example:\n  ", example));
  AddDirectory(
      command, "--state-dir", state_dir,
      absl::StrCat("The agent's state directory (default ", layout::kDefaultStateDir, ")"));
  return command;
}

void AddWaiting(CLI::App& command, DrainOptions& options) {
  auto keep = [&options](const std::string& text) {
    const std::optional<absl::Duration> timeout = ParseTimeout(text);
    if (!timeout) {
      throw CLI::ValidationError("--timeout",
                                 Quote(text) + " is not a time above zero, such as 90s or 10m");
    }
    options.timeout = *timeout;
  };
  CLI::Option* timeout = command
                             .add_option_function<std::string>(
                                 "--timeout", keep, "Stop waiting after this, such as 10m")
                             ->type_name("TIME");
  command
      .add_flag_callback(
          "--no-wait", [&options] { options.wait = false; }, "Only ask for it")
      ->excludes(timeout);
}

void AddCompute(CLI::App& run, RunOptions& options) {
  auto add = [&run](const char* flag, const char* help, auto parse, auto keep) {
    auto read = [=](const std::string& text) {
      const auto value = parse(text);
      if (!value.ok()) throw CLI::ValidationError(flag, Message(value.status()));
      keep(*value);
    };
    return run.add_option_function<std::string>(flag, read, help);
  };
  add("--compute-limit", "The most of the GPU's time that it may use, such as 30%",
      ParseComputeLimit,
      [&options](uint32_t percent) { options.compute.set_limit_percent(percent); })
      ->type_name("PERCENT");
  add("--compute-priority", "When it runs, beside other slices", ParseComputePriority,
      [&options](v1::ComputePriority priority) { options.compute.set_priority(priority); })
      ->type_name("high|normal|low");
  run.add_flag("--concurrent", options.concurrent, "Run beside other such slices, by MPS");
}

void AddPlaces(CLI::App& command, DoctorOptions& options) {
  command.add_option("--simulate", options.simulate, "Check simulated GPUs, such as 2x80Gi")
      ->type_name("SPEC");
  AddDirectory(command, "--driver-root", options.driver_root,
               "Where NVIDIA's driver is on the node");
  AddDirectory(command, "--kubelet-dir", options.kubelet_dir,
               "The kubelet's directory (default " + options.kubelet_dir.string() + ")");
  AddDirectory(
      command, "--cdi-dir", options.cdi_dir,
      "Where the plugin's CDI specs are on the node (default " + options.cdi_dir.string() + ")");
  AddDirectory(command, "--host-root", options.host_root,
               "Under which the node's files are (default /, or /host in the chart's pod)")
      ->check(CLI::Validator(CLI::ExistingDirectory).description(""));
}

int Main(int argc, char** argv) {
  CLI::App app("Gives programs slices of GPU memory.", "gpuslice");
  app.set_version_flag("--version", absl::StrCat("gpuslice ", Version()));
  app.footer("Example:\n  gpuslice run --memory 8Gi -- python train.py");
  app.require_subcommand(0, 1);
  const CLI::Validator text(
      [](const std::string& value) { return IsUtf8(value) ? "" : "it must be UTF-8 text"; }, "");

  RunOptions options;
  std::string memory;
  std::string max_memory = "0";
  CLI::App* run = &AddCommand(app, "run", "Run a command in a slice",
                              "gpuslice run --memory 8Gi -- python train.py", options.state_dir);
  run->add_option("--memory", memory, "The slice's size, in all")->type_name("SIZE")->required();
  run->add_option("--max-memory", max_memory, "Grow on demand up to this")->type_name("SIZE");
  run->add_option("--gpus", options.gpus, "Split it evenly over this many peer GPUs")
      ->check(CLI::Range(1, 16));
  run->add_option("--name", options.name, "Its name, for status and resize")
      ->type_name("NAME")
      ->check(text);
  run->add_option("--allocator", options.allocator, "What serves cudaMalloc")
      ->transform(CLI::IsMember({"auto", "arena", "driver"}, CLI::ignore_case));
  run->add_option("--handle-type", options.handle_type,
                  "Whether it gets an IMEX channel, for fabric handles")
      ->transform(CLI::IsMember({"auto", "posix", "fabric"}, CLI::ignore_case));
  AddCompute(*run, options);
  run->add_option("--simulate", options.simulate, "Use simulated GPUs, such as 2x80Gi")
      ->type_name("SPEC");
  run->add_option("command", options.command, "The command and its arguments, after --")
      ->type_name("");

  StatusOptions showing;
  CLI::App* status = &AddCommand(app, "status", "Show the GPUs and their slices",
                                 "gpuslice status --json", showing.state_dir);
  status->add_flag("--json", showing.json, "Print JSON");
  status->add_flag("--watch", showing.watch, "Go on, and show each change");

  std::string name;
  CLI::App* resize = &AddCommand(app, "resize", "Change a running slice's size",
                                 "gpuslice resize trainer 12Gi", options.state_dir);
  resize->add_option("name", name, "The slice")->required()->check(text);
  resize->add_option("size", memory, "Its new size, in all")->required();

  DrainOptions draining{.state_dir = layout::kDefaultStateDir};
  CLI::App* drain =
      &AddCommand(app, "drain", "Stop making slices, and unload the driver when the last has ended",
                  "gpuslice drain --timeout 10m", draining.state_dir);
  AddWaiting(*drain, draining);
  CLI::App* undrain = &AddCommand(app, "undrain", "Load the driver, and make slices again",
                                  "gpuslice undrain", draining.state_dir);
  AddWaiting(*undrain, draining);

  DoctorOptions checking;
  CLI::App* doctor =
      &AddCommand(app, "doctor", "Check this machine, and say how to mend what is wrong",
                  "gpuslice doctor --simulate 2x80Gi", checking.state_dir);
  AddPlaces(*doctor, checking);

  int end = argc > 1 && argv[1] == std::string_view("run") ? EndOfOptions(*run, argc, argv) : argc;
  const absl::StatusOr<bool> go_on = ParseCommandLine(app, end, argv);
  if (!go_on.ok()) {
    ExitStatus("gpuslice", go_on.status());
    return run->parsed() ? kRunFailed : 2;
  }
  if (!*go_on) return 0;
  if (end < argc && argv[end] == std::string_view("--")) ++end;
  options.command.insert(options.command.end(), argv + end, argv + argc);

  if (run->parsed()) {
    const absl::StatusOr<int> exit = RunWithSizes(options, memory, max_memory);
    ExitStatus("gpuslice", exit.status());
    return exit.value_or(kRunFailed);
  }
  if (status->parsed()) return ExitStatus("gpuslice", Status(showing));
  if (drain->parsed()) return ExitStatus("gpuslice", Drain(draining));
  if (undrain->parsed()) return ExitStatus("gpuslice", Undrain(draining));
  if (doctor->parsed()) return ExitStatus("gpuslice", Doctor(checking));
  if (resize->parsed()) {
    const absl::StatusOr<Bytes> size = ParseSize(memory);
    return ExitStatus("gpuslice",
                      size.ok() ? Resize(options.state_dir, name, *size) : size.status());
  }
  fputs(app.help().c_str(), stderr);
  return 2;
}

}  // namespace
}  // namespace gpuslice::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a bug should abort.
  return gpuslice::cli::Main(argc, argv);
}
