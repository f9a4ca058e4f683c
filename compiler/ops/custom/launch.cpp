#include "compiler/ops/custom/launch.h"

#include <algorithm>
#include <functional>

#include "compiler/builder/builder.h"
#include "compiler/terms/sizes.h"
#include "runtime/cuda/architectures.h"
#include "runtime/program/tensor_map.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"

namespace heddle {
namespace {

using Kind = Expression::Kind;
using Extents = std::array<int64_t, 3>;
using ptx::ParameterKind;

constexpr int64_t kAddressBytes = 8;

// An argument, or a member of a struct.
struct Piece {
  enum class Form : uint8_t { Integer, Float, Struct };
  Argument argument;
  int64_t alignment;
  Form form;
  std::string description;  // "an address"

  int64_t size() const { return std::ssize(argument.bytes); }
  void pad_to(int64_t multiple) { argument.bytes.resize(round_up(size(), multiple)); }
};

Piece address_of(std::optional<int> buffer) {
  const Argument argument =
      buffer ? Argument::pointer({.index = *buffer}, false) : Argument{std::string(kAddressBytes, '\0')};
  return {argument, kAddressBytes, Piece::Form::Integer, "an address"};
}

// Lays the members out as C does.
Piece struct_of(const std::vector<Piece>& members) {
  Piece whole{.alignment = 1, .form = Piece::Form::Struct};
  for (const Piece& member : members) {
    whole.alignment = std::max(whole.alignment, member.alignment);
    whole.pad_to(member.alignment);
    for (Argument::Address address : member.argument.addresses) {
      address.position += static_cast<int32_t>(whole.size());
      whole.argument.addresses.push_back(address);
    }
    for (Argument::Number number : member.argument.numbers) {
      number.position += static_cast<int32_t>(whole.size());
      whole.argument.numbers.push_back(number);
    }
    whole.argument.bytes += member.argument.bytes;
  }
  whole.pad_to(whole.alignment);
  whole.description = "a struct of " + plural(whole.size(), "byte");
  return whole;
}

bool fits(const Piece& piece, const ptx::Parameter& parameter) {
  if (piece.size() != parameter.size) return false;
  switch (parameter.kind) {
    case ParameterKind::Integer:
      return piece.form == Piece::Form::Integer || (piece.form == Piece::Form::Float && piece.size() <= 2);
    case ParameterKind::Float: return piece.form == Piece::Form::Float;
    case ParameterKind::Bits: return piece.form != Piece::Form::Struct;
    case ParameterKind::Bytes: return true;
  }
  HEDDLE_UNREACHABLE();
}

TensorMap with_axes(TensorMap map, const Shape& shape, const Shape& box) {
  int64_t stride = 1;
  for (size_t axis = box.size(); axis-- > 0; stride *= shape[axis])
    map.axes.push_back({.extent = shape[axis], .stride = stride, .box = box[axis]});
  return map;
}

class LaunchResolver {
 public:
  LaunchResolver(const KernelSpec& spec, const Environment& environment, const Values& buffers)
      : spec_(spec), environment_(environment), buffers_(buffers) {}

  UserKernel resolve() {
    kernel_ = {.ptx = spec_.ptx, .entry = spec_.entry.name, .target = spec_.target};
    const Dims grid = spec_.grid.empty() ? Dims{0, 1, 1} : extents(spec_.grid, "grid", 0, kMaxGridSize);
    const Dims threads = block();
    const Dim shared_bytes = spec_.shared ? byte_count(*spec_.shared) : 0;
    if (!spec_.cluster.empty()) std::ranges::copy(cluster(grid), kernel_.launch.cluster.begin());
    set_size(grid, threads, shared_bytes);
    kernel_.launch.is_cooperative = spec_.is_cooperative;
    for (size_t i = 0; i < spec_.arguments.size(); ++i) {
      kernel_.launch.arguments.push_back(argument(spec_.arguments[i], i));
    }
    // The tables are numbered after all the scratch buffers, which are only now counted.
    for_each_address(kernel_.launch, [&](Argument::Address& address) {
      int32_t& index = address.slice.index;
      if (index < 0) index = static_cast<int32_t>(buffers_.size() + kernel_.scratch_bytes.size()) - index - 1;
    });
    return std::move(kernel_);
  }

 private:
  // It fails now if the condition is sure to, and otherwise at the sizes for which it does.
  void require(const Location& location, Term condition, const std::function<std::string()>& message) const {
    blamed_on(location, "", [&] { environment_.builder->require(condition, message); });
  }

  Live live(Dim dim) {
    if (dim.is_fixed()) return {};
    kernel_.ranged.push_back(dim);
    return {static_cast<int32_t>(kernel_.ranged.size() - 1)};
  }

  void set_size(const Dims& grid, const Dims& block, Dim shared_bytes) {
    Launch& launch = kernel_.launch;
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      launch.size.grid[axis] = grid[axis].high() / launch.cluster[axis] * launch.cluster[axis];
      launch.size.block[axis] = block[axis].high();
      launch.live.grid[axis] = live(grid[axis]);
      launch.live.block[axis] = live(block[axis]);
    }
    launch.size.shared_bytes = shared_bytes.high();
    launch.live.shared_bytes = live(shared_bytes);
  }

