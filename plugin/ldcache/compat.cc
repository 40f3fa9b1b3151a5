#include "plugin/ldcache/compat.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

namespace gpuslice::plugin {
namespace {

using Version = std::array<unsigned, 3>;

Version ParseVersion(std::string_view text) {
  Version version{};
  for (unsigned& part : version) {
    std::from_chars(text.begin(), text.end(), part);
    text.remove_prefix(std::min(text.find('.'), text.size() - 1) + 1);
    if (text.empty()) break;
  }
  return version;
}

bool ReadAt(std::istream& file, uint64_t offset, void* bytes, size_t size) {
  file.seekg(static_cast<std::streamoff>(offset));
  return file.read(static_cast<char*>(bytes), static_cast<std::streamsize>(size)).good();
}

// A newer compat library lists the driver branches that it works on, as JSON in an ELF note.
std::optional<nlohmann::json> SupportedBranches(std::istream& library) {
  constexpr uint64_t kLargestNote = 4096;
  Elf64_Ehdr header{};
  if (!ReadAt(library, 0, &header, sizeof(header))) return std::nullopt;
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section{};
    if (!ReadAt(library, header.e_shoff + i * sizeof(section), &section, sizeof(section))) break;
    if (section.sh_type != SHT_NOTE || section.sh_size > kLargestNote) continue;
    std::string note(section.sh_size, '\0');
    if (!ReadAt(library, section.sh_offset, note.data(), note.size())) break;
    const size_t start = note.find('{', note.find("NVIDIA Corporation"));
    if (start == note.npos) continue;
    const auto fields = nlohmann::json::parse(&note[start], nullptr, /*allow_exceptions=*/false);
    if (fields.contains("Driver")) return fields.at("Driver");
  }
  return std::nullopt;
}

}  // namespace

bool PrefersCompat(std::istream& library, const std::string& compat_version,
                   const std::string& driver_version) {
  if (compat_version.empty() || driver_version.empty()) return false;
  const Version compat = ParseVersion(compat_version);
  const Version driver = ParseVersion(driver_version);
  const std::optional<nlohmann::json> branches = SupportedBranches(library);
  if (!branches) return compat[0] > driver[0];
  return compat > driver && std::count(branches->begin(), branches->end(), driver[0]) > 0;
}

}  // namespace gpuslice::plugin
