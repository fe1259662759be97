#include "plan/regression.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace plimsoll {
namespace {

/// Student's t with so few degrees of freedom is the usual choice for robust regression.
constexpr double kFreedom = 4;
constexpr double kCoverage = 0.9;

using Numbers = std::vector<double>;

/// Fixed steps of this many are what -O2 turns into vector instructions.
constexpr size_t kLanes = 4;

/// Also touches up to kLanes - 1 numbers past `count`.
void subtract_multiple(double* __restrict target, const double* __restrict source, double factor, size_t count) {
  for (size_t first = 0; first < count; first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) target[first + lane] -= factor * source[first + lane];
  }
}

/// Of a symmetric, positive definite matrix. Sweeping each pivot in turn keeps it symmetric, so only the lower triangle
/// is worked on, and ends at minus the inverse. The matrices have about a hundred rows at most, and Eigen would take
/// longer to compile and lint than the rest of this module.
Numbers inverse_of(Numbers matrix, size_t size) {
  const size_t stride = size + kLanes;
  Numbers lower(size * stride);
  const auto at = [&](size_t i, size_t j) -> double& { return lower[std::max(i, j) * stride + std::min(i, j)]; };
  for (size_t row = 0; row < size; ++row) std::copy_n(&matrix[row * size], row + 1, &lower[row * stride]);
  Numbers swept(stride);
  for (size_t pivot = 0; pivot < size; ++pivot) {
    for (size_t i = 0; i < size; ++i) swept[i] = at(i, pivot);
    const double reciprocal = 1 / swept[pivot];
    for (size_t row = 0; row < size; ++row) {
      if (swept[row] != 0) subtract_multiple(&lower[row * stride], swept.data(), swept[row] * reciprocal, row + 1);
    }
    for (size_t i = 0; i < size; ++i) at(i, pivot) = swept[i] * reciprocal;
    at(pivot, pivot) = -reciprocal;
  }
  for (size_t row = 0; row < size; ++row) {
    for (size_t column = 0; column < size; ++column) matrix[row * size + column] = -at(row, column);
  }
  return matrix;
}

std::string_view kind_of_feature(std::string_view feature) { return feature.substr(0, feature.find('/')); }

double squared(double value) { return value * value; }

double variance_of(const Prior& prior, std::string_view kind) { return squared(prior.scales.at(std::string(kind))); }

/// The slope of a time's logarithm along each feature that it has: that feature's share of the time.
using Slopes = std::vector<std::pair<size_t, double>>;

double covariance_between(const Slopes& a, const Slopes& b, const Numbers& covariance, size_t size) {
  double sum = 0;
  for (const auto& [row, left] : a) {
    for (const auto& [column, right] : b) sum += left * right * covariance[row * size + column];
  }
  return sum;
}

/// The least value that a new one stays within nine times in ten, if they are alike; 0 if there are too few to say.
double conformal_reach(Numbers misses, size_t independent) {
  const auto rank = [](size_t count) { return static_cast<size_t>(std::ceil(kCoverage * double(count + 1) - 1e-9)); };
  if (rank(independent) > independent) return 0;
  std::ranges::sort(misses);
  return misses[rank(misses.size()) - 1];
}

}  // namespace

class Regression::Fit {
 public:
  Fit(Regression& model, std::span<const Sample> samples) : model_(model), first_prior_(model.prior_) {
    std::map<std::string, std::vector<size_t>> groups;
    for (const Sample& sample : samples) {
      if (!sample.is_old) {
        groups[sample.group].push_back(rows_.size());
        singles_.push_back({rows_.size()});
      }
      add_row(sample);
    }
    for (auto& [name, rows] : groups) {
      model_.groups_.push_back(name);
      groups_.push_back(std::move(rows));
    }
    model_.samples_ = static_cast<int>(singles_.size());
    model_.weights_.assign(size(), 0);
  }

  void run() {
    constexpr int kRounds = 5;
    for (int round = 0; round < kRounds; ++round) {
      converge();
      if (round == 2) choose_scales();
      distrust_outliers();
    }
    converge();
    // A model's only run tells nothing of how well its next one is predicted.
    Numbers known;
    for (const std::vector<size_t>& group : groups_) {
      for (size_t i = 0; group.size() > 1 && i < group.size(); ++i) known.push_back(held_out({group[i]})[0].size());
    }
    Numbers unknown;
    for (const std::vector<size_t>& group : groups_) {
      for (const Miss& miss : held_out(group)) unknown.push_back(miss.size());
    }
    model_.known_reach_ = conformal_reach(known, known.size());
    model_.new_reach_ = conformal_reach(unknown, groups_.size());
  }

