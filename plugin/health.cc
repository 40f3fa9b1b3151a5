#include "plugin/health.h"

#include <civetweb.h>

#include <array>

#include "absl/strings/str_cat.h"
#include "common/text.h"

namespace gpuslice::plugin {
namespace {

int Answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const std::string_view path = request.local_uri != nullptr ? request.local_uri : "";
  int code = 200;
  std::string text = "ok";
  if (path == "/readyz") {
    const absl::Status status = (*static_cast<const HealthServer::Check*>(request.user_data))();
    if (!status.ok()) std::tie(code, text) = std::pair(503, Message(status));
  } else if (path != "/healthz") {
    std::tie(code, text) = std::pair(404, "there are /healthz and /readyz");
  }
  mg_printf(connection,
            "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
            "Connection: close\r\n\r\n%s\n",
            code, mg_get_response_code_text(connection, code), text.size() + 1, text.c_str());
  return code;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HealthServer>> HealthServer::Start(const std::string& address,
                                                                  Check ready) {
  std::unique_ptr<HealthServer> server(new HealthServer(std::move(ready)));
  mg_callbacks callbacks{};
  callbacks.begin_request = Answer;
  // To civetweb, "+PORT" is IPv4 and IPv6, which fails on a node without the latter.
  const std::string port = address.substr(address.starts_with(':') ? 1 : 0);
  for (const std::string& listen : {port == address ? port : "+" + port, port}) {
    std::array<const char*, 7> options = {"listening_ports",    listen.c_str(), "num_threads", "2",
                                          "request_timeout_ms", "2000",         nullptr};
    server->context_ = mg_start(&callbacks, const_cast<Check*>(&server->ready_), options.data());
    if (server->context_ != nullptr) return server;
  }
  return absl::UnavailableError(absl::StrCat("cannot serve health checks on ", Quote(address),
                                             "; give a free port, as in :9411 or 127.0.0.1:9411"));
}

HealthServer::~HealthServer() {
  if (context_ != nullptr) mg_stop(context_);
}

}  // namespace gpuslice::plugin
