#include "serve/http.h"

#include <microhttpd.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <list>

#include "base/arithmetic.h"
#include "base/ascii.h"
#include "base/file_descriptor.h"
#include "base/stopwatch.h"
#include "serve/media_filter.h"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace plimsoll::serve {
namespace {

constexpr double kKeepAliveSeconds = 2;
constexpr int kSweepMilliseconds = 250;
/// With every connection taken, one that has sent no request for this long gives way.
constexpr double kCrowdedIdleSeconds = 1;
/// A refused body is read and dropped, since a client that is cut off while it sends never sees why. So are
/// media. Not past this.
constexpr uint64_t kMostDiscardedBytes = 64 * kMiB;

std::optional<std::string_view> request_value(MHD_Connection* connection, MHD_ValueKind kind, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, kind, name);
  return value == nullptr ? std::nullopt : std::optional<std::string_view>(value);
}

uint64_t declared_length(const HttpRequest& request) {
  const std::string_view text = request.header("Content-Length").value_or("0");
  uint64_t length = 0;
  std::from_chars(text.data(), text.data() + text.size(), length);
  return length;
}

/// What one request freed would otherwise stay resident beside what the next one maps.
void return_free_memory() {
#if defined(__GLIBC__)
  ::malloc_trim(0);
#endif
}

/// A client's connection, and its present request.
struct Connection {
  enum class Stage : uint8_t { kHeaders, kBody, kResponse };

  Connection(MHD_Connection* library_handle, BlockPool& uploads)
      : handle(library_handle),
        socket(MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd),
        body(uploads) {}

  void enter(Stage next) {
    stage = next;
    since = {};
  }

  /// libmicrohttpd then finds the socket closed, and ends the request in its usual way.
  void drop() {
    is_dropped = true;
    ::shutdown(socket, SHUT_RDWR);
    resume();
  }

  void suspend() {
    MHD_suspend_connection(handle);
    is_suspended = true;
  }

  void resume() {
    if (std::exchange(is_suspended, false)) MHD_resume_connection(handle);
  }

  void end_request() {
    if (outbox) outbox->abandon();
    outbox.reset();
    refusal.reset();
    unsent.reset();
    media_filter.reset();
    body.clear();
    received_bytes = 0;
    held_up_seconds = 0;
    enter(Stage::kHeaders);
  }

  ssize_t read_output(std::span<char> out) {
    if (is_dropped || !outbox) return MHD_CONTENT_READER_END_WITH_ERROR;
    const Outbox::Piece piece = outbox->read(out);
    if (piece.bytes > 0) {
      since = {};
      return static_cast<ssize_t>(piece.bytes);
    }
    if (piece.state == Outbox::State::kEnded) return MHD_CONTENT_READER_END_OF_STREAM;
    if (piece.state == Outbox::State::kCut) return MHD_CONTENT_READER_END_WITH_ERROR;
    suspend();
    return 0;
  }

  MHD_Connection* handle;
  int socket;
  Stage stage = Stage::kHeaders;
  Stopwatch since;  ///< The stage began, or output was last sent.
  bool is_suspended = false;
  bool is_dropped = false;

  ByteQueue body;
  std::optional<MediaFilter> media_filter;  ///< For a body that may be too large as it is.
  uint64_t received_bytes = 0;
  std::optional<HttpResponse> refusal;  ///< To be sent once the body has gone by.
  std::optional<HttpResponse> unsent;   ///< Until its status is known.
  std::shared_ptr<Outbox> outbox;
  double held_up_seconds = 0;
};

Connection* record_of(MHD_Connection* handle) {
  return static_cast<Connection*>(MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
}

MHD_Response* library_response(Connection& connection, HttpResponse& response) {
  if (response.outbox) {
    const auto read = [](void* self, uint64_t /*position*/, char* out, size_t room) {
      return static_cast<Connection*>(self)->read_output({out, room});
    };
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BlockPool::kBlockBytes, read, &connection, nullptr);
  }
  if (response.lasting_body.empty())
    return MHD_create_response_from_buffer(response.body.size(), response.body.data(), MHD_RESPMEM_MUST_COPY);
  return MHD_create_response_from_buffer(response.lasting_body.size(), const_cast<char*>(response.lasting_body.data()),
                                         MHD_RESPMEM_PERSISTENT);
}

}  // namespace

std::optional<std::string_view> HttpRequest::header(const char* name) const {
  return request_value(connection, MHD_HEADER_KIND, name);
}

std::optional<std::string_view> HttpRequest::query(const char* name) const {
  return request_value(connection, MHD_GET_ARGUMENT_KIND, name);
}

std::string HttpRequest::client_address() const {
  const sockaddr* address = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
  const auto bytes = [](const auto& number) {
    return std::string(reinterpret_cast<const char*>(&number), sizeof number);
  };
  return address->sa_family == AF_INET6 ? bytes(reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr)
                                        : bytes(reinterpret_cast<const sockaddr_in*>(address)->sin_addr);
}

