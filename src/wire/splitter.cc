#include "wire/splitter.h"

#include <algorithm>
#include <utility>

#include "wire/cursor.h"

namespace plimsoll::wire {
namespace {

constexpr size_t kLongestHeldSpace = 256;
constexpr size_t kLongestHeader = 512;
constexpr std::string_view kChannelMarker = "<|channel|>";

/// Where `marker` starts in `text`, or where it may have started by the end of it; else the end.
size_t find_whole_or_begun(std::string_view text, std::string_view marker) {
  if (const size_t whole = text.find(marker); whole != std::string_view::npos) return whole;
  size_t start = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(start))) ++start;
  return start;
}

bool could_start_with(std::string_view text, std::string_view marker) {
  return text.starts_with(marker) || marker.starts_with(text);
}

}  // namespace

Splitter::Splitter(AnswerStart start, const CallSyntax* calls, Sink sink)
    : start_(start), calls_(calls), sink_(std::move(sink)), state_(State::kStart) {
  if (start.kind == AnswerStart::Kind::kPlain) state_ = State::kAnswer;
  if (start.kind == AnswerStart::Kind::kThinking) enter(State::kThought, 0);
  if (start.kind == AnswerStart::Kind::kChannels) state_ = State::kHeader;
}

void Splitter::push(std::string_view text) {
  pending_ += text;
  for (bool changed = true; changed && state_ != State::kCalls;) {
    changed = state_ == State::kStart ? read_start() : state_ == State::kHeader ? read_header() : read_body();
  }
}

void Splitter::enter(State state, size_t consumed) {
  pending_.erase(0, consumed);
  state_ = state;
  drops_space_ = true;
}

void Splitter::release(size_t bytes) {
  if (bytes > 0) sink_(is_reasoning() ? Part::kReasoning : Part::kAnswer, std::string_view(pending_).substr(0, bytes));
  pending_.erase(0, bytes);
}

bool Splitter::read_start() {
  const std::string_view text = without_leading_space(pending_);
  const size_t space = pending_.size() - text.size();
  for (const ThoughtMarkers& markers : kThoughtMarkers) {
    if (space > kLongestHeldSpace || !could_start_with(text, markers.open)) continue;
    if (text.size() < markers.open.size()) return false;
    start_.thought = &markers;
    enter(State::kThought, space + markers.open.size());
    return true;
  }
  state_ = State::kAnswer;
  return true;
}

bool Splitter::read_header() {
  constexpr std::string_view kBodyStart = "<|message|>";
  constexpr std::string_view kRecipient = "to=";
  const size_t end = pending_.find(kBodyStart);
  const bool is_header = could_start_with(pending_, kChannelMarker) || could_start_with(pending_, "<|start|>") ||
                         could_start_with(pending_, " to=");
  if (!is_header || std::min(end, pending_.size()) > kLongestHeader) {
    state_ = State::kAnswer;
    return true;
  }
  if (end == std::string::npos) return false;
  const std::string header = pending_.substr(0, end);
  const size_t recipient = header.find(kRecipient);
  if (calls_ == nullptr || recipient == std::string::npos) {
    enter(header.find("<|channel|>analysis") != std::string::npos ? State::kThought : State::kAnswer,
          end + kBodyStart.size());
    return true;
  }
  // A header's parts come in several orders, and the parser knows one.
  Cursor name(std::string_view(header).substr(recipient + kRecipient.size()));
  name.take("functions.");
  pending_.replace(0, end + kBodyStart.size(),
                   std::string(calls_->opener).append(name.take_name()).append(calls_->after_name));
  state_ = State::kCalls;
  return true;
}

bool Splitter::read_body() {
  if (drops_space_) pending_.erase(0, pending_.size() - without_leading_space(pending_).size());
  drops_space_ = drops_space_ && pending_.empty();

  size_t first = pending_.size();
  std::string_view marker;
  const auto look_for = [&](std::string_view candidate) {
    const size_t place = find_whole_or_begun(pending_, candidate);
    if (place < first) marker = candidate;
    first = std::min(first, place);
  };
  const bool has_channels = start_.kind == AnswerStart::Kind::kChannels;
  const bool may_call = !has_channels && !is_reasoning() && calls_ != nullptr;
  if (has_channels) look_for(kMessageEnd);
  if (!has_channels && is_reasoning()) look_for(start_.thought->close);
  if (may_call) look_for(calls_->opener);
  if (may_call && calls_->is_unmarked()) {
    look_for(kPythonTag);
    look_for(R"({"type": "function")");
  }

  // White space before a marker belongs to the marker.
  const size_t words = without_trailing_space(std::string_view(pending_).substr(0, first)).size();
  const size_t space = is_reasoning() || may_call ? std::min(first - words, kLongestHeldSpace) : 0;
  release(first - space);
  if (marker.empty() || pending_.size() < space + marker.size()) return false;
  if (may_call) {
    state_ = State::kCalls;
  } else {
    enter(has_channels ? State::kHeader : State::kAnswer, space + marker.size());
  }
  return true;
}

std::string Splitter::finish() {
  if (state_ == State::kCalls) return std::exchange(pending_, {});
  if (is_reasoning()) pending_.resize(without_trailing_space(pending_).size());
  if (state_ != State::kHeader) release(pending_.size());
  return {};
}

std::string Splitter::end_of_thought() const {
  if (start_.kind != AnswerStart::Kind::kChannels) return std::string(start_.thought->close);
  return std::string(kMessageEnd).append(kNextMessage).append(calls_ != nullptr ? kChannelMarker : kFinalHeader);
}

}  // namespace plimsoll::wire
