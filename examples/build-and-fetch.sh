#!/usr/bin/env bash
# Compiles and runs C in a sandbox, and fetches the program. Needs `corral` on PATH.
#   PATH="$PWD/bin:$PATH" bash examples/build-and-fetch.sh
set -euo pipefail

out=$(mktemp -d)
id=$(corral create --max-cost-cents 5 --lifetime 10m)
trap 'corral kill "$id"; rm -r "$out"' EXIT

corral cp - "$id:hello.c" <<'SOURCE'
#include <stdio.h>
int main(void) { puts("Hello from C"); }
SOURCE
corral exec "$id" --timeout 1m -- 'gcc -O2 -o hello hello.c && ./hello'
corral cp "$id:hello" "$out"
ls -l "$out/hello"
