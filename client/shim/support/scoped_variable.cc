#include "client/shim/support/scoped_variable.h"

#include <unistd.h>

#include <list>
#include <vector>

namespace gpuslice::shim {

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  static auto& entries = *new std::list<std::string>;
  static auto& environments = *new std::list<std::vector<char*>>;
  char* setting = std::getenv(name_.c_str());
  ours_ = entries.emplace_back(name_ + "=" + value).data();
  if (setting != nullptr) {
    programs_ = setting - name_.size() - 1;
    putenv(ours_);
    return;
  }
  // To add a variable, putenv would move the whole list.
  std::vector<char*>& longer = environments.emplace_back();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    longer.push_back(*entry);
  longer.insert(longer.end(), {ours_, nullptr});
  __atomic_store_n(&environ, longer.data(), __ATOMIC_RELEASE);
}

ScopedVariable::~ScopedVariable() {
  if (std::getenv(name_.c_str()) != ours_ + name_.size() + 1) return;
  programs_ != nullptr ? putenv(programs_) : unsetenv(name_.c_str());
}

}  // namespace gpuslice::shim
