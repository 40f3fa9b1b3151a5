#include <CLI/CLI.hpp>
#include <locale>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "common/daemon.h"
#include "common/layout.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::cli {
namespace {

// What `run` exits with when gpuslice fails, as opposed to the command.
constexpr int kRunFailed = 125;

bool IsUtf8(const std::string& text) {
  const std::u8string bytes(text.begin(), text.end());
  std::mbstate_t state{};
  return std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic())
             .length(state, bytes.data(), bytes.data() + bytes.size(), bytes.size()) ==
         std::ssize(bytes);
}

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

int Main(int argc, char** argv) {
  CLI::App app("Gives programs slices of GPU memory.", "gpuslice");
  app.set_version_flag("--version", absl::StrCat("gpuslice ", Version()));
  app.require_subcommand(0, 1);
  const CLI::Validator text(
      [](const std::string& value) { return IsUtf8(value) ? "" : "it must be UTF-8 text"; }, "");
  std::string state_dir;
  auto add_command = [&](const char* name, const char* purpose, const char* example) {
    CLI::App* command = app.add_subcommand(name, purpose);
    command->footer(absl::StrCat("Example:\n  ", example));
    command
        ->add_option(
            "--state-dir", state_dir,
            absl::StrCat("The agent's state directory (default ", layout::kDefaultStateDir, ")"))
        ->type_name("DIR");
    return command;
  };

  RunOptions options;
  std::string memory;
  std::string max_memory = "0";
  CLI::App* run = add_command("run", "Run a command in a slice",
                              "gpuslice run --memory 8Gi -- python train.py");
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
  run->add_option("--simulate", options.simulate, "Use simulated GPUs, such as 2x80Gi")
      ->type_name("SPEC");
  run->add_option("command", options.command, "The command and its arguments, after --")
      ->type_name("");

  bool json = false;
  CLI::App* status =
      add_command("status", "Show the GPUs and their slices", "gpuslice status --json");
  status->add_flag("--json", json, "Print JSON");

  std::string name;
  CLI::App* resize =
      add_command("resize", "Change a running slice's size", "gpuslice resize trainer 12Gi");
  resize->add_option("name", name, "The slice")->required()->check(text);
  resize->add_option("size", memory, "Its new size, in all")->required();

  int end = argc > 1 && argv[1] == std::string_view("run") ? EndOfOptions(*run, argc, argv) : argc;
  try {
    app.parse(end, argv);
  } catch (const CLI::Success& done) {
    return app.exit(done);
  } catch (const CLI::ParseError& error) {
    ExitStatus("gpuslice", absl::InvalidArgumentError(absl::StrCat(error.what(), "; see --help")));
    return run->parsed() ? kRunFailed : 2;
  }
  if (end < argc && argv[end] == std::string_view("--")) ++end;
  options.command.insert(options.command.end(), argv + end, argv + argc);
  if (!state_dir.empty()) options.state_dir = fs::absolute(state_dir).lexically_normal();

  if (run->parsed()) {
    const absl::StatusOr<int> exit = RunWithSizes(options, memory, max_memory);
    ExitStatus("gpuslice", exit.status());
    return exit.value_or(kRunFailed);
  }
  if (status->parsed()) return ExitStatus("gpuslice", Status(options.state_dir, json));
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
