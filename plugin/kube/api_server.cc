#include "plugin/kube/api_server.h"

#include <curl/curl.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/daemon.h"
#include "common/files.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "plugin/kube/json_text.h"
#include "plugin/kube/retry_after.h"

namespace gpuslice::plugin {
namespace {

constexpr char kToken[] = "/var/run/secrets/kubernetes.io/serviceaccount/token";
constexpr char kCaCertificate[] = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";
constexpr long kPostSeconds = 10;
constexpr long kGetSeconds = 60;       // But for a watch.
constexpr long kSilenceSeconds = 150;  // A watch brings a bookmark about once a minute.

// Returns what the body of an error says.
std::string ErrorMessageOf(const std::string& body) {
  const Json json = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  const bool is_status = json.contains("message") && json.at("message").is_string();
  return Quote(is_status ? json.at("message").get<std::string>() : body);
}

enum class Method { kGet, kPost, kPatch, kApply };

const char* ContentTypeOf(Method method) {
  if (method == Method::kPatch) return "Content-Type: application/merge-patch+json";
  if (method == Method::kApply) return "Content-Type: application/apply-patch+yaml";
  return "Content-Type: application/json";
}

// One request and its answer.
class Transfer {
 public:
  Transfer(Method method, const std::stop_token& stop, const ApiServer::LineHandler& on_line)
      : method_(method), stop_(stop), on_line_(on_line) {}

  absl::Status Run(const std::string& url, const std::string& body) {
    // The kubelet rotates the token.
    ASSIGN_OR_RETURN(const std::string token, ReadFile(kToken));
    const std::string bearer = Trim(token);
    const std::string user_agent = absl::StrCat("gpuslice-plugin/", Version());
    const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
        curl_slist_append(nullptr, ContentTypeOf(method_)), curl_slist_free_all);
    CURL* curl = curl_.get();
    if (curl == nullptr) return absl::InternalError("cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CAINFO, kCaCertificate);
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, bearer.c_str());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, user_agent.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 5L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kSilenceSeconds);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &OnData);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &OnProgress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
    if (url.find("&watch=") == url.npos && method_ == Method::kGet)
      curl_easy_setopt(curl, CURLOPT_TIMEOUT, kGetSeconds);
    if (method_ != Method::kGet) {
      curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
      curl_easy_setopt(curl, CURLOPT_TIMEOUT, kPostSeconds);
    }
    if (method_ == Method::kPatch || method_ == Method::kApply)
      curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, "PATCH");
    return Finish(curl_easy_perform(curl));
  }

  // Zero if the answer had no such header.
  absl::Duration retry_after() const {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &seconds);
    return absl::Seconds(seconds);
  }

 private:
  static size_t OnData(char* data, size_t /*one*/, size_t size, void* self) {
    return static_cast<Transfer*>(self)->Take({data, size}) ? size : 0;
  }

  static int OnProgress(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(self)->stop_.stop_requested() ? 1 : 0;
  }

  long HttpStatus() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  bool Take(std::string_view data) {
    for (size_t end; HttpStatus() / 100 == 2 && (end = data.find('\n')) != data.npos;) {
      pending_ += data.substr(0, end);
      data.remove_prefix(end + 1);
      handled_ = on_line_(std::exchange(pending_, {}));
      if (!handled_.ok()) return false;
    }
    pending_ += data;
    return true;
  }

  absl::Status Finish(CURLcode code) const {
    RETURN_IF_ERROR(handled_);
    if (code != CURLE_OK) {
      return absl::UnavailableError(
          absl::StrCat("cannot reach the API server: ", curl_easy_strerror(code)));
    }
    const long http = HttpStatus();
    if (http / 100 == 2) return pending_.empty() ? absl::OkStatus() : on_line_(pending_);
    const std::string message =
        absl::StrCat("the API server answered ", http, ": ", ErrorMessageOf(pending_));
    if (http == 409 && method_ == Method::kPatch) return absl::AbortedError(message);
    return http == 429 || http >= 500 ? absl::UnavailableError(message)
                                      : absl::FailedPreconditionError(message);
  }

  const Method method_;
  const std::stop_token& stop_;
  const ApiServer::LineHandler& on_line_;
  const std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::string pending_;  // The start of a line, or the body of an error.
  absl::Status handled_;
};

class InCluster : public ApiServer {
 public:
  explicit InCluster(std::string url) : url_(std::move(url)) {}

  absl::Status Get(const std::string& path, const std::stop_token& stop,
                   const LineHandler& on_line) override {
    return Send(Transfer(Method::kGet, stop, on_line), path, "");
  }

  absl::Status Post(const std::string& path, const std::string& json,
                    const std::stop_token& stop) override {
    return Send(Transfer(Method::kPost, stop, ignore_), path, json);
  }

  absl::Status Patch(const std::string& path, const std::string& json,
                     const std::stop_token& stop) override {
    return Send(Transfer(Method::kPatch, stop, ignore_), path, json);
  }

  absl::StatusOr<std::string> Apply(const std::string& path, const std::string& json, bool dry_run,
                                    const std::stop_token& stop) override {
    std::string answer;
    const LineHandler keep = [&](std::string_view line) {
      answer += line;
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(
        Send(Transfer(Method::kApply, stop, keep),
             absl::StrCat(path, "?fieldManager=gpuslice&force=true", dry_run ? "&dryRun=All" : ""),
             json));
    return answer;
  }

 private:
  absl::Status Send(Transfer transfer, const std::string& path, const std::string& body) {
    RETURN_IF_ERROR(retry_after_.Check(path, absl::Now()));
    absl::Status status = transfer.Run(url_ + path, body);
    if (absl::IsUnavailable(status)) retry_after_.Note(path, absl::Now(), transfer.retry_after());
    return status;
  }

  RetryAfter retry_after_;
  const LineHandler ignore_ = [](std::string_view) { return absl::OkStatus(); };
  const std::string url_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ApiServer>> ConnectInCluster() {
  const char* host = getenv("KUBERNETES_SERVICE_HOST");
  const char* port = getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) {
    return absl::FailedPreconditionError(
        "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT aren't set; outside a pod, "
        "leave out --node-name");
  }
  if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
    return absl::InternalError("cannot start libcurl");
  }
  const bool ipv6 = std::string_view(host).find(':') != std::string_view::npos;
  return std::make_unique<InCluster>(
      absl::StrCat("https://", ipv6 ? "[" : "", host, ipv6 ? "]" : "", ":", port));
}

}  // namespace gpuslice::plugin
