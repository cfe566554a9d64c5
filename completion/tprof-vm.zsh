#compdef tprof-vm
# Completion of tprof-vm for zsh.

local helper="@HELPER_DIR@/tprof-vm-candidates"
local -a lines described

[[ -x $helper ]] || helper=${${functions_source[$funcstack[1]]:A}:h}/tprof-vm-candidates
lines=("${(@f)$("$helper" "${${(Q)words[1]}/#\~/$HOME}" "${(@Q)words[2,CURRENT-1]}" "$PREFIX")}")
compset -P 1 '--[^=]#='
case $lines[1] in
files) _files ;;
folders) _files -/ ;;
commands) _command_names -e ;;
*)
	described=("${(@)${(@)lines[2,-1]//:/\\:}/$'\t'/:}")
	_describe tprof-vm described
	;;
esac
