# bash completion for outboxctl(1)
# shellcheck shell=bash disable=SC2034 # _init_completion sets variables that its caller declares

# Prints what may follow the command $1, or the commands if there is none yet.
_outboxctl_words() {
    case $1 in
    '') echo init check status held retry skip replay verify pause resume reload slot ;;
    init) echo --as --admin --print --existing --take-over ;;
    status) echo --watch ;;
    held) echo --topic --limit ;;
    retry) echo --topic ;;
    replay) echo --since --until --aggregate-type --aggregate-id --id --skipped --all --dry-run --yes ;;
    verify) echo --since --until --limit ;;
    slot) echo drop reset ;;
    esac
}

# Offers the lines of its input that begin with the current word. Unlike compgen -W, it expands nothing.
_outboxctl_offer() {
    local line
    while IFS= read -r line; do
        if [[ $line == "$cur"* ]]; then COMPREPLY+=("$(printf %q "$line")"); fi
    done
}

_outboxctl() {
    local cur prev words cword split
    _init_completion -s || return

    local valued='@(-c|-d|--config|--database|--as|--admin|--existing|--take-over|--topic|--limit|--since|--until|--aggregate*|--id)'
    local config=/etc/outboxd.conf command='' i
    for ((i = 1; i < cword; i++)); do
        # shellcheck disable=SC2254 # $valued is a pattern
        case ${words[i]} in
        -c | --config) config=${words[++i]} ;;
        --config=*) config=${words[i]#*=} ;;
        -*=*) ;;
        $valued) ((i++)) ;;
        -*) ;;
        *) command+=${command:+ }${words[i]} ;;
        esac
    done

    # shellcheck disable=SC2254 # $valued is a pattern
    case $prev in
    -c | --config) _filedir ;;
    -d | --database) _outboxctl_offer < <(grep -soP '^[^#]*?\bname\s*[=:]\s*"\K[^"]+' -- "$config") ;;
    --as) _outboxctl_offer < <(compgen -u) ;;
    --existing) _outboxctl_offer < <(printf '%s\n' publish skip) ;;
    $valued) ;;
    *)
        local offers
        offers=$(_outboxctl_words "$command")
        [[ $cur != -* ]] || offers+=' --config --database --json --help --version'
        _outboxctl_offer <<<"${offers// /$'\n'}"
        ;;
    esac
} && complete -F _outboxctl outboxctl
