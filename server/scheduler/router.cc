#include "server/scheduler/router.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/base/text.h"

namespace drover {
namespace {

// Among the candidates with the best availability, returns the first in the
// order `before`. Returns null if all are full.
template <typename Before>
const Router::Candidate* Best(std::span<const Router::Candidate> candidates,
                              Before before) {
  const auto best =
      std::ranges::min_element(candidates, [&](const auto& a, const auto& b) {
        return a.availability != b.availability
                   ? a.availability > b.availability
                   : before(a, b);
      });
  return best->availability == Availability::kFull ? nullptr : &*best;
}

class LeastLoaded final : public Router {
  const Candidate* Choose(std::span<const Candidate> candidates) override {
    return Best(candidates, [](const Candidate& a, const Candidate& b) {
      // This compares load / slots without dividing.
      return a.load * b.slots < b.load * a.slots;
    });
  }
};

class RoundRobin final : public Router {
  const Candidate* Choose(std::span<const Candidate> candidates) override {
    const Candidate* chosen =
        Best(candidates, [this](const Candidate& a, const Candidate& b) {
          // Workers after the last one chosen go first, and ties go to the
          // oldest.
          return a.id > last_ && b.id <= last_;
        });
    if (chosen != nullptr) last_ = chosen->id;
    return chosen;
  }

  WorkerId last_;
};

class Single final : public Router {
  const Candidate* Choose(std::span<const Candidate> candidates) override {
    return candidates.front().availability == Availability::kFull
               ? nullptr
               : &candidates.front();
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Router>> MakeRouter(std::string_view name) {
  if (name == kDefaultRouter) return std::make_unique<LeastLoaded>();
  if (name == "round-robin") return std::make_unique<RoundRobin>();
  if (name == "single") return std::make_unique<Single>();
  return absl::InvalidArgumentError(
      absl::StrCat("there is no router \"", Printable(name),
                   "\"; use least-loaded, round-robin or single"));
}

}  // namespace drover
