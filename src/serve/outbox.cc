#include "serve/outbox.h"

namespace plimsoll::serve {

bool Outbox::move_held() {
  if (!is_abandoned_) {
    held_from_ += queue_.push(std::string_view(held_).substr(held_from_));
    if (held_from_ < held_.size()) return false;
  }
  std::string().swap(held_);
  held_from_ = 0;
  return true;
}

void Outbox::send(std::string text) {
  if (text.empty()) return;
  const std::lock_guard lock(mutex_);
  held_ = held_.empty() ? std::move(text) : std::move(held_) + text;
  move_held();
}

bool Outbox::catch_up() {
  const std::lock_guard lock(mutex_);
  return move_held();
}

void Outbox::close(State ending) {
  const std::lock_guard lock(mutex_);
  state_ = move_held() ? ending : State::kCut;
  std::string().swap(held_);
  held_from_ = 0;
}

Outbox::Piece Outbox::read(std::span<char> out) {
  const std::lock_guard lock(mutex_);
  const size_t bytes = queue_.pop(out);
  if (!held_.empty() && move_held()) wake_writer_();
  return {bytes, queue_.empty() ? state_ : State::kOpen};
}

bool Outbox::has_news() {
  const std::lock_guard lock(mutex_);
  return !queue_.empty() || state_ != State::kOpen;
}

bool Outbox::is_holding_up_writer() {
  const std::lock_guard lock(mutex_);
  return !held_.empty();
}

void Outbox::keep_alive() {
  const std::unique_lock writer(writer_mutex_, std::try_to_lock);
  if (!writer || !filler_ || has_news() || is_holding_up_writer()) return;
  was_kept_alive_ = true;
  send(filler_());
}

void Outbox::abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
  queue_.clear();
  if (state_ == State::kOpen) wake_writer_();
}

}  // namespace plimsoll::serve
