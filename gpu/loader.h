#pragma once

#include <dlfcn.h>

#include <string>

namespace gpuslice {

// Opens a library and binds its functions, keeping the first error.
class Loader {
 public:
  explicit Loader(const char* name) : name_(name), library_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) error_ = dlerror();
  }

  template <typename Function>
  void BindIfThere(const char* symbol, Function*& function) {
    if (library_ != nullptr) function = reinterpret_cast<Function*>(dlsym(library_, symbol));
  }

  template <typename Function>
  void Bind(const char* symbol, Function*& function) {
    BindIfThere(symbol, function);
    if (function == nullptr && error_.empty()) error_ = name_ + " is too old to have " + symbol;
  }

  void* library() const { return library_; }
  const std::string& error() const { return error_; }

 private:
  std::string name_;
  void* library_;
  std::string error_;
};

}  // namespace gpuslice