  Dim within(const Expression& expression, int64_t least, int64_t most, std::string_view expected) const {
    const Dim dim = evaluate_dim(expression, environment_);
    require(expression.location, le(least, dim) & le(dim, most),
            [&] { return fmt::format("expected {}, found {}", expected, dim); });
    return dim.narrowed({least, most, std::clamp(dim.usual(), least, most)});
  }

  Dim byte_count(const Expression& expression) const {
    return within(expression, 0, kMaxElements, "a number of bytes");
  }

  Dims extents(const std::vector<Expression>& written, std::string_view what, int64_t least,
               const int64_t (&most)[3]) const {
    Dims extents = {1, 1, 1};
    for (size_t axis = 0; axis < written.size(); ++axis) {
      const std::string expected = fmt::format("a {} size from {} to {}", what, least, most[axis]);
      extents[axis] = within(written[axis], least, most[axis], expected);
    }
    return extents;
  }

  // A block of threads, or a cluster of blocks, against what the entry asks for.
  void check_group(const Location& location, std::string_view group, const Dims& size,
                   const std::optional<Extents>& required, int64_t most, std::string_view members) const {
    const std::string name = quote(spec_.entry.name);
    for (size_t axis = 0; required && axis < size.size(); ++axis) {
      require(location, eq(size[axis], (*required)[axis]), [&] {
        const Shape wanted(required->begin(), required->end());
        return fmt::format("{} needs the {} {}, found {}", name, group, to_string(wanted), to_string(size));
      });
    }
    require(location, le(element_count(size), most), [&] {
      return fmt::format("{} takes at most {} {} a {}, found {}", name, most, members, group, to_string(size));
    });
  }

  Dims block() const {
    const Dims block = extents(spec_.block, "block", 1, kMaxBlockSize);
    const Location& location = spec_.block.empty() ? spec_.location : spec_.block[0].location;
    const int64_t most = std::min<int64_t>(spec_.entry.max_block_threads.value_or(kMaxBlockThreads), kMaxBlockThreads);
    check_group(location, "block", block, spec_.entry.required_block, most, "threads");
    return block;
  }

  Shape cluster(const Dims& grid) const {
    const Location& location = spec_.cluster[0].location;
    for (const Expression& size : spec_.cluster)
      require_fixed(evaluate(size, environment_), "a cluster's size", size.location);
    const Dims cluster =
        extents(spec_.cluster, "cluster", 1, {kMaxClusterBlocks, kMaxClusterBlocks, kMaxClusterBlocks});
    const int64_t most = std::min(spec_.entry.max_cluster_blocks.value_or(kMaxClusterBlocks), kMaxClusterBlocks);
    check_group(location, "cluster", cluster, spec_.entry.cluster, most, "blocks");
    for (size_t axis = 0; axis < grid.size(); ++axis) {
      require(location, eq(floor_mod(grid[axis], cluster[axis]), 0), [&] {
        return fmt::format("the grid {} is not a multiple of the cluster {}", to_string(grid), to_string(cluster));
      });
    }
    return fixed(cluster);
  }

  Argument argument(const Expression& expression, size_t position) {
    const ptx::Parameter& parameter = spec_.entry.parameters[position];
    const bool by_value = parameter.kind == ParameterKind::Bytes;
    Piece given = piece(expression, by_value ? parameter.size : 0);
    if (by_value && given.form == Piece::Form::Struct) given.pad_to(parameter.alignment);
    if (fits(given, parameter)) return std::move(given.argument);
    InputError error(fmt::format("argument {} of {} is {}, but the parameter is {}", position + 1,
                                 quote(spec_.entry.name), given.description, parameter.type),
                     expression.location);
    error.notes.push_back({parameter.location, "it is declared here"});
    throw InputError(std::move(error));
  }

  // `room` is the size of a parameter that takes a list by value, or 0.
  Piece piece(const Expression& expression, int64_t room = 0) {
    const auto calls = [&](Function function) {
      return expression.kind == Kind::Call && expression.function == function;
    };
    if (expression.kind == Kind::Cast) return scalar(expression);
    if (expression.kind == Kind::List) {
      std::vector<Piece> members;
      for (const Expression& member : expression.operands) members.push_back(piece(member));
      return struct_of(members);
    }
    if (calls(Function::TensorMap)) return tensor_map(expression);
    if (calls(Function::Select)) {
      return piece(expression.operands[evaluate_condition(expression.operands[0], environment_) ? 1 : 2], room);
    }
    if (calls(Function::Scratch)) {
      kernel_.scratch_bytes.push_back(byte_count(expression.operands[0]));
      return address_of(static_cast<int>(buffers_.size() + kernel_.scratch_bytes.size() - 1));
    }
    const Datum datum = evaluate(expression, environment_);
    return datum.as<Data>() ? list(*datum.as<Data>(), expression, room) : address(datum, expression);
  }

