#include "serve/server.h"

#include <atomic>
#include <exception>

#include "base/fail.h"
#include "base/stopwatch.h"
#include "os/threads.h"
#include "serve/routes.h"

namespace plimsoll::serve {
namespace {

/// For the errors that end aborted replies to reach their clients.
constexpr double kLastWordsSeconds = 1;

}  // namespace

struct Server::Parts {
  Parts(const Model& model, Scheduler& served, const os::ListeningSocket& listener, const ServerOptions& options)
      : timeout(options.timeout),
        scheduler(served),
        routes(model, options, scheduler, [this] { return http.connections(); }),
        http(listener, routes.limits(), timeout, routes) {}

  /// Requests are admitted on this thread, so none can slip in after the scheduler has been closed.
  void speak_http() {
    for (int obeyed = 0; !has_engine_ended; http.turn()) {
      if (obeyed == stops) continue;
      obeyed = stops;
      routes.drain();
      scheduler.close(obeyed > 1);
    }
    routes.drain();
    const Stopwatch sending;
    while (http.is_sending() &&
           sending.seconds() < (stops == 1 ? static_cast<double>(timeout.count()) : kLastWordsSeconds)) {
      http.turn();
    }
  }

  std::chrono::seconds timeout;
  Scheduler& scheduler;
  Routes routes;
  HttpServer http;
  std::atomic<int> stops = 0;
  std::atomic<bool> has_engine_ended = false;
};

Server::Server(const Model& model, Scheduler& scheduler, const os::ListeningSocket& listener,
               const ServerOptions& options)
    : parts_(std::make_unique<Parts>(model, scheduler, listener, options)) {}

Server::~Server() = default;

void Server::run() {
  os::Threads http;
  if (const std::error_code error = http.start(1, {http_stack_bytes()}, [this] { parts_->speak_http(); })) {
    fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start the server's thread: {}; lower --threads",
         error.message());
  }

  std::exception_ptr failure;
  try {
    parts_->scheduler.serve([this] { parts_->http.wake(); });
  } catch (...) {
    failure = std::current_exception();
  }
  parts_->has_engine_ended = true;
  parts_->http.wake();
  http.join();
  if (!failure) return;
  // Tasks that came in after the failure must go before the pools that they use.
  parts_->scheduler.abort_all({ErrorKind::kFailed, "shutting_down", "the server has failed; start it again"});
  std::rethrow_exception(failure);
}

void Server::stop() {
  ++parts_->stops;
  parts_->http.wake();
}

}  // namespace plimsoll::serve
