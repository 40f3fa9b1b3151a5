#include "cli/doctor/cdi_check.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>
#include <sys/stat.h>

// toml++ asserts on some malformed table headers, just before it would report them as errors.
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/unique_fd.h"
#include "common/container_runtime.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuslice::cli {
namespace {

// containerd's name for its CRI settings, by the version of the configuration's format.
constexpr const char* kCriSections[] = {"cri", "io.containerd.grpc.v1.cri",
                                        "io.containerd.cri.v1.runtime"};
// k3s and RKE2 write these at every start.
constexpr const char* kGeneratedConfigs[] = {
    "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"};

struct Settings {
  fs::path file;  // The one that decided.
  int version = 1;
  bool serves_kubelet = true;
  std::optional<bool> enabled;
  std::vector<std::string> spec_dirs = {"/etc/cdi", "/var/run/cdi"};
  std::string default_runtime;
};

// toml++ has undefined behaviour on some characters outside ASCII. So it parses each such byte as
// "%xx", and the strings are restored afterwards.
std::string PercentEncode(const std::string& text) {
  std::string encoded;
  for (const char byte : absl::StripPrefix(text, "\xef\xbb\xbf")) {
    if (absl::ascii_isascii(byte) && byte != '%') {
      encoded += byte;
    } else {
      absl::StrAppend(&encoded, "%", absl::BytesToHexString({&byte, 1}));
    }
  }
  return encoded;
}

void PercentDecode(toml::node& node) {
  if (toml::table* table = node.as_table()) {
    for (auto&& entry : *table) PercentDecode(entry.second);
  } else if (toml::array* array = node.as_array()) {
    for (toml::node& item : *array) PercentDecode(item);
  } else if (toml::value<std::string>* value = node.as_string()) {
    std::string& text = value->get();
    for (size_t at = 0; (at = text.find('%', at)) != text.npos && at + 2 < text.size(); ++at) {
      if (int byte = 0; absl::SimpleHexAtoi(text.substr(at + 1, 2), &byte))
        text.replace(at, 3, 1, static_cast<char>(byte));
    }
  }
}

// A file that doesn't exist is empty.
absl::StatusOr<toml::table> ReadToml(const fs::path& file) try {
  const absl::StatusOr<std::string> text = ReadFile(file);
  if (absl::IsNotFound(text.status())) return toml::table();
  if (!text.ok()) return text.status();
  toml::table table = toml::parse(PercentEncode(*text));
  PercentDecode(table);
  return table;
} catch (const toml::parse_error& error) {
  return absl::DataLossError(absl::StrCat(file.string(), " is not TOML: line ",
                                          error.source().begin.line, ": ",
                                          Quote(error.description())));
}

std::vector<std::string> Strings(toml::node_view<const toml::node> node) {
  std::vector<std::string> strings;
  if (const toml::array* array = node.as_array()) {
    for (const toml::node& each : *array) strings.push_back(each.value_or(std::string()));
  }
  return strings;
}

// Returns nullopt if the file can't be read.
std::optional<bool> FileContains(const fs::path& path, std::string_view text) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (fstat(file.get(), &status) != 0) return std::nullopt;
  void* bytes = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (bytes == MAP_FAILED) return std::nullopt;
  const bool found = memmem(bytes, status.st_size, text.data(), text.size()) != nullptr;
  munmap(bytes, status.st_size);
  return found;
}

enum class CdiSupport { kUnknown, kNone, kOffByDefault, kOnByDefault };

// A Go program carries the names of its modules and settings, so this needn't run the node's code.
CdiSupport SupportOf(const Machine& machine, const Process& containerd) {
  std::vector<fs::path> programs = {containerd.dir / "exe"};
  if (containerd.words[0].starts_with('/')) programs.push_back(machine.File(containerd.words[0]));
  for (const fs::path& program : programs) {
    const std::optional<bool> has_cdi = FileContains(program, "enable_cdi");
    if (!has_cdi) continue;
    if (!*has_cdi) return CdiSupport::kNone;
    return FileContains(program, "github.com/containerd/containerd/v2/").value_or(false)
               ? CdiSupport::kOnByDefault
               : CdiSupport::kOffByDefault;
  }
  return CdiSupport::kUnknown;
}

fs::path ConfigOf(const Machine& machine, const Process& containerd) {
  for (const char* flag : {"--config", "-config", "-c"}) {
    if (const std::optional<std::string> file = containerd.Flag(flag))
      return file->starts_with('/') ? machine.File(*file) : containerd.dir / "cwd" / *file;
  }
  // k3s blanks its containerd's arguments.
  for (const char* file : kGeneratedConfigs) {
    if (!containerd.words[0].starts_with('/') && machine.Has(machine.File(file)))
      return machine.File(file);
  }
  return machine.File("/etc/containerd/config.toml");
}

