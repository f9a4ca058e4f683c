#include "runtime/program/file.h"

#include <type_traits>

#include "runtime/program/inspect.h"
#include "runtime/program/parts.h"
#include "runtime/support/arithmetic.h"
#include "runtime/support/binary.h"
#include "runtime/support/checksum.h"

namespace heddle {
namespace {

// The first byte is not text, and the last shows up a changed line ending.
constexpr std::string_view kMagic = "\x89HEDDLE\n";

// It follows the magic, and is the same in every version.
struct Header {
  uint64_t version;
  uint64_t file_bytes;
  uint64_t checksum;  // Of all that follows, seeded with the version.
};

constexpr int64_t kHeaderBytes = kMagic.size() + sizeof(Header);

template <class Record, class T>
concept Is = std::is_same_v<std::remove_const_t<Record>, T>;

// Each structure's fields, in the file's order, for both writing and reading. A change here needs a new version,
// and a new field is transferred only from that `archive.version` on.
void transfer_fields(auto& archive, Is<TensorType> auto& it) { archive(it.dtype, it.shape); }
void transfer_fields(auto& archive, Is<Live> auto& it) { archive(it.formula); }
void transfer_fields(auto& archive, Is<NamedSize> auto& it) {
  archive(it.name, it.low, it.high, it.usual, it.is_measured);
}
void transfer_fields(auto& archive, Is<SizeFormula> auto& it) {
  archive(it.op);
  if (it.arity() == 0) archive(it.value);
  for (int i = 0; i < it.arity(); ++i) archive(it.operands[i]);
}
void transfer_fields(auto& archive, Is<PortDim> auto& it) { archive(it.value, it.low, it.text); }
void transfer_fields(auto& archive, Is<Port> auto& it) {
  archive(it.name, it.type);
  if (archive.version >= 5) archive(it.dims);
}
void transfer_fields(auto& archive, Is<Growth> auto& it) { archive(it.input, it.output, it.axis, it.capacity); }
void transfer_fields(auto& archive, Is<StateVariable> auto& it) { archive(it.name, it.initial); }
void transfer_fields(auto& archive, Is<KernelImage> auto& it) {
  archive(it.entry, it.code);
  if (archive.version >= 3) archive(it.cubin);
}
void transfer_fields(auto& archive, Is<Slice> auto& it) {
  archive(it.storage, it.index, it.offset, it.bytes);
  if (archive.version >= 5) archive(it.live);
}
void transfer_fields(auto& archive, Is<TensorMap::Axis> auto& it) { archive(it.extent, it.stride, it.box, it.step); }
void transfer_fields(auto& archive, Is<TensorMap> auto& it) {
  archive(it.dtype, it.offset, it.axes, it.swizzle_bytes, it.rounds_to_tf32);
}
void transfer_fields(auto& archive, Is<Argument::Address> auto& it) {
  archive(it.position, it.slice, it.written, it.map);
  if (archive.version >= 5 && it.map) archive(it.live_map.extents, it.live_map.strides, it.live_map.offset);
}
void transfer_fields(auto& archive, Is<Argument::Number> auto& it) { archive(it.position, it.dtype, it.value); }
void transfer_fields(auto& archive, Is<Argument> auto& it) {
  archive(it.bytes, it.addresses);
  if (archive.version >= 5) archive(it.numbers);
}
void transfer_fields(auto& archive, Is<Launch::Table> auto& it) { archive(it.place, it.contents); }
void transfer_fields(auto& archive, Is<Launch> auto& it) {
  archive(it.kernel, it.size.grid, it.size.block, it.size.shared_bytes, it.arguments, it.tables, it.is_persistent);
  if (archive.version >= 3) archive(it.starts_early, it.cluster[0]);
  if (archive.version >= 4) archive(it.cluster[1], it.cluster[2], it.is_cooperative);
  if (archive.version >= 5)
    archive(it.condition, it.live.grid, it.live.block, it.live.shared_bytes, it.takes_larger_grid);
}
void transfer_fields(auto& archive, Is<HostCall::Operand> auto& it) {
  archive(it.type, it.slice, it.is_output);
  if (archive.version >= 5) archive(it.dims);
}
void transfer_fields(auto& archive, Is<HostCall::Attribute> auto& it) { archive(it.ints, it.floats, it.strings); }
void transfer_fields(auto& archive, Is<HostCall> auto& it) {
  archive(it.op, it.definition, it.input_counts, it.output_counts, it.tensors, it.attributes);
}
void transfer_fields(auto& archive, Is<Copy> auto& it) { archive(it.from, it.to); }
void transfer_fields(auto& archive, Is<Branch> auto& it) { archive(it.condition, it.then_length, it.else_length); }
void transfer_fields(auto& archive, Is<Loop> auto& it) {
  archive(it.limit, it.condition, it.iteration, it.may_end_early, it.length, it.stacks);
  if (archive.version >= 5) archive(it.count, it.bound);
}
void transfer_fields(auto& archive, Is<Transfer> auto& it) {
  archive(it.kind, it.devices, it.dtype, it.from, it.to, it.is_constant);
}
void transfer_fields(auto& archive, Is<Await> auto& it) { archive(it.transfer); }
void transfer_fields(auto& archive, Is<ReadSize> auto& it) { archive(it.size, it.from, it.bound); }
void transfer_fields(auto& archive, Is<SetSize> auto& it) { archive(it.size, it.value); }
void transfer_fields(auto& archive, Is<SizeRequirement> auto& it) { archive(it.condition, it.message, it.location); }
void transfer_fields(auto& archive, Is<Instruction> auto& it) {
  archive(it.action, it.nodes, it.flops, it.fresh);
  if (archive.version >= 5) archive(it.work, it.usual_work);
  if (archive.version >= 6) archive(it.scope);
}
void transfer_fields(auto& archive, Is<DevicePart::Piece> auto& it) { archive(it.whole, it.start); }
void transfer_fields(auto& archive, Is<DevicePart> auto& it) {
  archive(it.device, it.program, it.inputs, it.outputs, it.variables);
}
void transfer_fields(auto& archive, Is<Program> auto& it) {
  archive(it.target, it.cpu_features, it.inputs, it.outputs, it.kernels, it.prepared_bytes, it.arena_bytes, it.checks,
          it.prepare, it.step, it.variables, it.live_bytes);
  if (archive.version >= 5) archive(it.sizes, it.formulas, it.requirements, it.size_block, it.growths);
}

// A part has no parts. The constants' types end the description, and their bytes follow.
template <class Archive, class AnyProgram>
void transfer_program(Archive& archive, AnyProgram& program) {
  archive(program, program.parts, program.constants);
  for (auto& part : program.parts) archive(part.program.constants);
}

template <class T>
constexpr bool kIsPlain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// Gathers the file's pieces, so that weights go from where they lie to the disk.
class Writer {
 public:
  uint64_t version = kProgramVersion;

