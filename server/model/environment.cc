#include "server/model/environment.h"

#include <cstdint>
#include <utility>

#include "client/base/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "server/model/packed.h"

namespace drover {

void RemoveEnvironmentValues(v1::Command& command) {
  command.clear_encrypted_env();
  for (auto& [name, value] : *command.mutable_env()) value.clear();
  for (std::string& entry : *command.mutable_raw_env())
    entry.resize(entry.find('=') + 1);
}

absl::Status EncryptEnvironment(const Keyring& keys, v1::JobSpec& spec) {
  if (!HasEnvironment(spec)) return absl::OkStatus();
  v1::Command& command = *spec.mutable_command();
  v1::Command values;
  const auto exchange = [&] {
    values.mutable_env()->swap(*command.mutable_env());
    values.mutable_raw_env()->Swap(command.mutable_raw_env());
  };
  exchange();
  DROVER_ASSIGN_OR_RETURN(std::string encrypted,
                          keys.Encrypt(values.SerializeAsString()));
  exchange();
  RemoveEnvironmentValues(command);
  command.set_encrypted_env(std::move(encrypted));
  return absl::OkStatus();
}

absl::Status DecryptEnvironment(const Keyring& keys, v1::JobSpec& spec) {
  if (!HasEnvironment(spec)) return absl::OkStatus();
  v1::Command& command = *spec.mutable_command();
  DROVER_ASSIGN_OR_RETURN(const std::string clear,
                          keys.Decrypt(command.encrypted_env()));
  v1::Command values;
  DROVER_RETURN_IF_ERROR(ParseStored(clear, values));
  command.mutable_env()->swap(*values.mutable_env());
  command.mutable_raw_env()->Swap(values.mutable_raw_env());
  command.clear_encrypted_env();
  return absl::OkStatus();
}

bool HasOverriddenWork(std::string_view serialized) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream in(
      reinterpret_cast<const uint8_t*>(serialized.data()),
      static_cast<int>(serialized.size()));
  bool has_command = false;
  bool has_task = false;
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const int field = Wire::GetTagFieldNumber(tag);
    has_command = has_command || field == v1::JobSpec::kCommandFieldNumber;
    has_task = has_task || field == v1::JobSpec::kTaskFieldNumber;
    // Bytes that cannot be parsed might hide an environment.
    if (!Wire::SkipField(&in, tag)) return true;
  }
  return has_command && has_task;
}

absl::StatusOr<std::string> EncryptStoredSpecs(const Keyring& keys,
                                               std::string_view packed) {
  DROVER_ASSIGN_OR_RETURN(const auto specs, Unpack(packed));
  std::string row;
  row.reserve(packed.size());
  for (const std::string_view serialized : specs) {
    DROVER_ASSIGN_OR_RETURN(const std::string spec,
                            EncryptStoredSpec(keys, serialized));
    Pack(spec, row);
  }
  return row;
}

absl::StatusOr<std::string> EncryptStoredSpec(const Keyring& keys,
                                              std::string_view serialized) {
  v1::JobSpec spec;
  DROVER_RETURN_IF_ERROR(ParseStored(serialized, spec));
  // Release 0.1.0 did not know this field and kept unknown fields, so a client
  // could have stored anything in it.
  if (spec.has_command()) spec.mutable_command()->clear_encrypted_env();
  DROVER_RETURN_IF_ERROR(EncryptEnvironment(keys, spec));
  return spec.SerializeAsString();
}

}  // namespace drover
