# shellcheck shell=bash
# What the scripts that build and boot machines share. They need Debian 12, and root to install
# their tools. Several of them may run at once: each installer waits for the one before.
# shellcheck disable=SC2034 # used by the scripts that source this file
suite=bookworm
downloads=${XDG_CACHE_HOME:-$HOME/.cache}/plimsoll
# `apt-get update` does not wait for its own lock, whatever the timeout says.
apt=(
    flock /run/lock/plimsoll-apt.lock
    env DEBIAN_FRONTEND=noninteractive
    apt-get -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o DPkg::Lock::Timeout=900
)

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$*"
    exit 1
}

# has_packages PACKAGE...: true if every one is installed.
has_packages() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]]
}

# need_packages PACKAGE...: installs those that are missing, and upgrades none.
need_packages() {
    if has_packages "$@"; then
        return
    fi
    if ((EUID != 0)) || ! hash apt-get 2>/dev/null; then
        die "install these Debian packages first: $*"
    fi

    "${apt[@]}" update >&2
    "${apt[@]}" --no-upgrade install "$@" >&2
}

# need_program PROGRAM [PACKAGE]: installs the package, unless the program is on PATH already.
need_program() {
    hash "$1" 2>/dev/null || need_packages "${2:-$1}"
}

# This machine's own Debian sources, as one-line entries.
apt_sources() {
    # shellcheck disable=SC2016 # apt expands these fields
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Identifier: Packages' |
        grep -E " $suite(-updates|-security)? " | sort -u ||
        die "apt knows no Debian $suite source: run apt-get update"
}

# sources_for SUITE: this machine's Debian mirror, as one-line entries for another suite.
sources_for() {
    local keyring=/usr/share/keyrings/debian-archive-keyring.gpg

    apt_sources | sed "s|^deb \(.*\) $suite|deb [signed-by=$keyring] \1 $1|"
}

# download_packages SUITE DIRECTORY PACKAGE...: fetches another suite's .deb files, and installs none.
download_packages() {
    local dir=$2
    local private_apt=(
        apt-get -qq
        -o "Dir::Etc::SourceList=$dir/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$dir/lists" -o Dir::State::Status=/dev/null
        -o "Dir::Cache=$dir/cache" -o APT::Sandbox::User=root -o Acquire::Languages=none
    )

    if [[ ! -d $dir/lists ]]; then
        mkdir -p "$dir/lists/partial" "$dir/cache/archives/partial"
        sources_for "$1" >"$dir/sources.list"
        "${private_apt[@]}" update
    fi
    (cd "$dir" && "${private_apt[@]}" download "${@:3}")
}

has_backported_qemu_utils() {
    [[ $(dpkg-query -W -f '${Version}' qemu-utils 2>/dev/null) == *~bpo* ]]
}

# Points $apt at backports, through a private source list that leaves /etc/apt as it is.
use_backports() {
    local dir=$downloads/apt

    mkdir -p "$dir/lists/partial" "$dir/none"
    "${apt[@]}" update >&2
    apt_sources | sed "/ $suite main/{p;s/ $suite / $suite-backports /}" >"$dir/sources.list"

    apt+=(
        -o "Dir::Etc::SourceList=$dir/sources.list"
        -o "Dir::Etc::SourceParts=$dir/none"
        -o "Dir::State::Lists=$dir/lists"
        -o Dir::Cache::pkgcache=
        -o Dir::Cache::srcpkgcache=
    )
    "${apt[@]}" update >&2
    apt+=(-t "$suite-backports")
}

# need_emulator PACKAGE: installs one of QEMU's system emulators, and qemu-img.
need_emulator() {
    local apt=("${apt[@]}")

    # A backported qemu-utils conflicts with the stable emulator.
    if ! has_packages "$1" && has_backported_qemu_utils; then
        use_backports
    fi
    need_packages "$1" qemu-utils
}

# Prints the path of qemu-aarch64-static. It is unpacked, not installed: the package would register
# itself with the kernel for every aarch64 program.
static_qemu() {
    local unpacked=$downloads/qemu-aarch64-static

    if command -v qemu-aarch64-static; then
        return
    fi
    # Callers capture the path, and bash does not stop at a failure inside `$(...)`.
    if [[ ! -x $unpacked ]] && ! unpack_static_qemu "$unpacked" >&2; then
        die "cannot fetch qemu-user-static: put qemu-aarch64-static on PATH"
    fi
    echo "$unpacked"
}

# unpack_static_qemu DESTINATION
unpack_static_qemu() {
    local dir=$1.d
    local program=./usr/bin/qemu-aarch64-static

    if ((EUID == 0)); then
        "${apt[@]}" update || return
    fi

    rm -rf "$dir"
    mkdir -p "$dir"
    (cd "$dir" && apt-get -q download qemu-user-static) || return
    dpkg-deb --fsys-tarfile "$dir"/qemu-user-static_*.deb | tar -xC "$dir" "$program" || return

    mv "$dir/$program" "$1" && rm -r "$dir"
}

# conda_install DIRECTORY PROGRAM PACKAGE...: makes DIRECTORY/bin/PROGRAM, from conda-forge.
conda_install() {
    local directory=$1
    local program=$2

    mkdir -p "$downloads"
    (
        flock 8
        if [[ ! -x $directory/bin/$program ]]; then
            command -v micromamba >/dev/null || die "install micromamba: it fetches $program"
            micromamba create -q -y -r "$downloads/mamba" -p "$directory" -c conda-forge "${@:3}" >&2
        fi
    ) 8>"$downloads/mamba.lock"
}
