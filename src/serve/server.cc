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
  Parts(const Model& model, Engine& engine, const os::ListeningSocket& listener, const ServerOptions& options)
      : patience(options.patience),
        scheduler(engine, [this] { http.wake(); }),
        routes(model, engine.program().config, options, scheduler, [this] { return http.connections(); }),
        http(listener, routes.limits(), patience, routes) {}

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
           sending.seconds() < (stops == 1 ? static_cast<double>(patience.count()) : kLastWordsSeconds)) {
      http.turn();
    }
  }

  std::chrono::seconds patience;
  Scheduler scheduler;
  Routes routes;
  HttpServer http;
  std::atomic<int> stops = 0;
  std::atomic<bool> has_engine_ended = false;
};

Server::Server(const Model& model, Engine& engine, const os::ListeningSocket& listener, const ServerOptions& options)
    : parts_(std::make_unique<Parts>(model, engine, listener, options)) {}

Server::~Server() = default;

void Server::run() {
  os::Threads http;
  if (const std::error_code error = http.start(1, {http_stack_bytes()}, [this] { parts_->speak_http(); })) {
    fail(ErrorKind::kFailed, "cannot_start_threads", "cannot start the server's thread: {}; lower --threads",
         error.message());
  }

  std::exception_ptr failure;
  try {
    parts_->scheduler.run();
  } catch (...) {
    failure = std::current_exception();
  }
  parts_->has_engine_ended = true;
  parts_->http.wake();
  http.join();
  if (!failure) return;
  // Tasks that came in after the failure must go before the pools that they use.
  parts_->scheduler.abort_all(503, {ErrorKind::kFailed, "shutting_down", "the server has failed; start it again"});
  std::rethrow_exception(failure);
}

void Server::stop() {
  ++parts_->stops;
  parts_->http.wake();
}

}  // namespace plimsoll::serve
