// Keeps the values of a job's environment out of the store and out of replies.
//
// A stored command has the names of `env` and `raw_env` with empty values, so
// it can be shown without a key. Both fields are whole in `encrypted_env`, as
// an encrypted Command.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "drover/v1/job.pb.h"
#include "server/model/keyring.h"

namespace drover {

inline bool HasEnvironment(const v1::JobSpec& spec) {
  return spec.has_command() &&
         (!spec.command().env().empty() || !spec.command().raw_env().empty());
}

// Leaves the names alone, with empty values.
void RemoveEnvironmentValues(v1::Command& command);

// Each does nothing to a spec that has no environment. After an error the spec
// is of no use.
absl::Status EncryptEnvironment(const Keyring& keys, v1::JobSpec& spec);
absl::Status DecryptEnvironment(const Keyring& keys, v1::JobSpec& spec);

// Whether a serialized JobSpec has both a command and a task. Parsing keeps
// only the last, so the bytes may hold an environment that the parsed spec does
// not.
bool HasOverriddenWork(std::string_view serialized);

// For migrations: each takes a row that was stored in the clear, of packed
// specs or of a batch's defaults, and gives it as it is stored now.
absl::StatusOr<std::string> EncryptStoredSpecs(const Keyring& keys,
                                               std::string_view packed);
absl::StatusOr<std::string> EncryptStoredSpec(const Keyring& keys,
                                              std::string_view serialized);

}  // namespace drover
