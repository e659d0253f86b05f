// A table of the programs that run code or other programs, and of how each
// takes its arguments. command_syntax.cc reads commands by it.
#pragma once

#include <array>
#include <cstddef>

namespace drover {

inline constexpr char kSafeShellForm[] = R"(sh -c 'gzip "$1"' sh {})";

// Describes programs that take their arguments in the same way. `names` and the
// options are lists whose entries are separated by spaces.
struct KnownProgram {
  enum class Kind {
    // A POSIX shell.
    kShell,
    // Runs the command that follows its options and operands, as `nice` does.
    kWrapper,
    // Like kWrapper, but a shell parses the command again, as with `ssh`.
    kShellWrapper,
    // Runs the code in an option, or else the file that its next operand names.
    kInterpreter,
    // Runs the code in an option, or else the code in its next operand.
    kFilter,
    // Runs code only through its options, as `tar --to-command` does.
    kTool,
    // Runs a command in a container.
    kContainer,
    // Runs the commands that follow -exec and the like.
    kFind,
    // Never runs its arguments, though they may name a program.
    kPlain,
  };

  const char* names;
  Kind kind;
  // The options that take a value, by whether the value is data, is code, or
  // names a file of code.
  const char* data_options = "";
  const char* code_options = "";
  const char* file_options = "";
  // The options whose value is optional, and so must be in the same word.
  const char* joined_options = "";
  // How many operands come before the command or the code.
  size_t operands = 0;
  bool options_follow_operands = false;
  // An example of passing the program a value as data, for error messages.
  const char* safe_form = kSafeShellForm;
};

// The long options of `docker run` that take no value. All the others take one.
inline constexpr char kContainerSwitches[] =
    "--detach --init --interactive --no-healthcheck --no-hosts --no-deps "
    "--oom-kill-disable --privileged --publish-all --quiet --read-only "
    "--replace --rm --rmi --sig-proxy --tty";

inline constexpr auto kKnownPrograms = [] {
  using enum KnownProgram::Kind;
  return std::to_array<KnownProgram>({
      {"sh ash bash rbash dash hush ksh lksh mksh oksh pdksh posh yash zsh "
       "$SHELL $BASH",
       kShell},

      {"builtin busybox chronic command eatmydata fakeroot nohup setsid "
       "toybox unbuffer valgrind",
       kWrapper},
      {"exec", kWrapper, "-a"},
      {.names = "env",
       .kind = kWrapper,
       .data_options = "-a -u -C --argv0 --unset --chdir",
       .code_options = "-S --split-string",
       .safe_form = "env A=1 gzip {}"},
      {.names = "timeout",
       .kind = kWrapper,
       .data_options = "-k -s --kill-after --signal",
       .operands = 1},
      {"nice", kWrapper, "-n --adjustment"},
      {"ionice", kWrapper, "-c -n -p -P -u --class --classdata --pid"},
      {"stdbuf", kWrapper, "-e -i -o --error --input --output"},
      {"time", kWrapper, "-f -o --format --output"},
      {.names = "chroot chrt gosu su-exec taskset",
       .kind = kWrapper,
       .data_options = "-D -P -T --groups --userspec",
       .operands = 1},
      {"sudo doas pkexec", kWrapper,
       "-C -D -g -p -R -r -T -t -U -u --chdir --group --prompt --user"},
      {"nsenter setpriv unshare", kWrapper,
       "-G -R -S -t --groups --regid --reuid --root --setgid --setuid "
       "--target"},
      {"prlimit", kWrapper, "-o -p --output --pid"},
      {"numactl", kWrapper, "-C -i -m -N -p"},
      {"strace ltrace", kWrapper, "-a -b -E -e -I -O -o -P -p -S -s -u"},
      {"systemd-run", kWrapper,
       "-E -H -M -p -u --property --setenv --slice --uid --unit"},
      {"sshpass", kWrapper, "-d -f -P -p"},
      {"xvfb-run", kWrapper, "-e -f -n -p -s -w"},
      {.names = "xargs",
       .kind = kWrapper,
       .data_options = "-a -d -E -I -L -n -P -s --arg-file --delimiter "
                       "--max-args --max-chars --max-procs",
       .joined_options = "-e -i -l"},
      {.names = "flock",
       .kind = kWrapper,
       .data_options = "-E -w --conflict-exit-code --timeout --wait",
       .code_options = "-c --command",
       .operands = 1,
       .safe_form = "flock LOCK sh -c 'gzip {}'"},

      {.names = "ssh autossh rsh",
       .kind = kShellWrapper,
       .data_options = "-B -b -c -D -E -e -i -J -L -l -m -O -o -P -p -Q -R -S "
                       "-W -w",
       .file_options = "-F -I",
       .operands = 1,
       .safe_form = R"(sh -c 'printf "%s\0" {} | ssh HOST xargs -0 gzip --')"},
      {.names = "watch",
       .kind = kShellWrapper,
       .data_options = "-n -q --equexit --interval",
       .joined_options = "-d",
       .safe_form = "watch -x ls {}"},
      {.names = "sg", .kind = kShellWrapper, .operands = 1},
      {"alias at batch compgen", kShellWrapper},
      {.names = "parallel",
       .kind = kShellWrapper,
       .data_options = "-a -j -n -S --arg-file --jobs --sshlogin",
       .safe_form = "parallel gzip ::: {}"},

      {". source", kInterpreter},
      {.names = "su runuser",
       .kind = kInterpreter,
       .data_options = "-G -g -s -w --group --shell --supp-group",
       .code_options = "-c --command --session-command",
       .operands = 1,
       .options_follow_operands = true,
       .safe_form = R"(su USER -c 'gzip "$1"' sh {})"},
      {.names = "csh fish tcsh",
       .kind = kInterpreter,
       .code_options = "-C -c --command --init-command"},
      {.names = "python pypy",
       .kind = kInterpreter,
       .data_options = "-W -X",
       .code_options = "-c",
       .file_options = "-m",
       .safe_form = "python3 -c 'import sys; print(sys.argv[1])' {}"},
      {.names = "perl",
       .kind = kInterpreter,
       .data_options = "-I",
       .code_options = "-E -e -M -m",
       .joined_options = "-C -F -i -x",
       .safe_form = "perl -e 'print $ARGV[0]' -- {}"},
      {.names = "ruby",
       .kind = kInterpreter,
       .data_options = "-C -E -I -r",
       .code_options = "-e",
       .joined_options = "-F -i -W -x",
       .safe_form = "ruby -e 'puts ARGV[0]' -- {}"},
      {.names = "node nodejs bun",
       .kind = kInterpreter,
       .data_options = "-r --import --input-type --require",
       .code_options = "-e -p --eval --print",
       .safe_form = "node -e 'console.log(process.argv[1])' -- {}"},
      {.names = "php",
       .kind = kInterpreter,
       .data_options = "-c -d",
       .code_options = "-B -E -R -r",
       .file_options = "-F -f",
       .safe_form = "php -r 'echo $argv[1];' -- {}"},
      {.names = "R Rscript julia lua luajit",
       .kind = kInterpreter,
       .data_options = "-l -p -t",
       .code_options = "-E -e --eval",
       .file_options = "-f --file",
       .safe_form = "env ITEM={} PROGRAM -e 'CODE THAT READS $ITEM'"},

      {.names = "awk gawk mawk nawk",
       .kind = kFilter,
       .data_options = "-F -i -v -W --assign --field-separator --include",
       .code_options = "-e --source",
       .file_options = "-E -f --exec --file",
       .safe_form = R"(env ITEM={} awk 'BEGIN { print ENVIRON["ITEM"] }')"},
      {.names = "sed",
       .kind = kFilter,
       .data_options = "-l --line-length",
       .code_options = "-e --expression",
       .file_options = "-f --file",
       .joined_options = "-i",
       .options_follow_operands = true,
       .safe_form = "sed --sandbox 's/NAME/{}/'"},

      {.names = "script", .kind = kTool, .code_options = "-c --command"},
      {.names = "scp sftp",
       .kind = kTool,
       .data_options = "-c -i -J -l -o -P",
       .file_options = "-F -S"},
      {.names = "rsync",
       .kind = kTool,
       .code_options = "-e --rsh --rsync-path"},
      {.names = "tar",
       .kind = kTool,
       .data_options = "-C -f -T -X",
       .code_options =
           "-F -I --checkpoint-action --info-script --new-volume-script "
           "--rmt-command --rsh-command --to-command --use-compress-program"},
      {.names = "split", .kind = kTool, .code_options = "--filter"},
      {.names = "zip", .kind = kTool, .code_options = "--unzip-command"},
      {.names = "sort", .kind = kTool, .code_options = "--compress-program"},
      {.names = "git",
       .kind = kTool,
       .data_options = "-c -C -m",
       .code_options = "--exec --extcmd --receive-pack --upload-pack"},

      {.names = "docker podman nerdctl",
       .kind = kContainer,
       .data_options = "-a -c -e -h -l -m -p -u -v -w",
       .operands = 1},
      {.names = "apptainer singularity",
       .kind = kContainer,
       .data_options = "-B -H -W --bind --env --home --overlay --pwd",
       .operands = 1},
      {.names = "kubectl oc",
       .kind = kContainer,
       .data_options = "-c -n --container --context --image --namespace",
       .operands = 1},
      {"find", kFind},
      {"[ [[ cat cp echo egrep fgrep for grep ln ls man mkdir mv printf rg rm "
       "systemctl test which",
       kPlain},
  });
}();

}  // namespace drover
