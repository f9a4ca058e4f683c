// An .npz file is a zip archive of .npy files. The layouts are those of PKWARE's APPNOTE.TXT, section 4.3.
#include <algorithm>
#include <climits>
#include <set>

#define ZLIB_CONST
#include <zlib.h>

#include "runtime/support/binary.h"
#include "runtime/support/messages.h"
#include "runtime/support/text.h"
#include "runtime/tensor/npy.h"
#include "runtime/tensor/npy_types.h"

namespace heddle {
namespace {

struct [[gnu::packed]] EndRecord {
  static constexpr std::string_view kSignature = "PK\5\6";
  uint16_t disk, directory_disk, disk_entries, entries;
  uint32_t directory_size, directory_offset;
  uint16_t comment_size;
};

struct [[gnu::packed]] EndLocator64 {
  static constexpr std::string_view kSignature = "PK\6\7";
  uint32_t disk;
  uint64_t offset;
  uint32_t disks;
};

struct [[gnu::packed]] EndRecord64 {
  static constexpr std::string_view kSignature = "PK\6\6";
  uint64_t size;
  uint16_t made_by, needs;
  uint32_t disk, directory_disk;
  uint64_t disk_entries, entries, directory_size, directory_offset;
};

struct [[gnu::packed]] Description {
  uint16_t needs, flags, method, time, date;
  uint32_t crc, stored_size, size;
  uint16_t name_size, extra_size;
};

struct [[gnu::packed]] DirectoryHeader {
  static constexpr std::string_view kSignature = "PK\1\2";
  uint16_t made_by;
  Description file;
  uint16_t comment_size, disk, internal_attributes;
  uint32_t external_attributes, offset;
};

struct [[gnu::packed]] LocalHeader {
  static constexpr std::string_view kSignature = "PK\3\4";
  Description file;
};

template <class Record>
Record read_record(ByteReader& reader) {
  const uint64_t offset = reader.position();
  if (reader.take(Record::kSignature.size()).text() != Record::kSignature) {
    fail_input("the archive is damaged: expected a zip record at offset {}", offset);
  }
  return reader.read<Record>();
}

struct Entry {
  std::string name;
  uint16_t flags, method;
  uint32_t crc;
  uint64_t size, stored_size, offset;
};

// Moves the reader to the directory, and returns the number of entries there.
uint64_t seek_directory(ByteReader& reader, std::string_view archive) {
  const size_t end = archive.rfind(EndRecord::kSignature);
  if (!archive.starts_with("PK")) fail_input("not an .npz file: it isn't a zip archive");
  if (end == std::string_view::npos) fail_input("the archive is truncated: its directory is missing");
  constexpr size_t kLocatorSize = EndLocator64::kSignature.size() + sizeof(EndLocator64);
  const auto follow = [&](auto record) {
    reader.seek(record.directory_offset);
    return uint64_t{record.entries};
  };
  if (end >= kLocatorSize && archive.substr(end - kLocatorSize).starts_with(EndLocator64::kSignature)) {
    reader.seek(end - kLocatorSize);
    reader.seek(read_record<EndLocator64>(reader).offset);
    return follow(read_record<EndRecord64>(reader));
  }
  reader.seek(end);
  return follow(read_record<EndRecord>(reader));
}

Entry read_entry(ByteReader& directory) {
  constexpr uint16_t kZip64Field = 1;
  const auto header = read_record<DirectoryHeader>(directory);
  Entry entry{.name = std::string(directory.take(header.file.name_size).text()),
              .flags = header.file.flags,
              .method = header.file.method,
              .crc = header.file.crc,
              .size = header.file.size,
              .stored_size = header.file.stored_size,
              .offset = header.offset};
  for (ByteReader extra(directory.take(header.file.extra_size), "a zip entry"); extra.remaining() > 0;) {
    const auto id = extra.read<uint16_t>();
    ByteReader field(extra.take(extra.read<uint16_t>()), "a zip entry");
    for (uint64_t* value : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (id == kZip64Field && *value == UINT32_MAX) *value = field.read<uint64_t>();
    }
  }
  directory.take(header.comment_size);
  return entry;
}

// The first `size` bytes of the data, which has `whole` in all.
Bytes decompress(const Bytes& stored, uint64_t size, uint64_t whole) {
  // Deflate can do no better than this, so a false size allocates little.
  constexpr uint64_t kBestRatio = 1032;
  if (whole / kBestRatio > stored.span.size()) fail_input("its compressed data is damaged");
  Tensor buffer(TensorType{DType::U8, {static_cast<int64_t>(size)}});
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(stored.span.data()),
                  .next_out = reinterpret_cast<Bytef*>(buffer.mutable_data())};
  int result = inflateInit2(&stream, -MAX_WBITS);
  while (result == Z_OK) {
    stream.avail_in = std::min<uint64_t>(stored.span.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT_MAX);
    result = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if ((size == whole && result != Z_STREAM_END) || stream.total_out != size)
    fail_input("its compressed data is damaged");
  return buffer.bytes();
}

// At most `most` bytes of it. Only a whole entry can be checked against its checksum.
Bytes extract(ByteReader archive, const Entry& entry, uint64_t most = UINT64_MAX) {
  constexpr uint16_t kEncrypted = 1, kStored = 0;
  if (entry.flags & kEncrypted) fail_input("it is encrypted");
  if (entry.method != kStored && entry.method != Z_DEFLATED) {
    fail_input("expected it stored or deflated, found compression method {}", entry.method);
  }
  archive.seek(entry.offset);
  const Description local = read_record<LocalHeader>(archive).file;
  archive.take(local.name_size + local.extra_size);
  Bytes bytes = archive.take(entry.stored_size);
  if (entry.method == Z_DEFLATED) bytes = decompress(bytes, std::min(entry.size, most), entry.size);
  if (entry.size > most) return bytes;
  if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.span.data()), bytes.span.size()) != entry.crc) {
    fail_input("it is damaged: its checksum doesn't match");
  }
  return bytes;
}