/// Drives libmicrohttpd from our own poll, which also watches the connections that it has been told to set aside.
class HttpServer::Loop {
 public:
  Loop(int listening_socket, const Limits& limits, std::chrono::seconds patience, HttpHandler& handler)
      : limits_(limits),
        patience_(static_cast<double>(patience.count())),
        handler_(handler),
        uploads_(limits.upload_bytes, limits.connections),
        wakeups_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    // The library closes the socket that it is given.
    daemon_ = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, nullptr, nullptr, on_request, this,  //
                               MHD_OPTION_LISTEN_SOCKET, ::dup(listening_socket),                                //
                               MHD_OPTION_CONNECTION_LIMIT, static_cast<unsigned>(limits.connections),           //
                               MHD_OPTION_CONNECTION_MEMORY_LIMIT, Limits::kConnectionPoolBytes,                 //
                               MHD_OPTION_CONNECTION_TIMEOUT, static_cast<unsigned>(patience.count()),           //
                               MHD_OPTION_NOTIFY_CONNECTION, on_connection, this,                                //
                               MHD_OPTION_NOTIFY_COMPLETED, on_completed, this, MHD_OPTION_END);
    if (daemon_ == nullptr || !wakeups_)
      fail(ErrorKind::kFailed, "cannot_listen", "the HTTP server did not start; check the limit on open files");
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  ~Loop() {
    for (Connection& connection : connections_) connection.resume();
    MHD_stop_daemon(daemon_);
  }

  void turn() {
    wait();
    if (since_sweep_.seconds() * 1000 >= kSweepMilliseconds) sweep(since_sweep_.lap());
    for (Connection& connection : connections_) {
      if (connection.is_suspended && connection.outbox->has_news()) connection.resume();
    }
    MHD_run(daemon_);
  }

  void wake() const { ::eventfd_write(wakeups_.get(), 1); }
  const std::list<Connection>& connections() const { return connections_; }

 private:
  static void on_connection(void* self, MHD_Connection* handle, void** record, MHD_ConnectionNotificationCode event) {
    Loop& loop = *static_cast<Loop*>(self);
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
      *record = &loop.connections_.emplace_back(handle, loop.uploads_);
      return;
    }
    if (std::ssize(loop.connections_) >= loop.limits_.connections) loop.wake();  // It will accept again.
    loop.connections_.remove_if([&](const Connection& each) { return &each == *record; });
  }

  static void on_completed(void* /*self*/, MHD_Connection* handle, void** /*state*/,
                           MHD_RequestTerminationCode /*why*/) {
    Connection& connection = *record_of(handle);
    const bool has_generated = connection.outbox != nullptr;
    connection.end_request();
    if (has_generated) return_free_memory();
  }

  /// Called for the headers, for each piece of the body, and then with no piece.
  static MHD_Result on_request(void* self, MHD_Connection* handle, const char* path, const char* method,
                               const char* /*version*/, const char* piece, size_t* piece_bytes, void** /*state*/) {
    Loop& loop = *static_cast<Loop*>(self);
    Connection& connection = *record_of(handle);
    const HttpRequest request{method, path, handle};
    try {
      if (connection.stage == Connection::Stage::kHeaders) return loop.begin(connection, request);
      const size_t bytes = std::exchange(*piece_bytes, 0);
      if (connection.stage == Connection::Stage::kResponse)
        return connection.unsent ? loop.respond(connection, request) : MHD_YES;
      return bytes > 0 ? loop.receive(connection, request, {piece, bytes}) : loop.answer(connection, request);
    } catch (...) {  // Nothing may unwind through the library. This closes the connection.
      return MHD_NO;
    }
  }

  HttpResponse too_large(const HttpRequest& request) {
    return handler_.refusal(request, 413, "request_too_large",
                            fmt::format("the body is over this server's limit of {} bytes; shorten it, or restart the "
                                        "server with a larger --ctx",
                                        limits_.body_bytes));
  }

  MHD_Result begin(Connection& connection, const HttpRequest& request) {
    connection.enter(Connection::Stage::kBody);
    const uint64_t length = declared_length(request);
    connection.refusal = handler_.screen(request);
    const bool asks_first = lower_ascii(request.header("Expect").value_or("")) == "100-continue";
    if (!connection.refusal && length > (asks_first ? limits_.body_bytes : kMostDiscardedBytes))
      connection.refusal = too_large(request);
    if (length == 0 || length > limits_.body_bytes) connection.media_filter.emplace();
    return connection.refusal && (asks_first || length > kMostDiscardedBytes) ? answer(connection, request) : MHD_YES;
  }

  MHD_Result receive(Connection& connection, const HttpRequest& request, std::string_view piece) {
    connection.received_bytes += piece.size();
    if (connection.refusal) return connection.received_bytes > kMostDiscardedBytes ? MHD_NO : MHD_YES;
    const std::string filtered = connection.media_filter ? connection.media_filter->pass(piece) : std::string();
    if (connection.media_filter) piece = filtered;
    if (connection.body.size() + piece.size() > limits_.body_bytes || connection.received_bytes > kMostDiscardedBytes) {
      connection.refusal = too_large(request);
    } else if (connection.body.push(piece) < piece.size()) {
      connection.refusal = handler_.refusal(request, 429, "too_many_uploads",
                                            "too many large requests are arriving at once; send it again shortly");
    }
    if (connection.refusal) connection.body.clear();
    return MHD_YES;
  }

  HttpResponse answer_body(Connection& connection, const HttpRequest& request) {
    std::string body(connection.body.size(), '\0');
    connection.body.pop(body);
    return handler_.answer(request, body);
  }

  MHD_Result answer(Connection& connection, const HttpRequest& request) {
    connection.unsent = connection.refusal ? std::move(*connection.refusal) : answer_body(connection, request);
    if (connection.received_bytes > 0) return_free_memory();
    connection.outbox = connection.unsent->outbox;
    connection.enter(Connection::Stage::kResponse);
    return respond(connection, request);
  }

  MHD_Result respond(Connection& connection, const HttpRequest& request) {
    if (connection.is_dropped || !connection.unsent) return MHD_NO;
    if (connection.unsent->awaits_status && !connection.outbox->has_news()) {
      connection.suspend();
      return MHD_YES;
    }
    HttpResponse response = std::move(*connection.unsent);
    connection.unsent.reset();
    if (response.awaits_status) response.status = connection.outbox->status();
    handler_.complete(request, response);

    const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> made(library_response(connection, response),
                                                                      MHD_destroy_response);
    if (!made) return MHD_NO;
    MHD_add_response_header(made.get(), "Content-Type", response.content_type);
    for (const auto& [name, value] : response.headers) MHD_add_response_header(made.get(), name, value.c_str());
    const bool is_crowded = std::ssize(connections_) > limits_.connections * 7 / 8;
    if (is_crowded) MHD_add_response_header(made.get(), "Connection", "close");
    return MHD_queue_response(connection.handle, response.status, made.get());
  }

  void wait() {
    const int library = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    watched_.assign({{wakeups_.get(), POLLIN, 0}, {library, POLLIN, 0}});
    for (const Connection& connection : connections_) {
      if (connection.is_suspended) watched_.push_back({connection.socket, POLLRDHUP, 0});
    }
    int timeout = connections_.empty() ? -1 : kSweepMilliseconds;
    if (MHD_UNSIGNED_LONG_LONG due = 0; MHD_get_timeout(daemon_, &due) == MHD_YES)
      timeout = static_cast<int>(std::min<uint64_t>(due, kSweepMilliseconds));
    if (::poll(watched_.data(), watched_.size(), timeout) <= 0) return;

    if (eventfd_t count = 0; watched_[0].revents != 0) ::eventfd_read(wakeups_.get(), &count);
    auto result = watched_.begin() + 2;
    for (Connection& connection : connections_) {
      if (connection.is_suspended && (result++)->revents != 0) connection.drop();
    }
  }

  /// The library's own time-out starts again with each byte, so a client that trickles would never meet it.
  void sweep(double elapsed) {
    const bool is_full = std::ssize(connections_) >= limits_.connections;
    for (Connection& connection : connections_) {
      const double seconds = connection.since.seconds();
      if (connection.outbox) {
        if (connection.outbox->is_holding_up_writer()) connection.held_up_seconds += elapsed;
        if (connection.held_up_seconds > patience_) connection.drop();
        if (seconds >= kKeepAliveSeconds) connection.outbox->keep_alive();
      } else {
        const bool gives_way = is_full && connection.stage == Connection::Stage::kHeaders;
        if (seconds > (gives_way ? kCrowdedIdleSeconds : patience_)) connection.drop();
      }
    }
  }

  Limits limits_;
  double patience_;
  HttpHandler& handler_;
  BlockPool uploads_;
  FileDescriptor wakeups_;
  std::list<Connection> connections_;
  std::vector<pollfd> watched_;
  Stopwatch since_sweep_;
  MHD_Daemon* daemon_ = nullptr;
};

HttpServer::HttpServer(int listening_socket, const Limits& limits, std::chrono::seconds patience, HttpHandler& handler)
    : loop_(std::make_unique<Loop>(listening_socket, limits, patience, handler)) {}

HttpServer::~HttpServer() = default;

void HttpServer::turn() { loop_->turn(); }

void HttpServer::wake() const { loop_->wake(); }

int HttpServer::connections() const { return static_cast<int>(loop_->connections().size()); }

bool HttpServer::is_sending() const {
  return std::ranges::any_of(loop_->connections(),
                             [](const Connection& each) { return each.stage == Connection::Stage::kResponse; });
}

}  // namespace plimsoll::serve
