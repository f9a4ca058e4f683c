#include "codegen/gpu/parts/access.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include "compiler/terms/bounds.h"
#include "compiler/terms/linear.h"

namespace heddle::gpu {
namespace {

// That one thread holds, of all buffers together.
constexpr int kMostElements = 128;

// A variant for a few rows has the buffers of the whole range, so the offset's indices may say that it is smaller than
// usual. A buffer that is usually empty still has a layout.
int64_t usual_bytes(const Buffer& buffer, Term offset) {
  if (buffer.size.is_fixed()) return std::max<int64_t>(buffer.bytes().fixed(), 1);
  const int64_t whole = std::max<int64_t>(buffer.size.usual(), 1);
  int64_t reached = 1;
  for (const Term term : subterms(offset)) {
    if (term.kind() != TermKind::Index) continue;
    const int64_t extent = std::max<int64_t>(term.extent().usual(), 1);
    reached = extent > whole / reached ? whole : reached * extent;
  }
  return reached * size_of(buffer.dtype);
}

// Whether the part is `axis % extent`, for a ranged extent.
bool is_ranged_run(const StridedPart& part, Term axis) {
  const std::optional<Digit> digit = part.stride == 1 ? as_digit(part.atom) : std::nullopt;
  return digit && digit->index.id() == axis.id() && digit->below == 1 && !digit->extent.is_fixed();
}

}  // namespace

// The axis may stand for several, and so be divided. Within an aligned pair the divisions fall away.
bool is_contiguous(Term offset, Term axis) {
  if (axis.kind() != TermKind::Index) return false;
  const auto is_run = [&](const StridedPart& part) { return is_ranged_run(part, axis); };
  if (offset.is_ranged() && std::ranges::any_of(strided_parts(offset), is_run)) return true;
  constexpr int kWithinPair = 1 << 16;
  Terms pair(axis.id() + 1);
  pair.back() = index(axis.id(), floor_div(axis.extent(), 2)) * 2 + index(kWithinPair, 2);
  return stride_along(substitute(offset, pair), kWithinPair) == 1;
}

Terms unconditional_reads(Terms roots) {
  Terms reads;
  std::unordered_set<Term> seen;
  for (size_t i = 0; i < roots.size(); ++i) {
    const Term term = roots[i];
    if (!term.has(TermKind::Read) || !seen.insert(term).second) continue;
    if (term.kind() == TermKind::Read) {
      reads.push_back(term);
    } else {
      const std::span<const Term> operands = term.is(ScalarOp::Select) ? term.operands().first(1) : term.operands();
      roots.insert(roots.end(), operands.begin(), operands.end());
    }
  }
  return reads;
}

bool is_always_safe(const Kernel& kernel, Term read) {
  const Term offset = read.operand(0);
  const Dim size = kernel.inputs[read.id()].size;
  if (offset.has(TermKind::Read) || offset.has(TermKind::Checked) || offset.has(TermKind::Local)) return false;
  if (is_within(offset, size)) return true;
  // The proof may need a fact about the sizes that only the graph knew. A read that no Select guards needs no proof.
  return (offset.is_ranged() || !size.is_fixed()) &&
         std::ranges::count(unconditional_reads(roots_of(kernel)), read) > 0;
}

std::vector<Store> with_locals_for(std::vector<Store> stores, const Terms& reads, int first) {
  const auto replaced = [&](Term term) {
    const auto found = std::ranges::find(reads, term);
    return found == reads.end() ? term : local(first + static_cast<int>(found - reads.begin()), term.dtype());
  };
  for (Store& store : stores)
    store = {store.output, transform(store.offset, replaced), transform(store.value, replaced)};
  return stores;
}

int64_t bytes_read_along(const Kernel& kernel, const Terms& roots, Term axis) {
  int64_t bytes = 0;
  for (const Term term : subterms(roots)) {
    if (term.kind() == TermKind::Read && is_contiguous(term.operand(0), axis))
      bytes += usual_bytes(kernel.inputs[term.id()], term.operand(0));
  }
  return bytes;
}

int64_t bytes_written_along(const Kernel& kernel, const std::vector<Store>& stores, Term axis) {
  int64_t bytes = 0;
  for (const Store& store : stores) {
    if (is_contiguous(store.offset, axis)) bytes += usual_bytes(kernel.outputs[store.output], store.offset);
  }
  return bytes;
}

int vector_lanes(const Kernel& kernel) {
  std::vector<Buffer> buffers = kernel.inputs;
  buffers.insert(buffers.end(), kernel.outputs.begin(), kernel.outputs.end());
  int64_t largest = 0;
  for (const Buffer& buffer : buffers) largest = std::max(largest, buffer.size.usual());
  int narrowest = kChunkBytes, widest = 1, count = 0;
  for (const auto& [dtype, size] : buffers) {
    if (size.usual() < largest / 4) continue;
    ++count;
    narrowest = std::min(narrowest, size_of(dtype));
    widest = std::max(widest, size_of(dtype));
  }
  int lanes = std::min(kChunkBytes / narrowest, 2 * kChunkBytes / widest);
  while (lanes > 1 && lanes * count > kMostElements) lanes /= 2;
  return lanes;
}

}  // namespace heddle::gpu
