#!/bin/sh
# Without a template Apple's mktemp prefers a directory in /var/folders, which the sandbox cannot write, to TMPDIR.
flags='' prefix=tmp
while getopts :dqut: option; do
    case $option in
    d | q | u) flags="$flags -$option" ;;
    t) prefix=$OPTARG ;;
    *) exec /usr/bin/mktemp "$@" ;;
    esac
done
[ "$OPTIND" -gt $# ] || exec /usr/bin/mktemp "$@"
# shellcheck disable=SC2086 # Each flag is a word.
exec /usr/bin/mktemp $flags "${TMPDIR%/}/$prefix.XXXXXXXXXX"
