#include "server/model/packed.h"

#include <array>
#include <cstdint>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"

namespace drover {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

std::string_view Pack(const google::protobuf::MessageLite& message,
                      std::string& packed) {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  const size_t start = packed.size();
  packed.resize(start + CodedOutputStream::VarintSize32(size) + size);
  auto* const out = reinterpret_cast<uint8_t*>(&packed[start]);
  std::ignore = message.SerializeWithCachedSizesToArray(
      CodedOutputStream::WriteVarint32ToArray(size, out));
  return std::string_view(packed).substr(start);
}

std::string_view Pack(std::string_view message, std::string& packed) {
  const size_t start = packed.size();
  std::array<uint8_t, 5> length{};
  const uint8_t* const end = CodedOutputStream::WriteVarint32ToArray(
      static_cast<uint32_t>(message.size()), length.data());
  packed.append(reinterpret_cast<const char*>(length.data()),
                end - length.data());
  packed += message;
  return std::string_view(packed).substr(start);
}

absl::StatusOr<std::vector<std::string_view>> Unpack(std::string_view packed) {
  std::vector<std::string_view> messages;
  const auto total = static_cast<int>(packed.size());
  CodedInputStream in(reinterpret_cast<const uint8_t*>(packed.data()), total);
  while (in.CurrentPosition() < total) {
    int size = 0;
    if (!in.ReadVarintSizeAsInt(&size) || !in.Skip(size))
      return absl::DataLossError("the store is damaged: a row is cut short");
    messages.push_back(packed.substr(in.CurrentPosition() - size, size));
  }
  return messages;
}

absl::Status ParseStored(std::string_view bytes,
                         google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(
      "the store is damaged: a ", message.GetTypeName(), " cannot be read"));
}

}  // namespace drover
