// ldmatrix and stmatrix. Lane 4g + t holds, of an 8-row matrix, two neighbouring elements of row g; t says which.
#include <cstring>

#include "runtime/emulator/decode/opcodes.h"
#include "runtime/emulator/decode/product.h"
#include "runtime/emulator/machine/access.h"
#include "runtime/emulator/machine/tensor_core.h"

namespace heddle::emulator {
namespace {

constexpr int kRowBytes = 16;

// An 8×8 matrix of 16-bit elements. Row by row, it has the bytes of one register of all the lanes.
using Matrix = std::array<std::array<uint16_t, 8>, 8>;

Matrix transposed_if(bool transposes, const Matrix& matrix) {
  if (!transposes) return matrix;
  Matrix result;
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

// Each row is a matrix, and lane 8m + i has the address of row i of matrix m. The immediate says to transpose.
void unpack_matrices(Warp& warp, const Op& op, const Pointers& at, Mask) {
  const int count = static_cast<int>(op.rows.size());
  for (int m = 0; m < count; ++m) {
    Matrix matrix;
    for (int i = 0; i < 8; ++i) std::memcpy(&matrix[i], at[8 * m + i], kRowBytes);
    matrix = transposed_if(op.immediate != 0, matrix);
    std::memcpy(warp.row<std::byte>(op.rows[m]), &matrix, sizeof(matrix));
  }
}

void pack_matrices(Warp& warp, const Op& op, Payloads& payloads) {
  const int count = static_cast<int>(op.rows.size());
  for (int m = 0; m < count; ++m) {
    Matrix matrix;
    std::memcpy(&matrix, warp.row<std::byte>(op.rows[m]), sizeof(matrix));
    matrix = transposed_if(op.immediate != 0, matrix);
    for (int i = 0; i < 8; ++i) std::memcpy(&payloads[8 * m + i], &matrix[i], kRowBytes);
  }
}

void load_matrices(Warp& warp, const Op& op, Mask lanes) {
  need_whole_warp(lanes);
  load(warp, op, kRowBytes, first_lanes(8 * static_cast<int>(op.rows.size())), unpack_matrices);
}

void store_matrices(Warp& warp, const Op& op, Mask lanes) {
  need_whole_warp(lanes);
  store(warp, op, kRowBytes, first_lanes(8 * static_cast<int>(op.rows.size())), pack_matrices);
}

void decode_matrix_transfer(Decoder& d) {
  const bool loads = d.mnemonic() == "ldmatrix";
  if (!loads) d.need_capability(90);
  for (const std::string_view modifier : {"sync", "aligned", "m8n8", "b16"}) d.need_any(modifier);
  const int count = d.need_any("x1 x2 x4")[1] - '0';
  const bool transposes = d.take("trans");
  const Address address = d.address(loads ? 1 : 0, take_space(d, "shared shared::cta"));
  std::vector<Row> rows;
  for (const ptx::Operand& element : d.elements(loads ? 0 : 1, count)) {
    rows.push_back((loads ? d.target(element, "b32") : d.read(element, "b32")).row);
  }
  Op& op = emit_collective(d, loads ? load_matrices : store_matrices, std::move(rows), {});
  op.with(Effect::Transfer, loads ? count : 0).address = address;
  op.immediate = transposes;
}

constexpr Opcode kMatrixOpcodes[] = {
    {"ldmatrix", decode_matrix_transfer}, {"stmatrix", decode_matrix_transfer}, {"mma", decode_mma}};

}  // namespace

std::span<const Opcode> matrix_opcodes() { return kMatrixOpcodes; }

}  // namespace heddle::emulator
