#!/bin/bash
# The GitHub Action's one step. It needs jq, and Rust unless syshold is on PATH.
set -euo pipefail

case $INPUT_FAIL_ON_DENIAL in
true | false) ;;
*) echo "syshold: fail-on-denial is true or false" >&2; exit 2 ;;
esac
if ! command -v syshold > /dev/null; then
    # From the action's own folder, where no settings of the project's reach cargo.
    (cd "$GITHUB_ACTION_PATH" && cargo install --locked --path agent --root "$RUNNER_TEMP/syshold")
    PATH=$RUNNER_TEMP/syshold/bin:$PATH
    echo "$RUNNER_TEMP/syshold/bin" >> "$GITHUB_PATH"
fi

latest() { syshold log --list | tail -n 1 | cut -d ' ' -f 1; }
mapfile -t options < <(tr -d '\r' <<< "$INPUT_OPTIONS" | grep .)
[[ " ${options[*]}" == *" --on-hold"* ]] || options+=(--on-hold deny)
earlier=$(latest)

# The runner obeys lines of output that start with `::`, unless it is told to stop until a word that the step never sees.
word=$(head -c 16 /dev/urandom | sha256sum | cut -c 1-32)
echo "::stop-commands::$word"
status=0
syshold run "${options[@]}" -- bash -eo pipefail -c "$INPUT_RUN" 2>&1 || status=$?
printf '\n::%s::\n' "$word"
sandbox=$(latest)
[ "$sandbox" != "$earlier" ] || exit "$status"

# A heading, and up to 100 lines of stdin as indented code, in which Markdown and HTML are text.
section() {
    jq --raw-input --slurp --raw-output --arg title "$1" '
        split("\n") | map(select(. != "")) | "\n### \($title): \(length)\n",
        (.[:100][] | "    " + (if length > 300 then .[:150] + "…" + .[-149:] else . end)),
        (select(length > 100) | "    and \(length - 100) more")'
}
decisions() {
    syshold log --json "$sandbox" | jq --raw-output "select(.kind == \"decision\" and ($1))"' |
        "\(.action) \(.target)\(.url_path // ""): \(.reason | gsub("[[:cntrl:]]"; " ")) (by \(.by))"'
}
denied=$(decisions '.outcome == "denied"')
denials=$(grep -c . <<< "$denied" || true)
{
    echo "## syshold: sandbox $sandbox ended with status $status"
    section Denied <<< "$denied"
    decisions '.outcome == "allowed" and (.tier == "judge" or .tier == "ask")' | section 'Held and allowed'
    syshold diff --names "$sandbox" | section Changed
} >> "$GITHUB_STEP_SUMMARY"
printf 'sandbox=%s\ndenials=%s\n' "$sandbox" "$denials" >> "$GITHUB_OUTPUT"

if [ "$status" = 0 ] && [ "$denials" != 0 ] && [ "$INPUT_FAIL_ON_DENIAL" = true ]; then
    echo "::error::syshold denied $denials action(s); the job's summary lists them"
    exit 1
fi
exit "$status"