  template <class... Fields>
  void operator()(const Fields&... fields) {
    (write(fields), ...);
  }

  std::vector<std::string_view> pieces() const {
    static constexpr std::array<char, kBufferAlignment> kZeros{};
    std::vector<std::string_view> pieces = {description_};
    int64_t position = kHeaderBytes + std::ssize(description_);
    for (const std::string_view weight : weights_) {
      const int64_t start = round_up(position, kBufferAlignment);
      pieces.emplace_back(kZeros.data(), start - position);
      pieces.push_back(weight);
      position = start + std::ssize(weight);
    }
    return pieces;
  }

 private:
  template <class T>
  void write(const T& value) {
    if constexpr (kIsPlain<T>) {
      append_bytes(description_, value);
    } else {
      transfer_fields(*this, value);
    }
  }
  void write(const std::string& text) {
    write(uint64_t{text.size()});
    description_ += text;
  }
  template <class T>
  void write(const std::vector<T>& items) {
    write(uint64_t{items.size()});
    for (const T& item : items) write(item);
  }
  template <class T, size_t kCount>
  void write(const std::array<T, kCount>& items) {
    for (const T& item : items) write(item);
  }
  void write(const Location& location) { write(location ? to_string(location) : std::string()); }
  template <class T>
  void write(const std::optional<T>& item) {
    write(item.has_value());
    if (item) write(*item);
  }
  template <class... Kinds>
  void write(const std::variant<Kinds...>& choice) {
    write(static_cast<uint8_t>(choice.index()));
    std::visit(*this, choice);
  }
  void write(const Tensor& tensor) {
    write(tensor.type());
    weights_.push_back(tensor.bytes().text());
  }

  std::string description_;
  std::vector<std::string_view> weights_;
};

class Reader {
 public:
  explicit Reader(const Bytes& bytes) : reader_(bytes, "the program") {
    reader_.take(kMagic.size());
    version = reader_.read<Header>().version;
  }

  uint64_t version;

  template <class... Fields>
  void operator()(Fields&... fields) {
    (read(fields), ...);
  }

  void read_constants() {
    for (const auto& [tensors, types] : unread_) {
      for (const TensorType& type : types) {
        reader_.seek(round_up(static_cast<int64_t>(reader_.position()), kBufferAlignment));
        tensors->emplace_back(type, reader_.take(type.bytes()));
      }
    }
  }

  uint64_t remaining() const { return reader_.remaining(); }

