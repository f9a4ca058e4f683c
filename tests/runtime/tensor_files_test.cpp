// Tensor files that no library would write.
#include <doctest/doctest.h>
#include <unistd.h>

#include "runtime/support/binary.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/safetensors.h"
#include "tests/support/system.h"

namespace heddle::testing {
namespace {

Bytes npy(const std::string& header, size_t data_bytes = 0) {
  std::string text("\x93NUMPY\1\0", 8);
  append_bytes(text, static_cast<uint16_t>(header.size()));
  return Bytes::from_string(text + header + std::string(data_bytes, '\0'));
}

Bytes npy_of_shape(const std::string& shape, size_t data_bytes = 0) {
  return npy("{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}", data_bytes);
}

Bytes safetensors(const std::string& header, size_t data_bytes = 0) {
  std::string text;
  append_bytes(text, uint64_t{header.size()});
  return Bytes::from_string(text + header + std::string(data_bytes, '\0'));
}

template <class Parse>
std::string refusal(Parse parse, const Bytes& bytes) {
  try {
    parse(bytes);
  } catch (const InputError& error) {
    return error.message;
  }
  return "accepted";
}

TEST_CASE("npy: headers from other writers") {
  const Bytes bytes = npy("{\"shape\":(2L,3L,),\n\"fortran_order\":False,\"descr\":\"=i2\"}  \n", 12);
  const Tensor tensor = parse_npy(bytes);
  CHECK(to_string(tensor.type()) == "i16[2,3]");
  CHECK(tensor.data() == bytes.span.data() + bytes.span.size() - 12);
}

TEST_CASE("npy: malformed files") {
  const auto error = [](const Bytes& bytes) { return refusal(parse_npy, bytes); };
  CHECK(error({}) == "expected an .npy file, found an empty one");
  CHECK(error(Bytes::from_string("1,2,3\n")) == "not an .npy file: it doesn't start with \\x93NUMPY");
  CHECK(error(Bytes::from_string("\x93NUMPY\4\1")) == "expected .npy version 1, 2 or 3, found 4.1");
  CHECK(error(npy_of_shape("(2,)").slice(0, 20)) == "the file is truncated: expected 55 bytes at offset 10, found 10");
  CHECK(error(npy_of_shape("(2,)", 7)) == "the file is truncated: expected 8 bytes of data for f32[2], found 7");
  CHECK(error(npy_of_shape("(2,)", 9)) ==
        "the file goes on after its array: expected 8 bytes of data for f32[2], found 9");
  CHECK(error(npy_of_shape("(-2,)")) == "the shape [-2] has a negative dim");
  CHECK(error(npy_of_shape("(4294967296, 4294967296)")) ==
        "the shape [4294967296,4294967296] is past the limit of 2^48 elements");
  CHECK(error(npy_of_shape("(n,)")) == "the header is malformed: expected a dim, found 'n,)}'");
  CHECK(error(npy("{'descr': '<f4'")) == "the header is malformed: expected '}', found its end");
  CHECK(error(npy("{'descr': '<f4'}")) == "the header lacks 'fortran_order'");
  CHECK(error(npy("{'shape': (), 'shape': ()}")) == "the header has an unknown or repeated key 'shape'");
}

TEST_CASE("npy: an error names the file") {
  const TemporaryFolder folder;
  const std::string path = folder.write("x.npy", "");
  std::string text;
  try {
    read_npy(path);
  } catch (const InputError& error) {
    text = render(error);
  }
  CHECK(text == path + ": error: expected an .npy file, found an empty one\n");
}

TEST_CASE("safetensors: malformed files") {
  const auto error = [](const Bytes& bytes) { return refusal(parse_safetensors, bytes); };
  const auto entry = [](const char* dtype, const char* shape, const char* offsets) {
    return fmt::format(R"({{"dtype":{},"shape":{},"data_offsets":{}}})", dtype, shape, offsets);
  };
  const auto one = [&](const std::string& text, size_t size) {
    return error(safetensors("{\"w\":" + text + "}", size));
  };
  const std::string good = entry("\"BF16\"", "[2]", "[0,4]");
  CHECK(one(good, 4) == "accepted");
  CHECK(one(good, 3) == "tensor 'w': the file is truncated: expected 4 bytes of data, found 3");
  CHECK(one(good, 6) == "bytes 4 to 6 of the data belong to no tensor");
  CHECK(one(good + ",\"v\":" + good, 4) == "two tensors overlap at byte 0 of the data");
  CHECK(one("3", 0) == "tensor 'w': expected 'dtype' to be a string");
  CHECK(one(entry("\"F32\"", "[-1]", "[0,4]"), 4) == "tensor 'w': expected 'shape' to be a list of sizes");
  CHECK(one(entry("\"F32\"", "[2]", "[0,4]"), 4) ==
        "tensor 'w': expected 'data_offsets' to span 8 bytes for f32[2], found [0,4]");
  const std::string tiny = entry("\"F2\"", "[8]", "[0,2]");
  CHECK(one(tiny, 2) == "accepted");
  CHECK(one(tiny, 1) == "tensor 'w': the file is truncated: expected 2 bytes of data, found 1");
  CHECK(
      refusal([](const Bytes& bytes) { parse_safetensors(bytes).find("w"); }, safetensors("{\"w\":" + tiny + "}", 2)) ==
      "tensor 'w': unsupported dtype 'F2'; expected one of BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, "
      "BF16, F32, F64, F8_E4M3, F8_E5M2, F8_E4M3FNUZ, F8_E5M2FNUZ, F8_E8M0, F4, F6_E2M3, F6_E3M2");
  const auto typed = [&](const std::string& type) {
    return one(entry("\"U8\"", "[2]", "[0,2]") + R"(,"__metadata__":{"heddle.type.w":")" + type + "\"}", 2);
  };
  CHECK(typed("u4[3]") == "accepted");
  CHECK(typed("u4[5]") == "tensor 'w': the metadata says that it is u4[5], but the file holds u8[2]");
  CHECK(typed("u4[") == "tensor 'w': expected 'shape' to be a list of sizes");
  CHECK(typed("u3[3]") == "tensor 'w': expected the metadata to give a type such as \"u4[2,3]\", found 'u3[3]'");
  CHECK(error(safetensors(R"({"__metadata__":{"a":1}})")) == "expected '__metadata__' to map names to strings");
  CHECK(error(safetensors(std::string(100000, '['))) == "not a .safetensors file: its header isn't a JSON object");
  CHECK(error(npy_of_shape("()")) == "not a .safetensors file: it doesn't start with the size of a header");
  CHECK(error({}) == "the file is truncated: expected 8 bytes at offset 0, found 0");
}

TEST_CASE("safetensors: names that the format can't hold") {
  CHECK_THROWS_WITH_AS(write_safetensors("/dev/null", {{"__metadata__", {}}}),
                       "a .safetensors file can't hold a tensor named '__metadata__'", InputError);
  CHECK_THROWS_WITH_AS(write_safetensors("/dev/null", {{"\xff", {}}}),
                       "'\xff' is not UTF-8, so a .safetensors file can't hold it", InputError);
}

TEST_CASE("safetensors: weights stay on the disk until they are used") {
  constexpr int64_t kLargerThanMemory = int64_t{1} << 40;
  const TemporaryFolder folder;
  const Bytes start =
      safetensors(fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", kLargerThanMemory));
  const std::string path = folder.write("sparse.safetensors", start.text());
  REQUIRE(truncate(path.c_str(), std::ssize(start.span) + kLargerThanMemory) == 0);
  CHECK(read_safetensors(path).find("w")->at(kLargerThanMemory - 1).as_int() == 0);
}

}  // namespace
}  // namespace heddle::testing