// Calls visit(name, archive, entry) for each entry.
template <class Visit>
void for_each_entry(const Bytes& bytes, Visit visit) {
  constexpr std::string_view kExtension = ".npy";
  ByteReader reader(bytes, "the archive");
  std::set<std::string> names;
  uint64_t unclaimed = bytes.span.size();
  for (uint64_t count = seek_directory(reader, bytes.text()); count > 0; --count) {
    const Entry entry = read_entry(reader);
    std::string name = entry.name;
    if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    if (!names.insert(name).second) fail_input("the archive holds {} twice", quote(name));
    if (entry.stored_size > unclaimed) fail_input("the archive is damaged: its entries are larger than the file");
    unclaimed -= entry.stored_size;
    with_prefix(fmt::format("entry {}: ", quote(entry.name)), [&] { visit(name, reader, entry); });
  }
}

template <class IsWanted>
std::vector<NamedTensor> parse_entries(const Bytes& bytes, IsWanted is_wanted) {
  std::vector<NamedTensor> tensors;
  for_each_entry(bytes, [&](const std::string& name, const ByteReader& archive, const Entry& entry) {
    if (is_wanted(name)) tensors.push_back({name, parse_npy(extract(archive, entry))});
  });
  return tensors;
}

}  // namespace

std::vector<NamedTensor> parse_npz(const Bytes& bytes) {
  return parse_entries(bytes, [](const std::string&) { return true; });
}

std::vector<NamedTensor> pick_from_npz(const Bytes& bytes, std::span<const std::string> names) {
  return parse_entries(bytes, [&](const std::string& name) { return std::ranges::count(names, name) > 0; });
}

std::vector<std::pair<std::string, TensorType>> parse_npz_types(const Bytes& bytes) {
  constexpr uint64_t kLongestHeader = 1 << 17;  // Longer than a version 1 header can be, or any array of numbers needs.
  std::vector<std::pair<std::string, TensorType>> types;
  for_each_entry(bytes, [&](const std::string& name, const ByteReader& archive, const Entry& entry) {
    const Bytes start = extract(archive, entry, kLongestHeader);
    types.emplace_back(name, parse_npy_type(start, std::max<uint64_t>(entry.size, start.span.size())));
  });
  return types;
}

}  // namespace heddle
