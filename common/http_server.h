#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

struct mg_context;

namespace gpuslice {

// Serves a few pages of plain text, until destroyed.
class HttpServer {
 public:
  // Returns the page, or why the answer is 503. Called on the server's threads.
  using Page = std::function<absl::StatusOr<std::string>()>;
  using Pages = std::map<std::string, Page>;

  // `address` is HOST:PORT, or :PORT for every interface.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& address, Pages pages);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

 private:
  explicit HttpServer(Pages pages) : pages_(std::move(pages)) {}

  Pages pages_;
  mg_context* context_ = nullptr;
  std::string host_;  // With `port_`, where it can reach itself.
  int port_ = 0;
};

}  // namespace gpuslice