  Piece scalar(const Expression& cast) {
    Piece piece{{std::string(size_of(cast.dtype), '\0')},
                size_of(cast.dtype),
                is_float(cast.dtype) ? Piece::Form::Float : Piece::Form::Integer,
                std::string(name_of(cast.dtype))};
    const Datum number = evaluate(cast.operands[0], environment_), converted = evaluate(cast, environment_);
    const Scalar *given = number.as<Scalar>(), *value = converted.as<Scalar>();
    if (!value) {
      piece.argument.numbers.push_back({.dtype = cast.dtype, .value = live(ranged_integer(number, cast))});
      return piece;
    }
    // A size that wrapped would have the kernel do a part of its work and no error say so.
    if (given && is_integer(cast.dtype) && is_integer(given->dtype()) && value->bits() != given->bits()) {
      fail_input(cast.location, "{} does not fit in {}", to_string(*given), name_of(cast.dtype));
    }
    value->store(reinterpret_cast<std::byte*>(piece.argument.bytes.data()));
    return piece;
  }

  // A step computes integers from its sizes, and converts only the result.
  static Dim ranged_integer(const Datum& number, const Expression& conversion) {
    const Term term = to_term(number);
    const std::optional<Dim> dim = as_dim(is_integer(conversion.dtype) ? cast(term, DType::I64) : term);
    if (dim) return *dim;
    throw NotStaticError(fmt::format("a kernel's argument may depend on sizes only as an integer, and this is {}{}",
                                     to_string(number), how_to_fix(sizes_in(term))),
                         conversion.location);
  }

  Piece address(const Datum& datum, const Expression& expression) const {
    if (datum.is_absent()) return address_of(std::nullopt);
    const auto* tensor = datum.as<Value*>();
    if (!tensor) {
      fail_input(expression.location,
                 "expected a tensor, or a cast such as i32(...) that says how to pass a number; found {}",
                 describe(datum));
    }
    return address_of(static_cast<int>(std::ranges::find(buffers_, *tensor) - buffers_.begin()));
  }

  // An absent or an empty tensor has nothing to copy and can have no map, so its bytes hold only its address.
  Piece tensor_map(const Expression& call) {
    Piece piece{{std::string(TensorMap::kBytes, '\0')}, TensorMap::kAlignment, Piece::Form::Struct, "a tensor map"};
    const Datum datum = evaluate(call.operands[0], environment_);
    if (datum.is_absent()) return piece;
    if (!datum.as<Value*>()) fail_input(call.operands[0].location, "expected a tensor, found {}", describe(datum));
    const ValueType& type = (*datum.as<Value*>())->type;
    const Shape box = evaluate_shape(call.operands[1], environment_);
    if (box.size() != type.shape.size()) {
      fail_input(call.operands[1].location, "expected a box with a size for each axis of {}, found {}", to_string(type),
                 to_string(box));
    }
    piece.argument.addresses = address(datum, call).argument.addresses;
    if (type.size() == 0) return piece;
    TensorMap map{.dtype = type.dtype, .swizzle_bytes = evaluate_integer(call.operands[2], environment_)};
    check_map(map, type, box, call.location);
    Argument::Address& mapped = piece.argument.addresses.front();
    mapped.map = with_axes(map, type.capacity().shape, box);
    const Dims strides = strides_of(type.shape);
    for (size_t axis = box.size(); !type.is_fixed() && axis-- > 0;) {
      mapped.live_map.extents.push_back(live(type.shape[axis]));
      mapped.live_map.strides.push_back(live(strides[axis]));
    }
    return piece;
  }

  // Of all that a map must keep to, only the alignment of its rows can fail at one size and hold at a larger one.
  void check_map(const TensorMap& map, const ValueType& type, const Shape& box, const Location& location) const {
    TensorType largest = type.capacity();
    if (type.rank() > 1 && !type.shape.back().is_fixed()) {
      const Dim row_bytes = type.shape.back() * size_of(type.dtype);
      require(location, eq(floor_mod(row_bytes, kMapGranule), 0) | eq(type.size(), 0), [&] {
        return fmt::format("expected a tensor map's row length to be a multiple of {} bytes, found {}", kMapGranule,
                           row_bytes);
      });
      largest.shape.back() = round_up(largest.shape.back(), kMapGranule);
    }
    if (const Flaw flaw = find_flaw(with_axes(map, largest.shape, box), largest.bytes()))
      fail_input(location, "{}", *flaw);
  }

  Piece list(const Data& items, const Expression& expression, int64_t room) {
    std::vector<Piece> addresses;
    for (const Datum& item : items) addresses.push_back(address(item, expression));
    Piece array = struct_of(addresses);
    if (room > 0) {
      array.argument.bytes.resize(std::max(room, array.size()));
      return array;
    }
    kernel_.launch.tables.push_back({.contents = std::move(array.argument)});
    return address_of(-static_cast<int>(kernel_.launch.tables.size()));
  }

  const KernelSpec& spec_;
  const Environment& environment_;
  const Values& buffers_;
  UserKernel kernel_;
};

}  // namespace

UserKernel resolve_launch(const KernelSpec& spec, const Environment& environment, const Values& buffers) {
  return LaunchResolver(spec, environment, buffers).resolve();
}

}  // namespace heddle
