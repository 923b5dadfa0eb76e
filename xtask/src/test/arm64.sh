# shellcheck shell=sh
# What the arm64 guests run, after script.sh. The first argument names one of these functions.
some='[1-9][0-9]*'

# demo TEXT: the demo passes, on a back end of this description.
demo() { { syshold demo > /run/demo && grep -m 1 "$1" /run/demo; } || { cat /run/demo; echo "the demo" >> /run/failed; }; }

arm_seccomp() {
    demo 'fmod_ret hooks'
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
    demo 'seccomp back end'
    suite 'the floor and the gate (unit tests)' "$some" "$UNIT" floor:: gate::
    suite "the cases' controls" "$some" "$CASES" ::control
}

"$1" || echo "the job $1" >> /run/failed
conclude
