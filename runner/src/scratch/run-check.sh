#!/bin/sh
# Asks the runner for the check through one pipe, and gets the exit code and the output through another.
tmp=${0%/*}/../tmp
[ -p "$tmp/.check-requests" ] || { echo 'This task has no check, or its pipe has been deleted.' >&2; exit 125; }
reply=$(mktemp -u "$tmp/.check-XXXXXXXX") && mkfifo "$reply" || exit 125
echo "${reply##*-}" >"$tmp/.check-requests"
{ read -r code; cat; } <"$reply"
rm "$reply"
exit "${code:-125}"
