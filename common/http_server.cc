#include "common/http_server.h"

#include <civetweb.h>

#include <array>
#include <future>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace gpuslice {
namespace {

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const auto& pages = *static_cast<const HttpServer::Pages*>(request.user_data);
  int code = 404;
  std::string text = "the pages here are:";
  if (const auto page = pages.find(request.local_uri != nullptr ? request.local_uri : "");
      page != pages.end()) {
    absl::StatusOr<std::string> result = page->second();
    code = result.ok() ? 200 : 503;
    text = result.ok() ? *std::move(result) : Message(result.status());
  } else {
    for (const auto& [path, unused] : pages) absl::StrAppend(&text, " ", path);
  }
  if (!text.ends_with('\n')) text += '\n';
  // The version is that of Prometheus's text format; other readers ignore it.
  mg_printf(connection,
            "HTTP/1.1 %d %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
            "Content-Length: %zu\r\nConnection: close\r\n\r\n",
            code, mg_get_response_code_text(connection, code), text.size());
  if (std::string_view(request.request_method) != "HEAD")
    mg_write(connection, text.data(), text.size());
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& address,
                                                              Pages pages) {
  const size_t colon = address.rfind(':');
  const std::string port = address.substr(colon + 1);
  int number = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(port, &number) || number < 1 ||
      number > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(address), " is not an address; write HOST:PORT or :PORT, as in :9410"));
  }
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(pages)));
  server->host_ = colon == 0 ? "127.0.0.1" : address.substr(0, colon);
  server->port_ = number;
  mg_callbacks callbacks{};
  callbacks.begin_request = Answer;
  std::vector<std::string> forms = {address};
  // To civetweb, "+PORT" is IPv4 and IPv6, which fails on a node without the latter.
  if (colon == 0) forms = {"+" + port, port};
  if (address.starts_with("localhost:")) forms = {"127.0.0.1:" + port};
  for (const std::string& listen : forms) {
    std::array<const char*, 7> options = {"listening_ports",    listen.c_str(), "num_threads", "4",
                                          "request_timeout_ms", "2000",         nullptr};
    server->context_ = mg_start(&callbacks, &server->pages_, options.data());
    if (server->context_ != nullptr) return server;
  }
  return absl::UnavailableError(absl::StrCat("cannot serve HTTP on ", Quote(address),
                                             "; give a free port, and an address of this machine"));
}

HttpServer::~HttpServer() {
  if (context_ == nullptr) return;
  // civetweb only notices a stop at its next connection, or after 2 s.
  const std::future<void> stopped = std::async(std::launch::async, mg_stop, context_);
  while (stopped.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready) {
    std::array<char, 256> error{};
    mg_connection* knock = mg_connect_client(host_.c_str(), port_, 0, error.data(), error.size());
    if (knock == nullptr) break;
    mg_close_connection(knock);
  }
}

}  // namespace gpuslice