// With `merges`, an imported file changes only the settings that it names. Before containerd 2, it
// replaces the whole section.
absl::StatusOr<Settings> ReadContainerd(const Machine& machine, const fs::path& main, bool merges) {
  Settings settings{.file = main};
  std::vector<fs::path> files = {main};
  for (size_t next = 0; next < files.size(); ++next) {
    const fs::path file = files[next];
    ASSIGN_OR_RETURN(const toml::table config, ReadToml(file));
    if (next == 0) settings.version = std::clamp(config["version"].value_or(1), 1, 3);
    const std::vector<std::string> disabled = Strings(config["disabled_plugins"]);
    for (const char* name : kCriSections) {
      if (std::ranges::count(disabled, name) > 0) settings.serves_kubelet = false;
      const auto section = config["plugins"][name];
      if (!section) continue;
      if (!merges && settings.version < 3)
        settings = {file, settings.version, settings.serves_kubelet};
      settings.default_runtime =
          section["containerd"]["default_runtime_name"].value_or(settings.default_runtime);
      if (section["enable_cdi"]) settings.enabled = section["enable_cdi"].value<bool>();
      if (section["cdi_spec_dirs"]) settings.spec_dirs = Strings(section["cdi_spec_dirs"]);
      if (section["enable_cdi"] || section["cdi_spec_dirs"]) settings.file = file;
    }
    for (const std::string& import : Strings(config["imports"])) {
      const fs::path pattern =
          import.starts_with('/') ? machine.File(import) : file.parent_path() / import;
      for (const fs::path& found : machine.List(pattern.parent_path().lexically_normal())) {
        if (fnmatch(pattern.filename().c_str(), found.filename().c_str(), 0) == 0 &&
            std::ranges::count(files, found) == 0) {
          files.push_back(found);
        }
      }
    }
  }
  return settings;
}

absl::StatusOr<Settings> ReadCrio(const Machine& machine, const Process& crio) {
  Settings settings{.file = machine.File(crio.Flag("--config").value_or("/etc/crio/crio.conf"))};
  std::vector<fs::path> files =
      machine.List(machine.File(crio.Flag("--config-dir").value_or("/etc/crio/crio.conf.d")));
  files.insert(files.begin(), settings.file);
  for (const fs::path& file : files) {
    if (std::error_code ignored; fs::is_directory(file, ignored)) continue;
    ASSIGN_OR_RETURN(const toml::table config, ReadToml(file));
    if (const auto dirs = config["crio"]["runtime"]["cdi_spec_dirs"]) {
      settings.spec_dirs = Strings(dirs);
      settings.file = file;
    }
  }
  return settings;
}

Finding CheckSpecDirs(const std::string& runtime, const Settings& settings,
                      const fs::path& cdi_dir) {
  auto normal = [](const fs::path& dir) {
    const std::string text = (dir / "").lexically_normal();
    return text.starts_with("/var/run/") ? text.substr(strlen("/var")) : text;
  };
  if (std::ranges::count(settings.spec_dirs, normal(cdi_dir), normal) > 0)
    return Ok(absl::StrCat(runtime, " is set to read specs in ", cdi_dir.string()));
  return Fail(absl::StrCat(runtime, " doesn't read specs in ", cdi_dir.string()),
              absl::StrCat("add it to cdi_spec_dirs in ", settings.file.string(), " and restart ",
                           runtime, ", or make the chart's host.cdiDir one of: ",
                           absl::StrJoin(settings.spec_dirs, ", ")));
}

Finding Unreadable(const absl::Status& why) {
  if (absl::IsPermissionDenied(why)) return Skip(Message(why), "run this as root, on the node");
  return Fail(Message(why), "mend it before the container runtime next starts");
}

// Returns nullopt for a containerd that isn't the kubelet's, such as Docker's.
std::optional<Finding> CheckContainerd(const Machine& machine, const Process& containerd,
                                       const fs::path& cdi_dir) {
  const CdiSupport support = SupportOf(machine, containerd);
  const absl::StatusOr<Settings> settings =
      ReadContainerd(machine, ConfigOf(machine, containerd), support == CdiSupport::kOnByDefault);
  if (!settings.ok()) return Unreadable(settings.status());
  if (!settings->serves_kubelet) return std::nullopt;
  if (support == CdiSupport::kNone)
    return Fail("this containerd is too old to have CDI", "upgrade it to 1.7 or newer");
  if (IsSandboxedRuntime(settings->default_runtime)) {
    return Fail(absl::StrCat("containerd's default runtime, ", Quote(settings->default_runtime),
                             ", keeps pods from their slices' sockets"),
                "make runc the default, and give other pods a RuntimeClass for this one");
  }
  const std::string remedy =
      absl::StrCat("set enable_cdi = true under [plugins.\"", kCriSections[settings->version - 1],
                   "\"] in ", settings->file.string(), ", and restart containerd");
  const bool by_default = support == CdiSupport::kOnByDefault || settings->version == 3;
  if (settings->enabled.value_or(by_default))
    return CheckSpecDirs("containerd", *settings, cdi_dir);
  if (!settings->enabled && support == CdiSupport::kUnknown)
    return Warn("containerd leaves CDI at its default, which is off before version 2", remedy);
  return Fail("containerd has CDI turned off", remedy);
}

}  // namespace

Findings CheckCdi(const Machine& machine, const fs::path& cdi_dir) {
  if (!machine.SeesNodeFiles())
    return {Skip("this pod doesn't see the runtime's configuration", "run this on the node")};
  // CRI-O serves only kubelets, so a containerd beside it is something else's.
  if (const std::vector<Process> crio = machine.Processes("crio"); !crio.empty()) {
    const absl::StatusOr<Settings> settings = ReadCrio(machine, crio[0]);
    return {settings.ok() ? CheckSpecDirs("CRI-O", *settings, cdi_dir)
                          : Unreadable(settings.status())};
  }
  Findings findings;
  std::set<fs::path> seen;
  for (const Process& containerd : machine.Processes("containerd")) {
    if (!seen.insert(ConfigOf(machine, containerd)).second) continue;
    if (auto finding = CheckContainerd(machine, containerd, cdi_dir)) findings.push_back(*finding);
  }
  if (!findings.empty()) return findings;
  return {
      Warn("neither containerd nor CRI-O is serving the kubelet",
           "start it; any other runtime must support CDI, and read specs in " + cdi_dir.string())};
}

}  // namespace gpuslice::cli
