#!/usr/bin/env bash
# Set up the environment and run `facetracks index` locally: ./run_local.sh [INPUT...] [INDEX OPTIONS]
# The default output directory is ./index. Without an input, index a sample video and run a query on it.
set -euo pipefail
repository_root=$(cd "$(dirname "$0")" && pwd)
facetracks=$repository_root/.venv/bin/facetracks
"$repository_root/scripts/setup.sh" sample

# An argument counts as an input unless it is an option, or the value of one of the options listed below.
output_directory=""
has_input=false
writes_index=true
pending_option=""  # The option whose value is the next argument.
for argument in "$@"; do
    if [[ -n $pending_option ]]; then
        if [[ $pending_option == --output ]]; then
            output_directory=$argument
        elif [[ $pending_option == --metadata ]]; then
            has_input=true  # A sheet is attached to an existing index.
        fi
        pending_option=""
        continue
    fi
    case $argument in
        --output=*) output_directory=${argument#*=} ;;
        --metadata=*) has_input=true ;;
        --output | --min-face | --min-score | --chunk-seconds | --sound-track | --metadata | --embedder | --model | \
            --method | --exclude | --audio-channels | --caption-encoding | \
            --workers | --runner | --direct_num_workers) pending_option=$argument ;;
        --help | --dry-run) writes_index=false ;;
        --*) ;;
        *) has_input=true ;;
    esac
done
if [[ -z $output_directory ]]; then
    output_directory=index
    set -- --output "$output_directory" "$@"
fi

if $has_input; then
    exec "$facetracks" index "$@"
fi
sample_video=$("$repository_root/.venv/bin/python" "$repository_root/examples/sample_clip.py")
"$facetracks" index "$@" "$sample_video"
if $writes_index; then
    "$facetracks" query "$output_directory" screen-time-by-person
fi
