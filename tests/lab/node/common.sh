# shellcheck shell=bash
# What the node lab's scripts share. Downloads and images go in $cache, and are kept; whatever
# belongs to one running lab goes in $run_dir.
# shellcheck disable=SC2034 # used by the scripts that source this file
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=image/common.sh
source "$here/../../../image/common.sh"
cache=$downloads/node
run_dir=$(realpath -m "${LAB_RUN_DIR:-$cache/run}")
api_port=${LAB_API_PORT:-26443}
kube_version=${LAB_KUBE_VERSION:-1.34.3}
api_address=10.0.2.100 # where the guest finds the API server, on port 6443

# alive PID_FILE: true while the process that this lab started lives. Its arguments name the
# file's directory, so a recycled process id does not count.
alive() {
    [[ -f $1 ]] && grep -qaF "${1%/*}/" "/proc/$(<"$1")/cmdline" 2>/dev/null
}

# has_exited PID: true once it is gone, or is a zombie with no other thread. A killed process loses
# its arguments sooner than that, while it may still hold its disk's lock and its ports.
has_exited() {
    local status
    status=$(cat "/proc/$1/status" 2>/dev/null) || return 0
    [[ $status == *$'State:\tZ'* && $status == *$'Threads:\t1\n'* ]]
}

# stop PID_FILE
stop() {
    if alive "$1"; then
        kill -KILL "$(<"$1")"
        until has_exited "$(<"$1")"; do
            sleep 0.1
        done
    fi
    rm -f "$1"
}

# start_qemu DIRECTORY KERNEL DRIVE KERNEL_ARGUMENTS [QEMU_OPTION...]
# Debian's cloud kernel has NVMe and ext4 built in, so it needs no initrd. Without the apparmor
# package dockerd looks healthy but runs nothing, hence apparmor=0.
start_qemu() {
    local directory=$1
    local kernel=$2
    local drive=$3
    local arguments="root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 net.ifnames=0"
    arguments+=" apparmor=0 selinux=0 mitigations=off cryptomgr.notests no_timer_check"
    # QEMU translates a program again whenever it is loaded at another address.
    arguments+=" norandmaps init_on_alloc=0 $4"

    # Before QEMU 8, cmpxchg16b can leave garbage in the flags register, and the kernel panics.
    qemu-system-x86_64 -machine q35 -cpu qemu64,-cx16 -accel tcg \
        -smp "${LAB_CPUS:-2}" -m "${LAB_MEMORY_MB:-3072}" \
        -nodefaults -display none -serial "file:$directory/console.log" -no-reboot \
        -kernel "$kernel" -append "$arguments" \
        -drive "if=none,id=disk,$drive" -device nvme,id=nvme,drive=disk,serial=lab \
        -device virtio-rng-pci -monitor "unix:$directory/monitor,server=on,wait=off" \
        -daemonize -pidfile "$directory/qemu.pid" "${@:5}"
}
