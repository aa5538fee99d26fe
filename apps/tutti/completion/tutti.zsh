#compdef tutti
# Completion for zsh. The command itself says what may come next.
local -a before answer
local missing=1
before=("${(@)words[2,CURRENT-1]}")
compset -P 1 '--*=' && before+=("${IPREFIX%=}")
answer=("${(@f)$(${~words[1]} __complete "${before[@]}" "$PREFIX" 2>/dev/null)}")
case $answer[1] in
  files) _files && missing=0 ;;
  folders) _files -/ && missing=0 ;;
esac
compadd -- "${(@)answer[2,-1]}" && missing=0
return missing
