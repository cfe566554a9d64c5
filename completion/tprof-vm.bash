#!/usr/bin/env bash
# Completion of tprof-vm for bash. It needs the bash-completion package.

_tprof_vm() {
	# shellcheck disable=SC2034 # _init_completion sets them all
	local cur prev words cword lines line helper="@HELPER_DIR@/tprof-vm-candidates"
	_init_completion -n =: || return
	[[ -x $helper ]] || helper=${BASH_SOURCE[0]%/*}/tprof-vm-candidates
	mapfile -t lines < <("$helper" "${words[0]/#\~/$HOME}" "${words[@]:1:cword-1}" "$cur")
	[[ $cur != --*=* ]] || cur=${cur#*=}
	case ${lines[0]-} in
	files) _filedir ;;
	folders) _filedir -d ;;
	commands) mapfile -t COMPREPLY < <(compgen -c -- "$cur") ;;
	*)
		# Not compgen -W, which would expand a domain's name as the shell does.
		for line in "${lines[@]:1}"; do
			printf -v line %q "${line%%$'\t'*}"
			[[ $line != "$cur"* ]] || COMPREPLY+=("$line")
		done
		__ltrim_colon_completions "$cur"
		;;
	esac
}

complete -F _tprof_vm tprof-vm
