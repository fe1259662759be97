#include "text/pre_tokenizer.h"

#include <algorithm>
#include <utility>

#include "text/spelling.h"

namespace plimsoll {
namespace {

bool joins_previous(SplitBehavior behavior, bool previous_matched, bool matched) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious: return matched && !previous_matched;
    case SplitBehavior::kMergedWithNext: return previous_matched && !matched;
    case SplitBehavior::kContiguous: return previous_matched == matched;
    default: return false;
  }
}

template <class OnPiece>
void split_text(const PreTokenizer& stage, std::string_view text, MatchState& state, OnPiece on_piece) {
  Match piece;
  bool previous_matched = false;
  const auto close_piece = [&] {
    if (stage.behavior != SplitBehavior::kRemoved || !previous_matched) on_piece(piece);
    piece.begin = piece.end;
  };
  const auto extend_to = [&](size_t end, bool matched) {
    if (!joins_previous(stage.behavior, previous_matched, matched)) close_piece();
    piece.end = end;
    previous_matched = matched;
  };
  PatternSearch search(stage.pattern, text, state);
  while (const std::optional<Match> match = search.next()) {
    if (match->begin > piece.end) extend_to(match->begin, stage.invert);
    extend_to(match->end, !stage.invert);
  }
  if (piece.end < text.size()) extend_to(text.size(), stage.invert);
  close_piece();
}

std::string mark_spaces(const PreTokenizer& stage, std::string_view text, bool at_start, const GrowthLimit& limit) {
  const size_t most_bytes = text.size() + stage.mark.size() +
                            static_cast<size_t>(std::count(text.begin(), text.end(), ' ')) * (stage.mark.size() - 1);
  limit.check_bytes(most_bytes);
  std::string marked;
  marked.reserve(most_bytes);
  const bool prepend = stage.prepend == PrependScheme::kAlways || (stage.prepend == PrependScheme::kFirst && at_start);
  if (prepend && !text.starts_with(' ') && !text.starts_with(stage.mark)) marked = stage.mark;
  for (const char byte : text) {
    if (byte == ' ') {
      marked += stage.mark;
    } else {
      marked += byte;
    }
  }
  return marked;
}

}  // namespace

PreTokenizer PreTokenizer::split(Pattern pattern, SplitBehavior behavior, bool invert) {
  return {.kind = Kind::kSplit, .pattern = std::move(pattern), .behavior = behavior, .invert = invert};
}

PreTokenizer PreTokenizer::mark_spaces(std::string_view mark, PrependScheme prepend) {
  return {.kind = Kind::kMarkSpaces, .mark = std::string(mark), .prepend = prepend};
}

PreTokenizer PreTokenizer::spell_bytes() { return {.kind = Kind::kSpellBytes}; }

void WordSplitter::run(std::span<const PreTokenizer> stages, std::string_view text, bool at_start) const {
  if (text.empty()) return;
  limit.check_bytes(text.size());
  if (stages.empty()) return on_word(text);
  const std::span<const PreTokenizer> later = stages.subspan(1);
  switch (stages[0].kind) {
    case PreTokenizer::Kind::kSplit:
      return split_text(stages[0], text, state, [&](Match piece) {
        run(later, text.substr(piece.begin, piece.end - piece.begin), at_start && piece.begin == 0);
      });
    case PreTokenizer::Kind::kMarkSpaces: return run(later, mark_spaces(stages[0], text, at_start, limit), at_start);
    case PreTokenizer::Kind::kSpellBytes: return run(later, spell_byte_level(text), at_start);
  }
}

}  // namespace plimsoll
