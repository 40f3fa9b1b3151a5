#include "loader/ld_cache.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace gpuslice::loader {
namespace {

// The file has a Header, its Records, their strings, and perhaps Extensions with their Sections.
// Before glibc 2.32, a table in an older format comes first. Strings are found by their offset
// from the Header, and everything else by its offset in the file.
constexpr std::string_view kOldMagic = "ld.so-1.7.0";
constexpr std::string_view kMagic = "glibc-ld.so.cache1.1";
constexpr uint32_t kExtensionsMagic = 0xeaa42174;
constexpr uint32_t kHwcapsTag = 1;
#if defined(__aarch64__)
constexpr int32_t kNativeLibrary = 0x0a03;
#else
constexpr int32_t kNativeLibrary = 0x0303;
#endif
// Records can share strings, so without these a small file could ask for any amount of memory.
constexpr size_t kLongestString = 1024;
constexpr uint32_t kMostRecords = 50'000;

struct Header {
  char magic[kMagic.size()];
  uint32_t records;
  uint32_t strings_size;
  uint32_t byte_order;  // 0 for unstated.
  uint32_t extensions;  // 0 for none.
  uint32_t unused[3];
};

struct Record {
  int32_t flags;
  uint32_t name;
  uint32_t path;
  uint32_t os_version;
  uint64_t hwcap;  // May be an index into the hwcaps section.
};

struct Extensions {
  uint32_t magic;
  uint32_t sections;
};

struct Section {
  uint32_t tag;
  uint32_t flags;
  uint32_t offset;
  uint32_t size;
};

struct Library {
  Record record;
  std::string name;
  std::string path;
};

struct Cache {
  std::vector<Library> libraries;
  std::vector<std::string> hwcaps;  // The glibc-hwcaps folders, such as x86-64-v3.
};

void Require(bool condition) {
  if (!condition) throw std::out_of_range("not a loader cache");
}

template <class T>
T Load(std::string_view bytes, size_t offset) {
  T value;
  Require(bytes.substr(offset).size() >= sizeof(value));
  memcpy(&value, bytes.data() + offset, sizeof(value));
  return value;
}

template <class T>
void Append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

std::string LoadString(std::string_view bytes, size_t offset) {
  const std::string_view rest = bytes.substr(offset, kLongestString);
  Require(rest.find('\0') != rest.npos);
  return std::string(rest.substr(0, rest.find('\0')));
}

// Throws std::out_of_range for anything but a cache.
Cache Parse(std::string_view file) {
  size_t start = 0;
  if (file.starts_with(kOldMagic)) start = (16 + size_t{12} * Load<uint32_t>(file, 12) + 7) / 8 * 8;
  const std::string_view table = file.substr(start);
  const auto header = Load<Header>(table, 0);
  Require(table.starts_with(kMagic) && header.records <= kMostRecords);

  Cache cache;
  for (size_t i = 0; i < header.records; ++i) {
    const auto record = Load<Record>(table, sizeof(Header) + i * sizeof(Record));
    cache.libraries.push_back(
        {record, LoadString(table, record.name), LoadString(table, record.path)});
  }
  if (header.extensions == 0) return cache;
  const auto extensions = Load<Extensions>(file, header.extensions);
  Require(extensions.magic == kExtensionsMagic);
  for (size_t i = 0; i < extensions.sections; ++i) {
    const auto section =
        Load<Section>(file, header.extensions + sizeof(Extensions) + i * sizeof(Section));
    for (size_t at = 0; section.tag == kHwcapsTag && at < section.size; at += sizeof(uint32_t)) {
      Require(cache.hwcaps.size() < kMostRecords);
      cache.hwcaps.push_back(LoadString(table, Load<uint32_t>(file, section.offset + at)));
    }
  }
  return cache;
}

std::string Serialize(const Cache& cache) {
  const size_t strings_start = sizeof(Header) + cache.libraries.size() * sizeof(Record);
  std::string records, strings, hwcaps;
  auto store = [&](const std::string& text) {
    const auto offset = static_cast<uint32_t>(strings_start + strings.size());
    strings.append(text.c_str(), text.size() + 1);
    return offset;
  };
  for (const Library& library : cache.libraries) {
    Record record = library.record;
    record.name = store(library.name);
    record.path = store(library.path);
    Append(records, record);
  }
  for (const std::string& folder : cache.hwcaps) Append(hwcaps, store(folder));
  strings.resize((strings.size() + 3) / 4 * 4);

  Header header{.records = static_cast<uint32_t>(cache.libraries.size()),
                .strings_size = static_cast<uint32_t>(strings.size())};
  kMagic.copy(header.magic, kMagic.size());
  if (!hwcaps.empty()) header.extensions = static_cast<uint32_t>(strings_start + strings.size());
  std::string file;
  Append(file, header);
  file += records + strings;
  if (!hwcaps.empty()) {
    Append(file, Extensions{kExtensionsMagic, 1});
    Append(file, Section{kHwcapsTag, 0, static_cast<uint32_t>(file.size() + sizeof(Section)),
                         static_cast<uint32_t>(hwcaps.size())});
  }
  return file + hwcaps;
}

// Returns a key that sorts as the loader compares names: a run of digits counts as a number, which
// is greater than any other character.
std::vector<uint64_t> SortKey(const std::string& name) {
  constexpr uint64_t kNumber = 256;
  std::vector<uint64_t> key;
  bool in_number = false;
  for (const unsigned char letter : name) {
    const bool digit = letter >= '0' && letter <= '9';
    if (!digit || !in_number) key.push_back(digit ? kNumber : letter);
    if (digit) key.back() = kNumber + (key.back() - kNumber) * 10 + (letter - '0');
    in_number = digit;
  }
  return key;
}

}  // namespace

std::optional<std::string> AddToLdCache(std::string_view cache,
                                        const std::vector<std::string>& paths) try {
  Cache parsed = cache.empty() ? Cache() : Parse(cache);
  for (const std::string& path : paths) {
    const std::string name = path.substr(path.rfind('/') + 1);
    std::erase_if(parsed.libraries, [&](const Library& library) {
      return library.name == name && library.record.flags == kNativeLibrary;
    });
    // The loader does a binary search, over names in descending order.
    const auto place = std::ranges::partition_point(parsed.libraries, [&](const Library& other) {
      return SortKey(other.name) > SortKey(name);
    });
    parsed.libraries.insert(place, {{.flags = kNativeLibrary}, name, path});
  }
  return Serialize(parsed);
} catch (const std::out_of_range&) {
  return std::nullopt;
}

std::vector<std::string> ListLdCache(std::string_view cache) try {
  std::vector<std::string> paths;
  for (Library& library : Parse(cache).libraries) {
    if (library.record.flags == kNativeLibrary) paths.push_back(std::move(library.path));
  }
  return paths;
} catch (const std::out_of_range&) {
  return {};
}

}  // namespace gpuslice::loader
