# bash completion for outboxd(8)
# shellcheck shell=bash disable=SC2034 # _init_completion sets variables that its caller declares

_outboxd() {
    local cur prev words cword split
    _init_completion -s || return

    case $prev in
    -c | --config) _filedir ;;
    *) mapfile -t COMPREPLY < <(compgen -W '--config --test --verbose --help --version' -- "$cur") ;;
    esac
} && complete -F _outboxd outboxd