 private:
  uint8_t read_below(size_t limit, std::string_view what) {
    const auto value = reader_.read<uint8_t>();
    if (value >= limit) fail_input("the program is invalid: there is no {} {}", what, value);
    return value;
  }

  template <class T>
  void read(T& value) {
    if constexpr (kIsPlain<T>) {
      static_assert(!std::is_enum_v<T>, "an enum needs its range checked");
      value = reader_.read<T>();
    } else {
      transfer_fields(*this, value);
    }
  }
  void read(bool& flag) { flag = read_below(2, "truth value") != 0; }
  void read(DType& dtype) { dtype = kDTypes[read_below(kDTypes.size(), "dtype")]; }
  void read(Storage& storage) { storage = static_cast<Storage>(read_below(kStorageKinds, "kind of buffer")); }
  void read(Transfer::Kind& kind) {
    kind = static_cast<Transfer::Kind>(read_below(kTransferKinds, "kind of transfer"));
  }
  void read(SizeFormula::Op& op) { op = static_cast<SizeFormula::Op>(read_below(kFormulaOps, "kind of formula")); }
  // The line and the column come back as part of the path.
  void read(Location& location) {
    std::string place;
    read(place);
    if (!place.empty()) location = in_file(std::move(place));
  }
  void read(std::string& text) { text = reader_.take(reader_.read<uint64_t>()).text(); }
  void read(TensorType& type) {
    transfer_fields(*this, type);
    check_shape(type.shape);
  }
  // The count isn't trusted: the list grows only as items are found.
  template <class T>
  void read(std::vector<T>& items) {
    for (auto count = reader_.read<uint64_t>(); count > 0; --count) read(items.emplace_back());
  }
  template <class T, size_t kCount>
  void read(std::array<T, kCount>& items) {
    for (T& item : items) read(item);
  }
  template <class T>
  void read(std::optional<T>& item) {
    if (read_below(2, "truth value") != 0) read(item.emplace());
  }
  template <class... Kinds>
  void read(std::variant<Kinds...>& choice) {
    const int index = read_below(sizeof...(Kinds), "kind of instruction");
    int kind = 0;
    ((kind++ == index ? read(choice.template emplace<Kinds>()) : void()), ...);
  }
  void read(std::vector<Tensor>& tensors) { read(unread_.emplace_back(&tensors, std::vector<TensorType>()).second); }

  ByteReader reader_;
  std::vector<std::pair<std::vector<Tensor>*, std::vector<TensorType>>> unread_;
};

}  // namespace

bool is_program(const Bytes& bytes) {
  return !bytes.span.empty() && kMagic.starts_with(bytes.text().substr(0, kMagic.size() - 1));
}

Program parse_program(const Bytes& bytes) {
  if (!is_program(bytes)) fail_input("not a compiled program; 'heddle compile' makes one");
  ByteReader reader(bytes, "the program");
  if (reader.take(kMagic.size()).text() != kMagic) fail_input("the program is damaged: it was copied as text");
  const auto header = reader.read<Header>();
  if (header.file_bytes != bytes.span.size()) {
    fail_input("the program is {}: expected {} bytes, found {}",
               header.file_bytes > bytes.span.size() ? "truncated" : "damaged", header.file_bytes, bytes.span.size());
  }
  if (checksum_of_file(reader.take(reader.remaining()), header.version) != header.checksum) {
    fail_input("the program is damaged: its checksum doesn't match");
  }
  if (header.version < kOldestProgramVersion || header.version > kProgramVersion) {
    fail_input("the program has format version {}, and this Heddle reads {} to {}; compile it again", header.version,
               kOldestProgramVersion, kProgramVersion);
  }
  return parse_program_body(bytes);
}

Program parse_program_body(const Bytes& bytes) {
  Program program;
  Reader reader(bytes);
  transfer_program(reader, program);
  reader.read_constants();
  if (reader.remaining() > 0) fail_input("the program is invalid: the file goes on after its end");
  if (const auto flaw = find_flaw(program)) fail_input("the program is invalid: {}", *flaw);
  return program;
}

std::string identity_of_program(const Bytes& bytes) { return std::string(bytes.text().substr(0, kHeaderBytes)); }

Program read_program(const std::string& path) { return parse_file(path, parse_program); }

void write_program(const std::string& path, const Program& program) {
  Writer writer;
  transfer_program(writer, program);
  std::vector<std::string_view> pieces = writer.pieces();
  Header header{.version = kProgramVersion, .file_bytes = kHeaderBytes, .checksum = checksum(pieces, kProgramVersion)};
  for (const std::string_view piece : pieces) header.file_bytes += piece.size();
  std::string start(kMagic);
  append_bytes(start, header);
  pieces.insert(pieces.begin(), start);
  write_file(path, pieces);
}

}  // namespace heddle
