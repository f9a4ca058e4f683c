#include "compiler/ops/custom/survey.h"

#include <algorithm>
#include <utility>

#include "compiler/terms/sizes.h"

namespace heddle {
namespace {

// About a second's work.
constexpr int64_t kMostPoints = int64_t{1} << 18;

struct Sample {
  Shape point;  // A value for each size.
  std::vector<Shape> operands;
  TypeAnswer answer;
};

bool have_same_form(const PartialType& a, const PartialType& b) {
  return a.dtype == b.dtype && (!a.shape || a.shape->size() == b.shape->size());
}

class Survey {
 public:
  Survey(Expansion& node, const std::function<TypeAnswer(const std::vector<Shape>&)>& ask) : node_(node) {
    for (const Value* input : node.graph().inputs()) add_sizes(sizes_, input->shape());
    int64_t points = 1;
    for (const Term size : sizes_) {
      const int64_t values = Dim(size).high() - Dim(size).low() + 1;
      if (values > kMostPoints / points) give_up(fmt::format("would have to be asked at over {} sizes", kMostPoints));
      points *= values;
    }
    for (int64_t number = 0; number < points; ++number) {
      std::optional<Sample> sample = sample_at(number);
      if (!sample) continue;
      sample->answer = ask(sample->operands);
      (sample->answer.refusal ? refused_ : accepted_).push_back(std::move(*sample));
    }
  }

  std::vector<PartialType> types() {
    if (accepted_.empty())
      fail_input("{}", refused_.empty() ? "no size in the ranges meets its requirements" : *refused_[0].answer.refusal);
    exclude_refused();
    std::vector<PartialType> types = accepted_[0].answer.types;
    for (const Sample& sample : accepted_) {
      if (!std::ranges::equal(sample.answer.types, types, have_same_form))
        give_up("give a dtype or a rank that depends on sizes");
    }
    for (size_t output = 0; output < types.size(); ++output) {
      for (size_t axis = 0; types[output].shape && axis < types[output].shape->size(); ++axis)
        (*types[output].shape)[axis] = fit(output, axis);
    }
    return types;
  }

 private:
  [[noreturn]] void give_up(std::string_view why) const {
    throw NotStaticError(fmt::format("the plugin's callbacks {}{}", why, how_to_fix(sizes_)));
  }

  // Nothing if no step can have these sizes.
  std::optional<Sample> sample_at(int64_t number) const {
    Sample sample;
    LiveSizes live;
    for (const Term size : sizes_) {
      const int64_t low = Dim(size).low(), values = Dim(size).high() - low + 1;
      sample.point.push_back(live[size] = low + number % values);
      number /= values;
    }
    for (const Requirement& requirement : node_.graph().requirements()) {
      if (live_value(requirement.condition, live) == 0) return std::nullopt;
    }
    const auto is_in_range = [](int64_t value, Dim dim) { return value >= dim.low() && value <= dim.high(); };
    for (const Value* input : node_.graph().inputs()) {
      sample.operands.push_back(live_shape(input->shape(), live));
      if (!std::ranges::equal(sample.operands.back(), input->shape(), is_in_range)) return std::nullopt;
    }
    return sample;
  }

  void exclude_refused() {
    for (size_t i = 0; i < sizes_.size(); ++i) {
      const auto [least, most] = std::ranges::minmax(accepted_, {}, [&](const Sample& each) { return each.point[i]; });
      const auto exclude = [&](Term condition, const std::function<bool(const Sample&)>& is_outside) {
        const auto found = std::ranges::find_if(refused_, is_outside);
        if (found == refused_.end()) return;
        node_.require(condition, [&] { return *found->answer.refusal; });
        std::erase_if(refused_, is_outside);
      };
      exclude(le(least.point[i], sizes_[i]), [&](const Sample& each) { return each.point[i] < least.point[i]; });
      exclude(le(sizes_[i], most.point[i]), [&](const Sample& each) { return each.point[i] > most.point[i]; });
    }
    if (!refused_.empty()) give_up(fmt::format("refuse some sizes within the range ({})", *refused_[0].answer.refusal));
  }

  Dim fit(size_t output, size_t axis) {
    const auto wanted = [&](const Sample& sample) { return (*sample.answer.types[output].shape)[axis].fixed(); };
    const int64_t first = wanted(accepted_[0]);
    if (std::ranges::all_of(accepted_, [&](const Sample& each) { return wanted(each) == first; })) return first;
    const auto message = [] { return std::string("the plugin's shape has a negative dim"); };
    for (const Value* input : node_.graph().inputs()) {
      for (int length = 1; length <= input->rank(); ++length) {
        for (int begin = 0; begin + length <= input->rank(); ++begin) {
          if (const std::optional<Dim> dim = fit_to(input, begin, begin + length, wanted))
            return node_.at_least(*dim, 0, message);
        }
      }
    }
    give_up("give a dim that is not a multiple of an operand's dims plus a number");
  }

  // The dim as a multiple of the product of these axes, plus a number.
  std::optional<Dim> fit_to(const Value* input, int begin, int end,
                            const std::function<int64_t(const Sample&)>& wanted) const {
    const auto product = [&](const Sample& sample) {
      const Shape& shape = sample.operands[input->position];
      return element_count(Shape(shape.begin() + begin, shape.begin() + end));
    };
    const Sample& first = accepted_[0];
    const auto other =
        std::ranges::find_if(accepted_, [&](const Sample& each) { return product(each) != product(first); });
    if (other == accepted_.end()) return std::nullopt;
    const int64_t slope = (wanted(*other) - wanted(first)) / (product(*other) - product(first));
    const auto agrees = [&](const Sample& each) {
      return wanted(each) - wanted(first) == __int128_t{slope} * (product(each) - product(first));
    };
    if (!std::ranges::all_of(accepted_, agrees)) return std::nullopt;
    const Dim ranged = element_count(Dims(input->shape().begin() + begin, input->shape().begin() + end));
    return (ranged - product(first)) * slope + wanted(first);
  }

  Expansion& node_;
  Terms sizes_;
  std::vector<Sample> accepted_, refused_;
};

}  // namespace

std::vector<PartialType> survey_types(Expansion& node,
                                      const std::function<TypeAnswer(const std::vector<Shape>&)>& ask) {
  return Survey(node, ask).types();
}

}  // namespace heddle
