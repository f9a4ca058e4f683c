#include "compiler/document/ranged_operands.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "compiler/builder/idioms.h"
#include "compiler/builder/signature.h"
#include "compiler/terms/sizes.h"
#include "runtime/support/messages.h"

namespace heddle {
namespace {

// Fixed numbers of the same kinds, all 0 or all 1.
Literal stand_in(const RangedLiteral& numbers, bool is_marked) {
  Literal literal{.shape = numbers.shape};
  for (const Term term : numbers.values) {
    const DType dtype = term.dtype();
    literal.values.push_back(Scalar::from_int(is_marked ? 1 : 0)
                                 .to(is_float(dtype)        ? DType::F64
                                     : dtype == DType::Bool ? dtype
                                                            : DType::I64));
  }
  return literal;
}

// As with fixed numbers, a fraction or an overflow in an integer is refused.
void require_fit(Builder& builder, Term number, DType dtype) {
  if (is_float(dtype)) return;
  if (!number.is_ranged()) return static_cast<void>(to_tensor({.values = {number.value()}}, dtype));
  const auto rounded = [&](ScalarOp op) {
    return as_dim(is_float(number.dtype()) ? cast(apply(op, number), DType::I64) : number);
  };
  const std::optional<Dim> down = rounded(ScalarOp::Floor), up = rounded(ScalarOp::Ceil);
  if (!down || !up) {
    if (number.dtype() != dtype) require_fixed(to_datum(number), "this operand", {});
    return;
  }
  const int64_t highest = Scalar::highest(dtype == DType::U64 ? DType::I64 : dtype).as_int();
  const Term fits = eq(*down, *up) & le(Scalar::lowest(dtype).as_int(), *down) & le(*down, highest);
  builder.require(fits,
                  [&] { return fmt::format("{} does not fit in {}", to_string(to_datum(number)), name_of(dtype)); });
}

}  // namespace

void set_operands(Builder& builder, Request& request,
                  const std::function<std::vector<Operand>(const RangedOperand&)>& operands) {
  size_t count = 0;
  const auto with_mark_on = [&](std::optional<size_t> marked) {
    count = 0;
    request.operands = operands([&](const RangedLiteral& numbers) { return stand_in(numbers, count++ == marked); });
  };
  with_mark_on(std::nullopt);
  if (count == 0) return;
  blamed_on(builder.origin.location, builder.origin.label + ": ", [&] {
    // An older opset's operands may move as they are bound, so each is found again by the difference that a mark makes.
    const auto plain = bind_signature(request).inputs;
    std::vector<DType> dtypes;
    while (dtypes.size() < count) {
      with_mark_on(dtypes.size());
      const auto marked = bind_signature(request).inputs;
      const auto found = std::ranges::mismatch(marked, plain).in1;
      dtypes.push_back(found == marked.end() ? DType::I64 : std::get<Tensor>(*found).dtype());
    }
    auto dtype = dtypes.begin();
    request.operands = operands([&](const RangedLiteral& numbers) {
      for (const Term number : numbers.values) require_fit(builder, number, *dtype);
      return spelled_out(builder, {*dtype++, numbers.shape}, numbers.values);
    });
  });
}

}  // namespace heddle
