#!/bin/sh
# Gets one hold as JSON, outside the sandbox, and answers it. A platform would ask its own rules, or its user.
set -eu
hold=$(cat)
id=$(printf %s "$hold" | jq -r .id)

if printf %s "$hold" | jq -e '.action == "delete" and .tier == "judge" and (.target | endswith(".log"))' > /dev/null; then
    syshold approve "$id"
else
    syshold deny "$id" --message 'this platform lets a script delete logs, and nothing else that is held'
fi
