// Encrypts jobs' environments, so that their values appear neither in the store
// nor in replies.
//
// A stored command keeps the names in `env` and `raw_env` with empty values, so
// that it can be shown without a key. The real contents of both fields are in
// `encrypted_env`, as an encrypted v1::Command.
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

// Empties the values of the command's environment, and keeps the names.
void RemoveEnvironmentValues(v1::Command& command);

// These change the spec in place, and do nothing if it has no environment.
// After an error the spec must be discarded.
absl::Status EncryptEnvironment(const Keyring& keys, v1::JobSpec& spec);
absl::Status DecryptEnvironment(const Keyring& keys, v1::JobSpec& spec);

// Whether a serialized JobSpec sets both a command and a task. Parsing keeps
// only the last of the two, so the bytes may contain an environment that the
// parsed spec does not show.
bool HasOverriddenWork(std::string_view serialized);

// These migrate rows that release 0.1.0 stored unencrypted. The first takes a
// row of packed specs, and the second a batch's defaults. Each returns the row
// with its environments encrypted.
absl::StatusOr<std::string> EncryptStoredSpecs(const Keyring& keys,
                                               std::string_view packed);
absl::StatusOr<std::string> EncryptStoredSpec(const Keyring& keys,
                                              std::string_view serialized);

}  // namespace drover
