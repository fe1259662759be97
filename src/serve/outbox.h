#pragma once

// An Outbox carries a reply from the scheduler's thread to the socket's.

#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <string>

#include "serve/byte_queue.h"

namespace plimsoll::serve {

/// One reply's bytes, on their way from the scheduler's thread to the socket's. Neither ever waits for the other.
class Outbox {
 public:
  enum class State : uint8_t { kOpen, kEnded, kCut };

  /// `wake_writer` is called when a writer that was held up can go on, and when the reader has left.
  Outbox(BlockPool& pool, std::function<void()> wake_writer) : queue_(pool), wake_writer_(std::move(wake_writer)) {}

  // The writer's side.
  /// To be held while the writer works, since `keep_alive` calls the filler on the reader's thread.
  std::unique_lock<std::mutex> lock_writer() { return std::unique_lock(writer_mutex_); }
  /// With that lock. An empty one ends the keep-alives.
  void set_filler(std::function<std::string()> filler) { filler_ = std::move(filler); }
  /// Before the body that it belongs to.
  void set_status(int status) { status_ = status; }
  /// What the pool has no room for is held, and the writer should then wait for `catch_up`.
  void send(std::string text);
  /// Whether nothing is held any more.
  bool catch_up();
  /// Anything still held is lost, and the reply is then cut whatever `ending` says.
  void close(State ending);
  bool is_abandoned() const { return is_abandoned_; }
  bool was_kept_alive() const { return was_kept_alive_; }

  // The reader's side.
  struct Piece {
    size_t bytes;
    State state;  ///< Once these have been read.
  };
  Piece read(std::span<char> out);
  bool has_news();
  int status() const { return status_; }
  bool is_holding_up_writer();
  /// Adds a filler if everything so far has been read, so that it never lands inside an event.
  void keep_alive();
  void abandon();

 private:
  bool move_held();

  std::mutex writer_mutex_;
  std::function<std::string()> filler_;
  std::mutex mutex_;
  ByteQueue queue_;
  std::string held_;
  size_t held_from_ = 0;
  State state_ = State::kOpen;
  std::atomic<int> status_ = 200;
  std::atomic<bool> was_kept_alive_ = false;
  std::atomic<bool> is_abandoned_ = false;
  std::function<void()> wake_writer_;
};

}  // namespace plimsoll::serve
