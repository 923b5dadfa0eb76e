# shellcheck shell=sh
# What the arm64 guests run, after script.sh. The first argument names one of these functions.
some='[1-9][0-9]*'

arm_seccomp() {
    suite 'cases on seccomp' "$some" "$CASES" --skip ::control
    suite 'differential on seccomp' 1 env SYSHOLD_TEST_SEEDS=1 "$DIFFERENTIAL"
}

arm_ebpf() {
    start_daemon
    suite 'cases on ebpf' "$some" env SYSHOLD_TEST_BACKEND=ebpf "$CASES" --skip ::control
    stop_daemon
}

arm_oldest() {
    syshold doctor | tee /run/doctor
    grep -q '^no *ebpf .*on arm64 takes Linux 6.4' /run/doctor || echo "doctor's reason" >> /run/failed
    { syshold demo > /run/demo && grep 'seccomp back end' /run/demo; } || echo "the demo" >> /run/failed
    suite 'the floor and the gate (unit tests)' "$some" "$UNIT" floor:: gate::
    suite "the cases' controls" "$some" "$CASES" ::control
}

"$1"
conclude
