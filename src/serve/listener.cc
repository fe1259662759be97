#include "serve/listener.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "base/ascii.h"
#include "base/fail.h"

namespace plimsoll::serve {
namespace {

/// The kernel doubles it. Left alone it grows to megabytes for each slow reader, which a container's limit counts.
constexpr int kSendBufferBytes = 64 * 1024;

FileDescriptor listen_at(const addrinfo& address) {
  FileDescriptor socket(::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  const bool is_listening =
      socket && ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
      ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes) == 0 &&
      ::bind(socket.get(), address.ai_addr, address.ai_addrlen) == 0 && ::listen(socket.get(), SOMAXCONN) == 0;
  return is_listening ? std::move(socket) : FileDescriptor();
}

}  // namespace

bool is_numeric_address(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET, host.c_str(), &address) == 1 || ::inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool is_loopback(const std::string& host) {
  uint8_t four[4];
  if (::inet_pton(AF_INET, host.c_str(), four) == 1) return four[0] == IN_LOOPBACKNET;
  in6_addr six{};
  if (::inet_pton(AF_INET6, host.c_str(), &six) != 1) return lower_ascii(host) == "localhost";
  return IN6_IS_ADDR_LOOPBACK(&six) || (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == IN_LOOPBACKNET);
}

Listener::Listener(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found); error != 0) {
    fail(ErrorKind::kFailed, "cannot_listen", "cannot find the address {}: {}; give --host one such as 127.0.0.1", host,
         ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
  // Of a name with both kinds of address, more clients try the IPv4 one.
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  socket_ = listen_at(chosen == nullptr ? *found : *chosen);
  if (!socket_) {
    fail(ErrorKind::kFailed, "cannot_listen", "cannot listen on port {} of {}: {}; choose another {}", port, host,
         std::strerror(errno), errno == EADDRINUSE || errno == EACCES ? "--port" : "--host");
  }

  sockaddr_storage storage{};
  auto* bound = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  char address[NI_MAXHOST] = "";
  char service[NI_MAXSERV] = "";
  ::getsockname(socket_.get(), bound, &length);
  ::getnameinfo(bound, length, address, sizeof address, service, sizeof service, NI_NUMERICHOST | NI_NUMERICSERV);
  is_on_loopback_ = is_loopback(address);
  url_ = storage.ss_family == AF_INET6 ? fmt::format("http://[{}]:{}", address, service)
                                       : fmt::format("http://{}:{}", address, service);
}

}  // namespace plimsoll::serve