 private:
  struct Row {
    const Sample* sample;
    std::vector<std::vector<size_t>> columns;  ///< Of each part.
    Slopes slopes;
    double target = 0;  ///< What the slopes times the weights should come to.
    double trust = 1;
  };
  struct Miss {
    double error;
    double spread;

    double size() const { return std::abs(error) / spread; }
    double surprise() const { return std::log(spread) + (kFreedom + 1) / 2 * std::log1p(squared(size()) / kFreedom); }
  };

  size_t size() const { return kinds_.size(); }
  double noise(const Row& row) const { return variance_of(model_.prior_, row.sample->is_old ? "old" : "noise"); }

  void add_row(const Sample& sample) {
    Row& row = rows_.emplace_back(Row{&sample});
    for (const TimedPart& part : sample.timing) {
      std::vector<size_t>& columns = row.columns.emplace_back();
      for (const std::string& feature : part.features) {
        const auto [place, is_new] = model_.columns_.try_emplace(feature, size());
        if (is_new) kinds_.push_back(kind_of_feature(feature));
        columns.push_back(place->second);
      }
    }
  }

  void linearize(Row& row) const {
    std::map<size_t, double> seconds_by_column;
    double total = 0;
    for (size_t part = 0; part < row.columns.size(); ++part) {
      double exponent = 0;
      for (const size_t column : row.columns[part]) exponent += model_.weights_[column];
      const double seconds = row.sample->timing[part].seconds * std::exp(exponent);
      total += seconds;
      for (const size_t column : row.columns[part]) seconds_by_column[column] += seconds;
    }
    row.slopes.clear();
    row.target = std::log(row.sample->measured_seconds / total);
    for (const auto& [column, seconds] : seconds_by_column) {
      row.slopes.emplace_back(column, seconds / total);
      row.target += seconds / total * model_.weights_[column];
    }
  }

  /// The posterior of the linearized problem.
  void solve() {
    Numbers precision(size() * size());
    Numbers pull(size());
    for (size_t i = 0; i < size(); ++i) precision[i * size() + i] = 1 / variance_of(model_.prior_, kinds_[i]);
    for (const Row& row : rows_) {
      const double weight = row.trust / noise(row);
      for (const auto& [i, left] : row.slopes) {
        pull[i] += weight * left * row.target;
        for (const auto& [j, right] : row.slopes) precision[i * size() + j] += weight * left * right;
      }
    }
    model_.covariance_ = inverse_of(std::move(precision), size());
    solution_.resize(size());
    for (size_t i = 0; i < size(); ++i)
      solution_[i] = std::inner_product(pull.begin(), pull.end(), &model_.covariance_[i * size()], 0.0);
  }

  /// Gauss-Newton steps, none so long that the linearization means nothing.
  void converge() {
    constexpr int kMostSteps = 8;
    for (int step = 0; step < kMostSteps; ++step) {
      for (Row& row : rows_) linearize(row);
      solve();
      double longest = 0;
      for (size_t i = 0; i < size(); ++i) longest = std::max(longest, std::abs(solution_[i] - model_.weights_[i]));
      const double share = 1 / std::max(1.0, 2 * longest);
      for (size_t i = 0; i < size(); ++i) model_.weights_[i] += share * (solution_[i] - model_.weights_[i]);
      if (longest < 0.01) return;
    }
  }

  /// How a fit without these rows would miss each of them. It follows from the whole fit, with no need to fit again.
  std::vector<Miss> held_out(const std::vector<size_t>& group) const {
    const size_t count = group.size();
    Numbers variances(count);
    Numbers residuals(count);
    Numbers remainder(count * count);
    for (size_t i = 0; i < count; ++i) {
      const Row& row = rows_[group[i]];
      variances[i] = noise(row) / row.trust;
      residuals[i] = row.target;
      for (const auto& [column, slope] : row.slopes) residuals[i] -= slope * solution_[column];
      for (size_t j = 0; j <= i; ++j) {
        remainder[i * count + j] = remainder[j * count + i] =
            -covariance_between(row.slopes, rows_[group[j]].slopes, model_.covariance_, size());
      }
      remainder[i * count + i] += variances[i];
    }
    const Numbers inverse = inverse_of(std::move(remainder), count);
    std::vector<Miss> misses(count);
    for (size_t i = 0; i < count; ++i) {
      const double doubt = std::max(0.0, squared(variances[i]) * inverse[i * count + i] - variances[i]);
      misses[i] = {variances[i] * std::inner_product(residuals.begin(), residuals.end(), &inverse[i * count], 0.0),
                   std::sqrt(doubt + noise(rows_[group[i]]))};
    }
    return misses;
  }

