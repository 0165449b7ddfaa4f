#!/bin/sh
# Generates clients from openapi.json, each beside its example, in $OUT/LANGUAGE (default: build/sdks).
# Usage: openapi/generate.sh [python] [typescript] [java] [go]
set -eu

here=$(cd "$(dirname "$0")" && pwd)
document="$here/openapi.json"
out=${OUT:-$here/../build/sdks}
PATH="$here/../.venv/bin:$PATH"
[ $# -gt 0 ] || set -- python typescript

for language; do
    target="$out/$language"
    case $language in
    python)
        mkdir -p "$target"
        openapi-python-client generate --path "$document" --config "$here/python/settings.yaml" \
            --output-path "$target" --meta uv --overwrite --fail-on-warning
        cp "$here/python/example.py" "$target"
        ;;
    typescript)
        mkdir -p "$target"
        cp "$here"/typescript/*.json "$here/typescript/example.ts" "$target"
        [ -d "$here/typescript/node_modules" ] || npm ci --prefix "$here/typescript"
        ln -sfn "$here/typescript/node_modules" "$target/node_modules"
        "$target/node_modules/.bin/openapi-typescript" "$document" --output "$target/schema.d.ts"
        "$target/node_modules/.bin/tsc" --project "$target"
        ;;
    java | go)
        command -v openapi-generator-cli >/dev/null || {
            echo "$language needs Java and the generator: pip install openapi-generator-cli" >&2
            exit 1
        }
        openapi-generator-cli generate --input-spec "$document" --config "$here/$language/settings.yaml" \
            --output "$target"
        cp -R "$here/$language/example" "$target"
        ;;
    *)
        echo "$language is not one of python, typescript, java and go" >&2
        exit 2
        ;;
    esac
done
