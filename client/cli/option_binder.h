// Declares command-line options to CLI11, and stores their values in fields.
#pragma once

#include <CLI/App.hpp>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/base/home.h"

namespace drover::cli {

// Adds options to one subcommand. Each value is taken exactly as it was typed,
// because CLI11's own conversions would read 010 as octal and [a,b] as a list.
// `type` is the word that stands for the value in the help, such as FILE.
class OptionBinder {
 public:
  explicit OptionBinder(CLI::App& app, std::string group = "Options")
      : app_(app), group_(std::move(group)) {}

  // Returns a binder whose options appear under this heading in the help.
  OptionBinder Group(std::string group) const {
    return OptionBinder(app_, std::move(group));
  }

  CLI::Option* Flag(const char* name, bool& field, const char* help) const {
    return app_.add_flag_callback(
                   name, [&field] { field = true; }, help)
        ->disable_flag_override()
        ->group(group_);
  }

  // `field` is a std::string or a std::optional<std::string>.
  template <typename Field>
  CLI::Option* Text(const char* name, const char* type, Field& field,
                    const char* help) const {
    return Add(name, type, help,
               [&field](const std::string& text) { field = text; });
  }

  // Expands a leading ~, which a shell does not do in --file=~/x.
  CLI::Option* Path(const char* name, const char* type,
                    std::optional<std::string>& field, const char* help) const {
    return Add(name, type, help,
               [&field](const std::string& text) { field = ExpandHome(text); });
  }

  CLI::Option* Repeated(const char* name, const char* type,
                        std::vector<std::string>& field,
                        const char* help) const {
    return Add(name, type, help,
               [&field](const std::string& text) { field.push_back(text); })
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }

  template <typename Integer, typename Field>
  CLI::Option* Number(const char* name, Field& field, Integer least,
                      Integer most, const char* help) const {
    return Add(name, "N", help, [=, &field](const std::string& text) {
      Integer value = 0;
      if (!absl::SimpleAtoi(text, &value) || value < least || value > most) {
        throw CLI::ValidationError(absl::StrCat(name, " takes a number from ",
                                                least, " to ", most, ", not \"",
                                                text, "\""));
      }
      field = value;
    });
  }

  CLI::Option* Ids(std::vector<std::string>& field) const {
    return Repeated("ID", "", field, "Jobs' ids; - reads them from stdin")
        ->expected(1, -1)
        ->allow_extra_args();
  }

  void Id(std::vector<std::string>& field) const {
    Add("ID", "", "A job's id", [&field](const std::string& text) {
      field = {text};
    })->required();
  }

 private:
  CLI::Option* Add(const char* name, const char* type, const char* help,
                   const std::function<void(const std::string&)>& take) const {
    const CLI::callback_t take_all = [take](const CLI::results_t& values) {
      for (const std::string& value : values) take(value);
      return true;
    };
    return app_.add_option(name, take_all, help)
        ->type_name(type)
        ->group(group_);
  }

  CLI::App& app_;
  std::string group_;
};

}  // namespace drover::cli
