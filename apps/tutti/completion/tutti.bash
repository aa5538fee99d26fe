# shellcheck shell=bash
# Completion for bash. The command itself says what may come next.
_tutti() {
  local -a answer
  mapfile -t answer < <("${1/#\~/$HOME}" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$2" 2>/dev/null)
  COMPREPLY=("${answer[@]:1}")
  case ${answer[0]-} in
    files) mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2") ;;
    folders) mapfile -t COMPREPLY < <(compgen -d -- "$2") ;;
    *) return 0 ;;
  esac
  compopt -o filenames 2>/dev/null || true
}
complete -F _tutti tutti
