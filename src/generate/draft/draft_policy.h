#pragma once

#include <array>
#include <cstddef>

namespace plimsoll {

/// Decides how long each draft is, from what passes and guesses have cost and how often guesses like these were right.
/// A token joins a draft if the time that it is expected to save is more than the time that it adds.
class DraftPolicy {
 public:
  /// A draft under construction.
  struct Draft {
    int resent = 0;  ///< Accepted tokens that the pass has to compute again anyway.
    int tokens = 0;
    double chance = 1;    ///< That all of them are right.
    double expected = 1;  ///< Tokens of the answer from the pass.
    double guess_seconds = 0;
  };

  /// With `resends`, the accepted tokens of a draft that fails are computed again in the next pass.
  explicit DraftPolicy(bool resends);

  /// Whether to ask for one more guess, which has to read `backlog` tokens first.
  bool wants_guess(const Draft& draft, int backlog) const;
  /// Adds a guess to the draft, if checking it pays.
  bool extend(Draft& draft, float confidence) const;

  void record_guess(int backlog, double seconds);
  void record_outcome(float confidence, bool was_right);
  /// The pass that checked `draft` took `seconds`, and gave `tokens` of the answer.
  void record_pass(const Draft& draft, double seconds, int tokens);
  /// A new prompt may suit the drafter better than the last did.
  void start_answer();

 private:
  /// The median of the latest measurements, which a stall of the machine does not move.
  class Recent {
   public:
    void add(double value);
    bool empty() const { return added_ == 0; }
    double median() const { return median_; }

   private:
    std::array<double, 7> values_{};
    size_t added_ = 0;
    double median_ = 0;
  };

  /// Of the guesses with about one confidence. Older ones count less.
  struct Outcomes {
    double right = 0;
    double all = 0;
  };
  static constexpr int kBins = 12;

  static int bin_of(float confidence);
  double odds(int bin) const;
  double row_seconds() const;
  double gain(const Draft& draft, double odds) const;

  bool resends_;
  std::array<Outcomes, kBins> outcomes_{};
  Recent plain_seconds_;    ///< Of a pass of one token.
  Recent row_share_;        ///< What each further token adds, as a share of that.
  Recent guess_seconds_;    ///< Without a backlog.
  Recent backlog_seconds_;  ///< For each of its tokens.
  double allowance_ = 0;    ///< Seconds that may go on guesses that are not expected to pay, in case the text changes.
  int passes_since_plain_ = 0;
  int plain_in_a_row_ = 0;
  int guesses_judged_ = 0;  ///< In this answer.
};

}  // namespace plimsoll
