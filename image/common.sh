# shellcheck shell=bash
# What the scripts that build and boot machines share. They need Debian 12, and root to install their tools.
# shellcheck disable=SC2034 # used by the scripts that source this file
suite=bookworm
downloads=${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0 --no-install-recommends -o DPkg::Lock::Timeout=900)

say() { echo "${0##*/}: $*" >&2; }
die() { say "$*"; exit 1; }

has_packages() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]
}

need_packages() {
    ! has_packages "$@" || return 0
    { ((EUID == 0)) && hash apt-get 2>/dev/null; } || die "install these Debian packages first: $*"
    "${apt[@]}" update >&2
    "${apt[@]}" --no-upgrade install "$@" >&2
}

# This machine's own Debian sources, as one-line entries.
apt_sources() {
    # shellcheck disable=SC2016 # apt expands these fields
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Identifier: Packages' |
        grep -E " $suite(-updates|-security)? " | sort -u ||
        die "apt knows no Debian $suite source: run apt-get update"
}

# need_emulator PACKAGE. A backported qemu-utils conflicts with the stable emulator, so that comes from backports
# too, through a private source list that leaves /etc/apt as it is.
need_emulator() {
    local dir=$downloads/apt apt=("${apt[@]}")
    if ! has_packages "$1" && [[ $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null) == *~bpo* ]]; then
        mkdir -p "$dir/lists/partial" "$dir/none"
        "${apt[@]}" update >&2
        apt_sources | sed "/ $suite main/{p;s/ $suite / $suite-backports /}" >"$dir/sources.list"
        apt+=(-o "Dir::Etc::SourceList=$dir/sources.list" -o "Dir::Etc::SourceParts=$dir/none"
            -o "Dir::State::Lists=$dir/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
        "${apt[@]}" update >&2
        apt+=(-t "$suite-backports")
    fi
    need_packages "$1" qemu-utils
}

# Prints the path of qemu-aarch64-static. It is unpacked, not installed: the package would register itself with the
# kernel for every aarch64 program.
static_qemu() {
    local unpacked=$downloads/qemu-aarch64-static
    command -v qemu-aarch64-static && return
    if [[ ! -x $unpacked ]]; then
        hash apt-get 2>/dev/null || die "put qemu-aarch64-static on PATH"
        ((EUID)) || "${apt[@]}" update >&2
        mkdir -p "$unpacked.d"
        (cd "$unpacked.d" && apt-get -q download qemu-user-static >&2)
        dpkg-deb --fsys-tarfile "$unpacked.d"/qemu-user-static_*.deb | tar -xC "$unpacked.d" ./usr/bin/qemu-aarch64-static
        mv "$unpacked.d/usr/bin/qemu-aarch64-static" "$unpacked"
        rm -r "$unpacked.d"
    fi
    echo "$unpacked"
}

# conda_install DIRECTORY PROGRAM PACKAGE...
conda_install() {
    [[ ! -x $1/bin/$2 ]] || return 0
    command -v micromamba >/dev/null || die "install micromamba: it fetches $2"
    mkdir -p "$downloads"
    flock "$downloads/mamba.lock" micromamba create -q -y -r "$downloads/mamba" -p "$1" -c conda-forge "${@:3}" >&2
}
