#include "generate/draft/draft_policy.h"

#include <algorithm>

namespace plimsoll {
namespace {

/// It counts as two measurements, since one of a short draft is mostly noise.
constexpr double kAssumedRowShare = 0.15;
/// A row is never quite free. Nor is it taken to be so dear that no draft would ever measure it again.
constexpr double kLeastRowShare = 0.002;
constexpr double kMostRowShare = 0.75;
/// A guess's own confidence counts as this many outcomes.
constexpr double kPriorOutcomes = 3;
/// What is left of a bin after each outcome in it, and of the others: rare kinds of guess drift back to the prior.
constexpr double kBinDecay = 0.98;
constexpr double kOtherBinDecay = 0.998;
/// An answer's first guesses are made whatever they cost, to learn how good they are.
constexpr int kTrialGuesses = 3;
/// The allowance grows by these shares of the time that passes take and of the time that drafts save,
constexpr double kAllowedShareOfTime = 0.015;
constexpr double kAllowedShareOfSavings = 0.1;
/// up to the time of this many passes.
constexpr double kMostAllowedPasses = 8;
/// A plain pass is timed again at least this often, since the machine's load and the context change.
constexpr int kMostPassesWithoutPlain = 64;
/// After this many plain passes, one measurement of dear rows is forgotten: a stall must not end drafting for good.
constexpr int kPassesToForgetARow = 32;

}  // namespace

void DraftPolicy::Recent::add(double value) {
  values_[added_++ % values_.size()] = value;
  auto sorted = values_;
  const auto count = static_cast<std::ptrdiff_t>(std::min(added_, values_.size()));
  // The lower of two middles, as noise only ever adds time.
  const auto middle = sorted.begin() + (count - 1) / 2;
  std::nth_element(sorted.begin(), middle, sorted.begin() + count);
  median_ = *middle;
}

DraftPolicy::DraftPolicy(bool resends) : resends_(resends) {
  row_share_.add(kAssumedRowShare);
  row_share_.add(kAssumedRowShare);
}

int DraftPolicy::bin_of(float confidence) { return std::clamp(static_cast<int>(confidence * kBins), 0, kBins - 1); }

double DraftPolicy::odds(int bin) const {
  // A drafter that has been less right than it was sure is believed that much less where it has no record.
  double right = kPriorOutcomes;
  double claimed = kPriorOutcomes;
  const auto confidence = [](int index) { return (index + 0.5) / kBins; };
  for (int i = 0; i < kBins; ++i) {
    right += outcomes_[i].right;
    claimed += outcomes_[i].all * confidence(i);
  }
  const double prior = confidence(bin) * std::min(1.0, right / claimed);
  return (outcomes_[bin].right + kPriorOutcomes * prior) / (outcomes_[bin].all + kPriorOutcomes);
}

double DraftPolicy::row_seconds() const {
  return plain_seconds_.median() * std::clamp(row_share_.median(), kLeastRowShare, kMostRowShare);
}

/// The seconds saved by checking one more guess, at the pace that the draft has without it.
double DraftPolicy::gain(const Draft& draft, double odds) const {
  const double seconds = plain_seconds_.median() + draft.tokens * row_seconds() + draft.guess_seconds;
  const double resent = resends_ ? draft.chance * (1 - odds) * draft.tokens : 0;
  return draft.chance * odds * seconds / draft.expected - (1 + resent) * row_seconds();
}

bool DraftPolicy::wants_guess(const Draft& draft, int backlog) const {
  if (plain_seconds_.empty() || passes_since_plain_ >= kMostPassesWithoutPlain) return false;
  if (draft.tokens == 0 && guesses_judged_ < kTrialGuesses) return true;
  double gains = 0;
  double guesses = 0;
  for (int i = 0; i < kBins; ++i) {
    const double weight = outcomes_[i].all + 1.0 / kBins;
    gains += weight * std::max(0.0, gain(draft, odds(i)));
    guesses += weight;
  }
  // Where guesses pay, a backlog is read once for all those to come.
  if (gains / guesses > guess_seconds_.median()) return true;
  return draft.tokens == 0 && allowance_ >= guess_seconds_.median() + backlog * backlog_seconds_.median();
}

bool DraftPolicy::extend(Draft& draft, float confidence) const {
  const double likelihood = odds(bin_of(confidence));
  if (gain(draft, likelihood) <= 0) return false;
  ++draft.tokens;
  draft.chance *= likelihood;
  draft.expected += draft.chance;
  return true;
}

void DraftPolicy::record_guess(int backlog, double seconds) {
  constexpr int kNegligibleBacklog = 2;
  if (backlog <= kNegligibleBacklog || guess_seconds_.empty()) {
    guess_seconds_.add(seconds / (1 + std::max(0, backlog - kNegligibleBacklog)));
  } else {
    backlog_seconds_.add(std::max(0.0, seconds - guess_seconds_.median()) / backlog);
  }
}

void DraftPolicy::record_outcome(float confidence, bool was_right) {
  Outcomes& judged = outcomes_[bin_of(confidence)];
  for (Outcomes& bin : outcomes_) {
    const double decay = &bin == &judged ? kBinDecay : kOtherBinDecay;
    bin = {decay * bin.right, decay * bin.all};
  }
  judged.right += was_right ? 1 : 0;
  judged.all += 1;
  ++guesses_judged_;
}

void DraftPolicy::record_pass(const Draft& draft, double seconds, int tokens) {
  const int further_rows = draft.resent + draft.tokens;
  if (further_rows == 0) {
    plain_seconds_.add(seconds);
    passes_since_plain_ = 0;
    if (++plain_in_a_row_ % kPassesToForgetARow == 0 && row_share_.median() > kAssumedRowShare)
      row_share_.add(kAssumedRowShare);
  } else if (!plain_seconds_.empty()) {
    row_share_.add((seconds / plain_seconds_.median() - 1) / further_rows);
    ++passes_since_plain_;
    plain_in_a_row_ = 0;
  }
  const double plain = plain_seconds_.median();
  const double saved = (tokens - 1) * plain - further_rows * row_seconds() - draft.guess_seconds;
  allowance_ += kAllowedShareOfTime * plain + (saved > 0 ? kAllowedShareOfSavings * saved : saved);
  allowance_ = std::clamp(allowance_, -plain, kMostAllowedPasses * plain);
}

void DraftPolicy::start_answer() { guesses_judged_ = 0; }

}  // namespace plimsoll
