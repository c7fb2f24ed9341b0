# shellcheck shell=sh
# Read as the shell of a command or of the check starts. The shells that it starts in turn are left alone.
# Codex's sandbox on Linux refuses to list the network's interfaces, on which Node's port pickers fail or hang.
if [ -n "$CODEX_NETWORK_PROXY_ACTIVE" ] && [ -f "$ZDOTDIR/loopback.cjs" ]; then
    export NODE_OPTIONS="--require \"$ZDOTDIR/loopback.cjs\" $NODE_OPTIONS"
fi
unset BASH_ENV ZDOTDIR

# Under Codex's "dumb", programs draw other characters, and tests of their output fail.
export TERM=xterm

# Codex's proxy lets nothing through, and its variables upset HTTP clients that only want loopback.
if [ -n "$CODEX_NETWORK_PROXY_ACTIVE" ]; then
    unset ALL_PROXY FTP_PROXY HTTP_PROXY HTTPS_PROXY NO_PROXY WS_PROXY WSS_PROXY PIP_PROXY GIT_SSH_COMMAND
    unset all_proxy ftp_proxy http_proxy https_proxy no_proxy ws_proxy wss_proxy NODE_USE_ENV_PROXY ELECTRON_GET_USE_PROXY
    unset BUNDLE_HTTP_PROXY BUNDLE_HTTPS_PROXY BUNDLE_NO_PROXY DOCKER_HTTP_PROXY DOCKER_HTTPS_PROXY YARN_HTTP_PROXY YARN_HTTPS_PROXY
    unset NPM_CONFIG_PROXY NPM_CONFIG_HTTP_PROXY NPM_CONFIG_HTTPS_PROXY NPM_CONFIG_NOPROXY
    unset npm_config_proxy npm_config_http_proxy npm_config_https_proxy npm_config_noproxy
fi

# Java ignores TMPDIR. It announces this variable at each start, so it is set only where it is needed.
if [ ! -w /tmp ] || [ -d /private/var/folders ]; then
    export JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Djava.io.tmpdir=$TMPDIR"
fi

# Models write for bash, where `echo ===` and a glob that matches nothing are no errors.
[ -z "$ZSH_VERSION" ] || setopt no_equals no_nomatch sh_word_split

# Codex imposes a locale. The person's own follows.
unset LC_ALL LC_CTYPE
