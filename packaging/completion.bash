# shellcheck shell=bash
# Bash completion for drover and droverd. It reads their --help, so it is right for any version.

_drover_complete() {
  local program=${1/#\~/$HOME} current=$2 previous=$3 word help subcommands choices='' i
  help=$("$program" --help 2>/dev/null) || return
  subcommands=$(sed -n '/^Subcommands:/I,/^$/s/^  \([a-z][a-z-]*\).*/\1/p' <<<"$help")
  if [[ ${program##*/} == droverd ]]; then subcommands=$'worker\ncopy'; fi

  for ((i = 1; i < COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if [[ $word == -- ]]; then # The job's command, and then its files.
      if ((i + 1 == COMP_CWORD)); then mapfile -t COMPREPLY < <(compgen -c -- "$current"); fi
      return
    fi
    if [[ $subcommands ]] && grep -qxFe "$word" <<<"$subcommands"; then
      help=$("$program" "$word" --help 2>/dev/null)
      subcommands=''
    fi
  done

  # Each option on a line, with the placeholder of its value if it has one.
  local options
  options=$(sed -nE 's/^ {1,10}(-[[:alnum:]], *)?(--[a-z-]+)( [A-Z][A-Z:=]*( |$|\[))?.*/\2\3/p' <<<"$help")
  # Bash splits --state=stuck into three words.
  if [[ $previous == = ]]; then previous=${COMP_WORDS[COMP_CWORD - 2]}; fi

  case $previous in
    --state) choices='accepted started stuck completed failed cancelled' ;;
    --on-stuck) choices='detach kill' ;;
    --store) choices='sqlite memory' ;;
    --run-as) choices=$(compgen -u) ;;
    --cpus | --memory | --gpus) compopt +o default 2>/dev/null ;; # A number, not a file.
    --router) choices='least-loaded round-robin single' ;;
    --log-format) choices='text json' ;;
    --log-level) choices='debug info warn error' ;;
    *)
      if [[ $'\n'$options == *$'\n'"$previous "* ]]; then
        return # A value: Bash offers files.
      elif [[ $current == -* ]]; then
        choices=$(cut -d ' ' -f 1 <<<"$options")
      else
        choices=$subcommands
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _drover_complete drover droverd
