#!/bin/sh
# Installs both programs, then runs `deepseek-subagent setup` with this script's arguments.
#
# In a source checkout, cargo builds them into $CARGO_INSTALL_ROOT/bin, $CARGO_HOME/bin or ~/.cargo/bin.
# In an unpacked release archive, they are copied to $PREFIX/bin or ~/.local/bin.
set -eu

here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
programs='deepseek-subagent deepseek-subagent-mcp'

fail() {
    printf 'install.sh: %s\n' "$1" >&2
    exit 1
}

build_from_source() {
    command -v cargo >/dev/null ||
        fail 'cargo was not found. Install Rust (https://rustup.rs), open a new terminal and run this again.'
    root=${CARGO_INSTALL_ROOT:-${CARGO_HOME:-$HOME/.cargo}}
    bin=$root/bin
    cargo install --locked --force --path "$here" --root "$root"
}

# A running program must be replaced by rename: Linux refuses to overwrite it, and macOS would find
# its signature invalid from then on.
copy_from_archive() {
    for program in $programs; do
        [ -f "$here/$program" ] ||
            fail "found neither Cargo.toml nor $program in $here. Run this from a checkout or a release archive."
    done
    bin=${PREFIX:-$HOME/.local}/bin
    mkdir -p "$bin" || fail "cannot create $bin. Set PREFIX to a directory that you can write to."
    staging=$(mktemp -d "$bin/.deepseek-subagent.XXXXXX") ||
        fail "cannot write to $bin. Set PREFIX to a directory that you can write to."
    trap 'rm -rf "$staging"' EXIT
    for program in $programs; do
        cp "$here/$program" "$staging/$program"
        chmod 755 "$staging/$program"
        # macOS marks what a browser downloads, and would refuse to run it.
        if command -v xattr >/dev/null && xattr -d com.apple.quarantine "$staging/$program" 2>/dev/null; then
            printf 'Cleared the macOS quarantine mark on %s\n' "$program"
        fi
    done
    for program in $programs; do
        mv -f "$staging/$program" "$bin/$program"
    done
    rmdir "$staging"
    printf 'Installed both programs in %s\n' "$bin"
    case ":$PATH:" in
    *":$bin:"*) ;;
    *) printf 'Add %s to your PATH to run deepseek-subagent by name.\n' "$bin" ;;
    esac
}

if [ -f "$here/Cargo.toml" ]; then
    build_from_source
else
    copy_from_archive
fi
exec "$bin/deepseek-subagent" setup "$@"