  /// By what the other rows predict, since a row with a feature of its own can always explain itself.
  void distrust_outliers() {
    Numbers trust(rows_.size());
    for (size_t i = 0; i < rows_.size(); ++i)
      trust[i] = std::min(1.0, (kFreedom + 1) / (kFreedom + squared(held_out({i})[0].size())));
    for (size_t i = 0; i < rows_.size(); ++i) rows_[i].trust = trust[i];
  }

  /// At each run left out, at each group left out, and at scales far from those that it started with.
  double surprise() {
    solve();
    double sum = 0;
    for (const auto* sets : {&singles_, &groups_}) {
      for (const std::vector<size_t>& set : *sets) {
        for (const Miss& miss : held_out(set)) sum += miss.surprise() / static_cast<double>(set.size());
      }
    }
    for (const auto& [kind, scale] : model_.prior_.scales)
      sum += squared(std::log(scale / first_prior_.scales.at(kind))) / 2;
    return sum;
  }

  void choose_scales() {
    constexpr int kMostDoublings = 4;
    constexpr size_t kLeastGroups = 3;  // With fewer, a model's own factor cannot be told from the others.
    if (groups_.size() < kLeastGroups) return;
    std::set<std::string_view> used(kinds_.begin(), kinds_.end());
    used.insert("noise");
    if (singles_.size() < rows_.size()) used.insert("old");
    double least = surprise();
    for (const std::string_view kind : used) {
      double& scale = model_.prior_.scales.find(kind)->second;
      const double first = scale;
      for (const double factor : {2.0, 0.5}) {
        for (int step = 0; step < kMostDoublings; ++step) {
          scale *= factor;
          const double tried = surprise();
          if (tried >= least) {
            scale /= factor;
            break;
          }
          least = tried;
        }
        if (scale != first) break;
      }
    }
    solve();
  }

  Regression& model_;
  Prior first_prior_;
  std::vector<std::string_view> kinds_;  ///< Of each column.
  std::vector<Row> rows_;
  std::vector<std::vector<size_t>> singles_;  ///< The rows that are not old, alone and by group.
  std::vector<std::vector<size_t>> groups_;
  Numbers solution_;
};

Regression::Regression(Prior prior, std::span<const Sample> samples) : prior_(std::move(prior)) {
  first_noise_variance_ = variance_of(prior_, "noise");
  if (!samples.empty()) Fit(*this, samples).run();
}

Corrected Regression::correct(const Timing& timing, const std::string& group) const {
  Corrected result;
  std::map<std::string, double> seconds_by_feature;
  for (const TimedPart& part : timing) {
    double seconds = part.seconds;
    for (const std::string& feature : part.features) {
      if (const auto found = columns_.find(feature); found != columns_.end())
        seconds *= std::exp(weights_[found->second]);
    }
    for (const std::string& feature : part.features) seconds_by_feature[feature] += seconds;
    result.seconds.push_back(seconds);
    result.total += seconds;
  }

  const double reach = std::ranges::binary_search(groups_, group) ? known_reach_ : new_reach_;
  result.is_interval_fitted = reach > 0;
  // A handful of runs that happen to agree do not show that the machine is quiet.
  double variance = std::max(variance_of(prior_, "noise"), result.is_interval_fitted ? 0 : first_noise_variance_);
  Slopes slopes;
  for (const auto& [feature, seconds] : seconds_by_feature) {
    const double share = seconds / result.total;
    if (const auto found = columns_.find(feature); found != columns_.end()) {
      slopes.emplace_back(found->second, share);
      result.moves.push_back({feature, 1 - share + share * std::exp(-weights_[found->second])});
    } else {
      variance += squared(share) * variance_of(prior_, kind_of_feature(feature));
    }
  }
  result.spread = std::sqrt(variance + covariance_between(slopes, slopes, covariance_, weights_.size()));
  const double usual_reach = samples_ > 0 ? prior_.informed_reach : prior_.reach;
  // These samples chose the scales, and runs close in time agree more than later ones do, so they only widen it.
  const double width = result.spread * std::max(reach, usual_reach);
  const double lean = samples_ > 0 ? 0 : result.spread * prior_.lean;
  result.shortest = result.total * std::exp(lean - width);
  result.longest = result.total * std::exp(lean + width);
  return result;
}

}  // namespace plimsoll
