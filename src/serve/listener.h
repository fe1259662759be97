#pragma once

#include <string>

#include "base/file_descriptor.h"

namespace plimsoll::serve {

/// Whether a host is "localhost", or the numbers of an address that only this machine can reach. No name is looked up.
bool is_loopback(const std::string& host);
/// Whether a host is an IPv4 or IPv6 address in numbers, without brackets.
bool is_numeric_address(const std::string& host);

/// A listening socket. It is opened before the model is loaded, so that a port in use is reported at once.
class Listener {
 public:
  /// Port 0 takes any free one. Throws kFailed.
  Listener(const std::string& host, int port);

  int descriptor() const { return socket_.get(); }
  bool is_on_loopback() const { return is_on_loopback_; }
  /// "http://127.0.0.1:8080"
  const std::string& url() const { return url_; }

 private:
  FileDescriptor socket_;
  bool is_on_loopback_ = false;
  std::string url_;
};

}  // namespace plimsoll::serve
